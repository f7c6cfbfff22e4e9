//! SUBSCRIBE and UNSUBSCRIBE, one at a time, each confirmed once the record and the consumers have it.

use std::collections::{BTreeSet, VecDeque};

use serde_json::Value;
use tracing::warn;

use super::interests::Supply;
use super::journal::Version;
use super::{Session, Step};
use crate::mqtt::Reason;
use crate::mqtt::exchange::Subscription;
use crate::mqtt_store::answer::Failure;
use crate::mqtt_store::calls::Lane;
use crate::mqtt_store::host::Context;
use crate::mqtt_store::names::Stream;
use crate::mqtt_store::record::Interest;

/// Each costs its session a subscription, and a look whenever anything happens to it.
const SHARES_MAX: usize = 256;

pub enum Change {
    /// Each with whether it is owed the retained messages.
    Subscribe(Vec<(Subscription, bool)>),
    Unsubscribe {
        filters: Vec<String>,
        is_awaited: bool,
    },
}

#[derive(Default)]
pub struct Changes {
    queue: VecDeque<Change>,
    phase: Phase,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// Asking how far the stream has come, as the consumer may be behind that.
    Dating,
    Dated(u64),
    Applied(Box<Applied>),
}

#[derive(Default)]
struct Applied {
    version: Version,
    is_awaited: bool,
    /// Those that need a consumer to change, with their places in the request and what they replace.
    added: Vec<(usize, Subscription, Option<Interest>)>,
    failures: Vec<(usize, Reason)>,
}

impl Changes {
    pub fn push(&mut self, change: Change) {
        self.queue.push_back(change);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && matches!(self.phase, Phase::Idle)
    }

    pub fn handle_date(&mut self, last_seq: u64) {
        if matches!(self.phase, Phase::Dating) {
            self.phase = Phase::Dated(last_seq);
        }
    }
}

impl Session {
    /// Takes the change at the head as far as it can go. Returns whether it has moved.
    pub(super) fn advance_change(&mut self, cx: &mut Context) -> bool {
        let since = match (&self.changes.phase, self.changes.queue.front()) {
            (Phase::Applied(_), _) => return self.confirm(cx),
            (Phase::Dating, _) | (_, None) => return false,
            (&Phase::Dated(seq), _) => seq,
            (Phase::Idle, Some(Change::Subscribe(asked)))
                if self.feed.may_exist() && asked.iter().any(|(it, _)| self.is_new_to_feed(it)) =>
            {
                let call =
                    cx.site.names.on_stream(Lane::Reads, "INFO", Stream::Messages, &Value::Null);
                cx.ask(Step::Date, call);
                self.changes.phase = Phase::Dating;
                return false;
            }
            (Phase::Idle, _) => 0,
        };
        let applied = match self.changes.queue.pop_front() {
            Some(Change::Subscribe(asked)) => self.subscribe(asked, since, cx),
            Some(Change::Unsubscribe { filters, is_awaited }) => {
                filters.iter().for_each(|filter| self.unsubscribe(filter));
                let ended: BTreeSet<_> = filters.iter().map(String::as_str).collect();
                self.replays.stop(|filter| ended.contains(filter), cx);
                Applied { version: self.journal.change(), is_awaited, ..Applied::default() }
            }
            None => return false,
        };
        self.changes.phase = Phase::Applied(applied.into());
        true
    }

    fn is_new_to_feed(&self, subscription: &Subscription) -> bool {
        Supply::of(subscription) == Supply::Feed && !self.interests.is_fed(&subscription.filter)
    }

