//! Stands between the router and a shard's connections while a traced message is routed: it notes
//! who gets the message, and sees that nobody does if it is only to be traced.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use midge_shards::SocketId;

use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::client::Clients;
use crate::client::answers::send_back;
use crate::client::greeting::account_name;
use crate::jetstream::Inlet;
use crate::links::gateway::Way;
use crate::protocol::link::Cue;
use crate::protocol::{Message, Stencil, headers};
use crate::routing::{
    Advert, Consignment, Crowd, Far, Origin, Owner, Passage, Recipients, Router, Subscriber,
    Telling,
};
use crate::subject::{EntryId, bare, is_mapped};
use crate::trace::{self, Import, Kind, Leg, Party, Step, reasons};
use crate::transport::State;

/// What noting one delivery counts as, against the publisher's share of a turn.
const NOTE_WORK: u64 = 512;

/// As in [`Fabric`](crate::switch::Fabric).
#[derive(Clone, Copy)]
pub enum Routing {
    Route,
    Export,
    Feed { allows_trace: bool },
}

pub struct Witness<'a> {
    clients: &'a mut Clients,
    leg: &'a Leg,
    /// Those that match the message, and the one that the subscription at hand has.
    patterns: BTreeMap<EntryId, String>,
    entry: Option<EntryId>,
    /// A leaf is asked once for each of its patterns and queues.
    denied: BTreeSet<SocketId>,
}

impl Clients {
    /// For whatever is routed while the shard has a trail. Returns whether anyone wanted it.
    #[inline(never)]
    pub(in crate::client) fn route_traced(
        &mut self,
        router: &mut Router,
        routing: Routing,
        (origin, passage): (Origin, Option<Passage>),
        account: AccountId,
        message: &Message,
    ) -> bool {
        let mut trail = self.traces.trail.take().expect("the caller has looked");
        let import = match routing {
            Routing::Route | Routing::Export => Import::None,
            Routing::Feed { allows_trace: true } => Import::Open,
            Routing::Feed { allows_trace: false } => Import::Closed,
        };
        let way = is_mapped(message.subject).then(|| self.links.way(message.subject, account));
        let way = way.flatten();
        let job = Job { routing, origin, passage, way, account };
        let wanted = if import != Import::None || trail.is_in(account) {
            let leg = Leg { trace: trail.trace.clone(), import };
            Witness::watch(self, router, &leg, account, message, |router, witness| {
                job.run(router, message, witness)
            })
        } else if trail.trace.is_only {
            false
        } else if message.headers_len == 0 {
            job.run(router, message, self)
        } else {
            // Or another server would publish to the destination in this account.
            let mut room = Vec::new();
            let message = trace::disabled(message, self.limits.max_payload, &mut room);
            job.run(router, &message, self)
        };
        trail.is_wanted |= wanted;
        self.traces.trail = Some(trail);
        wanted
    }

    /// For a message that goes to one link, whatever its interest.
    pub(in crate::client) fn relay_traced(
        &mut self,
        router: &mut Router,
        to: Peer,
        consignment: Consignment,
    ) {
        let trail = self.traces.trail.as_ref().expect("the caller has looked");
        let leg = Leg { trace: trail.trace.clone(), import: Import::None };
        let Consignment { account, message, .. } = consignment;
        Witness::watch(self, router, &leg, account, message, |router, witness| {
            router.consign(to, consignment, witness);
        });
    }
}

/// One routing, to be done with a witness or without.
struct Job<'a> {
    routing: Routing,
    origin: Origin,
    passage: Option<Passage<'a>>,
    /// For a subject that a gateway has mapped.
    way: Option<Way>,
    account: AccountId,
}

impl Job<'_> {
    fn run(self, router: &mut Router, message: &Message, to: &mut impl Recipients) -> bool {
        let Self { routing, origin, passage, way, account } = self;
        match (routing, passage) {
            (Routing::Route, None) if is_mapped(message.subject) => {
                send_back(way, router, origin, account, message, to)
            }
            (Routing::Route, None) => router.publish(origin, account, message, to),
            (Routing::Route, Some(passage)) => router.pass(origin, account, message, passage, to),
            (Routing::Export, _) => router.export(origin, account, message, passage, to),
            (Routing::Feed { .. }, _) => router.feed(origin, account, message, passage, to),
        }
    }
}

