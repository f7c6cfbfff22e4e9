//! Finds the positions of a stream that has messages and no ledger, as one has that was restored or
//! imported. They are in the last message from each source, so it reads backwards, once.

use std::collections::BTreeSet;

use midge_storage::{Filter, Read, Storage, Stored, StreamKey, StreamSeq};

use super::headers::SOURCE;
use super::ledger::{Ledger, Position, SourceId};
use crate::jetstream::stream::publish::decimal;
use crate::protocol::{Message, headers};

/// How many messages are read in one turn.
const SLICE: usize = 1024;

pub struct Recall {
    /// The latest that has not been read.
    next: StreamSeq,
    wanted: BTreeSet<SourceId>,
}

pub enum Progress {
    Done,
    Paused,
    AwaitingDisk,
}

impl Recall {
    pub fn new(last: StreamSeq, wanted: BTreeSet<SourceId>) -> Self {
        Self { next: last, wanted }
    }

    pub fn advance(
        &mut self,
        key: StreamKey,
        ledger: &mut Ledger,
        storage: &mut Storage,
    ) -> Progress {
        let everything = Filter::default();
        for _ in 0..SLICE {
            let seq = storage.index(key).last(&everything, self.next);
            let Some(seq) = seq.filter(|_| !self.wanted.is_empty()) else { return Progress::Done };
            match storage.read(key, seq) {
                Read::Pending => return Progress::AwaitingDisk,
                Read::Gone => {}
                Read::Ready(stored) => {
                    if let Some((id, seq)) = provenance(&stored)
                        && self.wanted.remove(&id)
                    {
                        ledger.advance(id, Position { seq, ..Position::default() });
                    }
                }
            }
            self.next = seq.previous();
        }
        Progress::Paused
    }
}

fn provenance(&Stored { body, headers_len, .. }: &Stored) -> Option<(SourceId, StreamSeq)> {
    let message = Message { body, headers_len, ..Message::default() };
    let (_, value) = headers::fields(&message).find(|(name, _)| *name == SOURCE)?;
    let mut fields = value.split(|&byte| byte == b' ');
    let (origin, seq) = (fields.next()?, decimal(fields.next()?)?);
    // Before 2.10 nats-server wrote no more than that.
    let [filters, destinations] = [(); 2].map(|()| fields.next().unwrap_or(b">"));
    Some((SourceId::of(&[origin, filters, destinations].join(&b' ')), StreamSeq(seq)))
}
