//! Tells links how interest has changed.
//!
//! Nothing records what a link has been told. It follows from what an entry holds now, less the
//! changes that have been noted since the last telling.

use std::mem;

use smallvec::SmallVec;

use super::hearing::Place;
use super::names::Name;
use super::rules::{Ear, LOOP_PREFIX, Source};
use super::takers::{Band, Class};
use super::telling::{Audience, Listeners};
use super::{Advert, Far, Role};
use crate::accounts::AccountId;
use crate::routing::Router;
use crate::routing::interest::Members;
use crate::subject::{EntryId, Pattern};

/// Room for notes that is kept after a storm.
const IDLE_NOTES: usize = 1024;
/// nats-server reads a weight into an `int32`.
const WEIGHT_MAX: u64 = i32::MAX as u64;

/// A change that links have yet to be told of. Its entry and its names stay until they are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    account: AccountId,
    entry: EntryId,
    queue: Name,
    origin: Name,
    source: Source,
    delta: i64,
}

/// What one ear hears of one pattern's members, in a queue or in none.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub ear: Ear,
    pub account: AccountId,
    pub pattern: Pattern<'a>,
    pub queue: Option<&'a [u8]>,
    pub members: Option<&'a Members>,
}

/// A weight, and how much it has just grown.
#[derive(Clone, Copy)]
struct Swing(u64, i64);

impl Router {
    /// Follows every change to an entry, which may be gone afterwards.
    pub(super) fn note(&mut self, place: Place, class: Class, origin: Name, delta: i64) {
        let Place { account, entry, queue } = place;
        let shadows = self.shadows_of(place, class);
        let table = &mut self.tables[account.index()];
        if table.audience.is_some() {
            let names = &mut self.far.names;
            let (queue, origin) = (names.hold(queue.unwrap_or_default()), names.hold_again(origin));
            self.far.notes.push(Note {
                account,
                entry,
                queue,
                origin,
                source: class.source,
                delta,
            });
        } else if table.index[entry].is_empty() {
            table.index.remove(entry);
        }
        self.cast(&shadows, queue, class.source, origin, delta);
    }

    /// Follows a change to this server's own members, on any shard, by `delta` in all.
    #[inline]
    pub(in crate::routing) fn note_own(&mut self, place: Place, delta: i64) {
        let table = &mut self.tables[place.account.index()];
        let interest = &table.index[place.entry];
        if table.audience.is_none() && table.imports.is_none() {
            if interest.is_empty() {
                table.index.remove(place.entry);
            }
            return;
        }
        let after = interest.members(place.queue).map_or(0, Members::own_count) as i64;
        let delta = match place.queue {
            Some(_) => delta,
            None => after.min(1) - (after - delta).min(1),
        };
        if delta != 0 || interest.is_empty() {
            self.note(place, self.class_here(Source::Own), Name::NONE, delta);
        }
    }

    pub(super) fn tell_news(&mut self, far: &mut impl Far) {
        let mut notes = mem::take(&mut self.far.notes);
        notes.sort_unstable();
        for notes in notes.chunk_by(|a, b| (a.account, a.entry) == (b.account, b.entry)) {
            let Note { account, entry, .. } = notes[0];
            let table = &mut self.tables[account.index()];
            let audience = table.audience.as_mut().expect("it stays while there are notes");
            let (pattern, interest) = (table.index.pattern(entry), &table.index[entry]);
            for notes in notes.chunk_by(|first, second| first.queue == second.queue) {
                let queue = self.far.names.queue(notes[0].queue);
                let members = interest.members(queue);
                for ear in Ear::ALL {
                    let view = View { ear, account, pattern, queue, members };
                    view.compare(notes, audience, |listeners, weight, origin| {
                        let advert = view.advert(weight, self.far.names.text(origin));
                        let told = listeners.iter().filter(|(_, cursor)| cursor.has_passed(entry));
                        told.for_each(|(&link, _)| far.advertise(link, advert));
                    });
                }
            }
            audience.file(entry, interest);
            if interest.is_empty() {
                table.index.remove(entry);
            }
        }
        for Note { queue, origin, .. } in notes.drain(..) {
            self.far.names.release(queue);
            self.far.names.release(origin);
        }
        notes.shrink_to(IDLE_NOTES);
        self.far.notes = notes;
    }
}

