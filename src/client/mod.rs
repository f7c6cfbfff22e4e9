//! Client connections: what they ask for, what they are sent, and how they end.

mod clients;
mod deadlines;
mod delivery;
mod seat;
mod session;
mod trace;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;

use indexmap::IndexMap;

use crate::accounts::AccountId;
use crate::protocol::{Connect, Quoted};
use crate::routing::{Origin, Sid, SubscriptionId};
use crate::transport::Link;
pub use clients::{Arrival, Clients, Closed};
pub use seat::{Seat, Seating};
pub use session::{Session, Wait};

pub struct Client {
    pub link: Link,
    /// Unique in the server, where a socket's id is unique only in its shard.
    cid: u64,
    address: SocketAddr,
    _seat: Option<Seat>,
    account: AccountId,
    connect: Connect,
    greeting: Greeting,
    /// Ordered by use rather than by hash, so that a seed replays.
    subscriptions: IndexMap<Sid, SubscriptionId, ahash::RandomState>,
    /// All its subscriptions are on their way out.
    withdrawing: bool,
    /// The publishers that are held back until this client catches up.
    holding: BTreeSet<Origin>,
}

/// How far a client has come through CONNECT, PING, PONG and the INFO that ends them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Greeting {
    AwaitsConnect,
    AwaitsPing,
    Done,
}

impl Client {
    /// Whether it is paused, and nothing of its own keeps it so.
    pub fn can_resume(&self) -> bool {
        self.link.paused && !self.link.pace.is_held() && !self.withdrawing
    }
}

/// How the log names a client.
impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} - cid:{}", self.address, self.cid)?;
        let Connect { version, lang, name, .. } = &self.connect;
        let version = if version.is_empty() { String::new() } else { format!("v{version}") };
        let parts: Vec<&str> =
            [&*version, lang, name].into_iter().filter(|part| !part.is_empty()).collect();
        if !parts.is_empty() {
            write!(out, " - {}", Quoted::from(parts.join(":").as_bytes()))?;
        }
        Ok(())
    }
}
