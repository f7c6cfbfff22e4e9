use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::codec::{Record, Unreadable, read};
use super::*;

fn fresh(ack_policy: AckPolicy) -> State {
    let config = ConsumerConfig { name: "C".into(), ack_policy, ..ConsumerConfig::default() };
    let (latest_up_to, filtered_from) = (StreamSeq(3), StreamSeq(2));
    let terms = Terms {
        config,
        is_anonymous: true,
        created: Time(1),
        latest_up_to,
        filtered_from,
        revision: 0,
    };
    State::new(terms, StreamSeq::ZERO)
}

fn at(stream: u64, consumer: u64) -> Position {
    Position { stream: StreamSeq(stream), consumer: ConsumerSeq(consumer) }
}

fn state_record(state: &State) -> Vec<u8> {
    let mut record = Vec::new();
    write_state(state, &mut record);
    record
}

/// With runs joined, as the journal does it.
fn changes_record(entries: &[Entry]) -> Vec<u8> {
    let (mut record, mut entries) = (Vec::new(), entries.to_vec());
    entries.dedup_by(|next, open| open.absorb(*next));
    start_changes(&mut record);
    entries.into_iter().for_each(|entry| write_entry(entry, &mut record));
    record
}

/// On a stream that has every sequence.
fn replayed(records: &[Vec<u8>]) -> Result<State, Unreadable> {
    replay(records.iter().map(Vec::as_slice), |_, from| Some(from))
}

/// What a running consumer could do: each step is a kind, and a number to choose with.
fn history(steps: &[(u8, u64)]) -> Vec<Entry> {
    let mut state = fresh(AckPolicy::Explicit);
    let mut entries = Vec::new();
    for (step, &(kind, choice)) in steps.iter().enumerate() {
        let (last, time) = (state.delivered(), Time(step as i64 / 4));
        let chosen = state.pending().iter().nth(choice as usize % state.pending().len().max(1));
        let entry = match (kind, chosen.copied()) {
            (0..=3, _) | (_, None) => {
                let first = at(last.stream.0 + 1 + choice % 8 / 7, last.consumer.0 + 1);
                Entry::Delivered { first, count: 1 + choice % 3 / 2 * (choice % 90), time }
            }
            (4, Some(it)) => {
                let at = at(it.seq.0, last.consumer.0 + 1);
                Entry::Redelivered { at, count: it.count + 1, time }
            }
            (5, Some(it)) => Entry::Renewed { seq: it.seq, time },
            (6, Some(it)) => Entry::Naked { seq: it.seq, until: time },
            (7, Some(it)) => Entry::Exhausted(it.seq),
            (8, Some(it)) if choice % 4 == 0 => Entry::GoneBelow(it.seq),
            (8, Some(it)) if choice % 4 == 1 => Entry::DoneUpTo(it.position()),
            (8, _) => Entry::Skipped(StreamSeq(last.stream.0 + choice % 3)),
            (_, Some(it)) => {
                Entry::Done { first: it.seq, count: 1 + choice % 3 / 2 * (choice % 90) }
            }
        };
        state.apply(entry);
        entries.push(entry);
    }
    entries
}

fn histories() -> impl Strategy<Value = Vec<Entry>> {
    prop::collection::vec((0..14_u8, 0..1000_u64), 1..120).prop_map(|steps| history(&steps))
}

fn any_entry() -> impl Strategy<Value = Entry> {
    let number = || prop_oneof![4 => 0..12_u64, 1 => u64::MAX - 3..=u64::MAX];
    (0..9, number(), number(), 1..5_u32, any::<i64>()).prop_map(
        |(kind, one, other, count, time)| {
            let (seq, at, time) = (StreamSeq(one), at(one, other), Time(time));
            match kind {
                0 => Entry::Delivered { first: at, count: count.into(), time },
                1 => Entry::Redelivered { at, count, time },
                2 => Entry::Done { first: seq, count: count.into() },
                3 => Entry::DoneUpTo(at),
                4 => Entry::Renewed { seq, time },
                5 => Entry::Naked { seq, until: time },
                6 => Entry::Exhausted(seq),
                7 => Entry::GoneBelow(seq),
                _ => Entry::Skipped(seq),
            }
        },
    )
}

/// Counts of deliveries by stream sequence, and the exhausted.
#[derive(Default)]
struct Model(BTreeMap<u64, u32>, BTreeSet<u64>);

