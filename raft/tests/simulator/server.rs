//! A server: some shards, each with a host, over one disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use midge_raft::*;

use crate::cluster::{Flaw, World};
use crate::history::value;
use crate::network::Packet;
use crate::replica::{Change, Disk, Replica};

pub struct Server {
    pub id: ServerId,
    /// None while it is down.
    pub shards: Vec<Host>,
    pub replicas: BTreeMap<GroupId, Replica>,
    pub inbox: Vec<Packet>,
    /// It does nothing before then, though its disk and its clock go on.
    pub paused_until: Duration,
    pub disk_delay: Duration,
    /// The share of writes that fail.
    pub disk_failures: f64,
    /// The groups that have writes under way, and when the last of all those ends.
    writing: BTreeSet<GroupId>,
    flushed_at: Duration,
}

impl Server {
    pub fn new(id: ServerId) -> Self {
        let (shards, replicas, inbox, writing, disk_failures) = Default::default();
        let (paused_until, flushed_at) = Default::default();
        let disk_delay = Duration::from_millis(2);
        Self {
            id,
            shards,
            replicas,
            inbox,
            paused_until,
            disk_delay,
            disk_failures,
            writing,
            flushed_at,
        }
    }

    pub fn is_up(&self) -> bool {
        !self.shards.is_empty()
    }

    /// With another number of shards, and its groups on other ones.
    pub fn start(&mut self, world: &mut World) {
        let count = world.random.u16(1..=world.shards_max);
        let host = |shard| Host::new(self.id, shard, world.limits, world.random.u64(..));
        self.shards = (0..count).map(host).collect();
        for (group, replica) in std::mem::take(&mut self.replicas) {
            self.open(group, replica.disk, world);
        }
    }

    /// Of the writes under way, some of the first may have reached the disk.
    pub fn cut_power(&mut self, world: &mut World) {
        for replica in self.replicas.values_mut() {
            let mut unflushed = std::mem::take(&mut replica.unflushed);
            unflushed.truncate(world.random.usize(..=unflushed.len()));
            unflushed.into_iter().for_each(|(_, change)| replica.flush(change));
            replica.role = Role::Leaderless;
        }
        (self.shards, self.inbox, self.writing, self.paused_until) = Default::default();
    }

    /// In the place of any that it has.
    pub fn open_blank(&mut self, group: GroupId, world: &mut World) -> ReplicaId {
        self.delete(group);
        let id = ReplicaId(world.random.u64(1..));
        self.open(group, Disk::blank(id), world);
        id
    }

    /// Keeps the state that is on the disk, and nothing else.
    pub fn renew(&mut self, group: GroupId, world: &mut World) {
        let Disk { saved, values } = self.replicas[&group].disk.clone();
        self.delete(group);
        let hard = HardState { term: saved.hard.term, ..HardState::default() };
        let saved =
            Saved { id: ReplicaId(world.random.u64(1..)), hard, entries: Vec::new(), ..saved };
        self.open(group, Disk { saved, values }, world);
    }

    pub fn delete(&mut self, group: GroupId) {
        self.host(group).into_iter().for_each(|host| host.close(group));
        self.replicas.remove(&group);
    }

    pub fn host(&mut self, group: GroupId) -> Option<&mut Host> {
        self.shards.get_mut(self.replicas.get(&group)?.shard)
    }

    pub fn status(&self, group: GroupId) -> Option<Status> {
        self.shards.get(self.replicas.get(&group)?.shard)?.status(group)
    }

    pub fn deadline(&self) -> Option<Duration> {
        let hosts = self.shards.iter().filter_map(Host::deadline);
        let writes = self.writing.iter().filter_map(|it| self.replicas.get(it)?.unflushed.front());
        let inbox = (!self.inbox.is_empty()).then_some(Duration::ZERO);
        Some(hosts.chain(writes.map(|(due, _)| *due)).chain(inbox).min()?.max(self.paused_until))
    }

    /// A host is polled only when it says so, which shows a deadline that is too late.
    pub fn turn(&mut self, world: &mut World) {
        for Packet { to, bytes, is_damaged, .. } in self.inbox.drain(..) {
            for (shard, host) in (0..).zip(&mut self.shards) {
                if to.shard.is_none_or(|to| to == shard) {
                    assert_eq!(
                        host.receive(&bytes).err(),
                        is_damaged.then_some(WireError::Damaged)
                    );
                }
            }
        }
        for group in self.writing.clone() {
            self.end_writes(group, world);
        }
        let mut shards = std::mem::take(&mut self.shards);
        for host in &mut shards {
            if host.deadline().is_some_and(|deadline| deadline <= world.now) {
                host.poll(world.now, &mut Turn { server: self, world });
                for group in std::mem::take(&mut world.reported_early) {
                    host.written(group, true);
                }
            }
        }
        self.shards = shards;
    }

