//! Gives a shard's JetStream its turn, and its way to the router.

use std::mem;
use std::sync::Arc;

use midge_shards::{Instant, ShardId, SocketId};
use midge_storage::Time;

use super::allowance::{Allowance, SHORT};
use super::watches::Watches;
use crate::accounts::AccountId;
use crate::auth::exchange::{Peer, Policy, Request};
use crate::client::{Dispatch, Errand};
use crate::jetstream::report::{Query, Report};
use crate::jetstream::{
    ANSWERER, Clock, Host, Inbox, Inlet, JetStream, Memo, Neighbour, REQUESTER, Tap, Verdict, Want,
    Watch,
};
use crate::links::route;
use crate::protocol::Message;
use crate::routing::{Origin, Owner, Subscriber, SubscriptionId};
use crate::subject::{Pattern, is_word};

pub struct Streams {
    pub jetstream: JetStream,
    policy: Arc<Policy>,
    /// Changes places with the clients' inbox, which fills again while this one is read.
    inbox: Inbox,
    watches: Watches,
    /// The shard whose credit the last turn found used up.
    awaited: Option<ShardId>,
    allowance: Allowance,
}

struct Hosting<'a> {
    dispatch: &'a mut Dispatch,
    policy: &'a Policy,
    watches: &'a mut Watches,
    /// For deliveries. It is zero without credit.
    allowed: u64,
    work_before: u64,
    /// Kept apart from the holds that deliveries cause, which end the turn's deliveries.
    holds: Vec<(Origin, usize)>,
}

impl Streams {
    pub fn new(jetstream: JetStream, policy: Arc<Policy>) -> Self {
        let (inbox, watches) = Default::default();
        Self { jetstream, policy, inbox, watches, awaited: None, allowance: Allowance::NEW }
    }

    /// The dispatch has adopted it already.
    pub fn adopt_policy(&mut self, policy: Arc<Policy>, dispatch: &mut Dispatch) {
        let before = mem::replace(&mut self.policy, policy);
        self.watches.follow_imports(&before.accounts, &self.policy.accounts, dispatch);
    }

    /// Comes before the clients can spend the credit that has returned.
    pub fn claim_credit(&mut self, dispatch: &Dispatch) {
        if self.has_credit(dispatch) {
            self.awaited = None;
        }
    }

    pub fn turn(&mut self, dispatch: &mut Dispatch) {
        self.watches.signal(dispatch);
        mem::swap(&mut self.inbox, &mut dispatch.clients.inbox);
        let (clock, work_before) = (clock(dispatch), dispatch.clients.work);
        dispatch.router.outbound.overdrawn = None;
        let allowed = self.allowance.begin(dispatch.clients.counters.out_bytes, clock.now);
        let mut host = Hosting {
            dispatch,
            policy: &self.policy,
            watches: &mut self.watches,
            allowed: if self.awaited.is_none() { allowed } else { 0 },
            work_before,
            holds: Vec::new(),
        };
        self.jetstream.turn(clock, &self.policy, &mut self.inbox, &mut host);
        let Hosting { holds, .. } = host;
        dispatch.clients.holds.extend(holds);
        self.allowance.end(dispatch.clients.counters.out_bytes);
        dispatch.end_judged_traces();
        self.awaited = dispatch.router.outbound.overdrawn.or(self.awaited);
    }

    pub fn report(&mut self, query: &Query, dispatch: &mut Dispatch) -> Report {
        let (clock, work_before) = (clock(dispatch), dispatch.clients.work);
        let (watches, holds) = (&mut self.watches, Vec::new());
        let mut host =
            Hosting { dispatch, policy: &self.policy, watches, allowed: 0, work_before, holds };
        self.jetstream.report(clock, &self.policy, query, &mut host)
    }

    pub fn deadline(&self, dispatch: &Dispatch) -> Instant {
        if dispatch.clients.inbox.is_empty() && dispatch.router.watchlist.alerted.is_empty() {
            self.jetstream.deadline(self.has_credit(dispatch))
        } else {
            Instant::ZERO
        }
    }

    fn has_credit(&self, dispatch: &Dispatch) -> bool {
        self.awaited.is_none_or(|shard| !dispatch.router.outbound.port.is_overdrawn(shard))
    }
}

fn clock(Dispatch { clients, .. }: &Dispatch) -> Clock {
    Clock { now: clients.now, time: Time(clients.wall_clock.as_nanosecond() as i64) }
}

impl Hosting<'_> {
    fn origin(&self, socket: SocketId) -> Origin {
        Origin { shard: self.shard(), socket }
    }

    /// For what is owed whatever it comes to, and must not use up the deliveries' share.
    #[inline]
    fn uncounted(&mut self, publish: impl FnOnce(&mut Dispatch) -> bool) -> bool {
        let before = self.dispatch.clients.work;
        let wanted = publish(self.dispatch);
        self.work_before += self.dispatch.clients.work - before;
        wanted
    }

    /// The API has checked what patterns are made of, but they also come from the store and from peers.
    fn tap(&mut self, account: AccountId, pattern: &[u8], queue: Option<&[u8]>, to: Inlet) -> Tap {
        let Some(pattern) = Pattern::parse(pattern).filter(|_| is_word(pattern)) else {
            tracing::error!("JetStream cannot listen on \"{}\"", pattern.escape_ascii());
            return Tap::DEAF;
        };
        let (owner, sid, queue) = (Owner::JetStream(to), Default::default(), queue.map(Into::into));
        let subscriber = Subscriber { owner, sid, account, queue, is_filtered: false };
        Tap(self.dispatch.router.subscribe(subscriber, pattern).0)
    }
}

