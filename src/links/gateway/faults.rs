//! Why a gateway link is ended, in the words that nats-server's operators know.

use std::borrow::Cow;

use crate::links::party::Fault;

/// One that is logged here and told to the peer.
fn shared(reason: &'static str, text: impl Into<Cow<'static, str>>) -> Fault {
    let text = text.into();
    Fault { reason, cause: Some(text.clone()), told: Some(text) }
}

pub fn violation(text: impl Into<Cow<'static, str>>) -> Fault {
    shared("Protocol Violation", text)
}

pub fn out_of_turn(operation: &str) -> Fault {
    violation(format!("Unexpected {operation} on a gateway connection"))
}

pub fn wrong_port(text: impl Into<Cow<'static, str>>) -> Fault {
    shared("Incorrect Port", text)
}

pub fn wrong_gateway(cause: String, told: String) -> Fault {
    Fault { reason: "Wrong Gateway", cause: Some(cause.into()), told: Some(told.into()) }
}

pub fn duplicate_name(name: &str) -> Fault {
    shared("Duplicate Server Name", format!("Remote server has a duplicate name: {name:?}"))
}

/// The authority has logged the cause.
pub fn unauthorized() -> Fault {
    let told = Some("Authorization Violation".into());
    Fault { reason: "Authentication Failure", cause: None, told }
}

pub fn late_login() -> Fault {
    shared("Authentication Timeout", "Authentication Timeout")
}

pub fn late_info() -> Fault {
    Fault { reason: "Stale Connection", cause: Some("No INFO came in time".into()), told: None }
}

pub fn unpinned() -> Fault {
    let cause = Some("Its certificate is not among the pinned ones".into());
    Fault { reason: "TLS Handshake Failure", cause, told: None }
}

pub fn complaint(text: &[u8]) -> Fault {
    let cause = format!("Gateway Error '{}'", text.escape_ascii());
    Fault { reason: "Remote Error", cause: Some(cause.into()), told: None }
}
