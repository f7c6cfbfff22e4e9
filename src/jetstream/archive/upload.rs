//! The client's end of a restore: it sends the archive in requests, and then an empty one.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::Time;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::Invitation;
use super::reader::Reader;
use super::request::{failed, refused};
use crate::accounts::AccountId;
use crate::jetstream::api::{ApiError, Moment, advise};
use crate::jetstream::context::World;
use crate::jetstream::stream::{Charter, StreamInfo};
use crate::jetstream::totals::Total;
use crate::jetstream::{Inlet, Tap};
use crate::protocol::Message;

/// For the client's next request.
const PATIENCE: Duration = Duration::from_secs(10);
/// What a client may send without waiting for an answer.
const BACKLOG_MAX: usize = 32 << 20;
const UNANSWERED_MAX: usize = 4096;
/// Over `max_payload`, for the headers that a server adds to what it stores.
const HEADROOM: usize = 64 << 10;
/// Whatever `max_payload` is. A log's entry could not hold much more.
const BODY_MAX: usize = 64 << 20;

pub struct Upload {
    pub reader: Reader,
    account: AccountId,
    title: String,
    stream: String,
    invitation: Invitation,
    tap: Tap,
    /// The reply subjects of the requests that wait.
    unanswered: Vec<Vec<u8>>,
    is_complete: bool,
    pub due: Instant,
    started: Time,
    bytes: u64,
}

impl Upload {
    pub fn start(
        charter: &Charter,
        invitation: &Invitation,
        account: AccountId,
        inlet: Inlet,
        held: &Total,
        world: &mut World,
    ) -> Self {
        let body_max = world.policy.options.limits.max_payload.min(BODY_MAX) + HEADROOM;
        let upload = Self {
            reader: Reader::new(body_max, held),
            account,
            title: charter.title(),
            stream: charter.config.name.clone(),
            invitation: invitation.clone(),
            tap: world.host.subscribe(account, invitation.subject.as_bytes(), inlet),
            unanswered: Vec::new(),
            is_complete: false,
            due: world.now + PATIENCE,
            started: world.time,
            bytes: 0,
        };
        info!("Starting restore for stream '{}'", upload.title);
        upload.announce("create", json!({}), world);
        upload
    }

    /// Unless `is_wanted`, the chunk is not read, and its request only waits for the final answer.
    pub fn take(&mut self, request: &Message, is_wanted: bool) -> Result<(), ApiError> {
        let chunk = &request.body[request.headers_len..];
        if self.is_complete {
            return Ok(());
        } else if request.reply.is_empty() {
            return Err(failed("each chunk needs a reply subject"));
        } else if self.unanswered.len() < UNANSWERED_MAX {
            self.unanswered.push(request.reply.into());
        }
        if self.unanswered.len() == UNANSWERED_MAX || self.reader.backlog() > BACKLOG_MAX {
            return Err(failed("too many chunks were sent without waiting for their answers"));
        }
        self.is_complete = chunk.is_empty();
        self.bytes += chunk.len() as u64;
        if is_wanted { self.reader.feed(chunk).map_err(refused) } else { Ok(()) }
    }

    /// Gives back its memory, while its client waits to be told why it has failed.
    pub fn stop_reading(&mut self) {
        self.reader = Reader::new(0, &Total::default());
    }

    /// The empty request has come.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn is_waiting(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// Asks for more, by answering all requests but the empty one.
    pub fn acknowledge(&mut self, world: &mut World) {
        let chunks = self.unanswered.len() - usize::from(self.is_complete);
        for subject in self.unanswered.drain(..chunks) {
            world.host.publish(self.account, &Message { subject: &subject, ..Message::default() });
            self.due = world.now + PATIENCE;
        }
    }

    pub fn end(self, outcome: Result<StreamInfo, &ApiError>, world: &mut World) {
        let (start, end) = (Moment::from(self.started), Moment::from(world.time));
        let (title, bytes) = (&self.title, self.bytes);
        self.announce("complete", json!({"start": start, "end": end, "bytes": bytes}), world);
        let mut answer = match outcome {
            Ok(info) => {
                let took = world.time.since(self.started);
                info!("Completed restore of {bytes} bytes for stream '{title}' in {took:.0?}");
                json!(info)
            }
            Err(error) => {
                warn!("Stream '{title}' is not restored: {}", error.description);
                json!({ "error": error })
            }
        };
        answer["type"] = "io.nats.jetstream.api.v1.stream_create_response".into();
        let body = &answer.to_string().into_bytes();
        for subject in &self.unanswered {
            world.host.publish(self.account, &Message { subject, body, ..Message::default() });
        }
        self.withdraw(world);
    }

    /// Without a word, as the outcome is not known.
    pub fn withdraw(self, world: &mut World) {
        world.host.unsubscribe(self.tap);
    }

    fn announce(&self, event: &str, mut fields: Value, world: &mut World) {
        let Self { stream, invitation, .. } = self;
        (fields["stream"], fields["client"]) = (json!(stream), json!(invitation.client));
        let subject =
            format!("$JS.EVENT.ADVISORY.STREAM.RESTORE_{}.{stream}", event.to_uppercase());
        let kind = format!("io.nats.jetstream.advisory.v1.restore_{event}");
        advise(world, self.account, &subject, &kind, fields);
    }
}
