//! Servers, their clients, and the operator who places their groups.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use midge_raft::*;

use crate::history::History;
use crate::network::Network;
use crate::server::Server;

pub struct Cluster {
    pub servers: Vec<Server>,
    pub world: World,
    last_value: u64,
}

pub struct World {
    pub now: Duration,
    pub random: Rng,
    pub limits: Limits,
    pub shards_max: u16,
    pub network: Network,
    pub groups: BTreeMap<GroupId, History>,
    pub tally: Tally,
    pub flaw: Option<Flaw>,
    pub reported_early: Vec<GroupId>,
    /// The first rule that was broken.
    pub violation: Option<String>,
}

/// A mistake that is made on purpose, for the checks to find.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    AcksBeforeFlush,
    ReadsWithoutBarrier,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub parts: u64,
    pub snapshots: u64,
    pub failed_writes: u64,
    /// Proposals whose leader was deposed.
    pub unanswered: u64,
    pub lost: u64,
}

impl World {
    pub fn history(&mut self, group: GroupId) -> &mut History {
        self.groups.get_mut(&group).expect("it was created")
    }

    pub fn check(&mut self, group: GroupId, rule: impl FnOnce(&mut History) -> Result<(), String>) {
        if let Err(error) = rule(self.history(group)) {
            self.violation.get_or_insert(format!("{group:?} at {:?}: {error}", self.now));
        }
    }
}

impl Cluster {
    pub fn new(seed: u64, servers: u64, limits: Limits, shards_max: u16) -> Self {
        let (now, network, groups, tally, flaw, reported_early, violation) = Default::default();
        let random = Rng::with_seed(seed);
        let mut world = World {
            now,
            random,
            limits,
            shards_max,
            network,
            groups,
            tally,
            flaw,
            reported_early,
            violation,
        };
        let mut servers: Vec<_> = (0..servers).map(ServerId).map(Server::new).collect();
        servers.iter_mut().for_each(|server| server.start(&mut world));
        Self { servers, world, last_value: 0 }
    }

    /// Only so many of its replicas are told who founds it.
    pub fn create(&mut self, servers: &[usize], told: usize) -> GroupId {
        let group = GroupId(self.world.groups.len() as u64);
        let assigned = servers.iter().map(|at| self.servers[*at].id).collect();
        self.world.groups.insert(group, History { assigned, ..History::default() });
        let founder = |at: &usize| {
            (self.servers[*at].id, self.servers[*at].open_blank(group, &mut self.world))
        };
        let founders: Vec<_> = servers.iter().map(founder).collect();
        for at in servers.iter().take(told) {
            self.servers[*at].host(group).expect("it is up").found(group, &founders).unwrap();
        }
        group
    }

    pub fn assign(&mut self, group: GroupId, servers: &[usize]) {
        let assigned: Vec<_> = servers.iter().map(|at| self.servers[*at].id).collect();
        self.world.history(group).assigned.clone_from(&assigned);
        for server in &mut self.servers {
            if assigned.contains(&server.id) && !server.replicas.contains_key(&group) {
                server.open_blank(group, &mut self.world);
            }
            server.host(group).into_iter().for_each(|host| host.assign(group, &assigned).unwrap());
        }
    }

    /// Its peers see their links close.
    pub fn kill(&mut self, at: usize) {
        let id = self.servers[at].id;
        self.servers[at].cut_power(&mut self.world);
        self.world.network.drop_from(id);
        for server in &mut self.servers {
            server.inbox.retain(|packet| packet.from != id);
            server.shards.iter_mut().for_each(|host| host.server_lost(id));
        }
    }

    pub fn start(&mut self, at: usize) {
        self.servers[at].start(&mut self.world);
    }

    /// It must be down.
    pub fn wipe(&mut self, at: usize) {
        let server = &mut self.servers[at];
        for group in server.replicas.keys().copied().collect::<Vec<_>>() {
            server.open_blank(group, &mut self.world);
        }
    }

    pub fn isolate(&mut self, at: usize) {
        let id = self.servers[at].id;
        let cuts = self.servers.iter().flat_map(|other| [(id, other.id), (other.id, id)]);
        self.world.network.cuts.extend(cuts);
    }

    /// Those that think that they lead.
    pub fn leaders(&self, group: GroupId) -> Vec<usize> {
        let leads = |at: &usize| {
            self.servers[*at].replicas.get(&group).is_some_and(|it| it.role == Role::Leading)
        };
        (0..self.servers.len()).filter(leads).collect()
    }

