//! A refusal, as clients see it. Each subject has an error type of its own that becomes one.

use std::borrow::Cow;

use midge_storage::Failure;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiError {
    /// As in HTTP.
    pub code: u16,
    /// What clients tell errors apart by.
    pub err_code: u16,
    pub description: Cow<'static, str>,
}

impl ApiError {
    pub const BAD_REQUEST: Self = Self::fixed(400, 10003, "bad request");
    pub const NOT_EMPTY: Self = Self::fixed(400, 10038, "expected an empty request payload");
    pub const STREAM_NOT_FOUND: Self = Self::fixed(404, 10059, "stream not found");
    pub const NAME_MISMATCH: Self =
        Self::fixed(400, 10056, "stream name in subject does not match request");
    pub const NOT_ENABLED: Self = Self::fixed(503, 10039, "JetStream not enabled for account");
    pub const UNAVAILABLE: Self =
        Self::fixed(503, 10008, "JetStream system temporarily unavailable");
    pub const NEEDS_LEVEL: Self = Self::fixed(412, 10185, "JetStream minimum api level required");

    pub const fn fixed(code: u16, err_code: u16, description: &'static str) -> Self {
        Self { code, err_code, description: Cow::Borrowed(description) }
    }

    pub fn new(code: u16, err_code: u16, description: impl Into<Cow<'static, str>>) -> Self {
        Self { code, err_code, description: description.into() }
    }

    pub fn stream_not_created(failure: &Failure) -> Self {
        Self::new(500, 10049, failure.to_string())
    }

    pub fn stream_not_updated(failure: &Failure) -> Self {
        Self::new(500, 10069, failure.to_string())
    }

    pub fn stream_not_deleted(failure: &Failure) -> Self {
        Self::new(500, 10050, failure.to_string())
    }
}
