//! A route's connection once it has a slot: interest, messages, later INFOs, and reloads.

use std::collections::BTreeSet;
use std::sync::Arc;

use midge_shards::Instant;
use tracing::{debug, error};

use super::border::Border;
use super::forms::{self, Info, Terms};
use super::handshake::Agreement;
use super::lanes::{Duty, Main};
use super::origins::Origins;
use super::pool::Slot;
use super::{Memo, REMOVED};
use crate::accounts::AccountId;
use crate::jetstream::boot_of;
use crate::links::holdings::TOO_MUCH_INTEREST;
use crate::links::party::{Context, Course, Fault, Inbound, Outcome, Outlet, World};
use crate::links::report::LinkReport;
use crate::links::{exchange, gateway};
use crate::options::links::spec::{Cluster, Compression};
use crate::protocol::link::{Dialect, Frame, InterestLine};
use crate::routing::{Advert, Consignment, Part, Passage, Profile, Role};

pub struct Member {
    pub border: Border,
    pub duty: Duty,
    slot: Slot,
    pub server: String,
    /// What JetStream knows that id by.
    pub boot: u64,
    server_name: String,
    terms: Terms,
    /// As the router last knew them.
    pinned: Arc<BTreeSet<String>>,
    /// The peer's mode. It is empty for one that knows nothing of compression.
    compression: String,
    knows_origins: bool,
    /// For a peer whose withdrawals name no origin.
    origins: Option<Origins>,
}

impl Member {
    /// `lane` is its duty if it is one.
    pub fn join(agreement: Agreement, lane: Option<Duty>, cx: &mut Context) -> Self {
        let Agreement { terms, peer, slot } = agreement;
        let (id, names_account) = (&peer.server_id, slot.account().is_none());
        match slot.account() {
            Some(name) => debug!("{} - Registering remote route {id:?} for {name:?}", cx.wire),
            None => debug!("{} - Registering remote route {id:?}", cx.wire),
        }
        cx.wire.set_alarm(Instant::NEVER);
        cx.wire.set_peer(&peer.server_name, peer.proto);
        cx.wire.set_headers(peer.headers && cx.world.policy.options.headers);
        let names_origin_in_withdrawal = peer.lnocu;
        cx.wire.set_dialect(Dialect::Route { names_account, names_origin_in_withdrawal });
        let duty = if let Some(lane) = lane {
            cx.wire.establish();
            lane
        } else if terms.has_lanes && peer.midge_lanes {
            cx.join(Profile { part: Part::Main, ..Profile::trunk(Role::Route) });
            Duty::Main(Main::default())
        } else {
            cx.join(Profile::trunk(Role::Route));
            Duty::Whole
        };
        if !matches!(duty, Duty::Whole) {
            cx.wire.expect_waits();
        }
        cx.wire.resume();
        Self {
            border: Border::new(terms.permissions.clone(), peer.permissions()),
            duty,
            slot,
            boot: boot_of(&peer.server_id),
            server: peer.server_id,
            server_name: peer.server_name,
            terms,
            pinned: cx.world.view.mesh.pinned.clone(),
            compression: peer.compression,
            knows_origins: peer.lnoc,
            origins: (!peer.lnocu).then(Origins::default),
        }
    }

    /// The peer has shown that it keeps a lane that we dialled.
    pub fn open_lane(&self, cx: &mut Context) {
        if let Duty::Sending { main } = self.duty {
            let (is_told, part) = (false, Part::Lane(main));
            let profile = Profile { is_told, part, ..Profile::trunk(Role::Route) };
            cx.router.join(cx.wire.peer().socket, profile);
        }
    }

