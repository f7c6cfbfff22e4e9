//! Damage is never served, costs little, and is always told.

use std::path::{Path, PathBuf};
use std::time::Duration;

use midge_storage::disk::{Buffer, Disk, Operation, Simulated};
use midge_storage::frame::{FileHeader, FileKind};
use midge_storage::{Change, Read, StreamSeq, Tuning};

use crate::rig::{self, Event, Rig, Setup};

const COUNT: u64 = 3000;
/// As many as 32 KiB can hold.
const PAGEFUL: usize = 260;

fn open(disk: Simulated) -> Rig {
    let tuning = Tuning { block_bytes: 128 << 10, inline_bytes: 32 << 10, ..Tuning::default() };
    Rig::open(disk, Setup { tuning, ..Setup::default() })
}

/// A stream with an annex, all still in the journal.
fn journalled() -> Rig {
    let mut rig = open(Simulated::new(1));
    let stream = rig.stream();
    let annex = rig.shards[0].create_annex(stream.1, true);
    rig.shards[0].replace_annex(annex, b"<consumer>");
    (0..10).for_each(|_| rig.fill(stream, COUNT / 10 - 5));
    rig
}

/// The same in blocks, but for its last messages, which are in a checkpoint.
fn stopped() -> Simulated {
    let mut rig = journalled();
    rig.rest();
    rig.fill((0, midge_storage::StreamKey(0)), 50);
    rig.close()
}

/// Checks that all but what is reported lost is there, now and after a restart. Returns that.
fn losses(disk: Simulated, count: u64) -> (Vec<u64>, Vec<String>) {
    let mut rig = open(disk);
    let stream = rig.adopted[0];
    let (readable, lost) = (rig.readable(stream), rig.lost(stream));
    let mut all = [&readable[..], &lost].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..=count));
    assert_eq!(rig.index(stream).messages(), readable.len() as u64);
    assert_eq!(rig.shards[0].description(stream.1), b"stream");
    let annex = rig.shards[0].annexes(stream.1)[0];
    assert_eq!(Vec::from_iter(rig.shards[0].annex_entries(annex)), [b"<consumer>"]);
    rig.fill(stream, 1);
    let damage = rig.damage.clone();

    let mut rig = open(rig.close());
    assert_eq!((rig.lost(stream), &rig.damage), (lost.clone(), &Vec::new()));
    assert_eq!(rig.readable(stream).len(), readable.len() + 1);
    (lost, damage)
}

fn find(disk: &Simulated, bytes: &[u8]) -> (PathBuf, u64) {
    let path = rig::holders(disk, bytes).remove(0);
    let offset = memchr::memmem::find(&disk.bytes(&path), bytes).unwrap();
    (path, offset as u64)
}

fn delete(disk: &Simulated, path: &Path) {
    disk.run(disk.remove(path)).unwrap();
}

#[test]
fn a_flipped_bit_in_a_block_costs_the_messages_around_it() {
    let disk = stopped();
    let (path, offset) = find(&disk, &rig::body(1500));
    disk.flip_bit(&path, offset, 3);
    let mut rig = open(disk.crash());
    let stream = rig.adopted[0];
    assert_eq!(rig.read(stream, 1500), None);
    assert!(rig.events.iter().any(|event| matches!(event, Event::Removed(StreamSeq(1500)))));
    assert!(rig.shards[0].lost(stream.1).bytes > 0);
    let (lost, _) = losses(disk, COUNT);
    assert!(lost.contains(&1500) && lost.len() <= PAGEFUL, "{lost:?}");
}

#[test]
fn a_run_that_differs_from_its_index_is_damaged_whatever_its_checksum() {
    let disk = stopped();
    let (path, _) = find(&disk, &rig::body(1500));
    disk.tamper(&path, |file| {
        let framing = FileHeader::decode(file, FileKind::Block).unwrap().framing();
        let mut forged = Buffer::default();
        forged.extend(&file[..FileHeader::LENGTH]);
        for record in framing.records(file, FileHeader::LENGTH as u64) {
            let mut run = record.unwrap().bytes.into_owned();
            if memchr::memmem::find(&run, &rig::body(1500)).is_some() {
                // Its first sequence.
                run[..8].copy_from_slice(&1_u64.to_le_bytes());
            }
            framing.append(&mut forged, &[&run]);
        }
        file[..forged.len()].copy_from_slice(&forged);
    });
    let (lost, _) = losses(disk, COUNT);
    assert!(lost.contains(&1500) && lost.len() <= PAGEFUL, "{lost:?}");
}

