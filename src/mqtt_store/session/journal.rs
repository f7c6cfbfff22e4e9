//! Keeps a session's record up to date, one write at a time.
//!
//! Each write expects the one before it, so a connection that has been replaced can change nothing.

use std::time::Duration;

use midge_shards::Instant;

use super::{RETRY_AFTER, Step};
use crate::mqtt_store::answer::{Answer, Failure, Outcome};
use crate::mqtt_store::calls::{Call, EXPECTED, TTL, field};
use crate::mqtt_store::host::Context;
use crate::mqtt_store::names::Stream;
use crate::mqtt_store::record::{Found, Record};
use crate::protocol::Message;

/// A change that nothing waits for may wait this long for one that something does.
const LEISURE: Duration = Duration::from_millis(100);

/// Counts the changes to a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u64);

pub struct Journal {
    subject: String,
    /// That of the last message on the subject.
    pub seq: u64,
    /// If not, the session ends with its connection, and its record only says who holds it.
    pub is_kept: bool,
    latest: Version,
    durable: Version,
    state: State,
    due_at: Instant,
    not_before: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Writing(Version),
    /// A write has failed, or seemed to. The record will tell whose the session is.
    InDoubt,
    Checking,
}

impl Journal {
    pub fn new(is_kept: bool) -> Self {
        Self {
            subject: String::new(),
            seq: 0,
            is_kept,
            latest: Version::default(),
            durable: Version::default(),
            state: State::Idle,
            due_at: Instant::NEVER,
            not_before: Instant::ZERO,
        }
    }

    pub fn locate(&mut self, subject: String) {
        self.subject = subject;
    }

    /// Notes a change that something must wait for.
    pub fn change(&mut self) -> Version {
        if self.is_kept { self.insist() } else { Version::default() }
    }

    /// Notes one whose loss would only repeat something that may be repeated.
    pub fn change_at_leisure(&mut self, now: Instant) {
        if self.is_kept {
            self.due_at = self.due_at.min(now + LEISURE);
        }
    }

    /// Has the record written, even that of a session that is not kept.
    pub fn insist(&mut self) -> Version {
        self.latest.0 += 1;
        self.due_at = Instant::ZERO;
        self.latest
    }

    pub fn has(&self, version: Version) -> bool {
        version <= self.durable
    }

    pub fn is_settled(&self) -> bool {
        self.state == State::Idle && self.due_at == Instant::NEVER
    }

    pub fn deadline(&self) -> Instant {
        match self.state {
            State::Idle => self.due_at.max(self.not_before),
            State::InDoubt => self.not_before,
            State::Writing(_) | State::Checking => Instant::NEVER,
        }
    }

    /// For when the deadline has come.
    pub fn advance(&mut self, record: &Record, cx: &mut Context) {
        if self.state == State::InDoubt {
            self.state = State::Checking;
            self.read(Step::Check, cx);
        } else {
            (self.state, self.due_at) = (State::Writing(self.latest), Instant::NEVER);
            self.write(Step::Write, record, cx);
        }
    }

    pub fn read(&self, step: Step, cx: &mut Context) {
        cx.ask(step, cx.site.names.get_last(Stream::Sessions, &self.subject));
    }

    pub fn write(&self, step: Step, record: &Record, cx: &mut Context) {
        let body = &serde_json::to_vec(record).expect("it is plain data");
        let (seq, ttl) = (Some(self.seq.to_string()), record.expiry.ttl(record.connected));
        let (fields, message) =
            ([field(EXPECTED, &seq), field(TTL, &ttl)], Message { body, ..Message::default() });
        cx.ask(step, Call::write(Stream::Sessions, &*self.subject, &fields, &message));
    }

    pub fn erase(&self, step: Step, cx: &mut Context) {
        cx.ask(step, Call::erase(Stream::Sessions, &*self.subject, Some(self.seq)));
    }

    pub fn handle_written(&mut self, outcome: Outcome, now: Instant) -> Result<(), Failure> {
        let State::Writing(version) = self.state else { return Ok(()) };
        match outcome {
            Ok(answer) => (self.seq, self.durable, self.state) = (answer.seq, version, State::Idle),
            Err(failure) => {
                (self.state, self.due_at) = (State::InDoubt, Instant::ZERO);
                if !failure.is_conflict() {
                    self.not_before = now + RETRY_AFTER;
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// Returns the session's name in the record, if that is another holder's.
    pub fn handle_checked(
        &mut self,
        outcome: Outcome,
        holder: &str,
        now: Instant,
    ) -> Result<Option<String>, Failure> {
        self.state = State::InDoubt;
        let Answer { message, .. } =
            outcome.inspect_err(|_| self.not_before = now + RETRY_AFTER)?;
        match Record::read(message.as_ref()) {
            Found::Record(record) if record.holder != holder => return Ok(Some(record.session)),
            Found::Record(_) => {}
            // Its lease has run out while JetStream was out of reach.
            Found::Nothing if message.is_none() => {}
            Found::Nothing | Found::Unreadable => return Ok(Some(String::new())),
        }
        (self.seq, self.state) = (message.map_or(0, |it| it.seq), State::Idle);
        Ok(None)
    }
}