    pub fn propose(&mut self, at: usize, group: GroupId, length: usize) -> Result<u64, Refusal> {
        self.last_value += 1;
        let mut data = self.last_value.to_le_bytes().to_vec();
        data.resize(length, 0);
        let server = &mut self.servers[at];
        server.host(group).ok_or(Refusal::Unknown)?.propose(group, data.into())?;
        let proposal = (self.last_value, self.world.history(group).shown);
        server.replicas.get_mut(&group).expect("it is open").proposals.push_back(proposal);
        Ok(self.last_value)
    }

    pub fn read(&mut self, at: usize, group: GroupId) -> Result<(), Refusal> {
        let server = &mut self.servers[at];
        let barrier = server.host(group).ok_or(Refusal::Unknown)?.barrier(group)?;
        let replica = server.replicas.get_mut(&group).expect("it is open");
        let least = self.world.history(group).shown;
        if self.world.flaw == Some(Flaw::ReadsWithoutBarrier) {
            self.world.check(group, |history| history.read(&replica.state.values, least));
        } else {
            replica.reads.push_back((barrier, least));
        }
        Ok(())
    }

    pub fn run_for(&mut self, time: Duration) {
        let until = self.world.now + time;
        let mut turns_at_once = 0;
        while self.world.violation.is_none() {
            let servers = self.servers.iter().filter_map(Server::deadline);
            let next = servers.chain(self.world.network.deadline()).min();
            let Some(next) = next.filter(|next| *next <= until) else { break };
            turns_at_once = if next <= self.world.now { turns_at_once + 1 } else { 0 };
            assert!(turns_at_once < 10_000, "a host never sleeps");
            self.world.now = self.world.now.max(next);
            while let Some(packet) = self.world.network.take(self.world.now) {
                let server = &mut self.servers[packet.to.server.0 as usize];
                if server.is_up() {
                    server.inbox.push(packet);
                }
            }
            for server in &mut self.servers {
                if server.deadline().is_some_and(|deadline| deadline <= self.world.now) {
                    server.turn(&mut self.world);
                }
            }
        }
        self.world.now = until;
    }

    /// Returns how long that took, or `None` if it took more than a minute.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Option<Duration> {
        let start = self.world.now;
        while !is_done(self) {
            if self.world.now > start + Duration::from_secs(60) || self.world.violation.is_some() {
                return None;
            }
            self.run_for(Duration::from_millis(50));
        }
        Some(self.world.now - start)
    }

    /// Its voters are the replicas on its assigned servers, and each has flushed the news. So it can
    /// spare one of several, and all that are elsewhere.
    pub fn is_whole(&self, group: GroupId) -> bool {
        let history = &self.world.groups[&group];
        let Some(latest) = history.last_members() else { return false };
        let replica = |id: &ServerId| self.servers[id.0 as usize].replicas.get(&group);
        let knows = |id: &ServerId| {
            let Some(saved) = replica(id).map(|it| &it.disk.saved) else { return false };
            saved.hard.commit.max(saved.applied.index) >= latest.point.index
                && saved.importing.is_none()
        };
        let is_voter = |member: &Member| {
            let id = replica(&member.server).map(|it| it.disk.saved.id);
            member.is_voter && history.assigned.contains(&member.server) && id == Some(member.id)
        };
        let has_them = |status: Status| {
            status.applied.index >= latest.point.index
                && status.members.len() == history.assigned.len()
                && status.members.iter().all(is_voter)
        };
        let is_change = |entry: &Entry| {
            entry.kind == EntryKind::Members && entry.point.index > latest.point.index
        };
        let is_sealed = latest.data[0] == 1;
        history.assigned.iter().all(knows)
            && self.servers.iter().filter_map(|server| server.status(group)).any(has_them)
            && !history
                .assigned
                .iter()
                .filter_map(replica)
                .flat_map(|it| it.entries())
                .any(is_change)
            && (is_sealed || history.assigned.len() != 2)
    }

    /// It is whole, its replicas hold all that was ever applied, and none has a timer running.
    pub fn is_at_rest(&self, group: GroupId) -> bool {
        let history = &self.world.groups[&group];
        let rests = |id: &ServerId| {
            let server = &self.servers[id.0 as usize];
            server.status(group).is_some_and(|status| status.is_quiet && status.is_current)
                && server.replicas[&group].state.values == history.values
        };
        history.assigned.iter().all(rests) && self.is_whole(group) && self.leaders(group).len() == 1
    }
}
