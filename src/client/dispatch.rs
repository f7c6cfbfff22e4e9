//! Joins a shard's clients to its router, by way of the switch where accounts meet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use midge_shards::mesh::Port;
use midge_shards::{Instant, ShardId, SocketId};

use super::Clients;
use super::traced::Routing;
use crate::accounts::{AccountId, Accounts, Fabric, Mapped, Served, Switch};
use crate::auth::exchange::{Letter, Listen, Policy};
use crate::identity::Identity;
use crate::jetstream::{self, Memo, Want};
use crate::protocol::{ClientInfo, Message, headers};
use crate::routing::{Crossing, Origin, Owner, Passage, Role, Router, Subscriber, SubscriptionId};
use crate::subject::{Pattern, is_mapped, is_rafts_own};
use crate::system;
use crate::trace::Trail;

pub struct Dispatch {
    pub clients: Clients,
    pub router: Router,
    pub(super) switch: Switch,
    /// The policy's, held apart so that it can be read while the clients change.
    accounts: Arc<Accounts>,
    /// What we subscribe to for the authority.
    listens: BTreeMap<Listen, SubscriptionId>,
    pub random: fastrand::Rng,
    /// For a subject that a mapping has changed.
    pub(super) subject_room: Vec<u8>,
    /// The last subject that the client being served was allowed to publish to.
    pub(super) permitted_subject: Vec<u8>,
}

/// The router, as the switch sees it on behalf of one publisher.
struct Wiring<'a> {
    clients: &'a mut Clients,
    router: &'a mut Router,
    origin: Origin,
    /// For a message that came by a link.
    passage: Option<Passage<'a>>,
}

impl Dispatch {
    /// `seed` must be secret: reply subjects are made from it.
    pub fn new(
        port: Port<Crossing>,
        policy: Arc<Policy>,
        identity: Arc<Identity>,
        seed: [u8; 40],
    ) -> Self {
        let (public, secret) = seed.split_first_chunk().expect("it is longer than that");
        let mut random = fastrand::Rng::with_seed(u64::from_le_bytes(*public));
        let mut dispatch = Self {
            clients: Clients::new(port.id(), policy.clone(), identity, random.fork().u64(..)),
            router: Router::new(port, policy.options.match_cache, random.u64(..)),
            switch: Switch::new(secret.try_into().expect("that leaves 32")),
            accounts: policy.accounts.clone(),
            listens: BTreeMap::new(),
            random,
            subject_room: Vec::new(),
            permitted_subject: Vec::new(),
        };
        dispatch.adopt_policy(policy);
        dispatch
    }

    pub fn adopt_policy(&mut self, policy: Arc<Policy>) {
        self.router.adopt_accounts(policy.accounts.clone());
        self.accounts = policy.accounts.clone();
        if self.clients.shard.index() == 0 && !self.listens.keys().eq(&policy.listens) {
            let wanted = BTreeSet::from_iter(&policy.listens);
            let gone = self.listens.extract_if(.., |to, _| !wanted.contains(to));
            gone.for_each(|(_, id)| self.router.unsubscribe(id));
            for to in &policy.listens {
                if !self.listens.contains_key(to) {
                    let subscriber = Subscriber {
                        owner: Owner::Authority,
                        sid: Default::default(),
                        account: to.account,
                        queue: to.queue.map(|name| name.as_bytes().into()),
                        is_filtered: false,
                    };
                    let pattern = Pattern::parse(to.pattern.as_bytes());
                    let id = pattern.map(|pattern| self.router.subscribe(subscriber, pattern));
                    self.listens.extend(id.map(|id| (to.clone(), id)));
                }
            }
        }
        self.clients.links.adopt_policy(policy.clone());
        self.clients.adopt_policy(policy);
    }

    /// Whether a publish in `account` needs nothing but the router.
    pub(super) fn is_plain(&self, account: AccountId) -> bool {
        self.accounts.get(account).is_none_or(|account| account.is_plain())
    }

