//! Holds a history against the promises of docs/replication.md.

mod keys;
mod logs;
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Change, History, Outcome, Receiver, Time};
use crate::streams::Stream;

pub fn complaints(history: &History) -> Vec<String> {
    let mut complaints = Vec::new();
    let places = logs::check(history, &mut complaints);
    keys::check(history, &places, &mut complaints);
    check_acks(history, &mut complaints);
    check_receipts(history, &mut complaints);
    check_changes(history, &mut complaints);
    complaints
}

/// For a history that ends with an empty work queue.
pub fn jobs_left_undone(history: &History) -> Vec<String> {
    let acked = BTreeSet::from_iter(history.acks.iter().map(|ack| ack.seq));
    let jobs = history.writes.iter().filter(|write| write.stream == Stream::Jobs);
    let stored = jobs.filter_map(|write| match write.outcome {
        Outcome::Stored(seq) => Some(seq),
        _ => None,
    });
    let seqs = stored.chain(history.deliveries.iter().map(|delivery| delivery.seq));
    let undone = (1..=seqs.max().unwrap_or(0)).filter(|seq| !acked.contains(seq));
    undone.map(|seq| format!("job {seq} has gone without an ack")).collect()
}

fn check_acks(history: &History, complaints: &mut Vec<String>) {
    let mut confirmed = BTreeMap::<u64, Time>::new();
    for (seq, time) in history.acks.iter().filter_map(|ack| Some((ack.seq, ack.confirmed?))) {
        confirmed.entry(seq).and_modify(|first| *first = time.min(*first)).or_insert(time);
    }
    for delivery in &history.deliveries {
        if let Some(time) = confirmed.get(&delivery.seq).filter(|&&time| time < delivery.pulled) {
            complaints.push(format!("{delivery:?} came after its ack was confirmed at {time:?}"));
        }
    }
}

/// These may be lost. None may come changed, twice, out of order or to the wrong client.
fn check_receipts(history: &History, complaints: &mut Vec<String>) {
    let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
    for receipt in &history.receipts {
        let Some(id) = receipt.id else {
            complaints.push(format!("{receipt:?} is damaged"));
            continue;
        };
        let complaint = match receipt.receiver {
            _ if !seen.insert((receipt.receiver, id)) => "came twice",
            Receiver::Sender(asked) if asked != id => "answers another request",
            Receiver::Subscriber(on) if latest.insert((on, &receipt.subject), id) > Some(id) => {
                "was overtaken"
            }
            _ => continue,
        };
        complaints.push(format!("{receipt:?} {complaint}"));
    }
}

fn check_changes(history: &History, complaints: &mut Vec<String>) {
    let mut present = BTreeSet::from(Stream::ALL.map(Stream::name));
    let mut deleted = BTreeSet::new();
    for change in &history.changes {
        match change {
            Change::Created(name) => _ = present.insert(name),
            Change::Deleting(name) => _ = present.remove(name.as_str()),
            Change::Deleted(name) => _ = deleted.insert(name),
            Change::Listed(names) => {
                let missing = present.iter().filter(|name| !names.contains(**name));
                complaints.extend(missing.map(|name| format!("the stream {name} is not listed")));
                let back = names.iter().filter(|name| deleted.contains(name));
                complaints.extend(back.map(|name| format!("the deleted stream {name} is back")));
            }
        }
    }
}

/// The highest sequence that any client had been told of, at each moment.
struct Frontier(Vec<(Time, u64)>);

impl Frontier {
    fn of(sightings: impl Iterator<Item = (Time, u64)>) -> Self {
        let mut sightings = Vec::from_iter(sightings);
        sightings.sort_unstable();
        let mut highest = 0;
        for (_, seq) in &mut sightings {
            highest = highest.max(*seq);
            *seq = highest;
        }
        Self(sightings)
    }

    fn before(&self, time: Time) -> u64 {
        self.0[..self.0.partition_point(|it| it.0 < time)].last().map_or(0, |it| it.1)
    }
}
