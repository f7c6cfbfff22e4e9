//! The end of a leaf link that was dialled: it greets, has the peer logged in, and tells it what
//! it may do.

use std::mem;
use std::sync::Arc;

use midge_shards::Instant;

use super::bond::{Bond, Terms, recompress};
use super::forms::{self, Card, Connect, Info};
use super::registry::{Guest, Memo, View};
use super::rights::Rights;
use super::{account_name, faults};
use crate::access::spec::{ConnectionType, Entrance};
use crate::auth::exchange::{Door, Grant, Login};
use crate::links::exchange;
use crate::links::party::{Context, Fault, Outcome, World};
use crate::links::wire::Wire;
use crate::options::Options;
use crate::options::links::spec::{Compression, Port};
use crate::protocol::ClientError;
use crate::routing::Role;
use crate::transport::tls::HandshakeFirst;

#[derive(Default)]
pub struct Acceptor {
    step: Step,
    /// As they were when it last looked.
    options: Option<Arc<Options>>,
    /// The peer has named a compression mode, and so knows of them.
    knows_compression: bool,
}

#[derive(Default)]
enum Step {
    /// INFO has not been sent.
    #[default]
    SecuringFirst,
    Securing,
    AwaitsConnect {
        /// One INFO may come first, to start compression.
        takes_info: bool,
    },
    AwaitsVerdict(Box<Connect>),
    Joined {
        guest: Arc<Guest>,
        /// What the peer has been told of the cluster.
        view: Arc<View>,
    },
}

impl Acceptor {
    pub fn open(&mut self, cx: &mut Context) -> Outcome {
        let options = self.options.insert(cx.world.policy.options.clone());
        // The WebSocket port has seen to its own TLS.
        let Some(tls) = port(options)?.tls.as_ref().filter(|_| !cx.wire.is_websocket()) else {
            greet(cx);
            return self.await_connect(cx);
        };
        match tls.handshake_first {
            HandshakeFirst::No => {
                greet(cx);
                self.step = Step::Securing;
            }
            HandshakeFirst::Always => {}
            HandshakeFirst::Fallback(delay) => cx.wire.set_alarm(cx.world.now + delay),
        }
        cx.wire.accept_tls(tls);
        Ok(())
    }

    pub fn secured(&mut self, cx: &mut Context) -> Outcome {
        if let Step::SecuringFirst = self.step {
            greet(cx);
        }
        self.await_connect(cx)
    }

    fn await_connect(&mut self, cx: &mut Context) -> Outcome {
        let options = &cx.world.policy.options;
        cx.wire.set_alarm(cx.world.now + port(options)?.auth_timeout);
        let takes_info = *compression(&cx.wire, cx.world) != Compression::Off;
        self.step = Step::AwaitsConnect { takes_info };
        Ok(())
    }

    pub fn alarm(&mut self, cx: &mut Context) -> Outcome {
        match self.step {
            Step::SecuringFirst if !cx.wire.has_heard() => {
                greet(cx);
                self.step = Step::Securing;
                Ok(())
            }
            Step::AwaitsConnect { .. } => Err(faults::like(ClientError::LoginTimeout)),
            _ => Ok(()),
        }
    }

    pub fn info(&mut self, info: Info, cx: &mut Context) -> Outcome {
        let Step::AwaitsConnect { takes_info: takes_info @ true } = &mut self.step else {
            return Err(faults::out_of_turn("INFO"));
        };
        *takes_info = false;
        let ours = &cx.world.policy.options.links.leaves.compression;
        if cx.wire.compress(ours, &info.compression).map_err(Fault::violation)? {
            greet(cx);
        }
        Ok(())
    }

    pub fn connect(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        let Step::AwaitsConnect { .. } = self.step else {
            return Err(faults::out_of_turn("CONNECT"));
        };
        let mut connect: Connect = forms::read("CONNECT", json)?;
        vet(&connect, cx.world)?;
        cx.wire.note_payload_max(connect.midge_max_payload);
        self.knows_compression = !matches!(&*connect.compress_mode, "" | "not supported");
        cx.wire.set_alarm(Instant::NEVER);
        let kind = match cx.wire.is_websocket() {
            true => ConnectionType::LeafnodeWs,
            false => ConnectionType::Leafnode,
        };
        let login = Login {
            credentials: connect.take_credentials(),
            nonce: Some(cx.wire.nonce()),
            name: connect.name.clone(),
            version: connect.version.clone(),
            protocol: connect.protocol,
            ..cx.wire.bare_login(Door::Leaf, kind)
        };
        cx.wire.log_in(login);
        self.step = Step::AwaitsVerdict(Box::new(connect));
        Ok(())
    }

