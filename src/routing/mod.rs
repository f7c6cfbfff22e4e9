//! A shard's subscriptions, its replica of the other shards' interest, and where a message goes.

mod crossing;
mod fanout;
mod far;
mod interest;
mod listing;
mod outbound;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use midge_shards::mesh::Port;
use midge_shards::{Instant, ShardId, SocketId};
use slab::Slab;
use smallvec::SmallVec;

use crate::accounts::{AccountId, StreamImport};
use crate::auth::exchange::Peer;
use crate::jetstream::{Inlet, Want};
use crate::mqtt::Terms;
use crate::protocol::{Message, Stencil};
use crate::subject::{EntryId, Matches, Pattern, SubjectIndex};
use crossing::Change;
pub use crossing::{Crossing, Mail, Notice};
pub use far::{Advert, Cause, Consignment, Far, Part, Passage, Profile, Role, Telling};
use far::{Audience, Linkage, Place, Source};
use interest::{Interest, Members};
use listing::Churn;
pub use listing::Listed;
use outbound::Outbound;
use watch::Watchlist;

/// Beyond this, copying the body once more costs more than a stencil saves.
const STENCIL_BYTES: usize = 1024;

/// A client's name for one of its subscriptions.
pub type Sid = SmallVec<[u8; 16]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionId(pub u32);

/// The connection that published a message.
pub type Origin = Peer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Client(SocketId),
    /// A client that speaks MQTT.
    Device(SocketId, Terms),
    Authority,
    /// The way back for replies to this shard's service imports.
    Switch,
    JetStream(Inlet),
    /// The MQTT store, for the session of this connection.
    Sessions(SocketId),
}

impl Owner {
    /// The connection, whatever it speaks, unless it is the server's own.
    #[inline]
    pub fn client(self) -> Option<SocketId> {
        match self {
            Self::Client(socket) | Self::Device(socket, _) => Some(socket),
            _ => None,
        }
    }
}

/// What a subscription's owner needs in order to take a message.
pub struct Subscriber {
    pub owner: Owner,
    pub sid: Sid,
    pub account: AccountId,
    pub queue: Option<Box<[u8]>>,
    /// Some of what its pattern matches is denied to its owner.
    pub is_filtered: bool,
}

/// Names a list of subscriptions. Two that are equal name the same ones, in the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crowd {
    /// No subscription is in two lists.
    first: SubscriptionId,
    version: u64,
    cutoff: Instant,
}

/// The owners of this shard's subscriptions.
pub trait Recipients {
    /// Returns whether the owner took the message.
    fn deliver(&mut self, to: &Subscriber, message: &Message, origin: Origin) -> bool;
    /// The shortest way for a fan-out: takes the message for all of a crowd, or does nothing and
    /// returns false. A subscriber is `None` if it might not be due every message.
    fn deliver_to_all<'a>(
        &mut self,
        crowd: Crowd,
        subscribers: impl Iterator<Item = Option<&'a Subscriber>>,
        message: &Message,
    ) -> bool;
    /// A shorter way for a fan-out. If it returns false nothing has happened, and `deliver` decides.
    fn try_deliver(&mut self, to: &Subscriber, stencil: &Stencil) -> bool;
    /// The subscription has had all the messages that it asked for, and is gone.
    fn spent(&mut self, subscriber: &Subscriber);
    /// Comes before each `deliver`, with the pattern of its subscription.
    #[inline(always)]
    fn consider(&mut self, _entry: EntryId) {}
    /// Whether messages are only said to be taken, and so count towards no subscription's limit.
    #[inline(always)]
    fn is_rehearsal(&self) -> bool {
        false
    }
    /// This shard's links.
    fn far(&mut self) -> &mut impl Far;
}

struct Subscription {
    subscriber: Subscriber,
    /// The stamp of the turn that made it. A batch whose sender had not seen that turn passes it by.
    stamp: Instant,
    delivered: u64,
    max: u64,
    entry: EntryId,
    /// Its place among its entry's local members.
    position: u32,
}

/// One account's subject space.
struct Table {
    index: SubjectIndex<Interest>,
    matches: Matches,
    churn: Churn,
    /// How many takers links have here. Without any, routing need not think of them.
    takers: usize,
    audience: Option<Box<Audience>>,
    /// The rest is kept up only once the server has had a link.
    imports: Option<Arc<[StreamImport]>>,
    is_known: bool,
}

pub struct Router {
    pub outbound: Outbound,
    pub watchlist: Watchlist,
    /// By account.
    tables: Vec<Table>,
    match_cache: bool,
    subscriptions: Slab<Subscription>,
    /// Changes when a subscription comes, goes or is altered.
    version: u64,
    unstamped: Vec<SubscriptionId>,
    /// Those that the message being routed has used up.
    spent: Vec<SubscriptionId>,
    stencil_room: Box<[u8; STENCIL_BYTES]>,
    random: fastrand::Rng,
    far: Linkage,
}

