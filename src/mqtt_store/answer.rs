//! Reads what JetStream sends: answers to calls, and deliveries.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::auth::exchange::Letter;
use crate::protocol::{Message, headers};
use crate::subject::{bare, tokens};

pub const TEMPORARILY_UNAVAILABLE: u16 = 10008;
pub const NO_CONSUMER: u16 = 10014;
pub const NO_MESSAGE: u16 = 10037;
pub const NAME_IN_USE: u16 = 10058;
pub const NO_STREAM: u16 = 10059;
pub const TTL_DISABLED: u16 = 10166;
/// The second is nats-server's for a replicated stream.
const WRONG_SEQUENCE: [u16; 2] = [10071, 10164];

pub type Outcome = Result<Answer, Failure>;

/// As much of any answer as we go by.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub error: Option<Refusal>,
    /// These three are a publish's.
    pub seq: u64,
    pub duplicate: bool,
    pub domain: String,
    /// `None` if a get found none.
    pub message: Option<Stored>,
    #[serde(skip)]
    pub batch: Vec<Stored>,
    /// A stream's or a consumer's.
    pub config: Value,
    pub state: StreamState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub last_seq: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub err_code: u16,
    pub description: String,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// It has had no effect.
    Refused(Refusal),
    /// It may have had its effect, or have it yet.
    Unanswered,
}

impl Failure {
    pub fn is(&self, code: u16) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.err_code == code)
    }

    /// Whether a write found another message on its subject than it expected.
    pub fn is_conflict(&self) -> bool {
        WRONG_SEQUENCE.iter().any(|&code| self.is(code))
    }

    /// Whether the same call might work in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unanswered) || self.is(TEMPORARILY_UNAVAILABLE) || self.is(NO_STREAM)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused(it) => write!(out, "{} ({})", it.description.escape_debug(), it.err_code),
            Self::Unanswered => out.write_str("JetStream did not answer"),
        }
    }
}

/// A message of one of the streams.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Shown")]
pub struct Stored {
    pub seq: u64,
    pub subject: Vec<u8>,
    /// The headers, then the payload.
    pub body: Vec<u8>,
    pub headers_len: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown {
    seq: u64,
    subject: String,
    #[serde(deserialize_with = "base64")]
    hdrs: Vec<u8>,
    #[serde(deserialize_with = "base64")]
    data: Vec<u8>,
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl From<Shown> for Stored {
    fn from(Shown { seq, subject, hdrs: mut body, data }: Shown) -> Self {
        let headers_len = body.len();
        body.extend(data);
        Self { seq, subject: subject.into(), body, headers_len }
    }
}

impl Stored {
    /// One of a direct get's messages. JetStream's headers follow the message's own.
    pub fn from_batch(letter: Letter) -> Option<Self> {
        let message = letter.message();
        let last =
            |name: &[u8]| Some(headers::fields(&message).filter(|it| it.0 == name).last()?.1);
        let (seq, subject) = (number(last(b"Nats-Sequence")?)?, last(b"Nats-Subject")?.into());
        Some(Self { seq, subject, body: letter.body, headers_len: letter.headers_len })
    }

    /// Under the subject that it was published to, which follows the stream's `prefix`.
    pub fn published(&self, prefix: &str) -> Message<'_> {
        let subject = self.subject.strip_prefix(prefix.as_bytes()).unwrap_or(&self.subject);
        Message { subject, body: &self.body, headers_len: self.headers_len, ..Message::default() }
    }

    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let mut fields = headers::fields(&self.published(""));
        fields.find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value)
    }

    /// An empty message stands for none: it has replaced the last on its subject, and soon goes too.
    pub fn payload(&self) -> &[u8] {
        &self.body[self.headers_len..]
    }

    /// About the memory that it takes.
    pub fn weight(&self) -> usize {
        self.subject.len() + self.body.len() + 256
    }
}

/// A consumer's delivery.
pub struct Pushed {
    pub stored: Stored,
    pub consumer_seq: u64,
    /// It is 1 the first time.
    pub count: u64,
    pub ack: Vec<u8>,
}

impl Pushed {
    /// `None` for what no consumer delivers. No client may use the reply subjects that count here.
    pub fn read(letter: Letter) -> Option<Self> {
        let fields = bare(&letter.reply).strip_prefix(b"$JS.ACK.")?;
        // The longer form starts with a domain and an account.
        let names = if tokens(fields).count() > 7 { 4 } else { 2 };
        let field = |place: usize| number(tokens(fields).nth(names + place)?);
        let (count, seq, consumer_seq) = (field(0)?, field(1)?, field(2)?);
        let Letter { shown: subject, reply: ack, body, headers_len, .. } = letter;
        Some(Self { stored: Stored { seq, subject, body, headers_len }, consumer_seq, count, ack })
    }
}

/// The code in a message that is only a status.
pub fn status(letter: &Letter) -> Option<u64> {
    number(letter.body[..letter.headers_len].strip_prefix(b"NATS/1.0 ")?.get(..3)?)
}

pub fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
