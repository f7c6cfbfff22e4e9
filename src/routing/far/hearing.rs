//! What links want: it goes in their shard's tables, and by class to the other shards'.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use midge_shards::{ShardId, SocketId};

use super::names::Name;
use super::roster::{Link, LinkId, Wish};
use super::rules::{Ear, Source};
use super::takers::{Band, Class, Taker, Takers};
use super::{Advert, Profile, Role};
use crate::accounts::{Account, AccountId};
use crate::routing::Router;
use crate::routing::crossing::Change;
use crate::subject::{EntryId, Pattern};

/// Adverts of links that have left, withdrawn in one turn.
const WITHDRAWALS_PER_TURN: usize = 2048;

/// One pattern's members, in a queue or in none.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub account: AccountId,
    pub entry: EntryId,
    pub queue: Option<&'a [u8]>,
}

const ADVERTS_PER_SLICE: usize = 1024;

/// A place among a link's adverts, which stays good while they change.
#[derive(Clone, Copy)]
pub struct Bookmark(Wish);

impl Router {
    pub fn join(&mut self, socket: SocketId, profile: Profile) {
        self.leave(socket);
        self.become_linked();
        let Profile { role, cluster, account, is_told, is_isolated, part } = profile;
        let (tag, part) = self.take_part(socket, part);
        let is_leaf = matches!(role, Role::Hub | Role::Spoke);
        let is_word = !cluster.is_empty() && cluster.bytes().all(|byte| byte > b' ');
        let origin = match role {
            Role::Route => tag,
            _ if is_leaf && is_word => self.far.names.hold(cluster.as_bytes()),
            // With a name of its own it is a cluster of one, and needs no rules of its own.
            _ => self.far.names.hold(format!("{:016X}", self.random.u64(..)).as_bytes()),
        };
        let link = Link {
            socket: Some(socket),
            ear: Ear { role, is_isolated: is_isolated && is_leaf },
            origin,
            part,
            account,
            is_told,
            wishes: BTreeSet::new(),
            attends: Vec::new(),
            untold: VecDeque::new(),
            offered: 0,
            is_addressed: false,
            queues: Vec::new(),
        };
        let id = self.far.roster.insert(socket, link);
        self.file_lane(id);
        if is_told {
            self.start_telling(id);
        }
        if let Some(account) = account.filter(|it| !self.far.entrances.contains_key(it)) {
            self.open_entrances(account);
        }
    }

    /// What a link that has joined wants. Returns how many adverts it now has standing.
    pub fn hear(&mut self, socket: SocketId, advert: Advert) -> usize {
        let Some(id) = self.far.roster.find(socket) else { return 0 };
        let Advert { account, pattern, queue, weight, origin } = advert;
        let (names, link) = (&mut self.far.names, &self.far.roster[id]);
        let origin = match link.ear.role {
            Role::Route if !origin.is_empty() => names.hold(origin),
            _ => names.hold_again(link.origin),
        };
        let queue = names.hold(queue.unwrap_or_default());
        let weight = if queue == Name::NONE { weight.min(1) } else { weight };
        let entry = self.open_table(account).index.entry(pattern);
        self.grant(id, Wish { account, entry, queue, origin }, weight);
        self.far.names.release(queue);
        self.far.names.release(origin);
        self.far.roster[id].wishes.len()
    }

    /// Withdraws those of a link's adverts that `keeps` turns down.
    pub fn sift(&mut self, socket: SocketId, mut keeps: impl FnMut(Advert) -> bool) {
        let Some(id) = self.far.roster.find(socket) else { return };
        let wishes = self.far.roster[id].wishes.iter().copied();
        let unwanted: Vec<_> = wishes.filter(|&wish| !keeps(self.recall(id, wish))).collect();
        unwanted.into_iter().for_each(|wish| self.grant(id, wish, 0));
    }

    /// How many adverts a link has standing.
    pub fn heard_count(&self, socket: SocketId) -> usize {
        self.far.roster.find(socket).map_or(0, |id| self.far.roster[id].wishes.len())
    }

