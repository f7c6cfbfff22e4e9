//! Sends stored messages: first those that are due again, and then new ones.

use std::io::Write;

use midge_shards::Instant;
use midge_storage::{Index, Read, Stored, StreamSeq};

use super::{Consumer, Outlet, Turn};
use crate::jetstream::config::{AckPolicy, PriorityPolicy};
use crate::jetstream::consumer::events::{Attempt, Event};
use crate::jetstream::consumer::priority::Pin;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::state::{Entry, Position};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;
use crate::protocol::Message;
use crate::subject::is_word;

/// Why deliveries have stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// Nobody can take a message.
    Unwanted,
    NoMessages,
    AckLimit,
    /// By a pause, or by a priority policy.
    Withheld,
    Paced(Instant),
    NoRoom,
    Reading,
    /// It goes on in the next turn.
    Yielded,
}

impl Consumer {
    pub(super) fn deliver(&mut self, turn: &mut Turn, cx: &mut Context) -> Halt {
        if self.is_paused {
            return Halt::Withheld;
        }
        while self.is_wanted() {
            if let Err(halt) = turn.spend().and_then(|()| self.deliver_one(turn, cx)) {
                return halt;
            }
        }
        Halt::Unwanted
    }

    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        match &self.outlet {
            Outlet::Pull(pulls) => pulls.len() > 0,
            Outlet::Push(push) => push.is_open(),
        }
    }

    /// The messages that could be delivered, were there no limit on pending ones.
    pub(super) fn available(&mut self, stream: &Facts, cx: &Context) -> u64 {
        self.cursor.count(cx.storage.index(stream.key)) + self.redeliveries.len() as u64
    }

    /// Gives up on a pending message if it has had its `max_deliver`, and returns whether it has.
    pub(super) fn exhaust(&mut self, seq: StreamSeq, stream: &Facts, world: &mut World) -> bool {
        let count = self.count_of(seq);
        let is_spent = (1..=i64::from(count)).contains(&self.config().max_deliver);
        if is_spent {
            self.unschedule(seq);
            self.apply(Entry::Exhausted(seq));
            self.announce(Event::Exhausted { seq, count }, stream, world);
        }
        is_spent
    }

    fn count_of(&self, seq: StreamSeq) -> u32 {
        self.state.pending().get(seq).map_or(0, |delivery| delivery.count)
    }

    /// `Ok` with no delivery if it has given up on a message, or has dropped whoever was to get it.
    #[inline]
    fn deliver_one(&mut self, turn: &mut Turn, cx: &mut Context) -> Result<(), Halt> {
        let Context { world, storage, .. } = cx;
        let index = storage.index(turn.stream.key);
        let (seq, count) = match self.redeliveries.first() {
            Some(seq) if self.exhaust(seq, turn.stream, world) => return Ok(()),
            Some(seq) => (seq, self.count_of(seq).saturating_add(1)),
            None => (self.next_new(index, turn)?, 1),
        };
        if !world.host.has_room() {
            return Err(Halt::NoRoom);
        }
        let left = self.cursor.count(index).saturating_sub(u64::from(count == 1));
        let new_pin = match self.config().priority_policy {
            PriorityPolicy::None => None,
            _ => self.choose_pull(left, turn, world)?,
        };
        let stored = match storage.read(turn.stream.key, seq) {
            Read::Ready(stored) => stored,
            Read::Pending => return Err(Halt::Reading),
            // It is damaged, and its removal will be reported by the next turn.
            Read::Gone => return Err(Halt::Yielded),
        };
        let at = Position { stream: seq, consumer: self.state.delivered().consumer.next() };
        let attempt = Attempt { at, count: count.into() };
        if !self.send(&stored, attempt, left, new_pin.as_deref(), world)? {
            return Ok(());
        }
        if let Some(pin) = new_pin {
            self.set_pin(pin, turn.stream, world);
        }

        let time = self.clock.time(world.now);
        self.activity.touch(world.now);
        self.activity.last_delivery = Some(world.time);
        if count > 1 {
            self.reschedule(seq, Entry::Redelivered { at, count, time });
        } else {
            self.cursor.pass(seq, stored.subject);
            self.apply(Entry::Delivered { first: at, count: 1, time });
            if self.config().ack_policy == AckPolicy::None {
                turn.release(seq);
            }
        }
        Ok(())
    }

    #[inline]
    fn next_new(&self, index: &Index, turn: &mut Turn) -> Result<StreamSeq, Halt> {
        let pending = self.state.pending().len();
        if (1..=pending as i64).contains(&self.config().max_ack_pending)
            || self.journal.is_full(pending)
        {
            return Err(Halt::AckLimit);
        }
        self.cursor.peek(index).map_err(|_| turn.give_way())?.ok_or(Halt::NoMessages)
    }

    /// Returns whether it has gone out. If not, whoever was to get it has been dropped.
    #[inline]
    fn send(
        &mut self,
        stored: &Stored,
        attempt: Attempt,
        left: u64,
        new_pin: Option<&Pin>,
        world: &mut World,
    ) -> Result<bool, Halt> {
        let (config, sender) = (self.state.config(), self.sender);
        let (mut body, mut headers_len) = (stored.body, stored.headers_len);
        let (pin, mut uncounted) = (new_pin.or(self.pin.as_deref()), 0);
        if config.headers_only || pin.is_some() {
            (headers_len, uncounted) = rewrite(stored, config.headers_only, pin, &mut self.scratch);
            body = &self.scratch;
        }
        let reply = self.ack_subject.write(attempt, stored.time, left);
        let size = stored.subject.len() + reply.len() + body.len() - uncounted;
        if let Some(until) = self.pace.pause(stored, size, world.now) {
            return Err(Halt::Paced(until));
        }
        // No publish stores another, but a store is input too, and must not break a client's frames.
        let shown = if is_word(stored.subject) { stored.subject } else { b"" };
        let to = |subject| Message { subject, shown, reply, body, headers_len, owner: None };
        // A subscriber can be there and yet be denied the message. That counts as a delivery.
        match &mut self.outlet {
            Outlet::Pull(pulls) => {
                let Some(inbox) = pulls.next_for(size, sender, world) else { return Ok(false) };
                if !world.host.deliver(self.inlet, sender.0, &to(inbox))
                    && !sender.is_heard(inbox, world)
                {
                    pulls.drop_next();
                    return Ok(false);
                }
                if let Some(pin) = new_pin
                    && let Some(claim) = pulls.next_claim()
                {
                    claim.id.clone_from(&pin.id);
                }
                pulls.served(size, sender, world);
            }
            Outlet::Push(push) => {
                let subject = config.deliver_subject.as_bytes();
                if !world.host.push(self.inlet, sender.0, &to(subject))
                    && !push.check_interest(config, sender, world)
                {
                    self.activity.touch(world.now);
                    return Ok(false);
                }
                push.served(subject, subject.len() + reply.len() + body.len(), sender, world);
            }
        }
        self.pace.served(stored, size, world.now);
        Ok(true)
    }
}

