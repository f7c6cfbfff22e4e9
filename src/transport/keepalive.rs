//! Finds peers that have gone silent.

use std::time::Duration;

use midge_shards::Instant;

use super::Limits;

const FIRST_PING_DELAY: Duration = Duration::from_secs(2);

pub struct Keepalive {
    deadline: Instant,
    last_active: Instant,
    unanswered: u32,
    was_pinged: bool,
    last_ping: Instant,
    round_trip: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PingAction {
    Send,
    CloseStale,
}

impl Keepalive {
    pub fn new(now: Instant, limits: &Limits) -> Self {
        let deadline = now + limits.ping_interval;
        Self {
            deadline,
            last_active: now,
            unanswered: 0,
            was_pinged: false,
            last_ping: now,
            round_trip: Duration::ZERO,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Brings the first PING forward. `spread` is any number that differs between connections, so
    /// that those which arrived together are not pinged together.
    pub fn connected(&mut self, now: Instant, limits: &Limits, spread: u64) {
        let delay = limits.ping_interval.min(FIRST_PING_DELAY);
        self.deadline = now + delay + delay / 5 / 64 * (spread % 64) as u32;
    }

    pub fn saw_activity(&mut self, now: Instant) {
        self.last_active = now;
    }

    /// The last time measured from our PING, or INFO, to the peer's answer.
    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    pub fn saw_answer(&mut self, now: Instant) {
        self.round_trip = (now - self.last_ping).max(Duration::from_nanos(1));
    }

    pub fn saw_pong(&mut self, now: Instant) {
        if self.unanswered > 0 {
            self.saw_answer(now);
        }
        self.unanswered = 0;
    }

    /// For a peer that is never pinged, and must be heard from within `patience`, if there is any.
    pub fn await_activity(
        &mut self,
        now: Instant,
        patience: Option<Duration>,
    ) -> Option<PingAction> {
        self.deadline = patience.map_or(Instant::NEVER, |patience| self.last_active + patience);
        (self.deadline <= now).then_some(PingAction::CloseStale)
    }

    pub fn handle_timeout(&mut self, now: Instant, limits: &Limits) -> Option<PingAction> {
        if now < self.deadline {
            return None;
        }
        self.deadline = now + limits.ping_interval;
        // A busy peer is alive. It is still asked once, to measure the round trip.
        if std::mem::replace(&mut self.was_pinged, true)
            && now - self.last_active < limits.ping_interval
        {
            return None;
        }
        (self.unanswered, self.last_ping) = (self.unanswered.saturating_add(1), now);
        Some(if self.unanswered > limits.ping_max {
            PingAction::CloseStale
        } else {
            PingAction::Send
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(keepalive: &mut Keepalive) -> Option<PingAction> {
        keepalive.handle_timeout(keepalive.deadline(), &Limits::default())
    }

    #[test]
    fn a_silent_peer_gets_ping_max_pings() {
        let mut keepalive = Keepalive::new(Instant::ZERO, &Limits::default());
        let actions = [(); 3].map(|()| next(&mut keepalive).unwrap());
        assert_eq!(actions, [PingAction::Send, PingAction::Send, PingAction::CloseStale]);
    }

    #[test]
    fn activity_puts_off_pings_after_the_first() {
        let mut keepalive = Keepalive::new(Instant::ZERO, &Limits::default());
        keepalive.saw_activity(keepalive.deadline());
        assert_eq!(next(&mut keepalive), Some(PingAction::Send));
        keepalive.saw_activity(keepalive.deadline());
        assert_eq!(next(&mut keepalive), None);
        assert_eq!(next(&mut keepalive), Some(PingAction::Send));
    }
}
