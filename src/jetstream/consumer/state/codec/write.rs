//! Writes records.

use midge_storage::Time;
use serde::Serialize;

use super::*;
use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::consumer::state::entry::RUN_MAX;
use crate::jetstream::consumer::state::{Entry, Notes, Position, State, Terms};

#[derive(Serialize)]
struct Annotated<'a> {
    #[serde(flatten)]
    config: &'a ConsumerConfig,
    #[serde(flatten)]
    notes: Notes,
}

pub fn start_changes(out: &mut Vec<u8>) {
    out.extend([VERSION, CHANGES]);
}

pub fn write_entry(entry: Entry, out: &mut Vec<u8>) {
    let mut out = Writer(out);
    match entry {
        Entry::Delivered { first, count, time } => {
            out.byte(DELIVERED).position(first).number(count).time(time)
        }
        Entry::Redelivered { at, count, time } => {
            out.byte(REDELIVERED).position(at).number(count.into()).time(time)
        }
        Entry::Done { first, count } => out.byte(DONE).number(first.0).number(count),
        Entry::DoneUpTo(acked) => out.byte(DONE_UP_TO).position(acked),
        Entry::Renewed { seq, time } => out.byte(RENEWED).number(seq.0).time(time),
        Entry::Naked { seq, until } => out.byte(NAKED).number(seq.0).time(until),
        Entry::Exhausted(seq) => out.byte(EXHAUSTED).number(seq.0),
        Entry::GoneBelow(seq) => out.byte(GONE_BELOW).number(seq.0),
        Entry::Skipped(seq) => out.byte(SKIPPED).number(seq.0),
    };
}

pub fn write_state(state: &State, out: &mut Vec<u8>) {
    let Terms { config, is_anonymous, created, latest_up_to, filtered_from, revision } =
        &state.terms;
    let config =
        serde_json::to_vec(&Annotated { config, notes: state.notes }).expect("it is plain data");
    let mut out = Writer(out);
    match *revision {
        0 => out.byte(VERSION).byte(STATE),
        revision => out.byte(VERSION).byte(REVISED_STATE).number(revision),
    };
    out.number(config.len() as u64).0.extend(config);
    out.byte((*is_anonymous).into()).time(*created).number(latest_up_to.0).number(filtered_from.0);
    out.position(state.delivered).position(state.floor);
    for (first, length) in runs(state.pending.iter().copied(), later_in_run) {
        let phase = PHASES.iter().position(|&phase| phase == first.phase).expect("all are listed");
        out.number(length).position(first.position()).number(first.count.into());
        out.byte(phase as u8).time(first.time);
    }
    out.number(0);
    for (first, length) in runs(state.exhausted.iter(), u64::saturating_add) {
        out.number(length).number(first);
    }
    out.number(0);
}

/// The first item and the length of each stretch that `later` foretells.
fn runs<T: Copy + PartialEq>(
    items: impl Iterator<Item = T>,
    later: impl Fn(T, u64) -> T,
) -> impl Iterator<Item = (T, u64)> {
    let mut items = items.peekable();
    std::iter::from_fn(move || {
        let (first, mut length) = (items.next()?, 1);
        while length < RUN_MAX && items.next_if_eq(&later(first, length)).is_some() {
            length += 1;
        }
        Some((first, length))
    })
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8)
    }

    fn position(&mut self, position: Position) -> &mut Self {
        self.number(position.stream.0).number(position.consumer.0)
    }

    fn time(&mut self, time: Time) -> &mut Self {
        self.0.extend(time.0.to_le_bytes());
        self
    }
}