#[test]
fn a_shortened_or_missing_block_costs_what_it_no_longer_has() {
    let disk = stopped();
    let (path, offset) = find(&disk, &rig::body(1500));
    let last = (1500..)
        .take_while(|seq| seq % 50 != 0 || rig::holders(&disk, &rig::body(*seq)) == [&*path])
        .last()
        .unwrap();
    let missing = disk.crash();
    disk.truncate(&path, offset);
    assert!(open(disk.crash()).lost((0, midge_storage::StreamKey(0))).contains(&1500));
    let (lost, _) = losses(disk, COUNT);
    assert!(lost[0] + PAGEFUL as u64 > 1500 && lost[lost.len() - 1] <= last, "{lost:?}");
    delete(&missing, &path);
    assert!(losses(missing, COUNT).0.ends_with(&lost));
}

#[test]
fn damage_to_any_file_but_a_block_costs_nothing() {
    let whole = stopped();
    let mut paths = vec![Path::new(rig::PATH).join("midge.store")];
    paths.extend(["index", "a", "b"].map(|kind| rig::files(&whole, kind).pop().unwrap()));
    for path in paths {
        let harms: [&dyn Fn(&Simulated); 3] = [
            &|disk| disk.flip_bit(&path, if path.ends_with("midge.store") { 9 } else { 100 }, 0),
            &|disk| disk.truncate(&path, 40),
            &|disk| delete(disk, &path),
        ];
        for harm in harms {
            let disk = whole.crash();
            harm(&disk);
            let (lost, damage) = losses(disk, COUNT);
            assert!(lost.is_empty() && damage.len() == 1, "{path:?}: {lost:?} {damage:?}");
        }
    }
}

#[test]
fn an_index_is_rebuilt_from_what_is_left_of_its_block() {
    let disk = stopped();
    let (path, offset) = find(&disk, &rig::body(1500));
    disk.flip_bit(&path, offset, 3);
    delete(&disk, &path.with_extension("index"));
    let (lost, _) = losses(disk, COUNT);
    assert!(lost.contains(&1500) && lost.len() <= PAGEFUL, "{lost:?}");
}

#[test]
fn damage_to_the_journal_costs_its_messages_but_no_stream_or_annex() {
    let mut rig = journalled();
    rig.run_until(|rig| {
        rig.now > Duration::from_secs(1) || rig.disk.is_idle() && rig.now > Duration::ZERO
    });
    let whole = rig.disk.crash();
    for bytes in [&rig::body(1500)[..], b"stream", b"<consumer>"] {
        let disk = whole.crash();
        let (path, offset) = find(&disk, bytes);
        disk.flip_bit(&path, offset, 3);
        let (lost, damage) = losses(disk, COUNT - 50);
        assert!(!damage.is_empty() && lost.len() <= PAGEFUL);
        assert_eq!(lost.contains(&1500), bytes.len() > 10);
    }

    let (path, offset) = find(&whole, &rig::body(COUNT - 50));
    whole.flip_bit(&path, offset, 3);
    let rig = open(whole);
    assert!(!rig.damage.is_empty());
    assert!(rig.index(rig.adopted[0]).last_seq().0 >= COUNT - 50, "no sequence is used twice");
    assert_eq!(rig.lost(rig.adopted[0]), [COUNT - 50]);
}

#[test]
fn a_journal_that_is_cut_short_before_its_checkpoint_costs_no_sequence_twice() {
    let mut rig = Rig::new(1);
    let stream = rig.stream();
    rig.fill(stream, 10);
    rig.rest();
    rig.fill(stream, 1);
    let disk = rig.disk.crash();
    let (path, offset) = find(&disk, &rig::body(11));
    disk.truncate(&path, offset / 4096 * 4096 - 1);
    let rig = open(disk);
    assert!(!rig.damage.is_empty() && rig.index(stream).last_seq().0 >= 11);
}

#[test]
fn blocks_outlive_their_checkpoints() {
    let disk = stopped();
    let blocks = rig::files(&disk, "block");
    ["a", "b"]
        .iter()
        .flat_map(|copy| rig::files(&disk, copy))
        .for_each(|path| delete(&disk, &path));
    let stranger = blocks[0].with_file_name("notes.txt");
    disk.run(disk.rename(&blocks[0].with_extension("index"), &stranger)).unwrap();
    disk.run(disk.flush_directory(stranger.parent().unwrap())).unwrap();
    let rig = open(open(disk).close());
    assert_eq!(rig.damage.len(), blocks.len() + 1);
    assert_eq!(rig::files(&rig.disk, "block"), blocks);
    assert!(rig.disk.files().contains(&stranger));
}