    pub(super) fn map<'a>(
        &mut self,
        account: AccountId,
        subject: &'a [u8],
        room: &'a mut Vec<u8>,
    ) -> Mapped<'a> {
        let Some(account) = self.accounts.get(account) else { return Mapped::To(subject) };
        let mapped = self.switch.map(account, subject, room);
        if let (Some(trail), Mapped::To(to)) = (&self.clients.traces.trail, &mapped) {
            trail.note_mapping(subject, to);
        }
        mapped
    }

    /// Publishes with all that the account's exports and imports bring about.
    #[inline]
    pub fn publish(&mut self, origin: Origin, account: AccountId, message: &Message) -> bool {
        let mut wiring = Wiring::new(&mut self.clients, &mut self.router, origin);
        let wanted = self.switch.publish(&self.accounts, account, message, &mut wiring);
        self.pass_replies();
        wanted
    }

    /// The same, after the account's mappings.
    pub fn map_and_publish(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
    ) -> bool {
        match self.map(account, message.subject, &mut Vec::new()) {
            Mapped::To(subject) => self.publish(origin, account, &Message { subject, ..*message }),
            _ => false,
        }
    }

    /// Publishes to a subject that someone named who may have no right to publish there.
    #[inline]
    pub fn publish_answer(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
    ) -> bool {
        if is_rafts_own(message.subject) {
            return false;
        }
        let mut wiring = Wiring::new(&mut self.clients, &mut self.router, origin);
        let wanted = self.switch.spread(&self.accounts, account, message, &mut wiring);
        self.pass_replies();
        wanted
    }

    /// Publishes a message that came by one of this shard's links. Mappings and services are for the
    /// first server that it meets in each cluster, which this is if it came by a leaf link.
    #[inline]
    pub fn pass(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        passage: Passage,
    ) {
        let is_entering = matches!(passage.role, Role::Hub | Role::Spoke);
        if is_entering
            && (!self.is_plain(account) || message.subject.starts_with(jetstream::API_PREFIX))
        {
            return self.enter(origin, account, message, passage);
        }
        let mut wiring = Wiring::new(&mut self.clients, &mut self.router, origin);
        wiring.passage = Some(passage);
        self.switch.spread(&self.accounts, account, message, &mut wiring);
        self.pass_replies();
    }

    #[inline(never)]
    fn enter(&mut self, origin: Origin, account: AccountId, message: &Message, passage: Passage) {
        let mut room = std::mem::take(&mut self.subject_room);
        if let Mapped::To(subject) = self.map(account, message.subject, &mut room) {
            // The sender chose its queue groups by a subject that they may not have.
            let for_any_group = Passage { queues: Passage::EVERY_QUEUE, ..passage };
            let is_renamed = subject != message.subject && passage.queues.is_empty();
            let message = &Message { subject, ..*message };
            let mut wiring = Wiring::new(&mut self.clients, &mut self.router, origin);
            wiring.passage = Some(if is_renamed { for_any_group } else { passage });
            self.switch.spread(&self.accounts, account, message, &mut wiring);
            // A hub sends its message to each spoke of a cluster, so they must not pass it on.
            let is_spoke = passage.role == Role::Spoke;
            wiring.passage =
                is_spoke.then_some(Passage { origin: Passage::ANYWHERE, ..for_any_group });
            self.switch.call(&self.accounts, account, message, &mut wiring);
            self.pass_replies();
        }
        self.subject_room = room;
    }

    /// Publishes for the server itself.
    pub fn post(&mut self, letter: &Letter) {
        self.publish(self.own_origin(), letter.account, &letter.message());
    }

    /// The same, on a subject that a requester has named.
    pub fn post_reply(&mut self, letter: &Letter) {
        let origin = Origin { socket: jetstream::ANSWERER, ..self.own_origin() };
        self.publish_answer(origin, letter.account, &letter.message());
    }

    /// Whether a publish would find such a subscription, in `account` or through its imports and
    /// exports.
    pub fn is_wanted(&mut self, account: AccountId, subject: &[u8], want: Want) -> bool {
        if self.router.has_interest(account, subject, want) {
            return true;
        }
        let Some(home) = self.accounts.get(account) else { return false };
        let mut imported = self.switch.imported_as(home, subject).into_iter();
        imported.any(|(importer, subject)| self.router.would_feed(importer, &subject, want))
            || !matches!(want, Want::Queue(_)) && self.switch.calls_a_service(home, subject)
    }

    /// The accounts that import `subject` as a stream, each with its name for it.
    pub fn imported_as(&mut self, account: AccountId, subject: &[u8]) -> Vec<(AccountId, Vec<u8>)> {
        let home = self.accounts.get(account);
        home.map(|home| self.switch.imported_as(home, subject)).unwrap_or_default()
    }

    pub fn send_memo(&mut self, shard: ShardId, memo: Memo) {
        let origin = self.own_origin();
        Wiring::new(&mut self.clients, &mut self.router, origin).send(shard, memo);
    }

    /// Takes the replies that routing has just met back across their service imports.
    #[inline(always)]
    pub fn pass_replies(&mut self) {
        // One at a time, since in a chain of imports each brings the next.
        while !self.clients.replies.is_empty() {
            self.pass_reply();
        }
    }

    #[inline(never)]
    fn pass_reply(&mut self) {
        let (origin, letter) = self.clients.replies.remove(0);
        // A reply's trace ends at the border.
        let trail = self.clients.traces.trail.take();
        let mut wiring = Wiring::new(&mut self.clients, &mut self.router, origin);
        self.switch.reply(&self.accounts, letter.account, &letter.message(), &mut wiring);
        self.clients.traces.trail = trail;
    }

    pub fn handle_timeouts(&mut self) {
        self.clients.handle_timeouts();
        if self.switch.deadline() <= self.clients.now {
            let origin = self.own_origin();
            let mut wiring = Wiring::new(&mut self.clients, &mut self.router, origin);
            self.switch.handle_timeout(&self.accounts, &mut wiring);
            self.pass_replies();
        }
    }

    pub fn deadline(&self) -> Instant {
        let links = self.clients.links.deadline(&self.router);
        self.clients.deadline().min(self.switch.deadline()).min(links)
    }

    pub fn own_origin(&self) -> Origin {
        Origin { shard: self.clients.shard, socket: SocketId::NONE }
    }
}

