//! What other servers send to a stream's replica.

use midge_raft::ServerId;
use serde::{Deserialize, Serialize};

use crate::jetstream::api::Relayed;
use crate::jetstream::consumer;

#[derive(Serialize, Deserialize)]
pub enum Letter {
    /// A follower passes this on to its leader.
    Call(Relayed),
    /// It passes this on too.
    Ask(Ask),
    /// For this very replica's consumers.
    Consumers(consumer::Letter),
    /// This server leads the stream or some of its consumers, and cannot serve them.
    Unfit(ServerId),
    /// Answers that. One that is not serving yet can take only the stream.
    Fit { server: ServerId, is_serving: bool },
}

/// For the stream's info, once a revision of its charter is in force. Repeating it does no harm.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub from: ServerId,
    pub number: u64,
    pub revision: u64,
}
