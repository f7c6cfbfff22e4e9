//! A reply's way back to the account that asked.
//!
//! A service is given the reply subject `_R_.<shard's secret>.<request's secret>`. The requester's
//! shard listens to its part of that space, so the reply finds it by ordinary routing.

use std::time::Duration;

use midge_shards::Instant;

use super::latency::{Measurement, Outcome};
use super::pending::Entry;
use super::{Fabric, Switch, ack_subject, secrets};
use crate::accounts::snapshot::Permit;
use crate::accounts::{AccountId, Accounts, Mapped, REPLY_PREFIX};
use crate::protocol::Message;

/// Ends a reply subject if the responder's shard must say who replies.
const TRACKED_SUFFIX: &[u8] = b".T";
/// The rest wait for the next turn.
const TIMEOUTS_PER_TURN: usize = 1024;

pub struct Expectation<'a> {
    pub permit: Permit,
    pub responder: AccountId,
    pub requester: AccountId,
    pub reply: &'a [u8],
    pub is_singleton: bool,
    pub threshold: Duration,
    pub is_tracked: bool,
}

#[inline]
pub fn is_tracked(subject: &[u8]) -> bool {
    subject.starts_with(REPLY_PREFIX) && subject.ends_with(TRACKED_SUFFIX)
}

impl Switch {
    /// Handles a message that met what [`Fabric::listen`] asked for.
    pub fn reply(
        &mut self,
        accounts: &Accounts,
        account: AccountId,
        message: &Message,
        fabric: &mut impl Fabric,
    ) {
        let Some(id) = self.id_in(message.subject) else { return };
        if account == AccountId::SWITCHES {
            return self.meet_responder(id, message.body);
        }
        let now = fabric.now();
        if !self.pending.get(id).is_some_and(|it| it.responder == account && now < it.expires) {
            return;
        }
        let mut entry = self.pending.remove(id).expect("it was just found");
        let wanted = self.pass_back(accounts, &entry, message, fabric);
        let was_given_up = !wanted && entry.measurement.as_ref().is_some_and(|it| it.is_awaited);
        let outcome = if was_given_up { Outcome::RequesterLeft } else { Outcome::Answered };
        self.conclude(accounts, &entry, outcome, fabric);
        // An empty message ends a series of replies.
        if wanted && !entry.is_singleton && !message.body.is_empty() {
            if accounts.honours(entry.permit) {
                entry.expires = now + entry.threshold;
            }
            self.keep(entry, now);
        }
    }

    /// When [`Switch::handle_timeout`] is due.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.pending.deadline()
    }

    pub fn handle_timeout(&mut self, accounts: &Accounts, fabric: &mut impl Fabric) {
        let now = fabric.now();
        for _ in 0..TIMEOUTS_PER_TURN {
            let Some(entry) = self.pending.pop_due(now) else { return };
            if entry.expires <= now {
                self.conclude(accounts, &entry, Outcome::TimedOut, fabric);
            } else if fabric.has_interest(entry.requester, &entry.reply) {
                self.keep(entry, now);
            } else {
                self.conclude(accounts, &entry, Outcome::RequesterLeft, fabric);
            }
        }
    }

    /// Starts to await a reply, and writes the subject that it must come to. Returns the entry's id.
    pub(super) fn expect(
        &mut self,
        expectation: Expectation,
        measurement: Option<Box<Measurement>>,
        subject: &mut Vec<u8>,
        fabric: &mut impl Fabric,
    ) -> u64 {
        let Expectation {
            permit,
            responder,
            requester,
            reply,
            is_singleton,
            threshold,
            is_tracked,
        } = expectation;
        let (id, now) = (self.secrets.draw(), fabric.now());
        subject.extend_from_slice(&self.inbox);
        subject.extend_from_slice(&secrets::spell(id));
        self.listen(responder, fabric);
        if is_tracked {
            subject.extend_from_slice(TRACKED_SUFFIX);
            self.listen(AccountId::SWITCHES, fabric);
        }
        let (reply, expires) = (smallvec::SmallVec::from_slice(reply), now + threshold);
        let due = expires;
        let entry = Entry {
            id,
            permit,
            responder,
            requester,
            reply,
            is_singleton,
            threshold,
            expires,
            due,
            measurement,
        };
        self.keep(entry, now);
        id
    }

    /// The id of the entry that one of this shard's reply subjects stands for.
    pub(super) fn id_in(&self, subject: &[u8]) -> Option<u64> {
        let rest = subject.strip_prefix(&self.inbox[..])?;
        secrets::read(rest.strip_suffix(TRACKED_SUFFIX).unwrap_or(rest))
    }

    fn keep(&mut self, mut entry: Entry, now: Instant) {
        let check = entry.measurement.as_ref().map_or(Instant::NEVER, |it| it.next_check(now));
        entry.due = entry.expires.min(check);
        self.pending.insert(entry);
    }

    fn listen(&mut self, account: AccountId, fabric: &mut impl Fabric) {
        if self.listening.insert(account) {
            fabric.listen(account, &[&self.inbox[..], b">"].concat());
        }
    }

    /// The reply reaches the requester's own account only: the requester chose its subject, and
    /// may have no right to publish there, so it must not set off an import.
    fn pass_back(
        &mut self,
        accounts: &Accounts,
        entry: &Entry,
        message: &Message,
        fabric: &mut impl Fabric,
    ) -> bool {
        let Some(requester) = accounts.get(entry.requester) else { return false };
        self.with_buffers(|switch, [mapped, reply]| {
            let subject = if entry.reply.starts_with(REPLY_PREFIX) {
                &entry.reply[..]
            } else {
                match switch.map(requester, &entry.reply, mapped) {
                    // Otherwise mappings could pass a reply between two entries for ever.
                    Mapped::To(subject) if !subject.starts_with(REPLY_PREFIX) => subject,
                    _ => return false,
                }
            };
            if let Some(reply) = ack_subject(message) {
                return fabric.route(entry.requester, &Message { subject, reply, ..*message });
            }
            // Once the import is gone, what is owed still passes, but opens no way back.
            let id = (!message.reply.is_empty() && accounts.honours(entry.permit)).then(|| {
                let back = Expectation {
                    permit: entry.permit,
                    responder: entry.requester,
                    requester: entry.responder,
                    reply: message.reply,
                    is_singleton: entry.is_singleton,
                    threshold: entry.threshold,
                    is_tracked: false,
                };
                switch.expect(back, None, reply, fabric)
            });
            let wanted = fabric.route(entry.requester, &Message { subject, reply, ..*message });
            if !wanted && let Some(id) = id {
                switch.pending.remove(id);
            }
            wanted
        })
    }
}
