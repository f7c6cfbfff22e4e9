//! One request to the API, from its arrival to its answer.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ApiError;
use crate::accounts::AccountId;
use crate::jetstream::context::World;
use crate::protocol::ClientInfo;

/// Whether a subject asks for a [`Verb`]. Pulls and direct gets do not: they have subscribers.
pub fn is_call(subject: &[u8]) -> bool {
    todo!()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verb {
    AccountInfo,
    StreamNames,
    StreamList,
    StreamCreate,
    StreamUpdate,
    StreamDelete,
    /// For a stream that exists, to answer by itself.
    Stream(StreamVerb),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamVerb {
    Info,
    Purge,
    MessageGet,
    MessageDelete,
    Consumer(ConsumerVerb),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerVerb {
    /// With what the subject says. The old form for durables is `CONSUMER.DURABLE.CREATE`.
    Create {
        name: Option<String>,
        filter: Option<String>,
        is_old_durable: bool,
    },
    Names,
    List,
    Info(String),
    Delete(String),
}

#[derive(Debug)]
pub struct Call {
    pub account: AccountId,
    pub verb: Verb,
    /// The one that the subject names, or empty.
    pub stream: String,
    /// The payload alone.
    pub body: Vec<u8>,
}

impl Call {
    /// `None` for an empty request, which `{}` is too.
    pub fn request<T: DeserializeOwned>(&self, world: &World) -> Result<Option<T>, ApiError> {
        todo!()
    }

    /// `outcome` holds the fields beside the verb's `type`. This also counts and audits the call.
    pub fn answer(self, world: &mut World, outcome: Result<impl Serialize, ApiError>) {
        todo!()
    }

    /// For a refusal that has other fields beside it, as nats-server's often do.
    pub fn refuse_with(self, world: &mut World, error: ApiError, fields: impl Serialize) {
        todo!()
    }
}
