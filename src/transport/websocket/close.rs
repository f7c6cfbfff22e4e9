//! What a close frame says.

use std::borrow::Cow;

use super::frame::CONTROL_MAX;

const NORMAL: u16 = 1000;
const GOING_AWAY: u16 = 1001;
const PROTOCOL_ERROR: u16 = 1002;
const UNSUPPORTED_DATA: u16 = 1003;
const INVALID_DATA: u16 = 1007;
const POLICY_VIOLATION: u16 = 1008;
const TOO_BIG: u16 = 1009;
const INTERNAL_ERROR: u16 = 1011;

/// It displays as its reason.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Close {
    /// `None` is a frame with nothing in it.
    pub(super) code: Option<u16>,
    reason: Cow<'static, str>,
}

impl Close {
    pub(super) const NO_TEXT: Self = Self::new(UNSUPPORTED_DATA, "only binary frames are taken");
    pub(super) const NOT_UTF8: Self = Self::new(INVALID_DATA, "text is not valid UTF-8");
    pub(super) const NOT_DEFLATE: Self = Self::new(INVALID_DATA, "message cannot be inflated");
    pub(super) const OVERBLOWN: Self = Self::new(TOO_BIG, "message inflates past max_pending");

    const fn new(code: u16, reason: &'static str) -> Self {
        Self { code: Some(code), reason: Cow::Borrowed(reason) }
    }

    pub(super) const fn violation(reason: &'static str) -> Self {
        Self::new(PROTOCOL_ERROR, reason)
    }

    /// For a connection that ends with this reason in the log.
    pub fn because(reason: &'static str) -> Self {
        let code = match reason {
            "Client Closed" => NORMAL,
            "Server Shutdown" | "Stale Connection" | "Read Error" => GOING_AWAY,
            "Protocol Violation" | "Parse Error" | "Bad Client Protocol Version" => PROTOCOL_ERROR,
            "Maximum Message Payload Exceeded" => TOO_BIG,
            "MQTT Session Failure" => INTERNAL_ERROR,
            _ => POLICY_VIOLATION,
        };
        Self::new(code, reason)
    }

    /// The error is the answer to a frame that is not well formed.
    pub(super) fn parse(payload: &[u8]) -> Result<Self, Self> {
        let (code, reason) = match payload {
            [] => return Ok(Self::default()),
            [_] => return Err(Self::violation("close frame payload cannot be 1 byte")),
            [high, low, reason @ ..] => (u16::from_be_bytes([*high, *low]), reason),
        };
        if !matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999) {
            return Err(Self::violation("invalid close status code"));
        }
        let reason = str::from_utf8(reason).map_err(|_| Self::NOT_UTF8)?;
        Ok(Self { code: Some(code), reason: reason.to_owned().into() })
    }

    pub(super) fn payload(&self) -> Vec<u8> {
        let reason = &self.reason[..self.reason.floor_char_boundary(CONTROL_MAX - 2)];
        self.code.map_or_else(Vec::new, |code| [&code.to_be_bytes(), reason.as_bytes()].concat())
    }
}