    pub fn admit(&mut self, grant: Arc<Grant>, cx: &mut Context) -> Outcome<Bond> {
        let Step::AwaitsVerdict(connect) = mem::take(&mut self.step) else {
            unreachable!("the authority answers only a login");
        };
        let Connect { server_id: id, name, cluster, domain, remote_account: account, .. } =
            *connect;
        let card = Card {
            id,
            name,
            cluster,
            domain,
            account,
            version: connect.version,
            may_share_jetstream: connect.midge_jetstream,
        };
        let card = Arc::new(card.checked()?);
        let rights = Rights::granted(grant.permissions.clone(), connect.deny_pub);
        let (export, import) = rights.announcement();
        let welcome = Info {
            connect_info: true,
            remote_account: account_name(grant.account, cx.world).into(),
            acc_is_sys: cx.world.policy.accounts.system() == Some(grant.account),
            export,
            import,
            ..port_info(cx)
        };
        cx.wire.send_json("INFO", &welcome);

        let role = if connect.is_hub { Role::Spoke } else { Role::Hub };
        let (link, cid) = (cx.wire.peer(), cx.wire.cid());
        let guest = Arc::new(Guest { account: grant.account, card: card.clone(), role, link, cid });
        cx.world.memos.push(exchange::Memo::Leaf(Memo::Arrived(guest.clone())));
        self.step = Step::Joined { guest, view: cx.world.view.leaves.clone() };
        cx.wire.set_peer(&card.name, connect.protocol);
        let (takes_headers, wants_isolation) = (connect.headers, connect.isolate);
        let payload_max_told =
            (connect.midge_max_payload > 0).then_some(cx.world.policy.options.limits.max_payload);
        let terms =
            Terms { grant, card, role, rights, takes_headers, wants_isolation, payload_max_told };
        Ok(Bond::join(terms, cx))
    }

    pub fn follow(&mut self, cx: &mut Context) -> Outcome {
        let options = cx.world.policy.options.clone();
        if let Some(before) = self.options.replace(options.clone())
            && before.links.leaves.compression != options.links.leaves.compression
            && !cx.wire.is_websocket()
        {
            let is_joined = matches!(self.step, Step::Joined { .. });
            let may_start = self.knows_compression || !is_joined;
            recompress(&options.links.leaves.compression, may_start, cx)?;
        }
        if let Step::Joined { view, .. } = &mut self.step {
            let told = mem::replace(view, cx.world.view.leaves.clone());
            if told.neighbour_urls != view.neighbour_urls
                || told.websocket_urls != view.websocket_urls
            {
                let info = port_info(cx);
                cx.wire.send_json("INFO", &info);
            }
        }
        Ok(())
    }

    pub fn farewell(&self) -> Option<Memo> {
        let Step::Joined { guest, .. } = &self.step else { return None };
        Some(Memo::Left(guest.clone()))
    }
}

fn port(options: &Options) -> Outcome<&Port> {
    options.links.leaves.port.as_ref().ok_or_else(|| Fault::new("Leafnode Port Closed"))
}

/// Turns away what no login could let in.
fn vet(connect: &Connect, world: &World) -> Outcome {
    if !connect.lang.is_empty() {
        return Err(Fault::shared("Incorrect Port", "attempted to connect to leaf node port"));
    }
    if !connect.gateway.is_empty() {
        let name = &connect.gateway;
        let text = format!("Rejecting connection from gateway {name:?} on the leafnode port");
        return Err(Fault::shared("Wrong Gateway", text));
    }
    if !connect.cluster.is_empty() && connect.cluster == world.cluster() {
        return Err(faults::same_cluster());
    }
    match world.policy.options.links.leaves.min_version {
        Some(oldest) if !connect.is_at_least(oldest) => Err(faults::too_old(oldest)),
        _ => Ok(()),
    }
}

/// nats-server would wrap the frames in S2, which no proxy could then take for WebSocket.
fn compression<'a>(wire: &Wire, world: &'a World) -> &'a Compression {
    static OFF: Compression = Compression::Off;
    if wire.is_websocket() { &OFF } else { &world.policy.options.links.leaves.compression }
}

fn greet(cx: &mut Context) {
    let compression = compression(&cx.wire, cx.world).name().into();
    let info = Info { nonce: cx.wire.nonce(), compression, ..port_info(cx) };
    cx.wire.send_json("INFO", &info);
}

fn port_info(cx: &Context) -> Info {
    let World { policy, identity, view, .. } = &*cx.world;
    let tls = policy.options.links.leaves.port.as_ref().and_then(|port| port.tls.as_ref());
    let tls = if cx.wire.is_websocket() { policy.options.tls_at(Entrance::WebSocket) } else { tls };
    let own = identity.addresses.leaves.as_deref().unwrap_or_default();
    let (host, port) = own.rsplit_once(':').unwrap_or_default();
    let others = view.leaves.neighbour_urls.iter().filter(|url| *url != own).cloned();
    Info {
        host: host.trim_matches(['[', ']']).into(),
        port: port.parse().unwrap_or_default(),
        auth_required: true,
        tls_required: tls.is_some(),
        tls_verify: tls.is_some_and(|tls| tls.verify),
        leafnode_urls: [own.to_owned()].into_iter().chain(others).collect(),
        ws_connect_urls: view.leaves.websocket_urls.clone(),
        info_on_connect: true,
        ..Info::ours(cx)
    }
}
