//! Why a gateway link is ended, in the words that nats-server's operators know.

use std::borrow::Cow;

use crate::links::party::Fault;
use crate::protocol::Quoted;

pub fn out_of_turn(operation: &str) -> Fault {
    Fault::violation(format!("Unexpected {operation} on a gateway connection"))
}

pub fn wrong_port(text: impl Into<Cow<'static, str>>) -> Fault {
    Fault::shared("Incorrect Port", text)
}

pub fn wrong_gateway(cause: String, told: String) -> Fault {
    Fault::new("Wrong Gateway").because(cause).telling(told)
}

pub fn duplicate_name(name: &str) -> Fault {
    Fault::shared("Duplicate Server Name", format!("Remote server has a duplicate name: {name:?}"))
}

pub fn late_info() -> Fault {
    Fault::new("Stale Connection").because("No INFO came in time")
}

pub fn complaint(text: &[u8]) -> Fault {
    Fault::new("Remote Error").because(format!("Gateway Error {}", Quoted::from(text)))
}
