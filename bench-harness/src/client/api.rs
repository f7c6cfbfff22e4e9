//! Requests, for a connection that has nothing else in flight.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::jetstream::Parsed;
use super::{Connection, Verify};

impl Connection {
    pub fn request(&mut self, subject: &str, payload: &str) -> Result<Vec<u8>> {
        // A cluster of nats-servers can answer twice, so each request takes one answer of its own.
        static REQUESTS: AtomicU64 = AtomicU64::new(0);
        let inbox = format!("_INBOX.api.{}", REQUESTS.fetch_add(1, Ordering::Relaxed));
        let publish = format!("PUB {subject} {inbox} {}\r\n{payload}\r\n", payload.len());
        self.send(format!("SUB {inbox} api\r\nUNSUB api 1\r\n{publish}").as_bytes())?;
        let mut answer = Answer(None);
        self.receive_until("answer", &mut answer, |_, it| it.0.is_some())?;
        Ok(answer.0.unwrap_or_default())
    }

    /// `verb` follows `$JS.API.`. A refusal is an error.
    pub fn call(&mut self, verb: &str, request: Value) -> Result<Value> {
        let payload = if request.is_null() { String::new() } else { request.to_string() };
        let answer = self.request(&format!("$JS.API.{verb}"), &payload).context(verb.to_owned())?;
        let answer: Value = serde_json::from_slice(&answer)?;
        ensure!(answer["error"].is_null(), "{verb} was refused: {}", answer["error"]);
        Ok(answer)
    }
}

struct Answer(Option<Vec<u8>>);

impl Verify for Answer {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let Some(message) = Parsed::first_of(input)? else { return Ok(0) };
        let is_due = self.0.is_none() && message.control.starts_with(b"MSG _INBOX.api.");
        ensure!(is_due, "{message} came in place of an answer");
        self.0 = Some(message.payload.to_vec());
        Ok(message.length)
    }
}
