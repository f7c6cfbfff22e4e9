//! Finds peers that have gone silent, and measures the round trip to those that have not.

use std::mem;
use std::time::Duration;

use midge_shards::Instant;

use crate::options::links::spec::Patience;

/// Soon, as compression and the choice among gateways wait for the round trip, but not so soon that
/// it is measured behind the first exchange of interest.
const FIRST_PING_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pulse {
    /// `None` until the handshake is over.
    next: Option<Instant>,
    /// Since the last beat, the peer has sent something, or has taken some of a backlog.
    has_spoken: bool,
    has_read: bool,
    /// Beats since the last sign of life.
    silences: u32,
    unanswered: u32,
    /// When the PING that is being timed was sent, and how many PONGs are due before its own.
    timed: Option<(Instant, u32)>,
    round_trip: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Beat {
    Ping,
    /// The peer is sending, yet our last PING has no answer, so its PINGs are stuck behind its own
    /// messages too. nats-server would take that for our silence, unless it gets a PONG unasked.
    PingAndReassure,
    Stale,
}

impl Pulse {
    /// `spread` is any number that differs between links, so that they are not all pinged together.
    pub fn start(&mut self, now: Instant, patience: &Patience, spread: u64) {
        let delay = patience.ping_interval.min(FIRST_PING_DELAY);
        self.next = Some(now + delay + delay / 64 * (spread % 64) as u32);
    }

    pub fn hasten(&mut self, latest: Instant) {
        self.next = self.next.map(|next| next.min(latest));
    }

    pub fn deadline(&self) -> Instant {
        self.next.unwrap_or(Instant::NEVER)
    }

    pub fn round_trip(&self) -> Duration {
        self.round_trip
    }

    pub fn saw_input(&mut self) {
        self.has_spoken = true;
    }

    pub fn saw_progress(&mut self) {
        self.has_read = true;
    }

    pub fn asked(&mut self, now: Instant) {
        self.timed.get_or_insert((now, self.unanswered));
        self.unanswered = self.unanswered.saturating_add(1);
    }

    /// Returns the round trip, if this measures it.
    pub fn saw_pong(&mut self, now: Instant) -> Option<Duration> {
        self.unanswered = self.unanswered.saturating_sub(1);
        let (asked_at, due_before) = self.timed.take()?;
        if due_before > 0 {
            self.timed = Some((asked_at, due_before - 1));
            return None;
        }
        self.round_trip = (now - asked_at).max(Duration::from_nanos(1));
        Some(self.round_trip)
    }

    pub fn handle_timeout(&mut self, now: Instant, patience: &Patience) -> Option<Beat> {
        if now < self.deadline() {
            return None;
        }
        self.next = Some(now + patience.ping_interval);
        let (has_spoken, has_read) =
            (mem::take(&mut self.has_spoken), mem::take(&mut self.has_read));
        self.silences = if has_spoken || has_read { 0 } else { self.silences + 1 };
        if self.silences >= patience.ping_max.max(1) {
            return Some(Beat::Stale);
        }
        let is_stuck = has_spoken && self.unanswered > 0;
        self.asked(now);
        Some(if is_stuck { Beat::PingAndReassure } else { Beat::Ping })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::links::spec::Leaves;

    fn started() -> Pulse {
        let mut pulse = Pulse::default();
        pulse.saw_input();
        pulse.start(Instant::ZERO, &Leaves::default().patience, 0);
        pulse
    }

    fn next(pulse: &mut Pulse) -> Beat {
        pulse.handle_timeout(pulse.deadline(), &Leaves::default().patience).unwrap()
    }

    #[test]
    fn a_silent_peer_gets_ping_max_pings() {
        let mut pulse = started();
        assert_eq!([(); 3].map(|()| next(&mut pulse)), [Beat::Ping, Beat::Ping, Beat::Stale]);
    }

    #[test]
    fn a_peer_that_sends_or_reads_needs_no_pong_to_stay() {
        let mut pulse = started();
        next(&mut pulse);
        for _ in 0..5 {
            pulse.saw_input();
            assert_eq!(next(&mut pulse), Beat::PingAndReassure);
        }
        for _ in 0..5 {
            pulse.saw_progress();
            assert_eq!(next(&mut pulse), Beat::Ping);
        }
    }

    #[test]
    fn a_pong_is_timed_only_against_its_own_ping() {
        let (mut pulse, at) = (started(), |millis| Instant::ZERO + Duration::from_millis(millis));
        assert_eq!(pulse.saw_pong(at(1)), None);
        pulse.asked(at(10));
        pulse.asked(at(20));
        assert_eq!(pulse.saw_pong(at(40)), Some(Duration::from_millis(30)));
        pulse.asked(at(45));
        assert_eq!(pulse.saw_pong(at(50)), None);
        assert_eq!(pulse.saw_pong(at(80)), Some(Duration::from_millis(35)));
    }
}
