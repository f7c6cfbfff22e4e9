//! Follows a fast batch: its gaps, its flow acknowledgements, and its end.

use std::fmt::Arguments;
use std::io::{Cursor, Write};

use midge_storage::{Failure, StreamSeq};

use super::control::{Control, Operation};
use super::open::Seats;
use super::{Batches, ID_LEN_MAX, require, require_level};
use crate::jetstream::api::ApiError;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError::{self, *};
use crate::jetstream::stream::intake::TooEarly;
use crate::jetstream::stream::pipeline::Step;
use crate::jetstream::stream::publish::{Directives, Objection, refusal};
use crate::protocol::Message;

const SEATS: Seats = Seats { per_stream: 1000, total: 50_000 };
/// A stream's batches share this as their flow. It is far above nats-server's 500, as a publisher
/// waits for a flush before each acknowledgement, and the throttle guards the backlog anyway.
const FLOW_SHARED: usize = 16 * 1024;

/// Its numbers count within the batch. They run ahead of the disk, as do the answers that are made
/// from them, which wait in the pipeline.
#[derive(Clone)]
pub struct Progress {
    received: u64,
    acknowledged: u64,
    /// How many messages the next acknowledgement will stand for. Zero until that has been said.
    flow: u16,
    flow_max: u16,
    allows_gaps: bool,
    /// In the stream, of its last message to be proposed.
    last: StreamSeq,
    /// The latest that its acknowledgements vouch for. That can be the original of a duplicate.
    vouched: StreamSeq,
    /// Why one that it vouches for was not committed after all.
    failure: Option<Failure>,
}

/// One message's dealings with its batch.
struct Exchange<'a> {
    stream: &'a mut Stream,
    /// A copy, which is put back unless the batch ends.
    batch: Progress,
    control: Control<'a>,
    reply: &'a [u8],
}

enum Then {
    GoOn,
    Retry,
    End,
}

impl Stream {
    /// The message has a reply subject if it is to be answered, but that need not be `control`.
    pub(super) fn publish_fast(
        &mut self,
        message: &Message,
        control: &[u8],
        directives: Option<&Directives>,
        cx: &mut Context,
    ) -> Result<(), TooEarly> {
        let reply = message.reply;
        let (control, batch) = match self.find_fast(message, control, directives, &cx.world) {
            Ok(found) => found,
            Err(error) => {
                self.tell(reply, &refusal(&self.config().name, error), &mut cx.world);
                return Ok(());
            }
        };
        let mut exchange = Exchange { stream: self, batch, control, reply };
        let then = exchange.take(message, directives, cx);
        let (batch, open) = (exchange.batch, &mut self.batches.fast);
        match then {
            Then::End => drop(open.remove(control.id)),
            _ => *open.touch(control.id, &cx.world).expect("it is open") = batch,
        }
        if matches!(then, Then::Retry) { Err(TooEarly) } else { Ok(()) }
    }

    fn find_fast<'a>(
        &mut self,
        message: &Message,
        control: &'a [u8],
        directives: Option<&Directives>,
        world: &World,
    ) -> Result<(Control<'a>, Progress), StreamError> {
        self.screen(message)?;
        require(self.config().allow_batched, FastBatchesDisabled)?;
        let control = Control::parse(control).ok_or(FastPatternInvalid)?;
        require(control.id.len() <= ID_LEN_MAX, FastIdInvalid)?;
        let (open, total) = (&mut self.batches.fast, &self.batches.totals.fast);
        let batch = match open.touch(control.id, world) {
            Some(batch) => batch.clone(),
            None => {
                require(control.seq == 1 && control.operation != Operation::Ping, FastIdUnknown)?;
                let batch = Progress::new(control);
                require(open.add(control.id, batch.clone(), total, SEATS, world), FastTooMany)?;
                batch
            }
        };
        let unknown_level = directives.and_then(|it| require_level(it).err());
        if let Some(error) = batch.failure.clone().map(NotStored).or(unknown_level) {
            open.remove(control.id);
            return Err(error);
        }
        Ok((control, batch))
    }

    /// A message may have any number of answers, so none of them counts as its end.
    fn tell(&mut self, reply: &[u8], answer: &[u8], world: &mut World) {
        if !reply.is_empty() {
            self.answer(reply, answer, world);
        }
    }
}

impl Batches {
    /// An acknowledgement that is made from now on would cover the message at `seq`, which is lost.
    #[cold]
    pub fn fail_fast(&mut self, seq: StreamSeq, failure: &Failure) {
        for batch in self.fast.iter_mut().filter(|batch| batch.vouched >= seq) {
            batch.failure.get_or_insert_with(|| failure.clone());
        }
    }
}

