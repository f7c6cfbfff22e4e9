//! The codec, and what a host makes of frames that no sound peer would send.

use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::members::Members;
use crate::{EntryKind, Export, Host, Limits, Machine, Member, Notice, Role, Saved, Write};

const GROUP: GroupId = GroupId(1);

/// Makes frames of the numbers that matter to a replica, and of those just beside them.
struct Forger {
    random: Rng,
    term: u64,
    last: u64,
}

impl Forger {
    fn near(&mut self, number: u64) -> u64 {
        match self.random.u32(..5000) {
            0 => (1 << 62) - 1,
            1..500 => self.random.u64(..=number),
            500..3000 => number,
            _ => (number + self.random.u64(..4)).saturating_sub(2),
        }
    }

    fn index(&mut self) -> u64 {
        self.near(self.last)
    }

    fn point(&mut self) -> Point {
        let point = Point { index: self.index(), term: self.near(self.term) };
        if self.random.u8(..16) == 0 { Point::default() } else { point }
    }

    fn members(&mut self) -> Bytes {
        let member = |id| {
            let is_voter = self.random.u8(..4) > 0;
            let member = Member { server: ServerId(id), id: ReplicaId(id), is_voter };
            (self.random.u8(..4) > 0).then_some(member)
        };
        let list = (1..=4).filter_map(member).collect();
        Members { list, is_sealed: self.random.bool() }.encode()
    }

    fn entry(&mut self, index: u64) -> Entry {
        let point = Point { index, term: self.near(self.term) };
        match self.random.u8(..4) {
            0 => Entry { point, kind: EntryKind::Members, data: self.members() },
            length => Entry { point, kind: EntryKind::Data, data: vec![7; length.into()].into() },
        }
    }

    fn body(&mut self) -> Body {
        let (point, other) = (self.point(), self.point());
        let (index, floor, number) = (self.index(), self.index(), self.random.u64(..3));
        match self.random.u8(..24) {
            0..4 => {
                let entries = (1..=number).map(|step| self.entry(point.index + step)).collect();
                Body::Append { previous: point, commit: index, floor, entries }
            }
            4..7 => Body::Appended { index },
            7 => Body::Rejected { index, hint_index: floor, hint_term: point.term },
            8 => {
                let ballot = [Ballot::Trial, Ballot::Real, Ballot::Handover][number as usize];
                Body::Canvass { ballot, last: point, commit: other }
            }
            9..14 => {
                Body::Vote { is_trial: self.random.bool(), is_granted: number > 0, commit: point }
            }
            14 => Body::TakeOver,
            15 => {
                let ask = [Ask::Nothing, Ask::Echo, Ask::Rest][number as usize];
                let acknowledged = if self.random.u8(..8) == 0 { point } else { Point::default() };
                Body::Beat(Beat { ask, round: number, acknowledged, commit: index, floor })
            }
            16 => Body::Echo { round: number, rests_at: index },
            17 => Body::Nudge,
            18 => Body::Farewell,
            19 => Body::Offer { base: point },
            20 => Body::Fetch { number, floor: point, cursor: "cursor".into() },
            21 => self.part(number),
            22 => Body::Hail,
            _ => Body::Successor { of: ReplicaId(self.random.u64(..5)) },
        }
    }

    fn part(&mut self, number: u64) -> Body {
        let members = self.random.bool().then(|| self.members());
        Body::Part { number, part: Part { point: self.point(), members, data: "part".into() } }
    }

    fn frame(&mut self, body: Body) -> (Sender, Frame) {
        let from = ReplicaId(self.random.u64(2..=4));
        let to = if body == Body::Hail { NOBODY } else { ReplicaId(1) };
        let run = u64::from(self.random.u8(..) == 0);
        let sender = Sender { server: ServerId(from.0), shard: self.random.u16(..2), run };
        (sender, Frame { group: GROUP, from, to, term: self.near(self.term), body })
    }
}

fn batch(sender: Sender, frame: &Frame) -> Vec<u8> {
    let mut batch = start(sender);
    frame.encode(&mut batch);
    finish(&mut batch);
    batch
}

/// Changes a batch, and gives it the right checksum again.
fn forged(batch: &[u8], change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut batch = batch[..batch.len() - 4].to_vec();
    change(&mut batch);
    finish(&mut batch);
    batch
}

#[test]
fn whatever_is_decoded_is_exactly_what_would_have_been_sent() {
    let mut forger = Forger { random: Rng::with_seed(1), term: 5, last: 9 };
    let mut kinds = std::collections::HashSet::new();
    for _ in 0..3000 {
        let body = forger.body();
        let (sender, frame) = forger.frame(body);
        let bytes = batch(sender, &frame);
        if let Ok(decoded) = decode(&bytes) {
            kinds.insert(std::mem::discriminant(&frame.body));
            assert_eq!(decoded, (sender, vec![frame]));
        }
        let (at, byte) = (forger.random.usize(..bytes.len() - 4), forger.random.u8(..4));
        for bytes in [forged(&bytes, |it| it[at] = byte), forged(&bytes, |it| it.truncate(at))] {
            if let Ok((sender, frames)) = decode(&bytes) {
                let encode = |out: &mut _| frames.iter().for_each(|frame| frame.encode(out));
                assert_eq!(forged(&[start(sender), vec![0; 4]].concat(), encode), bytes);
            }
        }
    }
    assert_eq!(kinds.len(), 15);
}

