//! The consumers that run on this server, and their turns: all of a standalone stream's, and in a
//! cluster those that it leads.

use midge_shards::Instant;
use midge_storage::{Filter, Removal, Stored, StreamSeq};

use super::agenda::Agenda;
use super::key::{Key, Port};
use super::member::{Consumer, Halt, Outlook, Turn};
use super::pulls::Intake;
use super::retention::Runs;
use super::roster::Roster;
use super::send::{Sender, Status, inbox_of};
use crate::jetstream::Signal;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Facts;
use crate::protocol::Message;

/// Steps, such as deliveries, that one consumer takes before the next has its go.
const STEPS_PER_CONSUMER: usize = 1024;
/// Those that all of them take in a turn, once for those that had no room and once for the rest.
const STEPS_PER_TURN: usize = 4096;
/// What it counts for to look at a consumer at all.
const STEPS_PER_VISIT: usize = 4;

#[derive(Default)]
pub struct Crew {
    pub roster: Roster<Consumer>,
    pub agenda: Agenda,
    /// Some consumer is done with these.
    pub released: Runs,
    /// The patterns of purges that consumers have yet to move past.
    pub purges: Vec<Vec<u8>>,
    intake: Intake,
    /// Since the last turn.
    has_stored: bool,
    /// The budget for what must be delivered while a pull is being admitted.
    early_steps: usize,
}

impl Crew {
    #[inline]
    pub fn handle_message(
        &mut self,
        part: u32,
        message: &Message,
        stream: &Facts,
        cx: &mut Context,
    ) {
        let (key, port) = Key::of_part(part);
        let Some(consumer) = self.roster.get_mut(key) else {
            if let (Port::Pulls, Some(inbox)) = (port, inbox_of(message)) {
                Sender(stream.account).status(inbox, Status::absent(&cx.world), &mut cx.world);
            }
            return;
        };
        // Only `run` is told whether publishes are on their way.
        let intake = Intake { has_unacknowledged: true, ..self.intake };
        let (released, budget) = (&mut self.released, &mut self.early_steps);
        let turn = &mut Turn { stream, intake, released, budget };
        match port {
            Port::Acks => consumer.handle_ack(message, turn, cx),
            Port::Pulls => consumer.handle_pull(message, turn, cx),
            Port::Flow => consumer.handle_flow(message, turn, &mut cx.world),
        }
        self.agenda.ready.push(key);
    }

    pub fn handle_signal(&mut self, part: u32, signal: Signal, cx: &mut Context) {
        let (key, _) = Key::of_part(part);
        if let Some(consumer) = self.roster.get_mut(key) {
            consumer.handle_signal(signal, &mut cx.world);
            self.agenda.ready.push(key);
        }
    }

    /// Returns whether it concerns any.
    #[inline]
    pub fn stored(&mut self, message: &Stored) -> bool {
        self.has_stored = true;
        self.roster.stored(message.seq, message.subject, &mut self.agenda.ready)
    }

    #[inline]
    pub fn removed(&mut self, removal: Removal) {
        self.roster.removed(removal, &mut self.agenda.ready);
    }

    pub fn readable(&mut self) {
        self.agenda.ready.take_from(&mut self.agenda.reading);
    }

    /// The consumer gets a turn.
    pub fn wake(&mut self, key: Key) -> &mut Consumer {
        self.agenda.ready.push(key);
        &mut self.roster[key]
    }

    /// It has yet to be stopped.
    pub fn remove(&mut self, key: Key) -> Consumer {
        let mut consumer = self.roster.remove(key);
        self.agenda.timers.cancel(key, &mut consumer.alarm);
        consumer
    }

    pub fn pass_purges(&mut self, stream: &Facts, cx: &Context) {
        for pattern in self.purges.drain(..) {
            let index = cx.storage.index(stream.key);
            let first_left = match index.seek(&Filter::new([&pattern]), StreamSeq::ZERO) {
                Ok(found) => found.unwrap_or(index.last_seq().next()),
                Err(unfinished) => unfinished.0,
            };
            for key in self.roster.meeting(&pattern) {
                if self.roster[key].purged(&pattern, first_left, index) {
                    self.agenda.ready.push(key);
                }
            }
        }
    }

    /// Does what is due, and delivers.
    pub fn run(&mut self, has_unacknowledged: bool, stream: &Facts, cx: &mut Context) {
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
    }

    /// Proposes this turn's entries, and returns their number.
    pub fn write(&mut self, cx: &mut Context) -> usize {
        let mut writes = 0;
        while let Some(key) = self.agenda.behind.pop() {
            if let Some(consumer) = self.roster.get_mut(key)
                && consumer.journal.due() <= cx.world.now
                && consumer.may_write(cx)
            {
                consumer.write(cx);
                writes += 1;
            }
        }
        writes
    }

    pub fn deadline(&self) -> Instant {
        let has_work =
            !self.agenda.ready.is_empty() || !self.purges.is_empty() || !self.released.is_empty();
        if has_work { Instant::ZERO } else { self.agenda.timers.earliest() }
    }

    /// Gives one consumer its go, and returns the steps that it took.
    pub fn visit(&mut self, key: Key, stream: &Facts, cx: &mut Context) -> usize {
        let Some(consumer) = self.roster.get_mut(key) else { return 0 };
        let (mut budget, released) = (STEPS_PER_CONSUMER, &mut self.released);
        let turn = &mut Turn { stream, intake: self.intake, released, budget: &mut budget };
        let outlook = consumer.run(turn, cx);
        let (steps, agenda) = (STEPS_PER_VISIT + STEPS_PER_CONSUMER - budget, &mut self.agenda);
        let Some(Outlook { halt, mut deadline, is_lingering }) = outlook else {
            agenda.ended.push(key);
            return steps;
        };

        match halt {
            Halt::Yielded => agenda.ready.push(key),
            Halt::NoRoom => agenda.blocked.push(key),
            Halt::Reading => agenda.reading.push(key),
            Halt::Unwanted
            | Halt::NoMessages
            | Halt::AckLimit
            | Halt::Withheld
            | Halt::Paced(_) => {}
        }
        if is_lingering {
            agenda.lingering.push(key);
        }
        if consumer.journal.group().is_some() {
            agenda.visited.push(key);
        }
        match consumer.journal.due() {
            due if due <= cx.world.now => agenda.behind.push(key),
            due => deadline = deadline.min(due),
        }
        agenda.timers.ring_by(key, &mut consumer.alarm, deadline);
        steps
    }
}
