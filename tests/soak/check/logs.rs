//! Each stream is one log: every ack and every read, of any replica or mirror, agrees on it.

use std::collections::{BTreeMap, BTreeSet};

use super::Frontier;
use crate::history::{History, Outcome, Time, Write};
use crate::streams::{Id, Stream};

/// What is known to be stored, and where.
pub type Places = BTreeMap<(Stream, u64), Id>;

/// An ack or a read, which says that a message is stored.
struct Sighting {
    stream: Stream,
    seq: u64,
    id: Id,
    time: Time,
}

pub fn check(history: &History, complaints: &mut Vec<String>) -> Places {
    let damaged = history.reads.iter().filter(|read| read.id.is_none());
    complaints.extend(damaged.map(|read| format!("{read:?} is damaged")));

    let sightings = sightings(history);
    let frontiers = BTreeMap::from(Stream::ALL.map(|stream| {
        let own = sightings.iter().filter(|it| it.stream == stream);
        (stream, Frontier::of(own.map(|it| (it.time, it.seq))))
    }));
    let mut tries = BTreeMap::<(Stream, Id), Vec<&Write>>::new();
    history.writes.iter().for_each(|it| tries.entry((it.stream, it.id)).or_default().push(it));

    let (mut places, mut seqs, mut judged) = (Places::new(), BTreeMap::new(), BTreeSet::new());
    for &Sighting { stream, seq, id, .. } in &sightings {
        if !judged.insert((stream, seq, id)) {
            continue;
        }
        let mut complain = |what| complaints.push(format!("{stream:?} has {id} at {seq}, {what}"));
        if let Some(other) = places.insert((stream, seq), id) {
            complain(format!("which was also given to {other}"));
        }
        if let Some(other) = seqs.insert((stream, id), seq) {
            complain(format!("and again at {other}"));
        }
        let tries = tries.get(&(stream, id)).into_iter().flatten();
        let hopeful =
            tries.filter(|it| matches!(it.outcome, Outcome::Stored(_) | Outcome::Unknown));
        match hopeful.map(|write| frontiers[&stream].before(write.start)).min() {
            None => complain("which was refused, or never sent".into()),
            Some(known) if known >= seq => complain(format!("but {known} was there before it")),
            Some(_) => {}
        }
    }

    for scan in &history.scans {
        let replica = format!("{:?} on s{}, at {:.1?},", scan.stream, scan.server, scan.start);
        let known = frontiers[&scan.stream.origin()].before(scan.start);
        if known > *scan.owed.end() {
            complaints.push(format!("{replica} ends at {}, before {known}", scan.owed.end()));
        }
        if !scan.seqs.is_sorted_by(|earlier, later| earlier < later) {
            complaints.push(format!("{replica} is out of order"));
        } else if let Some(seq) = scan.owed.clone().find(|it| scan.seqs.binary_search(it).is_err())
        {
            complaints.push(format!("{replica} lacks {seq}"));
        }
    }
    places
}

fn sightings(history: &History) -> Vec<Sighting> {
    let acks = history.writes.iter().filter_map(|write| {
        let Outcome::Stored(seq) = write.outcome else { return None };
        Some(Sighting { stream: write.stream, seq, id: write.id, time: write.end })
    });
    let reads = history.reads.iter().filter_map(|read| {
        Some(Sighting { stream: read.stream.origin(), seq: read.seq, id: read.id?, time: read.end })
    });
    acks.chain(reads).collect()
}
