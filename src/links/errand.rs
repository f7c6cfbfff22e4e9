//! What a shard hands to helper threads.

use crate::auth::exchange::{Letter, Request};
use crate::links::exchange::Dial;
use crate::transport::Shake;

/// Work for another thread. It leaves at the end of the turn, with the rest of the output.
pub enum Errand {
    Authority(Request),
    Handshake(Shake),
    Dial(Dial),
    /// A request in the system account.
    System(Letter),
}
