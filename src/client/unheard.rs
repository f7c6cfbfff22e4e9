//! Counts the messages that clients publish to nobody, and samples their subjects.
//!
//! A message costs a count and a comparison. Within each second the samples grow further apart, so
//! a trickle is sampled whole, and twenty million messages about 70 times.

use std::time::Duration;

use midge_shards::Instant;
use smallvec::SmallVec;

use crate::accounts::{AccountId, REPLY_PREFIX};

/// After this long without such a message, a spell of them is over.
const QUIET: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_secs(1);
const SAMPLES_MAX: usize = 16;
const SUBJECT_BYTES_MAX: usize = 128;
/// What follows these is used once, and may be a secret.
const INBOXES: [&[u8]; 3] = [b"_INBOX.", REPLY_PREFIX, b"_GR_."];
const CUT: &[u8] = "…".as_bytes();

pub struct Unheard {
    count: u64,
    /// The count at which to take the next sample.
    due: u64,
    round_ends: Instant,
    count_before_round: u64,
    count_before_spell: u64,
    /// The latest last.
    samples: Vec<Sample>,
}

struct Sample {
    account: AccountId,
    subject: SmallVec<[u8; SUBJECT_BYTES_MAX]>,
    taken: Instant,
}

/// What one shard has seen.
#[derive(Default)]
pub struct UnheardReport {
    pub total: u64,
    /// Since the last quiet minute.
    pub in_spell: u64,
    /// Those of the last minute, each with its account and its age.
    pub subjects: Vec<(AccountId, String, Duration)>,
}

impl Default for Unheard {
    fn default() -> Self {
        Self {
            count: 0,
            due: 1,
            round_ends: Instant::ZERO,
            count_before_round: 0,
            count_before_spell: 0,
            samples: Vec::with_capacity(SAMPLES_MAX),
        }
    }
}

impl Unheard {
    #[inline]
    pub fn begin_turn(&mut self, now: Instant) {
        if now >= self.round_ends {
            self.due = self.count + 1;
        }
    }

    /// Returns whether the message is one to [sample](Self::sample).
    #[inline(always)]
    pub fn count(&mut self) -> bool {
        self.count += 1;
        self.count == self.due
    }

    #[cold]
    #[inline(never)]
    pub fn sample(&mut self, account: AccountId, subject: &[u8], now: Instant) {
        if now >= self.round_ends {
            (self.round_ends, self.count_before_round) = (now + ROUND, self.count - 1);
        }
        self.due = self.count + 1 + (self.count - self.count_before_round) / 4;
        if self.samples.last().is_none_or(|latest| now - latest.taken > QUIET) {
            self.count_before_spell = self.count - 1;
        }

        let subject = abridge(subject);
        let same =
            self.samples.iter().position(|it| it.account == account && it.subject == subject);
        if let Some(place) = same.or((self.samples.len() == SAMPLES_MAX).then_some(0)) {
            self.samples.remove(place);
        }
        self.samples.push(Sample { account, subject, taken: now });
    }

    pub fn report(&self, now: Instant) -> UnheardReport {
        let recent = self.samples.iter().rev().take_while(|sample| now - sample.taken <= QUIET);
        let spell = |Sample { account, subject, taken }: &Sample| {
            (*account, String::from_utf8_lossy(subject).into_owned(), now - *taken)
        };
        let subjects: Vec<_> = recent.map(spell).collect();
        let in_spell = if subjects.is_empty() { 0 } else { self.count - self.count_before_spell };
        UnheardReport { total: self.count, in_spell, subjects }
    }
}

fn abridge(subject: &[u8]) -> SmallVec<[u8; SUBJECT_BYTES_MAX]> {
    let (kept, end): (&[u8], &[u8]) = match INBOXES.iter().find(|it| subject.starts_with(it)) {
        Some(prefix) => (prefix, b">"),
        None if subject.len() > SUBJECT_BYTES_MAX => {
            (&subject[..SUBJECT_BYTES_MAX - CUT.len()], CUT)
        }
        None => (subject, b""),
    };
    kept.iter().chain(end).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One turn of `count` messages. Returns how many were sampled.
    fn publish(unheard: &mut Unheard, second: u64, subject: &str, count: usize) -> usize {
        unheard.begin_turn(at(second));
        let mut sampled = 0;
        for _ in 0..count {
            if unheard.count() {
                unheard.sample(AccountId::GLOBAL, subject.as_bytes(), at(second));
                sampled += 1;
            }
        }
        sampled
    }

    fn at(second: u64) -> Instant {
        Instant::ZERO + Duration::from_secs(second)
    }

    fn seen(unheard: &Unheard, second: u64) -> (u64, Vec<String>) {
        let UnheardReport { in_spell, subjects, .. } = unheard.report(at(second));
        (in_spell, subjects.into_iter().map(|(_, subject, _)| subject).collect())
    }

    #[test]
    fn a_flood_is_sampled_rarely_and_does_not_hide_the_trickle_after_it() {
        let mut unheard = Unheard::default();
        assert!(publish(&mut unheard, 0, "flood", 1_000_000) < 64);
        assert_eq!(publish(&mut unheard, 1, "trickle", 1), 1);
        assert_eq!(seen(&unheard, 1), (1_000_001, vec!["trickle".into(), "flood".into()]));
    }

    #[test]
    fn a_quiet_minute_ends_a_spell() {
        let mut unheard = Unheard::default();
        publish(&mut unheard, 0, "old", 5);
        assert_eq!((seen(&unheard, 60).0, seen(&unheard, 61)), (5, (0, vec![])));
        publish(&mut unheard, 61, "new", 2);
        assert_eq!(seen(&unheard, 61), (2, vec!["new".into()]));
        assert_eq!(unheard.report(at(61)).total, 7);
    }

    #[test]
    fn only_the_latest_subjects_are_kept() {
        let mut unheard = Unheard::default();
        for second in 0..40 {
            publish(&mut unheard, second, &second.to_string(), 1);
        }
        assert_eq!(seen(&unheard, 40).1, Vec::from_iter((24..40).rev().map(|it| it.to_string())));
    }
}
