//! Writes a consumer's entries to its annex, and knows which of them are safe.

use std::collections::VecDeque;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Storage};
use serde::{Deserialize, Serialize};

use super::send::{Inbox, Sender};
use super::state::{Entry, State, start_changes, write_entry, write_state};
use crate::jetstream::context::World;
use crate::jetstream::groups::GroupId;

/// Changes may outgrow the state by this much before a full state replaces them.
const SLACK_BYTES: usize = 1024;
/// About what storage spends on keeping a record.
const RECORD_OVERHEAD: usize = 16;
/// Beyond this, changes that cannot be written yet give way to a full state.
const UNWRITTEN_BYTES_MAX: usize = 1 << 20;
const KEPT_BYTES_MAX: usize = 16 << 10;
const BACK_OFF_MIN: Duration = Duration::from_millis(50);
const BACK_OFF_MAX: Duration = Duration::from_secs(2);
/// Acks beyond these take effect, but get no reply.
const REPLIES_MAX: usize = 1 << 16;
/// So many writes may await a quorum. Further changes gather meanwhile.
const WRITES_AHEAD_MAX: u64 = 4;
/// A state has to fit in one entry of a log. One that has so many pending, and so many bytes, takes
/// no more.
const LOGGED_PENDING_MAX: usize = 2_000_000;
const LOGGED_BYTES_MAX: usize = 32 << 20;
/// Deliveries stop once no write has found a quorum for this long.
const QUORUM_PATIENCE: Duration = Duration::from_secs(1);

/// Counts writes. Whatever has been recorded is safe once its ticket's write is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(u64);

const NO_GATE: Ticket = Ticket(u64::MAX);

/// What the next write is to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owed {
    Changes,
    State,
    Deletion,
    /// The deletion is under way.
    Nothing,
}

pub struct Journal {
    annex: AnnexKey,
    /// In a cluster, that of the replica whose annex it is.
    group: Option<GroupId>,
    owed: Owed,
    /// The last entry, which may still grow.
    open: Option<Entry>,
    changes: Vec<u8>,
    state_len: usize,
    /// Of the changes that have been written since the state.
    changes_len: usize,
    proposed: Ticket,
    settled: Ticket,
    safe: Ticket,
    /// Writes up to here failed, or built on one that did.
    spoiled: Ticket,
    not_before: Instant,
    back_off: Duration,
    /// To the acks that asked for one.
    replies: VecDeque<(Ticket, Inbox)>,
    /// Those from here on also wait for the stream to remove what has been acknowledged.
    gate: Ticket,
    /// When a write last ended, or was made with none under way.
    moved_at: Instant,
}

impl Journal {
    /// Its first write is a full state.
    pub fn new(annex: AnnexKey) -> Self {
        Self {
            annex,
            group: None,
            gate: NO_GATE,
            moved_at: Instant::ZERO,
            owed: Owed::State,
            open: None,
            changes: Vec::new(),
            state_len: 0,
            changes_len: 0,
            proposed: Ticket(0),
            settled: Ticket(0),
            safe: Ticket(0),
            spoiled: Ticket(0),
            not_before: Instant::ZERO,
            back_off: BACK_OFF_MIN,
            replies: VecDeque::new(),
        }
    }

    /// For an annex that is up to date. It has no allowance, so the first change replaces it.
    pub fn resume(annex: AnnexKey) -> Self {
        Self { owed: Owed::Changes, changes_len: usize::MAX, ..Self::new(annex) }
    }

    /// The same, for a replica that leads. Its annex may have yet to be written.
    pub fn lead(annex: AnnexKey, group: GroupId) -> Self {
        Self { group: Some(group), ..Self::resume(annex) }
    }

    #[inline]
    pub fn group(&self) -> Option<GroupId> {
        self.group
    }

    pub fn annex(&self) -> AnnexKey {
        self.annex
    }

    #[inline(always)]
    pub fn record(&mut self, entry: Entry) {
        if self.owed == Owed::Changes && !self.open.as_mut().is_some_and(|open| open.absorb(entry))
        {
            self.close_entry();
            self.open = Some(entry);
            if self.changes.len() > UNWRITTEN_BYTES_MAX {
                self.record_state();
            }
        }
    }

    /// For a change that no entry describes.
    pub fn record_state(&mut self) {
        self.owe(Owed::State);
    }

    pub fn record_deletion(&mut self) {
        self.owe(Owed::Deletion);
    }

