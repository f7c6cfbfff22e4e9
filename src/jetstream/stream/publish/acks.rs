//! What a publisher hears.

use midge_storage::StreamSeq;
use serde::Serialize;

use crate::jetstream::api::ApiError;
use crate::jetstream::stream::error::StreamError;

/// An acknowledgement is written in place, after the part that never changes.
pub struct Acks {
    text: Vec<u8>,
    prefix_len: usize,
}

impl Acks {
    pub fn new(stream: &str, domain: &str) -> Self {
        let quoted = serde_json::Value::from;
        let text = match domain {
            "" => format!(r#"{{"stream":{},"seq":"#, quoted(stream)),
            _ => format!(r#"{{"stream":{},"domain":{},"seq":"#, quoted(stream), quoted(domain)),
        };
        Self { prefix_len: text.len(), text: text.into() }
    }

    #[inline]
    pub fn stored(&mut self, seq: StreamSeq) -> &[u8] {
        self.ending_in(seq, b"}")
    }

    pub fn counted(&mut self, seq: StreamSeq, value: &[u8]) -> &[u8] {
        self.ending_in(seq, br#","val":""#);
        self.text.extend_from_slice(value);
        self.text.extend_from_slice(br#""}"#);
        &self.text
    }

    pub fn duplicate(&mut self, seq: StreamSeq) -> &[u8] {
        self.ending_in(seq, br#","duplicate": true}"#)
    }

    /// For the end of a batch of `count` messages.
    pub fn batch(&self, last: StreamSeq, id: &[u8], count: u64, is_duplicate: bool) -> Vec<u8> {
        let duplicate = if is_duplicate { r#","duplicate": true"# } else { "" };
        let id = serde_json::Value::from(String::from_utf8_lossy(id));
        let end = format!(r#"{last}{duplicate},"batch":{id},"count":{count}}}"#);
        [&self.text[..self.prefix_len], end.as_bytes()].concat()
    }

    #[inline(always)]
    fn ending_in(&mut self, seq: StreamSeq, end: &[u8]) -> &[u8] {
        self.text.truncate(self.prefix_len);
        self.text.extend_from_slice(itoa::Buffer::new().format(seq.0).as_bytes());
        self.text.extend_from_slice(end);
        &self.text
    }
}

pub fn refusal(stream: &str, error: StreamError) -> Vec<u8> {
    #[derive(Serialize)]
    struct Refusal<'a> {
        error: ApiError,
        stream: &'a str,
        seq: u64,
    }
    serde_json::to_vec(&Refusal { error: error.into(), stream, seq: 0 }).expect("it is plain data")
}
