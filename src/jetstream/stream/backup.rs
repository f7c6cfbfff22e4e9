//! `STREAM.SNAPSHOT`: sends the stream as an archive, in chunks that the client acknowledges.
//!
//! The stream goes on meanwhile, and the backup pins nothing. So it has the consumers as they were
//! at its start, and the messages from before that which were still there when it came to them.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{Filter, Read, StreamSeq, Time};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::stamp::Stamp;
use super::{Facts, Stream, StreamState, part};
use crate::jetstream::api::{ApiError, Call, Moment, advise};
use crate::jetstream::archive::{Writer, token};
use crate::jetstream::consumer::Portable;
use crate::jetstream::context::{Context, World};
use crate::jetstream::{Inlet, Signal, Tap, Want, Watch};
use crate::protocol::{ClientInfo, Message};
use crate::subject::{check_pattern, is_literal};

const BAD_SUBJECT: ApiError = ApiError::fixed(400, 10015, "deliver subject not valid");

/// Of one stream at a time.
const BACKUPS_MAX: usize = 8;
/// The bytes that one turn reads.
const SLICE: usize = 256 << 10;
/// For the client's subscription, and for its next ack.
const PATIENCE: Duration = Duration::from_secs(10);
/// For the consumers' leaders. It ends before a client gives up.
const CENSUS_PATIENCE: Duration = Duration::from_secs(4);
const CENSUS_INTERVAL: Duration = Duration::from_millis(5);
/// Unless it is released before.
const HOLD: Duration = Duration::from_millis(100);
/// How often a backup takes in what has come since, for the successors of messages that it missed.
const EXTENSIONS_MAX: u8 = 16;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    deliver_subject: String,
    no_consumers: bool,
    chunk_size: i64,
    window_size: i64,
    /// Every message is checked anyway. With this, one that is damaged fails the backup.
    jsck: bool,
}

#[derive(Default)]
pub struct Backups {
    /// Those that wait for their consumers.
    asked: Vec<Asked>,
    sending: Vec<Backup>,
    held_until: Instant,
}

struct Asked {
    call: Call,
    request: Request,
    number: u64,
    until: Instant,
}

struct Backup {
    request: Request,
    client: Option<ClientInfo>,
    started: Time,
    source: Source,
    /// Starts the reply subject of each chunk.
    acks: String,
    tap: Tap,
    watch: Watch,
    chunk_len: usize,
    window: u64,
    sent: u64,
    acknowledged: u64,
    due: Instant,
}

/// Writes the archive, a little ahead of what is sent.
struct Source {
    writer: Writer,
    consumers: std::vec::IntoIter<Portable>,
    next: StreamSeq,
    last: StreamSeq,
    /// Of those that were there at the start, if none had been removed since.
    unseen: u64,
    extensions: u8,
    has_ended: bool,
}

enum Pause {
    Until(Instant),
    ForRoom,
    /// With a status, unless it is complete.
    Over(Option<(u16, String)>),
}

impl Request {
    pub fn read(call: &Call, world: &World) -> Result<Self, ApiError> {
        let request: Self = call.request(world)?.ok_or(ApiError::BAD_REQUEST)?;
        let subject = &request.deliver_subject;
        let is_valid = check_pattern(subject).is_ok() && is_literal(subject.as_bytes());
        if is_valid { Ok(request) } else { Err(BAD_SUBJECT) }
    }
}

fn failed(why: &str) -> ApiError {
    ApiError::new(500, 10064, format!("snapshot failed: {why}"))
}

fn inlet(stream: &Facts) -> Inlet {
    Inlet { stream: stream.key.0, part: part::BACKUP }
}

impl Backups {
    pub fn is_empty(&self) -> bool {
        self.asked.is_empty() && self.sending.is_empty()
    }

    pub fn take_ack(&mut self, subject: &[u8], now: Instant) {
        for backup in self.sending.iter_mut().filter(|it| subject.starts_with(it.acks.as_bytes())) {
            backup.acknowledged = backup.sent.min(backup.acknowledged + 1);
            backup.due = now + PATIENCE;
        }
    }

    pub fn handle_signal(&mut self, signal: Signal, now: Instant) {
        match signal {
            Signal::Hold => self.held_until = now + HOLD,
            Signal::Release => self.held_until = Instant::ZERO,
            Signal::InterestChanged => {}
        }
    }
}