impl<'a> Wiring<'a> {
    #[inline(always)]
    fn new(clients: &'a mut Clients, router: &'a mut Router, origin: Origin) -> Self {
        Self { clients, router, origin, passage: None }
    }

    fn route_traced(&mut self, routing: Routing, account: AccountId, message: &Message) -> bool {
        let from = (self.origin, self.passage);
        self.clients.route_traced(self.router, routing, from, account, message)
    }

    #[inline(never)]
    fn publish(&mut self, account: AccountId, message: &Message) -> bool {
        if self.trail().is_some() {
            return self.route_traced(Routing::Route, account, message);
        }
        match self.passage {
            None => self.router.publish(self.origin, account, message, self.clients),
            Some(passage) => self.router.pass(self.origin, account, message, passage, self.clients),
        }
    }

    /// It is taken here, with no subscription, so that an account costs nothing until it calls.
    #[inline(never)]
    fn call(
        &mut self,
        account: AccountId,
        message: &Message,
        caller: Option<&ClientInfo>,
    ) -> Served {
        if !jetstream::may_call(self.origin.socket, message.subject)
            || !jetstream::is_call(message.subject)
        {
            return Served::No;
        }
        if let Some(trail) = self.trail().filter(|trail| trail.trace.is_only) {
            trail.is_wanted = true;
            return Served::Here;
        }
        let Some(settings) = &self.clients.policy.options.jetstream else {
            return self.find_deputy(account).map_or(Served::No, Served::Elsewhere);
        };
        if !settings.cluster.is_on && jetstream::is_for_cluster(message.subject) {
            return Served::No;
        }
        let client = caller.cloned().or_else(|| {
            // An auditor may listen from another account.
            let is_linked =
                self.clients.policy.accounts.get(account).is_some_and(|it| !it.is_plain());
            let may_be_audited = is_linked || self.has_interest(account, jetstream::AUDIT_SUBJECT);
            (may_be_audited || jetstream::names_its_client(message.subject))
                .then(|| self.publisher(true))
        });
        self.show_call(account, message);
        let (shard, memo) = Memo::call(account, message, client);
        self.send(shard, memo);
        Served::Here
    }

    /// Every account may ask all servers about itself.
    #[inline(never)]
    fn ask_about_own(&self, account: AccountId, subject: &[u8]) -> Option<Served> {
        let accounts = &self.clients.policy.accounts;
        let may_ask = jetstream::may_call(self.origin.socket, subject);
        let system = accounts.system().filter(|&system| may_ask && system != account)?;
        let subject = system::about_own_account(subject, &accounts.get(account)?.name)?;
        Some(Served::Everywhere(system, subject.into()))
    }

