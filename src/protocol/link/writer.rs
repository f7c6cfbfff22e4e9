//! Spells messages and interest in each dialect.

use memchr::memchr2;

use super::{Dialect, Frame, InterestLine, ack_tokens};
use crate::protocol::message::Cursor;

/// The verb, the marks and spaces between fields, two sizes and CRLF.
const OVERHEAD_MAX: usize = 5 + 10 + 2 * 10 + 2;

impl Frame<'_> {
    /// Room enough for [`Frame::write_head`].
    #[inline]
    pub fn head_len_max(&self) -> usize {
        let Self { origin, account, queues, message } = self;
        let subjects = message.subject.len() + message.reply.len() + message.shown.len();
        OVERHEAD_MAX + origin.len() + account.len() + queues.len() + subjects
    }

    /// Writes the control line, and returns its length.
    ///
    /// `None` if a field holds what a peer would take for its end. A client may put a carriage
    /// return in a subject, and must not break a link with it.
    #[inline(always)]
    pub fn write_head(&self, dialect: Dialect, room: &mut [u8]) -> Option<usize> {
        let Self { origin, account, message, .. } = self;
        let queues = self.queues.trim_ascii();
        let has_origin = !origin.is_empty() && dialect.is_route();
        let mut out = Cursor { room, at: 0 };
        out.array(match dialect {
            _ if has_origin => b"LMSG ",
            _ if message.headers_len != 0 => b"HMSG ",
            Dialect::Leaf => b"LMSG ",
            _ => b"RMSG ",
        });
        if has_origin {
            out.word(origin);
        }
        if dialect.names_account() {
            out.word(account);
        }
        out.word(message.subject);
        if !queues.is_empty() {
            out.array(if message.reply.is_empty() { b"| " } else { b"+ " });
        }
        if !message.reply.is_empty() {
            out.bytes(message.reply);
            if !message.shown.is_empty() && ack_tokens(message.reply).is_some() {
                out.array(b"@");
                out.bytes(message.shown);
            }
            out.array(b" ");
        }
        if !queues.is_empty() {
            out.word(queues);
        }
        if has_origin || message.headers_len != 0 {
            out.number(message.headers_len);
            out.array(b" ");
        }
        out.number(message.body.len());
        out.array(b"\r\n");
        (memchr2(b'\r', b'\t', &out.room[..out.at]) == Some(out.at - 2)).then_some(out.at)
    }

    /// The same, for the whole frame, which takes the body's length and two bytes more.
    #[inline(always)]
    pub fn write(&self, dialect: Dialect, room: &mut [u8]) -> Option<usize> {
        let at = self.write_head(dialect, room)?;
        let mut out = Cursor { room, at };
        out.bytes(self.message.body);
        out.array(b"\r\n");
        Some(out.at)
    }
}

impl InterestLine<'_> {
    /// Room enough for [`InterestLine::write`].
    pub fn len_max(&self) -> usize {
        let Self { origin, account, pattern, queue, .. } = self;
        OVERHEAD_MAX + origin.len() + account.len() + pattern.len() + queue.map_or(0, <[u8]>::len)
    }

    /// Returns its length.
    pub fn write(&self, dialect: Dialect, room: &mut [u8]) -> usize {
        /// Peers read nine digits.
        const WEIGHT_MAX: u32 = 999_999_999;
        let is_wanted = self.weight > 0;
        let has_origin = !self.origin.is_empty() && dialect.is_route();
        let mut out = Cursor { room, at: 0 };
        out.array(if has_origin || dialect == Dialect::Leaf { b"LS" } else { b"RS" });
        out.array(if is_wanted { b"+ " } else { b"- " });
        if has_origin && (is_wanted || dialect.names_origin_in_withdrawal()) {
            out.word(self.origin);
        }
        if dialect.names_account() {
            out.word(self.account);
        }
        out.bytes(self.pattern);
        if let Some(queue) = self.queue {
            out.array(b" ");
            out.bytes(queue);
            if is_wanted {
                out.array(b" ");
                out.number(self.weight.min(WEIGHT_MAX) as usize);
            }
        }
        out.array(b"\r\n");
        out.at
    }
}
