//! The elections whose winner a replica has heard of.

use std::time::Duration;

use midge_raft::{Role, ServerId};
use midge_shards::Instant;

/// More than a rolling restart brings.
const REMEMBERED: usize = 5;

#[derive(Default)]
pub(super) struct Elections {
    count: u64,
    /// The last one followed, unless this replica has led since.
    followed: Option<ServerId>,
    /// By their number, modulo its length.
    times: [Instant; REMEMBERED],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ElectionReport {
    pub count: u64,
    /// How long ago the first of the [latest](Self::LATEST) was, if there have been so many.
    pub latest_within: Option<Duration>,
}

impl ElectionReport {
    pub const LATEST: usize = REMEMBERED;
}

impl Elections {
    pub fn note(&mut self, role: Role, now: Instant) {
        self.followed = match role {
            Role::Leading => None,
            Role::Following(leader) if self.followed != Some(leader) => Some(leader),
            // To lose touch with a leader and find it again takes no election.
            Role::Following(_) | Role::Leaderless => return,
        };
        self.times[self.count as usize % REMEMBERED] = now;
        self.count += 1;
    }

    pub fn report(&self, now: Instant) -> ElectionReport {
        let oldest = self.times[self.count as usize % REMEMBERED];
        let latest_within = (self.count >= REMEMBERED as u64).then(|| now - oldest);
        ElectionReport { count: self.count, latest_within }
    }
}
