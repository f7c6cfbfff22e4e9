//! A route's connection, from its first byte until the registry gives it a slot.
//!
//! The dialler sends CONNECT, and the acceptor INFO. The dialler then takes a slot, and names it in
//! its own INFO. If they are to compress, each sends one more INFO in between, to make the switch.

use std::time::Duration;

use tracing::warn;

use super::forms::{self, Connect, Info, Terms, route_url};
use super::lanes::Lane;
use super::naming::Name;
use super::pool::Slot;
use super::{Approach, Claim, DUPLICATE, Ending, Memo, ORPHANED, Purpose};
use crate::auth::exchange::Door;
use crate::links::party::{Context, Fault, Outcome, World};
use crate::options::links::spec::Cluster;

/// For all that follows TLS and the login, which have timeouts of their own.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The most connections that a peer can have this server make, pinned ones apart.
const POOL_SIZE_MAX: u32 = 1024;

pub struct Handshake {
    stage: Stage,
    /// `None` if it was accepted.
    purpose: Option<Purpose>,
    terms: Terms,
    /// The cluster's name, as the peer was given it.
    announced: Name,
    /// The peer's id, once it has given it.
    pub server: String,
    /// The peer's mode, as it first gave it.
    compression: String,
    /// If it was accepted, this is known from the peer's last INFO.
    pub is_lane: bool,
}

enum Stage {
    /// The server has only just started, and the cluster has no name yet.
    Early,
    Securing,
    AwaitsConnect,
    /// With the name that its CONNECT gave.
    AwaitsVerdict(Name),
    AwaitsInfo,
    AwaitsCompressedInfo,
    AwaitsSlot(Box<Info>),
}

/// What a handshake has settled.
pub struct Agreement {
    pub terms: Terms,
    pub peer: Info,
    pub slot: Slot,
}

impl Handshake {
    pub fn new(purpose: Option<Purpose>) -> Self {
        let (terms, announced, server, compression) = Default::default();
        let is_lane = purpose.as_ref().is_some_and(|purpose| purpose.lane.is_some());
        Self { stage: Stage::Early, purpose, terms, announced, server, compression, is_lane }
    }

    /// Does nothing if it has begun.
    pub fn begin(&mut self, cluster: &Cluster, cx: &mut Context) {
        if !matches!(self.stage, Stage::Early) {
            return;
        }
        if cx.world.view.mesh.cluster.is_empty() {
            return cx.wire.pause();
        }
        cx.wire.resume();
        cx.wire.set_patience(cluster.patience);
        let Some(tls) = &cluster.port.tls else { return self.greet(cluster, cx) };
        self.stage = Stage::Securing;
        match &self.purpose {
            Some(purpose) => cx.wire.dial_tls(Some(tls), &purpose.tls_name),
            None => cx.wire.accept_tls(tls),
        }
    }

    pub fn greet(&mut self, cluster: &Cluster, cx: &mut Context) {
        (self.terms, self.announced) = (Terms::new(cluster, cx.world), own_name(cx.world));
        let Some(purpose) = &self.purpose else {
            cx.wire.send_json("INFO", &self.own_info(cluster, cx.world));
            let timeout = if cluster.login.is_some() { cluster.port.auth_timeout } else { TIMEOUT };
            cx.wire.set_alarm(cx.world.now + timeout);
            self.stage = Stage::AwaitsConnect;
            return;
        };
        let connect = Connect {
            echo: true,
            user: purpose.user.expose().into(),
            pass: purpose.password.expose().into(),
            tls_required: cluster.port.tls.is_some(),
            headers: cx.world.policy.options.headers,
            name: cx.world.identity.id.clone(),
            cluster: self.announced.text.clone(),
            cluster_dynamic: self.announced.is_dynamic,
            lnoc: true,
            ..Connect::default()
        };
        cx.wire.send_json("CONNECT", &connect);
        cx.wire.set_alarm(cx.world.now + TIMEOUT);
        self.stage = Stage::AwaitsInfo;
    }

    pub fn time_out(&self) -> Fault {
        match self.stage {
            Stage::AwaitsConnect => Fault::late_login(),
            _ => {
                Fault::shared("Stale Connection", "The route's handshake was not finished in time")
            }
        }
    }

    pub fn connect(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        if !matches!(self.stage, Stage::AwaitsConnect) {
            return Err(Fault::violation("Unexpected CONNECT"));
        }
        let connect: Connect = forms::parse("CONNECT", json)?;
        if !connect.lang.is_empty() {
            return Err(Fault::shared("Incorrect Port", "attempted to connect to route port"));
        }
        if !connect.gateway.is_empty() {
            let gateway = connect.gateway;
            let cause = format!("Rejecting connection from gateway {gateway:?} on the Route port");
            return Err(Fault::shared("Wrong Gateway", cause));
        }
        let Connect { user, pass, name, cluster, cluster_dynamic, .. } = connect;
        self.server.clone_from(&name);
        self.stage = Stage::AwaitsVerdict(Name { text: cluster, is_dynamic: cluster_dynamic });
        cx.wire.set_alarm(cx.world.now + TIMEOUT);
        cx.log_in_server(Door::Route, name, user, pass);
        Ok(())
    }

