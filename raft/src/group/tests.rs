//! The order that `raft` leaves to its user: what is flushed before what is sent or applied.

use std::collections::VecDeque;
use std::mem::take;
use std::time::Duration;

use super::*;
use crate::limits::TICK;
use crate::wire::{self, Ballot, Frame, Sender};
use crate::{Entry, Export, Host, Lane, Part, Write};

const GROUP: GroupId = GroupId(1);
const FOUNDING: Point = Point { index: 1, term: 1 };

#[derive(Default)]
struct Seen {
    sent: Vec<Frame>,
    writes: VecDeque<Write>,
    applied: Vec<Point>,
    notices: Vec<Notice>,
}

impl Machine for Seen {
    fn send(&mut self, _: Address, _: Lane, batch: &[u8]) {
        self.sent.extend(wire::decode(batch).unwrap().1);
    }

    fn write(&mut self, _: GroupId, write: Write) {
        self.writes.push_back(write);
    }

    fn apply(&mut self, _: GroupId, entry: &Entry) {
        self.applied.push(entry.point);
    }

    fn notice(&mut self, _: GroupId, notice: Notice) {
        self.notices.push(notice);
    }

    fn cursor(&mut self, _: GroupId) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn export(&mut self, _: GroupId, _: &[u8], _: usize) -> Export {
        Export::Refused
    }

    fn import(&mut self, _: GroupId, _: Part) -> bool {
        false
    }
}

/// Replica 1 of three. The test speaks for the other two, and for the disk.
struct Replica {
    host: Host,
    now: Duration,
    seen: Seen,
}

impl Replica {
    fn founded() -> Self {
        let mut host = Host::new(ServerId(1), 0, Limits::default(), 1);
        host.open(GROUP, Saved::blank(ReplicaId(1))).unwrap();
        host.found(GROUP, &[2, 3, 1].map(|id| (ServerId(id), ReplicaId(id)))).unwrap();
        let mut replica = Self { host, now: Duration::ZERO, seen: Seen::default() };
        replica.poll();
        while !replica.seen.writes.is_empty() {
            replica.end_write(true);
        }
        Self { seen: Seen::default(), ..replica }
    }

    /// For term 2. It has yet to flush its vote for itself.
    fn candidate() -> Self {
        let mut replica = Self::founded();
        replica.wait_for(|seen| !seen.sent.is_empty());
        replica.said();
        replica.hear(2, 2, Body::Vote { is_trial: true, is_granted: true, commit: FOUNDING });
        replica
    }

    /// It has yet to flush its first entry.
    fn elected() -> Self {
        let mut replica = Self::candidate();
        replica.end_write(true);
        replica.said();
        replica.hear(2, 2, Body::Vote { is_trial: false, is_granted: true, commit: FOUNDING });
        replica
    }

    fn poll(&mut self) {
        self.host.poll(self.now, &mut self.seen);
    }

    fn wait_for(&mut self, is_there: impl Fn(&Seen) -> bool) {
        while !is_there(&self.seen) {
            assert!(self.now < Duration::from_secs(5), "it never came");
            self.now += TICK;
            self.poll();
        }
    }

    fn hear(&mut self, from: u64, term: u64, body: Body) {
        let mut batch = wire::start(Sender { server: ServerId(from), shard: 0, run: 0 });
        Frame { group: GROUP, from: ReplicaId(from), to: ReplicaId(1), term, body }
            .encode(&mut batch);
        wire::finish(&mut batch);
        self.host.receive(&batch).unwrap();
        self.poll();
    }

    /// Entry 2, of this leader's term.
    fn hear_entry(&mut self, from: u64, term: u64, commit: u64) {
        let entry = Entry { point: second(term), kind: EntryKind::Data, data: "x".into() };
        self.hear(
            from,
            term,
            Body::Append { previous: FOUNDING, commit, floor: 0, entries: vec![entry] },
        );
    }

