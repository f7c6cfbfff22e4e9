//! Holds back a publisher that outruns one of its subscribers.
//!
//! It is never stopped outright, or one subscriber that has hung would stop it for good. It gets a
//! ration after each short hold: a subscriber that reads faster than that loses nothing, and any
//! other is cut off in the end. The restraint lapses unless it is asked for again.

use std::time::Duration;

use midge_shards::Instant;

const HOLD: Duration = Duration::from_millis(10);
/// With this share of `max_pending` for a ration, a lagging subscriber has over two seconds to show
/// progress. It needs them: the kernel reports room only when a third of its buffer has drained.
const RATIONS_IN_MAX_PENDING: usize = 1024;
const RATION_MAX: usize = 64 * 1024;
/// Before the restraint lapses. A busy shard is late in asking again, and a publisher that went free
/// meanwhile would have a whole burst under way.
const RATIONS_UNASKED: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Free,
    Held {
        until: Instant,
        rations_left: u8,
    },
    Rationed {
        spent: usize,
        rations_left: u8,
    },
}

/// Past this, a subscriber's publishers are held back. The rest is room for what is under way.
#[inline]
pub fn lagging_above(max_pending: usize) -> usize {
    max_pending - max_pending / 4
}

fn ration(max_pending: usize) -> usize {
    (max_pending / RATIONS_IN_MAX_PENDING).clamp(1, RATION_MAX)
}

/// A message that is worth several rations is followed by as many holds.
fn hold_for(bytes: usize, max_pending: usize) -> Duration {
    HOLD * (bytes / ration(max_pending)).clamp(1, RATIONS_IN_MAX_PENDING / 4) as u32
}

impl Pace {
    /// A message found a subscriber lagging, and its publisher is to pay for `bytes`. Returns
    /// whether that starts a restraint.
    pub fn hold(&mut self, bytes: usize, now: Instant, max_pending: usize) -> bool {
        let (was_free, end) = (*self == Self::Free, now + hold_for(bytes, max_pending));
        *self = match *self {
            Self::Free => Self::Held { until: end, rations_left: RATIONS_UNASKED },
            Self::Held { until, .. } => {
                Self::Held { until: until.max(end), rations_left: RATIONS_UNASKED }
            }
            Self::Rationed { spent, .. } => {
                Self::Rationed { spent: spent.max(bytes), rations_left: RATIONS_UNASKED }
            }
        };
        was_free
    }

    pub fn spend(&mut self, bytes: usize, now: Instant, max_pending: usize) {
        if let Self::Rationed { spent, rations_left } = self {
            *spent += bytes;
            if *spent >= ration(max_pending) {
                let until = now + hold_for(*spent, max_pending);
                *self = Self::Held { until, rations_left: *rations_left };
            }
        }
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held { .. })
    }

    pub fn deadline(&self) -> Instant {
        if let Self::Held { until, .. } = *self { until } else { Instant::NEVER }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if let Self::Held { until, rations_left } = *self
            && until <= now
        {
            *self = match rations_left.checked_sub(1) {
                Some(rations_left) => Self::Rationed { spent: 0, rations_left },
                None => Self::Free,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_PENDING: usize = 64 << 20;

    fn sit_out_the_hold(pace: &mut Pace) -> Instant {
        let now = pace.deadline();
        assert!(pace.is_held());
        pace.handle_timeout(now);
        now
    }

    #[test]
    fn rations_go_on_while_renewed_and_then_lapse() {
        let mut pace = Pace::Free;
        assert!(pace.hold(1, Instant::ZERO, MAX_PENDING));

        let now = sit_out_the_hold(&mut pace);
        assert!(!pace.hold(1, now, MAX_PENDING) && !pace.is_held());
        pace.spend(RATION_MAX, now, MAX_PENDING);

        for _ in 0..RATIONS_UNASKED {
            let now = sit_out_the_hold(&mut pace);
            pace.spend(RATION_MAX - 1, now, MAX_PENDING);
            assert!(matches!(pace, Pace::Rationed { .. }));
            pace.spend(1, now, MAX_PENDING);
        }

        sit_out_the_hold(&mut pace);
        assert_eq!(pace, Pace::Free);
    }

    #[test]
    fn a_large_message_is_paid_for_in_holds() {
        let mut pace = Pace::Free;
        pace.hold(1 << 20, Instant::ZERO, MAX_PENDING);
        assert_eq!(pace.deadline(), Instant::ZERO + HOLD * 16);
    }

    #[test]
    fn a_debt_counts_whenever_it_comes() {
        let mut pace = Pace::Free;
        pace.hold(1, Instant::ZERO, MAX_PENDING);
        pace.hold(4 * RATION_MAX, Instant::ZERO, MAX_PENDING);
        let now = sit_out_the_hold(&mut pace);
        assert_eq!(now, Instant::ZERO + HOLD * 4);

        pace.hold(8 * RATION_MAX, now, MAX_PENDING);
        pace.spend(1, now, MAX_PENDING);
        assert_eq!(pace.deadline(), now + HOLD * 8);
    }
}
