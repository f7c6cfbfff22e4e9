//! Why a gateway link is ended, in the words that nats-server's operators know.

use std::borrow::Cow;

use crate::links::party::Fault;
use crate::protocol::Quoted;

/// One that is logged here and told to the peer.
fn shared(reason: &'static str, text: impl Into<Cow<'static, str>>) -> Fault {
    let text = text.into();
    Fault::new(reason).because(text.clone()).telling(text)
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
    Fault::new("Wrong Gateway").because(cause).telling(told)
}

pub fn duplicate_name(name: &str) -> Fault {
    shared("Duplicate Server Name", format!("Remote server has a duplicate name: {name:?}"))
}

/// The authority has logged the cause.
pub fn unauthorized() -> Fault {
    Fault::new("Authentication Failure").telling("Authorization Violation")
}

pub fn late_login() -> Fault {
    shared("Authentication Timeout", "Authentication Timeout")
}

pub fn late_info() -> Fault {
    Fault::new("Stale Connection").because("No INFO came in time")
}

pub fn unpinned() -> Fault {
    Fault::new("TLS Handshake Failure").because("Its certificate is not among the pinned ones")
}

pub fn complaint(text: &[u8]) -> Fault {
    Fault::new("Remote Error").because(format!("Gateway Error {}", Quoted::from(text)))
}
