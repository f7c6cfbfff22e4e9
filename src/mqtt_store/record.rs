//! A session as it is stored. docs/mqtt-sessions.md describes the form, which later releases must read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::answer::Stored;
use crate::mqtt::Qos;
use crate::mqtt::exchange::Subscription;

/// Raised only by a change that an earlier release would misread.
pub const VERSION: u32 = 1;
/// A connected session writes its record this often, so that one whose server has died runs out.
pub const RENEWAL: Duration = Duration::from_secs(10 * 60);
/// How long its record and its consumer last without that, beyond its expiry.
pub const LEASE: Duration = Duration::from_secs(30 * 60);

/// How long a session outlasts its connection, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry(pub u32);

impl Expiry {
    pub fn is_at_once(self) -> bool {
        self.0 == 0
    }

    /// `None` for never.
    pub fn duration(self) -> Option<Duration> {
        (self.0 != u32::MAX).then(|| Duration::from_secs(self.0.into()))
    }

    /// How long what belongs to the session must be kept from now. The slack lets one that is
    /// resumed at the last moment find all of it.
    pub fn keeping(self, is_connected: bool) -> Option<Duration> {
        self.duration().map(|it| it + if is_connected { LEASE } else { Duration::from_secs(5) })
    }

    /// The same, as a `Nats-TTL`.
    pub fn ttl(self, is_connected: bool) -> Option<String> {
        self.keeping(is_connected).map(|it| it.as_secs().to_string())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub version: u32,
    pub client_id: String,
    pub user: String,
    /// New with each clean start. It names the consumer, and the session's other subjects.
    pub session: String,
    /// New with each connection.
    pub holder: String,
    pub server: String,
    /// In milliseconds since 1970.
    pub written: i64,
    pub connected: bool,
    pub expiry: Expiry,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Interest>,
    /// Filters that have ended, but whose messages are kept while any is in flight.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub draining: Vec<String>,
    /// Each message up to this one is in flight, or done with.
    pub cursor: u64,
    /// Packet ids go on from here. Some clients mistake one that comes again soon after a reconnect.
    pub last_id: u16,
    /// In the order that they were sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_flight: Vec<Flight>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interest {
    #[serde(flatten)]
    pub subscription: Subscription,
    /// Messages up to this one are from before it, and were kept for others.
    pub since: u64,
}

/// A delivery that its client has not finished acknowledging.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flight {
    pub id: u16,
    pub qos: Qos,
    /// In the stream of retained messages if `replayed`.
    pub seq: u64,
    #[serde(default, skip_serializing_if = "is_false")]
    pub replayed: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub retain: bool,
    /// Its PUBREC has come, so only its PUBREL may be sent again.
    #[serde(default, skip_serializing_if = "is_false")]
    pub released: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identifiers: Vec<u32>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// What is on a session's subject.
pub enum Found {
    Nothing,
    Record(Box<Record>),
    /// Damaged, or of a later version.
    Unreadable,
}

impl Record {
    pub fn read(stored: Option<&Stored>) -> Found {
        let Some(payload) = stored.map(Stored::payload).filter(|it| !it.is_empty()) else {
            return Found::Nothing;
        };
        match serde_json::from_slice::<Box<Self>>(payload) {
            Ok(record) if record.version == VERSION && record.is_sound() => Found::Record(record),
            _ => Found::Unreadable,
        }
    }

    /// The session's name goes into subjects.
    fn is_sound(&self) -> bool {
        (1..=64).contains(&self.session.len())
            && self.session.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && self.in_flight.iter().all(|it| it.id != 0 && it.qos != Qos::AtMostOnce)
    }

    /// `server` is the asker, which started at `started`: a connection of its last run ended by then.
    pub fn has_expired(&self, time: i64, server: &str, started: i64) -> bool {
        let Some(expiry) = self.expiry.duration() else { return false };
        let left = match self.connected {
            false => self.written,
            true if self.server == server && self.written < started => started,
            true => time,
        };
        expiry.is_zero() || time.saturating_sub(left) >= expiry.as_millis() as i64
    }
}
