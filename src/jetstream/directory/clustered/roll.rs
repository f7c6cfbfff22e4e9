//! The servers that share the metadata, and which of them vote on it.

use std::collections::BTreeMap;
use std::ops::Range;

use midge_storage::StreamSeq;
use serde::{Deserialize, Serialize};

use crate::jetstream::api::is_default;
use crate::jetstream::cluster::Server;
use crate::jetstream::groups::{GroupId, Seat};

/// Enough for three clusters of three. More would make each change slower, and hardly safer.
const VOTERS_MAX: usize = 9;
const SEQ_BITS: u32 = 36;
/// More records than a replica could lag by.
const SKIP: u64 = 1 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    /// Drawn when the metadata is founded. It is zero only before that.
    pub epoch: u64,
    /// That of the leader which last found it to be new.
    #[serde(default, skip_serializing_if = "is_default")]
    pub era: u64,
    /// The sequences that an earlier era may have used, for records that are lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gaps: Vec<Range<u64>>,
    pub servers: BTreeMap<String, Enrolment>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    /// Once a server finds its own here, it has all that was committed before it started.
    pub boot: u64,
    pub cluster: String,
    pub tags: Vec<String>,
    pub is_leaf: bool,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Voter,
    Learner,
    /// The operator has removed it, and it follows until its streams are elsewhere.
    Retiring,
    /// Until it is started again.
    Removed,
}

impl Enrolment {
    pub fn is_active(&self) -> bool {
        matches!(self.standing, Standing::Voter | Standing::Learner)
    }
}

impl Roll {
    pub fn founded(random: &mut fastrand::Rng) -> Self {
        Self { epoch: random.u64(1..1 << (64 - SEQ_BITS)), ..Self::default() }
    }

    /// For the stream whose first record will have this sequence.
    pub fn group_at(&self, seq: StreamSeq) -> GroupId {
        GroupId(self.epoch << SEQ_BITS | seq.0)
    }

    /// Whether this very metadata had made the group by `seq`. Only then does the lack of its record
    /// say that it was deleted.
    pub fn had_made(&self, group: GroupId, seq: StreamSeq) -> bool {
        self.epoch != 0
            && (self.group_at(StreamSeq(0))..=self.group_at(seq)).contains(&group)
            && !self.gaps.iter().any(|gap| gap.contains(&(group.0 % (1 << SEQ_BITS))))
    }

    /// Leaves a gap after `last`, and returns the last of that.
    pub fn skip(&mut self, last: StreamSeq) -> StreamSeq {
        self.gaps.push(last.0 + 1..last.0 + 1 + SKIP);
        StreamSeq(last.0 + SKIP)
    }

    pub fn is_active(&self, server: &str) -> bool {
        self.servers.get(server).is_some_and(Enrolment::is_active)
    }

    pub fn with(&self, standing: Standing) -> impl Iterator<Item = &String> {
        self.servers.iter().filter(move |(_, it)| it.standing == standing).map(|(name, _)| name)
    }

    /// The metadata group's.
    pub fn seat(&self) -> Seat {
        let learners = self.with(Standing::Learner).chain(self.with(Standing::Retiring));
        Seat::of_metadata(
            self.with(Standing::Voter).cloned().collect(),
            learners.cloned().collect(),
        )
    }

    pub fn enrol(&mut self, Server { name, boot, cluster, tags, is_leaf, .. }: &Server) {
        let old = self.servers.get(name).filter(|old| old.is_active() || old.boot == *boot);
        let standing = old.map_or(Standing::Learner, |old| old.standing);
        let (cluster, tags) = (cluster.clone(), tags.clone());
        let enrolment = Enrolment { boot: *boot, cluster, tags, is_leaf: *is_leaf, standing };
        self.servers.insert(name.clone(), enrolment);
    }

    /// Spreads the votes evenly over the clusters, and moves as few as it can. A leaf gets none, as
    /// its link may be slow or down for long.
    pub fn choose_voters(&mut self, is_absent: impl Fn(&str) -> bool) {
        let has_hub = self.servers.values().any(|it| it.is_active() && !it.is_leaf);
        let mut candidates = Vec::new();
        for (name, it) in self.servers.iter_mut().filter(|(_, it)| it.is_active()) {
            let is_new = std::mem::replace(&mut it.standing, Standing::Learner) != Standing::Voter;
            if !(has_hub && it.is_leaf) {
                candidates.push((is_absent(name), is_new, it));
            }
        }
        let mut votes = BTreeMap::<String, usize>::new();
        for _ in 0..VOTERS_MAX {
            let rank = |&at: &usize| {
                let (is_absent, is_new, it) = &candidates[at];
                (*is_absent, votes.get(&it.cluster).copied(), *is_new)
            };
            let Some(best) = (0..candidates.len()).min_by_key(rank) else { break };
            let (.., voter) = candidates.remove(best);
            voter.standing = Standing::Voter;
            *votes.entry(voter.cluster.clone()).or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name's first letter is its cluster's, and `z` is that of the leaves.
    fn enrol(roll: &mut Roll, names: &str, boot: u64) {
        for name in names.split(' ') {
            let (cluster, is_leaf) = (name[..1].into(), name.starts_with('z'));
            roll.enrol(&Server { name: name.into(), boot, cluster, is_leaf, ..Server::default() });
        }
    }

    fn voters(roll: &mut Roll, absent: &str) -> String {
        roll.choose_voters(|name| name == absent);
        roll.with(Standing::Voter).cloned().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn votes_are_spread_over_the_clusters_and_stay_where_they_are() {
        let mut roll = Roll::default();
        enrol(&mut roll, "a2 a3 a4 z1", 1);
        assert_eq!(voters(&mut roll, "a2"), "a2 a3 a4");
        enrol(&mut roll, "a1 b1 b2 b3 b4 c1 c2 c3 c4", 1);
        assert_eq!(voters(&mut roll, ""), "a2 a3 a4 b1 b2 b3 c1 c2 c3");
        assert_eq!(voters(&mut roll, "b2"), "a2 a3 a4 b1 b3 b4 c1 c2 c3");
        assert_eq!(voters(&mut roll, ""), "a2 a3 a4 b1 b3 b4 c1 c2 c3");
    }

    #[test]
    fn a_removed_server_stays_out_until_it_is_started_again() {
        let mut roll = Roll::default();
        enrol(&mut roll, "a1 a2", 1);
        roll.servers.get_mut("a2").unwrap().standing = Standing::Removed;
        enrol(&mut roll, "a2", 1);
        assert_eq!(voters(&mut roll, ""), "a1");
        enrol(&mut roll, "a2", 2);
        assert_eq!(voters(&mut roll, ""), "a1 a2");
    }

    #[test]
    fn only_the_metadata_that_made_a_group_can_say_that_it_is_gone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (roll, other) = (Roll::founded(&mut random), Roll::founded(&mut random));
        let group = roll.group_at(StreamSeq(7));
        assert!(roll.had_made(group, StreamSeq(7)));
        assert!(!roll.had_made(group, StreamSeq(6)));
        assert!(!other.had_made(group, StreamSeq(1000)));
        assert!(!Roll::default().had_made(GroupId(7), StreamSeq(1000)));

        let mut refounded = roll.clone();
        let next = refounded.skip(StreamSeq(7)).next();
        let had_made = |seq| refounded.had_made(roll.group_at(StreamSeq(seq)), next);
        assert_eq!([7, 8, next.0 - 1, next.0].map(had_made), [true, false, false, true]);
    }
}
