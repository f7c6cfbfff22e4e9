//! One account's calls to JetStream, from one shard.
//!
//! They wait in lanes, each with a window, so that a crowd of connections overflows none of
//! JetStream's queues. A lane that nobody listens to, as during an election, stops with its calls in
//! order. What waits is bounded by what each connection may have unsettled.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use midge_shards::{Instant, SocketId};
use serde_json::Value;

use super::answer::{self, Answer, Failure, NO_MESSAGE, NO_STREAM, Outcome, Stored, TTL_DISABLED};
use super::host::Host;
use super::names::Stream;
use super::session::Step;
use crate::accounts::AccountId;
use crate::auth::exchange::Letter;
use crate::protocol::Message;

/// How many calls of a lane may be unanswered, and how many bytes of them.
const WINDOW: usize = 256;
const WINDOW_BYTES: usize = 4 << 20;
/// Each of these brings up to a megabyte.
const BATCH_WINDOW: usize = 32;
const PAUSE: Duration = Duration::from_millis(100);
const END_OF_BATCH: u64 = 204;
const NOT_FOUND: u64 = 404;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Makes the streams, for which the others wait.
    Founding,
    Reads,
    Batches,
    /// Calls that wait for the disk, and would hold up the reads.
    Changes,
    Writes(Stream),
}

impl Lane {
    const COUNT: usize = 4 + Stream::ALL.len();

    fn index(self) -> usize {
        match self {
            Self::Founding => 0,
            Self::Reads => 1,
            Self::Batches => 2,
            Self::Changes => 3,
            Self::Writes(stream) => 4 + stream as usize,
        }
    }

    fn is_write(self) -> bool {
        matches!(self, Self::Writes(_))
    }
}

pub struct Call {
    lane: Lane,
    subject: Vec<u8>,
    body: Vec<u8>,
    headers_len: usize,
}

impl Call {
    /// A null request is an empty one.
    pub fn api(lane: Lane, subject: String, request: &Value) -> Self {
        let body = if request.is_null() { Vec::new() } else { request.to_string().into() };
        Self { lane, subject: subject.into(), body, headers_len: 0 }
    }

    /// Stores `message` on `subject`, with `fields` before its own headers.
    pub fn write(
        stream: Stream,
        subject: impl Into<Vec<u8>>,
        fields: &[Option<(&str, &[u8])>],
        message: &Message,
    ) -> Self {
        let (headers, payload) = message.body.split_at(message.headers_len);
        let mut body = Vec::with_capacity(message.body.len() + 160);
        body.extend_from_slice(b"NATS/1.0\r\n");
        for (name, value) in fields.iter().flatten() {
            [name.as_bytes(), b": ", value, b"\r\n"].iter().for_each(|it| body.extend(*it));
        }
        let own = memchr::memchr(b'\n', headers).map(|end| &headers[end + 1..]);
        body.extend_from_slice(own.unwrap_or(b"\r\n"));
        let headers_len = body.len();
        body.extend_from_slice(payload);
        Self { lane: Lane::Writes(stream), subject: subject.into(), body, headers_len }
    }

    /// Removes the message on `subject`, if given only while that is `seq`. A publish does it, which
    /// keeps its place among the other writes, as a call would not.
    pub fn erase(stream: Stream, subject: impl Into<Vec<u8>>, seq: Option<u64>) -> Self {
        let seq = seq.map(|seq| seq.to_string());
        let fields = [Some((TTL, &b"1"[..])), field(EXPECTED, &seq)];
        Self::write(stream, subject, &fields, &Message::default())
    }
}

pub const TTL: &str = "Nats-TTL";
pub const EXPECTED: &str = "Nats-Expected-Last-Subject-Sequence";

/// For [`Call::write`].
pub fn field<'a>(name: &'a str, value: &'a Option<String>) -> Option<(&'a str, &'a [u8])> {
    value.as_ref().map(|value| (name, value.as_bytes()))
}

/// Who hears how a call ended.
#[derive(Clone, Copy, Debug)]
pub enum Asker {
    Founder(Stream),
    Session(SocketId, Step),
}

