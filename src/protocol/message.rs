//! A message on its way through the server, and its MSG or HMSG frame.

use bytes::Bytes;

/// From this size on, recipients share one copy of a body.
pub const SHARED_BODY_MIN: usize = 32 * 1024;
/// `HMSG `, three spaces, two sizes and CRLF.
const HEAD_OVERHEAD_MAX: usize = 5 + 4 + 2 * 10 + 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub subject: &'a [u8],
    /// What subscribers see in place of the subject that it is routed by, unless this is empty. A
    /// consumer sends a stored message to an inbox in this way.
    pub shown: &'a [u8],
    /// Empty if there is none.
    pub reply: &'a [u8],
    /// The headers, then the payload.
    pub body: &'a [u8],
    pub headers_len: usize,
    /// A buffer that contains `body`, if one can be kept without copying.
    pub owner: Option<&'a Bytes>,
}

impl<'a> Message<'a> {
    /// The subject in its frame.
    #[inline(always)]
    pub fn subject_shown(&self) -> &'a [u8] {
        if self.shown.is_empty() { self.subject } else { self.shown }
    }

    /// The same message, for a client that knows nothing of headers. It is not shared, as that
    /// would keep the headers alive uncounted.
    #[inline]
    pub fn without_headers(&self) -> Self {
        Self { body: &self.body[self.headers_len..], headers_len: 0, owner: None, ..*self }
    }

    pub fn shared_body(&self) -> Option<Bytes> {
        let owner = self.owner.filter(|_| self.body.len() >= SHARED_BODY_MIN)?;
        Some(owner.slice_ref(self.body))
    }

    /// What a trace shows of the body, if anything.
    pub fn traced(&self, headers_only: bool, limit: Option<usize>) -> Option<Vec<u8>> {
        let shown = if headers_only { &self.body[..self.headers_len] } else { self.body };
        (!headers_only || !shown.is_empty()).then(|| match limit {
            Some(limit) if limit < shown.len() => [&shown[..limit], b"..."].concat(),
            _ => shown.into(),
        })
    }

    /// Room enough for [`Message::write_head`].
    #[inline]
    pub fn head_len_max(&self, sid: &[u8]) -> usize {
        HEAD_OVERHEAD_MAX + self.subject_shown().len() + sid.len() + self.reply.len()
    }

    /// Room enough for [`Message::write_frame`].
    #[inline]
    pub fn frame_len_max(&self, sid: &[u8]) -> usize {
        self.head_len_max(sid) + self.body.len() + 2
    }

    /// Where in its frame the sid starts.
    #[inline]
    pub(super) fn sid_offset(&self) -> usize {
        let verb = if self.headers_len == 0 { "MSG " } else { "HMSG " };
        verb.len() + self.subject_shown().len() + 1
    }

    /// Writes the control line, and returns its length.
    #[inline(always)]
    pub fn write_head(&self, sid: &[u8], room: &mut [u8]) -> usize {
        let mut out = Cursor { room, at: 0 };
        if self.headers_len == 0 {
            out.array(b"MSG ");
        } else {
            out.array(b"HMSG ");
        }
        out.word(self.subject_shown());
        out.word(sid);
        if !self.reply.is_empty() {
            out.word(self.reply);
        }
        if self.headers_len != 0 {
            out.number(self.headers_len);
            out.array(b" ");
        }
        out.number(self.body.len());
        out.array(b"\r\n");
        out.at
    }

    /// Writes the whole frame, and returns its length.
    #[inline(always)]
    pub fn write_frame(&self, sid: &[u8], room: &mut [u8]) -> usize {
        let at = self.write_head(sid, room);
        let mut out = Cursor { room, at };
        out.bytes(self.body);
        out.array(b"\r\n");
        out.at
    }
}

/// A small message's frame, made once for many subscribers. Only the sid is left to fill in.
pub struct Stencil<'a> {
    before: &'a [u8],
    after: &'a [u8],
    pub has_headers: bool,
    pub body_len: usize,
}

