//! Takes a wire's output to its socket, and deals with a peer that falls behind.
//!
//! Output waits in the backlog, and is staged for the socket a window at a time. The window follows
//! the link's speed, so a fast link gets long writes and a PING on a slow one waits behind little.

use std::mem;
use std::time::Duration;

use midge_shards::{Instant, Sent, Sockets};
use tracing::{debug, info};

use super::backlog::Backlog;
use super::{Connection, Wire};
use crate::links::party::Fault;
use crate::options::WriteTimeout;
use crate::transport::{Layer, Missed, State, WriteClock, s2};

const WINDOW_MIN: usize = 16 * 1024;
const WINDOW_FIRST: usize = 64 * 1024;
const WINDOW_MAX: usize = 2 << 20;
/// How long a window should take to leave.
const WINDOW_TIME: Duration = Duration::from_millis(50);
/// A peer that takes nothing for this long holds nobody back: it is cut off when its room is gone.
const FROZEN_AFTER: Duration = Duration::from_secs(1);

pub struct Flush {
    window: usize,
    /// What the socket was last told to hold unsent, at most.
    unsent_max: usize,
    /// When the stage was filled, and with how many plain bytes.
    staged: Option<(Instant, usize)>,
    clock: WriteClock,
    /// When the socket last took anything, or had nothing to take.
    last_progress: Instant,
    /// It has missed a deadline, and not caught up since.
    is_slow: bool,
    /// The peer may leave it unread for the sake of another connection.
    peer_may_wait: bool,
}

impl Default for Flush {
    fn default() -> Self {
        Self {
            window: WINDOW_FIRST,
            unsent_max: 0,
            staged: None,
            clock: WriteClock::IDLE,
            last_progress: Instant::NEVER,
            is_slow: false,
            peer_may_wait: false,
        }
    }
}

impl Flush {
    fn end_stage(&mut self, now: Instant) {
        let Some((since, bytes)) = self.staged.take() else { return };
        self.clock.wrote(bytes);
        let took = now - since;
        if took > WINDOW_TIME * 2 {
            let fitting = bytes as f64 * WINDOW_TIME.div_duration_f64(took);
            self.window = (fitting as usize).next_power_of_two().clamp(WINDOW_MIN, self.window);
        } else if took < WINDOW_TIME / 2 && bytes >= self.window {
            self.window = WINDOW_MAX.min(self.window * 2);
        }
    }
}

impl Connection {
    pub(super) fn frozen_from(&self) -> Instant {
        self.flush.last_progress + FROZEN_AFTER
    }

    pub(super) fn output_deadline(&self) -> Instant {
        let release = if self.holding.is_empty() { Instant::NEVER } else { self.frozen_from() };
        self.flush.clock.deadline().min(release)
    }
}

