//! The entries of a stream's log.
//!
//! Applying one cannot fail, and depends on nothing but the entries before it. Whatever could be
//! refused was decided before it was proposed.

mod codec;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{StreamSeq, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// A stream's first entry, and any later change of its configuration.
    Describe {
        /// Its owner's own business.
        description: &'a [u8],
        limits: Limits,
        /// Where a new stream starts. A later entry repeats it, to no effect.
        first_seq: StreamSeq,
    },
    Append(Append<'a>),
    /// Those that are gone already are passed over.
    Remove(std::borrow::Cow<'a, [RangeInclusive<StreamSeq>]>),
    /// Removes a message, and every copy of its bytes on the disk, before it is settled.
    Erase(StreamSeq),
    /// Removes what matches `filter`, which is a pattern, before `below`, but for the last `keep`.
    Purge {
        filter: &'a [u8],
        below: StreamSeq,
        keep: u64,
    },
    /// Removes the messages that are `max_age` old or due at this time, and forgets old ids.
    Expire(Time),
    /// The last entry. The stream's annexes go with it.
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Append<'a> {
    /// Above all before it. Any between are skipped.
    pub seq: StreamSeq,
    /// No earlier than the one before it.
    pub time: Time,
    pub subject: &'a [u8],
    /// The headers, then the payload.
    pub body: &'a [u8],
    pub headers_len: usize,
    /// Remembered for the duplicate window, even once the message is gone. Empty if there is none.
    pub id: &'a [u8],
    pub rollup: Rollup,
    /// When it goes, unless `max_age` comes first. Neither removes it if this is [`Time::NEVER`].
    pub deadline: Option<Time>,
    /// It spends its sequence and its id, and is not kept: nobody is interested in it.
    pub is_unwanted: bool,
}

impl Append<'_> {
    /// Spends the sequences up to `seq`, and stores nothing.
    pub fn skip(seq: StreamSeq, time: Time) -> Self {
        Self {
            seq,
            time,
            subject: b"_",
            body: &[],
            headers_len: 0,
            id: &[],
            rollup: Rollup::None,
            deadline: None,
            is_unwanted: true,
        }
    }
}

/// Which earlier messages a message replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rollup {
    #[default]
    None,
    Subject,
    All,
}

/// After each entry the oldest messages go until the first three hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_per_subject: Option<u64>,
    pub max_age: Option<Duration>,
    pub duplicate_window: Duration,
    /// The blocks that are written from now on are.
    pub is_compressed: bool,
}
