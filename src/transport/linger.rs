//! Keeps a closing socket open while its peer is still taking what the kernel holds for it.
//!
//! Once it is closed, any byte from the peer draws a reset, and that discards the rest.

use std::time::Duration;

use midge_shards::Instant;

/// How long a peer may go without taking anything.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_LOOK: Duration = Duration::from_millis(2);

pub struct Linger {
    end: Instant,
    unacknowledged: usize,
    last_progress: Instant,
    next_look: Instant,
}

impl Linger {
    pub fn new(now: Instant, allowed: Duration) -> Self {
        Self { end: now + allowed, unacknowledged: usize::MAX, last_progress: now, next_look: now }
    }

    /// Nothing reports an acknowledgement, so we look, ever less often.
    pub fn deadline(&self) -> Instant {
        self.next_look
    }

    pub fn gives_up(&mut self, unacknowledged: usize, now: Instant) -> bool {
        if unacknowledged < self.unacknowledged {
            (self.unacknowledged, self.last_progress) = (unacknowledged, now);
        }
        let end = self.end.min(self.last_progress + PATIENCE);
        self.next_look = end.min(now + FIRST_LOOK + (now - self.last_progress));
        end <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long it lingers for a peer that takes `step` bytes between looks.
    fn lingers_for(step: usize) -> Duration {
        let (mut linger, mut left) = (Linger::new(Instant::ZERO, PATIENCE * 10), 1 << 20);
        while !linger.gives_up(left, linger.deadline()) {
            left -= step;
        }
        linger.deadline() - Instant::ZERO
    }

    #[test]
    fn progress_earns_time_up_to_the_deadline() {
        assert_eq!((lingers_for(0), lingers_for(1)), (PATIENCE, PATIENCE * 10));
    }
}
