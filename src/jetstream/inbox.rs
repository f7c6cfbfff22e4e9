//! What has come for a shard's JetStream since its last turn.

use bytes::Bytes;

use super::{Inlet, Memo, Signal};
use crate::auth::exchange::Peer;
use crate::protocol::Message;

/// Room beyond this is given back once it has been used.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// Small messages lie end to end, so that taking one allocates nothing.
#[derive(Default)]
pub struct Inbox {
    envelopes: Vec<Envelope>,
    bytes: Vec<u8>,
    /// From other servers.
    pub frames: Vec<Bytes>,
    pub memos: Vec<Memo>,
    pub signals: Vec<(Inlet, Signal)>,
}

struct Envelope {
    to: Inlet,
    from: Peer,
    subject_len: u32,
    shown_len: u32,
    reply_len: u32,
    headers_len: u32,
    body_len: u32,
    shared_body: Option<Box<Bytes>>,
}

impl Inbox {
    #[inline]
    pub fn add(&mut self, to: Inlet, from: Peer, message: &Message) {
        if to.stream == Inlet::CLUSTER {
            return self.add_frame(message);
        }
        let shared_body = message.shared_body().map(Box::new);
        let body = if shared_body.is_some() { &[] } else { message.body };
        for field in [message.subject, message.shown, message.reply, body] {
            if !field.is_empty() {
                self.bytes.extend_from_slice(field);
            }
        }
        self.envelopes.push(Envelope {
            to,
            from,
            subject_len: message.subject.len() as u32,
            shown_len: message.shown.len() as u32,
            reply_len: message.reply.len() as u32,
            headers_len: message.headers_len as u32,
            body_len: body.len() as u32,
            shared_body,
        });
    }

    #[inline(never)]
    fn add_frame(&mut self, message: &Message) {
        let copy = || Bytes::copy_from_slice(message.body);
        self.frames.push(message.shared_body().unwrap_or_else(copy));
    }

    /// In the order that they came, each with its publisher.
    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = (Inlet, Peer, Message<'_>)> {
        let mut bytes = &self.bytes[..];
        self.envelopes.iter().map(move |envelope| {
            let mut take = |length: u32| {
                bytes.split_off(..length as usize).expect("envelopes describe their bytes")
            };
            let (subject, shown) = (take(envelope.subject_len), take(envelope.shown_len));
            let (reply, copied) = (take(envelope.reply_len), take(envelope.body_len));
            let owner = envelope.shared_body.as_deref();
            let body = owner.map_or(copied, |body| body);
            let headers_len = envelope.headers_len as usize;
            let message = Message { subject, shown, reply, body, headers_len, owner };
            (envelope.to, envelope.from, message)
        })
    }

    pub fn clear_messages(&mut self) {
        self.envelopes.clear();
        self.envelopes.shrink_to(KEPT_BYTES_MAX / size_of::<Envelope>());
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES_MAX);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.envelopes.is_empty()
            && self.frames.is_empty()
            && self.memos.is_empty()
            && self.signals.is_empty()
    }
}