impl Wire<'_> {
    /// From now on any sign of life counts as progress with its output.
    pub fn expect_waits(&mut self) {
        self.connection.flush.peer_may_wait = true;
    }

    #[inline]
    pub fn note_life(&mut self) {
        let flush = &mut self.connection.flush;
        if flush.peer_may_wait && flush.last_progress != Instant::NEVER {
            flush.last_progress = self.common.now;
        }
    }

    pub(super) fn cut_off(&mut self, limit: usize) {
        info!("{self} - Slow Consumer Detected: MaxPending of {limit} Exceeded");
        self.count_as_slow();
        self.abandon(Fault::new("Slow Consumer (Pending Bytes)"));
    }

    fn count_as_slow(&mut self) {
        if !mem::replace(&mut self.connection.flush.is_slow, true) {
            self.common.tallies[self.connection.kind as usize].slow_consumers += 1;
        }
    }

    /// Gives up on its output, and has it closed.
    fn abandon(&mut self, fault: Fault) {
        self.drop_output();
        self.common.doomed.push((self.connection.link.socket, fault));
    }

    pub(in crate::links) fn drop_output(&mut self) {
        let Connection { link, backlog, flush, .. } = self.connection;
        link.state = if link.is_closing() { State::Aborted } else { State::Deaf };
        (*backlog, flush.clock) = (Backlog::default(), WriteClock::IDLE);
        self.release_publishers();
        self.touch();
    }

    pub(in crate::links) fn release_publishers(&mut self) {
        self.common.releases.extend(mem::take(&mut self.connection.holding));
    }

    /// Moves about `budget` bytes out of the backlog, packed if the link is compressed.
    pub(super) fn stage(&mut self, budget: usize) -> usize {
        let Wire { connection: Connection { link, backlog, codec, owes_mark, .. }, common } = self;
        let (stage, packer) = (&mut link.output, &mut common.packer);
        if backlog.pending() > 0 && mem::take(owes_mark) {
            stage.append(&mut common.outbox.pool, s2::STREAM_MARK);
        }
        backlog.drain(budget, &mut common.outbox.pool, |plain, count, pool| match codec {
            Some(codec) => packer.pack(codec.level.effort(), plain, count, stage, pool),
            None => plain.pass(count, stage, pool),
        })
    }

    /// Gives the socket what it can take now. Returns whether there is nothing left to write.
    pub(in crate::links) fn write(&mut self, sockets: &mut impl Sockets) -> bool {
        let now = self.common.now;
        let Connection { link, backlog, flush, codec, patience, .. } = &mut *self.connection;
        let is_heard = matches!(link.state, State::Open | State::Flushing);
        let is_shaking = matches!(link.layer, Layer::Negotiating(_));
        if is_heard && (backlog.pending() > 0 && !is_shaking || link.is_writing()) {
            let staged = flush.staged.map_or(0, |(_, bytes)| bytes);
            flush.clock.start((backlog.pending() + staged).max(1), now, patience.write_deadline);
            flush.last_progress = flush.last_progress.min(now);
            // A share of the window, so that one cannot seem to leave just by fitting in the socket.
            let unsent_max = WINDOW_MIN.max(flush.window / 4);
            if mem::replace(&mut flush.unsent_max, unsent_max) != unsent_max {
                sockets.limit_unsent(link.socket, unsent_max);
            }
            if !link.is_writing() {
                let budget = codec.as_ref().map_or(WINDOW_MAX, |it| it.level.bytes_per_turn());
                let budget = budget.min(flush.window);
                self.connection.flush.staged = Some((now, self.stage(budget)));
            }
        }
        let Connection { link, chunks, .. } = self.connection;
        link.exchange(sockets, &mut self.common.outbox.pool, chunks.backlog())
    }

    pub(in crate::links) fn handle_sent(&mut self, Sent { parcel, written, .. }: Sent) {
        let Wire { connection, common } = self;
        let count = *written.as_ref().unwrap_or(&0);
        connection.link.settle(&mut common.outbox.pool, parcel, count);
        if let Err(error) = written {
            debug!("{connection} - Error flushing: {error}");
            return self.drop_output();
        }
        if !connection.link.is_writing() {
            connection.flush.end_stage(common.now);
        }
        if connection.pending() == 0 && !connection.link.is_writing() {
            let flush = &mut connection.flush;
            (flush.clock, flush.last_progress) = (WriteClock::IDLE, Instant::NEVER);
            if mem::take(&mut flush.is_slow) && connection.link.state == State::Open {
                info!("{connection} - Slow Consumer Recovered");
            }
        } else if count > 0 {
            connection.flush.last_progress = common.now;
            // Under a backlog, room comes only as the peer reads. Its PONG may be far behind.
            if connection.pending() > WINDOW_MIN {
                connection.pulse.saw_progress();
            }
        }
        if connection.pending() <= common.limits.max_pending / 2 {
            self.release_publishers();
        }
        let link = &self.connection.link;
        if self.connection.pending() > 0 || link.is_writing() || link.state != State::Open {
            self.touch();
        }
    }

    pub(in crate::links) fn handle_write_timeout(&mut self) {
        let now = self.common.now;
        if self.connection.frozen_from() <= now {
            self.release_publishers();
        }
        let Connection { link, flush, patience, .. } = &mut *self.connection;
        let Some(Missed { flush_len, written }) = flush.clock.handle_timeout(now) else { return };
        let allowed = patience.write_deadline;
        let goes_on = patience.write_timeout == WriteTimeout::Retry
            && now - flush.last_progress < allowed
            && !link.is_closing();
        info!(
            "{self} - Slow Consumer Detected: WriteDeadline of {allowed:?} exceeded with \
             {written} of {flush_len} bytes written."
        );
        self.count_as_slow();
        if !goes_on {
            self.abandon(Fault::new("Slow Consumer (Write Deadline)"));
        }
    }
}