    fn end_write(&mut self, is_flushed: bool) -> Write {
        let write = self.seen.writes.pop_front().unwrap();
        self.host.written(GROUP, is_flushed);
        self.poll();
        write
    }

    /// Since it was last asked, each with its term.
    fn said(&mut self) -> Vec<(u64, Body)> {
        take(&mut self.seen.sent).into_iter().map(|frame| (frame.term, frame.body)).collect()
    }
}

fn second(term: u64) -> Point {
    Point { index: 2, term }
}

#[test]
fn a_vote_is_flushed_before_it_is_sent() {
    let mut voter = Replica::founded();
    let canvass = Body::Canvass { ballot: Ballot::Real, last: FOUNDING, commit: FOUNDING };
    voter.hear(2, 2, canvass.clone());
    voter.hear(2, 2, canvass);
    assert_eq!(voter.said(), []);
    let HardState { term, vote, .. } = voter.end_write(true).hard;
    assert_eq!((term, vote), (2, Some(ReplicaId(2))));
    assert!(matches!(voter.said()[0], (2, Body::Vote { is_granted: true, .. })));
}

#[test]
fn a_candidate_flushes_its_own_vote_before_it_asks_for_others() {
    let mut candidate = Replica::candidate();
    assert_eq!(candidate.said(), []);
    assert_eq!(candidate.end_write(true).hard.vote, Some(ReplicaId(1)));
    assert!(matches!(candidate.said()[0], (2, Body::Canvass { ballot: Ballot::Real, .. })));
}

#[test]
fn a_leader_sends_an_entry_as_it_flushes_it_and_counts_itself_only_then() {
    let mut leader = Replica::elected();
    assert!(matches!(&leader.said()[0], (2, Body::Append { entries, .. }) if entries.len() == 1));
    leader.hear(2, 2, Body::Appended { index: 2 });
    assert_eq!(leader.host.status(GROUP).unwrap().commit, 1);
    leader.end_write(true);
    assert_eq!(leader.seen.applied, [second(2)]);
}

#[test]
fn an_entry_whose_write_has_failed_is_neither_acknowledged_nor_applied() {
    let mut follower = Replica::founded();
    follower.hear_entry(2, 2, 2);
    let failed = follower.end_write(false);
    follower.hear_entry(2, 2, 2);
    follower.wait_for(|seen| !seen.writes.is_empty());
    assert_eq!((follower.said(), &follower.seen.applied[..]), (Vec::new(), &[][..]));
    assert_eq!(follower.end_write(true), failed);
    assert!(follower.said().contains(&(2, Body::Appended { index: 2 })));
    assert_eq!(follower.seen.applied, [second(2)]);
}

#[test]
fn the_flush_of_an_entry_does_not_vouch_for_one_that_has_replaced_it() {
    let mut follower = Replica::founded();
    follower.hear_entry(2, 2, 1);
    follower.hear_entry(3, 3, 2);
    follower.end_write(true);
    assert_eq!(follower.said(), [(2, Body::Appended { index: 2 })]);
    assert_eq!(follower.seen.applied, []);
    follower.end_write(true);
    assert_eq!(follower.said(), [(3, Body::Appended { index: 2 })]);
    assert_eq!(follower.seen.applied, [second(3)]);
}

#[test]
fn a_read_waits_for_the_answer_to_a_later_heartbeat_of_this_term() {
    let mut leader = Replica::elected();
    assert!(leader.host.barrier(GROUP).is_err(), "it may not know all that is committed");
    leader.end_write(true);
    leader.hear(2, 2, Body::Appended { index: 2 });
    let barrier = leader.host.barrier(GROUP).unwrap();
    leader.poll();
    for (term, round, is_confirmed) in [(2, 0, false), (1, 1, false), (2, 1, true)] {
        leader.hear(2, term, Body::Echo { round, rests_at: 0 });
        assert_eq!(leader.seen.notices.contains(&Notice::Confirmed(barrier)), is_confirmed);
    }
}
