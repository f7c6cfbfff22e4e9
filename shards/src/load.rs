//! How much of its time a shard spends working.

use std::time::Duration;

use crate::Instant;

const WINDOW: Duration = Duration::from_millis(500);
const LONG_WINDOW: Duration = Duration::from_secs(5);

/// Counts all time as work except what it is told was idle.
pub struct LoadMeter {
    started: Instant,
    idle: Duration,
    /// The starts of the window before this one and of this one, and the idle time by then.
    marks: [(Instant, Duration); 2],
    /// The same, for the long window.
    long_marks: [(Instant, Duration); 2],
}

impl LoadMeter {
    pub fn new(now: Instant) -> Self {
        let marks = [(now, Duration::ZERO); 2];
        Self { started: now, idle: Duration::ZERO, marks, long_marks: marks }
    }

    /// Call it for every turn, with an empty interval if there was no pause after it.
    #[inline]
    pub fn record_idle(&mut self, from: Instant, until: Instant) {
        if from - self.marks[1].0 >= WINDOW {
            self.marks = [self.marks[1], (from, self.idle)];
            if from - self.long_marks[1].0 >= LONG_WINDOW {
                self.long_marks = [self.long_marks[1], (from, self.idle)];
            }
        }
        if until - from >= 2 * WINDOW {
            // What came before a long sleep says nothing about the present.
            self.marks = [(from, self.idle); 2];
            self.long_marks = self.marks;
        }
        self.idle += until - from;
    }

    pub fn busy(&self, now: Instant) -> Duration {
        (now - self.started).saturating_sub(self.idle)
    }

    /// The share of the last second or so that was work.
    pub fn load(&self, now: Instant) -> f64 {
        self.share_since(self.marks[0], now, Duration::from_nanos(1))
    }

    /// The same, of the last five to ten seconds. No shorter burst can make it high.
    pub fn sustained_load(&self, now: Instant) -> f64 {
        self.share_since(self.long_marks[0], now, LONG_WINDOW)
    }

    fn share_since(&self, mark: (Instant, Duration), now: Instant, at_least: Duration) -> f64 {
        let (elapsed, idle) = (now - mark.0, self.idle - mark.1);
        elapsed.saturating_sub(idle).div_duration_f64(elapsed.max(at_least))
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

    #[test]
    fn only_seconds_of_work_make_a_sustained_load() {
        let at = |seconds| Instant::ZERO + Duration::from_secs(seconds);
        let mut meter = LoadMeter::new(at(0));
        meter.record_idle(at(1), at(1));
        assert_eq!((meter.load(at(1)), meter.sustained_load(at(1))), (1.0, 0.2));
        (2..=20).for_each(|second| meter.record_idle(at(second), at(second)));
        assert_eq!(meter.sustained_load(at(20)), 1.0);
        meter.record_idle(at(20), at(22));
        assert_eq!(meter.sustained_load(at(22)), 0.0);
    }
}
