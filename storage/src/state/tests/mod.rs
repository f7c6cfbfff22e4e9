mod deadlines;
mod model;
mod random;
mod slices;

use std::time::Duration;

use super::*;

const SECOND: i64 = 1_000_000_000;

/// Each removal: its sequence, and whether it was a bound.
impl Effects for Vec<(u64, bool)> {
    fn removed(&mut self, removal: Removal) {
        self.push(match removal {
            Removal::One { seq, .. } => (seq.0, false),
            Removal::Below(seq) => (seq.0, true),
        });
    }
}

fn describe(limits: Limits) -> Change<'static> {
    Change::Describe { description: b"", limits, first_seq: StreamSeq::ZERO }
}

fn append(seq: u64, subject: &[u8]) -> Append<'_> {
    Append {
        seq: StreamSeq(seq),
        time: Time(0),
        subject,
        body: b"",
        headers_len: 0,
        id: b"",
        rollup: Rollup::None,
        deadline: None,
        is_unwanted: false,
    }
}

fn apply(state: &mut State, change: Change) -> Applied {
    state.apply(&change, &mut Budget::slice(), &mut ())
}

fn filled(messages: u64, subject: impl Fn(u64) -> String) -> State {
    let mut state = State::new(Durability::Memory);
    let subjects: Vec<_> = (1..=messages).map(subject).collect();
    state.restore_messages(
        subjects
            .iter()
            .zip(1..)
            .map(|(subject, seq)| (StreamSeq(seq), Time(0), subject.as_bytes(), 20, None)),
    );
    assert_eq!(state.index().messages(), messages);
    state
}

#[test]
fn a_state_can_be_sent_to_a_shard() {
    let state = filled(3, |_| "a".into());
    assert_eq!(std::thread::spawn(move || state.index().messages()).join().unwrap(), 3);
}

#[test]
fn a_purge_that_keeps_some_of_one_subject_looks_at_no_others() {
    let mut state = filled(15_000, |seq| format!("a.{}", seq % 5000));
    let purge = Change::Purge { filter: b"a.1", below: StreamSeq::MAX, keep: 1 };
    assert!(matches!(apply(&mut state, purge), Applied::Done(2)));
}

#[test]
fn a_long_purge_comes_in_slices_that_each_give_a_bound() {
    let (mut state, mut removals) = (filled(1000, |_| "a".into()), Vec::new());
    let purge = Change::Purge { filter: b">", below: StreamSeq(901), keep: 0 };
    assert_eq!(state.apply(&purge, &mut Budget(468), &mut removals), Applied::Paused);
    assert_eq!(state.apply(&purge, &mut Budget(468), &mut removals), Applied::Done(900));
    assert!(
        removals.into_iter().eq((1..=64).map(|seq| (seq, false)).chain([(501, true), (901, true)]))
    );
}

#[test]
fn an_overwrite_needs_no_budget() {
    let (mut state, mut removals) = (filled(2, |seq| seq.to_string()), Vec::new());
    let _ = apply(&mut state, describe(Limits { max_per_subject: Some(1), ..Limits::default() }));
    let overwrite = Change::Append(append(3, b"2"));
    assert_eq!(state.apply(&overwrite, &mut Budget(0), &mut removals), Applied::Done(1));
    assert_eq!(removals, [(2, false)]);
}

#[test]
fn entries_that_make_no_sense_do_nothing() {
    let mut state = filled(5, |_| "a".into());
    for change in [
        Change::Append(append(5, b"b")),
        Change::Append(append(u64::MAX, b"b")),
        Change::Append(Append { headers_len: 1, ..append(6, b"b") }),
        Change::Remove(vec![StreamSeq(4)..=StreamSeq(2), StreamSeq(6)..=StreamSeq::MAX].into()),
        Change::Erase(StreamSeq::ZERO),
        Change::Purge { filter: b"..>.", below: StreamSeq::MAX, keep: u64::MAX },
        Change::Expire(Time(i64::MIN)),
    ] {
        assert_eq!(apply(&mut state, change), Applied::Done(0));
        assert_eq!((state.index().messages(), state.index().last_seq()), (5, StreamSeq(5)));
    }
    assert_eq!(apply(&mut state, Change::Delete), Applied::Done(5));
    let _ = apply(&mut state, Change::Append(append(6, b"b")));
    assert_eq!(state.index().messages(), 0);
}

#[test]
fn the_widest_gap_can_be_packed() {
    let mut state = filled(100, |_| "a".into());
    for seq in u64::MAX - 300..u64::MAX {
        let _ = apply(&mut state, Change::Append(append(seq, b"a")));
    }
    let (index, after) = (state.index(), StreamSeq(u64::MAX - 300));
    assert!(index.gaps(StreamSeq::ZERO).eq([StreamSeq(101)..=after.previous()]));
    assert_eq!(index.next(&Filter::new(["a"]), StreamSeq(101)), Some(after));
    assert_eq!(index.last(&Filter::new(["*"]), StreamSeq::MAX), Some(StreamSeq(u64::MAX - 1)));
    state.restore_last(StreamSeq::MAX, None);
    assert_eq!(state.index().gaps(StreamSeq::ZERO).next(), Some(StreamSeq(101)..=after.previous()));
    assert_eq!(apply(&mut state, Change::Delete), Applied::Done(400));
    assert_eq!(state.index().gaps(StreamSeq::ZERO).next(), None);
}

#[test]
fn ids_expire_on_the_second_and_messages_on_time() {
    let mut state = State::new(Durability::Memory);
    let (duplicate_window, max_age) = (Duration::from_secs(1), Some(Duration::from_secs(5)));
    let _ = apply(&mut state, describe(Limits { duplicate_window, max_age, ..Limits::default() }));
    assert_eq!(state.next_expiry(), None);
    let _ =
        apply(&mut state, Change::Append(Append { id: b"x", time: Time(7), ..append(1, b"a") }));
    assert_eq!(state.duplicate(b"x", Time(SECOND + 6)), Some(StreamSeq(1)));
    assert_eq!(state.duplicate(b"x", Time(SECOND + 7)), None);
    for (due, removed) in [(2 * SECOND, 0), (5 * SECOND + 7, 1)] {
        assert_eq!(state.next_expiry(), Some(Time(due)));
        assert_eq!(apply(&mut state, Change::Expire(Time(due))), Applied::Done(removed));
    }
    assert_eq!(state.next_expiry(), None);
}

#[test]
fn a_filter_does_not_take_one_stream_for_another() {
    let filter = Filter::new(["*.rare"]);
    for rare in [900, 500] {
        let state = filled(1000, |seq| if seq == rare { "a.rare" } else { "a.common" }.into());
        assert_eq!(state.index().next(&filter, StreamSeq(1)), Some(StreamSeq(rare)));
    }
}

#[test]
fn a_reader_of_few_subjects_does_not_scan_the_stream() {
    let state = filled(50_000, |seq| format!("{}.{}", seq % 100, seq / 100 % 40));
    let (filter, mut from, mut found, mut scanned) = (Filter::new(["7.*"]), StreamSeq::ZERO, 0, 0);
    while let Some(seq) =
        std::iter::repeat_with(|| state.index().seek_counting(&filter, from, &mut scanned))
            .flatten()
            .next()
            .unwrap()
    {
        (from, found) = (seq.next(), found + 1);
    }
    assert_eq!(found, 500);
    assert!(scanned < 2500, "scanned {scanned}");
}
