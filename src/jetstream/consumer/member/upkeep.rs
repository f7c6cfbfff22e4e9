//! Keeps a consumer in step with what its stream stores and removes.
//!
//! Each of these returns whether the consumer needs a turn for it.

use midge_storage::{Filter, Index, StreamSeq};

use super::Consumer;
use crate::jetstream::consumer::events::Attempt;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::state::Entry;
use crate::subject::overlap::{contains, intersection};

impl Consumer {
    /// The message matches its filters.
    #[inline]
    pub fn stored(&mut self, seq: StreamSeq, subject: &[u8]) -> bool {
        self.cursor.stored(seq, subject);
        self.is_wanted()
    }

    /// The message matches its filters.
    #[inline]
    pub fn removed(&mut self, seq: StreamSeq, subject: &[u8]) -> bool {
        self.cursor.removed(seq, subject);
        if seq < self.cursor.next() { self.orphan(seq) } else { self.is_wanted() }
    }

    /// The message is gone, whether or not it matches.
    #[inline]
    pub fn orphan(&mut self, seq: StreamSeq) -> bool {
        if let Some(delivery) = self.state.pending().get(seq) {
            self.orphans.push(Attempt { at: delivery.position(), count: delivery.count.into() });
        }
        self.let_go(seq)
    }

    pub fn removed_below(&mut self, seq: StreamSeq) -> bool {
        self.cursor.removed_below(seq);
        if self.state.first_held().is_none_or(|first| first >= seq) {
            return self.is_wanted();
        }
        for delivery in self.state.pending().iter().take_while(|delivery| delivery.seq < seq) {
            self.redeliveries.forget(delivery, self.state.config());
        }
        self.apply(Entry::GoneBelow(seq));
        true
    }

    /// Moves it past what a purge has taken. `first_left` is no later than the first message that
    /// still matches the purge's `pattern`.
    pub fn purged(&mut self, pattern: &[u8], first_left: StreamSeq, index: &Index) -> bool {
        let mut filters = self.config().filters().iter().map(String::as_bytes);
        if filters.len() == 0 {
            self.skip_to(index.first_seq());
        } else if filters.clone().all(|filter| contains(pattern, filter)) {
            self.skip_to(first_left);
        } else if filters.any(|filter| intersection(pattern, filter).is_some()) {
            self.skip_to(index.first_seq());
        }
        self.journal.is_behind()
    }

    pub fn filter(&self) -> &Filter {
        self.cursor.filter()
    }
}