    pub fn info(&mut self, json: &[u8], cx: &mut Context) -> Outcome {
        let info: Info = forms::parse("INFO", json)?;
        if !info.route_acc_add_reqid.is_empty() {
            self.hear_of_pinning(info, cx);
        } else if !info.gateway.is_empty() {
            if cx.world.policy.options.links.gateway.is_some() {
                let relayed = gateway::Memo::Relayed(forms::parse("INFO", json)?);
                cx.world.memos.push(exchange::Memo::Gateway(relayed));
            } else {
                let name = info.gateway;
                error!("{} - Heard of gateway {name:?}, but no gateway is configured", cx.wire);
            }
        } else if info.server_id != self.server {
            Memo::Rumour(Box::new(info)).post(cx.world);
        } else {
            if !info.ldm && self.border.revise_theirs(info.permissions()) {
                cx.router.retell(cx.wire.peer().socket);
            }
            let Info { server_id: server, connect_urls: client_urls, ldm: is_leaving, .. } = info;
            let websocket_urls = info.ws_connect_urls;
            Memo::Moved { server, client_urls, websocket_urls, is_leaving }.post(cx.world);
        }
        Ok(())
    }

    /// A request or its answer is the peer's last word of the account on this connection. It
    /// withdraws nothing, and gives its interest afresh on the account's own.
    fn hear_of_pinning(&self, info: Info, cx: &mut Context) {
        let is_request = !info.route_account.is_empty();
        let name = if is_request { &info.route_account } else { &info.route_acc_add_reqid };
        let account = cx.account(name.as_bytes());
        if let (Some(account), Slot::Pooled(_)) = (account, &self.slot) {
            cx.sift_named(|advert| advert.account != account);
            if is_request {
                Memo::Pinned { server: self.server.clone(), account: name.clone() }.post(cx.world);
            }
        }
        if is_request {
            let answer = Info { route_acc_add_reqid: info.route_acc_add_reqid, ..Info::default() };
            cx.wire.send_json("INFO", &answer);
        }
    }

    pub fn follow(&mut self, cluster: &Cluster, cx: &mut Context) -> Outcome {
        cx.wire.set_patience(cluster.patience);
        let old = std::mem::replace(&mut self.terms, Terms::new(cluster, cx.world));
        let is_unwanted = match &self.slot {
            Slot::Sole => old.pool_size.is_some() != cluster.pool_size.is_some(),
            Slot::Pooled(_) => old.pool_size != cluster.pool_size,
            Slot::Pinned(account) => !cx.world.view.mesh.pinned.contains(account),
        };
        if is_unwanted || old.has_lanes != self.terms.has_lanes {
            return Err(REMOVED);
        }
        if old.compression != cluster.compression {
            self.follow_compression(&old.compression, cx)?;
        }
        if old.permissions != cluster.permissions {
            if self.border.revise_ours(cluster.permissions.clone()) {
                cx.router.retell(cx.wire.peer().socket);
            }
            cx.sift_named(|it| self.border.hears(it.pattern.as_bytes(), it.queue));
        }
        if self.terms.is_lame && !old.is_lame {
            cx.wire.send_json(
                "INFO",
                &Info { ldm: true, ..Info::own(&self.terms, cluster, cx.world) },
            );
        }
        if old.permissions != cluster.permissions
            || old.client_urls != self.terms.client_urls
            || old.websocket_urls != self.terms.websocket_urls
        {
            cx.wire.send_json("INFO", &Info::own(&self.terms, cluster, cx.world));
        }
        self.follow_pinning(cx);
        Ok(())
    }

    /// A level can change in mid-stream. Whether to compress at all takes a new handshake.
    fn follow_compression(&self, old: &Compression, cx: &mut Context) -> Outcome {
        let (new, theirs) = (&self.terms.compression, &self.compression);
        match (old.is_used_with(theirs), new) {
            (true, Compression::Fixed(_) | Compression::Auto(_)) => {
                cx.wire.compress(new, theirs).map(drop).map_err(Fault::violation)
            }
            (false, _) if *new == Compression::Off || theirs.is_empty() => Ok(()),
            _ => Err(Fault::new("Compression Changed")),
        }
    }