impl<'a> View<'a> {
    fn hears(&self, source: Source) -> bool {
        source.is_told_to(self.ear, self.pattern.as_bytes().starts_with(LOOP_PREFIX))
    }

    pub fn bands(&self) -> impl Iterator<Item = &'a Band> {
        let bands = self.members.map_or(&[][..], |members| members.far.bands());
        bands.iter().filter(|band| self.hears(band.class.source))
    }

    pub fn own_weight(&self) -> u64 {
        self.members.map_or(0, |members| members.own_weight(self.queue))
    }

    pub fn weight(&self) -> u64 {
        self.own_weight() + self.bands().map(|band| band.total).sum::<u64>()
    }

    pub fn weight_from(&self, origin: Name) -> u64 {
        let own = if origin == Name::NONE { self.own_weight() } else { 0 };
        own + self.bands().map(|band| band.weight_from(origin)).sum::<u64>()
    }

    pub fn advert<'b>(&'b self, weight: u64, origin: &'b [u8]) -> Advert<'b> {
        let Self { account, pattern, queue, .. } = *self;
        Advert { account, pattern, queue, weight: self.spell(weight), origin }
    }

    fn spell(&self, weight: u64) -> u32 {
        weight.min(if self.queue.is_some() { WEIGHT_MAX } else { 1 }) as u32
    }

    fn is_news(&self, Swing(weight, delta): Swing) -> bool {
        self.spell(weight) != self.spell(weight.wrapping_sub(delta as u64))
    }

    /// Finds the links for which `notes`, in order of origin, are news, and visits few others.
    fn compare(
        &self,
        notes: &[Note],
        audience: &Audience,
        mut tell: impl FnMut(&Listeners, u64, Name),
    ) {
        if audience.with_ear(self.ear).next().is_none() {
            return;
        }
        let delta = |notes: &[Note]| -> i64 {
            notes.iter().filter(|note| self.hears(note.source)).map(|note| note.delta).sum()
        };
        let changed = notes.chunk_by(|first, second| first.origin == second.origin);
        if self.ear.role == Role::Route {
            for notes in changed {
                let (origin, weight) = (notes[0].origin, self.weight_from(notes[0].origin));
                if self.is_news(Swing(weight, delta(notes))) {
                    audience.with_ear(self.ear).for_each(|(_, links)| tell(links, weight, origin));
                }
            }
            return;
        }

        let notes_from = |origin: Name| {
            let rest = &notes[notes.partition_point(|note| note.origin < origin)..];
            &rest[..rest.partition_point(|note| note.origin == origin)]
        };
        let whole = Swing(self.weight(), delta(notes));
        let visit = |(origin, links): (Name, &Listeners)| {
            let rest = whole.0 - self.weight_from(origin);
            if self.is_news(Swing(rest, whole.1 - delta(notes_from(origin)))) {
                tell(links, rest, Name::NONE);
            }
        };
        if self.is_news(whole) {
            return audience.with_ear(self.ear).for_each(visit);
        }
        // It is news only to a cluster that made a change, or that is or was alone in wanting it.
        // If one that made no change is alone, any taker that made none names it.
        let mut origins: SmallVec<[Name; 8]> = changed.map(|notes| notes[0].origin).collect();
        let mut takers = self.bands().flat_map(|band| &band.takers).map(|taker| taker.origin);
        origins.extend(takers.find(|&origin| notes_from(origin).is_empty()));
        let links = |origin| Some((origin, audience.listeners(self.ear, origin)?));
        origins.into_iter().filter_map(links).for_each(visit);
    }
}
