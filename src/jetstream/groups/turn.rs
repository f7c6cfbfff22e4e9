//! The groups' steps in a turn, in their order.

use std::mem::take;
use std::time::Duration;

use midge_raft::Role;
use midge_shards::Instant;
use midge_storage::{Storage, StreamKey};
use tracing::{debug, error, warn};

use super::life::Legacy;
use super::machine::Hands;
use super::replica::Stage;
use super::{Groups, Kind, News};
use crate::jetstream::context::World;

impl Groups {
    /// Takes what the disk and the peers have done, and gives the storage what that has committed.
    /// Returns whether the storage has something to do at once.
    pub fn receive(&mut self, storage: &mut Storage, world: &mut World) -> bool {
        while let Some(batch) = world.cluster.next_batch() {
            if let Err(error) = self.host.receive(&batch) {
                debug!("JetStream ignores a batch from another server: {error}");
            }
        }
        while let Some(server) = world.cluster.next_lost() {
            self.host.server_lost(server);
        }
        if self.changes != world.cluster.changes() {
            self.changes = world.cluster.changes();
            self.agenda.hasten(&mut self.table, world.now);
            if world.cluster.me().is_leaving {
                self.resign();
            } else if !world.cluster.me().stranded.is_empty() {
                self.stir_leaders();
            }
        }
        self.heed_disk(storage, world.now);
        self.take_written(storage, world);
        self.inquire(storage, world);
        if !self.hesitant.is_empty() {
            self.end_hesitation(world);
        }
        self.repair(storage, world);
        // The poll may begin a handover, which would leave these undone and unanswered.
        self.propose_all(storage);
        self.poll(storage, world);
        storage.deadline() == Some(Duration::ZERO)
    }

    /// Makes news of those that lead or are current, if the storage has caught up with that.
    pub fn promote(&mut self, storage: &mut Storage, world: &World) {
        self.rising.retain(|&key| {
            let Some(replica) = self.table.get_mut(key) else { return false };
            if replica.told == replica.actual {
                return false;
            }
            if !storage.is_applied(key) {
                return true;
            }
            if replica.told.role != replica.actual.role {
                // Whatever was proposed before belongs to no leader.
                storage.abandon(key);
                replica.leading_since = world.time;
                replica.has_refused.set(false);
                self.news.push_back((key, News::Role(Role::Leading)));
                self.stirred.push(key);
            }
            if replica.told.is_current != replica.actual.is_current {
                self.news.push_back((key, News::Current(true)));
                if replica.label.kind == Kind::Metadata {
                    self.register.see_metadata();
                }
            }
            replica.told = replica.actual;
            false
        });
    }

    /// Makes entries of the turn's proposals. They leave for the followers as they are written here.
    pub fn flush(&mut self, storage: &mut Storage, world: &mut World) {
        self.propose_all(storage);
        for key in take(&mut self.stirred) {
            if self.table.get(key).is_some() {
                self.attend(key, storage, world);
            }
        }
        if self.host.deadline() == Some(Duration::ZERO) {
            self.take_written(storage, world);
            self.poll(storage, world);
        }
    }

    /// When a turn is next needed. The storage asks for one itself, if it has more to apply.
    pub fn deadline(&self) -> Instant {
        if !self.news.is_empty() || !self.stirred.is_empty() || !self.letters.is_empty() {
            return Instant::ZERO;
        }
        let host = self.host.deadline().map_or(Instant::NEVER, |due| Instant::ZERO + due);
        host.min(self.agenda.deadline()).min(self.repairs.deadline())
    }

    fn take_written(&mut self, storage: &mut Storage, world: &mut World) {
        while let Some((key, is_flushed)) = storage.next_written() {
            let Some(replica) = self.table.get_mut(key) else { continue };
            if let Stage::Open = replica.stage {
                replica.writes.ended += 1;
                if is_flushed {
                    replica.writes.flushed = replica.writes.ended;
                }
                self.host.written(replica.label.group, is_flushed);
            } else {
                self.saved(key, is_flushed, storage, world);
            }
        }
    }

    fn poll(&mut self, storage: &mut Storage, world: &mut World) {
        let Self { host, table, news, rising, stirred, falls, .. } = self;
        let uptime = world.now - Instant::ZERO;
        let mut hands =
            Hands { table, storage, world, news, rising, stirred, falls, spoiled: Vec::new() };
        host.poll(uptime, &mut hands);
        for (key, legacy) in hands.spoiled {
            warn!("The replica of {} is rebuilt from its peers", self.table[key]);
            self.renew(key, legacy, storage);
        }
    }

    fn propose_all(&mut self, storage: &mut Storage) {
        while let Some(key) = storage.next_proposed() {
            self.propose(key, storage);
        }
    }

    fn propose(&mut self, key: StreamKey, storage: &mut Storage) {
        let Some(replica) = self.table.get(key).filter(|replica| replica.is_leading()) else {
            return storage.abandon(key);
        };
        let group = replica.label.group;
        while storage.has_proposed(key) {
            if self.host.admits(group).is_err() {
                return replica.has_refused.set(true);
            }
            if let Err(refusal) = self.host.propose(group, storage.take_proposed(key)) {
                // Its owner counts on each being settled in turn, for as long as it leads.
                error!("The leader of {replica} gives up: {refusal}");
                return self.renew(key, Legacy::State, storage);
            }
        }
    }

    /// Its role, its members, its seat, its health or its room for proposals may have changed.
    fn attend(&mut self, key: StreamKey, storage: &mut Storage, world: &World) {
        self.review(key, storage);
        if !self.table[key].is_leading() {
            return;
        }
        self.propose(key, storage);
        self.make_way(key, world);
        if self.table[key].has_refused.take() && self.admits(key) {
            self.news.push_back((key, News::Admitting));
        }
    }
}
