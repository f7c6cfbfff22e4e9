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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Free,
    Held {
        until: Instant,
        renewed: bool,
    },
    Rationed {
        spent: usize,
        renewed: bool,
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
    /// A message of `bytes` found a subscriber lagging. Returns whether that starts a restraint.
    pub fn hold(&mut self, bytes: usize, now: Instant, max_pending: usize) -> bool {
        match self {
            Self::Free => {
                *self = Self::Held { until: now + hold_for(bytes, max_pending), renewed: true };
                return true;
            }
            Self::Held { renewed, .. } | Self::Rationed { renewed, .. } => *renewed = true,
        }
        false
    }

    pub fn spend(&mut self, bytes: usize, now: Instant, max_pending: usize) {
        if let Self::Rationed { spent, renewed } = self {
            *spent += bytes;
            if *spent >= ration(max_pending) {
                *self =
                    Self::Held { until: now + hold_for(*spent, max_pending), renewed: *renewed };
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
        if let Self::Held { until, renewed } = *self
            && until <= now
        {
            *self = if renewed { Self::Rationed { spent: 0, renewed: false } } else { Self::Free };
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

        let now = sit_out_the_hold(&mut pace);
        pace.spend(RATION_MAX - 1, now, MAX_PENDING);
        assert!(!pace.is_held());
        pace.spend(1, now, MAX_PENDING);

        sit_out_the_hold(&mut pace);
        assert_eq!(pace, Pace::Free);
    }

    #[test]
    fn a_large_message_is_paid_for_in_holds() {
        let mut pace = Pace::Free;
        pace.hold(1 << 20, Instant::ZERO, MAX_PENDING);
        assert_eq!(pace.deadline(), Instant::ZERO + HOLD * 16);
    }
}