    /// Shows a call to this server's clients in the system account, where nats-server serves it.
    fn show_call(&mut self, account: AccountId, call: &Message) {
        let Policy { accounts, options, .. } = &*self.clients.policy;
        let Some(system) = accounts.system().filter(|&system| system != account) else { return };
        // The copy would reach leaves too, and a server there could take it for a call.
        let leaves = &options.links.leaves;
        if leaves.port.is_some()
            || !leaves.remotes.is_empty()
            || !self.router.would_feed(system, call.subject, Want::Any)
        {
            return;
        }
        let acc = accounts.name_of(account).unwrap_or_default().into();
        let caller = ClientInfo { acc, ..self.publisher(false) };
        let (caller, mut room) =
            (serde_json::to_vec(&caller).expect("it is plain data"), Vec::new());
        let copy = Message { reply: b"", ..*call };
        let copy = headers::with(&copy, headers::REQUEST_INFO, &caller, &mut room);
        // None of the server's own subscriptions takes what comes from there.
        let origin = Origin { socket: jetstream::ANSWERER, ..self.origin };
        self.router.feed(origin, system, &copy, None, self.clients);
    }

    /// A server without JetStream passes calls on to those of its cluster that have it.
    fn find_deputy(&mut self, account: AccountId) -> Option<AccountId> {
        let system = self.clients.policy.accounts.system().filter(|&system| system != account)?;
        self.router.has_interest(system, jetstream::ALL_CALLS, Want::Plain).then_some(system)
    }

    fn send(&mut self, shard: ShardId, memo: Memo) {
        if shard == self.clients.shard {
            self.clients.inbox.memos.push(memo);
        } else {
            self.router.outbound.send_memo(shard, memo);
        }
    }
}

impl Fabric for Wiring<'_> {
    #[inline(always)]
    fn route(&mut self, account: AccountId, message: &Message) -> bool {
        self.clients.work += message.frame_len_max(b"") as u64;
        if is_mapped(message.subject) && self.passage.is_none() {
            return self.clients.send_back(self.router, self.origin, account, message);
        }
        !self.router.is_silent(account) && self.publish(account, message)
    }

    fn export(&mut self, account: AccountId, message: &Message) -> bool {
        self.clients.work += message.frame_len_max(b"") as u64;
        if self.trail().is_some() {
            return self.route_traced(Routing::Export, account, message);
        }
        self.router.export(self.origin, account, message, self.passage, self.clients)
    }

    fn feed(&mut self, importer: AccountId, message: &Message, allows_trace: bool) -> bool {
        self.clients.work += message.frame_len_max(b"") as u64;
        if self.trail().is_some() {
            return self.route_traced(Routing::Feed { allows_trace }, importer, message);
        }
        self.router.feed(self.origin, importer, message, self.passage, self.clients)
    }

    #[inline(always)]
    fn serve(
        &mut self,
        account: AccountId,
        request: &Message,
        caller: Option<&ClientInfo>,
    ) -> Served {
        match request.subject.starts_with(jetstream::API_PREFIX) {
            true => self.call(account, request, caller),
            false if request.subject.starts_with(system::REQUEST_PREFIX) => {
                self.ask_about_own(account, request.subject).unwrap_or(Served::No)
            }
            false => Served::No,
        }
    }

    fn is_silent(&self, account: AccountId) -> bool {
        self.router.is_silent(account)
    }

    fn has_interest(&mut self, account: AccountId, subject: &[u8]) -> bool {
        self.router.has_interest(account, subject, Want::Any)
    }

    fn listen(&mut self, account: AccountId, pattern: &[u8]) {
        self.router
            .listen(Owner::Switch, account, pattern)
            .expect("the switch makes valid patterns");
    }

    fn publisher(&self, detailed: bool) -> ClientInfo {
        let Clients { slots, shard, policy, identity, .. } = &*self.clients;
        let client = slots.get(self.origin.socket.slot as usize).and_then(Option::as_ref);
        match client.filter(|_| self.origin.shard == *shard) {
            Some(client) if detailed => {
                ClientInfo { server: identity.name.clone(), ..client.describe(policy) }
            }
            Some(client) => client.outline(policy),
            None if self.origin.shard == *shard => {
                self.clients.links.describe(self.origin.socket, detailed)
            }
            None => ClientInfo::default(),
        }
    }

    fn as_server(&mut self, work: impl FnOnce(&mut Self)) {
        let server = Origin { shard: self.clients.shard, socket: SocketId::NONE };
        let publisher = std::mem::replace(&mut self.origin, server);
        let (passage, trail) = (self.passage.take(), self.clients.traces.trail.take());
        work(self);
        (self.origin, self.passage, self.clients.traces.trail) = (publisher, passage, trail);
    }

    #[inline(always)]
    fn trail(&mut self) -> Option<&mut Trail> {
        self.clients.traces.trail.as_deref_mut()
    }

    fn now(&self) -> Instant {
        self.clients.now
    }

    fn wall_clock(&self) -> Timestamp {
        self.clients.wall_clock
    }
}
