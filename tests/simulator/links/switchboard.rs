//! The network between the servers: it puts their dials through, and carries what they send.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;

use super::cable::{Cable, Tampering};
use super::layouts;
use super::server::{KINDS, Server};
use crate::links::exchange::{Dial, Opening, TOPOLOGY, Undialled};
use crate::shard::Word;

const DELAY_MAX: Duration = Duration::from_millis(5);

/// By number, those that are running.
type Servers<'a> = [Option<&'a mut Server>];

pub struct Switchboard {
    tampering: Tampering,
    pub cables: Vec<Cable>,
    pub delay_max: Duration,
    /// Until when nothing gets from the first server to the second.
    blocks: BTreeMap<[usize; 2], Instant>,
}

impl Switchboard {
    pub fn new(tampering: Tampering) -> Self {
        Self { tampering, cables: Vec::new(), delay_max: DELAY_MAX, blocks: BTreeMap::new() }
    }

    /// One way only. The connections stay for as long as their ends have patience.
    pub fn block(&mut self, [from, to]: [usize; 2], until: Instant) {
        self.blocks.insert([from, to], until);
        self.between([from, to]).for_each(|cable| cable.hold(from, until));
    }

    /// Both ways, and the connections are lost.
    pub fn part(&mut self, [one, other]: [usize; 2], until: Instant, resets: [bool; 2]) {
        self.blocks.extend([([one, other], until), ([other, one], until)]);
        self.between([one, other]).for_each(|cable| cable.sever(resets));
    }

    pub fn heal(&mut self) {
        for ([from, to], _) in std::mem::take(&mut self.blocks) {
            self.between([from, to]).for_each(|cable| cable.hold(from, Instant::ZERO));
        }
    }

    /// For a server that has ended.
    pub fn unplug(&mut self, server: usize, is_noticed: bool) {
        for mut cable in self.cables.extract_if(.., |cable| cable.servers.contains(&server)) {
            cable.sever([is_noticed; 2]);
        }
    }

    pub fn deadline(&self) -> Instant {
        self.cables.iter().map(Cable::deadline).min().unwrap_or(Instant::NEVER)
    }

    /// Runs the servers' errands too. Returns whether there was anything to do.
    pub fn carry(&mut self, servers: &mut Servers, now: Instant, random: &mut Rng) -> bool {
        let mut moved = false;
        for from in 0..servers.len() {
            for dial in servers[from].as_mut().map(|it| it.run_errands()).unwrap_or_default() {
                self.dial(servers, from, dial, now, random);
                moved = true;
            }
        }
        // In few steps, so that what is written together often arrives together.
        let delay = self.delay_max * random.u32(..=2) / 2;
        self.cables.retain_mut(|cable| {
            moved |= cable.carry(now, delay, self.tampering);
            !cable.is_over()
        });
        moved
    }

    fn between(&mut self, [one, other]: [usize; 2]) -> impl Iterator<Item = &mut Cable> {
        let cables = self.cables.iter_mut();
        cables.filter(move |cable| cable.servers == [one, other] || cable.servers == [other, one])
    }

    fn dial(
        &mut self,
        servers: &mut Servers,
        from: usize,
        Dial { host, port, purpose, .. }: Dial,
        now: Instant,
        random: &mut Rng,
    ) {
        let to = (0..servers.len()).find(|&it| layouts::host(it) == host).expect(&host);
        let kind = KINDS.into_iter().find(|&kind| layouts::port(kind) == port).expect("a port");
        let is_blocked = |pair| self.blocks.get(&pair).is_some_and(|&until| now < until);
        if servers[to].is_none() || is_blocked([from, to]) || is_blocked([to, from]) {
            let word = Word::Undialled(Undialled { purpose, cause: "no route to host".into() });
            let dialler = servers[from].as_mut().expect("it has dialled");
            return dialler.shards.tell(TOPOLOGY.index(), word);
        }
        let is_narrow = self.tampering == Tampering::None && random.u8(..4) == 0;
        let capacity = if is_narrow { random.usize(100..1000) } else { usize::MAX };
        let address = |server, port| SocketAddr::new(layouts::host(server).parse().unwrap(), port);
        let ends = [
            (from, Opening::Dialled(purpose, None), address(to, port)),
            (to, Opening::Accepted(kind), address(from, 50_000)),
        ];
        let ends = ends.map(|(server, opening, peer)| {
            servers[server].as_mut().expect("it runs").place(opening, peer, capacity, random)
        });
        self.cables.push(Cable::new([from, to], ends));
    }
}
