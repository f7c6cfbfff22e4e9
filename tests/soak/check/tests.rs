//! A sound history passes, and each way of breaking it is noticed.

use std::time::Duration;

use super::{complaints, jobs_left_undone};
use crate::history::Outcome::{Conflict, Refused, Stored, Unknown};
use crate::history::*;
use crate::streams::Stream::{self, Jobs, Keys, Log3, Mirror};
use crate::streams::{Id, key_of};

fn at(second: u64) -> Time {
    Duration::from_secs(second)
}

/// It takes a second.
fn write(stream: Stream, id: Id, start: u64, outcome: Outcome) -> Write {
    Write { stream, id, expected: None, server: 0, start: at(start), end: at(start + 1), outcome }
}

fn swap(id: Id, start: u64, expected: u64, outcome: Outcome) -> Write {
    Write { expected: Some(expected), ..write(Keys, id, start, outcome) }
}

fn read(stream: Stream, seq: u64, id: Id) -> Read {
    Read { stream, seq, id: Some(id), end: at(50) }
}

fn get(start: u64, revision: u64) -> Get {
    Get { key: key_of(100), start: at(start), end: at(start + 1), revision }
}

fn receipt(receiver: Receiver, id: Id) -> Receipt {
    Receipt { receiver, subject: "news.0.1".into(), id: Some(id) }
}

fn listed(passing: &[&str]) -> Change {
    let names = Stream::ALL.map(Stream::name).into_iter().chain(passing.iter().copied());
    Change::Listed(names.map(String::from).collect())
}

fn sound() -> History {
    let delivery = |pulled| Delivery { seq: 1, server: 0, pulled: at(pulled) };
    History {
        writes: vec![
            write(Log3, 10, 0, Stored(1)),
            write(Log3, 11, 2, Unknown),
            write(Log3, 12, 4, Stored(3)),
            write(Log3, 11, 6, Stored(2)),
            write(Log3, 13, 8, Refused("no responders".into())),
            write(Log3, 14, 8, Unknown),
            write(Jobs, 20, 0, Stored(1)),
            swap(100, 0, 0, Stored(1)),
            swap(104, 2, 1, Unknown),
            swap(108, 6, 1, Conflict(2)),
            swap(112, 10, 2, Stored(3)),
        ],
        reads: vec![read(Log3, 1, 10), read(Mirror, 2, 11), read(Log3, 4, 14), read(Keys, 2, 104)],
        scans: vec![Scan {
            stream: Mirror,
            server: 1,
            start: at(9),
            owed: 2..=3,
            seqs: vec![2, 3],
        }],
        gets: vec![get(4, 1), get(8, 2), get(10, 2)],
        deliveries: vec![delivery(1), delivery(3)],
        acks: vec![Ack { seq: 1, confirmed: None }, Ack { seq: 1, confirmed: Some(at(4)) }],
        receipts: vec![
            receipt(Receiver::Subscriber(0), 30),
            receipt(Receiver::Subscriber(0), 32),
            receipt(Receiver::Subscriber(1), 30),
            receipt(Receiver::QueueGroup, 33),
            receipt(Receiver::Sender(33), 33),
        ],
        changes: vec![
            Change::Created("A".into()),
            listed(&["A"]),
            Change::Deleting("A".into()),
            listed(&["A"]),
            Change::Deleted("A".into()),
            listed(&[]),
        ],
        ..History::default()
    }
}

fn verdict(history: &History) -> String {
    [complaints(history), jobs_left_undone(history)].concat().join("\n")
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(verdict(&sound()), "");
}

#[test]
fn each_broken_promise_is_noticed() {
    type Breach = fn(&mut History);
    let breaches: &[(&str, Breach)] = &[
        ("is damaged", |it| it.reads[0].id = None),
        ("also given to 12", |it| it.reads.push(read(Log3, 3, 14))),
        ("also given to 10", |it| it.reads.push(read(Mirror, 1, 11))),
        ("and again at 2", |it| it.reads.push(read(Log3, 5, 11))),
        ("has 13 at 5, which was refused", |it| it.reads.push(read(Log3, 5, 13))),
        ("has 108 at 4, which was refused", |it| it.reads.push(read(Keys, 4, 108))),
        ("never sent", |it| it.reads.push(read(Jobs, 2, 10))),
        ("3 was there before it", |it| it.writes[1].outcome = Refused("full".into())),
        ("lacks 2", |it| it.scans[0].seqs = vec![1, 3]),
        ("out of order", |it| it.scans[0].seqs = vec![2, 2, 3]),
        ("ends at 2, before 3", |it| it.scans[0].owed = 1..=2),
        ("is stale: 3", |it| it.gets.push(get(12, 2))),
        ("is stale: 2", |it| it.gets[1].revision = 1),
        ("is stale: 3", |it| it.writes.push(swap(116, 12, 1, Conflict(2)))),
        ("expected 2, and follows 3", |it| it.writes.push(swap(116, 10, 2, Stored(4)))),
        ("had the right revision", |it| it.writes.push(swap(116, 12, 3, Conflict(3)))),
        ("after its ack was confirmed", |it| it.deliveries[1].pulled = at(5)),
        ("job 1 has gone", |it| it.acks.clear()),
        ("job 2 has gone", |it| it.writes.push(write(Jobs, 21, 2, Stored(2)))),
        ("is damaged", |it| it.receipts[0].id = None),
        ("came twice", |it| it.receipts.push(receipt(Receiver::Subscriber(1), 30))),
        ("came twice", |it| it.receipts.push(receipt(Receiver::QueueGroup, 33))),
        ("was overtaken", |it| it.receipts.push(receipt(Receiver::Subscriber(0), 31))),
        ("another request", |it| it.receipts.push(receipt(Receiver::Sender(34), 33))),
        ("A is not listed", |it| it.changes[1] = listed(&[])),
        ("LOG3 is not listed", |it| it.changes.push(Change::Listed([].into()))),
        ("A is back", |it| it.changes.push(listed(&["A"]))),
    ];
    for (complaint, breach) in breaches {
        let mut history = sound();
        breach(&mut history);
        crate::support::assert_contains(&verdict(&history), complaint);
    }
}
