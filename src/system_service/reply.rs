//! The envelope around an answer, and the ways in which a request can fail.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::monitor::Failure;
use crate::system::ServerInfo;

/// What a request comes to.
pub enum Answer {
    /// Under `data`.
    Data(Box<RawValue>),
    /// Under `statsz`.
    Stats(serde_json::Value),
    /// The envelope alone.
    Done,
}

#[derive(Debug)]
pub enum Refusal {
    /// The request is for other servers, wants no reply, or gets one later.
    Silence,
    Malformed(String),
    Failed(String),
}

#[derive(Serialize)]
struct Envelope<'a> {
    server: ServerInfo<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statsz: Option<&'a serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error<'a>>,
}

#[derive(Serialize)]
struct Error<'a> {
    code: u16,
    description: &'a str,
}

impl Answer {
    pub fn of(data: &impl Serialize) -> Self {
        Self::Data(serde_json::value::to_raw_value(data).expect("keys are strings"))
    }
}

pub fn seal(server: ServerInfo, outcome: &Result<Answer, Refusal>) -> Vec<u8> {
    let mut envelope = Envelope { server, data: None, statsz: None, error: None };
    match outcome {
        Ok(Answer::Data(data)) => envelope.data = Some(data),
        Ok(Answer::Stats(stats)) => envelope.statsz = Some(stats),
        Ok(Answer::Done) | Err(Refusal::Silence) => {}
        Err(Refusal::Malformed(description)) => {
            envelope.error = Some(Error { code: 400, description });
        }
        Err(Refusal::Failed(description)) => {
            envelope.error = Some(Error { code: 500, description });
        }
    }
    serde_json::to_vec(&envelope).expect("keys are strings")
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Skipped(_) => Self::Silence,
            // As in nats-server, 400 is only for what cannot be parsed.
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}