struct Entry {
    asker: Asker,
    call: Call,
    queued_at: Instant,
    first_sent_at: Option<Instant>,
}

struct Sent {
    entry: Entry,
    bytes: usize,
    at: Instant,
    batch: Vec<Stored>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Entry>,
    sent: usize,
    sent_bytes: usize,
    paused_until: Instant,
    /// Waiting in a lane that moves does not count towards the timeout.
    answered_at: Instant,
}

impl Queue {
    fn may_send(&self) -> bool {
        self.waiting.front().is_some_and(|next| {
            let window = if next.call.lane == Lane::Batches { BATCH_WINDOW } else { WINDOW };
            self.sent < window && self.sent_bytes < WINDOW_BYTES
        })
    }

    fn stalls_at(&self, timeout: Duration) -> Instant {
        let next = self.waiting.front();
        next.map_or(Instant::NEVER, |it| it.queued_at.max(self.answered_at) + timeout)
    }
}

pub struct Calls {
    account: AccountId,
    /// Of the reply subjects, with its dot.
    inbox: String,
    /// Whose acks count, if that is known. Across a leaf link two streams can take one publish.
    domain: Option<String>,
    queues: [Queue; Lane::COUNT],
    /// By number, and so by age.
    sent: BTreeMap<u64, Sent>,
    last_number: u64,
    pub timeout: Duration,
    /// Until then only [`Lane::Founding`] moves.
    pub is_founded: bool,
    /// Set when a stream may have been deleted.
    pub misses_stream: bool,
    pub ended: Vec<(Asker, Outcome)>,
}

impl Calls {
    pub fn new(account: AccountId, inbox: String, domain: Option<String>) -> Self {
        Self {
            account,
            inbox,
            domain,
            queues: Default::default(),
            sent: BTreeMap::new(),
            last_number: 0,
            timeout: Duration::ZERO,
            is_founded: false,
            misses_stream: false,
            ended: Vec::new(),
        }
    }

    pub fn push(&mut self, asker: Asker, call: Call, now: Instant) {
        let queue = &mut self.queues[call.lane.index()];
        queue.waiting.push_back(Entry { asker, call, queued_at: now, first_sent_at: None });
    }

    pub fn has_waiting(&self) -> bool {
        self.queues.iter().any(|queue| !queue.waiting.is_empty())
    }

    pub fn send(&mut self, host: &mut dyn Host, now: Instant) {
        let moving = if self.is_founded { Lane::COUNT } else { 1 };
        for queue in self.queues[..moving].iter_mut().filter(|it| it.paused_until <= now) {
            while queue.may_send() {
                let mut entry = queue.waiting.pop_front().expect("there is one to send");
                self.last_number += 1;
                let reply = format!("{}{}", self.inbox, self.last_number);
                let Call { lane, ref subject, ref body, headers_len } = entry.call;
                let reply = reply.as_bytes();
                let message = Message { subject, reply, body, headers_len, ..Message::default() };
                if !host.publish(self.account, &message) {
                    self.misses_stream |= lane.is_write();
                    // Reading one message at a time is slower, but needs no replica to be current.
                    if lane == Lane::Batches {
                        self.ended.push((entry.asker, Ok(Answer::default())));
                        continue;
                    }
                    queue.waiting.push_front(entry);
                    queue.paused_until = now + PAUSE;
                    break;
                }
                let bytes = body.len();
                if lane.is_write() {
                    entry.call.body = Vec::new();
                }
                entry.first_sent_at.get_or_insert(now);
                (queue.sent, queue.sent_bytes) = (queue.sent + 1, queue.sent_bytes + bytes);
                self.sent
                    .insert(self.last_number, Sent { entry, bytes, at: now, batch: Vec::new() });
            }
            if queue.waiting.is_empty() {
                queue.waiting.shrink_to(WINDOW);
            }
        }
    }

