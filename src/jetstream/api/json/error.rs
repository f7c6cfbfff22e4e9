//! Why a request could not be read.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

use crate::jetstream::api::ApiError;

/// How much of a client's text is quoted back.
const QUOTE_LEN_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("{0}")]
    Syntax(#[from] serde_json::Error),
    #[error("json: unknown field {0:?}")]
    UnknownField(String),
    /// Holds the JSON, quotes and all.
    #[error("can not unmarshal {0:?}")]
    UnknownWord(String),
    #[error("{0}")]
    BadValue(String),
    #[error("field {0}: {1}")]
    BadField(&'static str, String),
}

impl JsonError {
    /// Names the innermost field that holds a bad value.
    pub fn within(self, field: &'static str) -> Self {
        match self {
            Self::BadValue(complaint) => Self::BadField(field, complaint),
            other => other,
        }
    }
}

fn brief(text: &str) -> String {
    text.chars().take(QUOTE_LEN_MAX).collect()
}

impl de::Error for JsonError {
    fn custom<T: Display>(message: T) -> Self {
        Self::BadValue(brief(&message.to_string()))
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}, not {found}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(word: &str, _: &[&str]) -> Self {
        Self::UnknownWord(format!("\"{}\"", brief(word)))
    }

    fn unknown_field(name: &str, _: &[&str]) -> Self {
        Self::UnknownField(brief(name))
    }
}

impl From<JsonError> for ApiError {
    fn from(error: JsonError) -> Self {
        Self::new(400, 10025, format!("invalid JSON: {error}"))
    }
}
