//! How much of its time a shard spends working.

use std::time::Duration;

use crate::Instant;

const WINDOW: Duration = Duration::from_millis(500);

/// Counts all time as work except what it is told was idle.
pub struct LoadMeter {
    started: Instant,
    idle: Duration,
    /// The starts of the window before this one and of this one, and the idle time by then.
    marks: [(Instant, Duration); 2],
}

impl LoadMeter {
    pub fn new(now: Instant) -> Self {
        Self { started: now, idle: Duration::ZERO, marks: [(now, Duration::ZERO); 2] }
    }

    /// Call it for every turn, with an empty interval if there was no pause after it.
    #[inline]
    pub fn record_idle(&mut self, from: Instant, until: Instant) {
        if from - self.marks[1].0 >= WINDOW {
            self.marks = [self.marks[1], (from, self.idle)];
        }
        if until - from >= 2 * WINDOW {
            // What came before a long sleep says nothing about the present.
            self.marks = [(from, self.idle); 2];
        }
        self.idle += until - from;
    }

    pub fn busy(&self, now: Instant) -> Duration {
        (now - self.started).saturating_sub(self.idle)
    }

    /// The share of the last second or so that was work.
    pub fn load(&self, now: Instant) -> f64 {
        let (since, idle_then) = self.marks[0];
        let elapsed = (now - since).max(Duration::from_nanos(1));
        (now - since).saturating_sub(self.idle - idle_then).div_duration_f64(elapsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_follows_the_recent_past() {
        let at = |millis| Instant::ZERO + Duration::from_millis(millis);
        let mut meter = LoadMeter::new(at(0));
        (0..30).for_each(|turn| meter.record_idle(at(turn * 100), at(turn * 100 + 75)));
        assert_eq!(
            (meter.load(at(3000)), meter.busy(at(3000))),
            (0.25, Duration::from_millis(750))
        );
        meter.record_idle(at(3000), at(9000));
        assert_eq!(meter.load(at(9000)), 0.0);
    }
}