impl Router {
    pub fn new(port: Port<Crossing>, match_cache: bool, seed: u64) -> Self {
        Self {
            outbound: Outbound::new(port),
            watchlist: Watchlist::default(),
            tables: Vec::new(),
            match_cache,
            subscriptions: Slab::new(),
            version: 0,
            unstamped: Vec::new(),
            spent: Vec::new(),
            stencil_room: Box::new([0; STENCIL_BYTES]),
            random: fastrand::Rng::with_seed(seed),
            far: Linkage::default(),
        }
    }

    /// Makes room for an account. Its interest can arrive before the policy that names it.
    fn open_table(&mut self, account: AccountId) -> &mut Table {
        while self.tables.len() <= account.index() {
            self.tables.push(Table {
                index: SubjectIndex::default(),
                matches: Matches::new(self.match_cache),
                churn: Churn::default(),
                takers: 0,
                audience: None,
                imports: None,
                is_known: false,
            });
        }
        &mut self.tables[account.index()]
    }

    pub fn subscribe(&mut self, subscriber: Subscriber, pattern: Pattern) -> SubscriptionId {
        let id = SubscriptionId(self.subscriptions.vacant_key() as u32);
        let (account, queue) = (subscriber.account, subscriber.queue.as_deref());
        let Table { index, churn, .. } = self.open_table(account);
        churn.subscribed += u64::from(subscriber.owner.client().is_some());
        let entry = index.entry(pattern);
        let count = index[entry].change(queue, |members| {
            members.local.push(id);
            members.local.len() as u32
        });
        if let Some(count) = worth_telling(queue, count - 1, count) {
            self.outbound.announce(Change::own(account, pattern, queue, count));
        }
        if count == 1 {
            self.watchlist.alert(account, pattern);
        }
        self.note_own(Place { account, entry, queue }, 1);
        self.subscriptions.insert(Subscription {
            subscriber,
            stamp: Instant::NEVER,
            delivered: 0,
            max: u64::MAX,
            entry,
            position: count - 1,
        });
        self.unstamped.push(id);
        self.version += 1;
        id
    }

    /// Subscribes for the server itself.
    pub fn listen(
        &mut self,
        owner: Owner,
        account: AccountId,
        pattern: &[u8],
    ) -> Option<SubscriptionId> {
        let subscriber =
            Subscriber { owner, sid: Sid::new(), account, queue: None, is_filtered: false };
        Some(self.subscribe(subscriber, Pattern::parse(pattern)?))
    }

    pub fn subscription(&mut self, id: SubscriptionId) -> (&mut Subscriber, Pattern<'_>) {
        self.version += 1;
        let Subscription { subscriber, entry, .. } = &mut self.subscriptions[id.0 as usize];
        let pattern = self.tables[subscriber.account.index()].index.pattern(*entry);
        (subscriber, pattern)
    }

    /// Makes the subscription end with its `max`th message. Returns false if that has gone by.
    pub fn limit(&mut self, id: SubscriptionId, max: u64) -> bool {
        let subscription = &mut self.subscriptions[id.0 as usize];
        subscription.max = max;
        self.version += 1;
        subscription.delivered < max
    }

    pub fn unsubscribe(&mut self, id: SubscriptionId) {
        self.version += 1;
        let Subscription { subscriber, entry, position, .. } =
            self.subscriptions.remove(id.0 as usize);
        let (account, queue) = (subscriber.account, subscriber.queue.as_deref());
        let Table { index, churn, .. } = &mut self.tables[account.index()];
        churn.unsubscribed += u64::from(subscriber.owner.client().is_some());
        let count = index[entry].change(queue, |members| {
            members.local.swap_remove(position as usize);
            if let Some(moved) = members.local.get(position as usize) {
                self.subscriptions[moved.0 as usize].position = position;
            }
            members.local.len() as u32
        });
        if let Some(count) = worth_telling(queue, count + 1, count) {
            self.outbound.announce(Change::own(account, index.pattern(entry), queue, count));
        }
        if count == 0 {
            self.watchlist.alert(account, index.pattern(entry));
        }
        self.note_own(Place { account, entry, queue }, -1);
    }

    /// Has `watcher` alerted when interest in `subject` may have changed, on any shard.
    pub fn watch(&mut self, account: AccountId, subject: &[u8], watcher: u32) {
        self.watchlist.add(account, subject, watcher);
        self.outbound.set_watching(true);
    }

