//! One shard's replicas, and what they share: a clock, batches, budgets and news of other servers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use midge_storage::rare;

use crate::group::{Context, Group};
use crate::limits::{PULSE, TICK};
use crate::members::MEMBERS_MAX;
use crate::neighbours::{Neighbours, News};
use crate::outbox::Outbox;
use crate::wire::{self, Sender};
use crate::{
    Address, Barrier, GroupId, Limits, Machine, Progress, Refusal, ReplicaId, Saved, ServerId,
    Status, WireError,
};
#[cfg(doc)]
use crate::{Notice, Role};

const TICKS_PER_SECOND: u64 = 1000 / TICK.as_millis() as u64;

/// Whatever is asked of it takes effect in the next [`Host::poll`], which is then due at once.
pub struct Host {
    groups: BTreeMap<GroupId, Box<Group>>,
    cx: Context,
    /// Those that have something to do in this poll.
    stirred: BTreeSet<GroupId>,
    /// Those that wait for their machine, and ask again whenever there is a poll.
    waiting: Vec<GroupId>,
    /// Those that are not quiet, and so get ticks.
    awake: BTreeSet<GroupId>,
    /// Leaders that have been asked for a part, in the order in which they take turns.
    exporters: VecDeque<GroupId>,
    /// The bytes of parts that may still be sent. One part may overdraw it.
    allowance: i64,
    has_more_to_export: bool,
    /// The servers that get pulses.
    roster: BTreeSet<ServerId>,
    next_tick: Duration,
    next_pulse: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("the group has a replica here already")]
    Twice,
    #[error("what was saved of the replica makes no sense")]
    Unsound,
}

impl Host {
    /// `seed` must differ at each start: peers know a restart by a number that is drawn from it.
    pub fn new(server: ServerId, shard: u16, limits: Limits, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let outbox = Outbox::new(Sender { server, shard, run: random.u64(..) }, limits.batch);
        let cx = Context {
            server,
            limits,
            tick: 0,
            random,
            outbox,
            neighbours: Neighbours::default(),
            unapplied: 0,
            retained: 0,
            is_roster_stale: false,
            is_abstaining: false,
            logger: slog::Logger::root(slog::Discard, slog::o!()),
        };
        Self {
            groups: BTreeMap::new(),
            cx,
            stirred: BTreeSet::new(),
            waiting: Vec::new(),
            awake: BTreeSet::new(),
            exporters: VecDeque::new(),
            allowance: 0,
            has_more_to_export: false,
            roster: BTreeSet::new(),
            next_tick: Duration::ZERO,
            next_pulse: Duration::ZERO,
        }
    }

    /// Takes on a replica. The entries after `saved.applied` are applied again, once committed.
    pub fn open(&mut self, id: GroupId, saved: Saved) -> Result<(), OpenError> {
        if self.groups.contains_key(&id) {
            return Err(OpenError::Twice);
        }
        let group = Group::open(id, saved, &mut self.cx).ok_or(OpenError::Unsound)?;
        self.groups.insert(id, Box::new(group));
        self.stirred.insert(id);
        Ok(())
    }

    /// Drops a replica, and tells its peers. Its writes that are under way must not be reported.
    ///
    /// Before another takes its place its id must be gone from the disk, never to be opened again. One
    /// that was removed should stay until the members that are left have flushed the news.
    pub fn close(&mut self, id: GroupId) {
        if let Some(group) = self.groups.remove(&id) {
            group.close(&mut self.cx);
            self.exporters.retain(|exporter| *exporter != id);
        }
    }

    /// Gives a group its first voters, of which the first campaigns first. It is enough to do so on
    /// one, and harmless to do it again or on all, but no other list may ever name any of them.
    ///
    /// A replica whose machine has a state already must be the only founder.
    pub fn found(
        &mut self,
        id: GroupId,
        founders: &[(ServerId, ReplicaId)],
    ) -> Result<(), Refusal> {
        self.with(id, |group, cx| group.found(founders, cx))?
    }

    /// Founds it again, on this replica's whole log, which counts as committed from here on.
    ///
    /// For a group whose voters are gone. Every replica that could still vote must first have given
    /// way to a founder, which was opened in this one's term. That term must begin a later
    /// [era](crate::ERA) than those replicas knew, and this log the most recent of theirs.
    /// Call it on no other founder.
    pub fn refound(
        &mut self,
        id: GroupId,
        founders: &[(ServerId, ReplicaId)],
    ) -> Result<(), Refusal> {
        self.with(id, |group, cx| group.refound(founders, cx))?
    }

