//! Interest and work-queue retention, from what the consumers' logs have committed.
//!
//! A new leader reads them all afresh, so a failover of either group loses no removal. An ack is
//! confirmed only once this has answered for it, and so never while its message could come back.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Filter, Stored, StreamSeq};

use super::{Registrar, Sequel};
use crate::jetstream::config::Retention;
use crate::jetstream::consumer::agenda::Queue;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::replicated::POLL_INTERVAL;
use crate::jetstream::consumer::replicated::enrolment::Standing;
use crate::jetstream::consumer::replicated::letter::{Acked, Letter};
use crate::jetstream::consumer::retention::{Reach, Retainer, Runs, Sweep};
use crate::jetstream::context::Context;
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;

const LEDGERS_PER_TURN: usize = 32;
/// A consumer's leader has asked again by then, if it still wants to know.
const ACKED_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Remover {
    pub retainer: Retainer,
    /// The stream's, as it was last seen.
    retention: Retention,
    /// These have committed more than their ledgers show.
    stale: Queue,
    released: Runs,
    /// A consumer on another server can be done with messages that are not yet applied here.
    furthest: StreamSeq,
    /// How many sweeps each enrolment waits for.
    sweeps: BTreeMap<AnnexKey, usize>,
    swept: Vec<AnnexKey>,
    /// These wait for the consumer's log to get as far here, each until some time.
    acked: BTreeMap<GroupId, (Acked, Instant)>,
    poll_at: Instant,
    /// What the stream has been given to remove, and still has.
    under_way: VecDeque<RangeInclusive<StreamSeq>>,
    /// Counts the runs that have left that.
    removed: usize,
    /// Each with the runs that it waits for.
    afterwards: VecDeque<(usize, Afterwards)>,
}

enum Afterwards {
    Answer(Acked),
    Swept(AnnexKey),
}

impl Remover {
    /// Returns whether it has changed.
    pub fn follow_retention(&mut self, stream: &Facts) -> bool {
        let retention = stream.charter.config.retention;
        let has_changed = std::mem::replace(&mut self.retention, retention) != retention;
        if has_changed {
            self.released.clear();
            self.swept.extend(self.retainer.cancel());
            if retention != Retention::Limits {
                self.retainer.sweep(Sweep::whole(Reach::Consumed));
            }
        }
        has_changed
    }

    pub fn note_progress(&mut self, key: Key) {
        if self.retention != Retention::Limits {
            self.stale.push(key);
        }
    }

    pub fn deadline(&self) -> Instant {
        if self.stale.is_empty() {
            self.retainer.deadline().min(self.poll_at)
        } else {
            Instant::ZERO
        }
    }

    fn then(&mut self, afterwards: Afterwards) {
        self.afterwards.push_back((self.removed + self.under_way.len(), afterwards));
    }
}

impl Registrar {
    #[inline]
    pub fn stored(&mut self, message: &Stored) {
        let (Stored { seq, subject, .. }, remover) = (*message, &mut self.remover);
        let is_done = seq <= remover.furthest && self.roster.was_offered(seq, subject);
        // Its consumer may have left while it was being committed.
        if is_done || remover.retention == Retention::Interest && !self.roster.is_wanted(subject) {
            remover.released.add(seq);
        }
    }

    /// The replica of a consumer has applied something, or a snapshot.
    pub fn progressed(&mut self, group: GroupId, is_replaced: bool) {
        if let Some(&key) = self.keys.get(&group) {
            self.remover.note_progress(key);
            if is_replaced {
                self.roster[key].forget_version();
            }
        }
    }

    pub fn acked(&mut self, acked: Acked, now: Instant) {
        if self.keys.contains_key(&acked.group) {
            self.remover.acked.insert(acked.group, (acked, now + ACKED_LIFETIME));
        }
    }

