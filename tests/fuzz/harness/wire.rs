//! Sockets in memory, which give their bytes in pieces and take whatever they are sent.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use midge_shards::{Completions, Input, Instant, Parcel, Sent, ShardId, SocketId, Sockets, Span};
use slab::Slab;

use crate::client::Errand;
use crate::shard::Edge;

static IS_LOGGED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("MIDGE_LOG").is_some());

/// Each reading moves it on, so that no two events tie.
#[derive(Clone, Default)]
pub struct Clock(Rc<Cell<Instant>>);

impl Clock {
    pub fn tick(&self) -> Instant {
        self.0.set(self.0.get() + Duration::from_nanos(1));
        self.0.get()
    }

    pub fn skip_to(&self, time: Instant) {
        self.0.set(time.max(self.0.get()));
    }

    /// From 2030-03-17T17:46:40Z. It is coarse, so that it does not show how many turns there were.
    pub fn wall(&self) -> Timestamp {
        let millis = (self.0.get() - Instant::ZERO).as_millis() as i64;
        Timestamp::from_millisecond(1_900_000_000_000 + millis).expect("no run is that long")
    }
}

/// The far end of a connection.
#[derive(Clone, Default)]
pub struct Wire(Rc<RefCell<Ends>>);

#[derive(Default)]
struct Ends {
    to_server: VecDeque<u8>,
    from_server: Vec<u8>,
    has_finished: bool,
    is_closed: bool,
}

impl Wire {
    pub fn write(&self, bytes: &[u8]) {
        log('>', bytes);
        self.0.borrow_mut().to_server.extend(bytes);
    }

    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.borrow_mut().from_server)
    }

    pub fn finish(&self) {
        self.0.borrow_mut().has_finished = true;
    }

    /// By either end.
    pub fn is_closed(&self) -> bool {
        self.0.borrow().is_closed || self.0.borrow().has_finished
    }
}

fn log(direction: char, bytes: &[u8]) {
    if *IS_LOGGED {
        eprintln!("{direction} {}", bytes.escape_ascii());
    }
}

struct Socket {
    id: SocketId,
    wire: Wire,
    is_receiving: bool,
    has_ended: bool,
}

/// One shard's share of the world.
pub struct Machine {
    clock: Clock,
    piece_max: usize,
    random: Rng,
    sockets: Slab<Socket>,
    generation: u32,
    received: Vec<u8>,
    sent: Vec<Sent>,
    pub errands: Vec<Errand>,
    /// The bytes that have come and gone, and one for anything else, since it was last taken.
    pub traffic: usize,
}

impl Machine {
    pub fn new(clock: Clock, piece_max: usize) -> Self {
        let (sockets, received, sent, errands) = Default::default();
        let random = Rng::with_seed(piece_max as u64);
        Self {
            clock,
            piece_max,
            random,
            sockets,
            generation: 0,
            received,
            sent,
            errands,
            traffic: 0,
        }
    }
}

impl Sockets for Machine {
    type Stream = Wire;

    fn adopt(&mut self, wire: Wire) -> SocketId {
        self.generation += 1;
        self.traffic += 1;
        let id = SocketId { slot: self.sockets.vacant_key() as u32, generation: self.generation };
        self.sockets.insert(Socket { id, wire, is_receiving: true, has_ended: false });
        id
    }

    fn reap(&mut self, into: &mut Completions) {
        self.received.clear();
        into.sent.append(&mut self.sent);
        for (_, socket) in self.sockets.iter_mut().filter(|(_, socket)| socket.is_receiving) {
            let (mut ends, start) = (socket.wire.0.borrow_mut(), self.received.len());
            let count = ends.to_server.len().min(self.random.usize(1..=self.piece_max));
            if count > 0 {
                self.received.extend(ends.to_server.drain(..count));
                into.inputs.push((socket.id, Input::Bytes(Span::new(start..start + count))));
                self.traffic += count;
            } else if ends.has_finished && !std::mem::replace(&mut socket.has_ended, true) {
                into.inputs.push((socket.id, Input::End(Ok(()))));
                self.traffic += 1;
            }
        }
    }

    fn bytes(&self, span: &Span) -> &[u8] {
        &self.received[span.range()]
    }

    fn set_receiving(&mut self, id: SocketId, is_receiving: bool) {
        self.sockets[id.slot as usize].is_receiving = is_receiving;
        self.traffic += 1;
    }

    fn send(&mut self, socket: SocketId, parcel: Parcel) {
        let output = &mut self.sockets[socket.slot as usize].wire.0.borrow_mut().from_server;
        let before = output.len();
        parcel.slices().for_each(|slice| output.extend_from_slice(slice));
        log('<', &output[before..]);
        self.traffic += output.len() - before;
        self.sent.push(Sent { socket, parcel, written: Ok(output.len() - before) });
    }

    fn limit_unsent(&mut self, _: SocketId, _: usize) {}

    fn finish(&mut self, _: SocketId) -> usize {
        0
    }

    fn close(&mut self, id: SocketId) {
        self.sockets.remove(id.slot as usize).wire.0.borrow_mut().is_closed = true;
        self.sent.retain(|sent| sent.socket != id);
    }
}

impl Edge for Machine {
    type Sockets = Self;

    fn sockets(&mut self) -> &mut Self {
        self
    }

    fn now(&mut self) -> Instant {
        self.clock.tick()
    }

    fn wall_clock(&mut self) -> Timestamp {
        self.clock.wall()
    }

    fn run_errand(&mut self, errand: Errand) {
        self.errands.push(errand);
    }

    fn ring_bell(&mut self, _: ShardId) {}
}
