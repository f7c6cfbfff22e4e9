//! The entries in flight, and who is to hear of each once it is settled.

use midge_storage::{Change, Failure, StreamSeq};

use super::Stream;
use super::error::StreamError;
use super::publish::refusal;
use super::removal::{Deletion, Purge};
use super::warrant::Round;
use crate::accounts::AccountId;
use crate::jetstream::context::{Context, World};
use crate::protocol::Message;

pub enum Step {
    /// Its bytes are the reply subject.
    Append(StreamSeq),
    /// The same for an increment. The counter's value follows the reply subject.
    Count {
        seq: StreamSeq,
        value_len: u16,
    },
    /// An append of an atomic batch, whose answer follows its last.
    Atomic {
        first: StreamSeq,
    },
    /// An append of a fast batch, which has no answer of its own.
    Fast(StreamSeq),
    /// An append that the stream has made itself.
    Own,
    /// An append that a mirror or a source has brought.
    Copy,
    /// No entry, but a verdict that stands if the entries before it are committed. Its bytes are
    /// the reply subject and the answer.
    Answer {
        reply_len: u32,
        round: Round,
    },
    Skip,
    Purge(Box<Purge>),
    Delete(Box<Deletion>),
    RemoveSpent,
    /// The removal of schedules that have fired for good, or are stopped.
    Unschedule,
    /// The removal of all that a wildcard in the next append's subject matches.
    RollUp,
    Expire {
        removes: bool,
    },
    /// The stream's creation, update or deletion.
    Transition,
}

impl Step {
    fn removes(&self) -> bool {
        matches!(
            self,
            Self::Purge(_)
                | Self::Delete(_)
                | Self::RemoveSpent
                | Self::Unschedule
                | Self::RollUp
                | Self::Expire { removes: true }
        )
    }

    /// Whether it may be the first part of an append, and so stand inside an atomic batch.
    pub fn leads_append(&self) -> bool {
        matches!(self, Self::Unschedule | Self::RollUp)
    }
}

/// Counts the publishes that expect no answer. Their senders cannot wait for them, so reads do.
/// On a follower it counts the entries of the log instead.
#[derive(Default)]
pub struct Unacknowledged {
    pub arrived: u64,
    pub ended: u64,
}

impl Unacknowledged {
    pub fn any(&self) -> bool {
        self.ended < self.arrived
    }

    /// Ends a publish, with its answer if it expects one.
    #[inline]
    pub fn answer(&mut self, account: AccountId, reply: &[u8], body: &[u8], world: &mut World) {
        if reply.is_empty() {
            self.ended += 1;
        } else {
            world.host.publish(account, &Message { subject: reply, body, ..Message::default() });
        }
    }
}

impl Stream {
    pub(super) fn propose(&mut self, change: &Change, step: Step, cx: &mut Context) {
        self.overlay.removals += usize::from(step.removes());
        self.pipeline.push(step, []);
        cx.storage.propose(self.facts.key, change);
    }

    #[inline]
    pub fn settled(&mut self, outcome: Result<u64, Failure>, world: &mut World) {
        self.release_verdicts(world);
        let (step, reply) = self.pipeline.pop().expect("it was proposed");
        let failure = outcome.as_ref().err().cloned();
        if let Some(failure) = &failure {
            self.schedules.doubt();
            self.chores.back_off(world.now);
            if let Step::Append(seq)
            | Step::Count { seq, .. }
            | Step::Fast(seq)
            | Step::Atomic { first: seq } = step
            {
                self.batches.fail_fast(seq, failure);
            }
        }
        if let Step::Append(seq) | Step::Count { seq, .. } = step {
            self.overlay.settle(failure.is_none());
            let value_len = if let Step::Count { value_len, .. } = step { value_len } else { 0 };
            let (reply, value) = reply.split_at(reply.len() - usize::from(value_len));
            let refused;
            let answer = match failure.clone() {
                _ if reply.is_empty() => &[],
                None if value.is_empty() => self.acks.stored(seq),
                None => self.acks.counted(seq, value),
                Some(failure) => {
                    let name = &self.facts.charter.config.name;
                    refused = refusal(name, StreamError::NotStored(failure));
                    &refused[..]
                }
            };
            self.unacknowledged.answer(self.facts.account, reply, answer, world);
        } else {
            self.finish(step, outcome, world);
        }
        self.send_answers(failure, world);
    }

