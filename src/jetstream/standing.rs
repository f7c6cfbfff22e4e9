//! How a shard's replicas stand in their groups, for monitoring.

use midge_raft::{Role, Status};
use midge_storage::StreamKey;

use super::context::Context;
use super::groups::{ClusterInfo, ElectionReport};
use super::report::Totals;

pub struct GroupReport {
    pub name: String,
    /// This server's, as [`PeerInfo::peer`](super::groups::PeerInfo::peer) has the others'.
    pub peer: String,
    pub leader: Option<String>,
    pub shard: usize,
    pub info: ClusterInfo,
    /// `None` while the replica is being founded or rebuilt.
    pub status: Option<Status>,
    pub elections: ElectionReport,
    /// Of its state, unless the storage has yet to apply some of what it was given.
    #[cfg(test)]
    pub digest: Option<u64>,
}

impl GroupReport {
    /// `None` for a stream that has no log.
    pub(super) fn of(key: StreamKey, cx: &Context) -> Option<Self> {
        Some(Self {
            name: cx.groups.label(key)?.name(),
            peer: cx.world.cluster.me().id.to_string(),
            leader: cx.groups.leader(key).map(|leader| leader.to_string()),
            shard: cx.world.cluster.shard().index(),
            info: cx.groups.info(key, &cx.world)?,
            status: cx.groups.status(key),
            elections: cx.groups.elections(key, cx.world.now)?,
            #[cfg(test)]
            digest: cx.storage.is_applied(key).then(|| cx.storage.digest(key)),
        })
    }

    /// Its own and its consumers'.
    pub(super) fn of_stream(key: StreamKey, cx: &Context) -> Vec<Self> {
        [key].into_iter().chain(consumers(key, cx)).filter_map(|key| Self::of(key, cx)).collect()
    }

    pub fn is_leading(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.role == Role::Leading)
    }
}

/// Counts what a stream with `consumer_count` consumers leads here. Returns what keeps this server
/// from standing in for the others, if anything does.
pub(super) fn count(
    key: StreamKey,
    consumer_count: usize,
    totals: &mut Totals,
    cx: &Context,
) -> Option<String> {
    let (groups, consumers) = (&cx.groups, consumers(key, cx));
    totals.streams_led += usize::from(groups.is_leading(key));
    totals.consumers_led += match groups.label(key) {
        Some(_) => consumers.iter().filter(|&&key| groups.is_leading(key)).count(),
        None => consumer_count,
    };
    let behind = consumers.iter().filter_map(|&key| lack(key, cx)).collect::<Vec<_>>();
    match (lack(key, cx), behind.first()) {
        (Some(lack), _) => Some(format!("is not current: it {lack}")),
        (None, Some(lack)) => {
            Some(format!("has {} consumers that are not current: one {lack}", behind.len()))
        }
        (None, None) => None,
    }
}

fn lack(key: StreamKey, cx: &Context) -> Option<&'static str> {
    match cx.groups.role(key) {
        Role::Leaderless => Some("has no leader"),
        _ => (!cx.groups.is_current(key) || cx.groups.is_recruit(key))
            .then_some("is catching up with its leader"),
    }
}

fn consumers(key: StreamKey, cx: &Context) -> Vec<StreamKey> {
    cx.groups.label(key).map(|label| cx.groups.consumers_of(label.group)).unwrap_or_default()
}
