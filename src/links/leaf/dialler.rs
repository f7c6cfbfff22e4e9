//! The end of a leaf link that dialled: it reads the greeting, shows its credentials, and learns
//! what it may do.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;

use super::approach::Approach;
use super::bond::{Bond, Terms, recompress};
use super::forms::{Card, Connect, Info};
use super::registry::Memo;
use super::rights::Rights;
use super::schedule::{Purpose, keeps_link};
use super::{faults, own_domain, proof};
use crate::access::spec::ConnectionType;
use crate::auth::exchange::{Door, Grant, Login};
use crate::identity::NATS_VERSION;
use crate::links::exchange;
use crate::links::party::{Context, Fault, Outcome};
use crate::protocol::Secret;
use crate::routing::Role;
use crate::trace::PROTOCOL_LEVEL;

/// A hub may have thousands of logins to check before ours.
const WELCOME_TIMEOUT_MIN: Duration = Duration::from_secs(10);

pub struct Dialler {
    purpose: Purpose,
    /// The text of the creds file, until it is used.
    credentials: Option<Secret>,
    step: Step,
    /// The name that the peer has for our cluster.
    cluster: Option<String>,
    knows_compression: bool,
    /// As in [`Terms`].
    payload_max_told: Option<usize>,
}

/// Each holds the peer's greeting, once there is one.
#[derive(Default)]
enum Step {
    Approaching(Approach),
    AwaitsGreeting,
    Securing(Box<Info>),
    /// The peer greets again, in S2.
    Compressing,
    AwaitsGrant(Box<Info>),
    AwaitsWelcome(Box<Info>, Arc<Grant>),
    #[default]
    Over,
    Joined,
}

impl Dialler {
    pub fn new(purpose: Purpose, credentials: Option<Secret>) -> Self {
        Self {
            purpose,
            credentials,
            step: Step::Over,
            cluster: None,
            knows_compression: false,
            payload_max_told: None,
        }
    }

    pub fn open(&mut self, cx: &mut Context) -> Outcome {
        // There may have been a reload while it was dialled.
        self.follow(cx)?;
        self.approach(Approach::begin(&self.purpose, cx), cx);
        Ok(())
    }

    fn approach(&mut self, next: Option<Approach>, cx: &mut Context) {
        match next {
            Some(approach) => self.step = Step::Approaching(approach),
            None => {
                super::set_patience(cx);
                self.await_greeting(Step::AwaitsGreeting, cx);
            }
        }
    }

    pub fn head(&mut self, cx: &mut Context) -> Outcome {
        let Step::Approaching(approach) = mem::take(&mut self.step) else {
            unreachable!("only an approach makes requests");
        };
        self.approach(approach.hear(&self.purpose, cx)?, cx);
        Ok(())
    }

    fn secure(&mut self, step: Step, cx: &mut Context) {
        self.step = step;
        cx.wire.set_alarm(Instant::NEVER);
        cx.wire.dial_tls(self.purpose.remote.tls.as_ref(), &self.purpose.tls_name);
    }

    fn await_greeting(&mut self, step: Step, cx: &mut Context) {
        self.step = step;
        cx.wire.set_alarm(cx.world.now + self.purpose.remote.first_info_timeout);
    }

    pub fn secured(&mut self, cx: &mut Context) -> Outcome {
        match mem::take(&mut self.step) {
            Step::Securing(greeting) => return self.negotiate(greeting, cx),
            _ => self.approach(Approach::upgrade(&self.purpose, cx), cx),
        }
        Ok(())
    }

    pub fn timeout(&self) -> Fault {
        let cause = match &self.step {
            Step::Approaching(approach) => return approach.timeout(),
            Step::AwaitsWelcome(..) => "The remote did not answer the CONNECT in time",
            _ => "The remote sent no INFO within first_info_timeout",
        };
        Fault::new("Stale Connection").because(cause)
    }

    pub fn info(&mut self, info: Info, cx: &mut Context) -> Outcome<Option<Bond>> {
        match mem::take(&mut self.step) {
            Step::AwaitsGreeting => self.greeted(Box::new(info), cx)?,
            Step::Compressing => self.ask_for_account(Box::new(info), cx),
            Step::AwaitsWelcome(greeting, grant) if info.connect_info => {
                return self.join(*greeting, info, grant, cx).map(Some);
            }
            // News of its cluster, which the welcome will repeat.
            step @ Step::AwaitsWelcome(..) => self.step = step,
            _ => return Err(faults::out_of_turn("INFO")),
        }
        Ok(None)
    }

