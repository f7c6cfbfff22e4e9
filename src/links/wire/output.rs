//! What a wire sends, and how it deals with a peer that falls behind.
//!
//! Output waits in the backlog, and is staged for the socket a window at a time. The window follows
//! the link's speed, so a fast link gets long writes and a PING on a slow one waits behind little.

use std::mem;
use std::time::Duration;

use midge_shards::{Instant, Sent, Sockets};
use smallvec::SmallVec;
use tracing::{debug, info};

use super::backlog::Backlog;
use super::connection::line_max;
use super::{Common, Connection, Wire, trace};
use crate::links::party::Fault;
use crate::options::WriteTimeout;
use crate::protocol::link::{Frame, InterestLine};
use crate::protocol::{PING, SHARED_BODY_MIN};
use crate::routing::Origin;
use crate::transport::{Layer, Missed, State, WriteClock, lagging_above, s2};

const WINDOW_MIN: usize = 16 * 1024;
const WINDOW_FIRST: usize = 64 * 1024;
const WINDOW_MAX: usize = 2 << 20;
/// How long a window should take to leave.
const WINDOW_TIME: Duration = Duration::from_millis(50);
/// A peer that takes nothing for this long holds nobody back: it is cut off when its room is gone.
const FROZEN_AFTER: Duration = Duration::from_secs(1);
/// A handshake needs far less, and a stranger can ask for PONGs without reading them.
const STRANGERS_PENDING_MAX: usize = 256 * 1024;
/// More interest is told while less than this is waiting.
const TELLING_MAX: usize = 256 * 1024;

type Line = SmallVec<[u8; 256]>;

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
    #[inline]
    pub fn pending(&self) -> usize {
        self.backlog.pending() + self.link.output.pending()
    }

    /// Whether more of the interest that there was can be told now.
    pub fn has_room(&self, max_pending: usize) -> bool {
        self.link.state == State::Open && self.pending() < TELLING_MAX.min(max_pending / 4)
    }

    fn frozen_from(&self) -> Instant {
        self.flush.last_progress + FROZEN_AFTER
    }

    pub(super) fn output_deadline(&self) -> Instant {
        let release = if self.holding.is_empty() { Instant::NEVER } else { self.frozen_from() };
        self.flush.clock.deadline().min(release)
    }
}

