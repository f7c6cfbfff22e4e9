//! What slows deliveries down: a lagging subscriber, a rate limit, a replay at the original speed.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{Stored, StreamSeq, Time};

/// A hold ends by itself, since its release can be lost.
const HOLD_MAX: Duration = Duration::from_millis(100);
/// No pause is shorter.
const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pace {
    held_until: Instant,
    rate: Option<Rate>,
    replay: Option<Replay>,
}

struct Rate {
    bits_per_second: u64,
    /// How far it may get ahead of the rate.
    burst: Duration,
    /// When all that has been sent would have gone at the rate.
    paid_until: Instant,
}

struct Replay {
    /// Later messages are live.
    up_to: StreamSeq,
    /// When the last message was stored, and when it was delivered.
    previous: Option<(Time, Instant)>,
}

impl Pace {
    /// Zero is no limit. `burst` bytes may go at once.
    pub fn limit_rate(&mut self, bits_per_second: u64, burst: usize) {
        self.rate = (bits_per_second > 0).then(|| Rate {
            bits_per_second,
            burst: time_for(burst, bits_per_second),
            paid_until: Instant::ZERO,
        });
    }

    pub fn replay(&mut self, up_to: StreamSeq) {
        self.replay = Some(Replay { up_to, previous: None });
    }

    pub fn hold(&mut self, now: Instant) {
        self.held_until = now + HOLD_MAX;
    }

    pub fn release(&mut self) {
        self.held_until = Instant::ZERO;
    }

    /// Until when `message`, which takes `size` bytes, must wait, if it must.
    #[inline]
    pub fn pause(&self, message: &Stored, size: usize, now: Instant) -> Option<Instant> {
        let mut wait = self.held_until - now;
        if let Some(rate) = &self.rate {
            // One that is larger than a burst waits only for those before it.
            let allowed = rate.burst.saturating_sub(time_for(size, rate.bits_per_second));
            wait = wait.max((rate.paid_until - now).saturating_sub(allowed));
        }
        if let Some(Replay { up_to, previous: Some((stored, delivered)) }) = self.replay
            && message.seq <= up_to
            && let gap = message.time.since(stored)
            && gap > TICK
        {
            wait = wait.max(delivered + gap - now);
        }
        (!wait.is_zero()).then(|| now + wait.max(TICK))
    }

    #[inline]
    pub fn served(&mut self, message: &Stored, size: usize, now: Instant) {
        if let Some(rate) = &mut self.rate {
            rate.paid_until = rate.paid_until.max(now) + time_for(size, rate.bits_per_second);
        }
        // A redelivery does not take the replay back.
        if let Some(replay) = &mut self.replay
            && replay.previous.is_none_or(|(stored, _)| stored <= message.time)
        {
            replay.previous = Some((message.time, now));
        }
    }
}

fn time_for(bytes: usize, bits_per_second: u64) -> Duration {
    let nanos = bytes as u128 * 8_000_000_000 / u128::from(bits_per_second);
    Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
}