    /// Says which servers the group should be on. Tell every replica, after each opening.
    ///
    /// The leader gets there by one change at a time. A replica that it finds on a new server learns
    /// before it votes, and the old ones go once all the new ones vote. Until it is told, it keeps to
    /// the servers that it has.
    pub fn assign(&mut self, id: GroupId, servers: &[ServerId]) -> Result<(), Refusal> {
        let count = servers.iter().collect::<BTreeSet<_>>().len();
        if count < servers.len() || !(1..=MEMBERS_MAX / 2).contains(&count) {
            return Err(Refusal::BadList);
        }
        self.with(id, |group, cx| group.assign(servers, cx))
    }

    /// Says which further servers should have a replica, that never votes.
    pub fn assign_learners(&mut self, id: GroupId, servers: &[ServerId]) {
        _ = self.with(id, |group, cx| group.assign_learners(servers, cx));
    }

    /// Ignores these servers, whose replicas may be of a group that was founded again without them.
    pub fn ban(&mut self, id: GroupId, servers: &[ServerId]) {
        _ = self.with(id, |group, _| group.ban(servers));
    }

    /// Makes a replica known to these servers. One that is assigned does so by itself.
    pub fn hail(&mut self, id: GroupId, servers: Vec<ServerId>) {
        _ = self.with(id, |group, cx| group.hail(servers, cx));
    }

    /// While it hesitates the replica starts no election. It still votes, and takes over when asked.
    /// Afterwards it lets one turn pass.
    pub fn hesitate(&mut self, id: GroupId, is_hesitant: bool) {
        _ = self.with(id, |group, cx| group.hesitate(is_hesitant, cx));
    }

    /// No replica here campaigns any more. They still vote and acknowledge.
    pub fn abstain(&mut self) {
        self.cx.is_abstaining = true;
    }

    /// Whether [`Host::propose`] would take an entry. What other groups propose before the next poll
    /// does not change that.
    pub fn admits(&self, id: GroupId) -> Result<(), Refusal> {
        self.groups.get(&id).ok_or(Refusal::Unknown)?.admits(&self.cx)
    }

    /// Returns the entry's index. It is committed once it is applied under this [`Role::Leading`].
    pub fn propose(&mut self, id: GroupId, data: Bytes) -> Result<u64, Refusal> {
        self.with(id, |group, cx| group.propose(data, cx))?
    }

    /// A read that waits for [`Notice::Confirmed`] is current. All in one turn share a barrier.
    pub fn barrier(&mut self, id: GroupId) -> Result<Barrier, Refusal> {
        self.with(id, |group, cx| group.barrier(cx))?
    }

    /// Refuses proposals, applies those under way, and has another voter take the lead: the one on
    /// `preferred`, or else any. Ends with a new role, or with [`Notice::HandoverFailed`].
    pub fn hand_over(&mut self, id: GroupId, preferred: Option<ServerId>) -> Result<(), Refusal> {
        self.with(id, |group, cx| group.hand_over(preferred, cx))?
    }

    /// The group's oldest write has been flushed, or has failed and is to be made again.
    pub fn written(&mut self, id: GroupId, is_flushed: bool) {
        _ = self.with(id, |group, cx| group.written(is_flushed, cx));
    }

    /// Takes a batch that a peer sent to this shard, or to all. A bad one has no effect.
    pub fn receive(&mut self, batch: &[u8]) -> Result<(), WireError> {
        let (sender, frames) = wire::decode(batch)?;
        if sender.server == self.cx.server {
            return Err(WireError::SameServer);
        }
        if self.groups.is_empty() {
            return Ok(());
        }
        let news = self.cx.neighbours.hear(sender, self.cx.tick)?;
        if news == News::Restarted {
            self.stir_if(|group, cx| group.lose(sender.address(), cx));
        }
        if news != News::None {
            self.stir_if(|group, cx| group.regain(sender.server, cx));
        }
        for frame in frames {
            let id = frame.group;
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let was_asked = group.is_asked_for_parts();
            group.receive(frame, sender.address(), &mut self.cx);
            if !was_asked && group.is_asked_for_parts() && !self.exporters.contains(&id) {
                self.exporters.push_back(id);
            }
            self.stirred.insert(id);
        }
        Ok(())
    }

    /// The last link to a server has closed, so its groups need not wait to find it silent. Call it
    /// after the last batch from there, which would otherwise bring it back to life.
    pub fn server_lost(&mut self, server: ServerId) {
        self.cx.neighbours.forget(server);
        self.stir_if(|group, cx| group.lose(Address::all(server), cx));
    }

    pub fn status(&self, id: GroupId) -> Option<Status> {
        let is_quiet = !self.awake.contains(&id) && !self.stirred.contains(&id);
        Some(self.groups.get(&id)?.status(is_quiet, &self.cx))
    }

    /// The cheap part of a status.
    pub fn progress(&self, id: GroupId) -> Option<Progress> {
        Some(self.groups.get(&id)?.progress())
    }