    fn greeted(&mut self, greeting: Box<Info>, cx: &mut Context) -> Outcome {
        if greeting.client_id == 0 || greeting.leafnode_urls.is_empty() {
            return Err(Fault::new("Incorrect Port").because("attempted to connect to wrong port"));
        }
        let wants_tls = self.purpose.url.wants_tls || self.purpose.remote.tls.is_some();
        cx.wire.note_payload_max(greeting.max_payload);
        if let Ok(max @ 1..) = usize::try_from(greeting.max_payload) {
            cx.wire.limit_messages(max);
        }
        // Over WebSocket, what the greeting says of TLS is about another port.
        if cx.wire.tls().is_some()
            || cx.wire.is_websocket()
            || !(wants_tls || greeting.tls_required)
        {
            return self.negotiate(greeting, cx);
        }
        if !greeting.tls_required {
            let cause = "TLS is configured for this remote, whose leafnode port does not use it";
            return Err(Fault::new("TLS Handshake Failure").because(cause));
        }
        self.secure(Step::Securing(greeting), cx);
        Ok(())
    }

    fn negotiate(&mut self, greeting: Box<Info>, cx: &mut Context) -> Outcome {
        let (ours, theirs) = (&self.purpose.remote.compression, &*greeting.compression);
        self.knows_compression = !matches!(theirs, "" | "not supported");
        if !ours.is_used_with(theirs) {
            self.ask_for_account(greeting, cx);
            return Ok(());
        }
        let info = Info { compression: ours.name().into(), ..Info::ours(cx) };
        cx.wire.send_json("INFO", &info);
        cx.wire.compress(ours, theirs).map_err(Fault::violation)?;
        self.await_greeting(Step::Compressing, cx);
        Ok(())
    }

    /// Before the CONNECT, so that the peer never has a link that we cannot serve.
    fn ask_for_account(&mut self, greeting: Box<Info>, cx: &mut Context) {
        cx.wire.set_alarm(Instant::NEVER);
        let door = Door::Remote(self.purpose.remote.account.clone());
        let login = Login {
            name: greeting.server_name.clone(),
            version: greeting.version.clone(),
            protocol: greeting.proto,
            ..cx.wire.bare_login(door, ConnectionType::Leafnode)
        };
        cx.wire.log_in(login);
        self.step = Step::AwaitsGrant(greeting);
    }

    pub fn granted(&mut self, grant: Arc<Grant>, cx: &mut Context) -> Outcome<Option<Bond>> {
        let greeting = match mem::take(&mut self.step) {
            Step::AwaitsGrant(greeting) => {
                self.send_connect(&greeting, &grant, cx)?;
                greeting
            }
            Step::AwaitsWelcome(greeting, _) => greeting,
            _ => unreachable!("the authority answers only a login"),
        };
        if !greeting.info_on_connect {
            return self.join(*greeting, Info::default(), grant, cx).map(Some);
        }
        self.step = Step::AwaitsWelcome(greeting, grant);
        Ok(None)
    }

    fn send_connect(&mut self, greeting: &Info, grant: &Grant, cx: &mut Context) -> Outcome {
        let (remote, world) = (&self.purpose.remote, &*cx.world);
        let account = world.policy.accounts.get(grant.account);
        let payload_max = world.policy.options.limits.max_payload;
        self.payload_max_told = greeting.is_midge().then_some(payload_max);
        let mut connect = Connect {
            server_id: world.identity.id.clone(),
            name: world.identity.name.clone(),
            version: NATS_VERSION.into(),
            protocol: PROTOCOL_LEVEL,
            headers: world.policy.options.headers && greeting.headers,
            cluster: self.cluster.insert(world.cluster().into()).clone(),
            domain: own_domain(world).into(),
            jetstream: account.is_some_and(|account| account.jetstream.is_some()),
            midge_jetstream: super::fence::may_extend(world),
            midge_max_payload: payload_max as i64,
            compress_mode: cx.wire.compression().into(),
            remote_account: remote.account.clone(),
            deny_pub: remote.deny_imports.clone(),
            is_hub: remote.is_hub,
            isolate: remote.requests_isolation,
            ..Connect::default()
        };
        proof::offer_login(&self.purpose.url, &mut connect);
        match (self.credentials.take(), &remote.nkey_seed) {
            (Some(file), _) => proof::offer_jwt(&file, &greeting.nonce, &mut connect),
            (None, Some(seed)) => proof::offer_key(seed, &greeting.nonce, &mut connect),
            (None, None) => Ok(()),
        }
        .map_err(|cause| Fault::new("Authentication Failure").because(cause))?;
        cx.wire.send_json("CONNECT", &connect);
        cx.wire.set_alarm(world.now + remote.first_info_timeout.max(WELCOME_TIMEOUT_MIN));
        Ok(())
    }