impl<'a> Stencil<'a> {
    /// `None` if the frame does not fit in `room`.
    #[inline]
    pub fn new(message: &Message, room: &'a mut [u8]) -> Option<Self> {
        let room = room.get_mut(..message.frame_len_max(b""))?;
        let (length, has_headers) = (message.write_frame(b"", room), message.headers_len != 0);
        let (before, after) = room[..length].split_at(message.sid_offset());
        Some(Self { before, after, has_headers, body_len: message.body.len() })
    }

    #[inline(always)]
    pub fn frame_len(&self, sid: &[u8]) -> usize {
        self.before.len() + sid.len() + self.after.len()
    }

    #[inline(always)]
    pub fn write_frame(&self, sid: &[u8], room: &mut [u8]) {
        let mut out = Cursor { room, at: 0 };
        out.bytes(self.before);
        out.bytes(sid);
        out.room[out.at..].copy_from_slice(self.after);
    }
}

pub(super) struct Cursor<'a> {
    pub room: &'a mut [u8],
    pub at: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    pub fn array<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.room[self.at..][..N].copy_from_slice(bytes);
        self.at += N;
    }

    /// Most fields are so short that calling `memcpy` costs more than the copy.
    #[inline(always)]
    pub fn bytes(&mut self, from: &[u8]) {
        let to = &mut self.room[self.at..][..from.len()];
        match from.len() {
            0 => {}
            1 => to[0] = from[0],
            2..4 => copy_both_ends::<2>(from, to),
            4..8 => copy_both_ends::<4>(from, to),
            8..16 => copy_both_ends::<8>(from, to),
            16..=32 => copy_both_ends::<16>(from, to),
            _ => to.copy_from_slice(from),
        }
        self.at += from.len();
    }

    #[inline(always)]
    pub fn word(&mut self, bytes: &[u8]) {
        self.bytes(bytes);
        self.array(b" ");
    }

    #[inline(always)]
    pub fn number(&mut self, number: usize) {
        let digit = |value: usize| b'0' + (value % 10) as u8;
        match number {
            0..10 => self.array(&[digit(number)]),
            10..100 => self.array(&[digit(number / 10), digit(number)]),
            100..1000 => self.array(&[digit(number / 100), digit(number / 10), digit(number)]),
            _ => self.bytes(itoa::Buffer::new().format(number).as_bytes()),
        }
    }
}

/// Copies `N` to `2 * N` bytes in two moves that may overlap.
#[inline(always)]
fn copy_both_ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..][..N]);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(message: Message) -> String {
        let mut room = vec![0; message.frame_len_max(b"9")];
        let length = message.write_frame(b"9", &mut room);
        let mut scratch = room.clone();
        let stencil = Stencil::new(&message, &mut scratch).unwrap();
        let mut stencilled = vec![0; stencil.frame_len(b"9")];
        stencil.write_frame(b"9", &mut stencilled);
        assert_eq!(stencilled, room[..length]);
        String::from_utf8(stencilled).unwrap()
    }

    #[test]
    fn frames_of_every_length_are_exact() {
        let text: String = ('a'..='z').cycle().take(1100).collect();
        for length in 1..text.len() {
            let field = &text[..length];
            let bytes = field.as_bytes();
            let message =
                Message { subject: bytes, reply: bytes, body: bytes, ..Message::default() };
            assert_eq!(frame(message), format!("MSG {field} 9 {field} {length}\r\n{field}\r\n"));
        }
    }

    #[test]
    fn headers_are_announced_or_stripped() {
        let message =
            Message { subject: b"a", body: b"HHHpp", headers_len: 3, ..Message::default() };
        assert_eq!(frame(message), "HMSG a 9 3 5\r\nHHHpp\r\n");
        assert_eq!(frame(message.without_headers()), "MSG a 9 2\r\npp\r\n");
    }
}
