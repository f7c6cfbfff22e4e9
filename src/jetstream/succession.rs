//! What clients see of a group's leaders: the call to step down, and the advisories.

use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::StreamKey;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::api::{ApiError, Call, advise};
use super::cluster::{Server, server_id};
use super::config::Placement;
use super::context::Context;
use super::groups::{PeerInfo, Refusal};
use super::stream::Facts;
use crate::accounts::AccountId;

/// Longer than an election takes, even after a leader has frozen.
const LEADERLESS_MAX: Duration = Duration::from_secs(4);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const NO_REPLACEMENT: &str = "no replacement peer connected";

#[derive(Default, Deserialize)]
#[serde(default)]
struct StepDownRequest {
    placement: Option<Placement>,
}

/// Whose group it is.
pub struct Title<'a> {
    pub account: AccountId,
    /// The account's name.
    pub owner: &'a str,
    pub stream: &'a str,
    pub consumer: Option<&'a str>,
}

#[derive(Serialize)]
struct Advisory<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    account: &'a str,
    stream: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader: Option<&'a str>,
    replicas: &'a [PeerInfo],
}

/// Watches for a group that stays without a leader.
#[derive(Default)]
pub struct Vigil {
    /// Forgotten once its loss has been announced.
    had_leader: bool,
    due: Option<Instant>,
}

/// Starts the handover that `call` asks for. Returns false if there is no other replica.
pub fn step_down(call: &Call, key: StreamKey, cx: &mut Context) -> Result<bool, ApiError> {
    let candidates = successors(call, key, cx)?;
    if candidates.is_empty() {
        return Ok(false);
    }
    for candidate in candidates {
        match cx.groups.hand_over(key, candidate) {
            Ok(()) => return Ok(true),
            Err(Refusal::NoSuccessor) => {}
            Err(refusal) => return Err(ApiError::new(500, 10041, refusal.to_string())),
        }
    }
    Err(no_peers(NO_REPLACEMENT.into()))
}

/// Those that `call` would have take over, where `None` is any. Empty if there is no other replica.
pub fn successors(
    call: &Call,
    key: StreamKey,
    cx: &Context,
) -> Result<Vec<Option<ServerId>>, ApiError> {
    let request: StepDownRequest = call.request(&cx.world)?.unwrap_or_default();
    let peers = cx.groups.status(key).map(|status| status.peers).unwrap_or_default();
    if peers.is_empty() {
        return Ok(Vec::new());
    }
    let cluster = &cx.world.cluster;
    let mut peers = peers.iter().filter_map(|peer| cluster.server(peer.member.server));
    let candidates: Vec<_> = match &request.placement {
        None => vec![None],
        Some(Placement { preferred, .. }) if *preferred == cluster.me().name => {
            return Err(no_peers(format!("preferred server {preferred:?} is already leader")));
        }
        Some(Placement { preferred, .. }) if !preferred.is_empty() => {
            let unknown = || no_peers(format!("preferred server {preferred:?} not known"));
            vec![Some(peers.find(|peer| peer.name == *preferred).ok_or_else(unknown)?.id)]
        }
        Some(placement) => peers.filter(|it| suits(it, placement)).map(|it| Some(it.id)).collect(),
    };
    if candidates.is_empty() { Err(no_peers(NO_REPLACEMENT.into())) } else { Ok(candidates) }
}

fn suits(server: &Server, Placement { cluster, tags, .. }: &Placement) -> bool {
    let has_tag = |tag: &String| server.tags.iter().any(|it| it.eq_ignore_ascii_case(tag));
    server.is_online
        && (cluster.is_empty() || *cluster == server.cluster)
        && tags.iter().all(has_tag)
}

fn no_peers(description: String) -> ApiError {
    ApiError::new(400, 10005, description)
}

impl<'a> Title<'a> {
    pub fn of_stream(Facts { account, charter, .. }: &'a Facts) -> Self {
        let (owner, stream) = (&charter.account, &charter.config.name);
        Self { account: *account, owner, stream, consumer: None }
    }

    /// This server leads. As in nats-server, that is no news for a lone replica.
    pub fn announce_leader(&self, key: StreamKey, cx: &mut Context) {
        if cx.groups.seat(key).is_none_or(|seat| seat.servers.len() + seat.leaving.len() > 1) {
            info!("JetStream cluster new {} leader for '{self}'", self.noun());
            let leader = cx.world.cluster.me().name.clone();
            self.announce("leader_elected", Some(&leader), key, cx);
        }
    }

    fn noun(&self) -> &'static str {
        if self.consumer.is_some() { "consumer" } else { "stream" }
    }

    /// In its account, and in the system's.
    fn announce(&self, event: &str, leader: Option<&str>, key: StreamKey, cx: &mut Context) {
        let (noun, stream, consumer) = (self.noun(), self.stream, self.consumer);
        let kind = format!("io.nats.jetstream.advisory.v1.{noun}_{event}");
        let topic = format!("{noun}.{event}").to_uppercase();
        let mut subject = format!("$JS.EVENT.ADVISORY.{topic}.{stream}");
        subject.extend(consumer.into_iter().flat_map(|name| [".", name]));
        let replicas = &cx.groups.info(key, &cx.world).map(|it| it.replicas).unwrap_or_default();
        let system = cx.world.policy.accounts.system().map(|it| (it, self.owner));
        for (to, account) in [(self.account, "")].into_iter().chain(system) {
            let fields = Advisory { account, stream, consumer, leader, replicas };
            advise(&mut cx.world, to, &subject, &kind, fields);
        }
    }
}

impl std::fmt::Display for Title<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} > {}", self.owner, self.stream)?;
        self.consumer.map_or(Ok(()), |name| write!(out, " > {name}"))
    }
}

impl Vigil {
    /// For each change of role, and for the moment that it returns.
    ///
    /// One replica speaks for all that it can reach: the first of them in the seat.
    pub fn watch(&mut self, title: &Title, key: StreamKey, cx: &mut Context) -> Instant {
        let now = cx.world.now;
        if cx.groups.leader(key).is_some() {
            *self = Self { had_leader: true, due: None };
        } else if self.had_leader && *self.due.get_or_insert(now + LEADERLESS_MAX) <= now {
            let servers = cx.groups.seat(key).into_iter().flat_map(|seat| &seat.servers);
            let first =
                servers.map(|name| server_id(name)).find(|&it| cx.world.cluster.is_online(it));
            self.due = Some(now + CHECK_INTERVAL);
            if first == Some(cx.world.cluster.me().id) {
                warn!("JetStream cluster {} '{title}' has NO quorum, stalled", title.noun());
                title.announce("quorum_lost", None, key, cx);
                *self = Self::default();
            }
        }
        self.due.unwrap_or(Instant::NEVER)
    }
}