    fn open(&mut self, group: GroupId, disk: Disk, world: &mut World) {
        let shard = world.random.usize(..self.shards.len().max(1));
        if let Some(host) = self.shards.get_mut(shard) {
            host.open(group, disk.saved.clone()).unwrap();
            host.assign(group, &world.groups[&group].assigned).unwrap();
        }
        self.replicas.insert(group, Replica::new(shard, disk));
    }

    fn end_writes(&mut self, group: GroupId, world: &mut World) {
        let Some(replica) = self.replicas.get_mut(&group) else { return };
        let host = &mut self.shards[replica.shard];
        while let Some((_, change)) = replica.unflushed.pop_front_if(|(due, _)| *due <= world.now) {
            if world.flaw.is_none() && world.random.f64() < self.disk_failures {
                (0..=replica.unflushed.drain(..).count()).for_each(|_| host.written(group, false));
                world.tally.failed_writes += 1;
                break;
            }
            let is_part = matches!(change, Change::Part(_));
            replica.flush(change);
            if is_part && replica.disk.saved.importing.is_none() {
                let state = &replica.state;
                world.check(group, |history| history.installed(state.applied.index, &state.values));
                world.tally.snapshots += 1;
            }
            if is_part || world.flaw != Some(Flaw::AcksBeforeFlush) {
                host.written(group, true);
            }
        }
        if world.random.u8(..16) == 0 {
            replica.checkpoint();
        }
        if replica.unflushed.is_empty() {
            self.writing.remove(&group);
        }
    }
}

struct Turn<'a> {
    server: &'a mut Server,
    world: &'a mut World,
}

impl Turn<'_> {
    fn replica(&mut self, group: GroupId) -> &mut Replica {
        self.server.replicas.get_mut(&group).expect("it is open")
    }

    fn start(&mut self, group: GroupId, change: Change) {
        let Self { server, world } = self;
        let due = world.now + server.disk_delay.mul_f64(0.5 + world.random.f64());
        // Those of one turn share a commit.
        if server.flushed_at < world.now + server.disk_delay / 2 {
            server.flushed_at = due;
        }
        server.writing.insert(group);
        let due = server.flushed_at;
        self.replica(group).unflushed.push_back((due, change));
    }
}

impl Machine for Turn<'_> {
    fn send(&mut self, to: Address, lane: Lane, batch: &[u8]) {
        let packet = Packet { from: self.server.id, to, bytes: batch.to_vec(), is_damaged: false };
        self.world.network.send(packet, lane, self.world.now, &mut self.world.random);
    }

    fn write(&mut self, group: GroupId, write: Write) {
        self.start(group, Change::Write(write));
        if self.world.flaw == Some(Flaw::AcksBeforeFlush) {
            self.world.reported_early.push(group);
        }
    }

    fn apply(&mut self, group: GroupId, entry: &Entry) {
        let replica = self.server.replicas.get_mut(&group).expect("it is open");
        replica.apply(entry);
        self.world.check(group, |history| history.applied(entry));
        if let Some(value) = value(entry).filter(|_| replica.role == Role::Leading) {
            let (proposed, least) = replica.proposals.pop_front().expect("it was proposed");
            assert_eq!(proposed, value, "a leader applies its own, in order");
            self.world.check(group, |it| it.acknowledge(value, replica.state.values.len(), least));
        }
    }

    fn notice(&mut self, group: GroupId, notice: Notice) {
        let (id, replica) =
            (self.server.id, self.server.replicas.get_mut(&group).expect("it is open"));
        match notice {
            Notice::Role(role) => {
                self.world.tally.unanswered += replica.proposals.len() as u64;
                (replica.role, replica.proposals, replica.reads) = (role, [].into(), [].into());
                if role == Role::Leading {
                    self.world
                        .check(group, |history| history.elected(replica.state.applied.term, id));
                }
            }
            Notice::Confirmed(passed) => {
                while let Some((_, least)) = replica.reads.pop_front_if(|read| read.0 <= passed) {
                    self.world.check(group, |history| history.read(&replica.state.values, least));
                }
                return;
            }
            Notice::Lost => self.world.tally.lost += 1,
            Notice::Astray => self.world.check(group, |_| Err("a replica is astray".into())),
            Notice::Current(_) => return,
            Notice::Members | Notice::HandoverFailed => {}
        }
        replica.notices.push(notice);
    }

    fn cursor(&mut self, group: GroupId) -> Option<Vec<u8>> {
        let is_busy = self.world.network.loss > 0.0 && self.world.random.u8(..8) == 0;
        (!is_busy).then(|| self.replica(group).state.values.len().to_le_bytes().into())
    }

    fn export(&mut self, group: GroupId, cursor: &[u8], bytes: usize) -> Export {
        let is_busy = self.world.network.loss > 0.0 && self.world.random.u8(..8) == 0;
        if is_busy { Export::Pending } else { self.replica(group).export(cursor, bytes) }
    }

    fn import(&mut self, group: GroupId, part: Part) -> bool {
        self.world.tally.parts += 1;
        self.start(group, Change::Part(part));
        true
    }
}