    fn follow_pinning(&mut self, cx: &mut Context) {
        let old = std::mem::replace(&mut self.pinned, cx.world.view.mesh.pinned.clone());
        if old == self.pinned || self.duty.is_lane() || !matches!(self.slot, Slot::Pooled(_)) {
            return;
        }
        cx.router.retell(cx.wire.peer().socket);
        // On every pooled connection, as the peer's pool size decides which has its interest.
        for account in self.pinned.difference(&old) {
            let request = Info {
                route_pool_size: self.terms.pool_size.unwrap_or(0).into(),
                route_account: account.clone(),
                route_acc_add_reqid: account.clone(),
                ..Info::default()
            };
            cx.wire.send_json("INFO", &request);
        }
    }

    pub fn interest(&mut self, line: InterestLine, cx: &mut Context) -> Outcome {
        if line.weight > 0 && !self.border.hears(line.pattern, line.queue) {
            return Ok(());
        }
        let account = self.slot.account().map_or(line.account, str::as_bytes);
        let line = InterestLine { account, ..line };
        let Some(origins) = &mut self.origins else { return cx.hear_named(line) };
        let former = origins.note(line);
        if origins.is_too_large() {
            return Err(TOO_MUCH_INTEREST);
        }
        if let Some(origin) = former.filter(|origin| origin != line.origin) {
            cx.hear_named(InterestLine { origin: &origin, weight: 0, ..line })?;
        }
        cx.hear_named(line)
    }

    #[inline]
    pub fn receive<'a>(&self, frame: &Frame<'a>, cx: &mut Context) -> Option<Inbound<'a>> {
        let Frame { origin, account, queues, message } = *frame;
        let account = cx.account(self.slot.account().map_or(account, str::as_bytes))?;
        let course = Course::Publish(Passage { role: Role::Route, origin, queues });
        self.border.lets_in(message.subject).then_some(Inbound { account, message, course })
    }

    #[inline]
    pub fn forward(&self, consignment: Consignment, to: &mut Outlet) -> bool {
        let Consignment { account, message, origin, queues, publisher } = consignment;
        let Some(account) = self.spell(account, to.world) else { return false };
        let origin = if self.knows_origins { origin } else { b"" };
        to.wire.send_frame(&Frame { origin, account, queues, message: *message }, publisher)
    }

    pub fn carries(&self, account: AccountId, world: &World) -> bool {
        let pool_size = self.terms.pool_size.unwrap_or(1);
        let name = world.policy.accounts.name_of(account);
        name.is_some_and(|name| self.slot.carries(name, pool_size, &self.pinned))
    }

    pub fn advertise(&self, advert: Advert, to: &mut Outlet) {
        let Advert { account, pattern, queue, weight, origin } = advert;
        let Some(account) = self.spell(account, to.world) else { return };
        let pattern = pattern.as_bytes();
        let weight = match self.border.lets_in(pattern) {
            true => weight,
            false if self.border.once_let_in(pattern) => 0,
            false => return,
        };
        let origin = if self.knows_origins { origin } else { b"" };
        to.wire.send_interest(InterestLine { origin, account, pattern, queue, weight });
    }

    /// An account as this connection's lines name it.
    #[inline]
    fn spell<'a>(&self, account: AccountId, world: &'a World) -> Option<&'a [u8]> {
        match self.slot {
            Slot::Pinned(_) => Some(b""),
            _ => world.policy.accounts.name_of(account).map(str::as_bytes),
        }
    }

    pub fn report(&self, report: &mut LinkReport, world: &World) {
        let mesh = &world.view.mesh;
        report.server_id.clone_from(&self.server);
        report.server_name.clone_from(&self.server_name);
        report.cluster.clone_from(&mesh.cluster);
        report.account = self.slot.account().unwrap_or_default().into();
        report.is_configured =
            mesh.neighbours.iter().any(|it| it.id == self.server && it.is_configured);
        report.permissions = self.border.theirs().cloned();
        report.is_lane = self.duty.is_lane();
    }
}