    /// A slice of them, and where the next one starts.
    pub fn heard_from(
        &self,
        socket: SocketId,
        from: Option<Bookmark>,
    ) -> (Vec<Advert<'_>>, Option<Bookmark>) {
        let Some(id) = self.far.roster.find(socket) else { return (Vec::new(), None) };
        let start = from.map_or(Bound::Unbounded, |Bookmark(wish)| Bound::Included(wish));
        let mut wishes = self.far.roster[id].wishes.range((start, Bound::Unbounded)).copied();
        let slice = wishes.by_ref().take(ADVERTS_PER_SLICE).map(|wish| self.recall(id, wish));
        (slice.collect(), wishes.next().map(Bookmark))
    }

    #[cfg(test)]
    pub fn heard(&self, socket: SocketId) -> impl Iterator<Item = Advert<'_>> {
        self.far.roster.find(socket).into_iter().flat_map(move |id| {
            self.far.roster[id].wishes.iter().map(move |&wish| self.recall(id, wish))
        })
    }

    /// A gateway link with a shorter round trip is preferred for a queue group.
    pub fn rank(&mut self, socket: SocketId, round_trip: Duration) {
        if let Some(id) = self.far.roster.find(socket) {
            self.announce_rank(id, Some(round_trip));
        }
    }

    /// The link is asked and told nothing from now on. Its interest goes a slice at a time.
    pub fn leave(&mut self, socket: SocketId) {
        let Some(id) = self.far.roster.find(socket) else { return };
        self.announce_rank(id, None);
        self.stop_telling(id);
        self.far.roster[id].socket = None;
        self.file_lane(id);
        self.far.leaving.push_back(id);
    }

    /// Has this shard's leaf links told of the patterns that lead somewhere though nobody subscribes
    /// to them. No other shard hears of them, and they go with the account's last leaf link.
    pub(super) fn open_entrances(&mut self, account: AccountId) {
        let accounts = self.far.accounts.clone();
        self.set_entrances(account, accounts.get(account).into_iter().flat_map(Account::entrances));
    }

    pub(super) fn close_entrances(&mut self, account: AccountId) {
        self.set_entrances(account, []);
        self.far.entrances.remove(&account);
    }

    pub(super) fn set_entrances<'a>(
        &mut self,
        account: AccountId,
        patterns: impl IntoIterator<Item = &'a [u8]>,
    ) {
        let class = self.class_here(Source::Entrance);
        let patterns = patterns.into_iter().filter_map(Pattern::parse);
        let table = self.open_table(account);
        let after: BTreeSet<_> = patterns.map(|pattern| table.index.entry(pattern)).collect();
        let before = self.far.entrances.remove(&account).unwrap_or_default();
        for &entry in after.symmetric_difference(&before) {
            let weight = after.contains(&entry).into();
            let taker = Taker { origin: Name::NONE, link: LinkId::NONE, weight };
            self.set_taker(Place { account, entry, queue: None }, class, taker);
        }
        self.far.entrances.insert(account, after);
    }

    /// Returns whether more can be withdrawn at once. Credit that comes back brings a turn anyway.
    pub(super) fn withdraw_a_slice(&mut self) -> bool {
        for _ in 0..WITHDRAWALS_PER_TURN {
            let Some(&id) = self.far.leaving.front() else { return false };
            let port = &self.outbound.port;
            if port.peer_ids().any(|shard| port.is_overdrawn(shard)) {
                return false;
            }
            if let Some(&wish) = self.far.roster[id].wishes.last() {
                self.grant(id, wish, 0);
            } else {
                self.far.leaving.pop_front();
                self.far.names.release(self.far.roster.remove(id).origin);
            }
        }
        true
    }

    /// What the links of one class on another shard now want.
    pub(in crate::routing) fn replicate(&mut self, shard: ShardId, change: Change) {
        self.become_linked();
        let Change { account, pattern, queue, source, origin, count } = change;
        let entry = self.open_table(account).index.entry(pattern);
        let origin = self.far.names.hold(origin);
        let taker = Taker { origin, link: LinkId::NONE, weight: count.into() };
        let class = Class { source, is_shadow: false, shard };
        self.set_taker(Place { account, entry, queue }, class, taker);
        self.far.names.release(origin);
    }

    /// Whether a message from this server could go to one of these links. An imported one `is_fed`.
    pub(in crate::routing) fn has_taker(&self, takers: &Takers, is_fed: bool) -> bool {
        takers.bands().iter().any(|Band { class, takers, .. }| {
            let stays =
                |it: &Taker| it.link == LinkId::NONE || self.far.roster[it.link].socket.is_some();
            !class.is_shadow
                && class.source.takes(None, false)
                && (!is_fed || class.source.is_fed())
                && takers.iter().any(stays)
        })
    }

    pub(in crate::routing) fn set_rank(&mut self, gateway: &[u8], round_trip: Option<Duration>) {
        let name = self.far.names.hold(gateway);
        let before = match round_trip {
            Some(round_trip) => self.far.ranks.insert(self.far.names.hold_again(name), round_trip),
            None => self.far.ranks.remove(&name),
        };
        if before.is_some() {
            self.far.names.release(name);
        }
        self.far.names.release(name);
    }

    /// The entry may be gone afterwards.
    pub(super) fn set_taker(&mut self, place: Place, class: Class, taker: Taker) {
        let table = &mut self.tables[place.account.index()];
        let interest = &mut table.index[place.entry];
        let before = interest.change(place.queue, |members| members.far.set(class, taker));
        if before == 0 && taker.weight > 0 {
            table.takers += 1;
            self.far.names.hold_again(taker.origin);
        }
        let has_gone = before > 0 && taker.weight == 0;
        table.takers -= usize::from(has_gone);
        self.note(place, class, taker.origin, taker.weight as i64 - before as i64);
        if has_gone {
            self.far.names.release(taker.origin);
        }
    }

    pub(super) fn class_here(&self, source: Source) -> Class {
        Class { source, is_shadow: false, shard: self.outbound.port.id() }
    }

    fn class_of(&self, id: LinkId, wish: Wish) -> Class {
        let link = &self.far.roster[id];
        self.class_here(Source::of(link.ear.role, wish.origin != link.origin))
    }

    fn grant(&mut self, id: LinkId, wish: Wish, weight: u32) {
        let (Wish { account, entry, origin, .. }, class) = (wish, self.class_of(id, wish));
        let queue = self.far.names.queue(wish.queue).map(smallvec::SmallVec::<[u8; 32]>::from);
        let (queue, weight) = (queue.as_deref(), u64::from(weight));

        let index = &self.tables[account.index()].index;
        let takers = index[entry].members(queue).map(|members| &members.far);
        let before = takers.map_or(0, |takers| takers.weight_of(class, origin, id));
        if before != weight {
            let band = takers.and_then(|takers| takers.band(class));
            let sum = band.map_or(0, |band| band.weight_from(origin)) - before + weight;
            self.watchlist.alert(account, index.pattern(entry));
            self.outbound.announce(Change {
                account,
                pattern: index.pattern(entry),
                queue,
                source: class.source,
                origin: self.far.names.text(origin),
                count: sum.try_into().unwrap_or(u32::MAX),
            });
        }
        self.set_taker(Place { account, entry, queue }, class, Taker { origin, link: id, weight });

        let wishes = &mut self.far.roster[id].wishes;
        if weight > 0 && wishes.insert(wish) {
            self.far.names.hold_again(wish.queue);
        } else if weight == 0 && wishes.remove(&wish) {
            self.far.names.release(wish.queue);
        }
    }

    fn recall(&self, id: LinkId, wish: Wish) -> Advert<'_> {
        let (index, names) = (&self.tables[wish.account.index()].index, &self.far.names);
        let (queue, class) = (names.queue(wish.queue), self.class_of(id, wish));
        let members = index[wish.entry].members(queue).expect("a wish has its taker");
        Advert {
            account: wish.account,
            pattern: index.pattern(wish.entry),
            queue,
            weight: members.far.weight_of(class, wish.origin, id) as u32,
            origin: if class.source == Source::RoutedLeaf { names.text(wish.origin) } else { b"" },
        }
    }

    fn announce_rank(&mut self, id: LinkId, round_trip: Option<Duration>) {
        let Link { ear, origin, .. } = self.far.roster[id];
        if ear.role == Role::Gateway && self.far.ranks.get(&origin) != round_trip.as_ref() {
            let name = self.far.names.text(origin).to_vec();
            self.outbound.announce_rank(&name, round_trip);
            self.set_rank(&name, round_trip);
        }
    }
}
