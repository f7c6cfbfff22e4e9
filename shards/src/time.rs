//! Time as a plain number, so that logic can be handed a real clock or a simulated one.

use std::collections::BTreeSet;
use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on the monotonic clock, comparable between shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub(crate) u64);

impl Instant {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the real clock. Only the edge may call this.
    pub fn now() -> Self {
        // Through the C library, which finds the vDSO however the program was linked or started.
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place for the result, and this clock always exists.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }
}

/// Saturates at [`Instant::NEVER`], since durations come from configuration.
impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Saturates at zero.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Deadlines, at most one for each key.
///
/// An alarm only ever moves earlier. Its owner checks what is really due when it rings, and sets it
/// again, so a deadline that is pushed back on every message costs one comparison.
#[derive(Debug)]
pub struct Timers<K> {
    due: BTreeSet<(Instant, K)>,
}

/// When a key's alarm will ring. Kept by the key's owner.
#[derive(Debug)]
pub struct Alarm(Instant);

impl Alarm {
    pub const UNSET: Self = Self(Instant::NEVER);
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { due: BTreeSet::new() }
    }
}

impl<K: Copy + Ord> Timers<K> {
    /// Makes the alarm ring no later than `deadline`.
    #[inline]
    pub fn ring_by(&mut self, key: K, alarm: &mut Alarm, deadline: Instant) {
        if deadline < alarm.0 {
            self.cancel(key, alarm);
            self.due.insert((deadline, key));
            alarm.0 = deadline;
        }
    }

    /// Unsets the alarm. Call it for one that has rung, too.
    pub fn cancel(&mut self, key: K, alarm: &mut Alarm) {
        self.due.remove(&(alarm.0, key));
        *alarm = Alarm::UNSET;
    }

    pub fn earliest(&self) -> Instant {
        self.due.first().map_or(Instant::NEVER, |&(deadline, _)| deadline)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.earliest() > now {
            return None;
        }
        self.due.pop_first().map(|(_, key)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_moves_earlier_but_never_later() {
        let (mut timers, mut alarm) = (Timers::default(), Alarm::UNSET);
        for deadline in [20, 10, 30] {
            timers.ring_by('a', &mut alarm, Instant(deadline));
        }
        assert_eq!(timers.pop_due(Instant(9)), None);
        assert_eq!(timers.pop_due(Instant(10)), Some('a'));
        assert_eq!(timers.earliest(), Instant::NEVER);
    }

    #[test]
    fn a_huge_duration_means_never() {
        assert_eq!(Instant(1) + Duration::MAX, Instant::NEVER);
    }
}
