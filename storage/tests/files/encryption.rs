//! An encrypted store shows nothing, uses no nonce twice, and changes its key without loss.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use midge_storage::Cipher::{Aes, ChaChaPoly};
use midge_storage::disk::{Disk, Operation, Simulated};
use midge_storage::frame::{FileHeader, FileKind, Former, Framing};
use midge_storage::jobs::Job;
use midge_storage::{Change, Durability, Limits, StreamKey, StreamSeq};

use crate::opening::assert_refused;
use crate::rig::{self, Keys, PATH, Place, Rig, Setup};
use crate::seeds;
use crate::workload::Workload;

const OLD: Keys = Keys { key: "old", previous: None, cipher: ChaChaPoly, entropy: None };
const NEW: Keys = Keys { key: "new", ..OLD };
const ROTATING: Keys = Keys { previous: Some("old"), ..NEW };
/// From what to what.
const CHANGES: [(Option<Keys>, Keys); 3] =
    [(None, NEW), (Some(OLD), ROTATING), (Some(NEW), Keys { cipher: Aes, ..NEW })];
const COUNT: u64 = 404;
const STREAM: Place = (0, StreamKey(0));

fn with(keys: impl Into<Option<Keys>>) -> Setup {
    Setup { keys: keys.into(), compresses: true, ..Setup::default() }
}

fn alone(keys: Keys) -> Setup {
    with(Keys { previous: None, ..keys })
}

fn mark() -> PathBuf {
    Path::new(PATH).join("midge.store")
}

/// With blocks, a checkpoint that has messages and an annex, and a journal.
fn filled(keys: Option<Keys>) -> Rig {
    filled_with(keys, COUNT, 1)
}

fn filled_with(keys: Option<Keys>, count: u64, seed: u64) -> Rig {
    let mut rig = Rig::open(Simulated::new(seed), with(keys));
    let stream = rig.stream();
    let annex = rig.shards[0].create_annex(stream.1, true);
    rig.shards[0].replace_annex(annex, b"<consumer>");
    for count in [count - 4, 2] {
        rig.fill(stream, count);
        rig.rest();
    }
    rig.fill(stream, 2);
    rig
}

fn assert_whole(disk: Simulated, setup: Setup, count: u64) -> Rig {
    let mut rig = Rig::open(disk, setup);
    assert_eq!(rig.readable(STREAM), Vec::from_iter(1..=count));
    assert_eq!(rig.damage, [""; 0]);
    let annex = rig.shards[0].annexes(STREAM.1)[0];
    assert!(rig.shards[0].annex_entries(annex).eq([b"<consumer>"]));
    rig
}

fn clear_files(disk: &Simulated) -> Vec<PathBuf> {
    let words = ["<message", "key.1", "<consumer>", "stream"];
    words.iter().flat_map(|word| rig::holders(disk, word.as_bytes())).collect()
}

/// Every record that was ever sent to a disk or to a copy of it, by its key's id and its nonce.
#[derive(Default)]
struct Wiretap {
    records: BTreeMap<([u8; 16], u64), Vec<u8>>,
    reuses: usize,
}

impl Wiretap {
    fn on(disk: &Simulated) -> Rc<RefCell<Self>> {
        let tap = Rc::<RefCell<Self>>::default();
        let listener = tap.clone();
        disk.watch_writes(move |offset, bytes| listener.borrow_mut().hear(offset, bytes));
        tap
    }

    fn hear(&mut self, offset: u64, bytes: &[u8]) {
        let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
        let (base, skipped, end) = match () {
            // A commit's records lie at its position in the journal.
            () if &bytes[4..8] == b"cmmt" => (word(8), 64, word(48) as usize),
            () if offset == 0 && bytes.starts_with(b"midge") => (0, 64, bytes.len()),
            () => (offset, 0, bytes.len()),
        };
        let framing = Framing { salt: 0, base };
        for record in framing.trusted_records(&bytes[..end], base + skipped) {
            let Ok(record) = record else {
                return assert!(bytes[64..].iter().all(|byte| *byte == 0), "it is no record");
            };
            assert!(record.form > 1, "a record is written in the clear");
            let nonce = (*record.bytes.first_chunk().unwrap(), record.offset);
            let first = self.records.entry(nonce).or_insert_with(|| record.bytes.to_vec());
            self.reuses += usize::from(*first != *record.bytes);
        }
    }
}