#[test]
fn a_block_that_nothing_accounts_for_goes_with_its_stream() {
    let disk = stopped();
    let block = rig::files(&disk, "block").remove(0);
    let asset = block.file_name().unwrap().to_str().unwrap().split('-').next().unwrap();
    let stray = block.with_file_name(format!("{asset}-{:016x}-{:016x}.block", 999, 2 * COUNT));
    disk.run(disk.rename(&block, &stray)).unwrap();
    disk.run(disk.flush_directory(stray.parent().unwrap())).unwrap();
    let mut rig = open(open(disk).close());
    rig.rest();
    assert!(rig.disk.files().contains(&stray));
    rig.commit(rig.adopted[0], Change::Delete);
    rig.rest();
    assert_eq!(rig::files(&rig.disk, "block"), [] as [PathBuf; 0]);
}

#[test]
fn entries_outlive_their_streams_description() {
    let mut rig = journalled();
    rig.rest();
    rig.fill((0, midge_storage::StreamKey(0)), 1);
    let disk = rig.disk.crash();
    ["a", "b"].iter().flat_map(|copy| rig::files(&disk, copy)).for_each(|it| delete(&disk, &it));
    let rig = open(disk);
    assert!(rig.damage.iter().any(|sentence| sentence.contains("unexplained")));
    assert_eq!(rig::holders(&rig.disk.crash(), &rig::body(COUNT - 49)).len(), 1);
}

#[test]
fn a_bad_sector_is_damage() {
    let disk = stopped();
    let (path, offset) = find(&disk, &rig::body(1500));
    disk.spoil(&path, offset);
    let (lost, _) = losses(disk, COUNT);
    assert!(lost.contains(&1500) && lost.len() <= PAGEFUL, "{lost:?}");
}

#[test]
fn a_disk_that_is_away_for_a_while_costs_nothing() {
    let mut rig = open(stopped());
    let stream = rig.adopted[0];
    rig.disk.fail_next(Operation::Directory);
    rig.disk.fail_next(Operation::Read);
    assert!(rig.read(stream, 10).is_some());

    // A reader and a compaction both meet it.
    rig.disk.set_failure_rate(Operation::Read, 1.0);
    assert!(matches!(rig.shards[0].read(stream.1, StreamSeq(2009)), Read::Pending));
    (0..9).for_each(|key| _ = rig.commit(stream, rig::purge(&format!("key.{key}"))));
    rig.run_until(|rig| rig.now > Duration::from_secs(10));
    rig.disk.set_failure_rate(Operation::Read, 0.0);
    rig.rest();
    assert_eq!((rig.readable(stream).len(), rig.lost(stream)), (COUNT as usize / 10, vec![]));
}

#[test]
fn damage_in_the_middle_of_one_stream_costs_no_other_a_sequence() {
    let mut rig = open(Simulated::new(1));
    let (quiet, busy) = (rig.stream(), rig.stream());
    rig.fill(quiet, 1);
    (0..2).for_each(|_| rig.fill(busy, 10));
    let disk = rig.disk.crash();
    let (path, offset) = find(&disk, &rig::body(5));
    disk.flip_bit(&path, offset, 3);
    let rig = open(disk);
    let outline = |&place| (rig.index(place).last_seq().0, rig.lost(place));
    let mut outlines: Vec<_> = rig.adopted.iter().map(outline).collect();
    outlines.sort();
    assert_eq!(outlines, [(1, vec![]), (20, vec![5])]);
}

#[test]
fn damage_that_compaction_meets_is_not_copied() {
    let disk = stopped();
    let (path, offset) = find(&disk, &rig::body(1509));
    disk.flip_bit(&path, offset, 3);
    let mut rig = open(disk);
    let stream = rig.adopted[0];
    (0..9).for_each(|key| _ = rig.commit(stream, rig::purge(&format!("key.{key}"))));
    rig.rest();
    let lost = rig.lost(stream);
    assert!(lost.contains(&1509) && !rig.disk.files().contains(&path));
    assert_eq!(rig.readable(stream).len() + lost.len(), COUNT as usize / 10);
}
