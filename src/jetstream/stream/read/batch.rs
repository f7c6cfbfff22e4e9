//! A direct get of many messages: those from some point on, or the last on each of many subjects.

use midge_storage::{Filter, Index, Read, StreamSeq, Tally};

use super::request::{GetRequest, filter};
use super::{NOT_FOUND, send_status};
use crate::jetstream::context::Context;
use crate::jetstream::stream::stamp::Stamp;
use crate::jetstream::stream::{Facts, part};
use crate::protocol::Message;

const NO_RESULTS: &str = "404 No Results";
const TOO_MANY_RESULTS: &str = "413 Too Many Results";
const SUBJECTS_MAX: usize = 1024;
/// How many subjects can be looked at for the cost of sending one message.
const SUBJECTS_PER_STEP: usize = 8;

pub enum Progress {
    Done,
    /// It can go on when there is room, or in the next turn.
    Interrupted,
    AwaitsDisk,
}

pub struct Batch {
    reply: Vec<u8>,
    source: Source,
    messages_left: i64,
    bytes_left: i64,
    is_bare: bool,
    pending: u64,
    last_sent: StreamSeq,
}

enum Source {
    Range {
        filter: Filter,
        from: StreamSeq,
        /// The stream's last when the count of `pending` began.
        counted_to: StreamSeq,
        /// While that is under way.
        tally: Option<Tally>,
        /// It is counted once more at the end, if the stream has grown.
        is_recounted: bool,
    },
    Lasts(Lasts),
}

struct Lasts {
    /// `None` once all the subjects have been seen.
    filter: Option<Filter>,
    last_seen: Option<Vec<u8>>,
    from: StreamSeq,
    up_to: StreamSeq,
    /// Once they are all known, the next to send is at the end.
    seqs: Vec<StreamSeq>,
}