    /// What the replica would be opened with, if all its writes were flushed.
    pub fn saved(&self, id: GroupId) -> Option<Saved> {
        Some(self.groups.get(&id)?.saved())
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.keys().copied()
    }

    /// Does all that is due. Give it the batches that have come first. `now` is monotonic.
    pub fn poll(&mut self, now: Duration, machine: &mut impl Machine) {
        // Before anything more is applied, which the machine might need time for.
        self.export(machine);
        self.stirred.extend(self.waiting.drain(..));
        if now >= self.next_tick {
            self.next_tick = (self.next_tick + TICK).max(now + TICK / 2);
            self.tick(machine);
        }
        while let Some(id) = self.stirred.pop_first() {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.advance(&mut self.cx, machine);
            self.awake.insert(id);
            if group.awaits_cursor() {
                self.waiting.push(id);
            }
        }
        if self.cx.retained > self.cx.limits.retained_total {
            self.truncate();
        }
        if now >= self.next_pulse {
            self.next_pulse = now + PULSE;
            self.pulse();
        }
        self.cx.outbox.send(machine);
    }

    /// When to poll next, if nothing comes. Zero if there is work now.
    pub fn deadline(&self) -> Option<Duration> {
        if !self.stirred.is_empty() || !self.cx.outbox.is_empty() || self.has_more_to_export {
            return Some(Duration::ZERO);
        }
        (!self.groups.is_empty()).then(|| self.next_tick.min(self.next_pulse))
    }

    fn with<T>(
        &mut self,
        id: GroupId,
        act: impl FnOnce(&mut Group, &mut Context) -> T,
    ) -> Result<T, Refusal> {
        let group = self.groups.get_mut(&id).ok_or(Refusal::Unknown)?;
        self.stirred.insert(id);
        Ok(act(group, &mut self.cx))
    }

    fn stir_if(&mut self, mut is_affected: impl FnMut(&mut Group, &mut Context) -> bool) {
        for (id, group) in &mut self.groups {
            if is_affected(group, &mut self.cx) {
                self.stirred.insert(*id);
            }
        }
    }

    fn tick(&mut self, machine: &mut impl Machine) {
        self.cx.tick += 1;
        let share = (self.cx.limits.catch_up_per_second as u64).div_ceil(TICKS_PER_SECOND) as i64;
        self.allowance = self.allowance.saturating_add(share).min(share);
        self.has_more_to_export = !self.exporters.is_empty() && self.allowance > 0;
        for (server, shard) in self.cx.neighbours.take_silent(self.cx.tick) {
            rare!("a shard of a peer falls silent");
            tracing::info!("Shard {shard} of JetStream peer {server} has fallen silent");
            self.stir_if(|group, cx| group.lose(Address { server, shard: Some(shard) }, cx));
        }
        if self.cx.tick.is_multiple_of(TICKS_PER_SECOND) {
            self.stir_if(|group, cx| group.audit(cx));
        }
        self.awake.append(&mut self.stirred);
        self.awake.retain(|id| {
            let Some(group) = self.groups.get_mut(id) else { return false };
            group.tick(&mut self.cx);
            group.advance(&mut self.cx, machine);
            if group.awaits_cursor() {
                self.waiting.push(*id);
            }
            !group.fall_quiet(&mut self.cx)
        });
    }

    fn export(&mut self, machine: &mut impl Machine) {
        self.has_more_to_export = false;
        let mut sent = 0;
        for _ in 0..self.exporters.len() {
            if self.allowance <= 0 || sent >= self.cx.limits.part {
                self.has_more_to_export = self.allowance > 0;
                break;
            }
            let Some(id) = self.exporters.pop_front() else { break };
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let bytes = group.export(&mut self.cx, machine);
            (sent, self.allowance) = (sent + bytes, self.allowance - bytes as i64);
            if group.is_asked_for_parts() {
                self.exporters.push_back(id);
            }
        }
    }

    /// Halves the longest tails. A short one is for a peer that is only a moment behind.
    fn truncate(&mut self) {
        let holders = self.groups.values().filter(|group| group.retained() > 0).count();
        let short = self.cx.limits.retained_total / 2 / holders.max(1);
        for group in self.groups.values_mut().filter(|group| group.retained() > short) {
            rare!("a log is cut though a peer needs it");
            group.retain(short.max(group.retained() / 2), &mut self.cx);
        }
    }

    fn pulse(&mut self) {
        if std::mem::take(&mut self.cx.is_roster_stale) {
            self.roster.clear();
            self.roster.extend(self.groups.values().flat_map(|group| group.servers()));
            self.roster.remove(&self.cx.server);
        }
        self.roster.iter().for_each(|server| self.cx.outbox.pulse(Address::all(*server)));
    }
}
