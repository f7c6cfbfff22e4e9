//! One request to the API, from its arrival to its answer.

use std::borrow::Cow;

use midge_shards::Instant;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::relay::Home;
use super::{ApiError, ConsumerVerb, Moment, StreamVerb, Ticket, Verb, advise, decode};
use crate::accounts::AccountId;
use crate::jetstream::context::World;
use crate::jetstream::{API_LEVEL, AUDIT_SUBJECT};
use crate::protocol::{ClientInfo, Message, headers};

pub const REQUIRED_LEVEL: &str = "Nats-Required-Api-Level";

#[derive(Debug)]
pub struct Call {
    pub account: AccountId,
    pub verb: Verb,
    /// The one that the subject names, or empty.
    pub stream: String,
    /// The payload alone.
    pub body: Vec<u8>,
    /// Its sender insists on an API level that we do not know.
    pub needs_higher_level: bool,
    /// Only the calls of an account with JetStream get one, and so only they are counted.
    pub ticket: Option<Ticket>,
    /// How often it has been relayed since it left its home.
    pub hops: u8,
    /// `None` at home.
    pub home: Option<Home>,
    /// The caller's, if that is not this server's.
    pub(super) cluster: Option<String>,
    pub(super) answered_in: AccountId,
    pub(super) expiry: Option<Instant>,
    pub(super) awaited: Option<String>,
    pub(super) subject: String,
    pub(super) reply: Vec<u8>,
    pub(super) client: Option<ClientInfo>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    response: String,
    is_error: bool,
    is_on_the_record: bool,
    /// See [`Call::await_interest`].
    pub awaited: Option<String>,
}

#[derive(Serialize)]
struct Response<T> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ApiError>,
    #[serde(flatten)]
    fields: T,
}

impl<T: Serialize> Response<T> {
    fn text(name: &str, error: Option<ApiError>, fields: T) -> String {
        let kind = format!("io.nats.jetstream.api.v1.{name}_response");
        serde_json::to_string(&Self { kind, error, fields }).expect("it is plain data")
    }
}

#[derive(Serialize)]
struct Audit<'a> {
    server: String,
    client: &'a ClientInfo,
    subject: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    request: Cow<'a, str>,
    response: &'a str,
}

/// Whether the sender insists on an API level that we do not know.
pub fn needs_higher_level(message: &Message) -> bool {
    let level = headers::fields(message).find(|(name, _)| *name == REQUIRED_LEVEL.as_bytes());
    level.is_some_and(|(_, level)| !is_level_known(level))
}

/// `level` is the header's value. An empty one requires nothing.
pub fn is_level_known(level: &[u8]) -> bool {
    level.is_empty()
        || String::from_utf8_lossy(level)
            .parse::<i64>()
            .is_ok_and(|level| level <= API_LEVEL.into())
}

impl Call {
    /// [`is_call`](super::is_call) has accepted the subject. Without `client` it is not audited.
    pub fn new(account: AccountId, message: &Message, client: Option<ClientInfo>) -> Self {
        let subject = String::from_utf8_lossy(message.subject).into_owned();
        Self {
            needs_higher_level: needs_higher_level(message),
            reply: message.reply.into(),
            client: client.map(|client| ClientInfo { jwt: String::new(), ..client }),
            ..Self::bare(account, subject, message.body[message.headers_len..].into())
        }
    }

    pub(super) fn bare(account: AccountId, subject: String, body: Vec<u8>) -> Self {
        let (verb, stream) = Verb::parse(&subject).expect("the subject is that of a call");
        Self {
            account,
            verb,
            stream: stream.into(),
            body,
            needs_higher_level: false,
            ticket: None,
            hops: 0,
            home: None,
            cluster: None,
            answered_in: account,
            expiry: None,
            awaited: None,
            reply: Vec::new(),
            client: None,
            subject,
        }
    }

    /// The bytes that it keeps alive.
    pub fn weight(&self) -> usize {
        // The verb and the stream hold parts of the subject again.
        size_of::<Self>() + 2 * self.subject.len() + self.reply.len() + self.body.len()
    }

    /// Who made it, if it is audited or [names its client](super::names_its_client).
    pub fn client(&self) -> Option<&ClientInfo> {
        self.client.as_ref()
    }

    /// Whether the request is nothing at all, or an object without fields.
    fn is_empty(&self) -> bool {
        match self.body.trim_ascii() {
            [b'{', inside @ .., b'}'] => inside.trim_ascii().is_empty(),
            _ => self.body.is_empty(),
        }
    }

    /// For a verb that takes no request.
    pub fn expect_empty(&self) -> Result<(), ApiError> {
        if self.is_empty() { Ok(()) } else { Err(ApiError::NOT_EMPTY) }
    }

