//! What streams and consumers may use during a turn.

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::{Storage, Time};

use super::Host;
use super::cluster::{Cluster, Letter};
use super::groups::Groups;
use crate::auth::exchange::Policy;
use crate::options::jetstream::settings::ServerLimits;

/// All but the storage, which is busy while it reports what it has applied.
pub struct World<'a> {
    pub host: &'a mut dyn Host,
    pub cluster: &'a mut Cluster,
    pub policy: &'a Policy,
    /// The policy's.
    pub limits: &'a ServerLimits,
    /// Empty if there is none.
    pub domain: &'a str,
    pub now: Instant,
    /// The wall clock, which can go back.
    pub time: Time,
    pub random: &'a mut fastrand::Rng,
}

impl World<'_> {
    /// To this server too, where it comes in a later turn.
    pub fn post(&mut self, to: ServerId, letter: Letter) {
        self.cluster.send_letter(self.host, to, &letter);
    }
}

pub struct Context<'a> {
    pub world: World<'a>,
    pub storage: &'a mut Storage,
    pub groups: &'a mut Groups,
}