impl Stream {
    pub(super) fn start_backup(&mut self, call: Call, world: &mut World) {
        match Request::read(&call, world) {
            Err(error) => call.refuse(world, error),
            Ok(_) if self.backups.asked.len() + self.backups.sending.len() >= BACKUPS_MAX => {
                call.refuse(world, failed("too many snapshots of the stream are in progress"));
            }
            Ok(request) => {
                let (number, until) = (world.random.u64(..), world.now + CENSUS_PATIENCE);
                self.backups.asked.push(Asked { call, request, number, until });
            }
        }
    }

    #[cold]
    pub(super) fn run_backups(&mut self, cx: &mut Context) {
        for asked in std::mem::take(&mut self.backups.asked) {
            let consumers = match asked.request.no_consumers {
                true => Some(Vec::new()),
                false => self.consumers.census(asked.number, &self.facts, cx),
            };
            if let Some(consumers) = consumers {
                self.begin_backup(asked, consumers, cx);
            } else if cx.world.now < asked.until {
                self.backups.asked.push(asked);
                self.wake_by(cx.world.now + CENSUS_INTERVAL);
            } else {
                self.consumers.give_up_census(asked.number);
                asked.call.refuse(&mut cx.world, failed("a consumer's leader does not answer"));
            }
        }
        if cx.world.now < self.backups.held_until {
            return self.wake_by(self.backups.held_until);
        }
        // The last to have had room goes first the next time.
        for mut backup in std::mem::take(&mut self.backups.sending).into_iter().rev() {
            match backup.run(&self.facts, cx) {
                Pause::Until(due) => self.wake_by(due),
                Pause::ForRoom => self.awaits_room = true,
                Pause::Over(status) => {
                    backup.end(status, &self.facts, &mut cx.world);
                    continue;
                }
            }
            self.backups.sending.push(backup);
        }
    }

    /// The stream has ended, or its leader has.
    pub(super) fn end_backups(&mut self, why: &str, world: &mut World) {
        for asked in std::mem::take(&mut self.backups.asked) {
            self.consumers.give_up_census(asked.number);
            asked.call.refuse(world, failed(why));
        }
        for backup in self.backups.sending.drain(..) {
            backup.end(Some((500, why.into())), &self.facts, world);
        }
    }

    fn begin_backup(&mut self, asked: Asked, mut consumers: Vec<Portable>, cx: &mut Context) {
        let (Asked { call, request, .. }, stream) = (asked, &self.facts);
        let state = StreamState { lost: None, ..self.info(cx).state };
        let (world, last) = (&mut cx.world, StreamSeq(state.last_seq));
        consumers.retain(Portable::outlives_its_server);
        consumers.iter_mut().for_each(|consumer| consumer.cut_at(last));
        let state = StreamState { consumer_count: consumers.len(), ..state };

        let size =
            |asked, usual, most| if asked == 0 { usual } else { i64::clamp(asked, 1024, most) };
        let chunk_len = size(request.chunk_size, 128 << 10, 1 << 20) as usize;
        let chunk_len = chunk_len.min(world.policy.options.limits.max_payload).max(1);
        let window = size(request.window_size, 8 << 20, 32 << 20) as u64 / chunk_len as u64;
        let (account, name) = (stream.account, &stream.charter.config.name);
        let acks = format!("$JS.SNAPSHOT.ACK.{name}.{}.", token(world.random));
        let backup = Backup {
            client: call.client().cloned(),
            started: world.time,
            source: Source {
                writer: Writer::new(&state, world.time),
                consumers: consumers.into_iter(),
                next: StreamSeq::ZERO,
                last,
                unseen: state.messages,
                extensions: 0,
                has_ended: false,
            },
            tap: world.host.subscribe(account, format!("{acks}>").as_bytes(), inlet(stream)),
            watch: world.host.watch(account, request.deliver_subject.as_bytes(), inlet(stream)),
            request,
            acks,
            chunk_len,
            window: window.max(1),
            sent: 0,
            acknowledged: 0,
            due: world.now + PATIENCE,
        };
        info!("Starting snapshot for stream '{} > {name}'", stream.charter.account);
        call.answer(world, Ok(json!({"config": stream.charter.config, "state": state})));
        backup.announce("create", json!({ "state": state }), stream, world);
        self.backups.sending.push(backup);
    }
}

