//! How replicas come, are rebuilt, and go.

use std::mem::replace;
use std::time::Duration;

use midge_raft::{GroupId, HardState, Member, ReplicaId, Role, Write};
use midge_storage::log::Health;
use midge_storage::{Durability, Storage, StreamKey, rare};
use tracing::{error, warn};

use super::replica::{Saving, Stage, Standing, Writes};
use super::seat::ids;
use super::survey::Word;
use super::{Barrier, Groups, Kind, Label, News, Seat};
use crate::jetstream::account_mark;
use crate::jetstream::context::World;

/// After a write has failed.
const RETRY: Duration = Duration::from_secs(1);
/// Far longer than it takes a server that is in touch to catch up with the metadata.
const HESITATION_MAX: Duration = Duration::from_secs(5);

/// What a replica with a new id takes over from the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Legacy {
    Nothing,
    /// With the entries that the host has. They are a leader's, whoever holds them.
    State,
    /// Whatever damage has left.
    Remains,
}

impl Groups {
    /// Makes a replica, which is one of the founders if its ticket is good, and is otherwise blank.
    pub fn join(
        &mut self,
        label: Label,
        durability: Durability,
        seat: &Seat,
        storage: &mut Storage,
    ) -> StreamKey {
        // In this order, or another shard could deny having it in between.
        self.register.add(label.group);
        let is_unspent = self.register.spend(label.group, seat.birth.time);
        let mut tickets = seat.birth.tickets.iter().filter(|ticket| is_unspent && ticket.id != 0);
        let ticket = tickets.find(|it| (it.server, it.boot) == (self.me, Some(self.boot)));
        let id = ticket.map_or_else(|| self.new_id(), |ticket| ReplicaId(ticket.id));
        let key = storage.create_replica(durability, &label.encode(), id);
        rare!("a ticket that is spent is not taken again" if !is_unspent);
        let founders = ticket.map(|_| seat.founders()).unwrap_or_default();
        self.enter(key, label, Saving { writes: 1, founders, ..Saving::default() });
        self.assign(key, seat);
        key
    }

    /// Makes a stream that has no log the only founder of a group.
    pub fn adopt(&mut self, key: StreamKey, label: Label, seat: &Seat, storage: &mut Storage) {
        self.register.add(label.group);
        self.register.spend(label.group, seat.birth.time);
        let id = self.new_id();
        storage.restart_log(key, &label.encode(), id);
        let founders = vec![(self.me, id)];
        self.enter(key, label, Saving { writes: 1, founders, ..Saving::default() });
        self.assign(key, seat);
    }

    /// Takes on a replica that was recovered. Does nothing for any other stream, or a second time.
    pub fn resume(&mut self, key: StreamKey, storage: &mut Storage) {
        let label = storage.label(key).and_then(Label::decode);
        let Some(label) = label.filter(|_| self.table.get(key).is_none()) else { return };
        if let Some(twin) = self.table.key(label.group) {
            warn!("The store has two replicas of {}, of which one stays closed", label.name());
            self.table.insert(key, label);
            self.table[key].stage = Stage::Closed;
            return self.table.regroup(twin, label.group);
        }
        self.table.insert(key, label);
        let members = Member::decode_all(&storage.members(key)).unwrap_or_default();
        let has_peers = members.iter().any(|member| member.server != self.me);
        let is_void = members.is_empty() && storage.index(key).last_seq().0 == 0;
        self.table[key].members = members;
        match storage.health(key) {
            Some(Health::Sound) => {
                self.open(key, storage);
                if has_peers && label.kind != Kind::Metadata {
                    self.host.hesitate(label.group, true);
                    self.hesitant.push(label.group);
                }
            }
            Some(Health::Forgetful) if has_peers => {
                warn!("The log of {} is damaged, and is rebuilt from its peers", self.table[key]);
                rare!("a replica with a damaged log takes a new id");
                self.renew(key, Legacy::State, storage);
            }
            // Its label may be from before it had heard of its group, which it would then never find.
            _ if is_void && label.kind == Kind::Metadata => {
                warn!("Damage has left nothing of the replica of {}", self.table[key]);
                rare!("damage leaves nothing of the metadata");
                self.renew(key, Legacy::Nothing, storage);
            }
            _ => {
                warn!("The replica of {} is damaged, and is to be rebuilt", self.table[key]);
                self.watch(key);
            }
        }
    }

