//! A message's deadline is wherever the message is.

use midge_storage::disk::Disk;
use midge_storage::{Append, Change, StreamSeq, Time};

use crate::rig::{self, Rig, Setup};

const COUNT: u64 = 600;

fn deadline(seq: u64) -> Option<Time> {
    [None, Some(Time::NEVER), Some(Time(10_000 - seq as i64))][seq as usize % 3]
}

#[test]
fn deadlines_survive_merges_and_the_loss_of_every_index() {
    let mut rig = Rig::new(1);
    let stream = rig.stream();
    for seq in 1..=COUNT {
        let (subject, body) = (if seq % 4 == 0 { "kept" } else { "purged" }, rig::body(seq));
        let append = Append { deadline: deadline(seq), ..rig::append(seq, subject, &body) };
        rig.commit(stream, Change::Append(append));
    }
    rig.rest();
    let unmerged = rig::files(&rig.disk, "block");
    rig.commit(stream, rig::purge("purged"));
    rig.rest();
    let disk = rig.close();
    assert!(rig::files(&disk, "block").iter().any(|block| !unmerged.contains(block)));
    for index in rig::files(&disk, "index") {
        disk.run(disk.remove(&index)).unwrap();
    }

    let mut rig = Rig::open(disk, Setup::default());
    assert!(!rig.damage.is_empty());
    let (stream, kept) = (rig.adopted[0], (4..=COUNT).step_by(4));
    for seq in kept.clone() {
        assert_eq!(rig.index(stream).deadline(StreamSeq(seq)), deadline(seq));
    }
    rig.commit(stream, Change::Expire(Time(10_000)));
    assert_eq!(rig.readable(stream), Vec::from_iter(kept.filter(|seq| seq % 3 != 2)));
}