impl<'a> Witness<'a> {
    /// What `route` sends to other shards takes the leg with it.
    pub fn watch<T>(
        clients: &'a mut Clients,
        router: &mut Router,
        leg: &'a Leg,
        account: AccountId,
        message: &Message,
        route: impl FnOnce(&mut Router, &mut Self) -> T,
    ) -> T {
        let patterns = router.patterns_matching(account, bare(message.subject));
        router.outbound.leg = Some(leg.clone());
        let result = route(
            router,
            &mut Self { clients, leg, patterns, entry: None, denied: BTreeSet::new() },
        );
        router.outbound.leg = None;
        result
    }

    fn note(&mut self, step: &Step) {
        self.clients.work += NOTE_WORK;
        self.leg.trace.note(step, self.clients.wall_clock);
    }

    fn note_export(&mut self, account: AccountId, message: &Message) {
        if self.leg.import != Import::None {
            let (policy, to) = (self.clients.policy.clone(), text(message.subject));
            self.note(&Step::StreamExport { acc: account_name(&policy, account), to });
        }
    }

    /// `queue` is for a client, and empty for its plain subscriptions.
    fn note_egress(&mut self, to: Party, account: AccountId, queue: &[u8], hop: &str, error: &str) {
        if self.leg.import == Import::Closed {
            return;
        }
        let policy = self.clients.policy.clone();
        let is_abroad = account != self.leg.trace.account;
        let has_account = matches!(to.kind, Kind::Client | Kind::Leaf);
        let acc = if is_abroad && has_account { account_name(&policy, account) } else { "" };
        let entry = self.entry.filter(|_| to.kind == Kind::Client);
        let sub = entry.and_then(|it| self.patterns.get(&it)).cloned().unwrap_or_default().into();
        self.note(&Step::Egress { to, hop, acc, sub, queue: text(queue), error });
    }

    fn deliver_to_client(
        &mut self,
        socket: SocketId,
        to: &Subscriber,
        message: &Message,
        origin: Origin,
    ) -> bool {
        let (is_own, now) =
            (origin == Origin { shard: self.clients.shard, socket }, self.clients.now);
        let client = self.clients.client(socket);
        let party =
            Party { kind: Kind::Client, cid: client.cid, name: client.connect.name.clone() };
        let error = if client.link.state != State::Open {
            reasons::CLOSED
        } else if is_own && !client.connect.echo {
            reasons::NO_ECHO
        // Without its reply subject, so that asking grants no right to answer.
        } else if !client.may_take(to, &Message { reply: b"", ..*message }, is_own, now) {
            reasons::SUBSCRIBER_DENIED
        } else if self.leg.trace.is_only || self.clients.deliver(to, message, origin) {
            ""
        } else if self.clients.client(socket).link.is_closing() {
            reasons::CLOSED
        } else {
            reasons::SLOW
        };
        self.note_egress(party, to.account, to.queue.as_deref().unwrap_or_default(), "", error);
        error.is_empty()
    }

    /// The stream judges a copy, just before it gets the message itself.
    fn ask_verdict(&mut self, inlet: Inlet, message: &Message) {
        let Clients { traces, inbox, shard, .. } = &mut *self.clients;
        let ticket = SocketId { generation: traces.judged.len() as u32, ..SocketId::NONE };
        traces.judged.push(self.leg.clone());
        inbox.add(inlet, Peer { shard: *shard, socket: ticket }, message);
    }
}