    /// Covers all that has been recorded.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.proposed.0 + u64::from(self.is_behind()))
    }

    pub fn is_safe(&self, ticket: Ticket) -> bool {
        ticket <= self.safe
    }

    pub fn is_spoiled(&self, ticket: Ticket) -> bool {
        !self.is_safe(ticket) && ticket <= self.spoiled
    }

    /// Whether a write of its own has ever been confirmed.
    pub fn has_written(&self) -> bool {
        self.safe > Ticket(0)
    }

    /// Whether a write has failed, and none has made up for it.
    pub fn is_failing(&self) -> bool {
        self.spoiled > self.safe
    }

    pub fn is_deleted(&self) -> bool {
        self.owed == Owed::Nothing && self.is_safe(self.proposed)
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.open.is_some() || matches!(self.owed, Owed::State | Owed::Deletion)
    }

    /// When the next write may be made, if one is owed.
    pub fn due(&self) -> Instant {
        // A deletion goes alone, so that no earlier write's failure can be taken for its own.
        let must_wait = self.owed == Owed::Deletion && self.settled < self.proposed
            || self.group.is_some() && self.unsettled() >= WRITES_AHEAD_MAX;
        if self.is_behind() && !must_wait { self.not_before } else { Instant::NEVER }
    }

    pub fn unsettled(&self) -> u64 {
        self.proposed.0 - self.settled.0
    }

    /// Whether a state with so many pending is as large as its group can take.
    #[inline]
    pub fn is_full(&self, pending: usize) -> bool {
        pending >= LOGGED_PENDING_MAX
            && self.group.is_some()
            && self.state_len.saturating_add(self.changes_len) > LOGGED_BYTES_MAX
    }

    /// Whether its writes seem to find no quorum.
    pub fn is_stalled(&self, now: Instant) -> bool {
        self.settled < self.proposed && self.moved_at + QUORUM_PATIENCE <= now
    }

    /// Says whether replies are to wait for [`Journal::open_gate`] as well.
    pub fn set_gated(&mut self, is_gated: bool, sender: Sender, world: &mut World) {
        if !is_gated {
            self.open_gate(NO_GATE, sender, world);
        } else if self.gate == NO_GATE {
            self.gate = Ticket(0);
        }
    }

    /// What is safe, if replies to that wait at the gate.
    pub fn at_gate(&self) -> Option<Ticket> {
        self.replies.front().is_some_and(|&(ticket, _)| self.is_safe(ticket)).then_some(self.safe)
    }

    /// The stream has done its part for all up to `ticket`.
    pub fn open_gate(&mut self, ticket: Ticket, sender: Sender, world: &mut World) {
        self.gate = self.gate.max(Ticket(ticket.0.saturating_add(1)));
        self.reply(self.safe, true, sender, world);
    }

    /// Sends an empty reply once all that has been recorded is safe.
    pub fn confirm(&mut self, inbox: &[u8], sender: Sender, world: &mut World) {
        let ticket = self.ticket();
        if self.is_safe(ticket) && ticket < self.gate {
            sender.confirm(inbox, world);
        } else if self.replies.len() < REPLIES_MAX {
            self.replies.push_back((ticket, inbox.into()));
        }
    }

    /// A write must be due.
    pub fn write(&mut self, state: &State, storage: &mut Storage, now: Instant) {
        if self.settled == self.proposed {
            self.moved_at = now;
        }
        self.close_entry();
        self.changes_len = self.changes_len.saturating_add(self.changes.len() + RECORD_OVERHEAD);
        // A state takes time in proportion to what it holds, however few bytes its runs come to.
        let held = state.pending().len() + state.exhausted().len() as usize;
        if self.owed == Owed::State || self.changes_len > self.state_len + held + SLACK_BYTES {
            let mut record = Vec::with_capacity(self.state_len);
            write_state(state, &mut record);
            storage.replace_annex(self.annex, &record);
            (self.owed, self.state_len, self.changes_len) = (Owed::Changes, record.len(), 0);
        } else {
            storage.extend_annex(self.annex, &self.changes);
        }
        self.changes.clear();
        self.changes.shrink_to(KEPT_BYTES_MAX);
        self.proposed.0 += 1;
    }

    /// The deletion must be due.
    pub fn delete(&mut self, storage: &mut Storage) {
        storage.delete_annex(self.annex);
        self.owed = Owed::Nothing;
        self.proposed.0 += 1;
    }

    /// The oldest write under way has ended.
    pub fn settle(&mut self, has_failed: bool, sender: Sender, world: &mut World) {
        self.settled.0 += 1;
        self.moved_at = world.now;
        if self.settled <= self.spoiled {
            return;
        }
        if has_failed {
            self.spoiled = self.proposed;
            let is_leaving = matches!(self.owed, Owed::Deletion | Owed::Nothing);
            self.owe(if is_leaving { Owed::Deletion } else { Owed::State });
            self.not_before = world.now + self.back_off;
            self.back_off = (2 * self.back_off).min(BACK_OFF_MAX);
        } else {
            (self.safe, self.back_off) = (self.settled, BACK_OFF_MIN);
        }
        self.reply(self.safe.max(self.spoiled), !has_failed, sender, world);
    }

    pub fn shrink(&mut self) {
        self.changes.shrink_to_fit();
        self.replies.shrink_to_fit();
    }

    /// Sends or drops the replies up to `last`.
    fn reply(&mut self, last: Ticket, is_sent: bool, sender: Sender, world: &mut World) {
        let is_due =
            |(ticket, _): &mut (Ticket, _)| *ticket <= last && (*ticket < self.gate || !is_sent);
        while let Some((_, inbox)) = self.replies.pop_front_if(is_due) {
            if is_sent {
                sender.confirm(&inbox, world);
            }
        }
    }

    fn owe(&mut self, owed: Owed) {
        (self.owed, self.open) = (owed, None);
        self.changes.clear();
    }

    fn close_entry(&mut self) {
        if let Some(entry) = self.open.take() {
            if self.changes.is_empty() {
                start_changes(&mut self.changes);
            }
            write_entry(entry, &mut self.changes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replicated_state_that_is_large_both_ways_is_full() {
        let sized = |journal, state_len| Journal { state_len, changes_len: 0, ..journal };
        let replicated = |state_len| sized(Journal::lead(AnnexKey(0), GroupId(1)), state_len);
        assert!(replicated(LOGGED_BYTES_MAX + 1).is_full(LOGGED_PENDING_MAX));
        assert!(!replicated(LOGGED_BYTES_MAX + 1).is_full(LOGGED_PENDING_MAX - 1));
        assert!(!replicated(LOGGED_BYTES_MAX).is_full(usize::MAX), "its runs are long");
        assert!(!sized(Journal::new(AnnexKey(0)), usize::MAX).is_full(usize::MAX));
    }
}