impl Wire<'_> {
    /// Sends `INFO` or `CONNECT`, behind all that was sent before. A trace shows no secret of it.
    pub fn send_json(&mut self, verb: &str, body: &impl serde::Serialize) {
        let json = serde_json::to_vec(body).expect("its fields are all valid JSON");
        if self.common.tracing {
            trace::outbound_json(self.connection, verb, &json);
        }
        self.queue(&[verb.as_bytes(), b" ", &json, b"\r\n"].concat());
        let Connection { link, was_dialled, has_heard, .. } = &*self.connection;
        if matches!(link.layer, Layer::Negotiating(_)) && !was_dialled && !has_heard {
            self.stage(usize::MAX);
        }
    }

    /// An `-ERR` that does not close the link.
    pub fn send_error(&mut self, text: &str) {
        self.send(format!("-ERR '{}'\r\n", text.replace(char::is_control, " ")).as_bytes());
    }

    /// Behind all that was sent before.
    pub fn ping(&mut self) {
        self.connection.pulse.asked(self.common.now);
        self.send(PING);
    }

    pub fn send_interest(&mut self, interest: InterestLine) {
        let mut line = Line::from_elem(0, interest.len_max());
        let length = interest.write(self.connection.dialect, &mut line);
        self.connection.last_used = self.common.now;
        self.send(&line[..length]);
    }

    /// Returns whether it went. A link that lags holds the publisher back, and is cut off at
    /// `max_pending`.
    #[inline]
    pub fn send_frame(&mut self, frame: &Frame, publisher: Origin) -> bool {
        let Wire { connection, common } = self;
        let stripped;
        let mut frame = frame;
        if frame.message.headers_len != 0 && !connection.takes_headers {
            stripped = Frame { message: frame.message.without_headers(), ..*frame };
            frame = &stripped;
        }
        let body_len = frame.message.body.len();
        let length = frame.head_len_max() + body_len + 2;
        let is_ordinary = (connection.link.state == State::Open) & !common.tracing
            && length < SHARED_BODY_MIN
            && connection.pending() + 2 * length <= lagging_above(common.limits.max_pending);
        let output = &mut connection.backlog.output;
        if is_ordinary && let Some(room) = output.room(&mut common.outbox.pool, length) {
            let Some(written) = frame.write(connection.dialect, room) else { return false };
            output.commit(written);
        } else if !self.send_frame_with_care(frame, publisher) {
            return false;
        }
        self.connection.backlog.end_operation();
        self.connection.last_used = self.common.now;
        self.connection.outbound.add(body_len);
        self.common.tallies[self.connection.kind as usize].outbound.add(body_len);
        self.touch();
        true
    }

    /// For a message that is large, traced, spans two chunks, or finds the link lagging.
    #[inline(never)]
    fn send_frame_with_care(&mut self, frame: &Frame, publisher: Origin) -> bool {
        let Wire { connection, common } = self;
        let Common { limits, outbox, .. } = common;
        let mut head = Line::from_elem(0, frame.head_len_max());
        let Some(head_len) = frame.write_head(connection.dialect, &mut head) else { return false };
        let (before, length) = (connection.pending(), head_len + frame.message.body.len() + 2);
        let lagging = lagging_above(limits.max_pending);
        if connection.link.state != State::Open
            || before > lagging && !limits.stall_fast_producers
            || head_len > line_max(limits)
        {
            return false;
        }
        if before + length > limits.max_pending {
            self.cut_off(self.common.limits.max_pending);
            return false;
        }
        let lags = before + length > lagging || before + 2 * length > limits.max_pending;
        if lags && limits.stall_fast_producers && common.now < connection.frozen_from() {
            connection.holding.insert(publisher);
            common.holds.push((publisher, length));
        }
        if common.tracing {
            trace::outbound(connection, &head[..head_len]);
        }
        let output = &mut connection.backlog.output;
        output.append(&mut outbox.pool, &head[..head_len]);
        match frame.message.shared_body() {
            Some(body) => output.append_shared(&mut outbox.pool, &body),
            None => output.append(&mut outbox.pool, frame.message.body),
        }
        output.append(&mut outbox.pool, b"\r\n");
        true
    }

    /// Sends a PING or a PONG, ahead of any long backlog.
    pub(in crate::links) fn send_urgent(&mut self, line: &[u8]) {
        if self.common.tracing {
            trace::outbound(self.connection, line);
        }
        if self.takes_more() {
            self.connection.backlog.add_urgent(line, &mut self.common.outbox.pool);
        }
    }

    fn send(&mut self, line: &[u8]) {
        if self.common.tracing {
            trace::outbound(self.connection, line);
        }
        self.queue(line);
    }

    fn queue(&mut self, line: &[u8]) {
        if self.takes_more() {
            self.connection.backlog.output.append(&mut self.common.outbox.pool, line);
            self.connection.backlog.end_operation();
        }
    }

    fn takes_more(&mut self) -> bool {
        let Wire { connection, common } = self;
        let limit =
            if connection.is_trusted { common.limits.max_pending } else { STRANGERS_PENDING_MAX };
        if connection.link.state == State::Open && connection.pending() > limit {
            self.cut_off(limit);
        }
        self.touch();
        self.connection.link.state == State::Open
    }

    fn cut_off(&mut self, limit: usize) {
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
        backlog.drain(budget, &mut common.outbox.pool, |plain, mut count, pool| match codec {
            Some(codec) => packer.pack(codec.level.effort(), plain, count, stage, pool),
            None => {
                while count > 0 {
                    let length = plain.front().len().min(count);
                    plain.pass_front(length, stage, pool);
                    count -= length;
                }
            }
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