/// With writes that fail or tear, crashes, and copies of the store that go their own ways.
fn nonce_reuses(seed: u64, keys: Keys) -> usize {
    let setup = Setup { shards: 2, ..with(keys) };
    let mut workload = Workload::new(seed, setup, &[Durability::File]);
    let tap = Wiretap::on(&workload.rig.disk);
    for round in 0..4 {
        workload.rig.disk.set_failure_rate(Operation::Write, 0.03);
        workload.rig.disk.set_failure_rate(Operation::Flush, 0.03);
        (0..2000).for_each(|_| workload.step());
        // These draw the same salts, ids and names as each other.
        let copied = workload.rig.disk.crash();
        for text in [b"one", b"two"] {
            let mut copy = Rig::open(copied.kill(), setup);
            copy.commit(copy.adopted[0], rig::describe(text, Limits::default()));
            copy.close();
        }
        // An index that is made again has the salt that it had.
        for block in rig::files(&copied, "block") {
            _ = copied.run(copied.remove(&block.with_extension("index")));
            copied
                .tamper(&block, |bytes| bytes.iter_mut().skip(100).take(1).for_each(|it| *it ^= 1));
        }
        Rig::open(copied, setup);
        let disk = &workload.rig.disk;
        workload.restart(if round % 2 == 0 { disk.kill() } else { disk.crash() }, setup).unwrap();
    }
    let tap = tap.borrow();
    assert!(workload.failures > 0 && tap.records.len() > 1000);
    tap.reuses
}

#[test]
fn no_nonce_is_used_twice_and_no_record_is_written_in_the_clear() {
    for seed in seeds(2) {
        let cipher = if seed % 2 == 0 { Aes } else { ChaChaPoly };
        assert_eq!(nonce_reuses(seed, Keys { cipher, ..NEW }), 0, "seed {seed}");
    }
}

#[test]
fn that_is_seen_to_fail_without_fresh_entropy() {
    assert!(nonce_reuses(0, Keys { entropy: Some(7), ..NEW }) > 0);
}

#[test]
fn a_wrong_or_missing_key_is_refused_with_the_mark_or_without() {
    let rig = filled(Some(OLD));
    let mut journalled = Rig::open(Simulated::new(2), with(OLD));
    journalled.stream();
    for disk in [rig.disk.crash(), journalled.disk.crash(), rig.close()] {
        assert_refused(&disk, with(None), ErrorKind::PermissionDenied, "no key is configured");
        assert_refused(&disk, with(NEW), ErrorKind::PermissionDenied, "another key");
        disk.run(disk.remove(&mark())).unwrap();
        for keys in [None, Some(NEW)] {
            assert_refused(&disk, with(keys), ErrorKind::PermissionDenied, "key");
        }
        let rig = Rig::open(disk, with(OLD));
        assert_eq!((rig.adopted.len(), rig.damage.len()), (1, 1));
    }
}

#[test]
fn a_change_of_key_or_cipher_ends_with_nothing_that_needs_the_old() {
    assert!(!clear_files(&filled(None).disk).is_empty());
    for (from, to) in CHANGES {
        let disk = filled(from).disk.crash();
        let before: Vec<_> = disk.files().iter().map(|path| disk.bytes(path)).collect();
        let disk = assert_whole(disk, with(to), COUNT).disk.crash();
        assert_eq!(clear_files(&disk), [""; 0].map(PathBuf::from));
        for bytes in disk.files().iter().map(|path| disk.bytes(path)) {
            assert!(bytes[40] == to.cipher as u8 && !before.contains(&bytes));
        }
        assert_refused(&disk, with(OLD), ErrorKind::PermissionDenied, "another key");
        assert_whole(disk, alone(to), COUNT);
    }
}

#[test]
fn a_crash_at_any_point_of_such_a_change_loses_nothing() {
    // Enough for two rounds of renaming.
    const COUNT: u64 = 180;
    for (seed, (from, to)) in seeds(3).zip(CHANGES.into_iter().cycle()) {
        let disk = filled_with(from, COUNT, seed).disk.crash();
        let (mut recovery, mut unfinished) = (Job::new(rig::recovery(&disk, with(to))), 0);
        while recovery.poll().map(Result::unwrap).is_none() {
            if !disk.step() {
                continue;
            }
            let copy = if disk.points().is_multiple_of(3) { disk.kill() } else { disk.crash() };
            let header = FileHeader::decode(&copy.bytes(&mark()), FileKind::Store).unwrap();
            if header.former != Former::default() {
                unfinished += 1;
                assert_refused(&copy, with(from), ErrorKind::PermissionDenied, "encrypt");
            }
            assert_eq!(copy.run(rig::recovery(&copy, with(to))).unwrap().damage, [""; 0]);
            let finished = copy.crash();
            assert!(clear_files(&finished).is_empty());
            assert_whole(finished, alone(to), COUNT);
        }
        assert!(unfinished > 30, "{unfinished}");
    }
}

