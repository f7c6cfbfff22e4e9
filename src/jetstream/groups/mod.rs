//! A shard's replicas: it ties the Raft [`Host`] to the storage and to the other servers.
//!
//! Owners propose to the storage and hear from it, as on a standalone server. Here they learn who
//! leads, and say where a group is to live. A stream that has no log counts as one that leads, and
//! whose barriers have passed. A replica keeps its key for as long as it is on the server, however
//! often it is rebuilt.

mod agenda;
mod convening;
mod elections;
mod fellows;
mod handover;
mod info;
mod label;
mod leaving;
mod life;
mod listener;
mod machine;
mod register;
mod repair;
mod replica;
mod report;
mod seat;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::VecDeque;

pub use midge_raft::{GroupId, Refusal, Role};
use midge_raft::{Host, Progress, ServerId, Status};
use midge_shards::Instant;
use midge_storage::StreamKey;

use self::agenda::Agenda;
pub use self::elections::ElectionReport;
use self::handover::Obstruction;
pub use self::info::{ClusterInfo, PeerInfo};
pub use self::label::{Kind, Label};
pub use self::listener::Listener;
pub use self::register::Register;
pub use self::repair::Letter as RepairLetter;
use self::repair::Repairs;
pub use self::seat::Seat;
pub use self::survey::Letter;
use self::table::Table;
use super::cluster::Cluster;

pub struct Groups {
    me: ServerId,
    boot: u64,
    host: Host,
    table: Table,
    register: Register,
    random: fastrand::Rng,
    agenda: Agenda,
    /// Those of surveys, each with its sender.
    letters: VecDeque<(ServerId, Letter)>,
    repairs: Repairs,
    news: VecDeque<(StreamKey, News)>,
    /// Those whose owners will hear that they lead, or are current, once all is applied.
    rising: Vec<StreamKey>,
    /// Those that have something to do in [`Groups::flush`], though nothing has been proposed.
    stirred: Vec<StreamKey>,
    /// Those that were recovered, until they may campaign.
    hesitant: Vec<GroupId>,
    /// [`Cluster::changes`], as last seen.
    changes: u64,
    /// Its leaders make way for others.
    is_resigning: bool,
    /// `None` while this shard can write.
    obstruction: Option<Obstruction>,
    /// How many of its replicas have stopped leading, ever.
    falls: u64,
    /// Of its first turn.
    started_at: Option<Instant>,
    /// When this shard first found that the metadata has been current.
    informed_at: Option<Instant>,
    /// See [`Groups::note_links`].
    linked_at: Option<Instant>,
}

/// Its owner must hear it before it gives the replica any more input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// With [`Role::Leading`], all that earlier leaders committed has been applied. With any other,
    /// nothing that was proposed here will be settled, and its fate is unknown.
    Role(Role),
    /// See [`Groups::is_current`].
    Current(bool),
    Members,
    /// See [`Groups::has_passed`].
    Passed,
    /// [`Groups::admits`] has said no, and now says yes.
    Admitting,
    HandoverFailed,
}

/// Once it has passed, the state has all that was acknowledged before it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Barrier(Option<midge_raft::Barrier>);

impl Barrier {
    const PASSED: Self = Self(None);
}

/// That of a standalone server.
impl Default for Groups {
    fn default() -> Self {
        Self::new(&Cluster::default(), Register::default(), 0)
    }
}

impl Groups {
    /// `seed` must differ at each start, and on each shard.
    pub fn new(cluster: &Cluster, register: Register, seed: u64) -> Self {
        let (me, mut random) = (cluster.me(), fastrand::Rng::with_seed(seed));
        let shard = cluster.shard().index() as u16;
        Self {
            me: me.id,
            boot: me.boot,
            host: Host::new(me.id, shard, cluster.limits, random.u64(..)),
            table: Table::default(),
            register,
            random,
            agenda: Agenda::default(),
            letters: VecDeque::new(),
            repairs: Repairs::default(),
            news: VecDeque::new(),
            rising: Vec::new(),
            stirred: Vec::new(),
            hesitant: Vec::new(),
            changes: 0,
            is_resigning: false,
            obstruction: None,
            falls: 0,
            started_at: None,
            informed_at: None,
            linked_at: None,
        }
    }

    /// On the directory's shard of a clustered server.
    pub fn metadata(&self) -> Option<StreamKey> {
        self.table.metadata()
    }

    /// Its group, unless its replica is blank and so could be of any cluster.
    pub fn founded_metadata(&self) -> Option<GroupId> {
        let replica = self.table.get(self.metadata()?)?;
        (!replica.members.is_empty()).then_some(replica.label.group)
    }

    #[inline]
    pub fn label(&self, key: StreamKey) -> Option<Label> {
        Some(self.table.get(key)?.label)
    }

    pub fn key(&self, group: GroupId) -> Option<StreamKey> {
        self.table.key(group)
    }

    /// How many of this server's streams and consumers, on any shard, have more than one replica.
    pub fn replicated(&self) -> usize {
        self.register.replicated()
    }

