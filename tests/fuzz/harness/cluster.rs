//! Two servers with JetStream, whose route lies: frames, letters, and the entries of the metadata,
//! of streams and of consumers, each read by its real owner.
//!
//! Every run begins with the same calls, so the route carries the same frames. Steps: `f` and `i`,
//! a number of two bytes, a frame's kind and its data, put that in place of the frame with this
//! number, or before it. The rest are those of [the API](super::api), and come after those calls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use midge_storage::disk::Simulated;

use super::api::{ACCOUNTS, Session};
use super::caller::sized;
use super::link;
use super::script::{self, Script, Shape, period};
use super::server::{Server, options};
use super::wire::{Clock, Wire};
use crate::links::exchange::Opening;
use crate::options::links::spec::Kind;

pub const VARIANT: usize = 9;
const CALLS: &str = include_str!("../seeds/cluster");
/// Before a frame's data: its kind, its sender, the length of the whole and an offset.
const HEAD_LEN: usize = 19;
/// The kinds that are Raft's, and end with a checksum.
const BATCHES: [u8; 2] = [2, 3];

pub struct Cluster {
    pub servers: [Server; 2],
    session: Session,
    ends: [Wire; 2],
    unread: [Vec<u8>; 2],
    /// The kind and the data of each so far.
    frames: Vec<Vec<u8>>,
    /// By the number of a frame, each with whether that follows it.
    lies: BTreeMap<usize, (Vec<u8>, bool)>,
}

pub fn config(name: &str) -> String {
    let routes = if name == "n" { r#""nats://m:6222""# } else { "" };
    let cluster = format!("cluster {{name: C, port: 6222, routes: [{routes}], pool_size: -1}}");
    format!("server_name: {name}, jetstream {{}}, {cluster}{ACCOUNTS}")
}

pub fn run(script: Script) {
    let lies = script.steps().filter_map(|(letter, bytes)| {
        let (number, frame) = bytes.split_first_chunk().filter(|_| b"fi".contains(&letter))?;
        Some((u16::from_le_bytes(*number).into(), (frame.into(), letter == b'i')))
    });
    let mut cluster = Cluster::start(lies.collect());
    script.steps().take(12).for_each(|(letter, bytes)| cluster.take(letter, bytes));
}

/// One for each sort of frame, and the file's for calls.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut sorts, Cluster { frames, session, .. }) =
        (BTreeSet::new(), Cluster::start(BTreeMap::new()));
    let transcript = String::from_utf8_lossy(&session.user.transcript);
    assert!(transcript.contains(r#"{"stream":"S","seq":3}"#), "the calls fail: {transcript}");
    let frames = (0_u16..).zip(frames).filter(|(_, it)| sorts.insert((it[0], it.len() / 8)));
    let lie =
        |(number, frame): (u16, Vec<u8>)| script::step(b'f', &[&number.to_le_bytes(), &frame]);
    let lies = frames.map(|frame| script::script(VARIANT, &lie(frame)));
    lies.chain(script::seeds(CALLS).split_off(1)).collect()
}

impl Cluster {
    /// Returns once it has made the calls.
    pub fn start(lies: BTreeMap<usize, (Vec<u8>, bool)>) -> Self {
        let clock = Clock::default();
        let mut servers = ["n", "m"].map(|name| {
            let (options, disk) = (options(&config(name)), Simulated::new(0));
            Server::start(options, Shape::PLAIN, disk, clock.clone()).unwrap()
        });
        let dialled = link::opening(&mut servers[0], b'R', b"").unwrap();
        let ends = [servers[0].link(dialled), servers[1].link(Opening::Accepted(Kind::Route))];
        let (session, unread, frames) = (Session::new(&mut servers[0]), Default::default(), vec![]);
        let mut cluster = Self { servers, session, ends, unread, frames, lies };
        let calls = &script::seeds(CALLS)[0];
        Script::new(calls).unwrap().steps().for_each(|(letter, bytes)| cluster.take(letter, bytes));
        cluster
    }

    fn take(&mut self, letter: u8, bytes: &[u8]) {
        if letter == b'w' {
            let millis = period(bytes).as_millis().min(3000) as u64;
            for _ in 0..millis.div_ceil(100) {
                let clock = &self.servers[0].clock;
                clock.skip_to(clock.tick() + Duration::from_millis(100));
                self.carry();
            }
        } else {
            self.session.take(&mut self.servers[0], letter, bytes);
            self.carry();
        }
        self.session.user.read(&mut self.servers[0]);
    }

    /// Until the route is quiet.
    fn carry(&mut self) {
        loop {
            self.servers.iter_mut().for_each(Server::settle);
            if !(self.pass(0) | self.pass(1)) {
                return;
            }
        }
    }

    /// Returns whether that server had sent anything.
    fn pass(&mut self, from: usize) -> bool {
        let sent = self.ends[from].take();
        let unread = [&self.unread[from][..], &sent].concat();
        let mut rest = &unread[..];
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let line = String::from_utf8_lossy(&rest[..end]);
            let (head, size) = line.trim_end().rsplit_once(' ').unwrap_or_default();
            let size = size.parse::<usize>().ok().filter(|_| head.get(1..4) == Some("MSG"));
            let Some(whole) = rest.split_off(..=end + size.map_or(0, |it| it + 2)) else { break };
            let mut is_kept = true;
            if size.is_some_and(|size| size > HEAD_LEN) && head.contains(" $MRG.") {
                let frame = &whole[end + 1..whole.len() - 2];
                if let Some((lie, is_added)) = self.lies.get(&self.frames.len()) {
                    self.ends[1 - from].write(&sized(head.as_bytes(), &forged(frame, lie)));
                    is_kept = *is_added;
                }
                let checksum_len = if BATCHES.contains(&frame[0]) { 4 } else { 0 };
                let data = frame.get(HEAD_LEN..frame.len() - checksum_len).unwrap_or_default();
                self.frames.push([&frame[..1], data].concat());
            }
            self.ends[1 - from].write(if is_kept { whole } else { b"" });
        }
        self.unread[from] = rest.into();
        !sent.is_empty()
    }
}

/// From the sender of `frame`. One of no known kind is sent as it is, less its first byte.
fn forged(frame: &[u8], lie: &[u8]) -> Vec<u8> {
    let (kind, data) = match lie {
        [kind @ 1..=8, data @ ..] if BATCHES.contains(kind) => (*kind, super::groups::sealed(data)),
        [kind @ 1..=8, data @ ..] => (*kind, data.into()),
        _ => return lie.get(1..).unwrap_or_default().into(),
    };
    [&[kind], &frame[1..11], &(data.len() as u32).to_le_bytes(), &[0; 4], &data].concat()
}
