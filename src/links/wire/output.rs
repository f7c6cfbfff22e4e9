//! What a wire is given to send, and how much of that it will hold.

use smallvec::SmallVec;
use tracing::debug;

use super::connection::line_max;
use super::{Common, Connection, Wire, trace};
use crate::options::links::spec::Kind;
use crate::protocol::link::{Cue, Frame, InterestLine};
use crate::protocol::{OK, PING, Quoted, SHARED_BODY_MIN};
use crate::routing::Origin;
use crate::transport::{Layer, State, lagging_above};

/// A handshake needs far less, and a stranger can ask for PONGs without reading them.
const STRANGERS_PENDING_MAX: usize = 256 * 1024;
/// More interest is told while less than this is waiting.
const TELLING_MAX: usize = 256 * 1024;

type Line = SmallVec<[u8; 256]>;

impl Connection {
    #[inline]
    pub fn pending(&self) -> usize {
        self.backlog.pending() + self.link.output.pending()
    }

    /// Whether more of the interest that there was can be told now.
    pub fn has_room(&self, max_pending: usize) -> bool {
        self.link.state == State::Open && self.pending() < TELLING_MAX.min(max_pending / 4)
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

    /// Sends an `-ERR`, which does not of itself close the link.
    pub fn send_error(&mut self, text: &str) {
        self.send(format!("-ERR '{}'\r\n", text.replace(char::is_control, " ")).as_bytes());
    }

    /// Behind all that was sent before.
    pub fn ping(&mut self) {
        self.connection.pulse.asked(self.common.now);
        self.send(PING);
    }

    /// Leaves out a line that the peer would close the link for. One leaf's interest could
    /// otherwise keep all the other links down.
    pub fn send_interest(&mut self, interest: InterestLine) {
        let mut line = Line::from_elem(0, interest.len_max());
        let length = interest.write(self.connection.dialect, &mut line);
        if length > line_max(&self.common.limits) || line[..length - 2].contains(&b'\r') {
            return debug!("{self} - No line can tell of {}", Quoted::from(interest.pattern));
        }
        self.connection.last_used = self.common.now;
        self.send(&line[..length]);
    }

    /// A line that says only that we are alive.
    pub fn reassure(&mut self) {
        self.send_urgent(OK);
    }

    pub fn send_cue(&mut self, cue: Cue) {
        self.send(cue.line().as_bytes());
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
        let (head_len_max, body_len) = (frame.head_len_max(), frame.message.body.len());
        let length = head_len_max + body_len + 2;
        let is_ordinary = (connection.link.state == State::Open) & !common.tracing
            && length < SHARED_BODY_MIN
            && head_len_max <= line_max(&common.limits)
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
            // To cut a route or a gateway costs everybody's messages, so the further it lags the
            // longer its publishers wait. One slow leaf must not set the pace for a hub's others.
            let excess =
                if connection.kind == Kind::Leaf { 0 } else { before.saturating_sub(lagging) };
            common.holds.push((publisher, length + excess));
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

    pub(super) fn queue(&mut self, line: &[u8]) {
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
}
