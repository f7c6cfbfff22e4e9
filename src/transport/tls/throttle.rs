//! `connection_rate_limit`: so many handshakes in a second, and the rest refused.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

/// Its lock is taken only where handshakes run, which is never on a shard.
#[derive(Debug)]
pub struct Throttle {
    limit: u64,
    /// When the present window began, and the handshakes in it.
    window: Mutex<Option<(Instant, u64)>>,
}

impl Throttle {
    pub fn new(limit: u64) -> Self {
        Self { limit, window: Mutex::new(None) }
    }

    pub fn admits(&self, now: Instant) -> bool {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        window.take_if(|(start, _)| now >= *start + WINDOW);
        let (_, count) = window.get_or_insert((now, 0));
        *count += 1;
        *count <= self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_second_has_its_own_allowance() {
        let (throttle, start) = (Throttle::new(2), Instant::now());
        let admitted = [0, 1, 2, 999, 1000, 1001, 1002]
            .map(|millis| throttle.admits(start + Duration::from_millis(millis)));
        assert_eq!(admitted, [true, true, false, false, true, true, false]);
    }
}
