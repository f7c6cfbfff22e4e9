//! Founds a group that has no quorum of voters and never will: the metadata at first, and any group
//! whose replicas have lost their logs.
//!
//! 1. Every server that may hold some of the group is surveyed. While one is silent, nothing happens.
//! 2. The replica with the most recent log convenes. It asks each for a pledge: to give up its id
//!    for a new one, in a term of a new era, provided that it is still just as it was reported.
//! 3. Once all have flushed that, it founds the group on its own log, with the new ids as voters.
//!
//! After step 2 no earlier id is left to vote or acknowledge, and the new ones follow no earlier
//! leader. So the logs that were compared are final, and the convener's has whatever was committed,
//! if any replica that acknowledged it is left. That holds even if the survey was wrong to find the
//! group beyond help. An attempt that is cut short leaves only replicas that are not members, which
//! a leader or the next attempt takes in.
//!
//! A group is also convened if it is in an **impasse**: its quorum needs voters whose snapshots wait
//! for damaged messages, which only a quorum could give up. Those voters are then no founders.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use midge_raft::{ERA, GroupId, ReplicaId, ServerId};
use midge_storage::{Storage, StreamKey, rare};
use serde::{Deserialize, Serialize};
use tracing::{debug, error, info, warn};

use super::fellows::is_fellow;
use super::life::Legacy;
use super::replica::Stage;
use super::report::{Fitness, Log, Report};
use super::seat::ids;
use super::survey::Word;
use super::{Groups, Kind};
use crate::jetstream::context::World;

/// For the pledges to be flushed.
const PLEDGES_WAIT: Duration = Duration::from_secs(5);
/// For the seats of metadata that has become current to reach the shards.
const SEATS_WAIT: Duration = Duration::from_millis(200);
/// Before a wait is worth a warning.
const COMPLAINT_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pledge {
    reported: Log,
    group: GroupId,
    id: u64,
    term: u64,
    is_convener: bool,
    /// Whoever it takes for its leader can never take office.
    #[serde(default)]
    is_impasse: bool,
}

pub(super) struct Pledges {
    number: u64,
    founders: Vec<(ServerId, ReplicaId)>,
    term: u64,
    awaited: BTreeSet<ServerId>,
}

impl Groups {
    /// The servers that may hold some of the group, this one included.
    pub(super) fn holders(&self, key: StreamKey, world: &World) -> Vec<ServerId> {
        let replica = &self.table[key];
        let mut servers = BTreeSet::from_iter(replica.voters().chain([self.me]));
        if let Some(latest) = replica.inquiry.as_ref().and_then(|it| most_committed(it.reports())) {
            servers.extend(latest.voters.iter().map(|(server, _)| *server));
        }
        if replica.label.kind == Kind::Metadata {
            let fellows = world.cluster.servers().filter(|server| is_fellow(server, world));
            servers.extend(fellows.map(|server| server.id));
        } else if let Some(seat) = &replica.seat {
            servers.extend(ids(&seat.servers).chain(ids(&seat.leaving)));
            servers.retain(|&server| !seat.bans(server));
        }
        servers.into_iter().collect()
    }

    pub(super) fn consider_convening(
        &mut self,
        key: StreamKey,
        storage: &mut Storage,
        world: &mut World,
    ) {
        if self.find_better(key, storage, world) {
            return;
        }
        let holders = self.holders(key, world);
        self.ask(key, &holders, world);
        let is_impasse = self.is_in_impasse(key);
        let Some(reports) = self.gather(key, &holders, is_impasse, world) else { return };
        let latest = most_committed(reports.iter().map(|(server, report)| (*server, report)));
        if !is_impasse && latest.is_some_and(|latest| has_quorum(&latest.voters, &reports)) {
            return;
        }
        let rank = |(server, report): &&(ServerId, Report)| {
            // No other knows of the impasse.
            let is_witness = is_impasse && *server == self.me;
            (report.log.fitness, report.log.last, is_witness, Reverse(*server))
        };
        let Some((best, own)) = reports.iter().max_by_key(rank) else { return };
        self.table[key].inquiry.as_mut().expect("it has the answers").end_survey();
        if *best != self.me {
            return self.say(key, *best, 0, Word::Urge, world);
        }
        let is_kept = |log: &Log| log.fitness != Fitness::Sound || self.holds(key, log.committed);
        if reports.iter().all(|(_, report)| is_kept(&report.log)) {
            self.convene(key, &own.log, &reports, is_impasse, world);
        } else {
            // Its last entries are of a later term, but another replica has committed over them.
            self.shut(key, Stage::Broken, storage);
            self.renew(key, Legacy::State, storage);
        }
    }

