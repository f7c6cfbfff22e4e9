//! The consumers of a standalone server's stream. Each keeps its state in an annex of the stream.
//!
//! A turn has their deliveries, then retention, then the entries for both.

mod calls;
mod create;
mod leaving;
mod resume;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Failure, Stored, StreamSeq};

use super::crew::Crew;
use super::retention::{Reach, Retainer, Sweep};
use super::send::Sender;
use crate::jetstream::config::Retention;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;
use leaving::Leaving;

#[derive(Default)]
pub struct Standalone {
    pub crew: Crew,
    leaving: BTreeMap<AnnexKey, Leaving>,
    writes_under_way: usize,
    /// The stream's, as it was last seen.
    retention: Retention,
    retainer: Retainer,
}

impl Standalone {
    #[inline]
    pub fn stored(&mut self, message: &Stored) {
        if !self.crew.stored(message) && self.retention == Retention::Interest {
            // Its consumer left while it was being committed.
            self.crew.released.add(message.seq);
        }
    }

    pub fn removal_failed(&mut self) {
        if self.retention != Retention::Limits {
            self.retainer.removal_failed();
        }
    }

    pub fn run(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        has_unacknowledged: bool,
        stream: &Facts,
        cx: &mut Context,
    ) {
        self.catch_up(stream, cx);
        self.crew.run(has_unacknowledged, stream, cx);
        self.delete_ended(stream, cx);

        let (index, roster) = (cx.storage.index(stream.key), &mut self.crew.roster);
        self.crew.released.collect(roster, index, spent);
        let swept = self.retainer.sweep_on(roster, index, cx.world.now, spent);
        self.allow_deletions(swept);
    }

    pub fn write(&mut self, cx: &mut Context) {
        self.writes_under_way += self.crew.write(cx);
        for leaving in self.leaving.values_mut().filter(|leaving| leaving.due() <= cx.world.now) {
            leaving.journal.delete(cx.storage);
            self.writes_under_way += 1;
        }
    }

    pub fn annex_settled(
        &mut self,
        annex: AnnexKey,
        outcome: Result<(), Failure>,
        stream: &Facts,
        world: &mut World,
    ) {
        if let Some(key) = self.crew.roster.owner(annex) {
            self.writes_under_way -= 1;
            let consumer = &mut self.crew.roster[key];
            consumer.journal.settle(outcome.is_err(), Sender(stream.account), world);
            if outcome.is_err() || consumer.has_calls() {
                self.crew.agenda.ready.push(key);
            }
        } else if let Some(leaving) = self.leaving.get_mut(&annex) {
            self.writes_under_way -= 1;
            if leaving.settle(outcome.is_err(), stream, world) {
                self.leaving.remove(&annex);
            }
        }
    }

    pub fn are_settled(&self) -> bool {
        self.writes_under_way == 0
    }

    pub fn deadline(&self, may_write: bool) -> Instant {
        let own = self.crew.deadline().min(self.retainer.deadline());
        self.leaving.values().filter(|_| may_write).map(Leaving::due).fold(own, Instant::min)
    }

    /// Does what was heard of while storage was busy.
    pub fn catch_up(&mut self, stream: &Facts, cx: &Context) {
        let retention = stream.charter.config.retention;
        if std::mem::replace(&mut self.retention, retention) != retention {
            self.crew.released.clear();
            let waiting = self.retainer.cancel();
            self.allow_deletions(waiting);
            if retention != Retention::Limits {
                self.retainer.sweep(Sweep::whole(Reach::Consumed));
            }
        }
        self.crew.pass_purges(stream, cx);
    }

    fn delete_ended(&mut self, stream: &Facts, cx: &mut Context) {
        while let Some(key) = self.crew.agenda.ended.pop() {
            self.delete(key, None, stream, cx);
        }
    }

    fn allow_deletions(&mut self, annexes: Vec<AnnexKey>) {
        for annex in annexes {
            self.leaving.entry(annex).and_modify(|leaving| leaving.is_sweeping = false);
        }
    }
}
