//! The changes that a consumer's state can undergo.

use midge_storage::{StreamSeq, Time};

/// The most messages in one run, so that a few bytes never stand for much work or memory.
pub const RUN_MAX: u64 = 4096;

/// Counts a consumer's deliveries from 1, repeated ones too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerSeq(pub u64);

impl ConsumerSeq {
    #[inline]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    #[inline]
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// A place in the stream, and among the deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub stream: StreamSeq,
    pub consumer: ConsumerSeq,
}

impl Position {
    /// The place `steps` further on in a run.
    #[inline]
    pub fn after(self, steps: u64) -> Self {
        Self {
            stream: StreamSeq(self.stream.0.saturating_add(steps)),
            consumer: ConsumerSeq(self.consumer.0.saturating_add(steps)),
        }
    }
}

/// Any entry can be applied to any state. One about a message that is not pending does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The first deliveries of `count` neighbouring messages.
    Delivered {
        first: Position,
        count: u64,
        time: Time,
    },
    /// `count` is of all the message's deliveries.
    Redelivered {
        at: Position,
        count: u32,
        time: Time,
    },
    /// Acknowledged, terminated or gone from the stream.
    Done {
        first: StreamSeq,
        count: u64,
    },
    /// An ack under the policy `all`.
    DoneUpTo(Position),
    /// The client is still at work on it.
    Renewed {
        seq: StreamSeq,
        time: Time,
    },
    Naked {
        seq: StreamSeq,
        until: Time,
    },
    /// It has had its `max_deliver`.
    Exhausted(StreamSeq),
    /// The stream has nothing before this.
    GoneBelow(StreamSeq),
    /// Nothing more is to be delivered up to here.
    Skipped(StreamSeq),
}

impl Entry {
    /// Lengthens this run by `next`, if applying it then does what applying both would.
    #[inline(always)]
    pub fn absorb(&mut self, next: Self) -> bool {
        let (count, more) = match (self, next) {
            (
                Self::Delivered { first, count, time },
                Self::Delivered { first: next, count: more, time: then },
            ) if first.after(*count) == next && *time == then => (count, more),
            (Self::Done { first, count }, Self::Done { first: next, count: more })
                if first.0.checked_add(*count) == Some(next.0) =>
            {
                (count, more)
            }
            _ => return false,
        };
        let fits = *count + more <= RUN_MAX;
        if fits {
            *count += more;
        }
        fits
    }
}