    /// The authority has let the peer in, perhaps not for the first time.
    pub fn granted(&mut self, world: &mut World) -> Outcome {
        let Stage::AwaitsVerdict(name) = &self.stage else { return Ok(()) };
        self.compare_names(name.clone(), world)?;
        self.stage = Stage::AwaitsInfo;
        Ok(())
    }

    pub fn info(&mut self, json: &[u8], cluster: &Cluster, cx: &mut Context) -> Outcome {
        let is_first = match self.stage {
            Stage::AwaitsInfo => true,
            Stage::AwaitsCompressedInfo => false,
            Stage::AwaitsConnect if cluster.login.is_some() => {
                return Err(Fault::shared("Authentication Failure", "Authorization Violation"));
            }
            _ => return Err(Fault::violation("INFO came before CONNECT")),
        };
        let info: Info = forms::parse("INFO", json)?;
        self.identify(&info, cluster, cx)?;
        if is_first && self.switch(&info, cluster, cx)? {
            self.stage = Stage::AwaitsCompressedInfo;
            return Ok(());
        }
        self.claim(info, !is_first, cx)
    }

    /// Refuses whatever is not another server of this cluster.
    fn identify(&mut self, info: &Info, cluster: &Cluster, cx: &mut Context) -> Outcome {
        if info.client_id != 0 || !info.gateway.is_empty() {
            let cause = "The route leads to a port that is not for routes";
            return Err(Fault::new("Incorrect Port").because(cause));
        }
        if info.server_id.is_empty() {
            return Err(Fault::violation("INFO has no server_id"));
        }
        self.server.clone_from(&info.server_id);
        if info.server_id == cx.world.identity.id {
            return Err(DUPLICATE);
        }
        if info.server_name == cx.world.identity.name {
            // So that the other end finds it too, and logs it.
            if self.purpose.is_some() {
                cx.wire.send_json("INFO", &self.own_info(cluster, cx.world));
            }
            let cause = format!("Remote server has a duplicate name: {:?}", info.server_name);
            return Err(Fault::new("Duplicate Server Name").because(cause));
        }
        if info.cluster.is_empty() { Ok(()) } else { self.compare_names(info.name(), cx.world) }
    }

    fn compare_names(&self, name: Name, world: &mut World) -> Outcome {
        let ours = own_name(world);
        if !ours.can_agree_with(&name) {
            let (theirs, ours) = (name.text, ours.text);
            let cause =
                format!("Rejecting connection, cluster name {theirs:?} does not match {ours:?}");
            return Err(Fault::shared("Cluster Name Conflict", cause));
        }
        Memo::Named { server: self.server.clone(), name }.post(world);
        Ok(())
    }

    /// Returns whether the link is compressed from here on.
    fn switch(&mut self, info: &Info, cluster: &Cluster, cx: &mut Context) -> Outcome<bool> {
        self.compression.clone_from(&info.compression);
        let own = self.own_info(cluster, cx.world);
        let ours = &self.terms.compression;
        if self.purpose.is_some() && ours.is_used_with(&info.compression) {
            cx.wire.send_json("INFO", &own);
        }
        let is_compressed = cx.wire.compress(ours, &info.compression).map_err(Fault::violation)?;
        if is_compressed && self.purpose.is_none() {
            cx.wire.send_json("INFO", &own);
        }
        Ok(is_compressed)
    }

    fn claim(&mut self, mut info: Info, is_compressed: bool, cx: &mut Context) -> Outcome {
        let their_size = info.route_pool_size;
        if their_size > POOL_SIZE_MAX.into() {
            return Err(Fault::violation(format!("A pool of {their_size} routes is too large")));
        }
        let their_size = u32::try_from(their_size).ok().filter(|&size| size > 0);
        let pool_size = self.terms.pool_size.zip(their_size).map(|(ours, theirs)| ours.max(theirs));
        if let Some(memo) = self.apply_as_lane(&info, pool_size, cx)? {
            memo.post(cx.world);
            self.await_slot(info, cx);
            return Ok(());
        }
        let address = cx.wire.address().ip().to_canonical();
        let approach = match &self.purpose {
            Some(purpose) => Approach::Dialled { call: purpose.call, address },
            None => {
                let slot = chosen_slot(&info, pool_size)?;
                // nats-server may ask for any other slot before it knows whom it has dialled.
                let is_reserved =
                    info.is_midge() || is_compressed || matches!(slot, Slot::Pooled(_));
                Approach::Accepted { slot, is_reserved }
            }
        };
        if info.ip.is_empty() {
            info.ip = route_url(&address.to_string(), info.port);
        }
        let (link, announced) = (cx.wire.peer(), self.announced.text.clone());
        let claim = Claim { link, info: info.clone(), announced, pool_size, approach };
        Memo::Claim(Box::new(claim)).post(cx.world);
        self.await_slot(info, cx);
        Ok(())
    }

