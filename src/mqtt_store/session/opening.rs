//! How a connection comes to hold its session, and how the last one hears of that.
//!
//! It asks whoever holds the session to yield, which lets that one store its last acknowledgements.
//! It reads the record, and writes it back as its own. Then it announces the write's sequence, for a
//! holder that was too slow to yield or has raced it.

use std::time::Duration;

use midge_shards::Instant;
use serde_json::Value;

use super::interests::{Interests, Supply};
use super::outbound::Outbound;
use super::{Session, Stage, Step, Successor};
use crate::mqtt::Reason;
use crate::mqtt_store::answer::{Failure, Outcome, Stored, number};
use crate::mqtt_store::host::{Context, Port};
use crate::mqtt_store::record::{Found, Interest, RENEWAL, Record};

/// A holder is asked again after a quarter of the wait so far, within these bounds.
const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// How often a claim may lose to another before the client is turned away.
const CLAIMS_MAX: u8 = 8;

impl Session {
    /// Returns when to come again.
    pub(super) fn evict(&mut self, since: Instant, next_at: Instant, cx: &mut Context) -> Instant {
        if cx.at.now < next_at {
            return next_at;
        }
        let subject = cx.site.names.holder(&self.own.key);
        // Its server may have died unnoticed, so the client must not wait out a whole timeout.
        let (waited, patience) = (cx.at.now - since, cx.at.options.js_api_timeout() / 2);
        if waited < patience && cx.host.is_heard(cx.site.account, &subject) {
            cx.tell(subject.as_bytes(), if self.own.is_clean { b"yield clean" } else { b"yield" });
            let next_at = cx.at.now + (waited / 4).clamp(PAUSE_MIN, PAUSE_MAX);
            self.stage = Stage::Evicting { since, next_at };
            return next_at;
        }
        self.holder_tap = Some(cx.listen(Port::Holder, &subject));
        self.journal.locate(cx.site.names.record(&self.own.key));
        if self.own.is_clean {
            // Most likely there is no record, and if there is the claim will fail.
            self.claim(cx);
        } else {
            self.read(cx);
        }
        Instant::NEVER
    }

    fn read(&mut self, cx: &mut Context) {
        self.stage = Stage::Reading;
        self.journal.read(Step::Read, cx);
    }

    pub(super) fn handle_record(&mut self, stored: Option<Stored>, cx: &mut Context) {
        self.journal.seq = stored.as_ref().map_or(0, |it| it.seq);
        self.begin_afresh(cx);
        match Record::read(stored.as_ref()) {
            Found::Unreadable if !self.own.is_clean => {
                let cause = "The stored session is damaged, or from a later release";
                self.lose(Reason::UNSPECIFIED, cause, cx);
            }
            Found::Nothing | Found::Unreadable => self.claim(cx),
            Found::Record(record)
                if self.own.is_clean
                    || record.has_expired(cx.at.time, cx.at.server_name, cx.at.started) =>
            {
                // First, since only the record knows what there is to remove.
                self.discard(&record.session, &record.subscriptions, true, true, cx);
                self.stage = Stage::Clearing;
            }
            Found::Record(record) => {
                let Record { session, subscriptions, draining, cursor, last_id, in_flight, .. } =
                    *record;
                (self.own.session, self.is_resumed) = (session, true);
                self.interests = Interests::restore(subscriptions, draining, cursor);
                self.outbound = Outbound::restore(in_flight, cursor, last_id);
                self.claim(cx);
            }
        }
    }

    fn begin_afresh(&mut self, cx: &mut Context) {
        (self.own.session, self.is_resumed) = (format!("{:016x}", cx.host.random()), false);
        (self.interests, self.outbound) = Default::default();
    }

    /// Removes all of a session but its record.
    pub(super) fn discard(
        &mut self,
        session: &str,
        subscriptions: &[Interest],
        has_consumer: bool,
        has_staged: bool,
        cx: &mut Context,
    ) {
        let names = &cx.site.names;
        let calls = [
            has_consumer
                .then(|| names.on_consumer("DELETE", &self.own.consumer(session), &Value::Null)),
            has_staged.then(|| names.purge(&names.staged(session, "*"))),
        ];
        for call in calls.into_iter().flatten() {
            self.removals += 1;
            cx.ask(Step::Remove, call);
        }
        for Interest { subscription, .. } in subscriptions {
            if Supply::of(subscription) == Supply::Share {
                self.shares.leave(&subscription.filter, session);
            }
        }
    }

    pub(super) fn claim(&mut self, cx: &mut Context) {
        (self.stage, self.claims) = (Stage::Claiming, self.claims + 1);
        self.journal.write(Step::Claim, &self.record(cx), cx);
    }

    pub(super) fn handle_claimed(
        &mut self,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        self.journal.seq = match outcome {
            Err(failure) if failure.is_conflict() && self.claims < CLAIMS_MAX => {
                self.read(cx);
                return Ok(());
            }
            outcome => outcome?.seq,
        };
        let notice = format!("claimed {} {}", self.journal.seq, self.own.session);
        cx.tell(cx.site.names.holder(&self.own.key).as_bytes(), notice.as_bytes());
        // At a random point of the interval, so that those who came together do not renew together.
        let delay = RENEWAL / 2 + RENEWAL / 2048 * (cx.host.random() % 1024) as u32;
        (self.stage, self.renews_at) = (Stage::Open, cx.at.now + delay);
        if self.is_resumed {
            self.feed.doubt();
            self.inbound.has_past = true;
        }
        let subscriptions: Vec<_> =
            self.interests.all().map(|it| it.subscription.clone()).collect();
        for shared in subscriptions.iter().filter(|it| Supply::of(it) == Supply::Share) {
            self.shares.join(&shared.filter, &self.own.session);
        }
        cx.host.accept(cx.socket, self.is_resumed, &subscriptions);
        if self.rival_claim > self.journal.seq {
            self.yield_to(Successor::Resumes, true, cx);
        }
        Ok(())
    }

    pub(super) fn handle_rival(&mut self, notice: &[u8], cx: &mut Context) {
        match notice.split(|&byte| byte == b' ').collect::<Vec<_>>()[..] {
            [b"yield"] => self.yield_to(Successor::Resumes, false, cx),
            [b"yield", b"clean"] => self.yield_to(Successor::StartsAfresh, false, cx),
            [b"claimed", seq, session] => {
                let seq = number(seq).unwrap_or(0);
                if self.stage.is_opening() {
                    self.rival_claim = self.rival_claim.max(seq);
                } else if seq > self.journal.seq {
                    self.yield_to(self.successor_with(session), true, cx);
                }
            }
            _ => {}
        }
    }

    pub(super) fn successor_with(&self, session: &[u8]) -> Successor {
        match session == self.own.session.as_bytes() {
            true => Successor::Resumes,
            false => Successor::StartsAfresh,
        }
    }

    /// If the successor `has_claimed` the session, nothing more of ours can be stored.
    pub(super) fn yield_to(&mut self, successor: Successor, has_claimed: bool, cx: &mut Context) {
        let cause = "Another connection has taken over the session";
        if has_claimed {
            self.lose(Reason::SESSION_TAKEN_OVER, cause, cx);
        } else if self.successor.is_none() {
            cx.host.dismiss(cx.socket, Reason::SESSION_TAKEN_OVER, cause);
        }
        self.successor = Some(successor);
    }
}
