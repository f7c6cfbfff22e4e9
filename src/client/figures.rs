//! What monitoring reads of a shard's clients, a slice at a time.
//!
//! An account's traffic is counted by no publish or delivery. It is the sum of its clients' own
//! counters, and of what those who have left had on theirs. That remainder is kept by the slice that
//! they were in, so a client that leaves in the middle of a census is counted just once.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use midge_shards::SocketId;

use super::history::History;
use super::{Client, Clients, Closed, Dispatch};
use crate::access::spec::Entrance;
use crate::accounts::AccountId;
use crate::auth::exchange::TlsFacts;
use crate::client::report::{AccountFigures, ConnectionReport, SubscriptionReport};
use crate::links::report::Flow;
use crate::protocol::Traffic;
use crate::routing::{Listed, Router};

pub(super) const SLOTS_PER_SLICE: usize = 256;
/// Of the subscriptions, so many are looked at in a slice, and so many of those described.
const SUBSCRIPTIONS_SEEN_MAX: usize = 4096;
const SUBSCRIPTIONS_TOLD_MAX: usize = 1024;

/// What a client has only for monitoring.
pub(super) struct Activity {
    last: Timestamp,
    /// Changes with each message and subscription.
    mark: u32,
    pub stalls: u32,
}

#[derive(Default)]
pub struct Figures {
    pub history: History,
    /// By slice and account.
    remainders: BTreeMap<(usize, AccountId), Remainder>,
    /// Closed in this turn. Their counters are up to date only once their input has been handled.
    pub(super) departed: Vec<(SocketId, Closed)>,
}

#[derive(Default)]
struct Remainder {
    flow: Flow,
    slow_consumers: u64,
}

impl Activity {
    pub fn new(now: Timestamp) -> Self {
        Self { last: now, mark: 0, stalls: 0 }
    }
}

impl Figures {
    /// The client is about to join an account, which is not to count its traffic so far.
    pub(super) fn join(&mut self, client: &Client, account: AccountId) {
        self.leave(client);
        self.remainder(client.link.socket, account).flow += -client.flow();
    }

    /// The client is about to leave its account, if it is in one.
    pub(super) fn leave(&mut self, client: &Client) {
        if let Some(grant) = client.standing.grant() {
            self.remainder(client.link.socket, grant.account).flow += client.flow();
        }
    }

    pub(super) fn count_slow(&mut self, client: &Client) {
        if let Some(grant) = client.standing.grant() {
            self.remainder(client.link.socket, grant.account).slow_consumers += 1;
        }
    }

    fn remainder(&mut self, socket: SocketId, account: AccountId) -> &mut Remainder {
        self.remainders.entry((socket.slot as usize / SLOTS_PER_SLICE, account)).or_default()
    }
}

impl Client {
    /// Once for each read and each write, and not for each message.
    #[inline]
    pub(super) fn note_activity(&mut self, now: Timestamp) {
        let mark = (self.sent.msgs + self.received.msgs + self.subscriptions.len() as u64) as u32;
        if mem::replace(&mut self.activity.mark, mark) != mark {
            self.activity.last = now;
        }
    }

    pub(super) fn flow(&self) -> Flow {
        Flow { inbound: self.sent, outbound: self.received }
    }

    pub(super) fn report(&self, shard: usize, with_certificates: bool) -> ConnectionReport {
        let tls = self.tls.as_deref().map(|facts| match with_certificates {
            true => facts.clone(),
            false => TlsFacts { chain: Vec::new(), ..*facts },
        });
        ConnectionReport {
            shard,
            cid: self.cid,
            kind: "Client",
            client_type: self.kind.client_type(),
            address: self.address,
            started: self.started,
            last_active: self.activity.last,
            round_trip: self.link.keepalive.round_trip(),
            pending_bytes: self.link.output.pending(),
            inbound: self.sent,
            outbound: self.received,
            stalls: self.activity.stalls,
            subscription_count: self.subscriptions.len(),
            name: self.connect.name.clone(),
            lang: self.connect.lang.clone(),
            version: self.connect.version.clone(),
            mqtt_client: self.mqtt_id().into(),
            tls,
            // On the other ports TLS has no other place.
            is_tls_first: self.is_tls_first && self.kind.entrance() == Entrance::Client,
            grant: self.standing.grant().cloned(),
            end: None,
        }
    }
}

impl Clients {
    /// Takes over what a client has sent in all. Returns whether that has grown.
    #[inline]
    pub(super) fn count_sent(&mut self, socket: SocketId, sent: Traffic) -> bool {
        let before = mem::replace(&mut self.client(socket).sent, sent);
        self.counters.in_msgs += sent.msgs - before.msgs;
        self.counters.in_bytes += sent.bytes - before.bytes;
        sent.msgs > before.msgs
    }

