//! Gathers the messages of an atomic batch, which name it and their place in it by headers.

use serde::Serialize;

use super::open::Seats;
use super::staged::Staged;
use super::{ID_LEN_MAX, require, require_level};
use crate::jetstream::api::advise;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError::{self, *};
use crate::jetstream::stream::intake::TooEarly;
use crate::jetstream::stream::publish::{Directives, Objection, decimal};
use crate::protocol::Message;

const SEATS: Seats = Seats { per_stream: 50, total: 1000 };
const MESSAGES_MAX_DEFAULT: usize = 1000;
const ADVISORY: &str = "io.nats.jetstream.advisory.v1.stream_batch_abandoned";

/// Why a batch was abandoned before its commit.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Timeout,
    Large,
    Incomplete,
    Unsupported,
}

#[derive(Serialize)]
struct Abandoned<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    account: &'a str,
    stream: &'a str,
    batch: &'a str,
    reason: Reason,
}

/// A message's place in its batch.
#[derive(Clone, Copy)]
struct Member {
    seq: u64,
    /// It only ends the batch, and is not stored.
    is_marker: bool,
    messages_max: usize,
}

impl Member {
    fn check_size(self) -> Result<(), StreamError> {
        let messages = self.seq.saturating_sub(self.is_marker.into());
        require(messages <= self.messages_max as u64, AtomicTooLarge(self.messages_max))
    }
}

impl Stream {
    pub(super) fn publish_atomic(
        &mut self,
        message: &Message,
        directives: &Directives,
        cx: &mut Context,
    ) -> Result<(), TooEarly> {
        let complete = match self.batches.undecided.take() {
            // Judging it again in every turn would be wasted work.
            Some(batch) if !self.overlay.is_empty() => return self.put_off(batch),
            Some(batch) => Ok(Some(batch)),
            None => self.stage(message, directives, &mut cx.world),
        };
        match complete {
            Ok(None) => self.answer(message.reply, &[], &mut cx.world),
            Ok(Some(batch)) => match self.commit(&batch, cx) {
                Ok(last) => {
                    let ack = self.acks.batch(last, directives.batch_id, batch.len() as u64, false);
                    self.answer(message.reply, &ack, &mut cx.world);
                }
                Err(Objection::TooEarly) => return self.put_off(batch),
                Err(Objection::Duplicate(_)) => {
                    self.refuse(message.reply, AtomicDuplicate, &mut cx.world);
                }
                Err(Objection::Refused(error)) => self.refuse(message.reply, error, &mut cx.world),
            },
            Err(error) => self.refuse(message.reply, error, &mut cx.world),
        }
        Ok(())
    }

    fn put_off(&mut self, batch: Staged) -> Result<(), TooEarly> {
        self.batches.undecided = Some(batch);
        Err(TooEarly)
    }

    /// Returns the batch if the message completes it.
    fn stage(
        &mut self,
        message: &Message,
        directives: &Directives,
        world: &mut World,
    ) -> Result<Option<Staged>, StreamError> {
        let id = directives.batch_id;
        self.screen(message)?;
        require(self.config().allow_atomic, AtomicBatchesDisabled)?;
        require(id.len() <= ID_LEN_MAX, AtomicIdInvalid)?;
        let member = Member {
            seq: decimal(directives.batch_seq).ok_or(AtomicSeqMissing)?,
            is_marker: directives.batch_commit == b"eob",
            messages_max: world.limits.batch.max_messages.unwrap_or(MESSAGES_MAX_DEFAULT),
        };
        let (open, totals) = (&mut self.batches.atomic, &self.batches.totals);
        if !open.contains(id) {
            // If it was abandoned for its size, the messages that follow are to say so too.
            member.check_size()?;
            require(member.seq == 1, AtomicIncomplete)?;
            let batch = Staged::new(&totals.staged_bytes);
            require(open.add(id, batch, &totals.atomic, SEATS, world), AtomicTooMany)?;
        }
        let batch = open.touch(id, world).expect("it is open");
        let error = match extend(batch, member, message, directives) {
            Ok(()) if directives.batch_commit.is_empty() => return Ok(None),
            Ok(()) => return Ok(open.remove(id)),
            Err(error) => error,
        };
        open.remove(id);
        let reason = match error {
            AtomicCommitInvalid => return Err(error),
            LevelTooLow => Reason::Unsupported,
            AtomicIncomplete => Reason::Incomplete,
            _ => Reason::Large,
        };
        self.announce_abandoned(id, reason, world);
        Err(error)
    }

    /// In the stream's account, and in the system's.
    pub(super) fn announce_abandoned(&self, id: &[u8], reason: Reason, world: &mut World) {
        let (stream, batch) = (&self.config().name, &String::from_utf8_lossy(id));
        let subject = format!("$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.{stream}");
        let system = world.policy.accounts.system().map(|it| (it, &*self.facts.charter.account));
        for (to, account) in [(self.facts.account, "")].into_iter().chain(system) {
            advise(world, to, &subject, ADVISORY, Abandoned { account, stream, batch, reason });
        }
    }
}

fn extend(
    batch: &mut Staged,
    member: Member,
    message: &Message,
    directives: &Directives,
) -> Result<(), StreamError> {
    require(matches!(directives.batch_commit, b"" | b"1" | b"eob"), AtomicCommitInvalid)?;
    require_level(directives)?;
    let would_be_empty = member.is_marker && member.seq == 1;
    require(member.seq == batch.len() as u64 + 1 && !would_be_empty, AtomicIncomplete)?;
    member.check_size()?;
    if member.is_marker { batch.mark_last() } else { batch.push(message) }
}
