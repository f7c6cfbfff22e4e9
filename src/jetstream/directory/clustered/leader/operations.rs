//! What operators ask of the leader: to step down, to remove servers, and to move streams.

use std::sync::Arc;

use midge_storage::rare;
use serde::Deserialize;
use serde_json::json;
use tracing::info;

use super::changes::wait_for;
use super::checks::MOVING;
use super::sites::wish;
use super::{Leader, Verdict, announce};
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::cluster::server_id;
use crate::jetstream::context::{Context, World};
use crate::jetstream::directory::clustered::gauges::Gauges;
use crate::jetstream::directory::clustered::record::StreamRecord;
use crate::jetstream::directory::clustered::roll::Standing;
use crate::jetstream::directory::clustered::siting::Wish;
use crate::jetstream::succession::step_down;

const NO_SUCH_SERVER: ApiError =
    ApiError::fixed(400, 10044, "server is not a member of the cluster");
const NO_SUCH_ACCOUNT: ApiError = ApiError::fixed(503, 10035, "account not found");
const NO_SUCH_PEER: ApiError = ApiError::fixed(400, 10040, "peer not a member");
const NOT_REMAPPED: ApiError = ApiError::fixed(503, 10075, "peer remap failed");
const ONLY_COPY: ApiError = ApiError::fixed(
    503,
    10075,
    "peer remap failed: the peer is offline, and has the only copy of the stream",
);
const NOT_MOVING: ApiError = ApiError::fixed(400, 10129, "stream move not in progress");
const NO_QUORUM_LEFT: ApiError =
    ApiError::fixed(500, 10041, "too few of the other servers are online to go on without it");
const NO_SUCCESSOR: ApiError = ApiError::fixed(500, 10041, "no other server has taken the lead");

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerRemoval {
    peer: String,
    peer_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PeerRemoval {
    /// Its name, or its id.
    peer: String,
}

/// The first three say which server the stream is to leave.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Move {
    server: String,
    cluster: String,
    domain: String,
    tags: Vec<String>,
}

impl Leader {
    /// It is answered once the lead has passed.
    pub(super) fn step_down(&mut self, call: Box<Call>, cx: &mut Context) {
        match step_down(&call, self.key, cx) {
            Ok(true) => self.stepping_down.push(*call),
            Ok(false) => call.answer(&mut cx.world, Ok(json!({"success": true}))),
            Err(error) => call.refuse(&mut cx.world, error),
        }
    }

    pub fn stay(&mut self, world: &mut World) {
        self.stepping_down.drain(..).for_each(|call| call.refuse(world, NO_SUCCESSOR));
    }

    pub(super) fn remove_server(
        &mut self,
        call: &Call,
        gauges: &Gauges,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        let request: ServerRemoval = call.request(&cx.world)?.ok_or(ApiError::BAD_REQUEST)?;
        let is_meant = |name: &str| match request.peer_id.as_str() {
            "" => name == request.peer,
            id => peer_id(name) == id,
        };
        let mut roll = self.catalog.roll.clone();
        let found = roll.servers.iter_mut().find(|(name, it)| it.is_active() && is_meant(name));
        let (name, enrolment) = found.ok_or(NO_SUCH_SERVER)?;
        let (name, cluster) = (name.clone(), enrolment.cluster.clone());
        enrolment.standing = Standing::Retiring;

        let is_online = |name: &str| cx.world.cluster.is_online(server_id(name));
        let mut after = roll.clone();
        after.choose_voters(|name| !is_online(name));
        let weigh = |name: &String| if is_online(name) { 1 } else { -1 };
        if after.with(Standing::Voter).map(weigh).sum::<i32>() <= 0 {
            return Err(NO_QUORUM_LEFT);
        }
        info!("JetStream cluster removes the server {name}");
        // The streams go first: the roll may cost this server the lead.
        let before = std::mem::replace(&mut self.catalog.roll, roll.clone());
        self.mend(gauges, cx);
        self.catalog.roll = before;
        self.call_roll(roll, cx);
        let id = peer_id(&name);
        let fields = json!({"server": name, "server_id": id, "cluster": cluster});
        announce("SERVER.REMOVED", fields, &mut cx.world);
        Ok(Verdict::Done)
    }