impl Progress {
    fn new(Control { flow, allows_gaps, .. }: Control) -> Self {
        let (last, vouched, failure) = Default::default();
        Self {
            received: 0,
            acknowledged: 0,
            flow: 0,
            flow_max: flow,
            allows_gaps,
            last,
            vouched,
            failure,
        }
    }
}

impl Exchange<'_> {
    /// What it has done and said before a `Retry`, it does not do again.
    fn take(
        &mut self,
        message: &Message,
        directives: Option<&Directives>,
        cx: &mut Context,
    ) -> Then {
        let (Control { seq, operation, .. }, world) = (self.control, &mut cx.world);
        let sent_before = if operation == Operation::Ping { seq } else { seq - 1 };
        let is_repeated = operation != Operation::Ping && seq <= self.batch.received;
        if sent_before > self.batch.received || is_repeated {
            let (expected, seen) = (self.batch.received + 1, sent_before + 1);
            self.say(format_args!(r#"{{"type":"gap","last_seq":{expected},"seq":{seen}}}"#), world);
            if is_repeated || !self.batch.allows_gaps {
                return self.end(world);
            }
            self.batch.received = sent_before;
        }
        if operation == Operation::Ping {
            self.acknowledge(world);
            return Then::GoOn;
        }
        if operation == Operation::End {
            return self.end(world);
        }
        if operation == Operation::Append && self.batch.flow == 0 {
            self.acknowledge(world);
        }
        let message = Message { reply: &[], ..*message };
        let outcome = self.append(&message, directives, cx);
        self.conclude(outcome, &mut cx.world)
    }

    fn append(
        &mut self,
        message: &Message,
        directives: Option<&Directives>,
        cx: &mut Context,
    ) -> Result<StreamSeq, Objection> {
        // One that is sent again is passed over, though its expectations no longer hold.
        if let Some(directives) = directives {
            self.stream.judge(message, cx).refuse_duplicate(directives.id)?;
        }
        self.stream.store(message, directives, Step::Fast, cx)
    }

    fn conclude(&mut self, outcome: Result<StreamSeq, Objection>, world: &mut World) -> Then {
        let Control { id, seq, operation, .. } = self.control;
        let is_last = operation == Operation::AppendLast;
        // With nothing else to report, it is answered as a publish outside a batch would be.
        let is_alone = seq == 1 && !self.batch.allows_gaps;
        match outcome {
            Ok(stored) => (self.batch.last, self.batch.vouched) = (stored, stored),
            Err(Objection::TooEarly) => return Then::Retry,
            Err(Objection::Duplicate(original)) if is_alone && is_last => {
                return self.end_with(&self.stream.acks.batch(original, id, 1, true), world);
            }
            Err(Objection::Duplicate(original)) => {
                self.batch.vouched = self.batch.vouched.max(original);
            }
            Err(Objection::Refused(error)) if is_alone => {
                return self.end_with(&refusal(&self.stream.config().name, error), world);
            }
            Err(Objection::Refused(error)) => {
                let error =
                    serde_json::to_string(&ApiError::from(error)).expect("it is plain data");
                let report = format!(r#"{{"type":"err","seq":{seq},"error":{error}}}"#);
                self.stream.tell(self.reply, report.as_bytes(), world);
                if is_last || !self.batch.allows_gaps {
                    return self.end(world);
                }
            }
        }
        self.batch.received = seq;
        if is_last {
            return self.end(world);
        }
        if seq - self.batch.acknowledged >= self.batch.flow.into() {
            self.acknowledge(world);
        }
        Then::GoOn
    }

    /// Acknowledges each whole flow that has been received, and sets the next.
    fn acknowledge(&mut self, world: &mut World) {
        let batch = &mut self.batch;
        let share = FLOW_SHARED / self.stream.batches.fast.len();
        let flow = share.clamp(1, batch.flow_max.into()) as u16;
        let rest = (batch.received - batch.acknowledged) % u64::from(batch.flow.max(1));
        // A rest of a whole new flow would leave the publisher waiting for what is never sent.
        let seq = batch.received - if rest < flow.into() { rest } else { 0 };
        (batch.acknowledged, batch.flow) = (seq, flow);
        self.say(format_args!(r#"{{"type":"ack","seq":{seq},"msgs":{flow}}}"#), world);
    }

    fn end(&mut self, world: &mut World) -> Then {
        let Progress { last, received, .. } = self.batch;
        self.end_with(&self.stream.acks.batch(last, self.control.id, received, false), world)
    }

    fn end_with(&mut self, answer: &[u8], world: &mut World) -> Then {
        self.stream.tell(self.reply, answer, world);
        Then::End
    }

    fn say(&mut self, words: Arguments, world: &mut World) {
        let mut text = Cursor::new([0; 96]);
        text.write_fmt(words).expect("it has only two numbers");
        self.stream.tell(self.reply, &text.get_ref()[..text.position() as usize], world);
    }
}
