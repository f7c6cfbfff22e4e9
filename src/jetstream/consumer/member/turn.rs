//! All that one consumer does in a turn, and when it needs the next.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::StreamSeq;

use super::{Consumer, Halt, Outlet};
use crate::jetstream::config::{AckPolicy, Retention};
use crate::jetstream::consumer::clock::Clock;
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::events::{Event, announce_creation};
use crate::jetstream::consumer::pulls::Intake;
use crate::jetstream::consumer::retention::Runs;
use crate::jetstream::consumer::state::{Entry, Position};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

/// Messages that fall due this close together are found together.
const ACK_WAIT_SLACK: Duration = Duration::from_millis(1);
const ORPHAN_REASON: &str = "Unacknowledged message was deleted";

/// What the consumers of a stream share while they work.
pub struct Turn<'a> {
    pub stream: &'a Facts,
    pub intake: Intake,
    /// Messages that some consumer is done with.
    pub released: &'a mut Runs,
    /// The steps that may still be taken, such as deliveries.
    pub budget: &'a mut usize,
}

impl Turn<'_> {
    #[inline]
    pub(super) fn release(&mut self, seq: StreamSeq) {
        if self.stream.charter.config.retention != Retention::Limits {
            self.released.add(seq);
        }
    }

    #[inline]
    pub(super) fn spend(&mut self) -> Result<(), Halt> {
        *self.budget = self.budget.checked_sub(1).ok_or(Halt::Yielded)?;
        Ok(())
    }

    /// After a slice of a long search or count.
    pub(super) fn give_way(&mut self) -> Halt {
        *self.budget = 0;
        Halt::Yielded
    }
}

/// What a consumer waits for.
pub struct Outlook {
    pub halt: Halt,
    pub deadline: Instant,
    /// A pull waits for the stream's next commit, whatever that holds.
    pub is_lingering: bool,
}

impl Consumer {
    /// Does all that is due. `None` if it is to be deleted.
    pub fn run(&mut self, turn: &mut Turn, cx: &mut Context) -> Option<Outlook> {
        if self.state.pending().len() == 0 {
            self.clock = Clock::new(&self.state, &cx.world);
        }
        if self.cursor.is_searching() {
            self.search(turn.stream, cx);
        }
        if !self.is_established {
            self.establish(turn.stream, &mut cx.world)?;
        }
        self.advance_count(turn.stream, cx);
        self.answer_calls(turn.stream, cx);
        for attempt in std::mem::take(&mut self.orphans) {
            let event = Event::Terminated { attempt, reason: ORPHAN_REASON };
            self.announce(event, turn.stream, &mut cx.world);
            self.activity.last_ack = Some(cx.world.time);
        }

        let resumes_at = self.tend_pause(turn.stream, &mut cx.world);
        self.tend_pin(turn.stream, &mut cx.world);
        let has_more_pulls = !self.lobby.is_empty() && self.admit_confirmed(turn, cx);
        let mut outlook = self.serve_outlet(turn, cx);
        if has_more_pulls {
            outlook.halt = Halt::Yielded;
        }
        outlook.deadline = outlook.deadline.min(resumes_at).min(self.pin_deadline());
        let (is_held, world) = (self.is_held_back(cx), &mut cx.world);
        if self.is_ready() {
            if self.is_abandoned(world) {
                return None;
            }
            outlook.deadline = outlook.deadline.min(self.idle_deadline());
            if let Some((due, _)) = self.redeliveries.earliest(&self.state).filter(|_| !is_held) {
                let due = self.clock.instant(due, world.now) + ACK_WAIT_SLACK;
                outlook.deadline = outlook.deadline.min(due);
            }
        }
        Some(outlook)
    }

    /// Gives back the memory that a burst took, if that is over.
    pub fn rest(&mut self) {
        if self.state.pending().len() == 0 {
            self.state.shrink();
            self.journal.shrink();
            self.lobby.shrink();
            self.scratch = Vec::new();
            if let Outlet::Pull(pulls) = &mut self.outlet {
                pulls.shrink();
            }
        }
    }

