//! Each key is a linearizable register. Every answer names its revision, so that needs no search:
//! the revisions must form a chain, and no operation may find an older one than was known before it.
//! That none is seen before its write began is checked for all streams alike.

use std::collections::{BTreeMap, BTreeSet};

use super::Frontier;
use super::logs::Places;
use crate::history::{History, Outcome, Time};
use crate::streams::{Stream, key_of};

#[derive(Debug)]
struct Operation {
    key: u64,
    start: Time,
    end: Time,
    found: u64,
    left: u64,
}

pub fn check(history: &History, places: &Places, complaints: &mut Vec<String>) {
    let gets = history.gets.iter().map(|get| {
        let (found, left) = (get.revision, get.revision);
        Operation { key: get.key, start: get.start, end: get.end, found, left }
    });
    let (mut operations, mut expectations) = (Vec::from_iter(gets), BTreeMap::new());
    for write in &history.writes {
        let Some(expected) = write.expected else { continue };
        expectations.insert(write.id, expected);
        let (found, left) = match write.outcome {
            Outcome::Stored(revision) => (expected, revision),
            Outcome::Conflict(revision) if revision != expected => (revision, revision),
            Outcome::Conflict(_) => {
                complaints.push(format!("{write:?} had the right revision"));
                continue;
            }
            Outcome::Refused(_) | Outcome::Unknown => continue,
        };
        let (key, start, end) = (key_of(write.id), write.start, write.end);
        operations.push(Operation { key, start, end, found, left });
    }

    // What a write expects it has read, so every link of the chain is among the places.
    let mut latest = BTreeMap::new();
    for (&(_, revision), id) in places.range((Stream::Keys, 0)..=(Stream::Keys, u64::MAX)) {
        let before = latest.insert(key_of(*id), revision).unwrap_or(0);
        if let Some(expected) = expectations.get(id).filter(|&&expected| expected != before) {
            complaints
                .push(format!("revision {revision} expected {expected}, and follows {before}"));
        }
    }

    for key in BTreeSet::from_iter(operations.iter().map(|it| it.key)) {
        let own = || operations.iter().filter(|it| it.key == key);
        let frontier = Frontier::of(own().map(|it| (it.end, it.left)));
        for operation in own().filter(|it| it.found < frontier.before(it.start)) {
            let known = frontier.before(operation.start);
            complaints.push(format!("{operation:?} is stale: {known} was known before it"));
        }
    }
}
