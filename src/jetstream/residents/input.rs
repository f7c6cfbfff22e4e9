//! What comes for a shard's streams: messages, signals, and the directory's orders.

use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::StreamKey;

use super::{Letter, Resident, Residents, tell_directory};
use crate::jetstream::Inbox;
use crate::jetstream::api::ApiError;
use crate::jetstream::archive::Invitation;
use crate::jetstream::books::Books;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::Context;
use crate::jetstream::memo::{Assignment, Change, Notice, Order, StreamId};
use crate::jetstream::stream::{Charter, Stream, part};

/// How often the directory hears of a shard's traffic, at most.
const TRAFFIC_PERIOD: Duration = Duration::from_secs(1);
/// How many streams one turn's orders may concern.
const TURN_STREAMS: usize = 64;

/// The messages taken since the directory last heard.
#[derive(Default)]
pub struct Traffic {
    messages: u64,
    since: Instant,
}

impl Residents {
    /// Comes before the turn's orders. A stream leaves its key, and its subscriptions, at the end
    /// of a turn, so what was left for it is dropped here before a new stream can take that key.
    pub fn take_messages(&mut self, inbox: &mut Inbox, cx: &mut Context) {
        let mut messages = 0;
        for (to, from, message) in inbox.messages() {
            let Some(resident) = self.touch(StreamKey(to.stream)) else { continue };
            if let Some(stream) = resident.served() {
                stream.handle_message(to.part, from, &message, cx);
                messages += 1;
            } else if let Some(restore) = &mut resident.restore
                && to.part != part::VERDICT
            {
                restore.take_chunk(&message);
            }
        }
        inbox.clear_messages();
        for (to, signal) in inbox.signals.drain(..) {
            if let Some(stream) = self.touch(StreamKey(to.stream)).and_then(Resident::served) {
                stream.handle_signal(to.part, signal, cx);
            }
        }
        self.traffic.count(messages, cx);
    }

    /// One turn's share. The directory may send them much faster than they can be answered.
    #[inline]
    pub fn obey_orders(&mut self, cx: &mut Context) {
        let mut streams = 0;
        while streams < TURN_STREAMS
            && let Some(order) = self.orders.pop_front()
        {
            streams += if let Order::List(_, listed) = &order { listed.len() } else { 1 };
            self.obey(order, cx);
        }
    }

    fn obey(&mut self, order: Order, cx: &mut Context) {
        let refusal = if self.is_closing { ApiError::UNAVAILABLE } else { ApiError::NOT_ENABLED };
        match order {
            Order::Forward(id, call) if cx.world.cluster.is_on() => match self.touch_by_id(id) {
                Some(resident) => resident.take_call(*call, cx),
                None => call.retry(&mut cx.world),
            },
            Order::Forward(id, call) => match self.touch_by_id(id).and_then(Resident::served) {
                Some(stream) => stream.handle_call(*call, cx),
                None => call.refuse(&mut cx.world, refusal),
            },
            Order::Change(id, _) if self.is_closing => {
                tell_directory(Notice::Changed(id, Err(refusal)), cx);
            }
            Order::Change(id, Change::Create(books, config, restore)) => {
                self.create(id, books, *config, restore, cx)
            }
            Order::Change(id, change) => {
                self.touch_by_id(id).expect("the directory knows who is here").change(change, cx);
            }
            Order::List(number, streams) => {
                // One may have been deleted since.
                let infos = streams.into_iter().filter_map(|id| {
                    let key = *self.by_id.get(&id)?;
                    self.get(key)?.listed(cx)
                });
                tell_directory(Notice::Listed(number, infos.collect()), cx);
            }
            // The metadata brings them again at the next start.
            Order::Assign(..) | Order::Leave(_) if self.is_closing => {}
            Order::Assign(id, assignment) => self.assign(id, *assignment, cx),
            Order::Leave(id) => match self.touch_by_id(id) {
                Some(resident) => resident.leave(cx),
                None => tell_directory(Notice::Left(id), cx),
            },
            Order::Letter(id, letter) => match (self.touch_by_id(id), *letter) {
                (Some(resident), letter) => resident.take_letter(letter, cx),
                (None, Letter::Call(relayed)) => {
                    let call = relayed.into_call(&mut cx.world);
                    call.into_iter().for_each(|call| call.retry(&mut cx.world));
                }
                (None, _) => {}
            },
        }
    }

    fn assign(&mut self, id: StreamId, assignment: Assignment, cx: &mut Context) {
        if !self.by_id.contains_key(&id) {
            let (seat, me) = (&assignment.seat, &cx.world.cluster.me().name);
            if !seat.servers.contains(me) && !seat.leaving.contains(me) {
                return tell_directory(Notice::Left(id), cx);
            }
            self.add(Resident::joining(id, &assignment, cx));
        }
        assignment.books.find_in(&cx.world.policy.accounts);
        self.touch_by_id(id).expect("it is here by now").assign(assignment, cx);
    }

    fn create(
        &mut self,
        id: StreamId,
        books: Arc<Books>,
        config: StreamConfig,
        restore: Option<Box<Invitation>>,
        cx: &mut Context,
    ) {
        let Some(account) = books.served_in(&cx.world.policy.accounts) else {
            return tell_directory(Notice::Changed(id, Err(ApiError::NOT_ENABLED)), cx);
        };
        let meters = books.meters(config.storage);
        let created = cx.world.time.into();
        let charter = Charter { restore, ..Charter::new(&books.account, created, config) };
        if charter.restore.is_some() {
            return self.add(Resident::restoring(id, books, account, charter, cx));
        }
        self.add(Resident::creating(id, books, Stream::create(account, charter, meters, cx)));
    }

    fn touch_by_id(&mut self, id: StreamId) -> Option<&mut Resident> {
        self.touch(*self.by_id.get(&id)?)
    }
}

impl Traffic {
    fn count(&mut self, messages: u64, cx: &mut Context) {
        self.messages += messages;
        let elapsed = cx.world.now - self.since;
        if messages > 0 && elapsed >= TRAFFIC_PERIOD {
            let rate = self.messages * 1000 / elapsed.as_millis() as u64;
            tell_directory(Notice::Traffic(cx.world.host.shard(), rate), cx);
            *self = Self { messages: 0, since: cx.world.now };
        }
    }
}
