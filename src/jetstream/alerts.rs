//! Tells the system account that the server is out of storage, or is turning calls away, and
//! tells its peers that it cannot write.
//!
//! Each shard has its own disk queue, so one shard gathers these and speaks for the server.

use std::mem;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::Failure;
use serde_json::{Value, json};

use super::Memo;
use super::api::advise;
use super::context::{Context, World};
use super::memo::DIRECTORY;

/// A server that is overloaded is not to be kept busy with saying so.
const REFUSALS_INTERVAL: Duration = Duration::from_secs(1);
/// The shards find the disk full one after another, and again whenever a little room is used up.
const FULL_DISK_INTERVAL: Duration = Duration::from_secs(60);

pub enum Alert {
    FullDisk,
    RefusedCall,
    /// A shard has ceased to be able to write, for whatever reason.
    Obstructed,
    Cleared,
}

#[derive(Default)]
pub struct Alerts {
    /// This shard's, at its last turn.
    was_full: bool,
    was_obstructed: bool,
    obstructed_shards: usize,
    next_full_disk: Instant,
    /// Since the last advisory.
    refusals: u64,
    next_refusals: Instant,
}

impl Alert {
    pub fn raise(self, world: &mut World) {
        world.host.send(DIRECTORY, Memo::Alert(self));
    }
}

impl Alerts {
    pub fn hear(&mut self, alert: Alert, world: &mut World) {
        match alert {
            Alert::RefusedCall => self.refusals += 1,
            Alert::Obstructed => self.count_obstructed(self.obstructed_shards + 1, world),
            Alert::Cleared => self.count_obstructed(self.obstructed_shards - 1, world),
            Alert::FullDisk if world.now < self.next_full_disk => {}
            Alert::FullDisk => {
                self.next_full_disk = world.now + FULL_DISK_INTERVAL;
                let fields =
                    json!({"server_id": world.host.server_id(), "cluster": world.policy.cluster});
                announce("SERVER.OUT_OF_STORAGE", "server_out_of_space", fields, world);
            }
        }
    }

    #[inline]
    pub fn tend(&mut self, cx: &mut Context) {
        let (obstacle, world) = (cx.storage.obstacle(), &mut cx.world);
        let (is_obstructed, is_full) = (obstacle.is_some(), obstacle.is_some_and(Failure::is_full));
        if mem::replace(&mut self.was_obstructed, is_obstructed) != is_obstructed {
            if is_obstructed { Alert::Obstructed } else { Alert::Cleared }.raise(world);
        }
        if !mem::replace(&mut self.was_full, is_full) && is_full {
            Alert::FullDisk.raise(world);
        }
        if self.deadline() <= world.now {
            self.next_refusals = world.now + REFUSALS_INTERVAL;
            let fields = json!({"dropped": mem::take(&mut self.refusals)});
            announce("API.LIMIT_REACHED", "api_limit_reached", fields, world);
        }
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.refusals > 0 { self.next_refusals } else { Instant::NEVER }
    }

    fn count_obstructed(&mut self, shards: usize, world: &mut World) {
        self.obstructed_shards = shards;
        world.cluster.set_obstructed(shards > 0);
    }
}

#[cold]
fn announce(event: &str, kind: &str, mut fields: Value, world: &mut World) {
    if let Some(system) = world.policy.accounts.system() {
        fields["server"] = world.host.server_name().into();
        let kind = format!("io.nats.jetstream.advisory.v1.{kind}");
        advise(world, system, &format!("$JS.EVENT.ADVISORY.{event}"), &kind, fields);
    }
}
