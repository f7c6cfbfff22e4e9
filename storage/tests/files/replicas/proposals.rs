//! How proposals become entries, and what a leader and its followers hear of them.

use bytes::Bytes;
use midge_storage::Durability::{Deferred, File, Memory};
use midge_storage::log::{Entry, EntryKind, Write};
use midge_storage::{Change, Limits, StreamKey, StreamSeq};

use super::{HARD, ID};
use crate::rig::{self, Event, Rig, Setup};

fn settled(rig: &mut Rig) -> Vec<u64> {
    let removed = |event| match event {
        Event::Settled(_, outcome) => Some(outcome.unwrap()),
        _ => None,
    };
    rig.events.drain(..).filter_map(removed).collect()
}

fn follower(seed: u64) -> (Rig, StreamKey) {
    let mut rig = Rig::new(seed);
    let key = rig.replica(File);
    rig.events.clear();
    (rig, key)
}

#[test]
fn a_follower_has_the_leaders_effects_and_settles_nothing() {
    let ((mut leader, ours), (mut follower, theirs)) = (follower(1), follower(2));
    leader.publish(ours, 1..=3);
    let storage = &mut leader.shards[0];
    storage.propose(ours, &rig::remove(2, 2));
    storage.propose(ours, &rig::describe(b"changed", Limits::default()));
    let annex = storage.create_annex(ours, false);
    storage.replace_annex(annex, b"first");
    storage.extend_annex(annex, b"second");
    let entry = leader.lead(ours);
    assert_eq!(settled(&mut leader), [0, 0, 0, 1, 0]);

    follower.write(theirs, &entry);
    assert_eq!(rig::holders(&follower.disk, &rig::body(1)).len(), 1);
    follower.apply(theirs, &entry, false);
    let [
        Event::Removed(StreamSeq(2)),
        Event::Described,
        Event::AnnexChanged(copy),
        Event::AnnexChanged(_),
    ] = follower.events[..]
    else {
        panic!("{:?}", follower.events)
    };
    assert_eq!(follower.readable((0, theirs)), [1, 3]);
    let storage = &follower.shards[0];
    assert_eq!(storage.annex_id(copy), leader.shards[0].annex_id(annex));
    assert!(storage.has_annex(theirs, copy) && storage.annex_version(copy) == (1, 2));
}

#[test]
fn an_entry_is_bounded_but_never_splits_a_group() {
    let (mut rig, key) = follower(3);
    rig.publish(key, 1..=5000);
    rig.shards[0].begin_group();
    rig.publish(key, 5001..=10_000);
    rig.shards[0].end_group();
    rig.publish(key, 10_001..=10_001);
    assert!(rig.shards[0].gathered(key) > 1 << 20 && rig.shards[0].backlog() == 0);
    let mut lasts = Vec::new();
    while rig.shards[0].has_proposed(key) {
        let length = rig.lead(key).data.len();
        let last = *lasts.push_mut(rig.index((0, key)).last_seq().0);
        assert!(length < 257 << 10 || last == 10_000);
    }
    assert!(matches!(lasts[..], [..5000, ..5000, 10_000, 10_001]), "{lasts:?}");
}

#[test]
fn a_long_entry_is_applied_in_slices_and_in_order() {
    let (mut rig, key) = follower(4);
    for first in (1..10_000).step_by(1000) {
        rig.publish(key, first..=first + 999);
        rig.lead(key);
    }
    rig.events.clear();
    rig.shards[0].propose(key, &rig::purge("key"));
    rig.publish(key, 10_001..=10_001);
    let entry = rig.take(key);
    rig.write(key, &entry);
    rig.shards[0].apply_entry(key, &entry, true);
    rig.turn();
    assert!(!rig.shards[0].is_applied(key) && rig.index((0, key)).messages() < 10_000);
    rig.rest();
    assert_eq!((settled(&mut rig), rig.readable((0, key))), (vec![10_000, 0], vec![10_001]));
}

#[test]
fn a_deposed_leader_hears_of_none_of_its_proposals() {
    let (mut rig, key) = follower(5);
    rig.publish(key, 1..=2);
    let entry = rig.take(key);
    rig.write(key, &entry);
    rig.shards[0].apply_entry(key, &entry, true);
    rig.publish(key, 3..=3);
    rig.shards[0].abandon(key);
    assert_eq!((rig.shards[0].next_proposed(), rig.take(key).data), (None, Bytes::new()));
    rig.rest();
    assert_eq!((settled(&mut rig), rig.readable((0, key))), (vec![], vec![1, 2]));
}

#[test]
fn an_erase_is_settled_once_no_file_holds_the_message_and_before_what_follows() {
    let (mut rig, key) = follower(6);
    rig.publish(key, 1..=3);
    let entry = rig.take(key);
    rig.write(key, &entry);
    // The base checkpoint now holds the entry.
    let mut rig = rig.crashed();
    rig.apply(key, &entry, false);
    rig.shards[0].propose(key, &Change::Erase(StreamSeq(2)));
    rig.publish(key, 4..=4);
    rig.lead(key);
    assert!(!rig.shards[0].has_proposed(key) && !rig::holders(&rig.disk, &rig::body(2)).is_empty());
    rig.run_until(|rig| settled(rig) == [1]);
    assert!(rig::holders(&rig.disk, &rig::body(2)).is_empty());
    assert_eq!(rig.shards[0].next_proposed(), Some(key));
    rig.lead(key);
    assert_eq!(Rig::open(rig.close(), Setup::default()).readable((0, key)), [1, 3, 4]);
}

#[test]
fn a_memory_replica_touches_no_file() {
    let mut rig = Rig::new(7);
    let before = rig.disk.points();
    let key = rig.replica(Memory);
    rig.publish(key, 1..=3);
    rig.shards[0].propose(key, &Change::Erase(StreamSeq(2)));
    rig.lead(key);
    assert_eq!((settled(&mut rig), rig.readable((0, key))), (vec![0, 0, 0, 0, 1], vec![1, 3]));
    assert_eq!((rig.saved(key).id, rig.saved(key).applied.index), (ID, 2));
    rig.shards[0].discard(key);
    rig.rest();
    assert!(matches!(rig.events[..], [Event::Discarded(_)]));
    assert_eq!(rig.disk.points(), before);
}

#[test]
fn only_a_lone_replicas_publishes_are_deferred() {
    let mut rig = Rig::new(8);
    let key = rig.replica(Deferred);
    let is_deferred = |rig: &mut Rig, entry: Entry| {
        rig.shards[0].write_log(key, Write { hard: HARD, entries: vec![entry.clone()] });
        let is_deferred = rig.shards[0].next_written().is_some();
        assert!(is_deferred || rig.written().1);
        rig.apply(key, &entry, true);
        is_deferred
    };
    let publish = |rig: &mut Rig, seq| {
        rig.publish(key, seq..=seq);
        let entry = rig.take(key);
        is_deferred(rig, entry)
    };
    assert!(!publish(&mut rig, 1));
    rig.shards[0].set_alone(key, true);
    assert!(publish(&mut rig, 2) && publish(&mut rig, 3));
    rig.shards[0].propose(key, &rig::purge("other"));
    assert!(!publish(&mut rig, 4) && publish(&mut rig, 5));
    let members = Entry { kind: EntryKind::Members, data: "two".into(), ..rig.take(key) };
    assert!(!is_deferred(&mut rig, members) && !publish(&mut rig, 6));
    let rig = rig.crashed();
    assert_eq!((rig.index((0, key)).messages(), rig.saved(key).entries.len()), (5, 1));
}