impl Backup {
    fn run(&mut self, stream: &Facts, cx: &mut Context) -> Pause {
        let (subject, now) = (self.request.deliver_subject.as_bytes(), cx.world.now);
        let wait_or = |due, why: &str| match now < due {
            true => Pause::Until(due),
            false => Pause::Over(Some((408, why.into()))),
        };
        if !cx.world.host.has_interest(stream.account, subject, Want::Plain) {
            // Clients subscribe only once they have the answer.
            return wait_or(if self.sent == 0 { self.due } else { now }, "No Interest");
        }
        let mut budget = SLICE;
        loop {
            let Source { writer, has_ended, .. } = &mut self.source;
            let chunk = &writer.output()[..writer.output().len().min(self.chunk_len)];
            if *has_ended && chunk.is_empty() {
                return Pause::Over(None);
            } else if self.sent - self.acknowledged >= self.window {
                return wait_or(self.due, "No Flow Response");
            } else if !cx.world.host.has_room() {
                return Pause::ForRoom;
            } else if *has_ended || chunk.len() == self.chunk_len {
                let (length, is_last) = (chunk.len(), chunk.len() < self.chunk_len);
                (self.sent, self.due) = (self.sent + 1, now + PATIENCE);
                // Nobody would listen for the last one's ack.
                let reply = format!("{}{length}.{}", self.acks, self.sent);
                let reply = if is_last { &[] } else { reply.as_bytes() };
                let message = Message { subject, reply, body: chunk, ..Message::default() };
                cx.world.host.deliver(inlet(stream), stream.account, &message);
                writer.consume(length);
            } else if budget == 0 {
                return Pause::Until(Instant::ZERO);
            } else {
                match self.source.write(self.request.jsck, stream, cx) {
                    Ok(cost) => budget = budget.saturating_sub(cost),
                    Err(pause) => return pause,
                }
            }
        }
    }

    fn end(self, failure: Option<(u16, String)>, stream: &Facts, world: &mut World) {
        let (start, end) = (Moment::from(self.started), Moment::from(world.time));
        let (mut fields, mut status) = (json!({"start": start, "end": end}), "204".to_owned());
        let (account, name) = (&stream.charter.account, &stream.charter.config.name);
        let took = world.time.since(self.started);
        if let Some((code, why)) = failure {
            warn!("Snapshot for stream '{account} > {name}' failed after {took:.0?}: {why}");
            (status, fields["error"]) = (format!("{code} {why}"), why.to_lowercase().into());
        } else {
            info!("Completed snapshot for stream '{account} > {name}' in {took:.0?}");
        }
        let (subject, room) = (self.request.deliver_subject.as_bytes(), &mut Vec::new());
        world.host.publish(stream.account, &Stamp::status(&status, room).message(subject, &[]));
        self.announce("complete", fields, stream, world);
        world.host.unsubscribe(self.tap);
        world.host.unwatch(self.watch);
    }

    fn announce(&self, event: &str, mut fields: Value, stream: &Facts, world: &mut World) {
        let name = &stream.charter.config.name;
        (fields["stream"], fields["client"]) = (json!(name), json!(self.client));
        let subject = format!("$JS.EVENT.ADVISORY.STREAM.SNAPSHOT_{}.{name}", event.to_uppercase());
        let kind = format!("io.nats.jetstream.advisory.v1.snapshot_{event}");
        advise(world, stream.account, &subject, &kind, fields);
    }
}

impl Source {
    /// Writes a record, if there is one. Returns about how many bytes that took.
    fn write(&mut self, is_strict: bool, stream: &Facts, cx: &mut Context) -> Result<usize, Pause> {
        const COST: usize = 64;
        if let Some(consumer) = self.consumers.next() {
            return Ok(self.writer.consumer(&consumer, cx.world.time));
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
            Read::Gone if is_strict => {
                return Err(Pause::Over(Some((500, format!("message {seq} is damaged")))));
            }
            Read::Gone => 0,
        };
        self.next = seq.next();
        Ok(COST + cost)
    }
}
