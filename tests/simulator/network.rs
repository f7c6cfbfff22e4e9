//! Sockets in memory, that split, delay and refuse bytes as real ones may.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use midge_shards::{Completions, Input, Instant, Parcel, Sent, ShardId, SocketId, Sockets, Span};
use slab::Slab;

use crate::client::Errand;
use crate::shard::Edge;

/// One clock for all. Each reading moves it on, so no two events tie.
#[derive(Clone, Default)]
pub struct Clock {
    now: Rc<Cell<Instant>>,
    /// What the wall clock showed at the start.
    epoch: Rc<Cell<Timestamp>>,
}

impl Clock {
    pub fn tick(&self) -> Instant {
        self.now.set(self.now.get() + Duration::from_nanos(1));
        self.now.get()
    }

    pub fn skip_to(&self, time: Instant) {
        self.now.set(time.max(self.now.get()));
    }

    /// The same time, with a wall clock that is set apart from this one's.
    pub fn with_own_wall(&self) -> Self {
        Self { now: self.now.clone(), epoch: Rc::new(self.epoch.get().into()) }
    }

    pub fn wall(&self) -> Timestamp {
        self.epoch.get() + (self.now.get() - Instant::ZERO)
    }

    pub fn set_epoch(&self, epoch: Timestamp) {
        self.epoch.set(epoch);
    }
}

#[derive(Default)]
pub struct Wire {
    pub to_server: VecDeque<u8>,
    pub to_client: VecDeque<u8>,
    /// The most that `to_client` takes.
    pub capacity: usize,
    pub client_has_finished: bool,
    /// The client no longer reads, and writes to it fail.
    pub client_has_gone: bool,
    pub server_has_closed: bool,
}

pub type Stream = Rc<RefCell<Wire>>;

struct Socket {
    id: SocketId,
    wire: Stream,
    receiving: bool,
    ended: bool,
    blocked: Option<Parcel>,
}

/// One shard's share of the world.
pub struct Host {
    clock: Clock,
    bells: Rc<[Cell<bool>]>,
    random: fastrand::Rng,
    sockets: Slab<Socket>,
    generation: u32,
    received: Vec<u8>,
    sent: Vec<Sent>,
    pub errands: Vec<Errand>,
}

impl Host {
    pub fn new(clock: Clock, bells: Rc<[Cell<bool>]>, random: fastrand::Rng) -> Self {
        let (sockets, received, sent, errands) = Default::default();
        Self { clock, bells, random, sockets, generation: 0, received, sent, errands }
    }

    /// Whether a reap could find anything, which is what ends a real shard's sleep.
    pub fn has_completions(&self) -> bool {
        !self.sent.is_empty()
            || self.sockets.iter().any(|(_, socket)| socket.can_receive() || socket.can_send())
    }
}

impl Socket {
    fn can_receive(&self) -> bool {
        let wire = self.wire.borrow();
        self.receiving && !self.ended && (wire.client_has_finished || !wire.to_server.is_empty())
    }

    fn can_send(&self) -> bool {
        let wire = self.wire.borrow();
        self.blocked.is_some() && (wire.client_has_gone || wire.to_client.len() < wire.capacity)
    }

    fn try_send(&mut self) -> Option<Sent> {
        let can_send = self.can_send();
        let parcel = self.blocked.take_if(|_| can_send)?;
        let mut wire = self.wire.borrow_mut();
        let written = if wire.client_has_gone {
            Err(ErrorKind::BrokenPipe.into())
        } else {
            let (before, room) = (wire.to_client.len(), wire.capacity - wire.to_client.len());
            for slice in parcel.slices() {
                let left = room - (wire.to_client.len() - before);
                wire.to_client.extend(&slice[..slice.len().min(left)]);
            }
            Ok(wire.to_client.len() - before)
        };
        Some(Sent { socket: self.id, parcel, written })
    }
}

impl Sockets for Host {
    type Stream = Stream;

    fn adopt(&mut self, wire: Stream) -> SocketId {
        self.generation += 1;
        let id = SocketId { slot: self.sockets.vacant_key() as u32, generation: self.generation };
        self.sockets.insert(Socket { id, wire, receiving: true, ended: false, blocked: None });
        id
    }

    fn reap(&mut self, into: &mut Completions) {
        self.received.clear();
        into.sent.append(&mut self.sent);
        for (_, socket) in &mut self.sockets {
            into.sent.extend(socket.try_send());
            if !socket.can_receive() {
                continue;
            }
            let mut wire = socket.wire.borrow_mut();
            let (start, waiting) = (self.received.len(), wire.to_server.len());
            if waiting > 0 {
                let count =
                    if self.random.u8(..4) == 0 { self.random.usize(1..=waiting) } else { waiting };
                self.received.extend_from_slice(&wire.to_server.make_contiguous()[..count]);
                wire.to_server.drain(..count);
                into.inputs.push((socket.id, Input::Bytes(Span::new(start..start + count))));
            }
            if wire.to_server.is_empty() && wire.client_has_finished {
                socket.ended = true;
                let end = if wire.client_has_gone {
                    Err(ErrorKind::ConnectionReset.into())
                } else {
                    Ok(())
                };
                into.inputs.push((socket.id, Input::End(end)));
            }
        }
    }

    fn bytes(&self, span: &Span) -> &[u8] {
        &self.received[span.range()]
    }

    fn set_receiving(&mut self, id: SocketId, receiving: bool) {
        self.sockets[id.slot as usize].receiving = receiving;
    }

    fn send(&mut self, id: SocketId, parcel: Parcel) {
        let socket = &mut self.sockets[id.slot as usize];
        assert!(socket.id == id && socket.blocked.replace(parcel).is_none());
        self.sent.extend(socket.try_send());
    }

    fn limit_unsent(&mut self, _: SocketId, _: usize) {}

    fn finish(&mut self, _: SocketId) -> usize {
        0
    }

    fn close(&mut self, id: SocketId) {
        self.sockets.remove(id.slot as usize).wire.borrow_mut().server_has_closed = true;
        self.sent.retain(|sent| sent.socket != id);
    }
}

impl Edge for Host {
    type Sockets = Self;

    fn sockets(&mut self) -> &mut Self {
        self
    }

    fn now(&mut self) -> Instant {
        self.clock.tick()
    }

    fn wall_clock(&mut self) -> Timestamp {
        self.clock.epoch.get() + (self.clock.tick() - Instant::ZERO)
    }

    fn run_errand(&mut self, errand: Errand) {
        self.errands.push(errand);
    }

    fn ring_bell(&mut self, shard: ShardId) {
        self.bells[shard.index()].set(true);
    }
}