    /// A recovered replica may be of a server that was given up while it was away. With others of
    /// its kind it would elect a leader, and acknowledge writes that its group never sees. So it
    /// waits for the metadata to say, though not for ever, as that may have no quorum.
    pub(super) fn end_hesitation(&mut self, world: &World) {
        let has_waited = self.started_at.is_some_and(|at| world.now - at >= HESITATION_MAX);
        if has_waited || self.informed_at.is_some() {
            self.hesitant.drain(..).for_each(|group| self.host.hesitate(group, false));
        }
    }

    /// Takes on the metadata's replica, or makes a blank one.
    pub fn open_metadata(&mut self, recovered: Option<StreamKey>, storage: &mut Storage) {
        if let Some(key) = recovered {
            return self.resume(key, storage);
        }
        let label = Label { group: GroupId(self.random.u64(..)), kind: Kind::Metadata };
        let key = storage.create_replica(Durability::File, &label.encode(), self.new_id());
        self.enter(key, label, Saving { writes: 1, ..Saving::default() });
    }

    /// Says where the group is to live. A seat older than the one that it has is ignored.
    ///
    /// If the seat omits this server, the replica is discarded once its group can do without it.
    pub fn assign(&mut self, key: StreamKey, seat: &Seat) {
        let Some(replica) = self.table.get_mut(key) else { return };
        if replica.seat.as_ref().is_some_and(|old| old.version > seat.version || old == seat) {
            return;
        }
        (replica.seat, replica.is_leaving) = (Some(seat.clone()), !seat.has(self.me));
        // The answers so far were about another seat.
        replica.inquiry.iter_mut().for_each(|inquiry| inquiry.end_survey());
        if replica.label.kind != Kind::Metadata {
            self.register.set_replicated(replica.label.group, seat.servers.len() > 1);
        }
        self.tell_seat(key);
        self.stirred.push(key);
    }

    /// Names it for the server's log, unless it has a name.
    pub fn entitle(&mut self, key: StreamKey, account: &str, title: impl FnOnce() -> String) {
        if let Some(replica) = self.table.get_mut(key).filter(|replica| replica.title.is_none()) {
            (replica.title, replica.account) = (Some(title()), Some(account_mark(account)));
            self.stirred.extend(replica.is_leading().then_some(key));
        }
    }

    /// Discards the replica at once, for a group that has been deleted.
    pub fn leave(&mut self, key: StreamKey, storage: &mut Storage) {
        if let Some(replica) = self.table.get(key) {
            if matches!(replica.stage, Stage::Discarding) {
                return;
            }
            self.shut(key, Stage::Discarding, storage);
            self.agenda.cancel(key, &mut self.table[key]);
            self.table.hide(key);
        }
        storage.discard(key);
    }

    /// The storage has discarded it, and its key is free.
    pub(super) fn forget(&mut self, key: StreamKey) {
        let Some(replica) = self.table.get_mut(key) else { return };
        if replica.is_open() {
            self.host.close(replica.label.group);
        }
        self.register.remove(replica.label.group);
        self.agenda.cancel(key, replica);
        self.table.remove(key);
        self.news.retain(|(other, _)| *other != key);
    }

    /// Does what its seat and its health call for.
    pub(super) fn review(&mut self, key: StreamKey, storage: &mut Storage) {
        let replica = &self.table[key];
        let is_given_up = replica.seat.as_ref().is_some_and(|seat| seat.bans(self.me));
        rare!("a replica finds that its server was given up" if is_given_up);
        match replica.stage {
            Stage::Open | Stage::Broken if is_given_up => self.shut(key, Stage::Banished, storage),
            Stage::Banished if !replica.is_leaving => self.renew(key, Legacy::Nothing, storage),
            Stage::Open if storage.health(key) != Some(Health::Sound) => {
                warn!("The replica of {replica} is damaged, and is to be rebuilt");
                self.shut(key, Stage::Broken, storage);
            }
            Stage::Open => storage.set_alone(key, replica.is_alone(self.me)),
            _ => {}
        }
        self.watch(key);
    }

    pub(super) fn renew(&mut self, key: StreamKey, legacy: Legacy, storage: &mut Storage) {
        let id = self.new_id();
        self.renew_as(key, legacy, (id, 0), storage);
    }

