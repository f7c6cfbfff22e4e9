//! Proposes changes of every kind at random.

use std::time::Duration;

use fastrand::Rng;
use midge_storage::{Append, Change, Limits, Rollup, StreamSeq, Time};

use super::{KEY, PLACE, Peer};
use crate::{model, rig};

/// Commits one entry.
pub(super) fn write(leader: &mut Peer, followers: &mut [&mut Peer], random: &mut Rng) {
    let mut last = leader.rig.index(PLACE).last_seq().0;
    let storage = leader.storage();
    let mut annexes = storage.annexes(KEY);
    if !storage.is_described(KEY) {
        storage.propose(KEY, &rig::describe(b"stream", limits(random)));
    }
    for _ in 0..random.u8(1..12) {
        let (seq, subject) = (random.u64(..=last), format!("key.{}", random.u8(..40)));
        let bytes =
            &vec![random.u8(..); if random.u8(..60) == 0 { 3000 } else { random.usize(..99) }];
        match random.u8(..100) {
            0 => storage.propose(KEY, &rig::describe(bytes, limits(random))),
            1 => {
                storage.propose(KEY, &Change::Erase(StreamSeq(seq)));
                break;
            }
            2..4 => storage.propose(KEY, &rig::purge(&subject)),
            4..12 => storage.propose(KEY, &rig::remove(seq, seq + random.u64(..4))),
            12..15 => storage.propose(KEY, &Change::Expire(Time(seq as i64))),
            15..18 => {
                let annex = storage.create_annex(KEY, true);
                storage.replace_annex(annex, bytes);
            }
            choice @ 18..35 if !annexes.is_empty() => {
                let place = random.usize(..annexes.len());
                match choice {
                    18..20 => storage.delete_annex(annexes.swap_remove(place)),
                    20..23 => storage.replace_annex(annexes[place], bytes),
                    _ => storage.extend_annex(annexes[place], bytes),
                }
            }
            _ => {
                last += 1 + u64::from(random.u8(..30) == 0);
                let soon = Time(last as i64 + random.i64(0..400));
                let append = Append {
                    id: &if random.bool() { model::id(last % 300) } else { Vec::new() },
                    deadline: [soon, soon, Time::NEVER].get(random.usize(..10)).copied(),
                    headers_len: random.usize(..=bytes.len()),
                    rollup: if random.u8(..40) == 0 { Rollup::Subject } else { Rollup::None },
                    is_unwanted: random.u8(..10) == 0,
                    ..rig::append(last, &subject, bytes)
                };
                storage.propose(KEY, &Change::Append(append));
            }
        }
    }
    leader.lead(followers);
}

/// A message's time is its sequence.
fn limits(random: &mut Rng) -> Limits {
    let mut sometimes = |range| (random.u8(..3) == 0).then(|| random.u64(range));
    Limits {
        max_messages: sometimes(100..400),
        max_bytes: sometimes(10_000..40_000),
        max_per_subject: sometimes(1..5),
        max_age: sometimes(100..1000).map(Duration::from_nanos),
        duplicate_window: Duration::from_nanos(random.u64(..600)),
        is_compressed: true,
    }
}