    #[cfg(test)]
    pub fn keys(&self) -> impl Iterator<Item = StreamKey> {
        self.table.keys()
    }

    pub fn consumers_of(&self, stream: GroupId) -> Vec<StreamKey> {
        self.table.consumers_of(stream).collect()
    }

    /// The latest that it has been assigned, or has heard of from a peer.
    pub fn seat(&self, key: StreamKey) -> Option<&Seat> {
        self.table.get(key)?.seat.as_ref()
    }

    #[inline]
    pub fn role(&self, key: StreamKey) -> Role {
        self.table.get(key).map_or(Role::Leading, |replica| replica.told.role)
    }

    #[inline]
    pub fn is_leading(&self, key: StreamKey) -> bool {
        self.role(key) == Role::Leading
    }

    pub fn leader(&self, key: StreamKey) -> Option<ServerId> {
        match self.role(key) {
            Role::Leading => Some(self.me),
            Role::Following(leader) => Some(leader),
            Role::Leaderless => None,
        }
    }

    /// It leads, or has caught up with its leader and has not fallen far behind since.
    #[inline]
    pub fn is_current(&self, key: StreamKey) -> bool {
        self.table.get(key).is_none_or(|replica| replica.told.is_current)
    }

    /// Whether more should be proposed. What is proposed anyway waits, for as long as it leads.
    #[inline]
    pub fn admits(&self, key: StreamKey) -> bool {
        let Some(replica) = self.table.get(key) else { return true };
        let admits = replica.is_leading()
            && replica.handover.is_none()
            && self.host.admits(replica.label.group).is_ok();
        replica.has_refused.update(|has_refused| has_refused || !admits);
        admits
    }

    /// The index of the last entry that the storage has been given.
    pub fn applied(&self, key: StreamKey) -> u64 {
        self.progress(key).applied
    }

    pub fn has_unapplied(&self, key: StreamKey) -> bool {
        let Progress { applied, last, .. } = self.progress(key);
        last > applied
    }

    /// Its state is of no use until a snapshot is complete.
    pub fn is_importing(&self, key: StreamKey) -> bool {
        self.progress(key).is_importing
    }

    /// Whether most of its voters are online, as far as any are known.
    pub fn has_quorum(&self, key: StreamKey, cluster: &Cluster) -> bool {
        let voters = self.table.get(key).into_iter().flat_map(|replica| replica.voters());
        let weights = voters.map(|voter| if cluster.is_online(voter) { 1 } else { -1 });
        weights.reduce(|sum, weight| sum + weight).is_none_or(|sum: i32| sum > 0)
    }

    /// Its voters are exactly its seat's.
    pub fn is_settled(&self, key: StreamKey) -> bool {
        let Some(replica) = self.table.get(key) else { return true };
        replica.seat.as_ref().is_some_and(|seat| {
            replica.voters().count() == seat.servers.len()
                && seat::ids(&seat.servers).all(|id| replica.voters().any(|voter| voter == id))
        })
    }

    /// It is yet to get the vote that it should have, so it cannot stand in for another.
    pub fn is_recruit(&self, key: StreamKey) -> bool {
        let is_seated = |seat: &Seat| seat::ids(&seat.servers).any(|id| id == self.me);
        self.seat(key).is_some_and(is_seated) && !self.is_voter(key)
    }

    /// `None` unless it leads. It may have passed already, and then no news follows.
    #[inline]
    pub fn barrier(&mut self, key: StreamKey) -> Option<Barrier> {
        let Some(replica) = self.table.get(key) else { return Some(Barrier::PASSED) };
        match replica.voters().count() {
            _ if !replica.is_leading() => None,
            // Nobody can be elected without it.
            1 => Some(Barrier::PASSED),
            _ => self.host.barrier(replica.label.group).ok().map(|barrier| Barrier(Some(barrier))),
        }
    }

    #[inline]
    pub fn has_passed(&self, key: StreamKey, barrier: Barrier) -> bool {
        self.table.get(key).is_none_or(|replica| barrier <= replica.passed)
    }

    /// `None` for a stream that has no log, and while a replica takes no part in its group.
    pub fn status(&self, key: StreamKey) -> Option<Status> {
        self.host.status(self.open_group(key)?)
    }

    pub fn elections(&self, key: StreamKey, now: Instant) -> Option<ElectionReport> {
        Some(self.table.get(key)?.elections.report(now))
    }

    pub fn next_news(&mut self) -> Option<(StreamKey, News)> {
        self.news.pop_front()
    }

    fn is_voter(&self, key: StreamKey) -> bool {
        self.status(key).is_some_and(|status| {
            status.members.iter().any(|member| member.is_voter && member.id == status.id)
        })
    }

    fn progress(&self, key: StreamKey) -> Progress {
        self.open_group(key).and_then(|group| self.host.progress(group)).unwrap_or_default()
    }

    fn open_group(&self, key: StreamKey) -> Option<GroupId> {
        self.table.get(key).filter(|replica| replica.is_open()).map(|replica| replica.label.group)
    }
}