    /// Puts a replica with this id in its place, which has at least this term.
    pub(super) fn renew_as(
        &mut self,
        key: StreamKey,
        legacy: Legacy,
        (id, term): (ReplicaId, u64),
        storage: &mut Storage,
    ) -> &mut Saving {
        let saved = self.open_group(key).and_then(|group| self.host.saved(group));
        let mut tail = Write { hard: HardState { term, ..HardState::default() }, entries: vec![] };
        if let Some(saved) = saved.filter(|_| legacy == Legacy::State) {
            tail.hard = HardState { term: saved.hard.term.max(term), vote: None, ..saved.hard };
            tail.entries = saved.entries;
        }
        self.shut(key, Stage::Saving(Box::default()), storage);
        let label = self.table[key].label.encode();
        match legacy {
            Legacy::Nothing => storage.reset(key, &label, id),
            Legacy::State => storage.restart_log(key, &label, id),
            Legacy::Remains => storage.salvage(key, &label, id),
        }
        let Stage::Saving(saving) = &mut self.table[key].stage else { unreachable!("it was set") };
        saving.tail = Some(tail).filter(|tail| tail.hard.term > 0);
        saving.writes = 1 + saving.tail.iter().count();
        // Otherwise it shares a commit with the new id, so that no crash leaves the one without the other.
        saving.is_tail_held = legacy == Legacy::Nothing;
        if !saving.is_tail_held {
            saving.write_tail(key, storage);
        }
        saving
    }

    /// One of the writes that give it its id has ended.
    pub(super) fn saved(
        &mut self,
        key: StreamKey,
        is_flushed: bool,
        storage: &mut Storage,
        world: &mut World,
    ) {
        let Stage::Saving(saving) = &mut self.table[key].stage else { return };
        if !is_flushed {
            saving.retry_at = Some(world.now + RETRY);
            return self.watch(key);
        }
        saving.writes -= 1;
        if std::mem::take(&mut saving.is_tail_held) {
            saving.write_tail(key, storage);
        }
        if saving.writes > 0 {
            return;
        }
        let Saving { founders, convener, .. } = std::mem::take(&mut **saving);
        self.open(key, storage);
        let Some(group) = self.open_group(key) else { return };
        if !founders.is_empty()
            && let Err(refusal) = self.host.found(group, &founders)
        {
            error!("Cannot found {}: {refusal}", self.table[key]);
        }
        if let Some((convener, number)) = convener {
            self.say(key, convener, number, Word::Pledged, world);
        }
    }

    /// Takes it out of its group, if it was in.
    pub(super) fn shut(&mut self, key: StreamKey, stage: Stage, storage: &mut Storage) {
        let replica = &mut self.table[key];
        if matches!(replace(&mut replica.stage, stage), Stage::Open) {
            self.host.close(replica.label.group);
        }
        storage.abandon(key);
        (replica.actual, replica.handover) = (Standing::NONE, None);
        // The next may start from a lower term, whose barriers must not seem to have passed.
        (replica.writes, replica.passed) = (Writes::default(), Barrier::PASSED);
        let told = replace(&mut replica.told, Standing::NONE);
        let role = (told.role != Role::Leaderless).then_some(News::Role(Role::Leaderless));
        let current = told.is_current.then_some(News::Current(false));
        self.news.extend(role.into_iter().chain(current).map(|news| (key, news)));
    }

    pub(super) fn new_id(&mut self) -> ReplicaId {
        ReplicaId(self.random.u64(1..))
    }

    fn enter(&mut self, key: StreamKey, label: Label, saving: Saving) {
        self.table.insert(key, label);
        self.table[key].stage = Stage::Saving(Box::new(saving));
    }

    fn open(&mut self, key: StreamKey, storage: &mut Storage) {
        let replica = &mut self.table[key];
        replica.members = Member::decode_all(&storage.members(key)).unwrap_or_default();
        replica.stage = match storage.saved(key).map(|it| self.host.open(replica.label.group, it)) {
            Some(Ok(())) => Stage::Open,
            Some(Err(error)) => {
                error!("The replica of {replica} is to be rebuilt: {error}");
                Stage::Broken
            }
            None => Stage::Broken,
        };
        self.tell_seat(key);
        self.stirred.push(key);
    }

    fn tell_seat(&mut self, key: StreamKey) {
        let (Some(group), Some(seat)) = (self.open_group(key), &self.table[key].seat) else {
            return;
        };
        if let Err(refusal) = self.host.assign(group, &Vec::from_iter(ids(&seat.servers))) {
            error!("Cannot place {} on {:?}: {refusal}", self.table[key], seat.servers);
        }
        self.host.assign_learners(group, &Vec::from_iter(ids(&seat.learners)));
        self.host.ban(group, &Vec::from_iter(ids(&seat.given_up)));
    }
}
