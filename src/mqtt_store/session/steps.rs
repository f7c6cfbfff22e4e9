//! The calls that a session makes to JetStream: who hears of each outcome, and what a failure costs.

use super::changes::Changes;
use super::feed::News;
use super::{Session, Stage};
use crate::mqtt::Reason;
use crate::mqtt::exchange::Ticket;
use crate::mqtt_store::answer::{Failure, NO_CONSUMER, Outcome};
use crate::mqtt_store::host::Context;

/// What a call to JetStream is for.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Read,
    Remove,
    Claim,
    Write,
    Check,
    Erase,
    Feed,
    Share(u32),
    Date,
    Replay(u32),
    Reread(u64),
    Store(Ticket),
    Stage(u16),
    FindStaged,
    Forward(Ticket),
    ForwardRetained(Ticket),
    Unstage(Ticket),
    Will,
}

impl Session {
    pub fn handle_outcome(&mut self, step: Step, outcome: Outcome, cx: &mut Context) {
        if let Step::Will = step {
            self.estate.handle_stored(outcome, &self.own);
        } else if self.stage != Stage::Over
            && let Err(failure) = self.proceed(step, outcome, cx)
        {
            self.fail(step, &failure, cx);
        }
    }

    fn proceed(&mut self, step: Step, outcome: Outcome, cx: &mut Context) -> Result<(), Failure> {
        let Self { own, journal, inbound, outbound, .. } = self;
        let now = cx.at.now;
        match step {
            Step::Read => self.handle_record(outcome?.message, cx),
            Step::Remove => {
                self.removals -= 1;
                return outcome.err().filter(|it| !it.is(NO_CONSUMER)).map_or(Ok(()), Err);
            }
            Step::Claim => self.handle_claimed(outcome, cx)?,
            Step::Write => journal.handle_written(outcome, now)?,
            Step::Check => {
                if let Some(session) = journal.handle_checked(outcome, &own.holder, now)? {
                    self.yield_to(self.successor_with(session.as_bytes()), true, cx);
                }
            }
            Step::Erase => self.stage = Stage::Over,
            Step::Feed => match self.feed.handle_outcome(outcome, now)? {
                News::None => {}
                News::Vanished => {
                    if outbound.cursor > 0 {
                        journal.change_at_leisure(now);
                    }
                    outbound.start_afresh();
                    self.interests.forget_dates();
                }
                News::Refused(failure) => self.handle_refusal(None, &failure, cx),
            },
            Step::Share(number) => {
                if let Some((filter, failure)) = self.shares.handle_outcome(number, outcome, now)? {
                    self.handle_refusal(Some(&filter), &failure, cx);
                }
            }
            Step::Date => self.changes.handle_date(outcome?.state.last_seq),
            Step::Replay(number) => self.replays.handle_answer(number, outcome?),
            Step::Reread(place) => {
                outbound.window.handle_reread(place, outcome?.message, journal, cx)
            }
            Step::Store(ticket) => inbound.handle_stored(ticket, outcome, cx)?,
            Step::Stage(id) => inbound.handle_staged(id, outcome, cx)?,
            Step::FindStaged => inbound.handle_found(outcome?.message, own, cx),
            Step::Forward(ticket) => {
                inbound.handle_forwarded(ticket, outcome?.duplicate, own, cx);
            }
            Step::ForwardRetained(ticket) => {
                outcome?;
                inbound.count_write(ticket, own, cx);
            }
            Step::Unstage(ticket) => inbound.handle_unstaged(ticket, outcome, cx)?,
            Step::Will => {}
        }
        Ok(())
    }

    fn handle_refusal(&mut self, share: Option<&str>, failure: &Failure, cx: &mut Context) {
        if !self.take_back(share, failure, cx) {
            let cause = format!("The session cannot have its consumer: {failure}");
            self.lose(Reason::QUOTA_EXCEEDED, &cause, cx);
        }
    }

    /// A client that is not waiting for JetStream stays connected while that is away.
    fn fail(&mut self, step: Step, failure: &Failure, cx: &mut Context) {
        let is_repeated = matches!(step, Step::Write | Step::Check | Step::Feed | Step::Share(_));
        let is_open = self.stage == Stage::Open;
        if is_open && is_repeated && failure.is_passing() && self.changes.is_idle() {
            return;
        }
        let cause = format!("The session cannot be stored: {failure}");
        let reason = if failure.is_passing() || !is_open {
            Reason::SERVER_UNAVAILABLE
        } else {
            Reason::QUOTA_EXCEEDED
        };
        if is_open {
            // Closing in the usual way still stores what it can.
            self.changes = Changes::default();
            self.inbound.abandon();
            cx.host.dismiss(cx.socket, reason, &cause);
        } else {
            self.lose(reason, &cause, cx);
        }
    }
}