    /// It starts once all that has been proposed is committed, and is then struck from `annex`.
    pub(super) fn sweep_for(&mut self, annex: AnnexKey, sweep: Sweep) {
        *self.remover.sweeps.entry(annex).or_default() += 1;
        self.then(Sequel::Sweep(Sweep { awaited_by: vec![annex], ..sweep }));
    }

    pub(super) fn remove_spent(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        stream: &Facts,
        cx: &mut Context,
    ) {
        self.follow_ledgers(stream, cx);
        let (remover, index, now) = (&mut self.remover, cx.storage.index(stream.key), cx.world.now);
        let mut fresh = Vec::new();
        if remover.retention == Retention::Limits {
            remover.released.clear();
            remover.swept.extend(remover.retainer.cancel());
        } else {
            remover.released.collect(&mut self.roster, index, &mut fresh);
            remover.swept.extend(remover.retainer.sweep_on(
                &mut self.roster,
                index,
                now,
                &mut fresh,
            ));
        }
        remover.under_way.extend(fresh.iter().cloned());
        spent.append(&mut fresh);
        let is_gone = |run: &mut RangeInclusive<StreamSeq>| {
            index.next(&Filter::default(), *run.start()).is_none_or(|next| next > *run.end())
        };
        while remover.under_way.pop_front_if(is_gone).is_some() {
            remover.removed += 1;
        }

        for annex in std::mem::take(&mut remover.swept) {
            remover.then(Afterwards::Swept(annex));
        }
        self.take_acked(cx);
        let removed = self.remover.removed;
        while let Some((_, next)) = self.remover.afterwards.pop_front_if(|it| it.0 <= removed) {
            match next {
                Afterwards::Answer(it) => {
                    Letter::Removed(it).post(it.server, stream, &mut cx.world)
                }
                Afterwards::Swept(annex) => self.strike(annex, cx),
            }
        }
    }

    fn follow_ledgers(&mut self, stream: &Facts, cx: &Context) {
        let remover = &mut self.remover;
        for _ in 0..LEDGERS_PER_TURN {
            let Some(key) = remover.stale.pop() else { break };
            let Some(ledger) = self.roster.get_mut(key) else { continue };
            if !ledger.follow(&mut remover.released, stream, cx) {
                remover.retainer.sweep(Sweep::whole(Reach::Consumed));
            }
            let delivered = ledger.state().delivered();
            if delivered.consumer.0 > 0 {
                remover.furthest = remover.furthest.max(delivered.stream);
            }
        }
    }

    /// Finds the acks whose messages, if they were the last to need them, are on their way out.
    fn take_acked(&mut self, cx: &Context) {
        let (remover, now) = (&mut self.remover, cx.world.now);
        let is_sweeping = remover.retainer.deadline() != Instant::NEVER;
        for (group, (acked, until)) in std::mem::take(&mut remover.acked) {
            let has_read = self.keys.get(&group).is_some_and(|&key| !remover.stale.has(key))
                && (cx.groups.key(group)).is_some_and(|key| {
                    cx.groups.applied(key) >= acked.index && cx.storage.is_applied(key)
                });
            if has_read && !is_sweeping || remover.retention == Retention::Limits {
                remover.then(Afterwards::Answer(acked));
            } else if now < until {
                remover.acked.insert(group, (acked, until));
            }
        }
        remover.poll_at =
            if remover.acked.is_empty() { Instant::NEVER } else { now + POLL_INTERVAL };
    }

    /// One of an enrolment's sweeps is over.
    fn strike(&mut self, annex: AnnexKey, cx: &mut Context) {
        let left = self.remover.sweeps.remove(&annex).unwrap_or(1) - 1;
        if left > 0 {
            self.remover.sweeps.insert(annex, left);
        } else if let Some(farewell) = self.farewells.remove(&annex) {
            self.erase(annex, cx);
            self.then(Sequel::Deleted(farewell));
        } else if let Some(key) = self.roster.owner(annex) {
            self.roster[key].enrolment.standing = Standing::Steady;
            self.write(key, cx);
        }
    }
}
