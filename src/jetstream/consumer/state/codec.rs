//! A consumer's records, as its annex keeps them. Every later release must read them.
//!
//! Numbers are unsigned LEB128 in their shortest form, and times are nanoseconds since 1970 in
//! eight little-endian bytes. A position is a stream sequence, then a consumer sequence. A record
//! starts with a version byte and a kind byte.
//!
//! - **State:** the length and JSON of the configuration; a byte for `is_anonymous`; `created`;
//!   `latest_up_to`; `filtered_from`; the delivered position; the floor; runs of pending
//!   deliveries; runs of exhausted messages. Each run starts with its length, and a length of zero
//!   ends the list. A pending run goes on with its first position, count of deliveries, phase and
//!   time, and an exhausted run with its first sequence.
//! - **Changes:** entries to the end, each a tag byte and then its fields in order.

use midge_storage::{StreamSeq, Time};

use super::entry::RUN_MAX;
use super::{ConsumerSeq, Delivery, Entry, Phase, Position, State, Terms};

const VERSION: u8 = 1;

const STATE: u8 = 1;
const CHANGES: u8 = 2;

const DELIVERED: u8 = 1;
const REDELIVERED: u8 = 2;
const DONE: u8 = 3;
const DONE_UP_TO: u8 = 4;
const RENEWED: u8 = 5;
const NAKED: u8 = 6;
const EXHAUSTED: u8 = 7;
const GONE_BELOW: u8 = 8;
const SKIPPED: u8 = 9;

/// Each is written as its place here.
const PHASES: [Phase; 3] = [Phase::First, Phase::Renewed, Phase::Naked];