impl Recipients for Witness<'_> {
    fn consider(&mut self, entry: EntryId) {
        self.entry = Some(entry);
    }

    fn is_rehearsal(&self) -> bool {
        self.leg.trace.is_only
    }

    fn deliver(&mut self, to: &Subscriber, message: &Message, origin: Origin) -> bool {
        if is_mapped(message.subject) {
            return false;
        }
        self.note_export(to.account, message);
        if let Some(socket) = to.owner.client() {
            return self.deliver_to_client(socket, to, message, origin);
        }
        // The server may publish it again, at any time and in any account.
        let mut room = Vec::new();
        let message = &trace::disabled(message, self.clients.limits.max_payload, &mut room);
        if let Owner::JetStream(inlet) = to.owner
            && let Some(inlet) = inlet.for_verdicts()
            && self.leg.import != Import::Closed
        {
            self.ask_verdict(inlet, message);
        }
        self.leg.trace.is_only || self.clients.deliver(to, message, origin)
    }

    fn deliver_to_all<'a>(
        &mut self,
        _: Crowd,
        _: impl Iterator<Item = Option<&'a Subscriber>>,
        _: &Message,
    ) -> bool {
        false
    }

    fn try_deliver(&mut self, _: &Subscriber, _: &Stencil) -> bool {
        false
    }

    fn spent(&mut self, subscriber: &Subscriber) {
        self.clients.spent(subscriber);
    }

    fn far(&mut self) -> &mut impl Far {
        self
    }
}

impl Far for Witness<'_> {
    fn accepts(
        &mut self,
        link: SocketId,
        account: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
    ) -> bool {
        let accepts = self.clients.accepts(link, account, message, queue);
        if !accepts
            && self.denied.insert(link)
            && let Some((leaf @ Party { kind: Kind::Leaf, .. }, _)) = self.clients.links.party(link)
        {
            let error = if self.has_failed(link) { reasons::CLOSED } else { reasons::LEAF_DENIED };
            self.note_egress(leaf, account, b"", "", error);
        }
        accepts
    }

    fn forward(&mut self, link: SocketId, consignment: Consignment) -> bool {
        let Some((party, can_trace)) = self.clients.links.party(link) else { return false };
        let (Leg { trace, import }, Consignment { account, message, .. }) = (self.leg, consignment);
        self.note_export(account, message);
        let (mut room, mut hop) = (Vec::new(), String::new());
        let max_payload = self.clients.limits.max_payload;
        // In an importer's account the destination would be someone else's subject.
        let (message, remark) = match (import, can_trace) {
            (Import::None, true) => {
                hop = trace.name_hop();
                let named = headers::with(message, trace::HOP, hop.as_bytes(), &mut room);
                // A leaf would close the link for it.
                let is_too_large = party.kind == Kind::Leaf && named.body.len() > max_payload;
                (Some(if is_too_large { *message } else { named }), "")
            }
            (Import::None, false) if trace.is_only => (None, reasons::WITHHELD),
            (Import::None, false) => (Some(*message), reasons::UNTRACED),
            _ if trace.is_only => (None, reasons::IMPORTED),
            _ => (Some(trace::disabled(message, max_payload, &mut room)), reasons::IMPORTED),
        };
        let forward = |message| self.clients.forward(link, Consignment { message, ..consignment });
        let has_gone = message.as_ref().is_none_or(forward);
        let (hop, error) = if has_gone { (&hop[..], remark) } else { ("", reasons::CLOSED) };
        self.note_egress(party, account, b"", hop, error);
        has_gone
    }

    fn has_failed(&mut self, link: SocketId) -> bool {
        self.clients.has_failed(link)
    }

    fn carries(&mut self, link: SocketId, account: AccountId) -> bool {
        self.clients.carries(link, account)
    }

    fn advertise(&mut self, link: SocketId, advert: Advert) {
        self.clients.advertise(link, advert);
    }

    fn mark(&mut self, link: SocketId, telling: Telling) {
        self.clients.mark(link, telling);
    }

    fn cue(&mut self, link: SocketId, cue: Cue<Peer>) {
        self.clients.cue(link, cue);
    }

    fn has_room(&mut self, link: SocketId) -> bool {
        self.clients.has_room(link)
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
