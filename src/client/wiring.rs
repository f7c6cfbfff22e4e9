//! Carries out what the switch decides, and takes the calls that the server answers itself.

use jiff::Timestamp;
use midge_shards::{Instant, ShardId, SocketId};

use super::Clients;
use super::traced::Routing;
use crate::accounts::AccountId;
use crate::auth::exchange::Policy;
use crate::jetstream::{self, Memo, Want};
use crate::protocol::{ClientInfo, Message, headers};
use crate::routing::{Origin, Owner, Passage, Router};
use crate::subject::is_mapped;
use crate::switch::{Fabric, Served};
use crate::system;
use crate::trace::Trail;

/// The router, as the switch sees it on behalf of one publisher.
pub(super) struct Wiring<'a> {
    clients: &'a mut Clients,
    router: &'a mut Router,
    origin: Origin,
    /// For a message that came by a link.
    pub passage: Option<Passage<'a>>,
}

impl<'a> Wiring<'a> {
    #[inline(always)]
    pub fn new(clients: &'a mut Clients, router: &'a mut Router, origin: Origin) -> Self {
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

    pub fn send(&mut self, shard: ShardId, memo: Memo) {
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