    /// Delivers, and sends the statuses that are due.
    pub(super) fn serve_outlet(&mut self, turn: &mut Turn, cx: &mut Context) -> Outlook {
        self.tend_pulls(&mut cx.world);
        let halt = if self.cursor.is_searching() || self.cursor.is_counting() {
            turn.give_way()
        } else if self.is_established && !self.is_held_back(cx) {
            self.queue_overdue(turn, &mut cx.world).err().unwrap_or_else(|| self.deliver(turn, cx))
        } else {
            Halt::Unwanted
        };

        if halt == Halt::NoMessages && self.has_looked() {
            self.cursor.skip_to(cx.storage.index(turn.stream.key).last_seq().next());
        }
        let is_dry = matches!(halt, Halt::NoMessages | Halt::Withheld)
            || (halt == Halt::AckLimit && self.available(turn.stream, cx) == 0);
        let (last, world) = (self.last_passed(), &mut cx.world);
        let mut lingers_until = None;
        let own_deadline = match &mut self.outlet {
            Outlet::Pull(pulls) => {
                pulls.is_at_ack_limit = halt == Halt::AckLimit;
                if is_dry {
                    lingers_until = pulls.run_dry(turn.intake, self.sender, world);
                }
                pulls.deadline()
            }
            Outlet::Push(_) if !self.is_established => Instant::NEVER,
            Outlet::Push(push) => {
                let (config, pending) = (self.state.config(), self.state.pending().len());
                push.tend(config, last, self.sender, world);
                let asks_at = match config.ack_policy {
                    AckPolicy::FlowControl => push.seek_acks(pending, config, self.sender, world),
                    _ => Instant::NEVER,
                };
                asks_at.min(push.heartbeat_at(config))
            }
        };
        let resumes_at = if let Halt::Paced(until) = halt { Some(until) } else { lingers_until };
        let deadline = own_deadline.min(resumes_at.unwrap_or(Instant::NEVER));
        Outlook { halt, deadline, is_lingering: lingers_until.is_some() }
    }

    pub(super) fn tend_pulls(&mut self, world: &mut World) {
        let last = self.last_passed();
        if let Outlet::Pull(pulls) = &mut self.outlet {
            let before = pulls.len();
            pulls.tend(last, self.sender, world);
            if pulls.len() < before {
                self.activity.touch(world.now);
            }
        }
    }

    #[inline]
    pub(super) fn advance_count(&mut self, stream: &Facts, cx: &Context) {
        if self.cursor.is_counting() {
            self.cursor.count(cx.storage.index(stream.key));
        }
    }

    pub fn is_ready(&self) -> bool {
        self.is_established && !self.cursor.is_searching() && !self.cursor.is_counting()
    }

    /// A leader delivers nothing that it has little hope of recording. Whatever ends that gives it a
    /// turn.
    #[inline]
    fn is_held_back(&self, cx: &Context) -> bool {
        self.journal.group().is_some()
            && (self.is_resigning || self.journal.is_stalled(cx.world.now) || !self.may_write(cx))
    }

    /// Whether what its filters have passed over stays behind it, should they change.
    fn has_looked(&self) -> bool {
        match &self.outlet {
            Outlet::Pull(pulls) => !pulls.only_glance(),
            Outlet::Push(_) => true,
        }
    }

    /// As heartbeats tell it.
    fn last_passed(&self) -> Position {
        Position { stream: self.cursor.next().previous(), ..self.state.delivered() }
    }

    /// `None` if its creation has failed.
    fn establish(&mut self, stream: &Facts, world: &mut World) -> Option<()> {
        if self.journal.has_written() {
            self.is_established = true;
            self.activity.touch(world.now);
            let config = self.state.config();
            announce_creation(&config.name, config.pause_until, stream, world);
        } else if self.journal.is_failing() {
            for answer in self.answers.drain(..) {
                ConsumerError::NotStored.refuse(answer.call, world);
            }
            return None;
        }
        Some(())
    }

    /// A step of the search for each subject's last message.
    fn search(&mut self, stream: &Facts, cx: &Context) {
        self.cursor.search(cx.storage.index(stream.key));
        self.activity.touch(cx.world.now);
        if !self.cursor.is_searching() {
            let first = self.cursor.first_latest().unwrap_or(self.state.terms.latest_up_to);
            self.skip_to(first);
        }
    }

    /// No message before `seq` is left to be delivered.
    pub(super) fn skip_to(&mut self, seq: StreamSeq) {
        self.cursor.skip_to(seq);
        if seq.previous() > self.state.delivered().stream {
            self.apply(Entry::Skipped(seq.previous()));
        }
    }

    fn queue_overdue(&mut self, turn: &mut Turn, world: &mut World) -> Result<(), Halt> {
        let time = self.clock.time(world.now);
        while let Some(seq) = self.redeliveries.take_due(&self.state, time) {
            if !self.redeliveries.is_queued(seq) && !self.exhaust(seq, turn.stream, world) {
                self.redeliveries.enqueue(seq);
            }
            turn.spend()?;
        }
        Ok(())
    }
}
