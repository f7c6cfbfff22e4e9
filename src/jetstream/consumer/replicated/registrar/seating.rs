//! On which of its stream's servers a consumer lives.

use std::time::Duration;

use midge_shards::Instant;

use super::Registrar;
use crate::jetstream::api::Call;
use crate::jetstream::cluster::server_id;
use crate::jetstream::config::{ConsumerConfig, Retention};
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::Context;
use crate::jetstream::groups::{GroupId, Seat};
use crate::jetstream::stream::Facts;
use midge_raft::ServerId;

const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(500);
/// A replica of the stream that lacks more entries than this would keep a new consumer waiting.
const LAG_MAX: u64 = 64;

/// Its first leader is on its caller's server if it can be, which saves each message a hop. But
/// where acks remove messages, that saves more beside the stream's leader.
pub fn first_seat(
    config: &ConsumerConfig,
    call: &Call,
    stream: &Facts,
    cx: &mut Context,
) -> Result<Seat, ConsumerError> {
    let caller = call
        .home
        .map(|home| home.server)
        .filter(|_| stream.charter.config.retention == Retention::Limits);
    let servers = choose(config, &[], Some(caller.unwrap_or(cx.world.cluster.me().id)), stream, cx);
    let online = servers.iter().filter(|name| cx.world.cluster.is_online(server_id(name))).count();
    let lacks_room = servers.len() > 1 && servers.iter().any(|name| is_full(server_id(name), cx));
    if 2 * online <= servers.len() || lacks_room {
        return Err(ConsumerError::NoServers);
    }
    Ok(Seat::new(servers, &mut cx.world))
}

/// For one that the stream's leader finds without a seat.
pub fn adoptive_seat(config: &ConsumerConfig, stream: &Facts, cx: &mut Context) -> Seat {
    let me = cx.world.cluster.me();
    let (id, name) = (me.id, me.name.clone());
    let servers = choose(config, &[], Some(id), stream, cx);
    Seat::new(if servers.is_empty() { vec![name] } else { servers }, &mut cx.world)
}

/// Whether a server has its `max_ha_assets`. Of the others that is known a moment late.
fn is_full(id: ServerId, cx: &Context) -> bool {
    if id == cx.world.cluster.me().id {
        cx.world.limits.max_ha_assets.is_some_and(|most| cx.groups.replicated() as u64 >= most)
    } else {
        cx.world.cluster.server(id).is_some_and(|server| server.is_full)
    }
}

/// The best come first. It stays where it is as far as it can.
fn choose(
    config: &ConsumerConfig,
    present: &[String],
    preferred: Option<ServerId>,
    stream: &Facts,
    cx: &mut Context,
) -> Vec<String> {
    let mut servers = stream.seat().map(|seat| seat.servers.clone()).unwrap_or_default();
    let count = config.replicas(servers.len() as i64, stream.charter.config.retention);
    let peers = cx.groups.status(stream.key).map(|status| status.peers).unwrap_or_default();
    cx.world.random.shuffle(&mut servers);
    let cluster = &cx.world.cluster;
    servers.sort_by_cached_key(|name| {
        let id = server_id(name);
        let is_current = id == cluster.me().id
            || peers
                .iter()
                .any(|it| it.member.server == id && it.is_reachable && it.lag <= LAG_MAX);
        (
            !present.contains(name),
            !cluster.is_staying(id),
            count > 1 && is_full(id, cx),
            !is_current,
            Some(id) != preferred,
        )
    });
    servers.truncate(count as usize);
    servers
}

impl Registrar {
    pub fn are_seated(&self, stream: &Facts) -> bool {
        let is_within = |seat: &Seat| {
            seat.hosts().all(|name| stream.seat().is_some_and(|seat| seat.servers.contains(name)))
        };
        self.roster.iter().all(|ledger| is_within(&ledger.enrolment.seat))
    }

    pub fn seated(&mut self, group: GroupId, settled: &Seat, cx: &mut Context) {
        let Some(&key) = self.keys.get(&group) else { return };
        let seat = &mut self.roster[key].enrolment.seat;
        if seat == settled && !seat.leaving.is_empty() {
            seat.settle();
            self.write(key, cx);
        }
    }

    /// Fits a consumer's seat to its configuration and its stream's seat. Returns whether that has
    /// changed it.
    pub(super) fn reseat(&mut self, key: Key, stream: &Facts, cx: &mut Context) -> bool {
        let (Some(bounds), ledger) = (stream.seat(), &mut self.roster[key]) else { return false };
        let before = ledger.enrolment.seat.clone();
        let leader = cx.groups.key(before.group).and_then(|key| cx.groups.leader(key));
        let servers = choose(ledger.config(), &before.servers, leader, stream, cx);
        let seat = &mut ledger.enrolment.seat;
        if servers.len() != seat.servers.len()
            || servers.iter().any(|it| !seat.servers.contains(it))
        {
            seat.move_to(servers);
        }
        for name in seat.leaving.clone().iter().filter(|name| bounds.has_given_up(name)) {
            seat.give_up(name);
        }
        *seat != before
    }

    /// Deletes the ephemerals that have had no server for their `inactive_threshold`, since they
    /// cannot find that out themselves.
    pub(super) fn call_roll(&mut self, stream: &Facts, cx: &mut Context) {
        let now = cx.world.now;
        if now < self.roll_call_at {
            return;
        }
        self.roll_call_at = Instant::NEVER;
        let mut lost = Vec::new();
        for (key, ledger) in
            self.roster.iter_mut().filter(|it| it.1.config().durable_name.is_empty())
        {
            self.roll_call_at = now + ROLL_CALL_INTERVAL;
            let is_offline = ledger.is_offline(&cx.world);
            ledger.offline_since = is_offline.then(|| ledger.offline_since.unwrap_or(now));
            let threshold = ledger.config().inactive_threshold.positive();
            if ledger.offline_since.zip(threshold).is_some_and(|(since, most)| since + most <= now)
            {
                lost.push(key);
            }
        }
        lost.into_iter().for_each(|key| self.delete(key, None, stream, cx));
    }
}