impl Model {
    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Delivered { first, count, .. } => {
                self.0.extend((first.stream.0..).take(count as usize).map(|seq| (seq, 1)));
            }
            Entry::Redelivered { at, count, .. } => self.0.extend([(at.stream.0, count)]),
            Entry::Done { first, count } => self.drop(first.0..first.0 + count),
            Entry::DoneUpTo(at) => self.drop(0..at.stream.0 + 1),
            Entry::GoneBelow(seq) => self.drop(0..seq.0),
            Entry::Exhausted(seq) => self.1.extend(self.0.remove(&seq.0).map(|_| seq.0)),
            Entry::Renewed { .. } | Entry::Naked { .. } | Entry::Skipped(_) => {}
        }
    }

    fn drop(&mut self, seqs: std::ops::Range<u64>) {
        self.0.retain(|seq, _| !seqs.contains(seq));
        self.1.retain(|seq| !seqs.contains(seq));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn the_state_agrees_with_plain_maps(entries in histories()) {
        let (mut state, mut model) = (fresh(AckPolicy::Explicit), Model::default());
        for entry in entries {
            let floor = state.floor();
            state.apply(entry);
            model.apply(entry);
            let pending = state.pending().iter().map(|it| (it.seq.0, it.count));
            prop_assert!(pending.eq(model.0.iter().map(|(&seq, &count)| (seq, count))));
            prop_assert!(state.exhausted().iter().eq(model.1.iter().copied()));
            prop_assert_eq!(state.pending().len(), model.0.len());
            prop_assert_eq!(state.repeated() as usize, model.0.values().filter(|&&n| n > 1).count());
            prop_assert!(state.floor().stream >= floor.stream && state.floor().consumer >= floor.consumer);
            prop_assert!(model.0.keys().next().is_none_or(|&first| state.floor().stream.0 < first));
        }
        for seq in 0..=state.delivered().stream.0 + 1 {
            let is_held = model.0.contains_key(&seq) || model.1.contains(&seq);
            prop_assert_eq!(state.holds(StreamSeq(seq)), is_held);
        }
    }

    #[test]
    fn a_state_and_the_changes_after_it_replay_to_the_same(
        entries in histories(),
        split in any::<prop::sample::Index>(),
        per_record in 1..9_usize,
    ) {
        let (before, after) = entries.split_at(split.index(entries.len() + 1));
        let mut state = fresh(AckPolicy::Explicit);
        before.iter().for_each(|&entry| state.apply(entry));
        let mut records = vec![state_record(&state)];
        records.extend(after.chunks(per_record).map(changes_record));
        after.iter().for_each(|&entry| state.apply(entry));
        prop_assert_eq!(replayed(&records), Ok(state));
    }

    #[test]
    fn lost_records_never_pass_over_an_unacknowledged_message(
        steps in prop::collection::vec((prop_oneof![0..8_u8, 9..14_u8], 0..1000_u64), 1..60),
        losses in prop::collection::vec(prop::bool::weighted(0.3), 60),
    ) {
        // No gaps in the stream: the choices that would make one are left out.
        let steps: Vec<_> = steps.into_iter().filter(|(_, choice)| choice % 8 != 7).collect();
        let entries = history(&steps);
        let mut state = fresh(AckPolicy::Explicit);
        let mut records = vec![state_record(&state)];
        let kept = entries.chunks(2).zip(losses).filter(|(_, is_lost)| !is_lost);
        records.extend(kept.map(|(entries, _)| changes_record(entries)));
        entries.iter().for_each(|&entry| state.apply(entry));
        let replayed = replayed(&records).unwrap();
        for Delivery { seq, .. } in state.pending().iter() {
            prop_assert!(replayed.pending().get(*seq).is_some() || *seq > replayed.delivered().stream);
        }
    }

    #[test]
    fn any_entries_leave_a_state_that_can_be_read_back(
        policy in prop::sample::select(&[AckPolicy::None, AckPolicy::All, AckPolicy::Explicit][..]),
        entries in prop::collection::vec(any_entry(), 0..40),
    ) {
        let mut state = fresh(policy);
        for entry in entries {
            prop_assert_eq!(read(&changes_record(&[entry])), Ok(Record::Changes(vec![entry])));
            state.apply(entry);
            prop_assert_eq!(replayed(&[state_record(&state)]), Ok(state.clone()));
        }
    }

    #[test]
    fn a_damaged_state_is_refused_or_sound(
        entries in histories(),
        place in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut state = fresh(AckPolicy::Explicit);
        entries.iter().for_each(|&entry| state.apply(entry));
        let mut record = state_record(&state);
        let place = place.index(record.len());
        prop_assert!(read(&record[..place]).is_err());
        record[place] = byte;
        if let Ok(Record::State(mut state)) = read(&record) {
            entries.iter().for_each(|&entry| state.apply(entry));
            prop_assert!(read(&state_record(&state)).is_ok());
        }
    }
}

