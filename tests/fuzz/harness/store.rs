//! A store that a server has left, with some of it changed: it is checked, opened, read and
//! written.
//!
//! The variants are a standalone server's store, a cluster member's, and an encrypted one. After a
//! step's letter come two bytes, which number a record or a file. `r` gives a record another form
//! and other bytes, `h` gives a file another header, and `l` a commit another label, all with good
//! checksums. `x` overwrites a file at an offset, `t` cuts it there, `d` deletes it and `n` renames
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crc_fast::crc32_iscsi as crc;
use midge_storage::disk::{Buffer, Disk, SECTOR, Simulated};
use midge_storage::frame::{FileHeader, Framing, OVERHEAD, PAGE};

use super::api::{self, Session};
use super::cluster::{self, Cluster};
use super::script::{self, Script, Shape, step};
use super::server::{STORE, Server, encryption, options};
use super::wire::Clock;
use crate::jetstream::Findings;

const CALLS: &str = include_str!("../seeds/store");
const LABEL_LEN: usize = 64;
/// Where a label says where its commit starts in the journal, and where its entries end.
const START_AT: usize = 8;
const USED_AT: usize = 48;

thread_local! {
    static ORIGINALS: [Original; 3] = [0, 1, 2].map(Original::new);
}

struct Original {
    config: String,
    disk: Simulated,
    files: Vec<PathBuf>,
    stretches: Vec<Stretch>,
    /// Each is its stretch, and its place in that.
    records: Vec<(usize, usize)>,
}

/// Records that lie one after the other: a commit, or all of any other file.
#[derive(Clone)]
struct Stretch {
    file: usize,
    place: Range<usize>,
    framing: Framing,
    is_commit: bool,
    /// Each is its form, and then its bytes.
    records: Vec<Vec<u8>>,
}

pub fn run(script: Script) {
    let (options, disk) = ORIGINALS.with(|originals| {
        let original = &originals[script.variant % originals.len()];
        (options(&original.config), original.changed(script))
    });
    let shape = Shape { piece_max: usize::MAX, ..script.shape };
    if shape.shards > 1 {
        let checked = disk.run(midge_storage::check(&disk, Path::new(STORE), encryption(&options)));
        _ = checked.map(|checked| Findings::of(checked).to_string());
    }
    let clock = Clock::default();
    clock.skip_to(clock.tick() + Duration::from_secs(20));
    let Ok(mut server) = Server::start(options, shape, disk, clock) else { return };
    Session::new(&mut server).take(&mut server, b'v', b"");
    server.wait(Duration::from_secs(3));
    api::ask_monitor(&server, b"/jsz?consumers=1&raft=1");
    if shape.shards > 1 {
        server.restart(Shape::PLAIN).unwrap();
    }
}

/// One for each sort of record, and a few of every other step.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |variant, letter, number: usize, bytes: &[u8]| {
        let step = step(letter, &[&(number as u16).to_le_bytes(), bytes]);
        let mut seed = script::script(variant, &step);
        seed[1] = if seeds.len() % 4 == 0 { 0x80 } else { 0 };
        seeds.push(seed);
    };
    ORIGINALS.with(|originals| {
        for (variant, original) in originals.iter().enumerate() {
            let mut sorts = BTreeSet::new();
            for (number, &(stretch, place)) in original.records.iter().enumerate() {
                let Stretch { file, records, .. } = &original.stretches[stretch];
                let (kind, record) = (original.files[*file].extension(), &records[place]);
                let length = if variant == 2 { 0 } else { record.len() / 8 };
                if record.len() < 4096 && sorts.insert((kind, record[0], length)) {
                    add(variant, b'r', number, record);
                }
            }
        }
        let Original { disk, files, stretches, .. } = &originals[0];
        let mut kinds = BTreeSet::new();
        for (number, path) in files.iter().enumerate().filter(|it| kinds.insert(it.1.extension())) {
            add(0, b'h', number, disk.bytes(path).get(..60).unwrap_or_default());
            add(0, b'x', number, b"\x50\0\0damage");
            add(0, b't', number, b"\x90\0\0");
            add(0, b'd', number, b"");
            add(0, b'n', number, path.file_name().unwrap().as_encoded_bytes());
        }
        for (number, it) in stretches.iter().enumerate().filter(|it| it.1.is_commit).step_by(9) {
            add(0, b'l', number, &disk.bytes(&files[it.file])[it.place.start..][4..LABEL_LEN]);
        }
    });
    seeds
}

impl Original {
    fn new(variant: usize) -> Self {
        let config = match variant {
            0 => api::standalone(),
            1 => cluster::config("n"),
            _ => format!("jetstream {{key: secret}}{}", api::ACCOUNTS),
        };
        let disk = if variant == 1 {
            Cluster::start(BTreeMap::new()).servers[0].disk.kill()
        } else {
            let server = &mut Server::new(&config, Shape::PLAIN);
            let (mut session, calls) = (Session::new(server), &script::seeds(CALLS)[0]);
            Script::new(calls).unwrap().steps().for_each(|it| session.take(server, it.0, it.1));
            server.disk.kill()
        };
        let files = disk.files();
        let stretches = files.iter().enumerate().flat_map(|(it, path)| stretches(it, path, &disk));
        let stretches = Vec::from_iter(stretches);
        let places = stretches.iter().map(|stretch| 0..stretch.records.len()).enumerate();
        let records = places.flat_map(|(stretch, places)| places.map(move |it| (stretch, it)));
        Self { config, disk, files, records: records.collect(), stretches }
    }

