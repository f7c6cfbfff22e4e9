//! JSON as nats-server reads and writes it.

mod error;
mod node;
mod reader;
#[cfg(test)]
mod tests;

use std::time::Duration;

use midge_storage::Time;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::node::Node;
use self::reader::Reader;
use super::ApiError;

const YEAR_ZERO: jiff::Timestamp = jiff::Timestamp::constant(-62_167_219_200, 0);

/// Reads a request. As in Go, a name matches in any case, the last of two wins, and `null` leaves a
/// field at its default. If `is_strict`, an unknown field is an error.
///
/// `T` must not flatten a field, which would hide its names from this.
pub fn decode<T: DeserializeOwned>(body: &[u8], is_strict: bool) -> Result<T, ApiError> {
    Ok(T::deserialize(Reader { node: &Node::parse(body)?, is_strict })?)
}

/// Reads a request that has one more field, `name`, beside those of `T`.
pub fn decode_beside<T: DeserializeOwned, U: DeserializeOwned + Default>(
    body: &[u8],
    is_strict: bool,
    name: &'static str,
) -> Result<(T, U), ApiError> {
    let mut node = Node::parse(body)?;
    let extra = node.take(name).map(|node| U::deserialize(Reader { node: &node, is_strict }));
    let extra = extra.transpose().map_err(|error| error.within(name))?.unwrap_or_default();
    Ok((T::deserialize(Reader { node: &node, is_strict })?, extra))
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A duration on the wire, where it can be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanos(pub i64);

impl Nanos {
    pub fn positive(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_nanos(self.0 as u64))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

/// A time on the wire, in RFC 3339. The default is Go's zero, in the year 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub jiff::Timestamp);

impl Default for Moment {
    fn default() -> Self {
        Self(jiff::Timestamp::constant(-62_135_596_800, 0))
    }
}

impl Moment {
    /// The nearest that storage can name.
    pub fn time(self) -> Time {
        Time(self.0.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl From<Time> for Moment {
    fn from(time: Time) -> Self {
        Self(jiff::Timestamp::from_nanosecond(time.0.into()).expect("64 bits span 600 years"))
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        // jiff reads more than RFC 3339, and years that a client could not read back.
        let is_plain = text.get(10..11) == Some("T") && text.get(16..17) == Some(":");
        let time = text.parse().ok().filter(|time| is_plain && *time >= YEAR_ZERO);
        time.map(Self).ok_or_else(|| serde::de::Error::custom("a time must be in RFC 3339"))
    }
}
