//! The replicas on this server: which shard has each, and what it has been told.

use std::sync::Arc;
use std::time::Duration;

use midge_shards::{Instant, ShardId};
use midge_storage::rare;

use super::record::StreamRecord;
use super::{Clustered, Letter};
use crate::jetstream::api::ApiError;
use crate::jetstream::books::Books;
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{GroupId, Seat};
use crate::jetstream::memo::{Assignment, Memo, Order, StreamId};
use crate::jetstream::residents;
use crate::jetstream::stream::Charter;

/// How long a letter waits for the record of its stream, which its sender had applied.
const EARLY_PATIENCE: Duration = Duration::from_secs(1);
const EARLY_MAX: usize = 4096;

pub struct Replica {
    pub id: StreamId,
    pub shard: ShardId,
    pub books: Arc<Books>,
    /// Its stream's. Empty if that was not described when it was recovered, and has no record.
    pub name: String,
    /// Its bytes, as the other servers know them.
    pub told: u64,
    pub is_deleted: bool,
}

pub struct Early {
    group: GroupId,
    letter: residents::Letter,
    until: Instant,
}

impl Replica {
    pub fn order(&self, order: Order, world: &mut World) {
        world.host.send(self.shard, Memo::ToResidents(order));
    }

    pub fn delete(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.is_deleted, true) {
            self.order(Order::Leave(self.id), world);
        }
    }
}

impl Clustered {
    /// Takes in a replica that was recovered.
    pub fn restore_replica(
        &mut self,
        group: GroupId,
        charter: Option<&Charter>,
        shard: ShardId,
    ) -> (StreamId, Arc<Books>) {
        let replica = self.new_replica(charter, shard);
        let known = (replica.id, replica.books.clone());
        self.enter(group, replica);
        known
    }

    pub(super) fn new_replica(&mut self, charter: Option<&Charter>, shard: ShardId) -> Replica {
        self.premises.placement.add(shard);
        let (id, books) = (StreamId(self.next_number()), self.books(charter));
        let name = charter.map(|it| it.config.name.clone()).unwrap_or_default();
        Replica { id, shard, books, name, told: 0, is_deleted: false }
    }

    /// Brings the replica of one group in line with the metadata.
    ///
    /// Until that is current it may be older than what this server had acted on before it stopped.
    /// A replica made from it could found again a stream that has been moved or deleted.
    pub(super) fn follow(&mut self, group: GroupId, world: &mut World) {
        let Some(record) = self.catalog.streams.get(&group).cloned() else {
            let is_deleted = self.is_deleted(group);
            if let Some(replica) = self.replicas.get_mut(&group).filter(|_| is_deleted) {
                replica.delete(world);
            }
            return;
        };
        let me = &world.cluster.me().name;
        self.estranged.extend(record.seat.has_given_up(me).then_some(group));
        if self.replicas.contains_key(&group) {
            if self.is_current || record.is_on(me) {
                self.assign(&record, world);
            }
        } else if self.is_current && record.seat.servers.contains(me) {
            let replica = self.take_newcomer(&record, world).unwrap_or_else(|| {
                let Charter { account, config, .. } = &record.charter;
                let settings = world.policy.options.jetstream.as_ref();
                let pin = settings.and_then(|it| it.pin(account, &config.name));
                let shard = self.premises.placement.choose(pin, world.now);
                self.new_replica(Some(&record.charter), shard)
            });
            self.enter(group, replica);
            self.assign(&record, world);
        }
    }

    pub(super) fn hear_left(&mut self, id: StreamId, world: &mut World) {
        let Some(&group) = self.groups.get(&id) else { return self.forget_newcomer(id) };
        self.seated.remove(&group);
        let me = &world.cluster.me().name;
        match self.catalog.streams.get(&group).filter(|record| record.is_on(me)) {
            // An order may be on its way that brings it back, so it keeps its id and its shard.
            Some(record) if !record.seat.servers.contains(me) => {}
            Some(_) => self.follow(group, world),
            None => {
                self.groups.remove(&id);
                let replica = self.replicas.remove(&group).expect("it was entered");
                self.premises.placement.remove(replica.shard);
            }
        }
    }

    pub(super) fn hear_seated(&mut self, id: StreamId, seat: Seat, cx: &mut Context) {
        if let Some(&group) = self.groups.get(&id) {
            self.tell_leader(Letter::Seated(seat.clone()), cx);
            self.seated.insert(group, seat);
        }
    }

