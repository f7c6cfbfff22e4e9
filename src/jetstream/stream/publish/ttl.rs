//! The `Nats-TTL` header, by which a message says how long it is to be kept.

use std::time::Duration;

use midge_storage::Time;

use crate::jetstream::stream::error::StreamError;
use crate::protocol::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    Seconds(u64),
    /// It outlives the stream's `max_age` too.
    Never,
}

impl Ttl {
    /// Takes `never`, a number of seconds, or a duration, of which only whole seconds count.
    #[inline]
    pub fn parse(value: &[u8]) -> Result<Option<Self>, StreamError> {
        if value.is_empty() {
            return Ok(None);
        }
        if value.eq_ignore_ascii_case(b"never") {
            return Ok(Some(Self::Never));
        }
        let seconds = str::from_utf8(value).ok().and_then(seconds).filter(|seconds| *seconds > 0);
        Ok(Some(Self::Seconds(seconds.ok_or(StreamError::TtlInvalid)? as u64)))
    }

    /// For a message that is stored at `time`.
    pub fn deadline(self, time: Time) -> Time {
        match self {
            // However long it is, `max_age` still applies.
            Self::Seconds(it) => time.after(Duration::from_secs(it)).min(Time(Time::NEVER.0 - 1)),
            Self::Never => Time::NEVER,
        }
    }
}

fn seconds(text: &str) -> Option<i64> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().ok()
    } else {
        parse_duration(text).ok()?.as_secs().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_is_whole_seconds_away_and_only_never_is_never() {
        for (value, deadline) in [
            ("2", 2_000_000_007),
            ("2999ms", 2_000_000_007),
            ("1m1.5s", 61_000_000_007),
            ("9223372036854775807", i64::MAX - 1),
            ("NeVeR", i64::MAX),
        ] {
            let ttl = Ttl::parse(value.as_bytes()).ok().flatten().expect(value);
            assert_eq!(ttl.deadline(Time(7)), Time(deadline), "{value}");
        }
    }
}
