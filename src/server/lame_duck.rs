//! Lame duck mode: the server sends its clients elsewhere, a few at a time, before it stops.
//!
//! Links stay up, and so does JetStream, whose replicas still count towards their quorums.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::info;

use super::{Server, command, lock, survey};
use crate::identity::Identity;
use crate::shard::{Command, Word};

/// Each round visits all of a shard's clients, so many clients go in batches.
const PAUSE_MIN: Duration = Duration::from_millis(100);
/// And a few are not spread over minutes.
const PAUSE_MAX: Duration = Duration::from_secs(1);

pub struct LameDuck {
    /// When [`LameDuck::advance`] is next due.
    pub due: Instant,
    end: Instant,
    is_closing: bool,
}

impl LameDuck {
    /// `None` if there is no client to wait for.
    pub fn enter(server: &mut Server) -> Option<Self> {
        info!("Entering lame duck mode, stop accepting new clients");
        server.client_acceptors.clear();
        server.authority.iter().for_each(|authority| authority.announce_lame_duck());
        // First, so that the clients find their streams led when they come back.
        command(&server.mailboxes, Command::Resign);

        let mut current = lock(&server.current);
        let mut identity = Identity::clone(&current.identity);
        identity.addresses.withdraw();
        current.identity = Arc::new(identity);
        server
            .mailboxes
            .iter()
            .for_each(|shard| shard.tell(Word::Rename(current.identity.clone())));
        let periods = current.policy.options.lame_duck;
        drop(current);

        let now = Instant::now();
        let duck =
            Self { due: now + periods.grace, end: now + periods.duration, is_closing: false };
        clients(server).iter().any(|&count| count > 0).then_some(duck)
    }

    /// Closes the clients whose turn it is, and returns whether any are left.
    pub fn advance(&mut self, server: &Server) -> bool {
        if !std::mem::replace(&mut self.is_closing, true) {
            info!("Closing existing clients");
        }
        let (before, now) = (clients(server), Instant::now());
        let total = before.iter().sum();
        let (batch, pause) = pace(total, self.end.saturating_duration_since(now));
        let mut kept = before.clone();
        for _ in 0..batch {
            *kept.iter_mut().max().expect("there is a shard") -= 1;
        }
        for ((shard, before), kept) in server.mailboxes.iter().zip(before).zip(kept) {
            if kept < before {
                shard.tell(Word::Dismiss(before - kept));
            }
        }
        self.due = now + pause;
        batch < total
    }
}

/// For each shard.
fn clients(server: &Server) -> Vec<usize> {
    let reports = survey(&server.mailboxes, None).expect("there is no deadline");
    reports.iter().map(|report| report.connections).collect()
}

/// How many to close now and how long to wait then, for all to be gone in time.
fn pace(clients: usize, left: Duration) -> (usize, Duration) {
    let pause = left.div_f64(clients.max(1) as f64).clamp(PAUSE_MIN, PAUSE_MAX);
    let rounds = left.div_duration_f64(pause).round() as usize;
    (clients.div_ceil(rounds.max(1)), pause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_go_evenly_and_in_time() {
        for (clients, batch_max, seconds) in
            [(1, 1, 0..1), (10, 1, 9..10), (500, 1, 109..110), (110_000, 100, 109..110)]
        {
            let (allowed, mut left, mut spent) =
                (Duration::from_secs(110), clients, Duration::ZERO);
            loop {
                let (batch, pause) = pace(left, allowed - spent);
                assert!((1..=batch_max).contains(&batch), "{batch} of {clients}");
                left -= batch;
                if left == 0 {
                    break;
                }
                spent += pause;
            }
            assert!(seconds.contains(&spent.as_secs()), "{clients} took {spent:?}");
        }
    }

    #[test]
    fn once_the_time_is_up_all_go() {
        assert_eq!(pace(7, Duration::ZERO).0, 7);
        assert_eq!(pace(0, Duration::ZERO).0, 0);
    }
}
