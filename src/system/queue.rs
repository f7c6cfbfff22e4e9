//! The requests that wait for an answer. Accounts take turns, so one that floods delays itself.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use midge_shards::Instant;

use crate::accounts::Letter;

/// A request is dropped if this much waits about its account, or about all accounts together.
const SHARE_BYTES_MAX: usize = 1 << 20;
const BYTES_MAX: usize = 16 << 20;
/// A request that has waited this long is dropped, as its answer could no longer get back.
const PATIENCE: Duration = crate::accounts::SYSTEM_RESPONSE_THRESHOLD;

#[derive(Default)]
pub struct Queue {
    /// By account, and under the empty name for the server. None is empty.
    shares: BTreeMap<String, Share>,
    last_served: String,
    bytes: usize,
    pub dropped: usize,
}

#[derive(Default)]
struct Share {
    letters: VecDeque<(Letter, Instant)>,
    bytes: usize,
}

impl Queue {
    pub fn push(&mut self, account: String, letter: Letter, now: Instant) {
        let held = self.shares.get(&account).map_or(0, |share| share.bytes);
        if held >= SHARE_BYTES_MAX || self.bytes >= BYTES_MAX {
            self.dropped += 1;
            return;
        }
        let share = self.shares.entry(account).or_default();
        share.bytes += weight(&letter);
        self.bytes += weight(&letter);
        share.letters.push_back((letter, now));
    }

    pub fn waiting(&self) -> usize {
        self.shares.values().map(|share| share.letters.len()).sum()
    }

    pub fn pop(&mut self, now: Instant) -> Option<Letter> {
        loop {
            let after = (Bound::Excluded(self.last_served.as_str()), Bound::Unbounded);
            let (account, _) = self.shares.range::<str, _>(after).chain(&self.shares).next()?;
            self.last_served.clone_from(account);
            let share = self.shares.get_mut(&self.last_served)?;
            let (letter, since) = share.letters.pop_front().expect("no share is empty");
            share.bytes -= weight(&letter);
            self.bytes -= weight(&letter);
            if share.letters.is_empty() {
                self.shares.remove(&self.last_served);
            }
            if now < since + PATIENCE {
                return Some(letter);
            }
            self.dropped += 1;
        }
    }
}

fn weight(letter: &Letter) -> usize {
    size_of::<(Letter, Instant)>() + letter.subject.len() + letter.reply.len() + letter.body.len()
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;
    use crate::accounts::AccountId;

    fn push(queue: &mut Queue, account: &str, size: usize) {
        let letter = Letter::plain(AccountId::GLOBAL, account, vec![0; size]);
        queue.push(account.into(), letter, Instant::ZERO);
    }

    fn drain(queue: &mut Queue, now: Instant) -> Vec<String> {
        iter::from_fn(|| queue.pop(now)).map(|it| String::from_utf8(it.subject).unwrap()).collect()
    }

    #[test]
    fn accounts_take_turns_and_a_flood_loses_only_its_own() {
        let mut queue = Queue::default();
        (0..10).for_each(|_| push(&mut queue, "A", SHARE_BYTES_MAX / 3));
        ["B", "", "B"].into_iter().for_each(|account| push(&mut queue, account, 0));
        assert_eq!(drain(&mut queue, Instant::ZERO), ["A", "B", "", "A", "B", "A"]);
        assert_eq!((queue.dropped, queue.bytes), (7, 0));
    }

    #[test]
    fn a_full_queue_empties_with_time() {
        let mut queue = Queue::default();
        (0..20).for_each(|account| push(&mut queue, &account.to_string(), SHARE_BYTES_MAX));
        assert_eq!((queue.dropped, queue.waiting()), (4, 16));
        assert_eq!(drain(&mut queue, Instant::ZERO + PATIENCE), [""; 0]);
        assert_eq!((queue.dropped, queue.bytes), (20, 0));
    }
}
