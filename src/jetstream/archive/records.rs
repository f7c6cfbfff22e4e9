//! Reads `NATSARC1`, the form of backups from nats-server 2.15 on.
//!
//! After the magic come records: the length of a name, a time, a sequence, the lengths of headers
//! and of a payload, and then those three. The first is the stream's state, the next are as many
//! consumers as that counts, and the rest are messages, named by their subjects. An empty one ends it.

use midge_storage::{Stored, StreamSeq, Time};
use serde::Deserialize;

use super::Item;
use super::cursor::Cursor;
use super::files::DOCUMENT_MAX;
use super::flaw::{Flaw, require, within};
use crate::jetstream::api::Moment;
use crate::jetstream::consumer::Portable;

pub const MAGIC: &[u8] = b"NATSARC1";
pub const STATE: &str = "state.json";
pub const CONSUMERS: &str = "consumers/";
/// Its JSON is read in one piece. That holds about four million pending acks.
pub const CONSUMER_MAX: usize = 256 << 20;
const NAME_MAX: usize = u16::MAX as usize;

/// What comes next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Records {
    #[default]
    State,
    Consumers(u64),
    Messages,
    Nothing,
}

#[derive(Deserialize)]
struct State {
    last_seq: u64,
    #[serde(default)]
    last_ts: Moment,
    #[serde(default)]
    consumer_count: u64,
}

impl Records {
    pub fn has_ended(self) -> bool {
        self == Self::Nothing
    }

    pub fn read<'a>(
        &mut self,
        input: &mut Cursor<'a>,
        body_max: usize,
    ) -> Result<Option<Item<'a>>, Flaw> {
        require(!self.has_ended() || input.0.is_empty(), "more follows its end")?;
        let name_len = within("a name", input.number()?, NAME_MAX)?;
        let (time, seq) = (Time(input.signed()?), StreamSeq(input.number()?));
        let (headers_len, payload_len) = (input.number()?, input.number()?);
        let (what, limit) = match self {
            Self::Messages => ("a message", body_max),
            Self::Consumers(_) => ("a consumer's state", CONSUMER_MAX),
            _ => ("a state", DOCUMENT_MAX),
        };
        let body_len = within(what, headers_len.saturating_add(payload_len), limit)?;
        let (name, body) = (input.take(name_len)?, input.take(body_len)?);

        let consumers = |left| if left == 0 { Self::Messages } else { Self::Consumers(left) };
        match *self {
            Self::State => {
                require(name == STATE.as_bytes(), "it does not start with the stream's state")?;
                let state: State =
                    serde_json::from_slice(body).map_err(|why| Flaw::in_entry(STATE, why))?;
                *self = consumers(state.consumer_count);
                let time = (state.last_ts != Moment::default()).then(|| state.last_ts.time());
                Ok(Some(Item::Reached(StreamSeq(state.last_seq), time)))
            }
            Self::Consumers(left) => {
                let name = String::from_utf8_lossy(name);
                let name = name.strip_prefix(CONSUMERS).filter(|_| seq.0 == 0);
                let name = name.ok_or(Flaw::Malformed("it has fewer consumers than it says"))?;
                let consumer =
                    Portable::decode(name, body).map_err(|why| Flaw::Consumer(name.into(), why))?;
                *self = consumers(left - 1);
                Ok(Some(Item::Consumer(consumer.into())))
            }
            _ if seq.0 == 0 => {
                require(name.is_empty() && body.is_empty(), "a message has no sequence")?;
                *self = Self::Nothing;
                Ok(None)
            }
            _ => {
                let (subject, headers_len) = (name, headers_len as usize);
                let stored = Stored { seq, time, subject, body, headers_len, deadline: None };
                Ok(Some(Item::Message(stored)))
            }
        }
    }
}