    pub(super) fn pledge(
        &mut self,
        key: StreamKey,
        convener: (ServerId, u64),
        Pledge { reported, group, id, term, is_convener, is_impasse }: Pledge,
        storage: &mut Storage,
        world: &World,
    ) {
        let is_as_reported = |it: Report| it.log == reported && !it.is_led(is_impasse);
        let is_free = group == reported.group || self.table.key(group).is_none();
        if !self.report(key, storage, world).is_some_and(is_as_reported) || !is_free {
            rare!("a pledge is refused");
            return;
        }
        let legacy = match reported.fitness {
            Fitness::Sound | Fitness::Blank => Legacy::State,
            Fitness::Broken if is_convener => Legacy::Remains,
            Fitness::Broken | Fitness::Importing => Legacy::Nothing,
        };
        if group != reported.group {
            self.regroup(key, group, storage);
        }
        self.renew_as(key, legacy, (ReplicaId(id), term), storage).convener = Some(convener);
    }

    pub(super) fn hear_pledged(&mut self, key: StreamKey, from: ServerId, number: u64) {
        let Some(inquiry) = &mut self.table[key].inquiry else { return };
        let is_last = |pledges: &mut Pledges| {
            pledges.number == number && pledges.awaited.remove(&from) && pledges.awaited.is_empty()
        };
        let Some(Pledges { founders, term, .. }) = inquiry.pledges.take_if(is_last) else { return };
        let Some(group) = self.open_group(key) else { return };
        if self.status(key).is_some_and(|status| status.term == term)
            && let Err(refusal) = self.host.refound(group, &founders)
        {
            debug!("Cannot found {} yet: {refusal}", self.table[key]);
        }
    }

    /// Returns whether some answer has made the replica start anew, to be filled by its peers.
    fn find_better(&mut self, key: StreamKey, storage: &mut Storage, world: &World) -> bool {
        let Some(own) = self.report(key, storage, world).map(|report| report.log) else {
            return false;
        };
        let Some(inquiry) = &self.table[key].inquiry else { return false };
        let is_of_fellow =
            |server| world.cluster.server(server).is_some_and(|it| is_fellow(it, world));
        let reports = inquiry.reports().filter(|(server, _)| is_of_fellow(*server));
        let logs = reports.map(|(_, report)| report.log);
        let founded: Vec<_> = logs.filter(|log| log.fitness != Fitness::Blank).collect();
        let is_own_founded = founded.iter().any(|log| log.group == own.group);
        let has_leader =
            inquiry.reports().any(|(_, it)| it.is_leading && it.log.group == own.group);
        match (own.fitness, founded.first()) {
            (Fitness::Broken, _) if has_leader => {}
            (Fitness::Blank, Some(log)) if !is_own_founded && self.key(log.group).is_none() => {
                self.regroup(key, log.group, storage);
            }
            _ => return false,
        }
        rare!("a broken replica gives way to a blank one" if own.fitness == Fitness::Broken);
        self.renew(key, Legacy::Nothing, storage);
        true
    }

    fn is_in_impasse(&self, key: StreamKey) -> bool {
        let replica = &self.table[key];
        let reports = replica.inquiry.iter().flat_map(|inquiry| inquiry.reports());
        let importing = reports.filter(|(server, report)| {
            report.log.fitness == Fitness::Importing && replica.voters().any(|it| it == *server)
        });
        let (waiting, voters) = (importing.count(), replica.voters().count());
        self.repairs.is_hopeless(key) && waiting > 0 && voters - waiting <= voters / 2
    }

    /// The reports of those that would be founders, if the group has no leader and all is known.
    fn gather(
        &mut self,
        key: StreamKey,
        holders: &[ServerId],
        is_impasse: bool,
        world: &World,
    ) -> Option<Vec<(ServerId, Report)>> {
        let replica = &self.table[key];
        let inquiry = replica.inquiry.as_ref()?;
        if !self.is_informed(key, world) || inquiry.reports().any(|(_, it)| it.is_led(is_impasse)) {
            return None;
        }
        if let Some(&offline) = holders.iter().find(|&&server| !world.cluster.is_online(server)) {
            let name = self.name_of(key, offline, world);
            self.complain(key, format!("it waits for the server {name}"), world);
            return None;
        }
        let seat = replica.surveyed_seat();
        let mut reports = Vec::new();
        for &server in holders {
            match inquiry.answers.get(&server)? {
                Some(report) if report.is_informed && report.seat.as_ref() == seat => {
                    reports.push((server, report.clone()));
                }
                None if seat.is_some_and(|seat| !seat.has(server)) => {}
                _ => return None,
            }
        }
        let obstacle = match replica.label.kind {
            Kind::Metadata => self.obstacle_to_metadata(key, &reports, world),
            _ => None,
        };
        let Some(obstacle) = obstacle else { return Some(reports) };
        self.complain(key, obstacle, world);
        None
    }