    fn finish(&mut self, step: Step, outcome: Result<u64, Failure>, world: &mut World) {
        self.overlay.removals -= usize::from(step.removes());
        match step {
            Step::Append(_) | Step::Count { .. } | Step::Answer { .. } => {
                unreachable!("publishes end elsewhere")
            }
            Step::Atomic { .. } | Step::Fast(_) | Step::Own => self.overlay.settle(outcome.is_ok()),
            Step::Copy => {
                self.overlay.settle(outcome.is_ok());
                self.sourcing.iter_mut().for_each(|it| it.settle(outcome.is_ok(), world.now));
            }
            Step::Skip => self.overlay.settle(false),
            Step::Purge(purge) => self.purge_settled(*purge, outcome, world),
            Step::Delete(deletion) => deletion.settled(outcome, world),
            Step::Unschedule | Step::RollUp => {}
            Step::RemoveSpent if outcome.is_ok() => {}
            Step::RemoveSpent => self.consumers.removal_failed(),
            Step::Expire { .. } => self.upkeep.expiry_settled(outcome.is_err(), world.now),
            Step::Transition => self.life.settle(outcome.map(drop)),
        }
    }

    /// The stream is deleted, so it no longer matters whether the removals in flight are done.
    pub(super) fn refuse_removals(&mut self, world: &mut World) {
        while let Some((step, _)) = self.pipeline.pop() {
            let call = match step {
                Step::Purge(purge) => purge.call,
                Step::Delete(deletion) => deletion.call,
                _ => continue,
            };
            call.refuse(world, StreamError::NotFound.into());
        }
    }

    /// Ends a publish with a verdict, once the entries in flight are committed.
    pub(super) fn answer(&mut self, reply: &[u8], answer: &[u8], world: &mut World) {
        let step = Step::Answer { reply_len: reply.len() as u32, round: self.warrant.want() };
        self.pipeline.push(step, [reply, answer]);
        self.send_answers(None, world);
    }

    /// Sends the verdicts that no longer wait for anything. A `failure` before them voids them.
    #[inline]
    pub(super) fn send_answers(&mut self, failure: Option<Failure>, world: &mut World) {
        while let Some((&Step::Answer { round, .. }, _)) = self.pipeline.front() {
            self.holds_verdicts = failure.is_none() && !self.warrant.covers(round);
            if self.holds_verdicts {
                return;
            }
            self.send_answer(failure.clone(), world);
        }
    }

    /// An entry has been committed that was proposed after them, which is as good as a barrier.
    #[inline]
    pub(super) fn release_verdicts(&mut self, world: &mut World) {
        if self.holds_verdicts {
            self.holds_verdicts = false;
            while let Some((Step::Answer { .. }, _)) = self.pipeline.front() {
                self.send_answer(None, world);
            }
        }
    }

    fn send_answer(&mut self, failure: Option<Failure>, world: &mut World) {
        let Some((Step::Answer { reply_len, .. }, bytes)) = self.pipeline.pop() else {
            unreachable!("the caller has looked");
        };
        let (reply, answer) = bytes.split_at(reply_len as usize);
        let name = &self.facts.charter.config.name;
        let refused = failure.map(|it| refusal(name, StreamError::NotStored(it)));
        let answer = refused.as_deref().unwrap_or(answer);
        self.unacknowledged.answer(self.facts.account, reply, answer, world);
    }
}
