//! One connection's buffers and deadlines. It never asks who holds it.

use std::time::Duration;

use midge_shards::{Alarm, ChunkPool, Instant, Output, SocketId, Sockets};

use super::{Keepalive, Pace, WriteClock};
use crate::protocol::Reader;

/// A paused connection goes on receiving until it holds this much, as stopping has its own cost.
const BACKLOG_MAX: usize = 64 * 1024;

pub struct Link {
    pub socket: SocketId,
    pub state: State,
    pub output: Output,
    pub reader: Reader,
    /// Parsing has stopped, and input is held until it goes on.
    pub paused: bool,
    /// Set once the reader holds the last of the input: whether it ended cleanly.
    pub input_ended: Option<bool>,
    pub pace: Pace,
    pub keepalive: Keepalive,
    pub write_clock: WriteClock,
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
            output: Output::default(),
            reader: Reader::default(),
            paused: false,
            input_ended: None,
            pace: Pace::Free,
            keepalive,
            write_clock: WriteClock::IDLE,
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

    pub fn deadline(&self) -> Instant {
        let write = self.write_clock.deadline();
        if self.is_closing() {
            return write;
        }
        write.min(self.keepalive.deadline()).min(self.pace.deadline())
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
        self.listed = false;
        // A closing link keeps receiving: unread input would turn its close into a reset, and the
        // kernel would throw away output that it has yet to send.
        sockets.set_receiving(self.socket, !self.paused || self.reader.backlog() < BACKLOG_MAX);
        if matches!(self.state, State::Deaf | State::Aborted) {
            return true;
        }
        if let Some(parcel) = self.output.take_parcel(pool) {
            sockets.send(self.socket, parcel);
        }
        let pending = self.output.pending();
        if pending > 0 {
            self.write_clock.start(pending, now, write_deadline);
        }
        pending == 0
    }
}
