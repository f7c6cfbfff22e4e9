//! Counts and searches that take many slices, while their stream changes.

use fastrand::Rng;

use super::*;
use crate::Tally;

const PATTERNS: [&str; 3] = ["*.*.0", "*.*.1", "3.*.0"];

struct Churn {
    state: State,
    random: Rng,
}

impl Churn {
    fn new(seed: u64) -> Self {
        let mut churn = Self { state: filled(0, |_| String::new()), random: Rng::with_seed(seed) };
        (0..4000).for_each(|_| _ = churn.append());
        churn
    }

    /// Few end in zero.
    fn append(&mut self) -> StreamSeq {
        let (seq, random) = (self.state.index().last_seq().next(), &mut self.random);
        let subject =
            format!("{}.{}.{}", random.u8(..20), random.u8(..15), random.u16(..300).min(1));
        let _ = apply(&mut self.state, Change::Append(append(seq.0, subject.as_bytes())));
        seq
    }

    fn matching(&self, filter: &Filter, from: StreamSeq) -> Vec<StreamSeq> {
        let index = self.state.index();
        let is_match = |seq: &StreamSeq| filter.matches(index.subject(*seq).unwrap());
        index.live(from..=StreamSeq::MAX).filter(is_match).collect()
    }

    /// Tells the tally of what concerns it.
    fn change(&mut self, tally: &mut Tally, filter: &Filter, from: StreamSeq) {
        let concerning = |state: &State, seq| {
            let subject = state.index().subject(seq).filter(|it| seq >= from && filter.matches(it));
            subject.map(Vec::from)
        };
        for _ in 0..4 {
            let seq = self.append();
            concerning(&self.state, seq).inspect(|subject| tally.stored(seq, subject));
            let seq = StreamSeq(self.random.u64(..=seq.0));
            concerning(&self.state, seq).inspect(|subject| tally.removed(seq, subject));
            let _ = apply(&mut self.state, Change::Erase(seq));
        }
        if self.random.u8(..12) == 0 {
            let below = StreamSeq(self.state.index().first_seq().0 + self.random.u64(..100));
            let _ = apply(&mut self.state, Change::Purge { filter: b"", below, keep: 0 });
            tally.removed_below(below);
        }
    }
}

#[test]
fn a_count_takes_slices_and_is_exact() {
    let mut slices = 0;
    for (seed, pattern) in (0..30).zip(PATTERNS.iter().cycle()) {
        let (mut churn, mut tally) = (Churn::new(seed), Tally::default());
        let (filter, from) = (Filter::new([pattern]), StreamSeq(churn.random.u64(..4000)));
        let count = loop {
            match tally.step(churn.state.index(), &filter, from) {
                Some(count) => break count,
                None => churn.change(&mut tally, &filter, from),
            }
            slices += 1;
        };
        assert_eq!(count, churn.matching(&filter, from).len() as u64, "seed {seed}");
    }
    assert!(slices > 200, "{slices}");
}

#[test]
fn a_search_takes_slices_and_passes_nothing_over() {
    let mut slices = 0;
    for (seed, pattern) in (0..9).zip(PATTERNS.iter().cycle()) {
        let (mut churn, filter, mut from) =
            (Churn::new(seed), Filter::new([pattern]), StreamSeq(0));
        for _ in 0..100 {
            let (expected, mut scanned) = (churn.matching(&filter, from).first().copied(), 0);
            match churn.state.index().seek_counting(&filter, from, &mut scanned) {
                Ok(found) => {
                    assert_eq!(found, expected, "seed {seed}");
                    from = found.map_or(from, StreamSeq::next);
                }
                Err(unfinished) => {
                    assert!(expected.is_none_or(|expected| unfinished.0 <= expected));
                    slices += 1;
                }
            }
            assert!(scanned < 100);
            churn.change(&mut Tally::default(), &filter, from);
        }
    }
    assert!(slices > 50, "{slices}");
}
