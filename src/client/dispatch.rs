//! Joins a shard's clients to its router, by way of the switch where accounts meet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use midge_shards::mesh::Port;
use midge_shards::{Instant, ShardId, SocketId};

use super::Clients;
use super::wiring::Wiring;
use crate::accounts::{AccountId, Accounts, Mapped};
use crate::auth::exchange::{Letter, Listen, Policy};
use crate::identity::Identity;
use crate::jetstream::{self, Memo, Want};
use crate::protocol::Message;
use crate::routing::{Crossing, Origin, Owner, Passage, Role, Router, Subscriber, SubscriptionId};
use crate::subject::{Pattern, is_rafts_own};
use crate::switch::Switch;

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
        self.router.set_lane_bulk(policy.options.links.cluster.as_ref().and_then(|it| it.lanes));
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