    fn join(
        &mut self,
        greeting: Info,
        welcome: Info,
        grant: Arc<Grant>,
        cx: &mut Context,
    ) -> Outcome<Bond> {
        let Info { server_id: id, server_name: name, cluster, domain, .. } = greeting;
        let name = if name.is_empty() { id.clone() } else { name };
        let (account, may_share_jetstream) = (welcome.remote_account, welcome.midge_jetstream);
        let card = Card {
            id,
            name,
            cluster,
            domain,
            account,
            version: String::new(),
            may_share_jetstream,
        };
        let card = Arc::new(card.checked()?);
        cx.wire.set_alarm(Instant::NEVER);
        self.step = Step::Joined;
        let (remote, link, account) = (self.purpose.id, cx.wire.peer(), grant.account);
        let memo = Memo::Linked { remote, link, account, card: card.clone() };
        cx.world.memos.push(exchange::Memo::Leaf(memo));
        // Only the welcome is sure to have come by TLS.
        self.learn(welcome.leafnode_urls, welcome.ws_connect_urls, cx);

        cx.wire.set_peer(&card.name, greeting.proto);
        let remote = &self.purpose.remote;
        let terms = Terms {
            grant,
            card,
            role: if remote.is_hub { Role::Hub } else { Role::Spoke },
            rights: Rights::announced(welcome.export, welcome.import, remote),
            takes_headers: greeting.headers,
            wants_isolation: remote.isolates,
            payload_max_told: self.payload_max_told,
        };
        Ok(Bond::join(terms, cx))
    }

    /// An INFO after the handshake.
    pub fn news(&self, info: Info, bond: &mut Bond, cx: &mut Context) {
        self.learn(info.leafnode_urls, info.ws_connect_urls, cx);
        if info.export.is_some() || info.import.is_some() {
            bond.replace_rights(Rights::announced(info.export, info.import, &self.purpose.remote));
        }
    }

    fn learn(&self, plain: Vec<String>, websocket: Vec<String>, cx: &mut Context) {
        let urls = if cx.wire.is_websocket() { websocket } else { plain };
        if !urls.is_empty() {
            let memo = Memo::Learned { remote: self.purpose.id, urls };
            cx.world.memos.push(exchange::Memo::Leaf(memo));
        }
    }

    pub fn follow(&mut self, cx: &mut Context) -> Outcome {
        if self.cluster.as_ref().is_some_and(|told| told != cx.world.cluster()) {
            return Err(Fault::new("Cluster Name Conflict"));
        }
        let (before, options) = (&self.purpose.remote, cx.world.policy.options.clone());
        let found = options.links.leaves.remotes.iter().find(|it| it.is_same(before));
        let Some(remote) = found.filter(|remote| !remote.is_disabled) else {
            return Err(Fault::new("Remote Removed"));
        };
        cx.check_pins(remote.tls.as_ref())?;
        if *remote == **before {
            return Ok(());
        }
        if !keeps_link(before, remote) {
            return Err(Fault::new("Remote Changed"));
        }
        if remote.compression != before.compression {
            recompress(&remote.compression, self.knows_compression, cx)?;
        }
        self.purpose.remote = Arc::new(remote.clone());
        Ok(())
    }

    pub fn farewell(&self, fault: &Fault) -> Memo {
        Memo::Ended { remote: self.purpose.id, penalty: faults::penalty(fault) }
    }
}