    /// Says again which seats have been reached, until the metadata has that.
    pub(super) fn repeat_seated(&mut self, cx: &mut Context) {
        self.seated.retain(|group, seat| {
            self.catalog
                .streams
                .get(group)
                .is_some_and(|it| it.passage.is_some() && it.seat == *seat)
        });
        self.seated.values().for_each(|seat| self.tell_leader(Letter::Seated(seat.clone()), cx));
    }

    /// Says which of the streams that have given this server up may have it back.
    pub(super) fn tell_vacated(&mut self, cx: &mut Context) {
        let (streams, me) = (&self.catalog.streams, &cx.world.cluster.me().name);
        self.estranged.retain(|it| streams.get(it).is_some_and(|it| it.seat.has_given_up(me)));
        for group in self.estranged.iter().filter(|it| !self.replicas.contains_key(it)) {
            self.tell_leader(Letter::Vacated(streams[group].seat.clone()), cx);
        }
    }

    /// Passes a letter from another server to the stream's shard.
    pub fn deliver(&mut self, group: GroupId, letter: residents::Letter, world: &mut World) {
        match (self.replicas.get(&group).filter(|it| !it.is_deleted), letter) {
            (Some(replica), letter) => {
                replica.order(Order::Letter(replica.id, letter.into()), world)
            }
            (None, residents::Letter::Call(relayed)) => {
                if let Some(call) = relayed.into_call(world) {
                    call.retry(world);
                }
            }
            (None, residents::Letter::Consumers(letter)) if self.is_deleted(group) => {
                rare!("a call about a consumer finds its stream deleted");
                if let Some(call) = letter.into_call(world) {
                    call.refuse(world, ApiError::STREAM_NOT_FOUND);
                }
            }
            (None, letter) if self.early.len() < EARLY_MAX && !self.is_deleted(group) => {
                rare!("a letter comes before its stream's record");
                self.early.push(Early { group, letter, until: world.now + EARLY_PATIENCE });
            }
            (None, _) => {}
        }
    }

    pub(super) fn deliver_early(&mut self, world: &mut World) {
        self.early.retain(|early| world.now < early.until);
        for early in std::mem::take(&mut self.early) {
            let is_here = self.replicas.get(&early.group).is_some_and(|it| !it.is_deleted);
            match is_here || self.is_deleted(early.group) {
                true => self.deliver(early.group, early.letter, world),
                false => self.early.push(early),
            }
        }
    }

    /// Those that current metadata knows nothing of: it is another cluster's, or was founded anew.
    pub(super) fn orphans(&self) -> impl Iterator<Item = (GroupId, &Replica)> {
        let replicas = self.replicas.iter().map(|(group, replica)| (*group, replica));
        replicas.filter(|(group, replica)| {
            self.is_current && !replica.is_deleted && !self.catalog.streams.contains_key(group)
        })
    }

    fn is_deleted(&self, group: GroupId) -> bool {
        self.catalog.roll.had_made(group, self.reader.applied) && !self.reader.has(group)
    }

    fn enter(&mut self, group: GroupId, replica: Replica) {
        self.groups.insert(replica.id, group);
        self.replicas.insert(group, replica);
    }

    fn assign(&mut self, record: &StreamRecord, world: &mut World) {
        let (group, charter) = (record.group(), record.charter.clone());
        if world.policy.accounts.find(&charter.account).is_none() {
            world.host.load_account(&charter.account);
        }
        self.tenant(&charter.account).follow(&charter.account, world.policy);
        let books = self.replicas[&group].name.is_empty().then(|| self.books(Some(&charter)));
        let replica = self.replicas.get_mut(&group).expect("the caller found it");
        if let Some(books) = books {
            (replica.books, replica.name) = (books, charter.config.name.clone());
        }
        if !replica.is_deleted {
            replica.books.set_replicas(record.replicas());
            let (books, seat) = (replica.books.clone(), record.seat.clone());
            replica.order(
                Order::Assign(replica.id, Assignment { books, charter, seat }.into()),
                world,
            );
        }
    }

    fn books(&mut self, charter: Option<&Charter>) -> Arc<Books> {
        let (account, replicas) =
            charter.map_or(("", 1), |it| (&it.account, it.config.num_replicas));
        let allowance = self.tenant(account).allowance.clone();
        let books = self.premises.books(account, None).of_replica(allowance);
        books.set_replicas(replicas.max(1) as usize);
        books.into()
    }
}