impl Batch {
    /// The error is the status to answer with.
    pub fn new(
        request: &GetRequest,
        reply: &[u8],
        bytes_max: i64,
        index: &Index,
    ) -> Result<Self, &'static str> {
        let mut messages_left = request.batch;
        let source = if request.multi_last.is_empty() {
            let filter = match &request.next_by_subj[..] {
                "" => Filter::default(),
                pattern => filter([pattern]).ok_or(NOT_FOUND)?,
            };
            let from = request.start().seq(index);
            let (counted_to, tally) = (index.last_seq(), Some(Tally::default()));
            Source::Range { filter, from, counted_to, tally, is_recounted: false }
        } else {
            let up_to = match (request.up_to_time, request.up_to_seq) {
                (Some(time), _) => index.seq_at(time.time()).previous(),
                (None, 0) => index.last_seq(),
                (None, seq) => StreamSeq(seq),
            };
            messages_left = if request.batch > 0 { request.batch } else { i64::MAX };
            let filter = Some(filter(&request.multi_last).ok_or(NO_RESULTS)?);
            let from = StreamSeq(request.seq);
            Source::Lasts(Lasts { filter, last_seen: None, from, up_to, seqs: Vec::new() })
        };
        Ok(Self {
            reply: reply.to_vec(),
            source,
            messages_left,
            // The message that passes the limit is still sent, so there is always a first.
            bytes_left: if request.max_bytes == 0 { bytes_max } else { request.max_bytes }.max(1),
            is_bare: request.no_hdr && request.multi_last.is_empty(),
            pending: 0,
            last_sent: StreamSeq::ZERO,
        })
    }

    /// Takes at most `steps`, and counts them off.
    pub fn advance(
        &mut self,
        steps: &mut usize,
        stream: &Facts,
        room: &mut Vec<u8>,
        cx: &mut Context,
    ) -> Progress {
        while *steps > 0 && cx.world.host.has_room() {
            *steps -= 1;
            let index = cx.storage.index(stream.key);
            let next = match &mut self.source {
                Source::Lasts(lasts) if lasts.filter.is_some() => {
                    if let Err(status) = lasts.gather(index) {
                        send_status(&self.reply, status, stream, room, &mut cx.world);
                        return Progress::Done;
                    }
                    self.pending = lasts.seqs.len() as u64;
                    continue;
                }
                Source::Range { filter, from, tally: tally @ Some(_), .. } => {
                    let count = tally.as_mut().and_then(|it| it.step(index, filter, *from));
                    let Some(count) = count else { break };
                    (self.pending, *tally) = (count, None);
                    continue;
                }
                Source::Range { is_recounted: true, .. } => None,
                _ if self.messages_left <= 0 || self.bytes_left <= 0 => None,
                Source::Lasts(lasts) => lasts.seqs.last().copied(),
                Source::Range { filter, from, .. } => {
                    let Ok(next) = index.seek(filter, *from) else { break };
                    next
                }
            };
            let progress = match next {
                Some(seq) => self.send(seq, stream, room, cx),
                None => self.finish(stream, room, cx),
            };
            if let Some(progress) = progress {
                return progress;
            }
        }
        Progress::Interrupted
    }

    /// `None` if it can go on.
    fn send(
        &mut self,
        seq: StreamSeq,
        stream: &Facts,
        room: &mut Vec<u8>,
        cx: &mut Context,
    ) -> Option<Progress> {
        let stored = match cx.storage.read(stream.key, seq) {
            Read::Ready(stored) => Some(stored),
            Read::Pending => return Some(Progress::AwaitsDisk),
            Read::Gone => None,
        };
        self.pending = self.pending.saturating_sub(1);
        match &mut self.source {
            Source::Range { from, .. } => *from = seq.next(),
            Source::Lasts(lasts) => {
                lasts.seqs.pop();
                // To leave it out would pass for a subject that had no message.
                if stored.is_none() {
                    send_status(&self.reply, NOT_FOUND, stream, room, &mut cx.world);
                    return Some(Progress::Done);
                }
            }
        }
        let stored = stored?;
        let payload = &stored.body[stored.headers_len..];
        let message = if self.is_bare {
            Message { subject: &self.reply, body: payload, ..Message::default() }
        } else {
            self.count(Stamp::new(&stream.charter.config.name, &stored, room))
                .message(&self.reply, payload)
        };
        let is_heard = cx.world.host.deliver(stream.inlet(part::DIRECT), stream.account, &message);
        self.last_sent = seq;
        self.messages_left -= 1;
        self.bytes_left -= (stored.subject.len() + stored.body.len()) as i64;
        (!is_heard).then_some(Progress::Done)
    }

    /// `None` if it has to count first.
    fn finish(&mut self, stream: &Facts, room: &mut Vec<u8>, cx: &mut Context) -> Option<Progress> {
        if let Source::Range { filter, from, counted_to, tally, is_recounted } = &mut self.source {
            if self.last_sent == StreamSeq::ZERO && self.messages_left > 0 {
                send_status(&self.reply, NOT_FOUND, stream, room, &mut cx.world);
                return Some(Progress::Done);
            }
            let index = cx.storage.index(stream.key);
            if index.seek(filter, *from) == Ok(None) {
                self.pending = 0;
            } else if index.last_seq() > *counted_to && !*is_recounted {
                (*tally, *is_recounted) = (Some(Tally::default()), true);
                return None;
            }
        }
        let mut end = self.count(Stamp::status("204 EOB", room));
        if let Source::Lasts(lasts) = &self.source {
            end = end.number("Nats-UpTo-Sequence", lasts.up_to.0);
        }
        cx.world.host.publish(stream.account, &end.message(&self.reply, &[]));
        Some(Progress::Done)
    }

    fn count<'a>(&self, stamp: Stamp<'a>) -> Stamp<'a> {
        stamp
            .number("Nats-Num-Pending", self.pending)
            .number("Nats-Last-Sequence", self.last_sent.0)
    }

    pub fn into_reply(self) -> Vec<u8> {
        self.reply
    }
}

impl Lasts {
    /// Looks at a few more subjects.
    fn gather(&mut self, index: &Index) -> Result<(), &'static str> {
        let (Some(filter), after) = (self.filter.take(), self.last_seen.take()) else {
            return Ok(());
        };
        let subjects = index.steps(&filter, after.as_deref()).take(SUBJECTS_PER_STEP);
        for (place, (subject, summary)) in subjects.enumerate() {
            self.seqs.extend(summary.and_then(|_| index.last_on(subject, self.up_to)));
            self.last_seen = (place + 1 == SUBJECTS_PER_STEP).then(|| subject.to_vec());
        }
        if self.seqs.len() > SUBJECTS_MAX {
            return Err(TOO_MANY_RESULTS);
        }
        if self.last_seen.is_some() {
            self.filter = Some(filter);
        } else if self.seqs.is_empty() {
            return Err(NO_RESULTS);
        } else {
            self.seqs.retain(|&seq| seq >= self.from);
            self.seqs.sort_unstable_by(|first, second| second.cmp(first));
        }
        Ok(())
    }
}
