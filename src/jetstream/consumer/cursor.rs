//! The messages that a consumer has yet to deliver for the first time: the next, and how many.

use midge_storage::{Filter, Index, StreamSeq, Tally, Unfinished};
use roaring::RoaringTreemap;

use super::state::Terms;
use crate::jetstream::config::{ConsumerConfig, DeliverPolicy};

/// The subjects that one step of a search looks at.
const SUBJECTS_PER_STEP: usize = 4096;

pub struct Cursor {
    filter: Filter,
    /// Nothing before it is still to come. It can be ahead of the last delivery.
    next: StreamSeq,
    /// Up to here only `latest` are delivered.
    latest_up_to: StreamSeq,
    latest: RoaringTreemap,
    latest_count: u64,
    /// While `latest` is still being gathered.
    search: Option<Search>,
    /// The matches after those. They are counted once, and that is then kept up.
    count: Count,
}

enum Count {
    Known(u64),
    UnderWay(Box<Tally>),
}

#[derive(Default)]
struct Search {
    after: Option<Vec<u8>>,
}

/// The sequence that a new consumer starts after, and the one up to which it gets only the last
/// message on each subject.
pub fn start(config: &ConsumerConfig, index: &Index) -> (StreamSeq, StreamSeq) {
    let (filter, last) = (Filter::new(config.filters()), index.last_seq());
    let first = match config.deliver_policy {
        DeliverPolicy::All | DeliverPolicy::LastPerSubject => StreamSeq::ZERO,
        DeliverPolicy::New => last.next(),
        DeliverPolicy::Last if config.filters().is_empty() => last,
        DeliverPolicy::Last => index.last(&filter, last).unwrap_or_default(),
        DeliverPolicy::ByStartSequence => StreamSeq(config.opt_start_seq),
        DeliverPolicy::ByStartTime => {
            index.seq_at(config.opt_start_time.unwrap_or_default().time())
        }
    };
    let picks_latest = config.deliver_policy == DeliverPolicy::LastPerSubject;
    let start = first.max(index.first_seq()).previous();
    // A mirror learns from the answer that it is ahead of its origin.
    (
        if config.direct { start.min(last) } else { start },
        if picks_latest { last } else { StreamSeq::ZERO },
    )
}

impl Cursor {
    pub fn new(terms: &Terms, next: StreamSeq) -> Self {
        Self {
            filter: Filter::new(terms.config.filters()),
            next,
            latest_up_to: terms.latest_up_to,
            latest: RoaringTreemap::new(),
            latest_count: 0,
            search: (next <= terms.latest_up_to).then(Search::default),
            count: Count::UnderWay(Box::default()),
        }
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    #[inline]
    pub fn next(&self) -> StreamSeq {
        self.next
    }

    /// Until this is over it knows neither its next message nor their number.
    #[inline]
    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Takes the search a step further.
    pub fn search(&mut self, index: &Index) {
        let Some(Search { after }) = self.search.take() else { return };
        let subjects = index.steps(&self.filter, after.as_deref()).take(SUBJECTS_PER_STEP);
        for (place, (subject, summary)) in subjects.enumerate() {
            if let Some(summary) = summary
                && let Some(last) = Some(summary.last)
                    .filter(|&last| last <= self.latest_up_to)
                    .or_else(|| index.last_on(subject, self.latest_up_to))
                && last >= self.next
            {
                self.latest_count += u64::from(self.latest.insert(last.0));
            }
            if place + 1 == SUBJECTS_PER_STEP {
                self.search = Some(Search { after: Some(subject.to_vec()) });
            }
        }
    }

    /// For an answer that cannot wait for later turns.
    pub fn search_fully(&mut self, index: &Index) {
        while self.is_searching() {
            self.search(index);
        }
    }

    pub fn first_latest(&self) -> Option<StreamSeq> {
        self.latest.min().map(StreamSeq)
    }

    /// Until this is over its count is too low.
    #[inline]
    pub fn is_counting(&self) -> bool {
        matches!(self.count, Count::UnderWay(_))
    }

    /// Takes a count that is under way a step further.
    #[inline]
    pub fn count(&mut self, index: &Index) -> u64 {
        let from = self.rest_from();
        let rest = match &mut self.count {
            Count::Known(count) => *count,
            Count::UnderWay(tally) => match tally.step(index, &self.filter, from) {
                Some(count) => {
                    self.count = Count::Known(count);
                    count
                }
                None => tally.at_least(),
            },
        };
        self.latest_count + rest
    }

    /// For a listing, which cannot wait for a count that is under way.
    pub fn count_fully(&mut self, index: &Index) -> u64 {
        while self.is_counting() {
            self.count(index);
        }
        self.count(index)
    }

    #[inline]
    pub fn peek(&self, index: &Index) -> Result<Option<StreamSeq>, Unfinished> {
        match self.count {
            _ if self.latest_count > 0 => Ok(self.first_latest()),
            Count::Known(0) => Ok(None),
            _ => index.seek(&self.filter, self.rest_from()),
        }
    }

    /// Moves past the message that [`Cursor::peek`] gave.
    #[inline]
    pub fn pass(&mut self, seq: StreamSeq, subject: &[u8]) {
        self.removed(seq, subject);
        self.next = seq.next();
    }

    /// No match before `seq` is left.
    pub fn skip_to(&mut self, seq: StreamSeq) {
        self.next = self.next.max(seq);
    }

    /// A message that matches has been stored.
    #[inline]
    pub fn stored(&mut self, seq: StreamSeq, subject: &[u8]) {
        match &mut self.count {
            _ if seq < self.next => {}
            Count::Known(count) => *count += 1,
            Count::UnderWay(tally) => tally.stored(seq, subject),
        }
    }

    /// A message that matches has been removed.
    #[inline]
    pub fn removed(&mut self, seq: StreamSeq, subject: &[u8]) {
        match &mut self.count {
            _ if seq <= self.latest_up_to => {
                self.latest_count -= u64::from(self.latest.remove(seq.0));
            }
            _ if seq < self.next => {}
            Count::Known(0) => self.count = Count::UnderWay(Box::default()),
            Count::Known(count) => *count -= 1,
            Count::UnderWay(tally) => tally.removed(seq, subject),
        }
    }

    pub fn removed_below(&mut self, seq: StreamSeq) {
        self.latest_count -= self.latest.remove_range(..seq.0);
        if seq > self.rest_from() {
            match &mut self.count {
                Count::Known(0) => {}
                Count::Known(_) => self.count = Count::UnderWay(Box::default()),
                Count::UnderWay(tally) => tally.removed_below(seq),
            }
        }
    }

    #[inline]
    fn rest_from(&self) -> StreamSeq {
        self.next.max(self.latest_up_to.next())
    }
}
