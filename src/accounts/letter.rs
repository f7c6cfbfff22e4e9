//! A message in an account, for when it must outlast the buffer that it came in.

use super::AccountId;
use crate::protocol::Message;

/// A message that owns its bytes.
#[derive(Clone, Debug)]
pub struct Letter {
    pub account: AccountId,
    pub subject: Vec<u8>,
    pub shown: Vec<u8>,
    pub reply: Vec<u8>,
    /// The headers, then the payload.
    pub body: Vec<u8>,
    pub headers_len: usize,
}

impl Letter {
    /// With no headers, and no reply subject.
    pub fn plain(account: AccountId, subject: impl Into<Vec<u8>>, body: Vec<u8>) -> Self {
        let (subject, shown, reply) = (subject.into(), Vec::new(), Vec::new());
        Self { account, subject, shown, reply, body, headers_len: 0 }
    }

    pub fn new(account: AccountId, message: &Message) -> Self {
        let Message { subject, shown, reply, body, headers_len, .. } = *message;
        Self {
            account,
            subject: subject.into(),
            shown: shown.into(),
            reply: reply.into(),
            body: body.into(),
            headers_len,
        }
    }

    pub fn message(&self) -> Message<'_> {
        let Self { subject, shown, reply, body, headers_len, .. } = self;
        Message { subject, shown, reply, body, headers_len: *headers_len, owner: None }
    }
}