/// These bytes are in stores, so they must mean this for ever.
#[test]
fn the_first_format_is_read() {
    let config = br#"{"name":"C","ack_policy":"explicit"}"#;
    let time = |nanos: u8| [nanos, 0, 0, 0, 0, 0, 0, 0];
    let state = [
        &[1, 1, config.len() as u8][..],
        config,
        &[1],
        &time(1),
        &[3, 2, 0x80, 1, 6, 0, 0],
        &[2, 1, 1, 1, 0],
        &time(7),
        &[3, 4, 3, 2, 1],
        &time(8),
        &[0, 1, 9, 0],
    ];
    let changes = [
        &[1, 2, 1, 0x81, 1, 7, 2][..],
        &time(9),
        &[2, 6, 9, 3],
        &time(10),
        &[8, 2, 4, 2, 2, 3, 4, 1, 7, 5, 5, 0x81, 1],
        &time(11),
        &[6, 0x82, 1],
        &time(12),
        &[9, 0x90, 1],
    ];
    let state = replayed(&[state.concat(), changes.concat()]).unwrap();
    assert_eq!(state.terms, fresh(AckPolicy::Explicit).terms);
    assert_eq!((state.delivered(), state.floor()), (at(144, 9), at(5, 4)));
    let pending = state.pending().iter().map(|it| (it.position(), it.count, it.phase, it.time.0));
    let expected = [
        (at(6, 5), 3, Phase::Renewed, 10),
        (at(129, 7), 1, Phase::Renewed, 11),
        (at(130, 8), 1, Phase::Naked, 12),
    ];
    assert_eq!(pending.collect::<Vec<_>>(), expected);
    assert_eq!(state.exhausted().iter().collect::<Vec<_>>(), [5, 9]);
}

#[test]
fn what_this_release_would_not_write_is_refused() {
    assert_eq!(read(&[2, 1]), Err(Unreadable::Version(2)));
    for (record, fault) in [
        (&[1, 4][..], "a record is of no known kind"),
        (&[1, 3, 0], "a revision is zero"),
        (&[1, 2, 0], "an entry is of no known kind"),
        (&[1, 2, 7, 0x81, 0], "a number is padded"),
        (&[1, 2, 7, 255, 255, 255, 255, 255, 255, 255, 255, 255, 2], "a number is too large"),
        (&[1, 2, 3, 1, 0], "a run is empty"),
        (&[1, 2, 3, 1, 0x81, 0x20], "a run is too long"),
    ] {
        assert_eq!(read(record), Err(Unreadable::Malformed(fault)));
    }
    assert!(replayed(&[changes_record(&[])]).is_err());
}

#[test]
fn a_state_that_is_unfit_for_routing_is_refused() {
    for (name, deliver_subject, is_fit) in
        [("C", "a.b", true), ("", "", false), ("a b", "", false), ("C", "a b", false)]
    {
        let mut state = fresh(AckPolicy::Explicit);
        let config = &mut state.terms.config;
        (config.name, config.deliver_subject) = (name.into(), deliver_subject.into());
        assert_eq!(read(&state_record(&state)).is_ok(), is_fit, "{name:?} {deliver_subject:?}");
    }
}

#[test]
fn a_state_ahead_of_its_stream_comes_back_to_it() {
    let mut state = fresh(AckPolicy::Explicit);
    state.apply(Entry::Delivered { first: at(1, 1), count: 9, time: Time(0) });
    assert!(!state.reconcile(StreamSeq(9), |_| true));
    assert!(state.reconcile(StreamSeq(5), |seq| (3..=5).contains(&seq.0)));
    assert_eq!((state.delivered(), state.floor()), (at(5, 9), at(2, 2)));
    state.apply(Entry::Delivered { first: at(6, 10), count: 1, time: Time(0) });
    assert_eq!(state.pending().get(StreamSeq(6)).map(Delivery::position), Some(at(6, 10)));
}
