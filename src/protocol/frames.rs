//! Several messages' frames in a row, for subscribers whose frames differ only in the sid.

use std::mem;

use bytes::Bytes;

use super::Message;

#[derive(Default)]
pub struct Frames {
    /// The frames with empty sids, and where in them each sid belongs.
    bare: Vec<u8>,
    gaps: Vec<usize>,
    /// The last result of [`Frames::with_sid`], which the next subscriber can often use as it is.
    whole: Vec<u8>,
    sid: Vec<u8>,
}

impl Frames {
    /// Their length without sids.
    #[inline]
    pub fn len(&self) -> usize {
        self.bare.len()
    }

    pub fn count(&self) -> usize {
        self.gaps.len()
    }

    #[inline]
    pub fn push(&mut self, message: &Message) {
        let start = self.bare.len();
        self.bare.resize(start + message.frame_len_max(b""), 0);
        let length = message.write_frame(b"", &mut self.bare[start..]);
        self.bare.truncate(start + length);
        self.gaps.push(start + message.sid_offset());
        self.whole.clear();
    }

    pub fn with_sid(&mut self, sid: &[u8]) -> &[u8] {
        if self.whole.is_empty() || self.sid != sid {
            self.whole.clear();
            let mut copied = 0;
            for &gap in &self.gaps {
                self.whole.extend_from_slice(&self.bare[copied..gap]);
                self.whole.extend_from_slice(sid);
                copied = gap;
            }
            self.whole.extend_from_slice(&self.bare[copied..]);
            sid.clone_into(&mut self.sid);
        }
        &self.whole
    }

    /// The same, for many subscribers to hold without a copy each.
    pub fn shared_with_sid(&mut self, sid: &[u8]) -> Bytes {
        self.with_sid(sid);
        let room = Vec::with_capacity(self.whole.len());
        mem::replace(&mut self.whole, room).into()
    }

    pub fn clear(&mut self) {
        self.bare.clear();
        self.gaps.clear();
        self.whole.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sid_gets_its_own_frames() {
        let mut frames = Frames::default();
        frames.push(&Message { subject: b"a", body: b"x", ..Message::default() });
        assert_eq!(frames.with_sid(b"1"), b"MSG a 1 1\r\nx\r\n");
        frames.push(&Message {
            subject: b"bb",
            reply: b"r",
            body: b"Hy",
            headers_len: 1,
            ..Message::default()
        });
        for sid in ["1", "1", "234"] {
            let expected = format!("MSG a {sid} 1\r\nx\r\nHMSG bb {sid} r 1 2\r\nHy\r\n");
            assert_eq!(frames.with_sid(sid.as_bytes()), expected.as_bytes());
            assert_eq!(frames.shared_with_sid(sid.as_bytes()), expected.as_bytes());
        }
    }
}
