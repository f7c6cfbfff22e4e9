//! `STREAM.RESTORE`, which a directory decides like a create, and answers with a subject.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Flaw;
use crate::jetstream::StreamState;
use crate::jetstream::api::{ApiError, Call, Verb};
use crate::jetstream::config::{StreamConfig, check_level};
use crate::jetstream::context::World;
use crate::protocol::ClientInfo;

/// In a charter, says that its stream is still being restored, and is nothing that a client may see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    /// Where the archive is to be sent.
    pub subject: String,
    pub client: Option<ClientInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    config: StreamConfig,
    state: StreamState,
}

impl Invitation {
    /// If `call` is a restore, which has been granted.
    pub fn to(call: &mut Call, world: &mut World) -> Option<Box<Self>> {
        (call.verb == Verb::StreamRestore).then(|| {
            let token = super::token(world.random);
            let subject = format!("$JS.SNAPSHOT.RESTORE.{}.{token}", call.stream);
            call.await_interest(&subject);
            Box::new(Self { subject, client: call.client().cloned() })
        })
    }
}

/// The configuration, which has yet to be settled, and the bytes that the caller announces.
pub fn read_restore(call: &Call, world: &World) -> Result<(StreamConfig, u64), ApiError> {
    let Request { mut config, state } = call.request(world)?.ok_or(ApiError::BAD_REQUEST)?;
    if config.name.is_empty() {
        config.name.clone_from(&call.stream);
    }
    check_level(&config.metadata)?;
    Ok((config, state.bytes))
}

/// Answers a call that has had an [`Invitation`], once its stream listens.
pub fn invite(call: Call, outcome: Result<(), ApiError>, world: &mut World) {
    let outcome = match outcome {
        Ok(()) => Ok(json!({ "deliver_subject": call.awaited() })),
        Err(error) if error == ApiError::STREAM_NOT_FOUND => Err(failed("it was given up")),
        Err(error) => Err(error),
    };
    call.answer(world, outcome);
}

pub fn failed(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(500, 10062, format!("restore failed: {why}"))
}

pub(super) fn refused(flaw: Flaw) -> ApiError {
    failed(format_args!("the archive is refused: {flaw}"))
}
