//! One connection's buffers and deadlines. It never asks who holds it.

use std::time::Duration;

use midge_shards::{Alarm, ChunkPool, Instant, Output, Parcel, SocketId, Sockets};

use super::{Keepalive, Layer, Linger, Pace, WriteClock};
use crate::protocol::Reader;

/// A paused connection goes on receiving until it holds this much, as stopping has its own cost.
const BACKLOG_MAX: usize = 64 * 1024;

pub struct Link {
    pub socket: SocketId,
    pub state: State,
    pub layer: Layer,
    /// What the connection is sent, before any encryption.
    pub output: Output,
    pub reader: Reader,
    /// Parsing has stopped, and input is held until it goes on.
    pub paused: bool,
    /// Set once the reader holds the last of the input: whether it ended cleanly.
    pub input_ended: Option<bool>,
    pub pace: Pace,
    pub keepalive: Keepalive,
    pub write_clock: WriteClock,
    pub linger: Option<Box<Linger>>,
    pub alarm: Alarm,
    listed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    /// A write failed. What the peer sent before it went is still read: it may be a publish.
    Deaf,
    /// Input is dropped, and the socket closes once the output has gone.
    Flushing,
    /// The socket closes without more ado.
    Aborted,
}

/// What all of a shard's links share for writing.
#[derive(Default)]
pub struct Outbox {
    pub pool: ChunkPool,
    /// The slots of the links that need something from their sockets this turn.
    pub listed: Vec<u32>,
}

impl Link {
    pub fn new(socket: SocketId, keepalive: Keepalive) -> Self {
        Self {
            socket,
            state: State::Open,
            layer: Layer::Plain,
            output: Output::default(),
            reader: Reader::default(),
            paused: false,
            input_ended: None,
            pace: Pace::Free,
            keepalive,
            write_clock: WriteClock::IDLE,
            linger: None,
            alarm: Alarm::UNSET,
            listed: false,
        }
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        matches!(self.state, State::Flushing | State::Aborted)
    }

    /// Has [`Link::write`] called at the end of the turn.
    #[inline]
    pub fn list(&mut self, outbox: &mut Outbox) {
        if !self.listed {
            self.listed = true;
            outbox.listed.push(self.socket.slot);
        }
    }

    pub fn is_writing(&self) -> bool {
        self.output.pending() > 0 || self.layer.has_output()
    }

    /// Gives the socket what it can take now. Returns whether there is nothing left to write.
    #[inline]
    pub fn write(
        &mut self,
        sockets: &mut impl Sockets,
        pool: &mut ChunkPool,
        now: Instant,
        write_deadline: Duration,
    ) -> bool {
        let is_flushed = self.exchange(sockets, pool, 0);
        if !is_flushed {
            self.write_clock.start(self.output.pending().max(1), now, write_deadline);
        }
        is_flushed
    }

    /// The same, for a holder that keeps its own write clock, and `unread` more bytes of input.
    #[inline]
    pub fn exchange(
        &mut self,
        sockets: &mut impl Sockets,
        pool: &mut ChunkPool,
        unread: usize,
    ) -> bool {
        self.listed = false;
        // A closing link keeps receiving: unread input would turn its close into a reset, and the
        // kernel would throw away output that it has yet to send.
        let held =
            self.layer.backlog() + if self.paused { self.reader.backlog() + unread } else { 0 };
        sockets.set_receiving(self.socket, held < BACKLOG_MAX || self.is_closing());
        let parcel = match &mut self.layer {
            _ if matches!(self.state, State::Deaf | State::Aborted) => return true,
            Layer::Secured(tls) => {
                tls.take_parcel(&mut self.output, pool, self.state == State::Flushing)
            }
            _ => self.output.take_parcel(pool),
        };
        if let Some(parcel) = parcel {
            sockets.send(self.socket, parcel);
        }
        !self.is_writing()
    }

    /// For a closing link with nothing left to write: whether the peer has had its chance to read.
    pub fn may_close(
        &mut self,
        sockets: &mut impl Sockets,
        now: Instant,
        write_deadline: Duration,
    ) -> bool {
        // A peer that has ended its input can send nothing to draw a reset.
        if self.state != State::Flushing || self.input_ended == Some(true) {
            return true;
        }
        let unacknowledged = sockets.finish(self.socket);
        unacknowledged == 0
            || self
                .linger
                .get_or_insert_with(|| Box::new(Linger::new(now, write_deadline)))
                .gives_up(unacknowledged, now)
    }

    /// Takes back a parcel, of which the socket accepted `written` bytes.
    #[inline]
    pub fn settle(&mut self, pool: &mut ChunkPool, parcel: Parcel, written: usize) {
        let before = self.output.pending();
        match &mut self.layer {
            Layer::Secured(tls) => tls.settle(&mut self.output, pool, parcel, written),
            _ => self.output.settle(pool, parcel, written),
        }
        self.write_clock.wrote(before - self.output.pending());
        if !self.is_writing() {
            self.write_clock = WriteClock::IDLE;
        }
    }
}
