//! Takes publishes, calls and changes of the stream itself, in the order that they came.
//!
//! Nearly all are decided at once. One that cannot be waits here, and so does all that follows it.

use super::chores::Chore;
use super::error::StreamError;
use super::life::Transition;
use super::publish::refusal;
use super::stamp::Stamp;
use super::warrant::Round;
use super::{Stream, throttle};
use crate::auth::exchange::Peer;
use crate::jetstream::api::Call;
use crate::jetstream::context::{Context, World};
use crate::protocol::{FAST_BATCH_SUFFIX, Message};

/// It cannot be decided until more of what is in flight has settled.
pub struct TooEarly;

pub enum Request {
    Publish(Envelope),
    Call(Box<Call>, Round),
    Transition(Transition),
    Chore(Chore),
}

/// Its bytes are the subject, the reply subject and the body.
pub struct Envelope {
    subject_len: u32,
    reply_len: u32,
    headers_len: u32,
}

impl Envelope {
    fn open<'a>(&self, bytes: &'a [u8]) -> Message<'a> {
        let (subject, bytes) = bytes.split_at(self.subject_len as usize);
        let (reply, body) = bytes.split_at(self.reply_len as usize);
        let headers_len = self.headers_len as usize;
        Message { subject, reply, body, headers_len, ..Message::default() }
    }
}

impl Stream {
    #[inline]
    pub(super) fn take_publish(&mut self, from: Peer, sent: &Message, cx: &mut Context) {
        if !self.facts.is_leading {
            return;
        }
        // That of a fast batch is needed even if it is never answered.
        let is_needless = self.config().no_ack && !sent.reply.ends_with(FAST_BATCH_SUFFIX);
        let reply = if is_needless { &[] } else { sent.reply };
        let message = Message { subject: sent.subject_shown(), reply, ..*sent };
        let load = self.load(cx);
        if load.calls_for_holding() {
            self.throttle.hold(from, message.subject.len() + message.body.len(), cx.world.host);
        }
        if self.is_overwhelmed(&cx.world) {
            return self.turn_away(sent.reply, &mut cx.world);
        }
        self.unacknowledged.arrived += u64::from(reply.is_empty());
        let is_next = self.waiting.is_empty() && self.life.is_steady() && load.admits_more();
        if !is_next || self.publish(&message, cx).is_err() {
            let envelope = Envelope {
                subject_len: message.subject.len() as u32,
                reply_len: reply.len() as u32,
                headers_len: message.headers_len as u32,
            };
            self.waiting.push(Request::Publish(envelope), [message.subject, reply, message.body]);
        }
    }

    /// It need not wait its turn: a publisher that expects an answer cannot know of its message yet.
    pub(super) fn take_direct_get(&mut self, from: Peer, message: &Message, cx: &mut Context) {
        if !self.facts.is_leading {
            if cx.groups.is_importing(self.facts.key) {
                return self.reads.turn_away(message.reply, &self.facts, &mut cx.world);
            }
            self.await_log(cx);
        }
        let is_readable = !self.is_amid_batch(cx);
        self.reads.get_directly(message, is_readable, &self.unacknowledged, &self.facts, cx);
        if self.reads.are_crowded() {
            self.throttle.hold(from, message.subject.len() + message.body.len(), cx.world.host);
        }
    }

    #[inline]
    fn is_overwhelmed(&self, world: &World) -> bool {
        !self.waiting.is_empty()
            && (self.waiting.len() >= world.limits.max_buffered_messages
                || self.waiting.weight() >= world.limits.max_buffered_bytes)
    }

    #[cold]
    fn turn_away(&mut self, reply: &[u8], world: &mut World) {
        self.throttle.warn_of_drops(&self.facts.charter, world.now);
        if !reply.is_empty() {
            let refused = refusal(&self.config().name, StreamError::TooManyRequests);
            let status = Stamp::status("429 Too Many Requests", &mut self.room.body);
            world.host.publish(self.facts.account, &status.message(reply, &refused));
        }
    }

    /// Decides what can be decided by now, up to a slice. Returns how many requests that was.
    pub(super) fn take_waiting(&mut self, cx: &mut Context) -> usize {
        if self.waiting.is_empty() {
            return 0;
        }
        let (mut waiting, mut taken) = (std::mem::take(&mut self.waiting), 0);
        while let Some((request, bytes)) = waiting.front() {
            let can_go = taken < throttle::SLICE
                && self.life.is_steady()
                && match request {
                    Request::Publish(envelope) => {
                        self.load(cx).admits_more()
                            && self.publish(&envelope.open(bytes), cx).is_ok()
                    }
                    Request::Call(call, round) => self.can_start(call, *round),
                    Request::Transition(_) => self.pipeline.is_empty() && self.calls.is_empty(),
                    Request::Chore(_) => self.overlay.is_empty() && self.load(cx).admits_more(),
                };
            if !can_go {
                break;
            }
            match waiting.pop() {
                Some((Request::Call(call, round), _)) => self.start_call(*call, round, cx),
                Some((Request::Transition(transition), _)) => self.begin(transition, cx),
                Some((Request::Chore(chore), _)) => self.do_chore(chore, cx),
                _ => {}
            }
            taken += 1;
        }
        self.waiting = waiting;
        taken
    }

    pub(super) fn refuse_waiting(&mut self, error: &StreamError, world: &mut World) {
        let refused = refusal(&self.facts.charter.config.name, error.clone());
        while let Some((request, bytes)) = self.waiting.pop() {
            match request {
                Request::Publish(envelope) => {
                    let reply = envelope.open(bytes).reply;
                    self.unacknowledged.answer(self.facts.account, reply, &refused, world);
                }
                Request::Call(call, _) => call.refuse(world, error.clone().into()),
                Request::Transition(_) => self.life.report(Err(error.clone().into())),
                Request::Chore(_) => {}
            }
        }
    }
}
