//! What the directory and the shards say to each other.

use std::sync::Arc;

use midge_raft::ServerId;
use midge_shards::ShardId;

use super::alerts::Alert;
use super::api::{ApiError, Call};
use super::archive::Invitation;
use super::books::Books;
use super::config::StreamConfig;
use super::groups::Seat;
use super::residents::Letter;
use super::stream::{Charter, StreamInfo};
use crate::accounts::AccountId;
use crate::protocol::{ClientInfo, Message};

/// Where the directory lives.
pub const DIRECTORY: ShardId = ShardId(0);

/// Names a stream on every shard, for as long as the server runs. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64);

/// What one shard's JetStream tells another's. Those from one shard to another arrive in order,
/// each after the messages that were routed there before it.
pub enum Memo {
    ToDirectory(Notice),
    ToResidents(Order),
    Alert(Alert),
}

pub enum Notice {
    Call(Box<Call>),
    /// How an [`Order::Change`] came out, with the stream as it is unless it was deleted.
    Changed(StreamId, Result<Option<Box<StreamInfo>>, ApiError>),
    /// For the [`Order::List`] with this number.
    Listed(u64, Vec<StreamInfo>),
    /// The messages a second that a shard's streams have lately taken.
    Traffic(ShardId, u64),
    /// A leader's answer to a [`Letter::Ask`], with the configuration as it is stored.
    Answered {
        to: ServerId,
        number: u64,
        outcome: Result<Box<StreamInfo>, ApiError>,
    },
    /// From a leader: its stream and its consumers are on the seat's servers, and no others.
    Seated(StreamId, Seat),
    /// From a stream that is being restored: whether it is whole, or is to be deleted. It may be
    /// repeated.
    Restored(StreamId, bool),
    /// The replica is gone from this server, or was never here.
    Left(StreamId),
}

pub enum Order {
    /// For the stream to answer. A follower passes it on to its leader.
    Forward(StreamId, Box<Call>),
    /// A stream gets one at a time.
    Change(StreamId, Change),
    List(u64, Vec<StreamId>),
    /// As the metadata has it now. It may be repeated.
    Assign(StreamId, Box<Assignment>),
    /// The metadata has committed the stream's deletion.
    Leave(StreamId),
    Letter(StreamId, Box<Letter>),
}

pub struct Assignment {
    pub books: Arc<Books>,
    pub charter: Charter,
    /// One without this server has the replica leave, once that is safe.
    pub seat: Seat,
}

pub enum Change {
    /// With an invitation, it is to be restored.
    Create(Arc<Books>, Box<StreamConfig>, Option<Box<Invitation>>),
    /// A create that asks for what is there already.
    Nothing,
    Update(Box<StreamConfig>),
    Delete,
}

impl Memo {
    /// An API request, and the shard to send it to. [`is_call`](super::is_call) has accepted its
    /// subject.
    pub fn call(
        account: AccountId,
        message: &Message,
        client: Option<ClientInfo>,
    ) -> (ShardId, Self) {
        (DIRECTORY, Self::ToDirectory(Notice::Call(Call::new(account, message, client).into())))
    }

    /// The bytes that it keeps alive.
    pub fn weight(&self) -> usize {
        let held = match self {
            Self::ToDirectory(Notice::Call(call)) | Self::ToResidents(Order::Forward(_, call)) => {
                call.weight()
            }
            Self::ToDirectory(
                Notice::Changed(_, Ok(Some(info))) | Notice::Answered { outcome: Ok(info), .. },
            ) => weight(&info.config),
            Self::ToResidents(Order::Assign(_, it)) => weight(&it.charter.config),
            Self::ToDirectory(Notice::Listed(_, infos)) => {
                infos.iter().map(|info| weight(&info.config)).sum()
            }
            Self::ToResidents(Order::Change(_, Change::Create(_, it, _) | Change::Update(it))) => {
                weight(it)
            }
            Self::ToResidents(Order::List(_, streams)) => size_of_val(&streams[..]),
            _ => 0,
        };
        size_of::<Self>() + held
    }
}

/// Of a configuration, or of the info around it.
fn weight(config: &StreamConfig) -> usize {
    let metadata = config.metadata.iter().flat_map(|(name, value)| [name, value]);
    let texts = config.subjects.iter().chain(metadata).chain([&config.name, &config.description]);
    let origins = config.origins().map(|it| size_of_val(it) + it.identity().len());
    let texts = texts.map(|text| size_of::<String>() + text.len());
    size_of::<StreamInfo>() + texts.chain(origins).sum::<usize>()
}