    fn changed(&self, script: Script) -> Simulated {
        let (disk, mut rewritten) = (self.disk.kill(), BTreeMap::new());
        let steps = Vec::from_iter(script.steps().take(8).filter_map(|(letter, bytes)| {
            let (number, bytes) = bytes.split_first_chunk()?;
            Some((letter, usize::from(u16::from_le_bytes(*number)), bytes))
        }));
        for &(_, number, record) in steps.iter().filter(|it| it.0 == b'r' && !it.2.is_empty()) {
            let (stretch, place) = self.records[number % self.records.len()];
            let stretch =
                rewritten.entry(stretch).or_insert_with(|| self.stretches[stretch].clone());
            stretch.records[place] = record.into();
        }
        rewritten.values().for_each(|it| disk.tamper(&self.files[it.file], |file| it.write(file)));
        for (letter, number, bytes) in steps.into_iter().filter(|it| it.0 != b'r') {
            let stretch = &self.stretches[number % self.stretches.len()];
            let file = if letter == b'l' { stretch.file } else { number % self.files.len() };
            let path = &self.files[file];
            let (offset, rest) = bytes.split_first_chunk().unwrap_or((&[0; 3], &[]));
            let offset = u32::from_le_bytes([offset[0], offset[1], offset[2], 0]) as usize;
            match letter {
                _ if !disk.files().contains(path) => {}
                b'd' => disk.run(disk.remove(path)).unwrap(),
                b'n' => {
                    let is_fit = |it: &char| it.is_ascii_alphanumeric() || "-.".contains(*it);
                    let name =
                        String::from_utf8_lossy(bytes).chars().filter(is_fit).collect::<String>();
                    if name.contains(|it| it != '.') && !path.ends_with(&name) {
                        _ = disk.run(disk.rename(path, &path.with_file_name(name)));
                    }
                }
                b't' => disk.truncate(path, offset as u64),
                b'x' => disk.tamper(path, |file| overwrite(file, offset, rest)),
                b'h' => disk.tamper(path, |file| {
                    let covered = &bytes[..bytes.len().min(FileHeader::LENGTH - 4)];
                    overwrite(file, 0, &super::groups::sealed(covered));
                }),
                b'l' if stretch.is_commit => {
                    disk.tamper(path, |file| stretch.relabel(file, 4, bytes))
                }
                _ => {}
            }
        }
        disk
    }
}

fn stretches(file: usize, path: &Path, disk: &Simulated) -> Vec<Stretch> {
    let bytes = disk.bytes(path);
    let number = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
    let stretch = |place: Range<usize>, used, base, is_commit| {
        let framing = Framing { salt: number(16), base };
        let records = framing.records(&bytes[place.start..][..used], base + LABEL_LEN as u64);
        let records = records.map(Result::unwrap).map(|it| [&[it.form], &*it.bytes].concat());
        Stretch { file, place, framing, is_commit, records: records.collect() }
    };
    match path.extension().and_then(|it| it.to_str()) {
        Some("a" | "block" | "index") => vec![stretch(0..bytes.len(), bytes.len(), 0, false)],
        Some("segment") => {
            let (mut commits, mut at) = (Vec::new(), SECTOR);
            while bytes.get(at + 4..at + 8) == Some(b"cmmt") {
                let used = number(at + USED_AT) as usize;
                let end = at + (used + LABEL_LEN).next_multiple_of(SECTOR);
                commits.push(stretch(at..end, used, number(at + START_AT), true));
                at = end;
            }
            commits
        }
        _ => Vec::new(),
    }
}

impl Stretch {
    /// A commit that would take another number of sectors is left as it was.
    fn write(&self, file: &mut Vec<u8>) {
        let mut buffer = Buffer::default();
        buffer.extend(&file[self.place.start..][..LABEL_LEN]);
        for record in &self.records {
            let at =
                (self.framing.append(&mut buffer, &[&record[1..]]) - self.framing.base) as usize;
            let page_end = at + PAGE - (self.framing.base as usize + at) % PAGE;
            let end = page_end.min(buffer.len());
            amend(&mut buffer[at..end], OVERHEAD - 1, &record[..1]);
        }
        let used = buffer.len();
        if !self.is_commit {
            self.framing.pad(&mut buffer);
            *file = buffer.to_vec();
        } else if (used + LABEL_LEN).next_multiple_of(SECTOR) == self.place.len() {
            buffer.resize(self.place.len() - LABEL_LEN);
            overwrite(file, self.place.start, &buffer);
            self.relabel(file, USED_AT, &(used as u64).to_le_bytes());
        }
    }

    fn relabel(&self, file: &mut [u8], at: usize, bytes: &[u8]) {
        for start in [self.place.start, self.place.end - LABEL_LEN] {
            if let Some(label) = file.get_mut(start..start + LABEL_LEN) {
                amend(label, at, bytes);
            }
        }
    }
}

/// Overwrites part of a label or a fragment. Each starts with a checksum of the rest, under a mask.
fn amend(checked: &mut [u8], at: usize, bytes: &[u8]) {
    let (sum, rest) = checked.split_first_chunk_mut().unwrap();
    let mask = u32::from_le_bytes(*sum) ^ crc(rest);
    overwrite(rest, at - 4, bytes);
    *sum = (mask ^ crc(rest)).to_le_bytes();
}

fn overwrite(file: &mut [u8], at: usize, bytes: &[u8]) {
    file.iter_mut().skip(at).zip(bytes).for_each(|(old, new)| *old = *new);
}
