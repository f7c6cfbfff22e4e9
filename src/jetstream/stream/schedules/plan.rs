//! What a published message does to a stream's schedules.

use midge_storage::{Change, Rollup, StreamSeq, Time};

use super::Schedules;
use super::timing::Timing;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError::{self, *};
use crate::jetstream::stream::pipeline::Step;
use crate::jetstream::stream::publish::{Directives, Draft, Objection, Ttl, header, is_subject};
use crate::protocol::Message;
use crate::subject::overlap;

#[derive(Default)]
pub struct Plan {
    /// It is a schedule, which is first due then.
    due: Option<Time>,
    /// It stops the schedule on this subject.
    stops: Option<Box<[u8]>>,
}

/// What the headers of a schedule say.
pub struct Terms<'a> {
    pub timing: Timing,
    pub target: &'a [u8],
    /// Empty if there is none.
    pub source: &'a [u8],
    /// Empty if there is none.
    pub ttl_text: &'a [u8],
    pub ttl: Option<Ttl>,
    pub rollup: Rollup,
}

impl<'a> Terms<'a> {
    pub fn read(headers: &'a [u8]) -> Result<Self, StreamError> {
        let value = |name| header(headers, name).unwrap_or_default();
        let zone = header(headers, "Nats-Schedule-Time-Zone");
        let timing = Timing::parse(value("Nats-Schedule"), zone)?;
        let ttl_text = value("Nats-Schedule-TTL");
        let ttl = Ttl::parse(ttl_text).map_err(|_| ScheduleTtlInvalid)?;
        let rollup = match value("Nats-Schedule-Rollup") {
            b"" => Rollup::None,
            b"sub" => Rollup::Subject,
            _ => return Err(ScheduleRollupInvalid),
        };
        let (target, source) = (value("Nats-Schedule-Target"), value("Nats-Schedule-Source"));
        let target = Some(target).filter(|it| is_subject(it)).ok_or(ScheduleTargetInvalid)?;
        Ok(Self { timing, target, source, ttl_text, ttl, rollup })
    }
}

impl Schedules {
    /// Any message ends the schedule on its own subject.
    #[inline]
    pub fn are_affected(&self, plan: &Plan, subject: &[u8]) -> bool {
        plan.due.is_some() || plan.stops.is_some() || self.table.on_subject(subject).is_some()
    }
}

impl Stream {
    /// `earlier` is that of the last message on the subject that this one stops, if that has not been
    /// proposed yet.
    pub(in crate::jetstream::stream) fn draft_plan(
        &mut self,
        draft: &mut Draft,
        sent: &Message,
        directives: &Directives,
        earlier: Option<&Plan>,
        cx: &mut Context,
    ) -> Result<(), Objection> {
        self.recall_schedules(cx);
        if !directives.schedule.is_empty() {
            draft.plan.due = Some(self.check_schedule(sent, cx)?);
            match directives.rollup {
                b"" => draft.set_header(sent, "Nats-Rollup", Some(b"sub")),
                b"sub" => {}
                _ => return Err(ScheduleRollupInvalid.into()),
            }
        }
        match (directives.schedule_next, directives.scheduler) {
            (b"", b"") => Ok(()),
            (b"purge", stopped) if is_subject(stopped) && stopped != sent.subject => {
                let may_go = match earlier {
                    Some(plan) => plan.due.is_some(),
                    None => self.holds_no_other_than_a_schedule(stopped, sent, cx)?,
                };
                draft.plan.stops = Some(stopped.into());
                if may_go { Ok(()) } else { Err(SchedulerInvalid.into()) }
            }
            _ => Err(SchedulerInvalid.into()),
        }
    }

    /// Returns when it is first due.
    fn check_schedule(&self, sent: &Message, cx: &Context) -> Result<Time, StreamError> {
        let Terms { timing, target, source, ttl, .. } =
            Terms::read(&sent.body[..sent.headers_len])?;
        let due = timing.first(cx.world.time, cx.world.time).ok_or(ScheduleInvalid)?;
        let is_another_of_ours = |subject: &[u8]| {
            let mut own = self.config().subjects.iter();
            subject != sent.subject
                && subject.len() <= cx.world.policy.options.limits.max_control_line
                && own.any(|pattern| overlap::contains(pattern.as_bytes(), subject))
        };
        let may_sample = || is_subject(source) && source != target && is_another_of_ours(source);
        if ttl.is_some() && !self.config().allow_msg_ttl {
            Err(TtlDisabled)
        } else if !is_another_of_ours(target) {
            Err(ScheduleTargetInvalid)
        } else if !source.is_empty() && !may_sample() {
            Err(ScheduleSourceInvalid)
        } else {
            Ok(due)
        }
    }

    /// Stopping a schedule is not to be a way of purging any subject.
    fn holds_no_other_than_a_schedule(
        &mut self,
        subject: &[u8],
        sent: &Message,
        cx: &mut Context,
    ) -> Result<bool, Objection> {
        let last = self.judge(sent, cx).last_on(subject)?;
        if last == StreamSeq::ZERO || self.schedules.table.on_subject(subject) == Some(last) {
            return Ok(true);
        }
        let last = self.consult(last, cx)?;
        let pattern = header(&last.body[..last.headers_len], "Nats-Schedule");
        Ok(pattern.is_some_and(|pattern| !pattern.is_empty()))
    }

    /// For the message on `subject` that is appended next, in the same group.
    pub(in crate::jetstream::stream) fn follow_plan(
        &mut self,
        plan: &Plan,
        subject: &[u8],
        is_unwanted: bool,
        cx: &mut Context,
    ) {
        let seq = self.overlay.last(cx.storage.index(self.facts.key)).0.next();
        if let Some(filter) = &plan.stops {
            self.propose(&Change::Purge { filter, below: seq, keep: 0 }, Step::Unschedule, cx);
        }
        match (plan.due, self.schedules.table.on_subject(subject)) {
            _ if is_unwanted => {}
            (Some(due), _) => self.schedules.set(subject, seq, due, cx),
            (None, Some(ended)) if plan.stops.is_none() => {
                self.schedules.set(subject, ended, Time::NEVER, cx);
            }
            (None, _) => {}
        }
    }
}