    /// Brings our replica of `source`'s interest up to the end of one of its turns.
    pub fn apply_changes(&mut self, source: ShardId, crossing: &Crossing) {
        for (gateway, round_trip) in crossing.ranks() {
            self.set_rank(gateway, *round_trip);
        }
        for change @ Change { account, pattern, queue, count, .. } in crossing.changes() {
            if change.source == Source::Own {
                let index = &mut self.open_table(account).index;
                let entry = index.entry(pattern);
                let delta = index[entry].change(queue, |members| members.set_remote(source, count));
                self.note_own(Place { account, entry, queue }, delta);
            } else {
                self.replicate(source, change);
            }
            self.watchlist.alert(account, pattern);
            // Only now that it has cost us something, as watches come and go in quick succession.
            if self.watchlist.is_empty() && !self.far.is_telling() {
                self.outbound.set_watching(false);
            }
        }
    }

    /// Stamps this turn's batches, runs and subscriptions, if there are any.
    ///
    /// A subscription needs one even if it changed no interest: other shards' messages reach it
    /// only once they have seen that stamp released.
    pub fn stamp(&mut self, clock: impl FnMut() -> Instant) {
        let has_runs = self.far.lanes.awaits_stamp();
        if self.unstamped.is_empty() && !has_runs && !self.outbound.port.has_cargo() {
            return;
        }
        let stamp = self.outbound.port.take_stamp(clock);
        self.stamp_runs(stamp);
        for id in self.unstamped.drain(..) {
            // It may be gone, or its slot taken by another of this turn's.
            if let Some(subscription) = self.subscriptions.get_mut(id.0 as usize) {
                subscription.stamp = stamp;
            }
        }
    }

    /// One of a client's plain subscriptions to `subject`.
    pub fn find_own(
        &mut self,
        socket: SocketId,
        account: AccountId,
        subject: &[u8],
    ) -> Option<&Subscriber> {
        let Table { index, matches, .. } = self.tables.get_mut(account.index())?;
        let local = index.matching(subject, matches).iter().flat_map(|&id| &index[id].plain.local);
        let mut subscribers = local.map(|id| &self.subscriptions[id.0 as usize].subscriber);
        subscribers.find(|subscriber| subscriber.owner == Owner::Client(socket))
    }

    pub fn patterns_matching(
        &mut self,
        account: AccountId,
        subject: &[u8],
    ) -> BTreeMap<EntryId, String> {
        let Some(Table { index, matches, .. }) = self.tables.get_mut(account.index()) else {
            return BTreeMap::new();
        };
        let spell =
            |&entry| (entry, String::from_utf8_lossy(index.pattern(entry).as_bytes()).into());
        index.matching(subject, matches).iter().map(spell).collect()
    }

    /// Whether nobody, on any shard, subscribes to anything in `account`.
    #[inline]
    pub fn is_silent(&self, account: AccountId) -> bool {
        self.tables.get(account.index()).is_none_or(|table| table.index.is_empty())
    }

    /// Whether a message from this server would find such a subscriber, here or behind a link.
    pub fn has_interest(&mut self, account: AccountId, subject: &[u8], want: Want) -> bool {
        self.finds(account, subject, want, false)
    }

    /// The same, for one that the account imports as a stream.
    pub fn would_feed(&mut self, account: AccountId, subject: &[u8], want: Want) -> bool {
        self.finds(account, subject, want, true)
    }

    fn finds(&mut self, account: AccountId, subject: &[u8], want: Want, is_fed: bool) -> bool {
        let Some(Table { index, matches, .. }) = self.tables.get_mut(account.index()) else {
            return false;
        };
        let entries = SmallVec::<[EntryId; 8]>::from_slice(index.matching(subject, matches));
        let index = &self.tables[account.index()].index;
        let has =
            |members: &Members| members.own_count() > 0 || self.has_taker(&members.far, is_fed);
        entries.into_iter().any(|entry| {
            let (interest, is_exact) = (&index[entry], index.pattern(entry).as_bytes() == subject);
            match want {
                Want::Any => interest.all().any(|(_, members)| has(members)),
                Want::Plain => is_exact && has(&interest.plain),
                Want::Queue(name) => is_exact && interest.queues.get(name).is_some_and(has),
            }
        })
    }

    /// Whether any shard's interest is known here.
    #[cfg(test)]
    pub fn knows_interest(&self) -> bool {
        self.tables.iter().any(|table| !table.index.is_empty())
    }
}

/// The count to announce when a pattern's local members change, if any.
///
/// A queue's is exact, as it weighs the pick. A plain one only weighs credit, so it is rounded up to
/// a power of two, and most changes need not be told.
fn worth_telling(queue: Option<&[u8]>, before: u32, after: u32) -> Option<u32> {
    let rounded = |count: u32| if count == 0 { 0 } else { count.next_power_of_two() };
    match queue {
        Some(_) => Some(after),
        None => Some(rounded(after)).filter(|&count| count != rounded(before)),
    }
}