    /// A seat that is out of date could miss the servers that have the group by now.
    pub(super) fn is_informed(&self, key: StreamKey, world: &World) -> bool {
        let has_waited = self.informed_at.is_some_and(|at| world.now - at >= SEATS_WAIT);
        let has_seat = has_waited && self.seat(key).is_some();
        match self.table[key].label.kind {
            Kind::Metadata => !world.cluster.me().is_leaf,
            Kind::Stream => has_seat,
            Kind::Consumer { stream } => {
                let stream = self.key(stream);
                has_seat && (self.is_departing(key) || stream.is_some_and(|it| self.is_current(it)))
            }
        }
    }

    fn convene(
        &mut self,
        key: StreamKey,
        own: &Log,
        reports: &[(ServerId, Report)],
        is_impasse: bool,
        world: &mut World,
    ) {
        let label = self.table[key].label;
        let is_blank = reports.iter().all(|(_, report)| report.log.fitness == Fitness::Blank);
        let is_new = is_blank && label.kind == Kind::Metadata;
        match (&self.table[key], own.fitness) {
            _ if is_new => info!("Founding the JetStream cluster"),
            (it, Fitness::Blank) => warn!("No server has any state of {it}, so it starts empty"),
            (it, Fitness::Sound) => warn!(
                "Too few replicas of {it} are left for a quorum. It goes on from the most recent, \
                 and what only the others had is lost"
            ),
            (it, _) => error!("No replica of {it} is sound. It goes on with what damage has left"),
        }
        rare!("a group goes on without its quorum" if own.fitness == Fitness::Sound);
        rare!("a group leaves an impasse" if is_impasse);
        rare!("a group starts again empty" if is_blank && label.kind != Kind::Metadata);
        let founded = reports.iter().find(|(_, report)| report.log.fitness != Fitness::Blank);
        let group = founded.map_or(own.group, |(_, report)| report.log.group);
        // A blank replica of the metadata may have taken the group of servers that are gone now.
        let group = if is_new { GroupId(self.random.u64(..)) } else { group };
        let era = reports.iter().map(|(_, report)| report.log.term / ERA).max().unwrap_or(0);
        let (number, term) = (self.random.u64(1..), (era + 1).saturating_mul(ERA));
        let mut founders = Vec::new();
        for (server, report) in reports {
            let (id, is_convener) = (self.new_id(), *server == self.me);
            let reported = report.log;
            let pledge = Pledge { reported, group, id: id.0, term, is_convener, is_impasse };
            self.say(key, *server, number, Word::Pledge(pledge.into()), world);
            if !is_impasse || reported.fitness == Fitness::Sound {
                founders.push((*server, id));
            }
        }
        let awaited = reports.iter().map(|(server, _)| *server).collect();
        let inquiry = self.table[key].inquiry.as_mut().expect("it has the answers");
        inquiry.pledges = Some(Pledges { number, founders, term, awaited });
        self.agenda.set(key, inquiry, world.now + PLEDGES_WAIT);
    }

    /// For a blank replica of the metadata, which must then get a new id.
    fn regroup(&mut self, key: StreamKey, group: GroupId, storage: &mut Storage) {
        self.shut(key, Stage::Broken, storage);
        self.table.regroup(key, group);
    }

    /// Streams and consumers are too many to warn of, and health reports name them.
    fn complain(&mut self, key: StreamKey, complaint: String, world: &World) {
        let is_due = self.started_at.is_some_and(|at| world.now - at >= COMPLAINT_WAIT);
        let replica = &mut self.table[key];
        let Some(inquiry) = &mut replica.inquiry else { return };
        if is_due && inquiry.complaint != complaint {
            match replica.label.kind {
                Kind::Metadata => warn!("The JetStream cluster has no leader: {complaint}"),
                _ => debug!("The group {} has no leader: {complaint}", replica.label.name()),
            }
            inquiry.complaint = complaint;
        }
    }
}

/// The one that knows best who the voters are.
fn most_committed<'a>(reports: impl Iterator<Item = (ServerId, &'a Report)>) -> Option<&'a Report> {
    let reports = reports.map(|(_, report)| report);
    reports.max_by_key(|report| (report.log.committed, report.voters.len()))
}

/// Whether enough of these voters are left to elect one of them.
fn has_quorum(voters: &[(ServerId, u64)], reports: &[(ServerId, Report)]) -> bool {
    let left = reports.iter().filter(|(server, report)| voters.contains(&(*server, report.log.id)));
    let knows_itself = |(server, report): &(ServerId, Report)| {
        report.log.fitness == Fitness::Sound && report.voters.contains(&(*server, report.log.id))
    };
    left.clone().count() > voters.len() / 2 && left.clone().any(knows_itself)
}