#[test]
fn a_change_needs_room_for_a_few_blocks_and_goes_on_once_there_is() {
    let mut rig = filled(Some(OLD));
    rig.fill(STREAM, 3000);
    let disk = rig.close();
    disk.set_capacity(Some(disk.used()));
    let error = disk.run(rig::recovery(&disk, with(ROTATING))).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    disk.set_capacity(Some(disk.used() + (64 << 10)));
    disk.run(rig::recovery(&disk, with(ROTATING))).unwrap();
    assert_eq!(Rig::open(disk, with(NEW)).readable(STREAM).len(), 3404);
}

#[test]
fn damage_costs_the_same_whether_or_not_the_store_is_converted_first() {
    for (from, to) in CHANGES {
        let disk = filled(from).close();
        let blocks = rig::files(&disk, "block");
        disk.flip_bit(&blocks[0], 1000, 1);
        disk.flip_bit(&blocks[1], 20, 1);
        disk.truncate(&blocks[2], 2000);
        disk.run(disk.remove(&blocks[3])).unwrap();
        disk.flip_bit(&blocks[4].with_extension("index"), 100, 1);
        let outcomes = [with(from), with(to)].map(|setup| {
            let mut rig = Rig::open(disk.kill(), setup);
            assert!(setup.keys.is_none() || clear_files(&rig.disk).is_empty());
            (rig.lost(STREAM), rig.readable(STREAM), rig.lost(STREAM), rig.damage)
        });
        let (at_start, readable, lost, damage) = &outcomes[0];
        assert!(at_start.len() < lost.len() && readable.len() > 250 && damage.len() == 1);
        assert_eq!(outcomes[0], outcomes[1]);
    }
}

#[test]
fn what_nothing_explains_is_converted_too() {
    let disk = filled(None).disk.crash();
    let copies = [rig::files(&disk, "a"), rig::files(&disk, "b")].concat();
    copies.iter().for_each(|path| disk.run(disk.remove(path)).unwrap());
    let disk = Rig::open(disk, with(None)).close();
    let (blocks, clear) = (rig::files(&disk, "block"), clear_files(&disk));
    assert!(clear.iter().any(|path| path.to_string_lossy().contains("unexplained")));
    let disk = Rig::open(disk, with(NEW)).close();
    assert!(clear_files(&disk).is_empty() && rig::files(&disk, "block") == blocks);
    assert!(clear.iter().all(|path| disk.bytes(path)[64..].iter().any(|byte| *byte != 0)));
}

/// Changes the first record of a file, and makes its checksum hold.
fn forge(disk: &Simulated, path: &Path) {
    disk.tamper(path, |bytes| {
        let end = 72 + usize::from(u16::from_le_bytes([bytes[68], bytes[69]]));
        let before = crc_fast::crc32_iscsi(&bytes[68..end]);
        bytes[end - 17] ^= 1;
        let change = (before ^ crc_fast::crc32_iscsi(&bytes[68..end])).to_le_bytes();
        bytes[64..68].iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
    });
}

#[test]
fn a_forged_record_is_never_served() {
    let disk = filled(Some(NEW)).close();
    forge(&disk, &rig::files(&disk, "block")[0]);
    let mut rig = Rig::open(disk.kill(), with(NEW));
    assert!(rig.read(STREAM, 1).is_none() && rig.lost(STREAM).len() < 10);
    forge(&disk, &rig::files(&disk, "a").pop().unwrap());
    assert_refused(&disk, with(NEW), ErrorKind::PermissionDenied, "altered");
}

#[test]
fn an_erase_leaves_no_ciphertext_of_the_message() {
    let mut rig = Rig::open(Simulated::new(3), with(NEW));
    let stream = rig.stream();
    let tap = Wiretap::on(&rig.disk);
    rig.commit(stream, Change::Append(rig::append(1, "key", &[1; 2000])));
    rig.rest();
    let mut copies = Vec::from_iter(tap.borrow().records.values().cloned());
    copies.retain(|bytes| (2000..3000).contains(&bytes.len()));
    assert!(copies.iter().all(|bytes| rig::holders(&rig.disk, &bytes[16..48]).len() == 1));
    assert_eq!(copies.len(), 2, "the journal's, and a block's");
    rig.commit(stream, Change::Erase(StreamSeq(1)));
    assert!(copies.iter().all(|bytes| rig::holders(&rig.disk, &bytes[16..48]).is_empty()));
}
