//! Rebuilds a state from its records, of which damage may have taken some.
//!
//! What is lost costs a repeated delivery, and never a missed one.

use midge_storage::{Filter, StreamSeq};

use super::codec::{Record, Unreadable, read};
use super::{Entry, Position, State};

/// `next` finds the stream's first match at or after a sequence.
pub fn replay<'a>(
    mut records: impl Iterator<Item = &'a [u8]>,
    next: impl Fn(&Filter, StreamSeq) -> Option<StreamSeq>,
) -> Result<State, Unreadable> {
    let Some(Record::State(mut state)) = records.next().map(read).transpose()? else {
        return Err(Unreadable::Malformed("the record of its configuration is lost"));
    };
    let filter = Filter::new(state.config().filters());
    // Deliveries since the last new message of which there is no record.
    let mut unrecorded = 0_u64;
    for record in records {
        let Record::Changes(entries) = read(record)? else {
            return Err(Unreadable::Malformed("a second state follows the first"));
        };
        for entry in entries {
            if let Entry::Delivered { first: at, .. } | Entry::Redelivered { at, .. } = entry {
                let gap = at.consumer.previous().0.saturating_sub(state.delivered.consumer.0);
                unrecorded = unrecorded.saturating_add(gap);
            }
            if let Entry::Delivered { first, time, .. } = entry {
                for _ in 0..std::mem::take(&mut unrecorded) {
                    let passed = next(&filter, state.delivered.stream.next());
                    let is_between = |&seq: &_| state.delivered.stream < seq && seq < first.stream;
                    let Some(stream) = passed.filter(is_between) else { break };
                    let consumer = state.delivered.consumer.next().min(first.consumer.previous());
                    let first = Position { stream, consumer };
                    state.apply(Entry::Delivered { first, count: 1, time });
                }
            }
            state.apply(entry);
        }
    }
    Ok(*state)
}

impl State {
    /// Takes up a stream that ends at `last`, and may have lost messages since the state was
    /// written. Returns whether that changed anything.
    pub fn reconcile(&mut self, last: StreamSeq, is_stored: impl Fn(StreamSeq) -> bool) -> bool {
        let gone: Vec<_> = self.held().filter(|&seq| !is_stored(seq)).collect();
        gone.iter().for_each(|&seq| self.finish(seq));

        // A stream that acknowledges before it writes can come back shorter.
        let end = last.max(self.placed_after());
        let is_ahead = self.delivered.stream > end;
        if is_ahead {
            self.delivered.stream = end;
            self.floor.stream = self.floor.stream.min(end);
            self.pending.close_holes();
        }
        self.terms.latest_up_to = self.terms.latest_up_to.min(end);
        is_ahead || !gone.is_empty()
    }
}