#[test]
fn a_batch_that_makes_no_sense_is_refused_with_the_reason() {
    let sender = Sender { server: ServerId(2), shard: 0, run: 0 };
    let (from, to) = (ReplicaId(2), ReplicaId(1));
    let at_term = |term, body| batch(sender, &Frame { group: GROUP, from, to, term, body });
    let append = |(index, term), terms: &[u64], kind| {
        let entry =
            |term: &u64| Entry { point: Point { index: 0, term: *term }, kind, data: "x".into() };
        let entries = terms.iter().map(entry).collect();
        at_term(5, Body::Append { previous: Point { index, term }, commit: 0, floor: 0, entries })
    };
    let sound = append((3, 2), &[2, 5], EntryKind::Data);
    assert!(decode(&sound).is_ok());
    for (bytes, error) in [
        (sound[1..].to_vec(), WireError::Damaged),
        (Vec::new(), WireError::Damaged),
        (forged(&sound, |it| it[0] = 2), WireError::Version(2)),
        (forged(&sound, |it| it.push(0)), WireError::Malformed),
        (append((3, 0), &[], EntryKind::Data), WireError::Malformed),
        (append((3, 2), &[1], EntryKind::Data), WireError::Malformed),
        (append((3, 2), &[6], EntryKind::Data), WireError::Malformed),
        (append((3, 2), &[2], EntryKind::Members), WireError::Malformed),
        (at_term(0, Body::TakeOver), WireError::Malformed),
        (at_term(u64::MAX, Body::TakeOver), WireError::Malformed),
        (at_term(1, Body::Hail), WireError::Malformed),
    ] {
        assert_eq!(decode(&bytes), Err(error), "{bytes:?}");
    }
    let mut host = Host::new(sender.server, 0, Limits::default(), 1);
    assert_eq!(host.receive(&sound), Err(WireError::SameServer));
}

#[derive(Default)]
struct Witness {
    writes: u32,
    fetch: Option<u64>,
    terms_led: u32,
    snapshots: u32,
    is_lost: bool,
}

impl Machine for Witness {
    fn send(&mut self, _: Address, _: Lane, batch: &[u8]) {
        // Only a count that a forger has driven to its end is refused.
        for frame in decode(batch).map_or(Vec::new(), |(_, frames)| frames) {
            if let Body::Fetch { number, .. } = frame.body {
                self.fetch = Some(number);
            }
        }
    }

    fn write(&mut self, _: GroupId, _: Write) {
        self.writes += 1;
    }

    fn apply(&mut self, _: GroupId, _: &Entry) {}

    fn notice(&mut self, _: GroupId, notice: Notice) {
        self.terms_led += u32::from(notice == Notice::Role(Role::Leading));
        self.is_lost |= notice == Notice::Lost;
    }

    fn cursor(&mut self, _: GroupId) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn export(&mut self, _: GroupId, _: &[u8], _: usize) -> Export {
        Export::Last(Vec::new())
    }

    fn import(&mut self, _: GroupId, part: Part) -> bool {
        self.writes += 1;
        self.snapshots += u32::from(part.members.is_some());
        true
    }
}

#[test]
fn no_frame_panics_a_replica_whatever_it_is_doing() {
    let seeds = std::env::var("MIDGE_SEEDS").map_or(100, |count| count.parse().expect("a number"));
    let mut witness = Witness::default();
    for seed in 0..seeds {
        let mut forger = Forger { random: Rng::with_seed(seed), term: 0, last: 0 };
        let limits = Limits { retained_total: 500, batch: 200, ..Limits::default() };
        let (mut host, mut now) = (Host::new(ServerId(1), 0, limits, seed), Duration::ZERO);
        host.open(GROUP, Saved::blank(ReplicaId(1))).unwrap();
        _ = host
            .found(GROUP, &Vec::from_iter((1..=seed % 4).map(|id| (ServerId(id), ReplicaId(id)))));
        (witness.writes, witness.is_lost) = (0, false);
        for _ in 0..1000 {
            let status = host.status(GROUP).unwrap();
            (forger.term, forger.last) = (status.term, status.last);
            let body = match witness.fetch.filter(|_| status.is_importing && forger.random.bool()) {
                Some(number) => forger.part(number),
                None => forger.body(),
            };
            let (sender, frame) = forger.frame(body);
            _ = host.receive(&batch(sender, &frame));
            match forger.random.u8(..32) {
                0..4 => _ = host.propose(GROUP, "entry".into()),
                4 => _ = host.barrier(GROUP),
                5 => _ = host.hand_over(GROUP, None),
                6 => {
                    _ = host.assign(GROUP, &[1, sender.server.0].map(ServerId)[seed as usize % 2..])
                }
                7 => host.server_lost(sender.server),
                8..20 if witness.writes > 0 => {
                    witness.writes -= 1;
                    host.written(GROUP, forger.random.u8(..32) > 0);
                }
                _ => {
                    now += Duration::from_millis(100);
                    host.poll(now, &mut witness);
                }
            }
            if witness.is_lost {
                break;
            }
        }
    }
    let Witness { terms_led, snapshots, .. } = witness;
    assert!(terms_led > 25 && snapshots > 25, "{terms_led} terms led, {snapshots} snapshots");
}
