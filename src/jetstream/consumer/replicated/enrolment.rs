//! What a stream's log says of one consumer. Every later release must read it.
//!
//! It is an annex of one record: the byte `E`, the length of a JSON [`Head`] in four little-endian
//! bytes, that head, and a record of a [state](crate::jetstream::consumer::state).

use midge_storage::{AnnexKey, Storage};
use serde::{Deserialize, Serialize};

use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::consumer::state::{Record, State, read, write_state};
use crate::jetstream::groups::Seat;

/// No record of a standalone consumer starts so.
const MARK: u8 = b'E';

#[derive(Clone, Debug, PartialEq)]
pub struct Enrolment {
    pub seat: Seat,
    pub standing: Standing,
    /// Where it starts while its own log is empty, under the terms that hold now.
    pub origin: State,
}

/// Tells the stream's next leader what an interest stream may still have to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Steady,
    /// The messages that only its former filters took.
    Refiltered,
    /// The messages that only it kept. The consumer itself is gone.
    Deleted,
}

#[derive(Serialize, Deserialize)]
struct Head {
    seat: Seat,
    standing: Standing,
}

impl Enrolment {
    pub fn config(&self) -> &ConsumerConfig {
        self.origin.config()
    }

    /// Rises with each change of the configuration.
    pub fn revision(&self) -> u64 {
        self.origin.terms.revision
    }

    /// As it is committed. `None` for what a standalone server has left.
    pub fn load(annex: AnnexKey, storage: &Storage) -> Option<Self> {
        Self::decode(storage.annex_entries(annex).next()?)
    }

    pub fn encode(&self) -> Vec<u8> {
        let head = Head { seat: self.seat.clone(), standing: self.standing };
        let head = serde_json::to_vec(&head).expect("it is plain data");
        let mut record = [&[MARK][..], &(head.len() as u32).to_le_bytes(), &head].concat();
        write_state(&self.origin, &mut record);
        record
    }

    fn decode(record: &[u8]) -> Option<Self> {
        let (length, rest) = record.strip_prefix(&[MARK])?.split_first_chunk()?;
        let (head, state) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let Head { seat, standing } = serde_json::from_slice(head).ok()?;
        let Record::State(origin) = read(state).ok()? else { return None };
        Some(Self { seat, standing, origin: *origin })
    }
}