    fn subscribe(
        &mut self,
        asked: Vec<(Subscription, bool)>,
        since: u64,
        cx: &mut Context,
    ) -> Applied {
        let mut applied = Applied { is_awaited: true, ..Applied::default() };
        let replayed = asked.iter().filter(|(_, is_owed)| *is_owed);
        let replayed: BTreeSet<_> = replayed.map(|(it, _)| &it.filter[..]).collect();
        self.replays.stop(|filter| replayed.contains(filter), cx);
        let has_changed = |(it, _): &(Subscription, bool)| {
            self.interests.get(&it.filter).is_none_or(|old| old.subscription != *it)
        };
        if asked.iter().any(has_changed) {
            applied.version = self.journal.change();
        }
        // A request may name one filter any number of times.
        let (mut owed, mut seen) = (Vec::new(), BTreeSet::new());
        for (place, (subscription, is_owed)) in asked.into_iter().enumerate() {
            let (filter, supply) = (&subscription.filter, Supply::of(&subscription));
            let old = self.interests.get(filter).cloned();
            let alike = old.as_ref().filter(|it| Supply::of(&it.subscription) == supply);
            let old_since = alike.map(|it| it.since);
            // The connection has its own list of those.
            let is_noted = supply != Supply::Live || self.journal.is_kept;
            let joins = supply == Supply::Share && old_since.is_none();
            if is_noted && !self.interests.has_room_for(filter)
                || joins && self.shares.count() >= SHARES_MAX
            {
                applied.failures.push((place, Reason::QUOTA_EXCEEDED));
                continue;
            }
            if old_since.is_none() {
                self.unsubscribe(filter);
            }
            if joins {
                self.shares.join(filter, &self.own.session);
            }
            if is_owed && seen.insert(filter.clone()) {
                owed.push(subscription.clone());
            }
            if supply != Supply::Live && old_since.is_none() {
                applied.added.push((place, subscription.clone(), old));
            }
            if is_noted {
                self.interests.insert(Interest { subscription, since: old_since.unwrap_or(since) });
            }
        }
        for first in &owed {
            let last = self.interests.get(&first.filter).map(|it| &it.subscription);
            self.replays.start(last.unwrap_or(first), cx);
        }
        applied
    }

    fn unsubscribe(&mut self, filter: &str) {
        let supply = self.interests.get(filter).map(|it| Supply::of(&it.subscription));
        if supply == Some(Supply::Share) {
            self.shares.leave(filter, &self.own.session);
        } else if self.journal.is_kept
            && self.outbound.window.first_needed() <= self.outbound.cursor
        {
            self.interests.drain(filter, self.outbound.cursor);
        }
        self.interests.remove(filter);
    }

    fn confirm(&mut self, cx: &mut Context) -> bool {
        let Phase::Applied(applied) = &self.changes.phase else { return false };
        if !self.is_feed_settled(cx) {
            return false;
        }
        self.replays.measure(cx);
        let is_done = self.journal.has(applied.version)
            && self.shares.is_settled()
            && self.replays.are_measured();
        if is_done {
            if applied.is_awaited {
                cx.host.confirm(cx.socket, &applied.failures);
            }
            self.changes.phase = Phase::Idle;
        }
        is_done
    }

    /// JetStream will not supply the shared subscription `share`, or else the feed's new filters.
    /// Returns whether the change under way has brought that about, and has been taken back.
    pub(super) fn take_back(
        &mut self,
        share: Option<&str>,
        why: &Failure,
        cx: &mut Context,
    ) -> bool {
        let Phase::Applied(applied) = &mut self.changes.phase else { return false };
        let is_refused = |(_, it, _): &mut (usize, Subscription, _)| match share {
            Some(filter) => it.filter == filter,
            None => Supply::of(it) == Supply::Feed,
        };
        let refused: Vec<_> = applied.added.extract_if(.., is_refused).collect();
        for (place, Subscription { filter, .. }, old) in &refused {
            self.interests.remove(filter);
            old.iter().for_each(|old| self.interests.insert(old.clone()));
            applied.failures.push((*place, Reason::QUOTA_EXCEEDED));
            applied.version = self.journal.change();
        }
        let filters: BTreeSet<_> = refused.iter().map(|(_, it, _)| &it.filter[..]).collect();
        self.replays.stop(|filter| filters.contains(filter), cx);
        if let Some(filter) = filters.first() {
            warn!("MQTT client {:?} cannot subscribe to {filter:?}: {why}", self.own.client_id);
        }
        !refused.is_empty()
    }
}
