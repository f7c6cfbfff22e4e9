//! The stream's leader, as it decides which consumers exist and where.
//!
//! It decides against the enrolments as it has proposed them, and whatever follows from a decision
//! waits until all that it rests on is committed.

mod calls;
mod ledger;
mod listing;
mod removal;
mod seating;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use midge_shards::Instant;
use midge_storage::{AnnexKey, StreamSeq};

use super::enrolment::{Enrolment, Standing};
use super::errands::{Asker, Errands};
use crate::jetstream::api::{ApiError, Call, Moment};
use crate::jetstream::consumer::calls::{Page, SUCCESS};
use crate::jetstream::consumer::events::{Event, announce, announce_creation};
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::restore::{Restored, is_forgotten, restore};
use crate::jetstream::consumer::retention::{Reach, Sweep};
use crate::jetstream::consumer::roster::{Member, Roster};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;
use ledger::Ledger;
use listing::Listing;
use removal::Remover;

#[derive(Default)]
pub struct Registrar {
    /// Of the stream's group. It lasts no longer.
    pub term: u64,
    pub roster: Roster<Ledger>,
    keys: BTreeMap<GroupId, Key>,
    /// These two count its writes.
    proposed: u64,
    pub settled: u64,
    /// Each with the writes that it waits for.
    sequels: VecDeque<(u64, Sequel)>,
    /// Deleted consumers whose messages an interest stream is removing.
    farewells: BTreeMap<AnnexKey, Farewell>,
    listings: BTreeMap<u64, Listing>,
    remover: Remover,
    /// When to look for ephemerals whose servers are gone.
    roll_call_at: Instant,
}

enum Sequel {
    Refuse(Call, ApiError),
    /// For the consumer's leader to answer.
    Ask(Call, GroupId),
    Names(Call, Page<String>),
    List(Call, Page<(GroupId, String)>),
    /// With its name and its pause.
    Created(String, Option<Moment>),
    Sweep(Sweep),
    Deleted(Farewell),
}

struct Farewell {
    name: String,
    call: Option<Call>,
}

impl Registrar {
    /// All that earlier leaders committed has been applied.
    pub fn new(term: u64, stream: &Facts, cx: &mut Context) -> Self {
        let (mut this, mut others) = (Self { term, ..Self::default() }, Vec::new());
        this.remover.follow_retention(stream);
        for annex in cx.storage.annexes(stream.key) {
            let Some(enrolment) = Enrolment::load(annex, cx.storage) else {
                others.push(annex);
                continue;
            };
            if enrolment.standing != Standing::Steady {
                this.sweep_for(annex, Sweep::whole(Reach::All));
            }
            if enrolment.standing == Standing::Deleted {
                let name = enrolment.config().name.clone();
                this.farewells.insert(annex, Farewell { name, call: None });
            } else {
                this.enrol(annex, enrolment);
            }
        }
        this.adopt(others, stream, cx);
        this.stream_updated(stream, cx);
        this
    }

    /// Only what has changed nothing can be tried again.
    pub fn depose(self, world: &mut World) {
        self.listings.into_values().for_each(|listing| listing.call.retry(world));
        for (_, sequel) in self.sequels {
            if let Sequel::Refuse(call, _) | Sequel::Names(call, _) | Sequel::List(call, _) = sequel
            {
                call.retry(world);
            }
        }
    }

    pub fn end_with_stream(mut self, stream: &Facts, world: &mut World) {
        for ledger in self.roster.iter() {
            announce(Event::Deleted, &ledger.config().name, stream, world);
        }
        std::mem::take(&mut self.farewells).into_values().for_each(|it| it.say(stream, world));
        for (_, sequel) in std::mem::take(&mut self.sequels) {
            match sequel {
                Sequel::Deleted(farewell) => farewell.say(stream, world),
                Sequel::Ask(call, _) => call.refuse(world, ApiError::STREAM_NOT_FOUND),
                sequel => self.then(sequel),
            }
        }
        self.depose(world);
    }

