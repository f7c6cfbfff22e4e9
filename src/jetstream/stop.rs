//! The steps of a clean stop. Leaders resign first, while the server still hears its peers.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::rare;

use super::context::Context;
use super::residents::Residents;
use super::stream::WITHDRAWAL;

/// How long a step waits for other shards and servers, which may be stopping too.
const GRACE: Duration = Duration::from_secs(1);
/// For one more leader to make way. There may be thousands.
const RELIEF: Duration = Duration::from_secs(3);

/// Each wait ends by its moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Serving,
    AskedToResign,
    /// Leaders take the last publishes that are on their way to them.
    Withdrawing(Instant),
    /// Leaders commit what they have, and make way for others. With how many had done so.
    HandingOver(Instant, u64),
    Resigned,
    /// The server takes no more input.
    AskedToStop,
    /// Calls that have come may still be on their way between the shards.
    Draining(Instant),
    /// What has been proposed is committed and answered. Only the wait for a quorum has an end.
    Suspending(Instant),
    Closing,
}

impl Phase {
    /// `is_quiet` says that no call is on its way, as far as this shard can tell.
    #[cold]
    pub fn advance(self, is_quiet: bool, residents: &mut Residents, cx: &mut Context) -> Self {
        let now = cx.world.now;
        match self {
            Self::AskedToResign if cx.world.cluster.is_on() => {
                residents.withdraw(&mut cx.world);
                Self::Withdrawing(now + WITHDRAWAL)
            }
            Self::Withdrawing(until) if now >= until => {
                cx.world.cluster.resign();
                cx.groups.abstain();
                Self::HandingOver(now + RELIEF, cx.groups.falls())
            }
            Self::HandingOver(_, falls)
                if falls < cx.groups.falls() && cx.groups.is_being_relieved(&cx.world) =>
            {
                Self::HandingOver(now + RELIEF, cx.groups.falls())
            }
            Self::HandingOver(until, _)
                if now < until && cx.groups.is_being_relieved(&cx.world) =>
            {
                self
            }
            Self::AskedToResign | Self::HandingOver(..) => Self::Resigned,
            Self::AskedToStop => Self::Draining(now + GRACE),
            Self::Draining(until) if is_quiet || now >= until => {
                residents.close(cx);
                Self::Suspending(now + GRACE)
            }
            Self::Suspending(until) if now >= until => {
                rare!("a stop gives up waiting for a quorum");
                cx.groups.close(cx.storage);
                Self::Suspending(Instant::NEVER)
            }
            _ => self,
        }
    }

    /// Closes the store, once all is at rest.
    #[inline]
    pub fn finish(&mut self, residents: &Residents, cx: &mut Context) {
        if matches!(self, Self::Suspending(_)) && residents.are_at_rest() {
            cx.groups.close(cx.storage);
            cx.storage.close();
            *self = Self::Closing;
        }
    }

    /// `is_idle` is about the directory, if this shard has it.
    #[inline]
    pub fn deadline(self, is_idle: impl FnOnce() -> bool) -> Instant {
        match self {
            Self::Serving | Self::Resigned | Self::Closing => Instant::NEVER,
            Self::AskedToResign | Self::AskedToStop => Instant::ZERO,
            Self::Draining(_) if is_idle() => Instant::ZERO,
            Self::Withdrawing(until)
            | Self::HandingOver(until, _)
            | Self::Draining(until)
            | Self::Suspending(until) => until,
        }
    }
}
