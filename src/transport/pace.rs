//! Holds back a publisher that outruns one of its subscribers.
//!
//! It is never stopped outright, or one subscriber that has hung would stop it for good. It gets a
//! ration after each short hold: a subscriber that reads faster than that loses nothing, and any
//! other is cut off in the end. The restraint lapses unless it is asked for again.

use std::time::Duration;

use midge_shards::Instant;

const HOLD: Duration = Duration::from_millis(10);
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
        left: usize,
        renewed: bool,
    },
}

impl Pace {
    /// A subscriber is lagging. Returns whether that starts a restraint.
    pub fn hold(&mut self, now: Instant) -> bool {
        match self {
            Self::Free => {
                *self = Self::Held { until: now + HOLD, renewed: true };
                return true;
            }
            Self::Held { renewed, .. } | Self::Rationed { renewed, .. } => *renewed = true,
        }
        false
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        if let Self::Rationed { left, renewed } = *self {
            *self = match left.saturating_sub(bytes) {
                0 => Self::Held { until: now + HOLD, renewed },
                left => Self::Rationed { left, renewed },
            };
        }
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held { .. })
    }

    pub fn deadline(&self) -> Instant {
        if let Self::Held { until, .. } = *self { until } else { Instant::NEVER }
    }

    pub fn handle_timeout(&mut self, now: Instant, max_pending: usize) {
        *self = match *self {
            Self::Held { until, renewed: true } if until <= now => {
                Self::Rationed { left: RATION_MAX.min(max_pending / 16), renewed: false }
            }
            Self::Held { until, renewed: false } if until <= now => Self::Free,
            unchanged => unchanged,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sit_out_the_hold(pace: &mut Pace) -> Instant {
        let now = pace.deadline();
        assert!(pace.is_held());
        pace.handle_timeout(now, usize::MAX);
        now
    }

    #[test]
    fn rations_go_on_while_renewed_and_then_lapse() {
        let mut pace = Pace::Free;
        assert!(pace.hold(Instant::ZERO));

        let now = sit_out_the_hold(&mut pace);
        assert!(!pace.hold(now) && !pace.is_held());
        pace.spend(RATION_MAX, now);

        let now = sit_out_the_hold(&mut pace);
        pace.spend(RATION_MAX - 1, now);
        assert!(!pace.is_held());
        pace.spend(1, now);

        sit_out_the_hold(&mut pace);
        assert_eq!(pace, Pace::Free);
    }
}
