//! One connection's buffers and deadlines. It never asks who holds it.

use std::time::Duration;

use midge_shards::{Alarm, ChunkPool, Instant, Output, Parcel, SocketId, Sockets};

use super::websocket::{Close, Framing};
use super::{Keepalive, Layer, Linger, Pace, WriteClock};
use crate::protocol::Reader;

/// A paused connection goes on receiving until it holds this much, as stopping has its own cost.
const BACKLOG_MAX: usize = 64 * 1024;

pub struct Link {
    pub socket: SocketId,
    pub state: State,
    pub layer: Layer,
    /// WebSocket, which lies above the layer.
    pub framing: Option<Box<Framing>>,
    /// What the connection is sent, before any framing or encryption.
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
            framing: None,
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
        self.output.pending() > 0
            || self.layer.has_output()
            || self.framing.as_ref().is_some_and(|framing| framing.outgoing.has_output())
    }

    /// A bad record or frame leaves the socket good for saying so.
    pub fn owes_alert(&self) -> bool {
        self.layer.owes_alert() || self.framing.as_ref().is_some_and(|it| it.has_failed())
    }

    /// Gives the reason for closing, as the log has it, to a layer that can tell the peer.
    pub fn explain_close(&mut self, reason: &'static str) {
        if let Some(framing) = &mut self.framing {
            framing.close_with(Close::because(reason));
        }
    }

    /// Takes it off a list that will no longer be its own.
    pub fn unlist(&mut self, outbox: &mut Outbox) {
        if std::mem::take(&mut self.listed) {
            outbox.listed.retain(|&slot| slot != self.socket.slot);
        }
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
        let held = self.layer.backlog() + if self.paused { self.backlog() + unread } else { 0 };
        sockets.set_receiving(self.socket, held < BACKLOG_MAX || self.is_closing());
        let is_closing = self.state == State::Flushing;
        let parcel = match &mut self.framing {
            _ if matches!(self.state, State::Deaf | State::Aborted) => return true,
            None => self.layer.take_parcel(&mut self.output, pool, is_closing),
            Some(framing) => {
                take_frames(framing, &mut self.layer, &mut self.output, pool, is_closing)
            }
        };
        if let Some(parcel) = parcel {
            sockets.send(self.socket, parcel);
        }
        !self.is_writing()
    }

    fn backlog(&self) -> usize {
        self.reader.backlog() + self.framing.as_ref().map_or(0, |framing| framing.backlog())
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
        match &mut self.framing {
            None => self.layer.settle(&mut self.output, pool, parcel, written),
            Some(framing) => {
                self.layer.settle(&mut framing.outgoing.wire, pool, parcel, written);
                framing.outgoing.settle(&mut self.output, pool);
            }
        }
        self.write_clock.wrote(before - self.output.pending());
        if !self.is_writing() {
            self.write_clock = WriteClock::IDLE;
        }
    }
}

#[inline(never)]
fn take_frames(
    Framing { outgoing, .. }: &mut Framing,
    layer: &mut Layer,
    plain: &mut Output,
    pool: &mut ChunkPool,
    is_closing: bool,
) -> Option<Parcel> {
    loop {
        outgoing.stage(plain, pool, is_closing);
        let had_frames = outgoing.wire.pending() > 0;
        let parcel = layer.take_parcel(&mut outgoing.wire, pool, is_closing);
        // A TLS session that has failed drops what it is given, and no send will bring us back.
        let were_dropped = had_frames && parcel.is_none() && outgoing.wire.pending() == 0;
        if !were_dropped {
            return parcel;
        }
    }
}
