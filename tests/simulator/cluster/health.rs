//! Looks into the servers: whether replicas agree, and whether the cluster is well.

use std::collections::BTreeMap;

use midge_raft::{ERA, Point, ReplicaId};
use serde_json::json;
use tracing::info;

use super::site::Site;
use crate::accounts::STRAY_NAME;
use crate::jetstream::report::{GroupReport, Report};
use crate::simulator::jetstream::Outcome;

/// The digest of every state that a replica has been seen in, and on which server.
#[derive(Default)]
pub struct States(BTreeMap<State, (u64, usize)>);

/// A group, an entry, and its members if the group has been founded again. One that starts from
/// nothing a second time comes to the same entries, with other members.
type State = (String, Point, Vec<ReplicaId>);

/// What a server says until an operator sees to it. That is no ailment once data has been lost.
const CASUALTIES: [&str; 2] = ["has lost its only replica to damage", "midge.accepted_loss"];

impl States {
    /// While all shards sleep. Returns what keeps the cluster from being well, if anything does.
    pub fn examine(&mut self, site: &mut Site) -> Outcome<Option<String>> {
        let (mut reports, mut ailment) = (Vec::new(), None);
        for (number, machine) in site.machines[..site.peers].iter_mut().enumerate() {
            let node = machine.node.as_mut().filter(|it| it.stopping_since.is_none());
            let Some(node) = node.filter(|it| !it.server.shards.is_any_frozen()) else {
                ailment = Some(format!("s{number} is not running"));
                continue;
            };
            let mut report = node.inspect();
            let is_casualty = |sentence: &str| CASUALTIES.iter().any(|it| sentence.contains(it));
            report.troubles.retain(|it| !(site.has_rotted && is_casualty(&it.sentence)));
            report.troubles.retain(|it| !(machine.is_harmed && it.sentence.contains(STRAY_NAME)));
            groups(&report).try_for_each(|group| self.compare(number, group))?;
            reports.push(report);
        }
        Ok(ailment.or_else(|| diagnose(&reports)))
    }

    fn compare(&mut self, server: usize, group: &GroupReport) -> Outcome {
        let GroupReport { name, status: Some(status), digest: Some(digest), .. } = group else {
            return Ok(());
        };
        if status.applied.index > 0 && !status.is_importing {
            let point = status.applied;
            let members = status.members.iter().filter(|_| point.term >= ERA).map(|it| it.id);
            let state = (name.clone(), point, members.collect());
            let (first, other) = *self.0.entry(state).or_insert((*digest, server));
            ensure!(first == *digest, Diverged, "{name} at {point:?}, on s{other} and s{server}");
        }
        Ok(())
    }
}

/// For whoever looks into a cluster that does not become well.
pub fn log_groups(site: &mut Site) {
    for (number, machine) in site.machines[..site.peers].iter_mut().enumerate() {
        let Some(report) = machine.node.as_mut().map(|node| node.inspect()) else { continue };
        report.troubles.iter().for_each(|it| info!("STATE of s{number}: {}", it.sentence));
        for GroupReport { name, status, .. } in groups(&report) {
            info!("STATE of s{number}: {name} is {status:?}");
        }
    }
}

fn groups(report: &Report) -> impl Iterator<Item = &GroupReport> {
    report.metadata.iter().chain(&report.groups)
}

/// `reports` are of all servers.
fn diagnose(reports: &[Report]) -> Option<String> {
    let mut replicas = BTreeMap::<_, Vec<_>>::new();
    for (number, report) in reports.iter().enumerate() {
        if let Some(trouble) = report.troubles.first() {
            return Some(format!("s{number} says: {}", trouble.sentence));
        }
        groups(report).for_each(|it| replicas.entry(&it.name).or_default().push((number, it)));
    }
    if let Some((name, replicas)) = replicas.iter().find(|(_, replicas)| !is_whole(replicas)) {
        let replicas = replicas.iter().map(|(server, it)| (server, &it.status, &it.info));
        return Some(format!("{name} is not whole: {:?}", Vec::from_iter(replicas)));
    }
    let streams = reports.iter().flat_map(|report| &report.streams);
    streams.clone().filter(|it| it.is_leading && it.account != STRAY_NAME).find_map(|stream| {
        let count = streams.clone().filter(|other| other.name == stream.name).count();
        let wanted = &json!(stream.info)["config"]["num_replicas"];
        (*wanted != count).then(|| format!("{} has {count} replicas of {wanted}", stream.name))
    })
}

/// They are exactly the servers that it is assigned to, all vote, and all have applied everything.
fn is_whole(replicas: &[(usize, &GroupReport)]) -> bool {
    let leader = replicas.iter().find(|(_, replica)| replica.is_leading());
    let Some((_, GroupReport { status: Some(lead), info, .. })) = leader else { return false };
    let is_level = |(_, replica): &(usize, &GroupReport)| {
        replica.status.as_ref().is_some_and(|status| {
            status.applied == Point { index: lead.last, term: lead.term }
                && status.term == lead.term
                && lead.members.iter().any(|member| member.id == status.id && member.is_voter)
        })
    };
    [lead.members.len(), info.replicas.len() + 1] == [replicas.len(); 2]
        && replicas.iter().all(is_level)
}
