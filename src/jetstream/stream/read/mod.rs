//! `STREAM.MSG.GET` and direct gets.
//!
//! Most are answered at once. The rest wait here: for publishes that expect no acknowledgement, for
//! the disk, or for room. One that waits for the disk holds up no other.

mod allowance;
mod batch;
mod direct;
mod request;
mod single;

use std::collections::VecDeque;
use std::time::Duration;

use midge_shards::Instant;

use super::Facts;
use super::error::StreamError;
use super::pipeline::Unacknowledged;
use super::stamp::Stamp;
use crate::jetstream::Signal;
use crate::jetstream::api::Call;
use crate::jetstream::context::{Context, World};
use crate::protocol::Message;
use allowance::{Allowance, Ticket};
use batch::{Batch, Progress};
pub use direct::DIRECT_PREFIX;
use direct::Direct;
pub use request::GetRequest;
use request::Lookup;
use single::{Pending, Way, answer_call, answer_directly, fetch};

const NOT_FOUND: &str = "404 Message Not Found";
/// Not a 404, which a client would take to mean that a key has no value.
const UNAVAILABLE: &str = "503";
const TOO_MANY_REQUESTS: &str = "429 Too Many Requests";
/// How many messages each of the queues may send in one turn.
const SLICE: usize = 512;
/// How many reads in each of the queues may wait for the disk together.
const DISK_WAITS_MAX: usize = 32;
/// How long batches rest for a subscriber that lags, unless it is heard to have caught up.
const HOLD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Reads {
    early: VecDeque<Early>,
    singles: VecDeque<Single>,
    batches: VecDeque<(Batch, Ticket)>,
    allowance: Allowance,
    held_until: Instant,
    is_interrupted: bool,
    room: Vec<u8>,
}

/// A direct get that has not been started.
struct Early {
    /// How many unacknowledged publishes came before it.
    after: u64,
    reply: Vec<u8>,
    direct: Direct<'static>,
    ticket: Ticket,
}

struct Single {
    lookup: Lookup<'static>,
    is_bare: bool,
    asker: Asker,
}

enum Asker {
    Call(Box<Call>),
    Direct(Vec<u8>, Ticket),
}

impl Reads {
    pub fn get(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        let (is_bare, lookup) = match GetRequest::read(&call, &cx.world) {
            Ok(request) => (request.no_hdr, request.into_lookup()),
            Err(error) => return call.refuse(&mut cx.world, error),
        };
        let single = Single { lookup, is_bare, asker: Asker::Call(call.into()) };
        let unfinished = self.attempt(single, Way::AtOnce, stream, cx);
        self.singles.extend(unfinished);
    }

    pub fn get_directly(
        &mut self,
        message: &Message,
        is_readable: bool,
        unacknowledged: &Unacknowledged,
        stream: &Facts,
        cx: &mut Context,
    ) {
        let (reply, room) = (message.reply, &mut self.room);
        if reply.is_empty() {
            return;
        }
        let direct = match Direct::parse(message) {
            Ok(direct) => direct,
            Err(status) => return send_status(reply, status, stream, room, &mut cx.world),
        };
        let is_next = is_readable && !unacknowledged.any() && self.early.is_empty();
        if let Direct::One { lookup, is_bare } = &direct
            && is_next
            && (self.singles.is_empty() || !self.is_interrupted)
            && self.singles.len() < DISK_WAITS_MAX
            && cx.world.host.has_room()
            && let Ok((found, world)) = fetch(lookup, Way::AtOnce, stream, cx)
        {
            return answer_directly(reply, found, *is_bare, Way::AtOnce, stream, room, world);
        }
        let weight = message.subject.len() + reply.len() + message.body.len();
        let Some(ticket) = self.allowance.take(weight) else {
            return send_status(reply, TOO_MANY_REQUESTS, stream, room, &mut cx.world);
        };
        let direct = match direct {
            Direct::One { lookup, is_bare } => Direct::One { lookup: lookup.into_owned(), is_bare },
            Direct::Many(request) => Direct::Many(request),
        };
        let (after, reply) = (unacknowledged.arrived, reply.to_vec());
        self.early.push_back(Early { after, reply, direct, ticket });
    }

    pub fn turn_away(&mut self, reply: &[u8], stream: &Facts, world: &mut World) {
        if !reply.is_empty() {
            send_status(reply, UNAVAILABLE, stream, &mut self.room, world);
        }
    }

    /// What the early ones wait for will not be heard of.
    pub fn stop_waiting(&mut self) {
        self.early.iter_mut().for_each(|early| early.after = 0);
    }

    pub fn handle_signal(&mut self, signal: Signal, now: Instant) {
        match signal {
            Signal::Hold => self.held_until = now + HOLD,
            Signal::Release => self.held_until = Instant::ZERO,
            Signal::InterestChanged => {}
        }
    }