    pub fn take_answer(&mut self, letter: Letter, now: Instant) {
        let number = letter.subject.strip_prefix(self.inbox.as_bytes()).and_then(answer::number);
        let Some((number, sent)) = number.and_then(|it| Some((it, self.sent.get_mut(&it)?))) else {
            return;
        };
        let lane = sent.entry.call.lane;
        let outcome = match answer::status(&letter) {
            None if lane == Lane::Batches => return sent.batch.extend(Stored::from_batch(letter)),
            Some(END_OF_BATCH | NOT_FOUND) if lane == Lane::Batches => {
                Ok(Answer { batch: std::mem::take(&mut sent.batch), ..Answer::default() })
            }
            Some(_) => Err(Failure::Unanswered),
            None => match serde_json::from_slice(&letter.body[letter.headers_len..]) {
                Ok(Answer { error: Some(it), .. }) if it.err_code == NO_MESSAGE => {
                    Ok(Answer::default())
                }
                // From nats-server's own stream of that name, across a leaf link. Ours allow it.
                Ok(Answer { error: Some(it), .. }) if it.err_code == TTL_DISABLED => return,
                Ok(Answer { error: Some(refusal), .. }) => Err(Failure::Refused(refusal)),
                Ok(answer) if !lane.is_write() || self.is_own_ack(&answer) => Ok(answer),
                // Anyone who subscribes to everything can answer.
                _ => return,
            },
        };
        let entry = self.withdraw(number);
        let lacks_stream = outcome.as_ref().is_err_and(|it| it.is(NO_STREAM));
        let is_repeatable = match lane {
            Lane::Reads | Lane::Changes => true,
            Lane::Founding => !lacks_stream,
            Lane::Batches | Lane::Writes(_) => false,
        };
        self.misses_stream |= lacks_stream && is_repeatable;
        let queue = &mut self.queues[lane.index()];
        let has_time = entry.first_sent_at.is_some_and(|at| now < at + self.timeout);
        if is_repeatable && has_time && outcome.as_ref().is_err_and(Failure::is_passing) {
            queue.waiting.push_front(entry);
            queue.paused_until = now + PAUSE;
            return;
        }
        queue.answered_at = now;
        if lane == Lane::Founding {
            self.queues.iter_mut().for_each(|queue| queue.answered_at = now);
        }
        self.ended.push((entry.asker, outcome));
    }

    fn is_own_ack(&self, answer: &Answer) -> bool {
        answer.seq > 0 && self.domain.as_ref().is_none_or(|domain| *domain == answer.domain)
    }

    fn withdraw(&mut self, number: u64) -> Entry {
        let Sent { entry, bytes, .. } = self.sent.remove(&number).expect("it was just seen");
        let queue = &mut self.queues[entry.call.lane.index()];
        (queue.sent, queue.sent_bytes) = (queue.sent - 1, queue.sent_bytes - bytes);
        entry
    }

    pub fn handle_timeouts(&mut self, now: Instant) {
        while let Some((&number, oldest)) = self.sent.first_key_value()
            && oldest.at + self.timeout <= now
        {
            let entry = self.withdraw(number);
            self.misses_stream |= entry.call.lane.is_write();
            self.ended.push((entry.asker, Err(Failure::Unanswered)));
        }
        for queue in &mut self.queues {
            while queue.stalls_at(self.timeout) <= now
                && let Some(entry) = queue.waiting.pop_front()
            {
                self.ended.push((entry.asker, Err(Failure::Unanswered)));
            }
        }
    }

    /// Ends the calls that wait for the streams.
    pub fn fail_waiting(&mut self, failure: &Failure) {
        let entries = self.queues[1..].iter_mut().flat_map(|queue| queue.waiting.drain(..));
        self.ended.extend(entries.map(|entry| (entry.asker, Err(failure.clone()))));
    }

    pub fn deadline(&self) -> Instant {
        if !self.ended.is_empty() {
            return Instant::ZERO;
        }
        let moving = if self.is_founded { Lane::COUNT } else { 1 };
        let resumes = self.queues[..moving].iter().filter(|it| it.may_send());
        let stalls = self.queues.iter().map(|queue| queue.stalls_at(self.timeout));
        let oldest = self.sent.first_key_value().map(|(_, sent)| sent.at + self.timeout);
        resumes.map(|it| it.paused_until).chain(stalls).chain(oldest).fold(Instant::NEVER, Ord::min)
    }
}
