//! When each message of a fixed rate is due, and how late something is for it.
//!
//! A sender that waits for answers sends nothing during a stall, and so counts the stall once. Here
//! every message that was due in it counts, from the time that it was due.

use std::time::{Duration, Instant};

pub struct Schedule {
    start: Instant,
    period: Duration,
    pub total: u64,
}

impl Schedule {
    pub fn new(start: Instant, period: Duration, length: Duration) -> Self {
        Self { start, period, total: length.as_nanos().div_ceil(period.as_nanos()) as u64 }
    }

    pub fn time_of(&self, message: u64) -> Instant {
        self.start + Duration::from_nanos(message * self.period.as_nanos() as u64)
    }

    /// How many messages should have been sent.
    pub fn due_by(&self, now: Instant) -> u64 {
        let Some(elapsed) = now.checked_duration_since(self.start) else { return 0 };
        self.total.min(1 + (elapsed.as_nanos() / self.period.as_nanos()) as u64)
    }

    pub fn nanoseconds_late(&self, message: u64, now: Instant) -> u64 {
        (now - self.time_of(message)).as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn messages_fall_due_by_the_clock_alone() {
        let start = Instant::now() + MS;
        let schedule = Schedule::new(start, 10 * MS, 100 * MS);
        assert_eq!(schedule.due_by(start - MS), 0);
        for (elapsed, due) in [(0, 1), (9, 1), (10, 2), (55, 6), (90, 10), (5000, 10)] {
            assert_eq!(schedule.due_by(start + elapsed * MS), due, "after {elapsed} ms");
        }
    }

    #[test]
    fn a_stall_counts_for_every_message_that_was_due_in_it() {
        let start = Instant::now();
        let schedule = Schedule::new(start, 10 * MS, 100 * MS);
        let resumed = start + 45 * MS;
        let late = (0..schedule.due_by(resumed)).map(|it| schedule.nanoseconds_late(it, resumed));
        assert_eq!(late.map(|it| it / 1_000_000).collect::<Vec<_>>(), [45, 35, 25, 15, 5]);
    }
}
