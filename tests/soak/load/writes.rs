//! Publishes to streams, compare-and-sets, and gets.

use std::time::Duration;

use async_nats::{HeaderMap, Message, RequestErrorKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Crew;
use crate::client::Client;
use crate::history::{Get, Outcome, Write};
use crate::streams::{Id, Stream, key_of, payload};

const NO_MESSAGE: u64 = 10037;
const WRONG_LAST_SEQUENCE: u64 = 10071;

impl Crew {
    /// Up to `most` messages at once. One that gets no answer is sent again through any server, and
    /// one that is refused is not, so that it can be seen to be absent.
    pub(super) async fn append(&self, client: &Client, stream: Stream, most: u64) -> Option<()> {
        let publish = async |id| {
            let first = self.write(client, stream, id, None).await;
            if first == Outcome::Unknown {
                self.write(self.any_client()?, stream, id, None).await;
            }
            matches!(first, Outcome::Stored(_)).then_some(())
        };
        let ids = (0..=self.below(most)).map(|_| self.new_id());
        join_all(ids.map(publish)).await.into_iter().collect()
    }

    pub(super) async fn compare_and_set(&self, client: &Client) -> Option<()> {
        let id = self.new_id();
        let revision = self.get(client, id).await?;
        // It gives the others time to get in between.
        sleep(Duration::from_millis(self.below(200))).await;
        let outcome = self.write(client, Stream::Keys, id, Some(revision)).await;
        matches!(outcome, Outcome::Stored(_)).then_some(())
    }

    /// Of a message of any age, from whichever replica answers.
    pub(super) async fn get_directly(&self, client: &Client) -> Option<()> {
        let stream = self.one_of(&[Stream::Log3, Stream::Log5, Stream::Mirror]);
        let last = *self.last_seqs.borrow().get(&stream.origin())?;
        let seq = last - self.below(last.min(self.retention.of(stream)));
        let subject = format!("$JS.API.DIRECT.GET.{}", stream.name());
        let answer = client.nats.request(subject, json!({"seq": seq}).to_string().into()).await;
        let answer = answer.ok().filter(|it| it.status.is_none())?;
        let subject = answer.headers.as_ref().and_then(|it| it.get("Nats-Subject"));
        self.recorder().read(stream, seq, subject.map_or("", |it| it.as_str()), &answer.payload);
        Some(())
    }

    /// The revision of the key that this message is for.
    async fn get(&self, client: &Client, id: Id) -> Option<u64> {
        let (stream, recorder) = (Stream::Keys, self.recorder());
        let (subject, start) = (stream.subject(id), recorder.now());
        let call = format!("STREAM.MSG.GET.{}", stream.name());
        let answer = client.ask(&call, json!({"last_by_subj": subject})).await.ok()?;
        let revision = if answer["error"]["err_code"] == NO_MESSAGE {
            0
        } else {
            let seq = answer["message"]["seq"].as_u64()?;
            let body = BASE64_STANDARD.decode(answer["message"]["data"].as_str().unwrap_or(""));
            recorder.read(stream, seq, &subject, &body.unwrap_or_default());
            seq
        };
        let get = Get { key: key_of(id), start, end: recorder.now(), revision };
        recorder.history().gets.push(get);
        Some(revision)
    }

    async fn write(
        &self,
        client: &Client,
        stream: Stream,
        id: Id,
        expected: Option<u64>,
    ) -> Outcome {
        let mut headers = HeaderMap::new();
        match expected {
            Some(it) => headers.insert("Nats-Expected-Last-Subject-Sequence", it.to_string()),
            None => headers.insert("Nats-Msg-Id", id.to_string()),
        }
        let (subject, start) = (stream.subject(id), self.recorder().now());
        let answer = client.nats.request_with_headers(subject, headers, payload(id).into()).await;
        let outcome = match answer {
            Ok(answer) => outcome_of(&answer),
            Err(error) if error.kind() == RequestErrorKind::NoResponders => {
                Outcome::Refused("no responders".into())
            }
            Err(_) => Outcome::Unknown,
        };
        if let Outcome::Stored(seq) = outcome {
            self.last_seqs.borrow_mut().insert(stream, seq);
        }
        let (server, end) = (client.server, self.recorder().now());
        let write = Write { stream, id, expected, server, start, end, outcome: outcome.clone() };
        self.recorder().history().writes.push(write);
        outcome
    }
}

fn outcome_of(answer: &Message) -> Outcome {
    if let Some(status) = answer.status {
        return Outcome::Refused(format!("status {status}"));
    }
    let ack: Value = serde_json::from_slice(&answer.payload).expect("an ack is JSON");
    let Some(why) = ack["error"]["description"].as_str() else {
        return Outcome::Stored(ack["seq"].as_u64().expect("an ack has a sequence"));
    };
    if ack["error"]["err_code"] == WRONG_LAST_SEQUENCE {
        let revision = why.rsplit(' ').next().and_then(|it| it.parse().ok());
        return Outcome::Conflict(revision.expect("it names the revision"));
    }
    Outcome::Refused(why.into())
}
