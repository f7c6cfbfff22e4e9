//! The runs that a main connection has cued, and that the peer may still be reading.
//!
//! What comes next waits for a run only if a client could know that the run came first: it is from
//! the same shard, or its turn began after the run's was stamped.

use std::collections::VecDeque;

use midge_shards::{Instant, ShardId};

use crate::auth::exchange::Peer;
use crate::protocol::link::RUNS_AHEAD_MAX;

/// The turn of another shard that a message comes from.
#[derive(Clone, Copy, Debug)]
pub struct Cause {
    pub source: ShardId,
    /// Its input's senders knew of nothing that was stamped later.
    pub horizon: Instant,
    pub stamp: Instant,
}

#[derive(Default)]
pub struct Ledger {
    /// Each by its lane, with the stamp of its turn.
    runs: VecDeque<(Peer, Instant)>,
    /// How many came before those, and have been waited for.
    settled: u64,
}

impl Ledger {
    /// Comes before a message, or a run of `lane`. Returns how many runs the peer is to finish first,
    /// if that is more than it has been told. Without a cause it is this shard's, which has seen them all.
    pub fn settle(&mut self, cause: Option<Cause>, lane: Option<Peer>) -> Option<u64> {
        let comes_first = |&(other, stamp): &(Peer, Instant)| {
            // A lane keeps its own order.
            Some(other) != lane
                && cause.is_none_or(|cause| other.shard == cause.source || stamp <= cause.horizon)
        };
        let mut count = self.runs.iter().rposition(comes_first).map_or(0, |place| place + 1);
        if self.runs.len() >= RUNS_AHEAD_MAX {
            count = count.max(RUNS_AHEAD_MAX / 2);
        }
        self.runs.drain(..count);
        self.settled += count as u64;
        (count > 0).then_some(self.settled)
    }

    pub fn enter(&mut self, lane: Peer, cause: Option<Cause>) {
        self.runs.push_back((lane, cause.map_or(Instant::NEVER, |cause| cause.stamp)));
    }

    /// For the runs of this shard's own turn.
    pub fn stamp(&mut self, stamp: Instant) {
        self.runs.iter_mut().filter(|run| run.1 == Instant::NEVER).for_each(|run| run.1 = stamp);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use midge_shards::SocketId;

    use super::*;

    fn lane(shard: u16) -> Peer {
        Peer { shard: ShardId(shard), socket: SocketId { slot: 0, generation: 0 } }
    }

    fn at(nanos: u64) -> Instant {
        Instant::ZERO + Duration::from_nanos(nanos)
    }

    fn turn(shard: u16, from: u64, to: u64) -> Option<Cause> {
        Some(Cause { source: ShardId(shard), horizon: at(from), stamp: at(to) })
    }

    fn run(ledger: &mut Ledger, shard: u16, cause: Option<Cause>) -> Option<u64> {
        let wait = ledger.settle(cause, Some(lane(shard)));
        ledger.enter(lane(shard), cause);
        wait
    }

    #[test]
    fn runs_of_turns_that_overlap_do_not_wait_for_each_other() {
        let ledger = &mut Ledger::default();
        assert_eq!(run(ledger, 1, turn(1, 0, 10)), None);
        assert_eq!(run(ledger, 2, turn(2, 5, 15)), None);
        assert_eq!(run(ledger, 1, turn(1, 11, 20)), None);
        assert_eq!(run(ledger, 2, turn(2, 16, 25)), Some(1));
        assert_eq!(run(ledger, 3, turn(3, 25, 30)), Some(4));
    }

    #[test]
    fn a_message_waits_for_its_own_shards_runs_and_for_no_others_of_the_time() {
        let ledger = &mut Ledger::default();
        run(ledger, 1, turn(1, 0, 10));
        assert_eq!(ledger.settle(turn(2, 5, 15), None), None);
        assert_eq!(ledger.settle(turn(1, 0, 10), None), Some(1));
        assert_eq!(ledger.settle(turn(1, 0, 10), None), None);
    }

    #[test]
    fn our_own_run_follows_all_others_and_precedes_turns_that_begin_after_its_stamp() {
        let ledger = &mut Ledger::default();
        run(ledger, 1, turn(1, 0, 10));
        assert_eq!(run(ledger, 0, None), Some(1));
        ledger.stamp(at(20));
        assert_eq!(ledger.settle(turn(1, 19, 25), None), None);
        assert_eq!(ledger.settle(turn(2, 20, 26), None), Some(2));
    }

    #[test]
    fn one_lane_alone_gets_only_so_far_ahead() {
        let (ledger, mut settled) = (&mut Ledger::default(), 0);
        for count in 1..1000 {
            settled = run(ledger, 1, turn(1, count, count)).unwrap_or(settled);
            assert!(count - settled <= RUNS_AHEAD_MAX as u64);
        }
    }
}