    /// Without a server to take its place, only one that is offline is removed, since that may give
    /// the stream its quorum back. The answer is nats-server's refusal all the same.
    pub(super) fn remove_peer(
        &mut self,
        account: &str,
        call: &Call,
        gauges: &Gauges,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        let request = call.request(&cx.world)?.filter(|it: &PeerRemoval| !it.peer.is_empty());
        let PeerRemoval { peer } = request.ok_or(ApiError::BAD_REQUEST)?;
        let old = self.catalog.shown(account, &call.stream).ok_or(ApiError::STREAM_NOT_FOUND)?;
        let is_meant = |name: &&String| **name == peer || peer_id(name) == peer;
        let server = old.hosts().find(is_meant).ok_or(NO_SUCH_PEER)?;
        let is_online = cx.world.cluster.is_online(server_id(server));
        if !is_online && old.is_only_on(server) {
            return Err(ONLY_COPY);
        }
        let mut record = old.revised();
        let is_replaced = self.evict(&mut record, server, gauges, &mut cx.world);
        if (is_replaced || !is_online) && record.seat != old.seat {
            self.put(record, cx);
        }
        if is_replaced { Ok(Verdict::Done) } else { Err(NOT_REMAPPED) }
    }

    /// Takes one replica to another server of its cluster, or else all of them to another cluster.
    pub(super) fn relocate(
        &mut self,
        account: &str,
        call: &Call,
        gauges: &Gauges,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        let request: Move = call.request(&cx.world)?.unwrap_or_default();
        let old = self.movable(account, call, &cx.world)?;
        let source = match request.server.is_empty() {
            true => old.seat.servers.first().ok_or(NO_SUCH_PEER)?,
            false => &request.server,
        };
        let is_like = |asked: &str, own: &str| asked.is_empty() || asked == own;
        let enrolment = self.catalog.roll.servers.get(source);
        if !enrolment.is_some_and(|it| is_like(&request.cluster, &it.cluster))
            || !is_like(&request.domain, cx.world.domain)
        {
            return Err(NO_SUCH_SERVER);
        } else if old.origin().is_some() {
            return Err(MOVING);
        } else if !old.seat.servers.contains(source) {
            return Err(NO_SUCH_PEER);
        } else if let Some(verdict) = wait_for(old, cx) {
            return Ok(verdict);
        }

        let mut sites = self.sites(old.config(), Some(&old.seat), gauges, &mut cx.world);
        let kept: Vec<_> = old.seat.servers.iter().filter(|it| *it != source).cloned().collect();
        sites.retain(|it| {
            it.name != source && (it.is_online || kept.iter().any(|name| name == it.name))
        });
        let wish = wish(old.config(), &cx.world);
        let wish = Wish { tags: &[wish.tags, &request.tags].concat(), ..wish };
        let (servers, cluster) = match (Wish { kept: &kept, ..wish }).within(&old.cluster, &sites) {
            Ok(servers) => (servers, old.cluster.clone()),
            Err(objections) => {
                sites.retain(|site| site.cluster != old.cluster);
                wish.near(&old.cluster, &sites).map_err(|more| objections.and(more))?
            }
        };
        let (name, from, to) = (&call.stream, old.seat.servers.join(", "), servers.join(", "));
        info!("Requested move for stream '{account} > {name}' from {from} to {to}");
        let mut record = old.revised();
        record.cluster = cluster;
        record.reseat(servers);
        record.moves_from(old.home());
        Ok(Verdict::Show(self.put(record, cx)))
    }

    pub(super) fn cancel_move(
        &mut self,
        account: &str,
        call: &Call,
        cx: &mut Context,
    ) -> Result<Verdict, ApiError> {
        let old = self.movable(account, call, &cx.world)?;
        let origin = old.origin().ok_or(NOT_MOVING)?.clone();
        if let Some(verdict) = wait_for(old, cx) {
            return Ok(verdict);
        }
        info!("Requested cancel of move for stream '{account} > {}'", call.stream);
        let mut record = old.revised();
        rare!("a move is cancelled");
        record.return_to(origin);
        Ok(Verdict::Show(self.put(record, cx)))
    }

    fn movable(
        &self,
        account: &str,
        call: &Call,
        world: &World,
    ) -> Result<&Arc<StreamRecord>, ApiError> {
        let is_known = world.policy.accounts.find(account).is_some();
        let error = if is_known { ApiError::STREAM_NOT_FOUND } else { NO_SUCH_ACCOUNT };
        self.catalog.shown(account, &call.stream).ok_or(error)
    }
}

/// As infos show it.
fn peer_id(server: &str) -> String {
    server_id(server).to_string()
}
