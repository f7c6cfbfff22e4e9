//! Which links are told of an account's interest, and their first telling of all that there is.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use midge_shards::SocketId;

use super::names::Name;
use super::news::View;
use super::roster::LinkId;
use super::rules::Ear;
use super::{Far, Role, Telling};
use crate::accounts::AccountId;
use crate::routing::Router;
use crate::routing::interest::Interest;
use crate::subject::EntryId;

/// Entries and adverts that first tellings get through in one turn.
const STEPS_PER_TURN: usize = 4096;

/// This shard's links that are told of one account.
#[derive(Default)]
pub struct Audience {
    listeners: BTreeMap<(Ear, Name), Listeners>,
    entries: BTreeSet<EntryId>,
    /// Those that not only leaves want. An isolated leaf is not walked through the rest.
    common_entries: BTreeSet<EntryId>,
}

pub type Listeners = BTreeMap<SocketId, Cursor>;

/// How far a first telling has come. Changes ahead of it are left for it to find.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    stage: Stage,
    /// The link may know of entries that are still ahead.
    is_repeat: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Waiting,
    Before(EntryId),
    Done,
}

impl Cursor {
    pub fn has_passed(self, entry: EntryId) -> bool {
        self.is_repeat || self.stage > Stage::Before(entry)
    }
}

impl Audience {
    pub fn with_ear(&self, ear: Ear) -> impl Iterator<Item = (Name, &Listeners)> {
        let range = self.listeners.range((ear, Name::NONE)..=(ear, Name::MAX));
        range.map(|(&(_, origin), listeners)| (origin, listeners))
    }

    pub fn listeners(&self, ear: Ear, origin: Name) -> Option<&Listeners> {
        self.listeners.get(&(ear, origin))
    }

    fn has_leaves(&self) -> bool {
        let last = self.listeners.last_key_value();
        last.is_some_and(|((ear, _), _)| matches!(ear.role, Role::Hub | Role::Spoke))
    }

    /// Keeps up with an entry that has changed.
    pub fn file(&mut self, entry: EntryId, interest: &Interest) {
        let is_common = interest.all().any(|(_, members)| {
            let mut bands = members.far.bands().iter();
            members.own_count() > 0 || bands.any(|band| !band.class.source.is_leaf())
        });
        for (set, belongs) in
            [(&mut self.entries, !interest.is_empty()), (&mut self.common_entries, is_common)]
        {
            if belongs {
                set.insert(entry);
            } else {
                set.remove(&entry);
            }
        }
    }
}

impl Router {
    /// Tells a link all interest again, from its first account.
    pub fn retell(&mut self, socket: SocketId) {
        if let Some(id) = self.far.roster.find(socket).filter(|&id| self.far.roster[id].is_told) {
            self.far.roster[id].offered = 0;
            self.far.unseated.insert(socket);
        }
    }

    /// Does a turn's share of telling and withdrawing. Returns whether more can be done at once.
    ///
    /// Whatever happens between two calls, a link is told of a subscription before it is sent a
    /// message that was published after it.
    #[inline]
    pub fn tend(&mut self, far: &mut impl Far) -> bool {
        self.far.is_linked && self.tend_links(far)
    }

    fn tend_links(&mut self, far: &mut impl Far) -> bool {
        self.end_runs(far);
        let has_more = self.withdraw_a_slice();
        self.bring_up_to_date(far);
        while let Some(account) = self.far.deserted.pop() {
            let audience = self.tables[account.index()].audience.as_ref();
            if !audience.is_some_and(|audience| audience.has_leaves()) {
                self.close_entrances(account);
                self.bring_up_to_date(far);
                self.tables[account.index()].audience.take_if(|it| it.listeners.is_empty());
            }
        }

        let (mut steps, mut stalled) = (STEPS_PER_TURN, Vec::new());
        while steps > 0
            && let Some(socket) = self.far.untold.pop_front()
        {
            let Some(id) = self.far.roster.find(socket) else { continue };
            while let Some(&account) = self.far.roster[id].untold.front() {
                if !self.tell_account(id, account, Some(&mut steps), far) {
                    stalled.push(socket);
                    break;
                }
                self.far.roster[id].untold.pop_front();
            }
        }
        self.far.untold.extend(stalled);
        has_more || steps == 0
    }

    /// Tells links what has changed, and then seats those that are new.
    #[inline]
    pub(super) fn bring_up_to_date(&mut self, far: &mut impl Far) {
        if !self.far.notes.is_empty() {
            self.outbound.interrupt_here();
            self.tell_news(far);
        }
        while !self.far.unseated.is_empty() {
            self.outbound.interrupt_here();
            self.seat_next(far);
        }
    }

    /// A message cannot wait, and must not overtake the interest that its answer needs.
    #[inline]
    pub(super) fn finish_telling(&mut self, id: LinkId, account: AccountId, far: &mut impl Far) {
        if !self.far.roster[id].untold.is_empty() {
            self.tell_account(id, account, None, far);
        }
    }

    pub(super) fn start_telling(&mut self, id: LinkId) {
        let link = &self.far.roster[id];
        let socket = link.socket.expect("it has just joined");
        if link.account.is_none() {
            self.far.trunks.insert(socket);
        }
        self.far.unseated.insert(socket);
        self.far.told_count += 1;
        self.outbound.set_watching(true);
    }

