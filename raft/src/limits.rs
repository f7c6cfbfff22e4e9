//! How much a host holds, and how long it waits.

use std::time::Duration;

/// Other times are counted in these. A poll counts one at most, however late it is, so a shard that
/// has stalled does not blame its peers for the silence.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How often a shard tells other servers that it lives. By the clock, as its ticks may be slow.
pub(crate) const PULSE: Duration = Duration::from_millis(500);

/// Between the heartbeats of a group that is not quiet.
pub(crate) const BEAT: u64 = 3;
/// A shard that says nothing for this long is taken for dead.
pub(crate) const SILENCE: u64 = 24;
/// The same for a replica whose shard is heard, and may only be busy; and for our own disk.
pub(crate) const PATIENCE: u64 = 60;
/// Between one voter's turn to campaign and the next one's, so that they do not split the vote.
pub(crate) const STAGGER: u64 = 3;
/// The least between campaigns, and between tries of a write or a fetch.
pub(crate) const RETRY: u64 = 4;
/// Proposals are refused for no longer than this, for a successor that does not take over.
pub(crate) const HANDOVER: u64 = 15;
/// A quiet group is looked at about this often, in case the news that should wake it was lost.
pub(crate) const AUDIT: u64 = 200;

/// A group that is founded again starts at the next multiple of this term. So its entries are told
/// from those of any replica that missed that.
pub const ERA: u64 = 1_000_000;

/// In entries, each of which is a turn's work. A follower that is further behind is not current.
pub(crate) const LAG: u64 = 1024;

/// In bytes. A group's replicas must agree on the first two.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entry: usize,
    /// A group takes no proposal while this much is not applied.
    pub unapplied: usize,
    /// Nor while all of the shard's have this much, unless it has none itself.
    pub unapplied_total: usize,
    /// Of the applied entries that are kept for replicas that lag. They get snapshots beyond it.
    pub retained_total: usize,
    /// A message takes no more entries once it is this long, nor a batch more messages.
    pub batch: usize,
    /// Of a snapshot's part, roughly. A poll exports about one.
    pub part: usize,
    /// Of all the parts that the shard sends.
    pub catch_up_per_second: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            entry: 80 << 20,
            unapplied: 8 << 20,
            unapplied_total: 64 << 20,
            retained_total: 64 << 20,
            batch: 256 << 10,
            part: 512 << 10,
            catch_up_per_second: 128 << 20,
        }
    }
}
