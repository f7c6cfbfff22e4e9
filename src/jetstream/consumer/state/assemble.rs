//! Makes a state from parts that another server has kept, and that nobody has vouched for.

use midge_storage::StreamSeq;

use super::{Delivery, Position, State, Terms};

impl State {
    /// Both lists are in stream order. What is out of place in them is passed over.
    pub fn assemble(
        terms: Terms,
        delivered: Position,
        floor: Position,
        pending: impl Iterator<Item = Delivery>,
        exhausted: impl Iterator<Item = u64>,
    ) -> Self {
        let mut state = Self::new(terms, StreamSeq::ZERO);
        let (stream, consumer) =
            (floor.stream.min(delivered.stream), floor.consumer.min(delivered.consumer));
        (state.delivered, state.floor) = (delivered, Position { stream, consumer });
        for delivery in pending.filter(|it| stream < it.seq && it.seq <= delivered.stream) {
            let consumer_seq = delivery.consumer_seq.min(delivered.consumer);
            state.repeated += u64::from(delivery.count > 1);
            state.pending.push(Delivery { consumer_seq, ..delivery });
        }
        for seq in exhausted.filter(|seq| (1..=delivered.stream.0).contains(seq)) {
            if state.pending.get(StreamSeq(seq)).is_none() {
                state.exhausted.insert(seq);
            }
        }
        state
    }

    /// Takes over what [`State::placed_after`] gave elsewhere.
    pub fn place_after(&mut self, seq: StreamSeq) {
        if seq > self.placed_after() {
            self.notes.reset_after = seq.0;
        }
    }
}