    pub(super) fn stop_telling(&mut self, id: LinkId) {
        let link = &mut self.far.roster[id];
        let socket = link.socket.expect("it has yet to leave");
        self.far.told_count -= usize::from(link.is_told);
        self.far.trunks.remove(&socket);
        self.far.unseated.remove(&socket);
        for account in mem::take(&mut link.attends) {
            self.unseat(id, account);
        }
    }

    /// Puts a link in the audience of each account that it carries and has yet to be offered.
    #[inline(never)]
    fn seat_next(&mut self, far: &mut impl Far) {
        let Some(socket) = self.far.unseated.pop_first() else { return };
        let id = self.far.roster.find(socket).expect("one that leaves is taken out");
        let link = &mut self.far.roster[id];
        let (key, was_waiting) = ((link.ear, link.origin), !link.untold.is_empty());
        let offered = mem::replace(&mut link.offered, self.far.known.len());
        let mut accounts = Vec::from_iter(link.account);
        if accounts.is_empty() {
            let known = self.far.known[offered..].iter();
            accounts.extend(known.filter(|&&account| far.carries(socket, account)));
        }
        if offered == 0 {
            link.untold.clear();
            let carried = BTreeSet::from_iter(&accounts);
            let mut dropped = mem::take(&mut link.attends);
            dropped.retain(|account| !carried.contains(account));
            dropped.into_iter().for_each(|account| self.unseat(id, account));
        }
        for &account in &accounts {
            let table = self.open_table(account);
            let audience = table.audience.get_or_insert_with(|| {
                let mut audience = Box::<Audience>::default();
                table.index.iter().for_each(|(entry, interest)| audience.file(entry, interest));
                audience
            });
            let cursor = audience.listeners.entry(key).or_default().entry(socket).or_default();
            cursor.is_repeat |= mem::take(&mut cursor.stage) != Stage::Waiting;
        }
        let link = &mut self.far.roster[id];
        link.attends.extend(&accounts);
        link.untold.extend(accounts);
        if !was_waiting {
            self.far.untold.push_back(socket);
        }
    }

    fn unseat(&mut self, id: LinkId, account: AccountId) {
        let link = &self.far.roster[id];
        let audience = self.tables[account.index()].audience.as_mut().expect("the link is in it");
        let key = (link.ear, link.origin);
        let listeners = audience.listeners.get_mut(&key).expect("the link is one");
        listeners.remove(&link.socket.expect("it has yet to leave"));
        if listeners.is_empty() {
            audience.listeners.remove(&key);
            self.far.deserted.push(account);
        }
    }

    /// Goes on with a first telling, while there are `steps` and room, or else to its end. There
    /// must be no news. Returns whether it is over.
    #[inline(never)]
    fn tell_account(
        &mut self,
        id: LinkId,
        account: AccountId,
        mut steps: Option<&mut usize>,
        far: &mut impl Far,
    ) -> bool {
        let (link, names) = (&self.far.roster[id], &self.far.names);
        let (ear, socket) = (link.ear, link.socket.expect("it has yet to leave"));
        let Some(table) = self.tables.get_mut(account.index()) else { return true };
        let Some(audience) = table.audience.as_deref_mut() else { return true };
        let listeners = audience.listeners.get_mut(&(ear, link.origin));
        let Some(cursor) = listeners.and_then(|it| it.get_mut(&socket)) else { return true };
        let mut may_go_on = |cost: usize, far: &mut _| {
            steps.as_deref_mut().is_none_or(|steps| {
                *steps = steps.saturating_sub(cost);
                *steps > 0 && Far::has_room(far, socket)
            })
        };
        let first = match cursor.stage {
            Stage::Done => return true,
            Stage::Before(entry) => entry,
            Stage::Waiting if !may_go_on(0, far) => return false,
            Stage::Waiting => {
                far.mark(socket, Telling::Begins(account));
                EntryId::FIRST
            }
        };
        let entries = if ear.is_isolated { &audience.common_entries } else { &audience.entries };
        let mut cost = 0;
        for &entry in entries.range(first..) {
            if !may_go_on(mem::replace(&mut cost, 1), far) {
                cursor.stage = Stage::Before(entry);
                return false;
            }
            let pattern = table.index.pattern(entry);
            for (queue, members) in table.index[entry].all() {
                let view = View { ear, account, pattern, queue, members: Some(members) };
                for (origin, weight) in view.all_for(link.origin) {
                    far.advertise(socket, view.advert(weight, names.text(origin)));
                    cost += 1;
                }
            }
        }
        may_go_on(cost + 1, far);
        cursor.stage = Stage::Done;
        far.mark(socket, Telling::Ends(account));
        true
    }
}

impl View<'_> {
    /// The origins and weights that a link to the cluster `listener` is to know of.
    fn all_for(&self, listener: Name) -> impl Iterator<Item = (Name, u64)> {
        let (mut nameless, mut named) = (self.own_weight(), BTreeMap::new());
        if self.ear.role == Role::Route {
            for taker in self.bands().flat_map(|band| &band.takers) {
                match taker.origin {
                    Name::NONE => nameless += taker.weight,
                    origin => *named.entry(origin).or_default() += taker.weight,
                }
            }
        } else {
            nameless = self.weight() - self.weight_from(listener);
        }
        (nameless > 0).then_some((Name::NONE, nameless)).into_iter().chain(named)
    }
}
