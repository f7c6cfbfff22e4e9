//! `/raftz`: this server's replicas, by the name of their group.

use std::collections::BTreeMap;
use std::ops::Not;
use std::time::Duration;

use midge_raft::Role;
use serde::{Deserialize, Serialize};

use super::http::Request;
use super::json::{Json, finish};
use super::{Failure, Observer};
use crate::jetstream::Moment;
use crate::jetstream::report::{GroupReport, Query};
use crate::protocol::format_duration;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RaftzOptions {
    pub account: String,
    pub group: String,
}

#[derive(Default, Serialize)]
struct Group<'a> {
    id: &'a str,
    state: &'static str,
    size: usize,
    quorum_needed: usize,
    /// It learns, and has no vote.
    #[serde(skip_serializing_if = "Not::not")]
    observer: bool,
    committed: u64,
    applied: u64,
    #[serde(skip_serializing_if = "Not::not")]
    catching_up: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leader_since: Option<Moment>,
    ever_had_leader: bool,
    term: u64,
    /// The last index of its log.
    pindex: u64,
    system_account: bool,
    traffic_account: &'a str,
    /// A leader's entries that are not yet committed.
    ipq_proposal_len: u64,
    /// Entries and answers are handled in the turn that brings them, so none ever waits.
    ipq_entry_len: u64,
    ipq_resp_len: u64,
    ipq_apply_len: u64,
    peers: BTreeMap<&'a str, Peer<'a>>,
    shard: usize,
    quiet: bool,
}

#[derive(Serialize)]
struct Peer<'a> {
    name: &'a str,
    known: bool,
    /// Only a leader knows these.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_replicated_index: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_seen: Option<String>,
}

impl Observer {
    pub fn raftz(&self, options: &RaftzOptions) -> Result<Json, Failure> {
        let policy = self.current().policy;
        let is_clustered = policy.options.jetstream.as_ref().is_some_and(|it| it.cluster.is_on);
        let system = policy.accounts.system().and_then(|id| policy.accounts.name_of(id));
        let Some(system) = system.filter(|_| is_clustered) else {
            return Err(Failure::NotFound("No Raft nodes registered".into()));
        };
        let report = self.inspect(Query { with_groups: true, ..Query::default() })?;
        // As on nats-server, a group's account is the one that carries its traffic.
        let is_asked = |asked: &str, name: &str| asked.is_empty() || asked == name;
        let all = report.metadata.iter().chain(&report.groups);
        let chosen = all
            .filter(|it| is_asked(&options.account, system) && is_asked(&options.group, &it.name));
        let groups: BTreeMap<_, _> = chosen.map(|it| (&it.name, Group::new(it, system))).collect();
        Ok(finish(&BTreeMap::from_iter((!groups.is_empty()).then_some((system, groups)))))
    }
}

impl RaftzOptions {
    pub(super) fn read(request: &Request) -> Self {
        Self { account: request.text("acc"), group: request.text("group") }
    }
}

impl<'a> Group<'a> {
    fn new(report: &'a GroupReport, system: &'a str) -> Self {
        let GroupReport { peer, leader, shard, info, status, .. } = report;
        let commit = status.as_ref().map(|status| status.commit).filter(|_| report.is_leading());
        let followers = info.replicas.iter().filter(|other| other.peer != *peer).map(|other| {
            let last_seen = commit.map(|_| format_duration(Duration::from_nanos(other.active)));
            let last_replicated_index = commit.map(|commit| commit.saturating_sub(other.lag));
            (
                &*other.peer,
                Peer { name: &other.name, known: true, last_replicated_index, last_seen },
            )
        });
        let leading = leader.iter().filter(|leader| *leader != peer).map(|leader| {
            let (last_replicated_index, last_seen) = (None, None);
            (&**leader, Peer { name: &info.leader, known: true, last_replicated_index, last_seen })
        });
        let closed = Self {
            id: peer,
            state: "CLOSED",
            leader: leader.as_deref(),
            leader_since: info.leader_since,
            system_account: true,
            traffic_account: system,
            peers: followers.chain(leading).collect(),
            shard: *shard,
            ..Self::default()
        };
        let Some(status) = status else { return closed };
        let voters = || status.members.iter().filter(|member| member.is_voter);
        let observer = voters().all(|voter| voter.id != status.id);
        Self {
            state: match status.role {
                Role::Leading => "LEADER",
                Role::Leaderless if !observer => "CANDIDATE",
                _ => "FOLLOWER",
            },
            size: voters().count(),
            quorum_needed: voters().count() / 2 + 1,
            observer,
            committed: status.commit,
            applied: status.applied.index,
            catching_up: status.role != Role::Leaderless && !status.is_current,
            ever_had_leader: status.term > 0 && status.commit > 0,
            term: status.term,
            pindex: status.last,
            ipq_proposal_len: commit.map_or(0, |commit| status.last.saturating_sub(commit)),
            ipq_apply_len: status.commit.saturating_sub(status.applied.index),
            quiet: status.is_quiet,
            ..closed
        }
    }
}