impl Host for Hosting<'_> {
    fn shard(&self) -> ShardId {
        self.dispatch.router.outbound.port.id()
    }

    fn server_name(&self) -> &str {
        &self.dispatch.clients.identity.name
    }

    fn server_id(&self) -> &str {
        &self.dispatch.clients.identity.id
    }

    fn shard_count(&self) -> usize {
        self.dispatch.router.outbound.port.peer_ids().count() + 1
    }

    fn subscribe(&mut self, account: AccountId, pattern: &[u8], to: Inlet) -> Tap {
        self.tap(account, pattern, None, to)
    }

    fn subscribe_in_queue(
        &mut self,
        account: AccountId,
        pattern: &[u8],
        queue: &[u8],
        to: Inlet,
    ) -> Tap {
        self.tap(account, pattern, Some(queue), to)
    }

    fn unsubscribe(&mut self, tap: Tap) {
        if tap != Tap::DEAF {
            self.dispatch.router.unsubscribe(SubscriptionId(tap.0));
        }
    }

    fn publish(&mut self, account: AccountId, message: &Message) -> bool {
        let origin = self.origin(ANSWERER);
        self.uncounted(|dispatch| dispatch.publish_answer(origin, account, message))
    }

    fn deliver(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool {
        self.dispatch.publish_answer(self.origin(from.as_socket(true)), account, message)
    }

    fn announce(&mut self, account: AccountId, message: &Message) -> bool {
        self.uncounted(|dispatch| dispatch.publish(dispatch.own_origin(), account, message))
    }

    fn push(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool {
        self.dispatch.publish(self.origin(from.as_socket(false)), account, message)
    }

    fn carry(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool {
        let origin = self.origin(from.as_socket(false));
        self.uncounted(|dispatch| dispatch.publish(origin, account, message))
    }

    fn request(&mut self, account: AccountId, message: &Message) -> bool {
        let origin = self.origin(REQUESTER);
        self.uncounted(|dispatch| dispatch.map_and_publish(origin, account, message))
    }

    fn has_room(&mut self) -> bool {
        let Dispatch { clients, router, .. } = &*self.dispatch;
        let allowed = self.allowed.min(router.outbound.overdrawn.map_or(u64::MAX, |_| SHORT));
        let is_held =
            clients.holds.last().is_some_and(|(held, _)| Inlet::of(held.socket).is_some());
        !is_held && clients.work - self.work_before < allowed
    }

    fn has_interest(&mut self, account: AccountId, subject: &[u8], want: Want) -> bool {
        self.dispatch.is_wanted(account, subject, want)
    }

    fn watch(&mut self, account: AccountId, subject: &[u8], to: Inlet) -> Watch {
        self.watches.add(account, subject, to, self.dispatch)
    }

    fn unwatch(&mut self, watch: Watch) {
        self.watches.remove(watch, self.dispatch);
    }

    fn hold(&mut self, publisher: Peer, bytes: usize) {
        if self.holds.last().is_none_or(|(last, _)| *last != publisher) {
            self.holds.push((publisher, bytes));
        }
    }

    fn release(&mut self, publisher: Peer) {
        self.holds.retain(|(held, _)| *held != publisher);
        self.dispatch.clients.releases.push(publisher);
    }

    fn send(&mut self, shard: ShardId, memo: Memo) {
        self.dispatch.send_memo(shard, memo);
    }

    fn note_verdict(&mut self, ticket: u32, verdict: Verdict) {
        self.dispatch.note_verdict(ticket, verdict);
    }

    fn load_account(&mut self, name: &str) {
        self.dispatch.clients.errands.push(Errand::Authority(Request::Load(name.into())));
    }

    fn neighbours(&self) -> Vec<Neighbour> {
        let neighbours = self.dispatch.clients.links.view().mesh.neighbours.iter();
        let describe = |it: &route::Neighbour| Neighbour {
            name: it.name.clone(),
            is_peer: it.shares_jetstream,
            is_stranger: it.has_own_jetstream,
        };
        neighbours.map(describe).collect()
    }

    fn lacks_jetstream(&self, publisher: Peer) -> bool {
        let Policy { accounts, options, .. } = self.policy;
        let Some(system) = accounts.system().and_then(|id| accounts.name_of(id)) else {
            return false;
        };
        let mut neighbours = self.dispatch.clients.links.view().mesh.neighbours.iter();
        let sender = neighbours.find(|it| it.connections.for_account(system) == Some(publisher));
        // A route also carries what came in by a gateway.
        options.links.gateway.is_none()
            && sender.is_some_and(|it| !it.shares_jetstream && !it.has_own_jetstream)
    }

    fn shun(&mut self, boots: &[u64]) {
        self.dispatch.clients.links.shun(boots);
    }

    fn awaited(&self) -> Option<String> {
        let (view, options) = (self.dispatch.clients.links.view(), &self.policy.options.links);
        if options.cluster.is_some() && view.mesh.cluster.is_empty() {
            return Some("its routes".into());
        }
        let remotes = options.gateway.iter().flat_map(|it| &it.remotes);
        let mut others = remotes.filter(|it| !it.urls.is_empty() && it.name != view.mesh.cluster);
        let gateway = others.find(|remote| !view.gateways.is_linked_to(&remote.name));
        let route = view.mesh.unreached.first().map(|url| format!("the route {url}"));
        route.or(gateway.map(|remote| format!("the gateway {:?}", remote.name)))
    }

    fn stranded(&self) -> &[u64] {
        &self.dispatch.clients.links.view().leaves.stranded
    }

    fn is_apart_from_hub(&self) -> bool {
        self.dispatch.clients.links.view().leaves.is_apart_from_hub
    }
}
