//! The client protocol. Each transcript is run against nats-server too, which decides what is right.

mod connect;
mod headers;
mod keepalive;
mod limits;
mod publish;
mod subscribe;
mod syntax;

use crate::support::Connection;

/// The sids of the messages on their way to `client`, sorted: their order is not promised.
#[track_caller]
fn sids(client: &mut Connection) -> Vec<String> {
    let mut sids: Vec<String> = client.messages().into_iter().map(|message| message.sid).collect();
    sids.sort();
    sids
}