    /// Its configuration or its seat.
    pub fn stream_updated(&mut self, stream: &Facts, cx: &mut Context) {
        if self.remover.follow_retention(stream) {
            for (key, ledger) in self.roster.iter_mut() {
                ledger.forget_version();
                self.remover.note_progress(key);
            }
        }
        let keys: Vec<_> = self.keys.values().copied().collect();
        for key in keys {
            if self.reseat(key, stream, cx) {
                self.write(key, cx);
            }
        }
    }

    pub fn run(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        errands: &mut Errands,
        stream: &Facts,
        cx: &mut Context,
    ) {
        self.call_roll(stream, cx);
        self.remove_spent(spent, stream, cx);
        let (settled, after) = (self.settled, cx.groups.applied(stream.key));
        let world = &mut cx.world;
        while let Some((_, sequel)) = self.sequels.pop_front_if(|(writes, _)| *writes <= settled) {
            match sequel {
                Sequel::Refuse(call, error) => call.refuse(world, error),
                Sequel::Ask(call, group) => {
                    errands.add(group, after, Asker::Call(call.into()), world.now);
                }
                Sequel::Names(call, page) => call.answer(world, Ok(page)),
                Sequel::List(call, page) => self.start_listing(call, page, after, errands, world),
                Sequel::Created(name, pause) => announce_creation(&name, pause, stream, world),
                Sequel::Sweep(sweep) => self.remover.retainer.sweep(sweep),
                Sequel::Deleted(farewell) => farewell.say(stream, world),
            }
        }
        self.finish_listings(world);
    }

    /// Those of the consumers that it has enrolled, committed or not.
    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.keys.keys().copied()
    }

    pub fn has(&self, group: GroupId) -> bool {
        self.keys.contains_key(&group)
    }

    pub fn is_settled(&self) -> bool {
        self.settled == self.proposed
    }

    pub fn deadline(&self) -> Instant {
        let listings = self.listings.values().map(|listing| listing.until);
        listings.fold(self.remover.deadline().min(self.roll_call_at), Instant::min)
    }

    /// Takes over the consumers that a standalone server or a restore has left, each where it had got to.
    fn adopt(&mut self, annexes: Vec<AnnexKey>, stream: &Facts, cx: &mut Context) {
        let Restored { states, superseded, are_all_read } = restore(annexes, stream, cx);
        superseded.into_iter().for_each(|annex| self.erase(annex, cx));
        if !are_all_read {
            // What an unreadable consumer needed is not known.
            self.remover.retainer.cancel();
        }
        for (annex, mut origin) in states {
            let index = cx.storage.index(stream.key);
            origin.reconcile(index.last_seq(), |seq| index.contains(seq));
            let is_forgotten = is_forgotten(annex, &origin, cx);
            let seat = seating::adoptive_seat(origin.config(), stream, cx);
            let key = self.enrol(annex, Enrolment { seat, standing: Standing::Steady, origin });
            if is_forgotten {
                self.delete(key, None, stream, cx);
            } else {
                self.write(key, cx);
            }
        }
    }

    fn enrol(&mut self, annex: AnnexKey, enrolment: Enrolment) -> Key {
        let group = enrolment.seat.group;
        if enrolment.config().durable_name.is_empty() && self.roll_call_at == Instant::NEVER {
            self.roll_call_at = Instant::ZERO;
        }
        let key = self.roster.insert(|_| Ledger::new(annex, enrolment));
        self.keys.insert(group, key);
        self.remover.note_progress(key);
        key
    }

    fn write(&mut self, key: Key, cx: &mut Context) {
        let ledger = &self.roster[key];
        cx.storage.replace_annex(ledger.annex(), &ledger.enrolment.encode());
        self.proposed += 1;
    }

    fn erase(&mut self, annex: AnnexKey, cx: &mut Context) {
        cx.storage.delete_annex(annex);
        self.proposed += 1;
    }

    fn then(&mut self, sequel: Sequel) {
        self.sequels.push_back((self.proposed, sequel));
    }
}

impl Farewell {
    fn say(self, stream: &Facts, world: &mut World) {
        announce(Event::Deleted, &self.name, stream, world);
        if let Some(call) = self.call {
            call.answer(world, Ok(SUCCESS));
        }
    }
}
