//! What a replica has yet to flush, and the frames that wait for that.
//!
//! An acknowledgement waits for all that came before it. Any other frame waits only for the term and
//! the vote, so a leader's entries travel while it flushes them, and a slow disk delays no heartbeat.

use std::collections::VecDeque;

use midge_storage::rare;

use super::{Context, Group};
use crate::limits::{PATIENCE, RETRY};
use crate::wire::{Body, Frame};
use crate::{Address, HardState, Machine, Point, ReplicaId, Write};

/// The oldest gives way beyond this, as if the network had lost it.
const HELD_MAX: usize = 512;

/// Writes are numbered from 1, as they are issued.
pub(super) struct Writes {
    issued: u64,
    flushed: u64,
    underway: VecDeque<Underway>,
    /// Something has changed since the last one was issued.
    is_owed: bool,
    /// The first entry that has.
    owed_from: Option<u64>,
    /// The term and the vote, and the write that saves them.
    ballot: (u64, Option<ReplicaId>),
    ballot_write: u64,
    /// After a failure.
    retry_at: Option<u64>,
    /// Since when it has waited for a flush, without getting one.
    waiting_since: Option<u64>,
    /// Each with the write that it waits for.
    held: VecDeque<(u64, Address, Frame)>,
}

enum Underway {
    /// With its last entry, unless a later write takes that back.
    Log(Option<Point>),
    Part,
}

impl Writes {
    pub fn new(hard: HardState) -> Self {
        Self {
            issued: 0,
            flushed: 0,
            underway: VecDeque::new(),
            is_owed: false,
            owed_from: None,
            ballot: (hard.term, hard.vote),
            ballot_write: 0,
            retry_at: None,
            waiting_since: None,
            held: VecDeque::new(),
        }
    }

    /// All that the replica knows is on its disk.
    pub fn is_idle(&self) -> bool {
        !self.is_owed && self.underway.is_empty()
    }

    pub fn is_stalled(&self, tick: u64) -> bool {
        self.waiting_since.is_some_and(|since| tick - since >= PATIENCE)
    }

    pub fn owe(&mut self) {
        self.is_owed = true;
    }

    pub fn owe_entries(&mut self, first: u64) {
        self.is_owed = true;
        self.owed_from = Some(self.owed_from.map_or(first, |from| from.min(first)));
        // An entry can be overwritten and then come back. An early flush must not vouch for it then.
        for underway in &mut self.underway {
            if let Underway::Log(last) = underway {
                last.take_if(|last| last.index >= first);
            }
        }
    }

    /// Returns whether the term or the vote has changed.
    pub fn owe_ballot(&mut self, hard: HardState) -> bool {
        let has_changed = self.ballot != (hard.term, hard.vote);
        if has_changed {
            (self.ballot, self.ballot_write) = ((hard.term, hard.vote), self.issued + 1);
            self.is_owed = true;
        }
        has_changed
    }

    pub fn issue_part(&mut self, tick: u64) {
        self.issue(Underway::Part, tick);
    }

    pub fn send(&mut self, to: Address, frame: Frame, cx: &mut Context) {
        let awaited = match frame.body {
            Body::Appended { .. } => self.issued + u64::from(self.is_owed),
            _ => self.ballot_write,
        };
        if awaited <= self.flushed {
            return cx.outbox.push(to, &frame);
        }
        if self.held.len() == HELD_MAX {
            self.held.pop_front();
        }
        self.held.push_back((awaited, to, frame));
    }

    fn issue(&mut self, underway: Underway, tick: u64) {
        self.issued += 1;
        self.underway.push_back(underway);
        self.waiting_since.get_or_insert(tick);
    }
}

impl Group {
    pub(super) fn write(&mut self, cx: &mut Context, machine: &mut impl Machine) {
        let writes = &mut self.writes;
        let must_wait = |at: u64| cx.tick < at || !writes.underway.is_empty();
        if !writes.is_owed || writes.retry_at.is_some_and(must_wait) {
            return;
        }
        let log = self.raft.store();
        let entries = writes.owed_from.take().into_iter().flat_map(|first| log.after(first - 1));
        let entries: Vec<_> = entries.cloned().collect();
        (writes.is_owed, writes.retry_at) = (false, None);
        writes.issue(Underway::Log(entries.last().map(|entry| entry.point)), cx.tick);
        machine.write(self.id, Write { hard: self.hard_state(), entries });
    }

    pub fn written(&mut self, is_flushed: bool, cx: &mut Context) {
        let writes = &mut self.writes;
        let underway = writes.underway.pop_front().expect("a write ends once");
        if !is_flushed || writes.retry_at.is_some() {
            return self.write_again(cx);
        }
        writes.flushed = writes.issued - writes.underway.len() as u64;
        writes.waiting_since = (!writes.underway.is_empty()).then_some(cx.tick);
        writes.held.retain(|(awaited, to, frame)| {
            let is_due = *awaited <= writes.flushed;
            is_due.then(|| cx.outbox.push(*to, frame)).is_none()
        });
        if writes.flushed == writes.ballot_write {
            // Only now do the others hear of it.
            self.postpone_campaign(cx);
        }
        match underway {
            Underway::Log(None) => {}
            Underway::Log(Some(last)) => self.raft.on_persist_entries(last.index, last.term),
            Underway::Part => self.imported(cx),
        }
        self.absorb(None, cx);
    }

    /// The next write has all that is not known to be flushed, so its number serves for theirs.
    fn write_again(&mut self, cx: &Context) {
        let (writes, persisted) = (&mut self.writes, self.raft.raft_log.persisted);
        rare!("a write to a log is made again");
        writes.owe_entries(persisted + 1);
        if writes.ballot_write > writes.flushed {
            writes.ballot_write = writes.issued + 1;
        }
        writes.retry_at = Some(cx.tick + RETRY);
        writes.held.clear();
        if let Some(import) = &mut self.import {
            import.fail();
        }
    }
}
