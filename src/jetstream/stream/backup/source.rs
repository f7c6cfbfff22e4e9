//! Writes a backup's archive, a little ahead of what is sent.

use midge_shards::Instant;
use midge_storage::{Filter, Read, StreamSeq, Time};

use super::Pause;
use crate::jetstream::archive::{CONSUMER_MAX, Writer};
use crate::jetstream::consumer::Portable;
use crate::jetstream::context::Context;
use crate::jetstream::stream::{Facts, StreamState};

/// What a step counts for beside its bytes.
const COST: usize = 64;
/// How often a backup takes in what has come since, for the successors of messages that it missed.
const EXTENSIONS_MAX: u8 = 16;

pub(super) struct Source {
    pub writer: Writer,
    consumers: std::vec::IntoIter<Portable>,
    next: StreamSeq,
    last: StreamSeq,
    /// How many of the messages that were there at the start it has not written.
    unseen: u64,
    extensions: u8,
    /// A damaged message fails it.
    is_strict: bool,
    pub has_ended: bool,
}

impl Source {
    pub fn new(state: &StreamState, consumers: Vec<Portable>, is_strict: bool, now: Time) -> Self {
        Self {
            writer: Writer::new(state, now),
            consumers: consumers.into_iter(),
            next: StreamSeq::ZERO,
            last: StreamSeq(state.last_seq),
            unseen: state.messages,
            extensions: 0,
            is_strict,
            has_ended: false,
        }
    }

    /// Writes a record, if there is one. Returns about how many bytes that took.
    pub fn write(&mut self, stream: &Facts, cx: &mut Context) -> Result<usize, Pause> {
        if let Some(consumer) = self.consumers.next() {
            let length = self.writer.consumer(&consumer, cx.world.time);
            if length > CONSUMER_MAX {
                let title = stream.charter.title();
                tracing::warn!(
                    "Consumer '{title} > {}' has too many acks pending for midge to \
                     restore this backup: make another with no_consumers",
                    consumer.name()
                );
            }
            return Ok(length);
        }
        let index = cx.storage.index(stream.key);
        let Some(seq) = index.next(&Filter::default(), self.next).filter(|&it| it <= self.last)
        else {
            // A key whose value was replaced before its turn must not go missing.
            let config = &stream.charter.config;
            let replaces = config.max_msgs_per_subject > 0 || config.allow_rollup_hdrs;
            let has_missed = self.unseen > 0 && self.last < index.last_seq();
            if replaces && has_missed && self.extensions < EXTENSIONS_MAX {
                (self.last, self.extensions) = (index.last_seq(), self.extensions + 1);
            } else {
                self.writer.end();
                self.has_ended = true;
            }
            return Ok(COST);
        };
        let cost = match cx.storage.read(stream.key, seq) {
            Read::Ready(message) => {
                self.writer.message(&message);
                self.unseen = self.unseen.saturating_sub(u64::from(self.extensions == 0));
                message.subject.len() + message.body.len()
            }
            Read::Pending => return Err(Pause::Until(Instant::NEVER)),
            Read::Gone if self.is_strict => {
                return Err(Pause::Over(Some((500, format!("message {seq} is damaged")))));
            }
            Read::Gone => 0,
        };
        self.next = seq.next();
        Ok(COST + cost)
    }
}
