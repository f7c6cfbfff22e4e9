//! Leaders that make way: because they are asked to, because their server is about to stop or
//! cannot write, or because it has lost a hub that another still reaches.

use std::time::Duration;

use midge_raft::{PeerStatus, Refusal, ServerId};
use midge_shards::Instant;
use midge_storage::{Storage, StreamKey};

use super::replica::Stage;
use super::{Groups, News};
use crate::jetstream::cluster::Server;
use crate::jetstream::context::World;

/// Replicas tend to fill their disks together, and this is time to hear so.
const OBSTRUCTION_GRACE: Duration = Duration::from_secs(1);

/// A shard that cannot write refuses publishes. Its journal is then not tried, and so never stalls.
#[derive(Clone, Copy)]
pub(super) struct Obstruction {
    /// When its leaders next look for successors. The hellos see to it that there is a turn.
    due: Instant,
    has_lasted: bool,
}

impl Groups {
    /// Commits what has been proposed, and then has another voter take the lead: the one on
    /// `preferred`, or else any. It ends with a new role, or with [`News::HandoverFailed`].
    pub fn hand_over(
        &mut self,
        key: StreamKey,
        preferred: Option<ServerId>,
    ) -> Result<(), Refusal> {
        let replica = self.table.get(key).ok_or(Refusal::NoSuccessor)?;
        if !replica.is_leading() {
            return Err(Refusal::NotLeading);
        }
        if self.is_handing_over(key) {
            return Err(Refusal::HandingOver);
        }
        if !self.successors(key).any(|server| preferred.is_none_or(|it| it == server)) {
            return Err(Refusal::NoSuccessor);
        }
        self.table[key].handover = Some(preferred);
        self.stirred.push(key);
        Ok(())
    }

    /// Starts a stop: its leaders make way where they can, and no replica seeks the lead.
    pub fn abstain(&mut self) {
        self.host.abstain();
        self.resign();
    }

    /// Whether some leader may yet make way, or its successor may need its vote.
    pub fn is_being_relieved(&self, world: &World) -> bool {
        self.table.keys().any(|key| {
            let replica = &self.table[key];
            match replica.is_leading() {
                true => self.successors(key).any(|server| world.cluster.is_staying(server)),
                false => {
                    replica.awaits_successor
                        && replica.voters().any(|it| world.cluster.is_staying(it))
                }
            }
        })
    }

    /// Rises as leaders make way.
    pub fn falls(&self) -> u64 {
        self.falls
    }

    /// Ends a stop. What has not been committed by now is left to the others.
    pub fn close(&mut self, storage: &mut Storage) {
        for key in Vec::from_iter(self.table.keys()) {
            self.shut(key, Stage::Closed, storage);
            self.agenda.cancel(key, &mut self.table[key]);
        }
    }

    pub(super) fn resign(&mut self) {
        self.is_resigning = true;
        self.stir_leaders();
    }

    pub(super) fn stir_leaders(&mut self) {
        self.stirred.extend(self.table.keys().filter(|&key| self.table[key].is_leading()));
    }

    #[inline]
    pub(super) fn heed_disk(&mut self, storage: &Storage, now: Instant) {
        let due = now + OBSTRUCTION_GRACE;
        match self.obstruction {
            _ if storage.obstacle().is_none() => self.obstruction = None,
            None => self.obstruction = Some(Obstruction { due, has_lasted: false }),
            Some(it) if now < it.due => {}
            Some(_) => {
                self.obstruction = Some(Obstruction { due, has_lasted: true });
                self.stir_leaders();
            }
        }
    }

    /// Begins a leader's handover, if one is due.
    pub(super) fn make_way(&mut self, key: StreamKey, world: &World) {
        let group = self.table[key].label.group;
        let asked = self.table[key].handover.take();
        let account = self.table[key].account;
        let is_stranded = |server: &Server| account.is_some_and(|it| server.stranded.contains(&it));
        let must_go = asked.is_some() || self.is_resigning;
        let is_hindrance = self.is_hindrance(key, world);
        if !must_go && !is_hindrance && !is_stranded(world.cluster.me()) {
            return;
        }
        let is_worse = |it: &Server| it.is_obstructed || !is_hindrance && is_stranded(it);
        let is_better = |id| must_go || !world.cluster.server(id).is_some_and(is_worse);
        let staying =
            self.successors(key).filter(|&id| world.cluster.is_staying(id) && is_better(id));
        let successor = asked.flatten().or(self.random.choice(Vec::from_iter(staying)));
        if asked.is_some() || successor.is_some() {
            let outcome = self.host.hand_over(group, successor);
            if asked.is_some() && outcome.is_err_and(|it| it == Refusal::NoSuccessor) {
                self.news.push_back((key, News::HandoverFailed));
            }
        }
    }

    /// It cannot write, and a quorum of the others can. With fewer, a successor could only wait,
    /// where this one refuses publishes and can still commit the removals that make room.
    fn is_hindrance(&self, key: StreamKey, world: &World) -> bool {
        let can_write = |&id: &ServerId| {
            world.cluster.is_staying(id)
                && world.cluster.server(id).is_some_and(|it| !it.is_obstructed)
        };
        self.obstruction.is_some_and(|it| it.has_lasted)
            && self.successors(key).filter(can_write).count() > self.table[key].voters().count() / 2
    }

    fn is_handing_over(&self, key: StreamKey) -> bool {
        let replica = &self.table[key];
        replica.handover.is_some()
            || self.host.admits(replica.label.group) == Err(Refusal::HandingOver)
    }

    /// The voters that answer, and are not being moved away.
    fn successors(&self, key: StreamKey) -> impl Iterator<Item = ServerId> + use<> {
        let mut peers = self.status(key).map(|status| status.peers).unwrap_or_default();
        let seat = self.seat(key);
        peers.retain(|PeerStatus { member, is_reachable, .. }| {
            member.is_voter && *is_reachable && seat.is_none_or(|seat| seat.has(member.server))
        });
        peers.into_iter().map(|peer| peer.member.server)
    }
}