#[derive(Debug, PartialEq)]
pub enum Record {
    State(Box<State>),
    Changes(Vec<Entry>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("its format is version {0}, and this server reads version {VERSION}")]
    Version(u8),
    #[error("{0}")]
    Malformed(&'static str),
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
    let Terms { config, is_anonymous, created, latest_up_to, filtered_from } = &state.terms;
    let config = serde_json::to_vec(config).expect("it is plain data");
    let mut out = Writer(out);
    out.byte(VERSION).byte(STATE).number(config.len() as u64).0.extend(config);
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

fn later_in_run(first: Delivery, steps: u64) -> Delivery {
    let at = first.position().after(steps);
    Delivery { seq: at.stream, consumer_seq: at.consumer, ..first }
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

pub fn read(bytes: &[u8]) -> Result<Record, Unreadable> {
    let mut input = Reader(bytes);
    match (input.byte()?, input.byte()?) {
        (VERSION, STATE) => input.state().map(|state| Record::State(Box::new(state))),
        (VERSION, CHANGES) => {
            let entries = std::iter::from_fn(|| (!input.0.is_empty()).then(|| input.entry()));
            entries.collect::<Result<_, _>>().map(Record::Changes)
        }
        (VERSION, _) => Err(Unreadable::Malformed("a record is of no known kind")),
        (version, _) => Err(Unreadable::Version(version)),
    }
}

fn require(holds: bool, fault: &'static str) -> Result<(), Unreadable> {
    if holds { Ok(()) } else { Err(Unreadable::Malformed(fault)) }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn entry(&mut self) -> Result<Entry, Unreadable> {
        Ok(match self.byte()? {
            DELIVERED => {
                Entry::Delivered { first: self.position()?, count: self.run()?, time: self.time()? }
            }
            REDELIVERED => Entry::Redelivered {
                at: self.position()?,
                count: self.deliveries()?,
                time: self.time()?,
            },
            DONE => Entry::Done { first: self.seq()?, count: self.run()? },
            DONE_UP_TO => Entry::DoneUpTo(self.position()?),
            RENEWED => Entry::Renewed { seq: self.seq()?, time: self.time()? },
            NAKED => Entry::Naked { seq: self.seq()?, until: self.time()? },
            EXHAUSTED => Entry::Exhausted(self.seq()?),
            GONE_BELOW => Entry::GoneBelow(self.seq()?),
            SKIPPED => Entry::Skipped(self.seq()?),
            _ => return Err(Unreadable::Malformed("an entry is of no known kind")),
        })
    }

    fn state(&mut self) -> Result<State, Unreadable> {
        let config_len = self.number()?;
        let terms = Terms {
            config: serde_json::from_slice(self.take(config_len)?)
                .map_err(|_| Unreadable::Malformed("the configuration is not valid"))?,
            is_anonymous: self.flag()?,
            created: self.time()?,
            latest_up_to: self.seq()?,
            filtered_from: self.seq()?,
        };
        let mut state = State::new(terms, StreamSeq::ZERO);
        (state.delivered, state.floor) = (self.position()?, self.position()?);
        let (delivered, floor) = (state.delivered, state.floor);
        let is_below = floor.stream <= delivered.stream && floor.consumer <= delivered.consumer;
        require(is_below, "the ack floor is past the last delivery")?;
        self.pending(&mut state)?;
        self.exhausted(&mut state)?;
        require(self.0.is_empty(), "bytes follow the state")?;
        Ok(state)
    }

    fn pending(&mut self, state: &mut State) -> Result<(), Unreadable> {
        let mut last = state.floor.stream;
        while let Some(length) = self.run_or_end()? {
            let (at, count) = (self.position()?, self.deliveries()?);
            let phase = PHASES.get(usize::from(self.byte()?));
            let phase = *phase.ok_or(Unreadable::Malformed("a phase is of no known kind"))?;
            let time = self.time()?;
            let first = Delivery { seq: at.stream, consumer_seq: at.consumer, count, phase, time };
            for delivery in (0..length).map(|step| later_in_run(first, step)) {
                let is_in_place = last < delivery.seq
                    && delivery.seq <= state.delivered.stream
                    && delivery.consumer_seq <= state.delivered.consumer;
                require(is_in_place, "a pending message is out of place")?;
                last = delivery.seq;
                state.repeated += u64::from(count > 1);
                state.pending.push(delivery);
            }
        }
        Ok(())
    }

    fn exhausted(&mut self, state: &mut State) -> Result<(), Unreadable> {
        let mut last = StreamSeq::ZERO;
        while let Some(length) = self.run_or_end()? {
            let first = self.number()?;
            for seq in (0..length).map(|step| StreamSeq(first.saturating_add(step))) {
                let is_in_place =
                    last < seq && seq <= state.delivered.stream && state.pending.get(seq).is_none();
                require(is_in_place, "an exhausted message is out of place")?;
                last = seq;
                state.exhausted.insert(seq.0);
            }
        }
        Ok(())
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], Unreadable> {
        self.0.split_off(..length as usize).ok_or(Unreadable::Malformed("a record is cut short"))
    }

    fn byte(&mut self) -> Result<u8, Unreadable> {
        Ok(self.take(1)?[0])
    }

    fn flag(&mut self) -> Result<bool, Unreadable> {
        let byte = self.byte()?;
        require(byte <= 1, "a flag is neither set nor clear").map(|()| byte == 1)
    }

    fn number(&mut self) -> Result<u64, Unreadable> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            require(shift < 63 || byte <= 1, "a number is too large")?;
            require(shift == 0 || byte != 0, "a number is padded")?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
    }

    fn run_or_end(&mut self) -> Result<Option<u64>, Unreadable> {
        let length = self.number()?;
        require(length <= RUN_MAX, "a run is too long")?;
        Ok((length > 0).then_some(length))
    }

    fn run(&mut self) -> Result<u64, Unreadable> {
        self.run_or_end()?.ok_or(Unreadable::Malformed("a run is empty"))
    }

    fn deliveries(&mut self) -> Result<u32, Unreadable> {
        let count = u32::try_from(self.number()?).ok().filter(|&count| count > 0);
        count.ok_or(Unreadable::Malformed("a count of deliveries is out of range"))
    }

    fn seq(&mut self) -> Result<StreamSeq, Unreadable> {
        self.number().map(StreamSeq)
    }

    fn position(&mut self) -> Result<Position, Unreadable> {
        Ok(Position { stream: self.seq()?, consumer: ConsumerSeq(self.number()?) })
    }

    fn time(&mut self) -> Result<Time, Unreadable> {
        Ok(Time(i64::from_le_bytes(self.take(8)?.try_into().expect("eight bytes were taken"))))
    }
}
