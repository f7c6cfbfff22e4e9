//! The stages of a connection's hold on its session, and what leads from each to the next.

use midge_shards::Instant;

use super::{Session, Step};
use crate::mqtt::Reason;
use crate::mqtt_store::host::Context;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Evicting {
        since: Instant,
        next_at: Instant,
    },
    Reading,
    /// Removes the session that this one replaces.
    Clearing,
    Claiming,
    Open,
    /// The connection has gone, and what it began is being finished.
    Closing,
    /// Removes a session that ends with its connection, and then its record.
    Ending,
    Erasing,
    /// Nothing more is stored.
    Over,
}

impl Stage {
    pub fn is_opening(self) -> bool {
        matches!(self, Self::Evicting { .. } | Self::Reading | Self::Clearing | Self::Claiming)
    }
}

impl Session {
    pub(super) fn lose(&mut self, reason: Reason, cause: &str, cx: &mut Context) {
        cx.host.dismiss(cx.socket, reason, cause);
        self.stop_deliveries(cx);
        self.stage = Stage::Over;
    }

    fn stop_deliveries(&mut self, cx: &mut Context) {
        self.feed.stop_listening(cx);
        self.shares.stop_listening(cx);
        self.replays.stop(|_| true, cx);
        self.outbound.close(cx);
    }

    /// Does all that can be done now. Returns when to come again, or `None` if nothing is left.
    pub fn advance(&mut self, cx: &mut Context) -> Option<Instant> {
        let mut deadline;
        loop {
            let stage = self.stage;
            deadline = self.advance_stage(cx);
            if self.stage == stage {
                break;
            }
        }
        // A will follows what its client has released.
        if self.stage != Stage::Closing || self.inbound.is_settled() {
            deadline = deadline.min(self.estate.advance(self.successor, &self.own, cx));
        }
        if self.stage == Stage::Over {
            // It may stay long, for its will.
            (self.interests, self.inbound, self.outbound) = Default::default();
        }
        if self.stage == Stage::Over && !self.is_connected && self.estate.is_settled() {
            cx.hang_up(&mut self.holder_tap);
            return None;
        }
        Some(deadline)
    }

    fn advance_stage(&mut self, cx: &mut Context) -> Instant {
        match self.stage {
            Stage::Evicting { .. } | Stage::Reading if !self.is_connected => {
                self.stage = Stage::Over
            }
            Stage::Evicting { since, next_at } => return self.evict(since, next_at, cx),
            Stage::Clearing | Stage::Ending => {
                self.shares.advance(self.own.expiry, false, false, cx);
                match self.stage {
                    _ if self.removals > 0 || !self.shares.is_settled() => {}
                    Stage::Clearing => self.claim(cx),
                    _ => {
                        self.stage = Stage::Erasing;
                        self.journal.erase(Step::Erase, cx);
                    }
                }
            }
            Stage::Open if self.is_connected => return self.serve(cx),
            Stage::Open => {
                self.stop_deliveries(cx);
                self.stage = Stage::Closing;
                if !self.own.expiry.is_at_once() {
                    self.journal.insist();
                    self.shares.renew();
                }
            }
            Stage::Closing => return self.close(cx),
            Stage::Reading | Stage::Claiming | Stage::Erasing | Stage::Over => {}
        }
        Instant::NEVER
    }

    fn close(&mut self, cx: &mut Context) -> Instant {
        self.inbound.advance(&self.own, cx);
        if self.own.expiry.is_at_once() {
            let deadline = self.advance_journal(cx);
            if self.inbound.is_settled() && self.journal.is_settled() && !self.feed.is_asking() {
                let (session, all) = (self.own.session.clone(), self.interests.all().cloned());
                let (all, has_staged): (Vec<_>, _) =
                    (all.collect(), self.inbound.may_have_staged());
                self.discard(&session, &all, self.feed.may_exist(), has_staged, cx);
                self.stage = Stage::Ending;
            }
            return deadline;
        }
        // A client need not wait for its SUBACK to have subscribed.
        let mut deadline = self.advance_consumers(false, cx);
        while self.advance_change(cx) {
            self.replays.stop(|_| true, cx);
            deadline = self.advance_consumers(false, cx);
        }
        deadline = deadline.min(self.advance_journal(cx));
        if self.inbound.is_settled()
            && self.changes.is_idle()
            && self.journal.is_settled()
            && self.shares.is_settled()
            && self.is_feed_settled(cx)
        {
            self.stage = Stage::Over;
        }
        deadline
    }
}
