//! What shards send each other. Numbers are little-endian, and 8 bytes long unless it says otherwise.
//!
//! A batch is the version (1), its sender's server, shard (2) and run, any number of frames, and a
//! CRC-32C (4) of all that. It is taken whole or not at all.

mod codec;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut, Bytes, TryGetError};

use crate::{Address, Entry, GroupId, Lane, Part, Point, ReplicaId, ServerId};

const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it fails its checksum")]
    Damaged,
    #[error("it is of version {0}, and this server speaks {VERSION}")]
    Version(u8),
    #[error("it is malformed")]
    Malformed,
    #[error("it comes from a server with this one's name")]
    SameServer,
    #[error("too many shards are sending")]
    TooManySenders,
}

impl From<TryGetError> for WireError {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sender {
    pub server: ServerId,
    pub shard: u16,
    /// Random, and new at each start.
    pub run: u64,
}

impl Sender {
    pub fn address(self) -> Address {
        Address { server: self.server, shard: Some(self.shard) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub group: GroupId,
    pub from: ReplicaId,
    /// [`NOBODY`] only for a hail.
    pub to: ReplicaId,
    pub term: u64,
    pub body: Body,
}

pub(crate) const NOBODY: ReplicaId = ReplicaId(0);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    /// No member needs the entries up to `floor`.
    Append {
        previous: Point,
        commit: u64,
        floor: u64,
        entries: Vec<Entry>,
    },
    Appended {
        index: u64,
    },
    /// The logs can agree up to the hint at best. Its term is zero if that is no longer known.
    Rejected {
        index: u64,
        hint_index: u64,
        hint_term: u64,
    },
    Canvass {
        ballot: Ballot,
        last: Point,
        commit: Point,
    },
    Vote {
        is_trial: bool,
        is_granted: bool,
        commit: Point,
    },
    /// Tells a voter to campaign now.
    TakeOver,
    Beat(Beat),
    /// `rests_at` is its last index if it has gone quiet, and otherwise zero.
    Echo {
        round: u64,
        rests_at: u64,
    },
    /// Asks the leader for a heartbeat.
    Nudge,
    /// The sender does not lead, and may have gone.
    Farewell,
    /// The leader's log starts after this. A replica that lacks it needs a snapshot.
    Offer {
        base: Point,
    },
    /// `floor` is committed, and the part must be of a state that has it.
    Fetch {
        number: u64,
        floor: Point,
        cursor: Bytes,
    },
    Part {
        number: u64,
        part: Part,
    },
    /// Asks a server for the id of its replica, and has that check on what it knows of the sender's.
    Hail,
    /// Answers a frame for any other id. That replica has gone for good, as the sender has its place.
    Successor {
        of: ReplicaId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ballot {
    /// A pre-vote, which binds nobody.
    Trial,
    Real,
    /// At the leader's wish, so that loyalty to it is no reason to refuse.
    Handover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Beat {
    pub ask: Ask,
    /// Of the leader's barriers.
    pub round: u64,
    /// The last committed entry that the follower has acknowledged, or zero.
    pub acknowledged: Point,
    pub commit: u64,
    pub floor: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ask {
    Nothing,
    Echo,
    /// And to expect no more heartbeats.
    Rest,
}

impl Body {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Append { .. } => Lane::Entries,
            Self::Part { .. } => Lane::CatchUp,
            _ => Lane::Control,
        }
    }
}

pub(crate) fn start(sender: Sender) -> Vec<u8> {
    let mut batch = Vec::with_capacity(256);
    batch.put_u8(VERSION);
    batch.put_u64_le(sender.server.0);
    batch.put_u16_le(sender.shard);
    batch.put_u64_le(sender.run);
    batch
}

pub(crate) fn finish(batch: &mut Vec<u8>) {
    batch.put_u32_le(crc_fast::crc32_iscsi(batch));
}

pub(crate) fn decode(batch: &[u8]) -> Result<(Sender, Vec<Frame>), WireError> {
    let (mut input, checksum) = batch.split_last_chunk().ok_or(WireError::Damaged)?;
    if crc_fast::crc32_iscsi(input) != u32::from_le_bytes(*checksum) {
        return Err(WireError::Damaged);
    }
    let version = input.try_get_u8()?;
    if version != VERSION {
        return Err(WireError::Version(version));
    }
    let server = ServerId(input.try_get_u64_le()?);
    let sender = Sender { server, shard: input.try_get_u16_le()?, run: input.try_get_u64_le()? };
    let mut frames = Vec::new();
    while !input.is_empty() {
        frames.push(Frame::decode(&mut input)?);
    }
    Ok((sender, frames))
}