/// Writes the message with a header for its pin, or one for the size of its payload in place of that.
/// Returns the length of the headers, and how much of it is due to the pin, which a pull's
/// `max_bytes` does not count.
fn rewrite(
    stored: &Stored,
    is_headers_only: bool,
    pin: Option<&Pin>,
    out: &mut Vec<u8>,
) -> (usize, usize) {
    let (headers, payload) = stored.body.split_at(stored.headers_len);
    let lines = headers.strip_suffix(b"\r\n").unwrap_or(b"NATS/1.0\r\n");
    let version_len = lines.iter().position(|&byte| byte == b'\n').map_or(lines.len(), |at| at + 1);
    out.clear();
    out.extend_from_slice(&lines[..version_len]);
    // It goes first, since clients read the first, and a publisher may have set another.
    if let Some(pin) = pin {
        write!(out, "Nats-Pin-Id: {}\r\n", pin.id).expect("memory takes any write");
    }
    let pin_len = out.len() - version_len;
    out.extend_from_slice(&lines[version_len..]);
    if is_headers_only {
        write!(out, "Nats-Msg-Size: {}\r\n\r\n", payload.len()).expect("memory takes any write");
        return (out.len(), pin_len);
    }
    out.extend_from_slice(b"\r\n");
    let headers_len = out.len();
    out.extend_from_slice(payload);
    (headers_len, headers_len.saturating_sub(headers.len()))
}
