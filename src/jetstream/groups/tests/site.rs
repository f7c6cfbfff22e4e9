//! Some servers, the network between them, and what their clients have been told.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use midge_raft::Status;
use midge_shards::Instant;
use midge_storage::Durability;
use midge_storage::disk::Simulated;

use super::node::Node;
use crate::jetstream::groups::{GroupId, Kind, Label, Seat};
use crate::jetstream::{Inlet, Signal};

const STEP: Duration = Duration::from_millis(10);

pub struct Site {
    /// `None` while it is down.
    pub nodes: Vec<Option<Node>>,
    pub disks: Vec<Simulated>,
    pub assets: Vec<Asset>,
    /// From whom to whom nothing arrives.
    pub cuts: BTreeSet<(usize, usize)>,
    pub loss: f64,
    pub random: Rng,
    pub now: Instant,
    names: Vec<String>,
    last_number: u64,
}

pub struct Asset {
    pub label: Label,
    pub durability: Durability,
    pub seat: Seat,
    /// These servers hear nothing of it.
    pub unaware: BTreeSet<usize>,
    pub acknowledged: Vec<u64>,
}

pub fn names(servers: &[usize]) -> Vec<String> {
    servers.iter().map(|at| format!("s{at}")).collect()
}

impl Site {
    pub fn stopped(size: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            nodes: (0..size).map(|_| None).collect(),
            disks: (0..size).map(|_| Simulated::new(random.u64(..))).collect(),
            assets: Vec::new(),
            cuts: BTreeSet::new(),
            loss: 0.0,
            random,
            now: Instant::ZERO,
            names: names(&Vec::from_iter(0..size)),
            last_number: 0,
        }
    }

    pub fn new(size: usize, seed: u64) -> Self {
        let mut site = Self::stopped(size, seed);
        site.start_all();
        site.settle();
        site
    }

    pub fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|at| self.start(at));
    }

    pub fn start(&mut self, at: usize) {
        if self.nodes[at].is_none() {
            let seed = self.random.u64(..);
            self.nodes[at] = Some(Node::start(&self.names[at], &self.names, &self.disks[at], seed));
            self.rewire();
        }
    }

    pub fn cut_power(&mut self, at: usize) {
        self.disks[at] = self.disks[at].crash();
        self.nodes[at] = None;
        self.rewire();
    }

    pub fn wipe(&mut self, at: usize) {
        self.cut_power(at);
        self.disks[at] = Simulated::new(self.random.u64(..));
    }

    /// Flips a bit in a message that has so many after it. The server must be down.
    pub fn damage_journal(&mut self, at: usize, later: usize) {
        let disk = &self.disks[at];
        for path in disk.files().iter().filter(|path| path.starts_with("/store/journal")) {
            let offset = memchr::memmem::rfind_iter(&disk.bytes(path), b"body").nth(later);
            offset.inspect(|&offset| disk.flip_bit(path, offset as u64, 0));
        }
    }

    pub fn isolate(&mut self, at: usize) {
        self.cuts.extend((0..self.nodes.len()).flat_map(|other| [(at, other), (other, at)]));
    }

    /// Returns its place among the assets.
    pub fn create(&mut self, servers: &[usize], kind: Kind, durability: Durability) -> usize {
        let node = self.nodes.iter_mut().flatten().next().expect("one is up");
        let seat = node.with(self.now, |_, _, world| Seat::new(names(servers), world));
        let (label, (unaware, acknowledged)) =
            (Label { group: seat.group, kind }, Default::default());
        self.assets.push(Asset { label, durability, seat, unaware, acknowledged });
        self.assets.len() - 1
    }

    /// To each server that thinks that it leads.
    pub fn publish(&mut self, asset: usize) {
        for node in self.nodes.iter_mut().flatten() {
            self.last_number += 1;
            node.publish(self.assets[asset].label.group, self.last_number);
        }
    }

    /// Until so many more are acknowledged.
    #[track_caller]
    pub fn fill(&mut self, asset: usize, count: usize) {
        let goal = self.assets[asset].acknowledged.len() + count;
        self.run_until("acknowledgements", |site| {
            site.publish(asset);
            site.assets[asset].acknowledged.len() >= goal
        });
        self.run(10 * STEP);
    }

    pub fn run(&mut self, time: Duration) {
        let until = self.now + time;
        while self.now < until {
            self.step();
        }
    }

    /// Returns how long that took.
    #[track_caller]
    pub fn run_until(
        &mut self,
        goal: &str,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Duration {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now - start < Duration::from_secs(100), "no {goal}:\n{}", self.describe());
            self.run(5 * STEP);
        }
        self.now - start
    }

    /// Until every group is whole, and no server has a replica that it should not.
    #[track_caller]
    pub fn settle(&mut self) -> Duration {
        self.run_until("recovery", |site| {
            let is_tidy =
                |asset: &Asset| site.holders(asset.label.group).len() == asset.seat.servers.len();
            site.is_metadata_whole()
                && (0..site.assets.len()).all(|asset| site.is_whole(asset))
                && site.assets.iter().all(is_tidy)
        })
    }

    /// Its voters are the replicas on its seat's servers, and they all have the same.
    pub fn is_whole(&self, asset: usize) -> bool {
        let Asset { label, seat, .. } = &self.assets[asset];
        self.has_voters(label.group, &seat.servers)
    }

    pub fn is_metadata_whole(&self) -> bool {
        self.metadata().first().is_some_and(|group| self.has_voters(*group, &self.names))
    }

    /// The groups of the metadata's replicas that are not blank.
    pub fn metadata(&self) -> BTreeSet<GroupId> {
        let founded = |node: &Node| {
            let key = node.groups.metadata().filter(|&key| node.groups.applied(key) > 0)?;
            Some(node.groups.label(key)?.group)
        };
        self.nodes.iter().flatten().filter_map(founded).collect()
    }

    pub fn holders(&self, group: GroupId) -> Vec<usize> {
        self.find(|node| node.groups.key(group).is_some())
    }

    pub fn leaders(&self, asset: usize) -> Vec<usize> {
        let group = self.assets[asset].label.group;
        self.find(|node| node.groups.key(group).is_some_and(|key| node.groups.is_leading(key)))
    }

    /// Those that were acknowledged and are gone. The replicas must be identical.
    #[track_caller]
    pub fn lost(&self, asset: usize) -> Vec<u64> {
        let Asset { label, acknowledged, .. } = &self.assets[asset];
        let mut lists = self.nodes.iter().flatten().filter_map(|node| node.numbers(label.group));
        let first = lists.next().expect("it has a replica");
        lists.for_each(|list| assert_eq!(list, first, "replicas differ"));
        acknowledged.iter().copied().filter(|number| !first.contains(number)).collect()
    }

    fn find(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&at| self.nodes[at].as_ref().is_some_and(&is_wanted))
            .collect()
    }

    fn has_voters(&self, group: GroupId, servers: &[String]) -> bool {
        let status = |name: &String| {
            let node = self.nodes[self.names.iter().position(|it| it == name)?].as_ref()?;
            let key = node.groups.key(group).filter(|&key| node.storage.is_applied(key))?;
            node.groups.status(key)
        };
        let Some(all) = servers.iter().map(status).collect::<Option<Vec<Status>>>() else {
            return false;
        };
        let is_voter = |it: &Status| it.members.iter().any(|one| one.id == it.id && one.is_voter);
        all.iter().any(|it| it.role == super::Role::Leading)
            && all.iter().all(|it| {
                is_voter(it)
                    && it.is_current
                    && it.members.len() == servers.len()
                    && (it.applied, it.last) == (all[0].applied, all[0].applied.index)
            })
    }

    fn describe(&self) -> String {
        let mut text = String::new();
        for (at, node) in self.nodes.iter().enumerate() {
            for (groups, key) in
                node.iter().flat_map(|it| it.groups.keys().map(|key| (&it.groups, key)))
            {
                let (name, seat) = (groups.label(key).unwrap().name(), groups.seat(key));
                let seat = seat.map(|seat| (&seat.servers, &seat.leaving, &seat.given_up));
                text += &format!("{name} on s{at}, {seat:?}: {:?}\n", groups.status(key));
            }
        }
        text
    }

    fn rewire(&mut self) {
        let listens = self.nodes.iter().flatten().flat_map(|node| node.wire.listens.clone());
        let all = BTreeSet::from_iter(listens);
        let routes =
            Vec::from_iter(self.names.iter().cloned().zip(self.nodes.iter().map(Option::is_some)));
        for node in self.nodes.iter_mut().flatten() {
            (node.wire.reaches, node.wire.routes) = (all.clone(), routes.clone());
            let inlet = Inlet { stream: Inlet::CLUSTER, part: 1 };
            node.inbox.signals.push((inlet, Signal::InterestChanged));
        }
    }

    fn step(&mut self) {
        self.now = self.now + STEP;
        let mut sent: Vec<(usize, Vec<u8>, Bytes)> = Vec::new();
        for (at, node) in self.nodes.iter_mut().enumerate() {
            let frames = node.iter_mut().flat_map(|node| node.wire.sent.drain(..));
            sent.extend(frames.map(|(subject, body)| (at, subject, body)));
        }
        for (at, node) in self.nodes.iter_mut().enumerate() {
            let Some(node) = node else { continue };
            for (from, subject, body) in &sent {
                let is_lost = self.cuts.contains(&(*from, at)) || self.random.f64() < self.loss;
                if node.wire.listens.contains(subject) && (*from == at || !is_lost) {
                    node.inbox.frames.push(body.clone());
                }
            }
            // Seats come with the metadata, so a server that is behind in that keeps old ones.
            let is_informed = node.groups.is_current(node.groups.metadata().expect("it has one"));
            for asset in self.assets.iter().filter(|it| is_informed && !it.unaware.contains(&at)) {
                node.learn(asset.label, asset.durability, &asset.seat);
            }
            for _ in 0..8 {
                if self.disks[at].tick() || node.is_due(self.now) {
                    node.turn(self.now);
                }
            }
            for (group, number) in node.acks.drain(..) {
                let asset = self.assets.iter_mut().find(|asset| asset.label.group == group);
                asset.expect("it was created").acknowledged.push(number);
            }
        }
    }
}
