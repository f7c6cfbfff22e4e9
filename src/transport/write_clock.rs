//! `write_deadline`: whatever is waiting when a flush starts must be gone within it.

use std::time::Duration;

use midge_shards::Instant;

pub struct WriteClock {
    deadline: Instant,
    /// The bytes of the flush under way, and how many of them the socket has taken.
    flush_len: usize,
    written: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Missed {
    pub flush_len: usize,
    pub written: usize,
}

impl WriteClock {
    pub const IDLE: Self = Self { deadline: Instant::NEVER, flush_len: 0, written: 0 };

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Starts a flush of `pending` bytes, unless one is under way.
    #[inline]
    pub fn start(&mut self, pending: usize, now: Instant, allowed: Duration) {
        if self.flush_len == 0 {
            *self = Self { deadline: now + allowed, flush_len: pending, written: 0 };
        }
    }

    #[inline]
    pub fn wrote(&mut self, bytes: usize) {
        self.written += bytes;
        if self.written >= self.flush_len {
            *self = Self::IDLE;
        }
    }

    /// Gives up on a flush that has run out of time.
    pub fn handle_timeout(&mut self, now: Instant) -> Option<Missed> {
        (self.deadline <= now).then(|| {
            let Self { flush_len, written, .. } = std::mem::replace(self, Self::IDLE);
            Missed { flush_len, written }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_trickle_does_not_put_the_deadline_off() {
        let mut clock = WriteClock::IDLE;
        clock.start(100, Instant::ZERO, SECOND);
        clock.wrote(60);
        clock.start(500, Instant::ZERO + SECOND / 2, SECOND);
        let missed = clock.handle_timeout(Instant::ZERO + SECOND);
        assert_eq!(missed, Some(Missed { flush_len: 100, written: 60 }));
    }

    #[test]
    fn a_finished_flush_has_no_deadline() {
        let mut clock = WriteClock::IDLE;
        clock.start(100, Instant::ZERO, SECOND);
        clock.wrote(100);
        assert_eq!(clock.deadline(), Instant::NEVER);
    }
}
