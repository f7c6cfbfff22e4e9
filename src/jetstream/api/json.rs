//! JSON as nats-server reads and writes it.

use std::time::Duration;

use midge_storage::Time;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::ApiError;

/// Reads a request. As in Go, a name matches in any case and `null` leaves a field at its default.
/// If `is_strict`, an unknown field is an error.
pub fn decode<T: DeserializeOwned>(body: &[u8], is_strict: bool) -> Result<T, ApiError> {
    // SEAM
    serde_json::from_slice(body).map_err(|_| ApiError::fixed(400, 10025, "invalid JSON"))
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
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}
