use super::*;

fn with_deadlines(count: u64, deadline: impl Fn(u64) -> Option<Time>) -> State {
    let mut state = State::new(Durability::Memory);
    let max_age = Some(Duration::from_secs(5));
    let _ = apply(&mut state, describe(Limits { max_age, ..Limits::default() }));
    for seq in 1..=count {
        let append = Append { deadline: deadline(seq), ..append(seq, b"a") };
        let _ = apply(&mut state, Change::Append(append));
    }
    state
}

/// Returns how many slices it took, and how many messages went.
fn expire(state: &mut State, now: i64) -> (usize, u64) {
    let done = (1..).find_map(|slices| match apply(state, Change::Expire(Time(now))) {
        Applied::Done(removed) => Some((slices, removed)),
        Applied::Paused => None,
    });
    done.unwrap()
}

#[test]
fn a_message_goes_at_its_deadline_or_at_max_age_unless_it_never_does() {
    let deadlines = [Time::NEVER, Time(9 * SECOND), Time(2 * SECOND), Time(SECOND)];
    let mut state = with_deadlines(5, |seq| deadlines.get(seq as usize - 1).copied());
    for (due, removed) in [(SECOND, 1), (2 * SECOND, 1), (5 * SECOND, 2)] {
        assert_eq!(state.next_expiry(), Some(Time(due)));
        assert_eq!(expire(&mut state, due - 1), (1, 0));
        assert_eq!(expire(&mut state, due), (1, removed));
    }
    assert_eq!((state.next_expiry(), expire(&mut state, i64::MAX)), (None, (1, 0)));
    assert!(state.index().contains(StreamSeq(1)));
}

#[test]
fn expiry_comes_in_slices_and_passes_what_stays_only_once() {
    let mut state = with_deadlines(8000, |seq| Some([Time(1), Time::NEVER][seq as usize % 2]));
    assert!(matches!(expire(&mut state, 1), (3.., 4000)));
    assert!(matches!(expire(&mut state, 5 * SECOND), (3.., 0)));
    assert_eq!(expire(&mut state, 6 * SECOND), (1, 0));
}

#[test]
fn a_deadline_goes_with_its_message() {
    let mut state = with_deadlines(2, |seq| Some([Time(1), Time::NEVER][seq as usize % 2]));
    let _ = apply(&mut state, Change::Purge { filter: b">", below: StreamSeq::MAX, keep: 0 });
    assert_eq!([1, 2].map(|seq| state.index().deadline(StreamSeq(seq))), [None; 2]);
    assert_eq!(state.next_expiry(), None);
}

#[test]
fn expiries_foretell_what_goes_when() {
    let deadlines = [Time::NEVER, Time(9 * SECOND), Time(2 * SECOND), Time(SECOND)];
    let mut state = with_deadlines(5, |seq| deadlines.get(seq as usize - 1).copied());
    let foretold: Vec<_> = state.index().expiries(state.limits().max_age).collect();
    let seqs: Vec<_> = foretold.iter().filter_map(|(_, seq)| Some(seq.as_ref()?.0)).collect();
    assert_eq!(seqs, [4, 3, 2, 5]);
    for &(now, _) in &foretold {
        expire(&mut state, now.0);
        for (due, seq) in &foretold {
            assert!(seq.is_none_or(|seq| state.index().contains(seq) == (*due > now)));
        }
    }
}
