//! Which of the waiting pulls may have the next message, under a priority policy (ADR-42).

use midge_shards::Instant;
use midge_storage::Time;
use serde::{Deserialize, Serialize};

use crate::jetstream::api::Moment;
use crate::jetstream::config::{ConsumerConfig, PriorityPolicy};
use crate::jetstream::context::World;

/// As long as nats-server's, which are NUIDs.
pub const PIN_ID_LEN: usize = 22;

/// What a pull says of its place among the others.
#[derive(Debug, Default, PartialEq)]
pub struct Claim {
    pub group: String,
    pub min_pending: u64,
    pub min_ack_pending: u64,
    /// The pin that its client has, or believes it has.
    pub id: String,
    pub priority: u8,
}

/// What the next message is one of.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub pending: u64,
    pub ack_pending: u64,
}

/// The client that gets all messages. It lasts no longer than the leader that chose it.
pub struct Pin {
    pub id: String,
    pub group: String,
    since: Time,
    pub pulled_at: Instant,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupInfo {
    group: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pinned_client_id: String,
    #[serde(default)]
    pinned_ts: Moment,
}

impl Claim {
    /// `None` if it must wait. Of the others the lowest goes first.
    pub fn rank(&self, policy: PriorityPolicy, pin: Option<&Pin>, backlog: Backlog) -> Option<u8> {
        match policy {
            PriorityPolicy::None => Some(0),
            PriorityPolicy::Overflow => self.is_overflow(backlog).then_some(0),
            PriorityPolicy::PinnedClient => (self.id == Pin::id_of(pin)).then_some(0),
            PriorityPolicy::Prioritized => Some(self.priority),
        }
    }

    fn is_overflow(&self, backlog: Backlog) -> bool {
        (self.min_pending, self.min_ack_pending) == (0, 0)
            || (1..=backlog.pending).contains(&self.min_pending)
            || (1..=backlog.ack_pending).contains(&self.min_ack_pending)
    }
}

impl Pin {
    pub fn new(group: &str, world: &mut World) -> Self {
        let id = (0..PIN_ID_LEN).map(|_| world.random.alphanumeric()).collect();
        Self { id, group: group.into(), since: world.time, pulled_at: world.now }
    }

    pub fn expires_at(&self, config: &ConsumerConfig) -> Instant {
        self.pulled_at + config.priority_timeout.positive().unwrap_or_default()
    }

    fn id_of(pin: Option<&Self>) -> &str {
        pin.map_or("", |pin| &pin.id)
    }
}

impl GroupInfo {
    /// As in nats-server, all groups share one pin, and the first stands for them.
    pub fn all(config: &ConsumerConfig, pin: Option<&Pin>) -> Vec<Self> {
        let show = |group: &String| Self {
            group: group.clone(),
            pinned_client_id: Pin::id_of(pin).into(),
            pinned_ts: pin.map(|pin| pin.since.into()).unwrap_or_default(),
        };
        config.priority_groups.first().map(show).into_iter().collect()
    }
}
