//! What a client can get wrong, and what it is told.
//!
//! `Display` is for the log and names the cause. It never quotes input that could hold a secret.

use std::fmt::{self, Write};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("Unknown protocol operation, starting {0}")]
    UnknownOperation(Quoted),
    #[error("Malformed {0}: wrong number of arguments")]
    ArgumentCount(&'static str),
    #[error("Malformed {0}: bad or missing size")]
    BadSize(&'static str),
    #[error("Malformed HPUB: the headers are longer than the whole message")]
    HeadersTooLong,
    #[error("Malformed message: no CRLF after the {0} bytes announced")]
    UnterminatedPayload(usize),
    #[error("Malformed {verb}: {problem}")]
    BadJson { verb: &'static str, problem: String },
    #[error("maximum control line exceeded: longer than {0}")]
    ControlLineTooLong(usize),
    #[error("maximum payload exceeded: {size} vs {limit}")]
    PayloadTooLarge { size: usize, limit: usize },
    #[error("message headers not supported")]
    HeadersNotSupported,
    #[error("invalid client protocol")]
    BadProtocolLevel,
    #[error("no responders requires headers support")]
    NoRespondersWithoutHeaders,
    #[error("authentication error: a client cannot choose its account")]
    AccountChosen,
    #[error("authentication error: it spoke before CONNECT")]
    NotLoggedIn,
    #[error("authentication error")]
    Unauthorized,
    /// For want of a trusted proxy, with its reason.
    #[error("authentication error: {0}")]
    Unproxied(&'static str),
    #[error("authentication timeout")]
    LoginTimeout,
    #[error("user authentication expired")]
    UserExpired,
    #[error("account authentication expired")]
    AccountExpired,
    #[error("user authentication revoked")]
    Revoked,
    #[error("maximum account active connections exceeded")]
    AccountFull,
    #[error("maximum connections exceeded")]
    TooManyConnections,
    #[error("maximum subscriptions exceeded")]
    TooManySubscriptions,
    #[error("Subscription Violation Too Many Tokens - Subject {0}")]
    TooManyTokens(Quoted),
    #[error("Invalid subject {0}")]
    InvalidSubject(Quoted),
    #[error("Invalid publish subject {0}")]
    InvalidPublishSubject(Quoted),
    #[error("Publish Violation - Subject {0}")]
    PublishDenied(Quoted),
    #[error("Publish Violation - Reply {0}")]
    ReplyDenied(Quoted),
    #[error("Subscription Violation - Subject {0}")]
    SubscribeDenied(Interest),
    #[error("Removed sub {0} (sid {1}) - not authorized")]
    SubscriptionRevoked(Interest, Quoted),
    #[error("Stale Client Connection - Closing")]
    Stale,
    #[error("Client Error {0}")]
    Reported(Quoted),
    /// With MQTT 5's reason code.
    #[error("MQTT error: {cause}")]
    Mqtt { code: u8, cause: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    Continue,
    Close,
}

impl ClientError {
    /// The text of the `-ERR`, where nats-server sends one, and what follows it.
    pub fn wire(&self) -> (Option<String>, Then) {
        let close = |text: &str| (Some(text.into()), Then::Close);
        let go_on = |text: &str| (Some(text.into()), Then::Continue);
        let denied = |what| go_on(&format!("Permissions Violation for {what}"));
        match self {
            Self::UnknownOperation(_) | Self::UnterminatedPayload(_) => {
                close("Unknown Protocol Operation")
            }
            Self::ArgumentCount(_)
            | Self::BadSize(_)
            | Self::HeadersTooLong
            | Self::BadJson { .. }
            | Self::HeadersNotSupported
            | Self::Mqtt { .. }
            | Self::Reported(_) => (None, Then::Close),
            Self::ControlLineTooLong(_) => close("maximum control line exceeded"),
            Self::PayloadTooLarge { .. } => close("Maximum Payload Violation"),
            Self::BadProtocolLevel => close("invalid client protocol"),
            Self::NoRespondersWithoutHeaders => close("no responders requires headers support"),
            Self::AccountChosen | Self::NotLoggedIn | Self::Unauthorized | Self::Unproxied(_) => {
                close("Authorization Violation")
            }
            Self::LoginTimeout => close("Authentication Timeout"),
            Self::UserExpired => close("User Authentication Expired"),
            Self::AccountExpired => close("Account Authentication Expired"),
            Self::Revoked => close("User Authentication Revoked"),
            Self::AccountFull => close("maximum account active connections exceeded"),
            Self::TooManyConnections => close("maximum connections exceeded"),
            Self::Stale => close("Stale Connection"),
            Self::TooManySubscriptions => go_on("maximum subscriptions exceeded"),
            Self::InvalidSubject(_) => go_on("Invalid Subject"),
            Self::InvalidPublishSubject(_) => go_on("Invalid Publish Subject"),
            Self::TooManyTokens(subject) => {
                denied(format!("Subscription to {subject}, too many tokens"))
            }
            Self::PublishDenied(subject) => denied(format!("Publish to {subject}")),
            Self::ReplyDenied(reply) => denied(format!("Publish with Reply of {reply}")),
            Self::SubscribeDenied(interest) => denied(format!("Subscription to {interest}")),
            Self::SubscriptionRevoked(interest, sid) => {
                denied(format!("Subscription to {interest} (sid {sid})"))
            }
        }
    }

    /// What a disconnect event gives as the reason, if this closes the connection.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::ControlLineTooLong(_) => "Maximum Control Line Exceeded",
            Self::PayloadTooLarge { .. } => "Maximum Message Payload Exceeded",
            Self::BadProtocolLevel => "Bad Client Protocol Version",
            Self::NoRespondersWithoutHeaders => "No Responders Requires Headers",
            Self::AccountChosen | Self::NotLoggedIn | Self::Unauthorized => {
                "Authentication Failure"
            }
            Self::Unproxied(reason) => reason,
            Self::LoginTimeout => "Authentication Timeout",
            Self::UserExpired | Self::AccountExpired => "Authentication Expired",
            Self::Revoked => "Credentials Revoked",
            Self::AccountFull => "Maximum Account Connections Exceeded",
            Self::TooManyConnections => "Maximum Connections Exceeded",
            Self::TooManySubscriptions => "Maximum Subscriptions Exceeded",
            Self::Stale => "Stale Connection",
            Self::Reported(_) => "Parse Error",
            _ => "Protocol Violation",
        }
    }
}

/// A subscription's subject and queue, as errors name them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interest(Quoted, Option<Quoted>);

impl Interest {
    pub fn new(subject: &[u8], queue: Option<&[u8]>) -> Self {
        Self(subject.into(), queue.map(Quoted::from))
    }
}

impl fmt::Display for Interest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(subject, None) => write!(out, "{subject}"),
            Self(subject, Some(queue)) => write!(out, "{subject} using queue {queue}"),
        }
    }
}

/// A client's bytes, shown in quotes with Go's escapes: they cannot end a line, ours or a client's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quoted(Box<[u8]>);

impl From<&[u8]> for Quoted {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '"' | '\\' | '\t' | '\r' | '\n' => {
                        write!(out, "{}", character.escape_default())
                    }
                    '\0'..' ' | '\x7f' => write!(out, "\\x{:02x}", u32::from(character)),
                    _ if character.is_control() => write!(out, "\\u{:04x}", u32::from(character)),
                    _ => out.write_char(character),
                }?;
            }
            chunk.invalid().iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))?;
        }
        out.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_leaves_no_control_character() {
        let quoted = Quoted::from(&b"a\"\\\r\n\x00\xff\xc3\xa9\xc2\x85"[..]);
        assert_eq!(quoted.to_string(), r#""a\"\\\r\n\x00\xffé\u0085""#);
    }
}