    /// Returns when to run again, if neither the disk nor room calls for it.
    pub fn run(
        &mut self,
        unacknowledged: &Unacknowledged,
        stream: &Facts,
        cx: &mut Context,
    ) -> Instant {
        let is_due = |early: &mut Early| early.after <= unacknowledged.ended;
        let mut started = 0;
        while started < SLICE
            && let Some(early) = self.early.pop_front_if(is_due)
        {
            self.start(early, stream, cx);
            started += 1;
        }
        self.is_interrupted = started == SLICE;
        self.run_singles(stream, cx);
        if !self.batches.is_empty() && cx.world.now < self.held_until {
            return self.held_until;
        }
        self.run_batches(stream, cx);
        Instant::NEVER
    }

    pub fn await_room(&self) -> bool {
        self.is_interrupted
    }

    pub fn are_crowded(&self) -> bool {
        self.allowance.is_crowded()
    }

    pub fn tidy(&mut self) {
        self.room.clear();
        self.room.shrink_to(super::KEPT_ROOM_MAX);
        if self.early.is_empty() && self.singles.is_empty() && self.batches.is_empty() {
            self.early.shrink_to(DISK_WAITS_MAX);
            self.singles.shrink_to(DISK_WAITS_MAX);
            self.batches.shrink_to(DISK_WAITS_MAX);
        }
    }

    fn start(
        &mut self,
        Early { reply, direct, ticket, .. }: Early,
        stream: &Facts,
        cx: &mut Context,
    ) {
        match direct {
            Direct::One { lookup, is_bare } => {
                let asker = Asker::Direct(reply, ticket);
                self.singles.push_back(Single { lookup, is_bare, asker });
            }
            Direct::Many(request) => {
                let bytes_max = cx.world.policy.options.limits.max_pending as i64;
                match Batch::new(&request, &reply, bytes_max, cx.storage.index(stream.key)) {
                    Ok(batch) => self.batches.push_back((batch, ticket)),
                    Err(it) => send_status(&reply, it, stream, &mut self.room, &mut cx.world),
                }
            }
        }
    }

    fn run_singles(&mut self, stream: &Facts, cx: &mut Context) {
        let (mut place, mut steps) = (0, 0);
        while place < self.singles.len().min(DISK_WAITS_MAX) {
            if steps == SLICE || !cx.world.host.has_room() {
                self.is_interrupted = true;
                return;
            }
            steps += 1;
            let single = self.singles.remove(place).expect("it is within the queue");
            if let Some(single) = self.attempt(single, Way::InTurn, stream, cx) {
                self.singles.insert(place, single);
                place += 1;
            }
        }
    }

    /// Gives it back if it has to wait.
    fn attempt(
        &mut self,
        single: Single,
        way: Way,
        stream: &Facts,
        cx: &mut Context,
    ) -> Option<Single> {
        let (found, world) = match fetch(&single.lookup, way, stream, cx) {
            Ok(fetched) => fetched,
            Err(Pending) => return Some(single),
        };
        let Single { is_bare, asker, .. } = single;
        match asker {
            Asker::Call(call) => answer_call(*call, found, is_bare, way, stream, world),
            Asker::Direct(reply, _ticket) => {
                answer_directly(&reply, found, is_bare, way, stream, &mut self.room, world);
            }
        }
        None
    }

    fn run_batches(&mut self, stream: &Facts, cx: &mut Context) {
        let (mut place, mut steps) = (0, SLICE);
        while place < self.batches.len().min(DISK_WAITS_MAX) {
            match self.batches[place].0.advance(&mut steps, stream, &mut self.room, cx) {
                Progress::Done => drop(self.batches.remove(place)),
                Progress::AwaitsDisk => place += 1,
                Progress::Interrupted => {
                    self.is_interrupted = true;
                    return;
                }
            }
        }
    }

    pub fn end(&mut self, error: &StreamError, stream: &Facts, world: &mut World) {
        let Self { early, singles, batches, mut room, .. } = std::mem::take(self);
        let batches =
            batches.into_iter().map(|(it, ticket)| Asker::Direct(it.into_reply(), ticket));
        let early = early.into_iter().map(|it| Asker::Direct(it.reply, it.ticket));
        for asker in singles.into_iter().map(|single| single.asker).chain(batches).chain(early) {
            match asker {
                Asker::Call(call) => call.refuse(world, error.clone().into()),
                Asker::Direct(reply, _ticket) => {
                    send_status(&reply, UNAVAILABLE, stream, &mut room, world)
                }
            }
        }
    }
}

fn send_status(reply: &[u8], status: &str, stream: &Facts, room: &mut Vec<u8>, world: &mut World) {
    world.host.publish(stream.account, &Stamp::status(status, room).message(reply, &[]));
}