    /// One slice of those that are not closing, in one account or in any, and the number of the next.
    pub fn list_open(
        &self,
        slice: usize,
        account: Option<AccountId>,
        with_certificates: bool,
    ) -> (Vec<ConnectionReport>, Option<usize>) {
        let account_of = |client: &Client| client.standing.grant().map(|grant| grant.account);
        let open = self.slice(slice).filter(|client| !client.link.is_closing());
        let open = open.filter(|client| account.is_none() || account_of(client) == account);
        let reports = open.map(|client| client.report(self.shard.index(), with_certificates));
        (reports.collect(), (places(slice).end < self.slots.len()).then_some(slice + 1))
    }

    pub fn list_closed(&mut self, from: usize) -> (Vec<Arc<ConnectionReport>>, Option<usize>) {
        self.figures.history.slice(from, self.limits.max_closed_clients)
    }

    /// Comes before their subscriptions are withdrawn.
    #[inline]
    pub(super) fn record_departures(&mut self, router: &Router) {
        let (now, kept_max) = (self.wall_clock, self.limits.max_closed_clients);
        let Figures { history, departed, remainders } = &mut self.figures;
        for (socket, reason) in departed.drain(..) {
            let client = self.slots[socket.slot as usize].as_mut();
            let Some(client) = client.filter(|it| it.link.socket == socket) else { continue };
            client.note_activity(now);
            let listed = client.subscriptions.values().filter_map(|&id| router.listed(id));
            let subscriptions = listed.map(|listed| describe(&listed, client.cid));
            let report = client.report(self.shard.index(), false);
            history.add(report, (now, reason.describe()), subscriptions, kept_max);
        }
        while let Some((link, reason)) = self.links.take_departed_leaf() {
            let report = ConnectionReport::of_link(&link, "Leafnode", now);
            if let Some(account) = report.account().filter(|_| reason.starts_with("Slow")) {
                remainders.entry((0, account)).or_default().slow_consumers += 1;
            }
            history.add(report, (now, reason), std::iter::empty(), kept_max);
        }
    }

    pub(super) fn slice(&self, slice: usize) -> impl Iterator<Item = &Client> {
        self.slots.iter().skip(places(slice).start).take(SLOTS_PER_SLICE).flatten()
    }
}

impl Dispatch {
    /// One slice's part of the accounts' figures, and the number of the next. It covers the
    /// clients with those slots, and the tables of the accounts with those ids.
    pub fn census(&self, slice: usize) -> (BTreeMap<usize, AccountFigures>, Option<usize>) {
        let Self { clients, router, .. } = self;
        let mut accounts = BTreeMap::<usize, AccountFigures>::new();
        for client in clients.slice(slice) {
            if let Some(grant) = client.standing.grant() {
                let figures = accounts.entry(grant.account.index()).or_default();
                figures.connections += usize::from(!client.link.is_closing());
                figures.clients += client.flow();
            }
        }
        let own = (slice, AccountId::GLOBAL)..(slice + 1, AccountId::GLOBAL);
        for ((_, account), remainder) in clients.figures.remainders.range(own) {
            let figures = accounts.entry(account.index()).or_default();
            figures.clients += remainder.flow;
            figures.slow_consumers += remainder.slow_consumers;
        }
        let (ids, flows) = (places(slice), clients.links.flows());
        for (id, flows) in ids.clone().zip(flows.iter().skip(ids.start)) {
            accounts.entry(id).or_default().links = *flows;
        }
        for (id, churn) in ids.clone().map_while(|id| Some((id, router.churn(id)?))) {
            let figures = accounts.entry(id).or_default();
            (figures.subscribed, figures.unsubscribed) = (churn.subscribed, churn.unsubscribed);
        }
        let has_more =
            ids.end < clients.slots.len().max(flows.len()) || router.churn(ids.end).is_some();
        (accounts, has_more.then_some(slice + 1))
    }

    /// Describes the clients' subscriptions that `choose` takes, given each with its client's id,
    /// in one slice from the place `from`. Also returns where the next slice starts.
    pub fn list_subscriptions(
        &mut self,
        from: usize,
        mut choose: impl FnMut(&Listed, u64) -> bool,
    ) -> (Vec<SubscriptionReport>, Option<usize>) {
        let (mut chosen, end) = (Vec::new(), self.router.places());
        for place in from..end {
            if place - from == SUBSCRIPTIONS_SEEN_MAX || chosen.len() == SUBSCRIPTIONS_TOLD_MAX {
                return (chosen, Some(place));
            }
            if let Some(listed) = self.router.listed_at(place)
                && let Some(client) = self.clients.get(listed.socket)
                && choose(&listed, client.cid)
            {
                chosen.push(describe(&listed, client.cid));
            }
        }
        (chosen, None)
    }
}

fn places(slice: usize) -> Range<usize> {
    slice * SLOTS_PER_SLICE..(slice + 1) * SLOTS_PER_SLICE
}

fn describe(listed: &Listed, cid: u64) -> SubscriptionReport {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    SubscriptionReport {
        cid,
        account: listed.subscriber.account,
        subject: text(listed.pattern),
        queue: listed.subscriber.queue.as_deref().map(text),
        sid: text(&listed.subscriber.sid),
        delivered: listed.delivered,
        max: listed.max,
    }
}
