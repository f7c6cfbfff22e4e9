//! What each kind of link does with a connection, and what it is given to do it with.

use std::borrow::Cow;
use std::sync::Arc;

use midge_shards::Instant;

use super::exchange::{Memo, Order, View};
use super::report::LinkReport;
use super::wire::Wire;
use crate::access::spec::ConnectionType;
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Door, Grant, Letter, Login, Peer, Policy};
use crate::identity::Identity;
use crate::protocol::link::{Cue, Frame, InterestLine};
use crate::protocol::{Credentials, Message};
use crate::routing::{Advert, Consignment, Passage, Profile, Router, Telling};
use crate::transport::tls::TlsOptions;

/// What a shard knows of the server around it.
pub struct World {
    pub now: Instant,
    pub wall_clock: jiff::Timestamp,
    pub policy: Arc<Policy>,
    pub identity: Arc<Identity>,
    pub view: View,
    pub random: fastrand::Rng,
    /// For the topology. Those from one shard arrive in order.
    pub memos: Vec<Memo>,
    /// From one link to another, on any shard.
    pub orders: Vec<(Peer, Order)>,
    /// For the server to publish.
    pub letters: Vec<Letter>,
    /// See [`Host::shun`](crate::jetstream::Host::shun).
    pub shunned: Vec<u64>,
}

impl World {
    /// A leaf that has no cluster stands for one, so that nothing it sends comes back.
    pub fn cluster(&self) -> &str {
        let options = &self.policy.options;
        match options.links.cluster_name.as_deref().unwrap_or(&self.view.mesh.cluster) {
            "" if options.links.leaves.remotes.is_empty() => "",
            "" => options.server_name.as_deref().unwrap_or_default(),
            name => name,
        }
    }
}

/// For the calls that routing makes, which cannot have the router.
pub struct Outlet<'a> {
    pub wire: Wire<'a>,
    pub world: &'a mut World,
}

pub struct Context<'a> {
    pub wire: Wire<'a>,
    pub world: &'a mut World,
    pub router: &'a mut Router,
}

/// A message that a link lets in.
pub struct Inbound<'a> {
    pub account: AccountId,
    pub message: Message<'a>,
    pub course: Course<'a>,
}

#[derive(Clone, Copy)]
pub enum Course<'a> {
    /// Through the account's mappings and imports, as far as its passage allows.
    Publish(Passage<'a>),
    /// To one link and nowhere else, with these queues.
    Relay(Peer, &'a [u8]),
    /// As if it had been published here: to every queue group, and every kind of link.
    Afresh,
}

/// Why a link ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// As the log gives it after "connection closed", such as `Duplicate Route`.
    pub reason: &'static str,
    /// Logged as an error.
    pub cause: Option<Cow<'static, str>>,
    /// Sent to the peer in an `-ERR`.
    pub told: Option<Cow<'static, str>>,
}

impl Fault {
    /// One that is neither logged as an error nor told to the peer.
    pub fn new(reason: &'static str) -> Self {
        Self { reason, cause: None, told: None }
    }

    pub fn because(self, cause: impl Into<Cow<'static, str>>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub fn telling(self, text: impl Into<Cow<'static, str>>) -> Self {
        Self { told: Some(text.into()), ..self }
    }

    /// One whose cause both ends log.
    pub fn shared(reason: &'static str, text: impl Into<Cow<'static, str>>) -> Self {
        let text = text.into();
        Self::new(reason).because(text.clone()).telling(text)
    }

    pub fn violation(text: impl Into<Cow<'static, str>>) -> Self {
        Self::shared("Protocol Violation", text)
    }

    pub fn late_login() -> Self {
        Self::shared("Authentication Timeout", "Authentication Timeout")
    }

    /// For a route or a gateway. The authority has logged the cause.
    pub fn denied(denial: Denial) -> Self {
        match denial {
            Denial::TimedOut => Self { cause: None, ..Self::late_login() },
            _ => Self::new("Authentication Failure").telling("Authorization Violation"),
        }
    }
}

pub type Outcome<T = ()> = Result<T, Fault>;

