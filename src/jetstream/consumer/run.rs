//! A turn of a stream's consumers: deliveries, then retention, then the entries for both.

use std::ops::RangeInclusive;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Failure, StreamSeq};

use super::Consumers;
use super::key::Key;
use super::leaving::Leaving;
use super::member::{Halt, Outlook, Turn};
use super::send::Sender;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

/// Steps, such as deliveries, that one consumer takes before the next has its go.
const STEPS_PER_CONSUMER: usize = 1024;
/// Those that all of them take in a turn, once for those that had no room and once for the rest.
const STEPS_PER_TURN: usize = 4096;
/// What it counts for to look at a consumer at all.
const STEPS_PER_VISIT: usize = 4;

impl Consumers {
    /// Does what is due and delivers. Adds to `spent` what retention no longer keeps, for the
    /// stream to propose.
    ///
    /// `has_unacknowledged` says that publishes which expect no ack are still to be committed. A
    /// pull that would end for want of messages waits for those.
    pub fn run(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        has_unacknowledged: bool,
        stream: &Facts,
        cx: &mut Context,
    ) {
        self.catch_up(stream, cx);
        self.intake.commits += u64::from(std::mem::take(&mut self.has_stored));
        self.intake.has_unacknowledged = has_unacknowledged;
        self.early_steps = STEPS_PER_CONSUMER;
        self.agenda.ready.take_from(&mut self.agenda.lingering);
        while let Some(key) = self.agenda.timers.pop_due(cx.world.now) {
            self.agenda.ready.push(key);
            let consumer = &mut self.roster[key];
            self.agenda.timers.cancel(key, &mut consumer.alarm);
            consumer.rest();
        }

        let mut steps = 0;
        for _ in 0..self.agenda.blocked.len() {
            if steps >= STEPS_PER_TURN || !cx.world.host.has_room() {
                break;
            }
            steps += self.agenda.blocked.pop().map_or(0, |key| self.visit(key, stream, cx));
        }
        let mut steps = 0;
        for _ in 0..self.agenda.ready.len() {
            if steps >= STEPS_PER_TURN {
                break;
            }
            steps += self.agenda.ready.pop().map_or(0, |key| self.visit(key, stream, cx));
        }

        let index = cx.storage.index(stream.key);
        self.retainer.collect(&mut self.roster, index, spent);
        let swept = self.retainer.sweep_on(&mut self.roster, index, cx.world.now, spent);
        self.allow_deletions(swept);
    }

    /// Proposes this turn's entries. It follows the stream's removal of what is `spent`, so that an
    /// ack is never confirmed while its message could still come back.
    pub fn write(&mut self, cx: &mut Context) {
        let now = cx.world.now;
        while let Some(key) = self.agenda.behind.pop() {
            if let Some(consumer) = self.roster.get_mut(key).filter(|it| it.journal.due() <= now) {
                consumer.write(cx);
                self.writes_under_way += 1;
            }
        }
        for leaving in self.leaving.values_mut().filter(|leaving| leaving.due() <= now) {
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
        if let Some(key) = self.roster.owner(annex) {
            self.writes_under_way -= 1;
            let consumer = &mut self.roster[key];
            consumer.journal.settle(outcome.is_err(), Sender(stream.account), world);
            if outcome.is_err() || consumer.has_calls() {
                self.agenda.ready.push(key);
            }
        } else if let Some(leaving) = self.leaving.get_mut(&annex) {
            self.writes_under_way -= 1;
            if leaving.settle(outcome.is_err(), stream, world) {
                self.leaving.remove(&annex);
            }
        }
    }

    /// Whether none of their entries is under way.
    pub fn are_settled(&self) -> bool {
        self.writes_under_way == 0
    }

    /// `may_write` says whether [`Consumers::write`] would be called then.
    pub fn deadline(&self, may_write: bool) -> Instant {
        if !self.agenda.ready.is_empty() || !self.purges.is_empty() {
            return Instant::ZERO;
        }
        let own = self.agenda.timers.earliest().min(self.retainer.deadline());
        self.leaving.values().filter(|_| may_write).map(Leaving::due).fold(own, Instant::min)
    }

    pub fn await_room(&self) -> bool {
        !self.agenda.blocked.is_empty()
    }

    pub(super) fn allow_deletions(&mut self, annexes: Vec<AnnexKey>) {
        for annex in annexes {
            self.leaving.entry(annex).and_modify(|leaving| leaving.is_sweeping = false);
        }
    }

    /// Gives one consumer its go, and returns the steps that it took.
    pub(super) fn visit(&mut self, key: Key, stream: &Facts, cx: &mut Context) -> usize {
        let Some(consumer) = self.roster.get_mut(key) else { return 0 };
        let (mut budget, released) = (STEPS_PER_CONSUMER, &mut self.retainer.released);
        let turn = &mut Turn { stream, intake: self.intake, released, budget: &mut budget };
        let outlook = consumer.run(turn, cx);
        let steps = STEPS_PER_VISIT + STEPS_PER_CONSUMER - budget;
        let Some(Outlook { halt, mut deadline, is_lingering }) = outlook else {
            self.delete(key, None, stream, cx);
            return steps;
        };

        let agenda = &mut self.agenda;
        match halt {
            Halt::Yielded => agenda.ready.push(key),
            Halt::NoRoom => agenda.blocked.push(key),
            Halt::Reading => agenda.reading.push(key),
            Halt::Unwanted | Halt::NoMessages | Halt::AckLimit | Halt::Paused(_) => {}
        }
        if is_lingering {
            agenda.lingering.push(key);
        }
        match consumer.journal.due() {
            due if due <= cx.world.now => agenda.behind.push(key),
            due => deadline = deadline.min(due),
        }
        agenda.timers.ring_by(key, &mut consumer.alarm, deadline);
        steps
    }
}