    /// `None` if it is no lane.
    fn apply_as_lane(
        &mut self,
        info: &Info,
        pool_size: Option<u32>,
        cx: &Context,
    ) -> Outcome<Option<Memo>> {
        let (slot, number) = match self.purpose.as_ref().map(|purpose| &purpose.lane) {
            Some(Some(plan)) if plan.server != self.server => return Err(ORPHANED),
            Some(Some(plan)) => (plan.slot.clone(), cx.wire.cid()),
            None if info.midge_lane != 0 => (chosen_slot(info, pool_size)?, info.midge_lane),
            _ => return Ok(None),
        };
        self.is_lane = true;
        if !(self.terms.has_lanes && info.midge_lanes) {
            return Err(ORPHANED);
        }
        let lane = Lane { link: cx.wire.peer(), number, is_ours: self.purpose.is_some() };
        Ok(Some(Memo::Lane { server: self.server.clone(), slot, lane }))
    }

    fn await_slot(&mut self, info: Info, cx: &mut Context) {
        self.stage = Stage::AwaitsSlot(Box::new(info));
        cx.wire.pause();
    }

    pub fn admitted(&mut self, slot: Slot, cluster: &Cluster, cx: &mut Context) -> Agreement {
        let Stage::AwaitsSlot(peer) = std::mem::replace(&mut self.stage, Stage::Early) else {
            unreachable!("the registry answers only a claim");
        };
        if let Some(purpose) = &self.purpose {
            let mut own = self.own_info(cluster, cx.world);
            (own.cluster, own.gossip_mode) = (own_name(cx.world).text, purpose.gossip);
            own.midge_lane = if self.is_lane { cx.wire.cid() } else { 0 };
            match &slot {
                Slot::Sole => {}
                Slot::Pooled(index) => own.route_pool_idx = (*index).into(),
                Slot::Pinned(account) => own.route_account.clone_from(account),
            }
            cx.wire.send_json("INFO", &own);
            // Nothing but the PONG tells that the peer has taken our login and our slot.
            cx.wire.ping();
        }
        if peer.jetstream && matches!(slot, Slot::Sole | Slot::Pooled(0)) {
            let name = &peer.server_name;
            warn!(
                "{} - {name:?} is a nats-server with JetStream. It will never be a JetStream peer \
                 of midge, and neither will hold the other's streams",
                cx.wire
            );
        }
        let peer = Info { compression: std::mem::take(&mut self.compression), ..*peer };
        Agreement { terms: std::mem::take(&mut self.terms), peer, slot }
    }

    pub fn ending(&self, fault: &Fault, world: &World) -> Ending {
        match self.stage {
            Stage::Securing => Ending::Unsecured,
            _ if self.server == world.identity.id => Ending::Ourselves,
            _ if *fault == DUPLICATE => Ending::Superfluous,
            _ => Ending::Unfinished,
        }
    }

    /// If it is a lane that we dialled, and has got no further than TLS.
    pub fn unsecured_lane(&self) -> Option<Memo> {
        let purpose = self.purpose.as_ref().filter(|_| matches!(self.stage, Stage::Securing))?;
        let borrowed_name = purpose.lane.as_ref()?.borrows_name;
        Some(Memo::LaneUnsecured { call: purpose.call, borrowed_name })
    }

    fn own_info(&self, cluster: &Cluster, world: &World) -> Info {
        let Name { text, is_dynamic } = self.announced.clone();
        Info {
            cluster: text,
            cluster_dynamic: is_dynamic,
            ..Info::own(&self.terms, cluster, world)
        }
    }
}

fn own_name(world: &World) -> Name {
    Name { text: world.view.mesh.cluster.clone(), is_dynamic: world.view.mesh.is_dynamic }
}

fn chosen_slot(info: &Info, pool_size: Option<u32>) -> Outcome<Slot> {
    let (account, index) = (&info.route_account, info.route_pool_idx);
    match (pool_size, account.is_empty()) {
        (None, true) => Ok(Slot::Sole),
        (None, false) => Err(Fault::violation(format!(
            "Not possible to have a dedicated route for account {account:?} between those servers"
        ))),
        (Some(_), false) => Ok(Slot::Pinned(account.clone())),
        (Some(size), true) => {
            let slot = u32::try_from(index).ok().filter(|&index| index < size).map(Slot::Pooled);
            let cause = || format!("Invalid route pool index: {index} - pool size is {size}");
            slot.ok_or_else(|| Fault::violation(cause()))
        }
    }
}