    /// `None` for an empty request, which `{}` is too.
    pub fn request<T: DeserializeOwned>(&self, world: &World) -> Result<Option<T>, ApiError> {
        // nats-server takes what does not look like JSON for no request. For a purge that would
        // turn a mistyped filter into all messages.
        let must_be_json = matches!(
            self.verb,
            Verb::Stream(
                StreamVerb::Purge
                    | StreamVerb::MessageGet
                    | StreamVerb::MessageDelete
                    | StreamVerb::Consumer(ConsumerVerb::Create { .. } | ConsumerVerb::Reset(_))
            )
        );
        let looks_like_json = matches!(self.body.trim_ascii_start(), [b'{' | b'[', ..]);
        if self.is_empty() || !(looks_like_json || must_be_json) {
            return Ok(None);
        }
        decode(&self.body, world.limits.is_strict).map(Some)
    }

    /// `outcome` holds the fields beside the verb's `type`. This also counts and audits the call.
    pub fn answer(self, world: &mut World, outcome: Result<impl Serialize, ApiError>) {
        match outcome {
            Ok(fields) => self.respond(world, None, fields),
            Err(error) => self.refuse(world, error),
        }
    }

    /// Neither counts nor audits the call, and leaves it to `send` how the answer goes out.
    pub fn answer_off_the_record(
        self,
        world: &mut World,
        fields: impl Serialize,
        send: impl FnOnce(&Message, &mut World),
    ) {
        let response = Response::text(self.verb.response(), None, fields);
        if self.home.is_some() || self.answered_in != self.account {
            let answer =
                Answer { response, is_error: false, is_on_the_record: false, awaited: None };
            self.conclude(answer, world);
        } else if !self.reply.is_empty() {
            let (subject, body) = (&self.reply[..], response.as_bytes());
            send(&Message { subject, body, ..Message::default() }, world);
        }
    }

    /// With the empty page that nats-server's refusals of this verb have, if they do.
    pub fn refuse(self, world: &mut World, error: ApiError) {
        let page =
            |name: &str, items: Value| json!({"total": 0, "offset": 0, "limit": 0, name: items});
        let fields = match &self.verb {
            Verb::StreamNames => page("streams", Value::Null),
            Verb::StreamList => page("streams", json!([])),
            Verb::Stream(StreamVerb::Info) => json!({"total": 0, "offset": 0, "limit": 0}),
            Verb::Stream(StreamVerb::Consumer(ConsumerVerb::Names | ConsumerVerb::List)) => {
                page("consumers", json!([]))
            }
            Verb::Stream(StreamVerb::Purge) => json!({"purged": 0}),
            Verb::Stream(StreamVerb::Consumer(ConsumerVerb::Pause(_))) => {
                json!({"paused": false, "pause_until": Moment::default()})
            }
            Verb::Stream(StreamVerb::Consumer(ConsumerVerb::Reset(_))) => json!({"reset_seq": 0}),
            Verb::StreamRestore => json!({"deliver_subject": ""}),
            _ => json!({}),
        };
        self.respond(world, Some(error), fields);
    }

    /// For the system account, which has no streams of its own.
    pub fn refuse_as_system(self, world: &mut World, error: ApiError) {
        self.respond_as("system", world, Some(error), ());
    }

    fn respond(self, world: &mut World, error: Option<ApiError>, fields: impl Serialize) {
        let name = self.verb.response();
        self.respond_as(name, world, error, fields);
    }

    fn respond_as(
        mut self,
        name: &str,
        world: &mut World,
        error: Option<ApiError>,
        fields: impl Serialize,
    ) {
        let (is_error, awaited) =
            (error.is_some(), self.awaited.take().filter(|_| error.is_none()));
        let response = Response::text(name, error, fields);
        self.conclude(Answer { response, is_error, is_on_the_record: true, awaited }, world);
    }

    /// At home.
    pub(super) fn publish(self, answer: &Answer, world: &mut World) {
        let Answer { ref response, is_error, is_on_the_record, .. } = *answer;
        if let Some(ticket) = self.ticket.filter(|_| is_on_the_record) {
            ticket.count(is_error);
        }
        if !self.reply.is_empty() {
            let (subject, body) = (&self.reply[..], response.as_bytes());
            world.host.publish(self.answered_in, &Message { subject, body, ..Message::default() });
        }
        if let Some(client) = self.client.as_ref().filter(|_| is_on_the_record) {
            let server = world.host.server_name().into();
            let (subject, request) = (&self.subject, String::from_utf8_lossy(&self.body));
            let audit = Audit { server, client, subject, request, response };
            let kind = "io.nats.jetstream.advisory.v1.api_audit";
            advise(world, self.account, &String::from_utf8_lossy(AUDIT_SUBJECT), kind, audit);
        }
    }
}
