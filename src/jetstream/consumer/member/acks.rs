//! What clients say about a delivery.

use std::time::Duration;

use midge_storage::StreamSeq;
use serde::Deserialize;

use super::{Consumer, Turn};
use crate::jetstream::api::{Nanos, decode};
use crate::jetstream::config::AckPolicy;
use crate::jetstream::consumer::events::{Attempt, Event};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::send::inbox_of;
use crate::jetstream::consumer::state::{ConsumerSeq, Entry, Position};
use crate::jetstream::context::{Context, World};
use crate::protocol::{Message, headers, parse_duration};

#[derive(Debug, PartialEq)]
enum Ack<'a> {
    Done,
    /// Done, and a request for more.
    Next(&'a [u8]),
    Nak(Duration),
    InProgress,
    /// With its reason.
    Term(&'a [u8]),
    Unknown,
}

impl<'a> Ack<'a> {
    #[inline]
    fn read(payload: &'a [u8]) -> Self {
        match payload {
            [] | b"+ACK" | b"+OK" => Self::Done,
            b"+WPI" => Self::InProgress,
            [b'+', b'N', b'X', b'T', request @ ..] => Self::Next(request),
            [b'-', b'N', b'A', b'K', delay @ ..] => {
                Self::Nak(read_delay(delay).unwrap_or_default())
            }
            [b'+', b'T', b'E', b'R', b'M', reason @ ..] => Self::Term(reason.trim_ascii()),
            _ => Self::Unknown,
        }
    }
}

/// It is JSON, or a duration such as `2s`.
fn read_delay(text: &[u8]) -> Option<Duration> {
    #[derive(Deserialize)]
    struct Options {
        delay: Nanos,
    }
    match text.trim_ascii() {
        [] => None,
        json @ [b'{', ..] => decode::<Options>(json, false).ok()?.delay.positive(),
        text => parse_duration(str::from_utf8(text).ok()?).ok(),
    }
}

impl Consumer {
    #[inline]
    pub fn handle_ack(&mut self, message: &Message, turn: &mut Turn, cx: &mut Context) {
        let Some(attempt) = self.ack_subject.read(message.subject) else { return };
        let (seq, world) = (attempt.at.stream, &mut cx.world);
        self.activity.touch(world.now);
        // An ack of what was never delivered has no effect, so it must not be confirmed.
        let mut is_confirmed = StreamSeq::ZERO < seq && seq < self.cursor.next();
        match Ack::read(&message.body[message.headers_len..]) {
            Ack::Done => self.acknowledge(attempt, turn, world),
            Ack::Next(request) => {
                self.acknowledge(attempt, turn, world);
                is_confirmed = false;
                if let Some(inbox) = inbox_of(message) {
                    self.admit(inbox, request, turn, cx);
                }
            }
            Ack::Nak(delay) => self.nak(attempt, delay, turn, world),
            Ack::InProgress => self.renew(seq, world),
            Ack::Term(reason) => {
                self.finish(attempt.at, turn, world);
                let reason = &String::from_utf8_lossy(reason);
                self.announce(Event::Terminated { attempt, reason }, turn.stream, world);
            }
            Ack::Unknown => {}
        }
        if is_confirmed && let Some(inbox) = inbox_of(message) {
            self.journal.confirm(inbox, self.sender, &mut cx.world);
        }
    }

    /// An answer to flow control says how far its sender has stored what it was sent.
    pub(super) fn acknowledge_flow(&mut self, answer: &Message, turn: &mut Turn, world: &World) {
        let number = |wanted: &str| {
            let (_, value) =
                headers::fields(answer).find(|(name, _)| *name == wanted.as_bytes())?;
            str::from_utf8(value).ok()?.parse().ok()
        };
        if let Some(last) = number("Nats-Last-Stream") {
            // It can be ahead after a reset, or by what a failed leader had sent.
            let stream = StreamSeq(last).min(self.state.delivered().stream);
            let consumer = ConsumerSeq(number("Nats-Last-Consumer").unwrap_or(0));
            self.finish(Position { stream, consumer }, turn, world);
        }
    }

    #[inline]
    fn acknowledge(&mut self, attempt: Attempt, turn: &mut Turn, world: &mut World) {
        if self.sample_percent > 0
            && self.config().ack_policy == AckPolicy::Explicit
            && let Some(delivery) = self.state.pending().get(attempt.at.stream)
            && world.random.u32(..100) < self.sample_percent
        {
            let took = self.clock.time(world.now).since(delivery.time).into();
            self.announce(Event::Acked { attempt, took }, turn.stream, world);
        }
        self.finish(attempt.at, turn, world);
    }

    #[inline]
    fn finish(&mut self, at: Position, turn: &mut Turn, world: &World) {
        let is_news = match self.config().ack_policy {
            AckPolicy::All | AckPolicy::FlowControl => self.finish_up_to(at, turn),
            _ => {
                let was_held = self.let_go(at.stream);
                if was_held {
                    turn.release(at.stream);
                }
                was_held
            }
        };
        if is_news {
            self.activity.last_ack = Some(world.time);
        }
    }

    /// Returns whether that was news.
    fn finish_up_to(&mut self, at: Position, turn: &mut Turn) -> bool {
        let last = at.stream;
        if last >= self.cursor.next() || self.state.first_held().is_none_or(|first| first > last) {
            return false;
        }
        for delivery in self.state.pending().iter().take_while(|delivery| delivery.seq <= last) {
            self.redeliveries.forget(delivery, self.state.config());
            turn.release(delivery.seq);
        }
        let exhausted = self.state.exhausted().iter().map(StreamSeq);
        exhausted.take_while(|&seq| seq <= last).for_each(|seq| turn.release(seq));
        self.apply(Entry::DoneUpTo(at));
        true
    }

    /// Awaits no ack for the message any more. Returns whether it did.
    #[inline]
    pub(super) fn let_go(&mut self, seq: StreamSeq) -> bool {
        match self.state.pending().get(seq) {
            Some(delivery) => self.redeliveries.forget(delivery, self.state.config()),
            None if self.state.exhausted().contains(seq.0) => {}
            None => return false,
        }
        self.apply(Entry::Done { first: seq, count: 1 });
        true
    }

    fn nak(&mut self, attempt: Attempt, delay: Duration, turn: &Turn, world: &mut World) {
        let seq = attempt.at.stream;
        if self.state.pending().get(seq).is_none() {
            return;
        }
        self.announce(Event::Naked(attempt), turn.stream, world);
        if delay.is_zero() && self.redeliveries.is_queued(seq) {
            return;
        }
        let time = self.clock.time(world.now);
        self.unschedule(seq);
        // This tells a later leader, whose clock may differ, how long the delay is at most.
        self.apply(Entry::Renewed { seq, time });
        self.reschedule(seq, Entry::Naked { seq, until: time.after(delay) });
        if delay.is_zero() {
            self.unschedule(seq);
            self.redeliveries.enqueue(seq);
        }
    }

    /// It comes too late for a message that has fallen due.
    fn renew(&mut self, seq: StreamSeq, world: &World) {
        if self.state.pending().get(seq).is_some() && !self.redeliveries.is_queued(seq) {
            self.reschedule(seq, Entry::Renewed { seq, time: self.clock.time(world.now) });
        }
    }

    /// Applies an entry that gives a pending message a new time.
    pub(super) fn reschedule(&mut self, seq: StreamSeq, entry: Entry) {
        self.unschedule(seq);
        self.apply(entry);
        if let Some(delivery) = self.state.pending().get(seq) {
            self.redeliveries.watch(delivery, self.state.config());
        }
    }

    pub(super) fn unschedule(&mut self, seq: StreamSeq) {
        if let Some(delivery) = self.state.pending().get(seq) {
            self.redeliveries.forget(delivery, self.state.config());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads() {
        let nak = |millis| Ack::Nak(Duration::from_millis(millis));
        for (payload, ack) in [
            ("", Ack::Done),
            ("+OK", Ack::Done),
            ("+ACK ", Ack::Unknown),
            ("+NXT 5", Ack::Next(b" 5")),
            ("+TERM  too old ", Ack::Term(b"too old")),
            ("-NAK", nak(0)),
            ("-NAK 1.5s", nak(1500)),
            (r#"-NAK {"delay":2000000}"#, nak(2)),
            (r#"-NAK {"delay":-1}"#, nak(0)),
            ("-NAK soon", nak(0)),
        ] {
            assert_eq!(Ack::read(payload.as_bytes()), ack, "{payload}");
        }
    }
}
