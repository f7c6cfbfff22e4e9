//! Reads records, and refuses all that no release would have written.

use midge_storage::{StreamSeq, Time};

use super::*;
use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::consumer::state::entry::RUN_MAX;
use crate::jetstream::consumer::state::{ConsumerSeq, Entry, Position, State, Terms};
use crate::subject::{is_valid_name, is_word};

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

pub fn read(bytes: &[u8]) -> Result<Record, Unreadable> {
    let mut input = Reader(bytes);
    match (input.byte()?, input.byte()?) {
        (VERSION, STATE) => input.state(0).map(|state| Record::State(Box::new(state))),
        (VERSION, REVISED_STATE) => {
            let revision = input.number()?;
            require(revision > 0, "a revision is zero")?;
            input.state(revision).map(|state| Record::State(Box::new(state)))
        }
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

    fn state(&mut self, revision: u64) -> Result<State, Unreadable> {
        let config_len = self.number()?;
        let json = self.take(config_len)?;
        let invalid = |_| Unreadable::Malformed("the configuration is not valid");
        let terms = Terms {
            config: serde_json::from_slice(json).map_err(invalid)?,
            is_anonymous: self.flag()?,
            created: self.time()?,
            latest_up_to: self.seq()?,
            filtered_from: self.seq()?,
            revision,
        };
        let ConsumerConfig { name, deliver_subject, .. } = &terms.config;
        let is_fit = is_valid_name(name) && is_word(deliver_subject.as_bytes());
        require(is_fit, "no subject could have its name, or it delivers to none")?;
        let mut state = State::new(terms, StreamSeq::ZERO);
        state.notes = serde_json::from_slice(json).map_err(invalid)?;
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
