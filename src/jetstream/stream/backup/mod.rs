//! `STREAM.SNAPSHOT`: sends the stream as an archive, in chunks that the client acknowledges.
//!
//! The stream goes on meanwhile, and the backup pins nothing. So it has the consumers as they were
//! at its start, and the messages from before that which were still there when it came to them.

mod source;
mod transfer;

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::StreamSeq;
use serde::Deserialize;
use serde_json::json;

use super::{Stream, StreamState};
use crate::jetstream::Signal;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::consumer::Portable;
use crate::jetstream::context::{Context, World};
use crate::subject::{check_pattern, is_literal};
use source::Source;
use transfer::Backup;

const BAD_SUBJECT: ApiError = ApiError::fixed(400, 10015, "deliver subject not valid");

/// Of one stream at a time.
const BACKUPS_MAX: usize = 8;
/// For the consumers' leaders. It ends before a client gives up.
const CENSUS_PATIENCE: Duration = Duration::from_secs(4);
const CENSUS_INTERVAL: Duration = Duration::from_millis(5);
/// Unless it is released before.
const HOLD: Duration = Duration::from_millis(100);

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

impl Backups {
    pub fn is_empty(&self) -> bool {
        self.asked.is_empty() && self.sending.is_empty()
    }

    pub fn take_ack(&mut self, subject: &[u8], now: Instant) {
        self.sending.iter_mut().for_each(|backup| backup.take_ack(subject, now));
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
        // The order is reversed each time, as whoever goes first may use up all the room.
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

        let source = Source::new(&state, consumers, request.jsck, world.time);
        let client = call.client().cloned();
        call.answer(world, Ok(json!({"config": stream.charter.config, "state": state})));
        self.backups.sending.push(Backup::start(request, client, source, &state, stream, world));
    }
}
