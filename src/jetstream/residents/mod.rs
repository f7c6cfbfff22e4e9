//! The streams that live on one shard, and which of them have something to do.

mod events;
mod input;
mod letter;
mod relief;
mod replica;
mod resident;
mod restoring;
mod survey;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use midge_shards::{Instant, Timers};
use midge_storage::StreamKey;

use super::context::{Context, World};
use super::memo::{DIRECTORY, Memo, Notice, Order, StreamId};
use crate::accounts::Accounts;
pub use events::{Events, GuestEvent};
use input::Traffic;
pub use letter::{Ask, Letter};
pub use resident::Resident;

#[derive(Default)]
pub struct Residents {
    by_key: Vec<Option<Resident>>,
    by_id: BTreeMap<StreamId, StreamKey>,
    /// Those that are to run in this turn, or in the next if this one's runs are over.
    touched: VecDeque<StreamKey>,
    /// The one that has waited longest comes first.
    awaiting_room: VecDeque<StreamKey>,
    timers: Timers<StreamKey>,
    /// Their number is bounded where calls enter the server.
    pub orders: VecDeque<Order>,
    /// What storage has said of consumers' hidden streams, while it was too busy to say whose.
    guest_events: VecDeque<(StreamKey, GuestEvent)>,
    traffic: Traffic,
    /// The accounts that have had a stream here.
    owners: BTreeSet<String>,
    /// As the streams last followed them.
    accounts: Option<Arc<Accounts>>,
    is_closing: bool,
}

impl Residents {
    pub fn add(&mut self, resident: Resident) {
        let (key, index) = (resident.key, resident.key.0 as usize);
        if self.by_key.len() <= index {
            self.by_key.resize_with(index + 1, || None);
        }
        self.by_id.insert(resident.id, key);
        self.owners.insert(resident.books.account.clone());
        assert!(self.by_key[index].replace(resident).is_none(), "a key names one stream");
        self.touch(key);
    }

    /// Serves the streams whose accounts have JetStream, and suspends the others.
    pub fn follow_policy(&mut self, cx: &mut Context) {
        let accounts = cx.world.policy.accounts.clone();
        let before = self.accounts.replace(accounts.clone());
        let is_first = before.is_none();
        if let Some(before) = before.filter(|_| !self.is_closing)
            && !accounts.changed_since(&before).any(|name| self.owners.contains(name))
        {
            return;
        }
        for index in 0..self.by_key.len() {
            let Some(resident) = &mut self.by_key[index] else { continue };
            let account = resident.books.find_in(&accounts).map(|(account, _)| account);
            let has_changed = resident.follow(account.filter(|_| !self.is_closing), cx);
            if account.is_none() && (has_changed || is_first) {
                resident.warn_of_dormancy();
            }
            if has_changed {
                self.touch(StreamKey(index as u32));
            }
        }
    }

    /// Before a stop hands their groups over.
    pub fn withdraw(&mut self, world: &mut World) {
        let streams = self.by_key.iter_mut().flatten().filter_map(Resident::served);
        streams.for_each(|stream| stream.withdraw(world));
    }

    /// Suspends them all, for good.
    pub fn close(&mut self, cx: &mut Context) {
        self.is_closing = true;
        let streams = self.by_key.iter_mut().flatten().filter_map(Resident::served);
        streams.for_each(|stream| stream.consumers.announce_shutdown(&mut cx.world));
        self.follow_policy(cx);
    }

    pub fn are_at_rest(&self) -> bool {
        self.by_key.iter().flatten().all(Resident::is_at_rest)
    }

    /// Runs those that await room, are due, or were touched.
    #[inline]
    pub fn run(&mut self, cx: &mut Context) {
        self.tell_hosts(cx);
        while let Some(key) = self.timers.pop_due(cx.world.now) {
            let resident = self.by_key[key.0 as usize].as_mut().expect("its alarm goes with it");
            self.timers.cancel(key, &mut resident.alarm);
            self.touch(key);
        }
        let touched = self.touched.len();
        // These go first, or a stream that is touched in every turn would leave them no room.
        for _ in 0..self.awaiting_room.len() {
            if !cx.world.host.has_room() {
                break;
            }
            let Some(key) = self.awaiting_room.pop_front() else { break };
            self.get(key).expect("its place goes with it").awaits_room = false;
            self.run_one(key, cx);
        }
        for _ in 0..touched {
            let key = self.touched.pop_front().expect("it was counted");
            if self.get(key).is_some_and(|resident| resident.is_touched) {
                self.run_one(key, cx);
            }
        }
    }

    #[inline]
    pub fn deadline(&self, has_room: bool) -> Instant {
        let has_work = !self.touched.is_empty()
            || !self.orders.is_empty()
            || has_room && !self.awaiting_room.is_empty();
        if has_work { Instant::ZERO } else { self.timers.earliest() }
    }

    fn run_one(&mut self, key: StreamKey, cx: &mut Context) {
        let resident = self.by_key[key.0 as usize].as_mut().expect("the caller found it");
        resident.is_touched = false;
        resident.run(cx);
        let (deadline, awaits_room) = resident.outlook();
        if resident.running().is_some() {
            self.timers.ring_by(key, &mut resident.alarm, deadline);
            if awaits_room && !mem::replace(&mut resident.awaits_room, true) {
                self.awaiting_room.push_back(key);
            }
            return;
        }
        self.timers.cancel(key, &mut resident.alarm);
        if mem::take(&mut resident.awaits_room) {
            self.awaiting_room.retain(|&other| other != key);
        }
        if resident.is_gone() {
            self.remove(key, &mut cx.world);
        } else if !self.is_closing {
            self.timers.ring_by(key, &mut resident.alarm, deadline);
            // Its account may have come back while it was being suspended.
            let account = resident.books.served_in(&cx.world.policy.accounts);
            if resident.follow(account, cx) {
                self.touch(key);
            }
        }
    }

    fn remove(&mut self, key: StreamKey, world: &mut World) {
        let mut resident = self.by_key[key.0 as usize].take().expect("the caller found it");
        self.by_id.remove(&resident.id);
        resident.end_restore(world);
        self.timers.cancel(key, &mut resident.alarm);
        if resident.awaits_room {
            self.awaiting_room.retain(|&other| other != key);
        }
        if world.cluster.is_on() {
            world.host.send(DIRECTORY, Memo::ToDirectory(Notice::Left(resident.id)));
        }
    }

    #[inline]
    fn get(&mut self, key: StreamKey) -> Option<&mut Resident> {
        self.by_key.get_mut(key.0 as usize)?.as_mut()
    }

    /// The same, and it will run.
    #[inline]
    fn touch(&mut self, key: StreamKey) -> Option<&mut Resident> {
        let resident = self.by_key.get_mut(key.0 as usize)?.as_mut()?;
        if !resident.is_touched {
            resident.is_touched = true;
            self.touched.push_back(key);
        }
        Some(resident)
    }
}

fn tell_directory(notice: Notice, cx: &mut Context) {
    cx.world.host.send(DIRECTORY, Memo::ToDirectory(notice));
}
