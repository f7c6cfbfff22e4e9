//! The clock that a consumer's ack waits and nak delays go by.
//!
//! Their times are stored, so they are those of a wall clock. But while any message is pending this
//! one runs steadily, whatever the server's does, and it never starts behind the times that it finds.
//! So no wait lasts longer than its own length from when this consumer started to run here.

use midge_shards::Instant;
use midge_storage::Time;

use super::state::State;
use crate::jetstream::context::World;

pub struct Clock {
    set_to: Time,
    set_at: Instant,
}

impl Clock {
    pub fn new(state: &State, world: &World) -> Self {
        let set_to = state.latest_time().map_or(world.time, |latest| latest.max(world.time));
        Self { set_to, set_at: world.now }
    }

    #[inline]
    pub fn time(&self, now: Instant) -> Time {
        self.set_to.after(now - self.set_at)
    }

    /// When it will show `time`, or `now` if it has.
    pub fn instant(&self, time: Time, now: Instant) -> Instant {
        now + time.since(self.time(now))
    }
}