/// One kind of link. An error closes the connection. A PING is answered before it gets here.
pub trait Party {
    /// The connection is made, and nothing has been sent or read.
    fn open(&mut self, cx: &mut Context) -> Outcome;
    /// A TLS handshake that the wire was asked for has ended well.
    fn secured(&mut self, cx: &mut Context) -> Outcome;
    /// More has come of the answer to [`Wire::request`].
    fn head(&mut self, _cx: &mut Context) -> Outcome {
        Ok(())
    }
    /// The time that the wire's alarm was set to has come.
    fn alarm(&mut self, cx: &mut Context) -> Outcome;
    fn info(&mut self, json: &[u8], cx: &mut Context) -> Outcome;
    fn connect(&mut self, json: &[u8], cx: &mut Context) -> Outcome;
    fn pong(&mut self, cx: &mut Context) -> Outcome;
    /// An `-ERR`, without its quotes.
    fn complaint(&mut self, text: &[u8], cx: &mut Context) -> Outcome;
    /// The authority's answer to the wire's login, or a later change to it.
    fn verdict(&mut self, verdict: Result<Arc<Grant>, Denial>, cx: &mut Context) -> Outcome;
    /// The policy, the identity or the view has changed.
    fn follow(&mut self, cx: &mut Context) -> Outcome;
    /// The last chance to send anything, whoever closes it.
    fn closing(&mut self, _wire: &mut Wire) {}
    /// Comes once, whoever closed it. The link has left the router, and the authority is told.
    fn closed(&mut self, fault: &Fault, world: &mut World);

    /// Only on a link that has joined. It calls [`Router::hear`] for what it lets in.
    fn interest(&mut self, line: InterestLine, cx: &mut Context) -> Outcome;
    fn take_cue(&mut self, _cue: Cue, _cx: &mut Context) -> Outcome {
        unreachable!("only a route's dialect has cues")
    }
    /// Only on a link that has joined. `None` drops the message.
    ///
    /// `room` is for what the result needs to borrow. It is the link's own until its input pauses or
    /// ends, and is empty at first.
    fn receive<'a>(
        &mut self,
        frame: &Frame<'a>,
        room: &'a mut Vec<u8>,
        cx: &mut Context,
    ) -> Outcome<Option<Inbound<'a>>>;

    /// Whether the peer may have this server publish to `subject`, as a trace's destination.
    fn may_name(&mut self, _subject: &[u8]) -> bool {
        true
    }

    /// As in [`Far`](crate::routing::Far).
    fn accepts(
        &mut self,
        account: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
        world: &World,
    ) -> bool;
    fn forward(&mut self, consignment: Consignment, to: &mut Outlet) -> bool;
    fn carries(&self, account: AccountId, world: &World) -> bool;
    fn advertise(&mut self, advert: Advert, to: &mut Outlet);
    fn mark(&mut self, _telling: Telling, _to: &mut Outlet) {}
    fn give_cue(&mut self, _cue: Cue<Peer>, _wire: &mut Wire) {}

    /// Adds what only this kind knows.
    fn report(&self, report: &mut LinkReport, world: &World);
}

impl Context<'_> {
    /// Ends the handshake: the router has the link, and the peer may send interest and messages.
    pub fn join(&mut self, profile: Profile) {
        self.wire.establish();
        self.router.join(self.wire.peer().socket, profile);
    }

    /// For a link that was dialled. The authority holds the others to a reload's pins.
    pub fn check_pins(&self, tls: Option<&TlsOptions>) -> Outcome {
        let shown = self.wire.tls().and_then(|it| it.chain.first());
        if shown.zip(tls).is_none_or(|(shown, tls)| tls.is_pinned(shown)) {
            return Ok(());
        }
        let cause = "Its certificate is not among the pinned ones";
        Err(Fault::new("TLS Handshake Failure").because(cause))
    }

    /// Asks the authority about the server with this id, at the port for routes or for gateways.
    pub fn log_in_server(&mut self, door: Door, id: String, user: String, password: String) {
        self.wire.log_in(Login {
            credentials: Credentials { user, password: password.into(), ..Credentials::default() },
            name: id,
            ..self.wire.bare_login(door, ConnectionType::Standard)
        });
    }
}
