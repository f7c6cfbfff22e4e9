//! Batch publishing, of two kinds.
//!
//! An atomic batch is staged in memory, and then stored whole or not at all. A fast batch is stored
//! message by message like any other, but acknowledged only now and then. Both answer through the
//! pipeline, so what they acknowledge has been committed.

mod atomic;
mod commit;
mod control;
mod fast;
mod open;
mod staged;

use midge_shards::Instant;

use super::Stream;
use super::error::StreamError;
use super::intake::TooEarly;
use super::pipeline::Step;
use super::publish::{Directives, refusal};
use crate::jetstream::api::{REQUIRED_LEVEL, is_level_known};
use crate::jetstream::context::{Context, World};
use crate::jetstream::totals::Totals;
use crate::protocol::{ClientInfo, FAST_BATCH_SUFFIX, Message, headers};
use open::Open;
use staged::Staged;

const ID_LEN_MAX: usize = 64;

pub struct Batches {
    atomic: Open<Staged>,
    /// An atomic one that is complete, but whose verdict turns on the entries in flight. The
    /// message that completed it is the first of those that wait.
    undecided: Option<Staged>,
    fast: Open<fast::Progress>,
    totals: Totals,
}

impl Batches {
    pub fn new(totals: Totals) -> Self {
        Self { atomic: Open::default(), undecided: None, fast: Open::default(), totals }
    }

    pub fn has_undecided(&self) -> bool {
        self.undecided.is_some()
    }

    /// Their publishers find the next leader unaware of them.
    pub fn abandon(&mut self) {
        *self = Self::new(self.totals.clone());
    }
}

/// False for nearly every message that is in no batch.
#[inline]
pub fn may_be_batched(message: &Message, directives: Option<&Directives>) -> bool {
    message.reply.ends_with(FAST_BATCH_SUFFIX)
        || directives.is_some_and(|it| !it.batch_id.is_empty() || may_hold_control(it.request_info))
}

/// An import replaces the reply subject, and names that of a fast batch in its header.
fn may_hold_control(request_info: &[u8]) -> bool {
    request_info.strip_suffix(br#""}"#).is_some_and(|it| it.ends_with(FAST_BATCH_SUFFIX))
}

impl Stream {
    /// Returns false if the message is in no batch after all.
    #[inline(never)]
    pub(super) fn publish_batched(
        &mut self,
        message: &Message,
        directives: Option<&Directives>,
        cx: &mut Context,
    ) -> Result<bool, TooEarly> {
        let request_info = directives.map(|it| it.request_info).filter(|it| may_hold_control(it));
        let client = request_info.and_then(|it| serde_json::from_slice::<ClientInfo>(it).ok());
        let control = client.as_ref().map_or(message.reply, |client| client.reply.as_bytes());

        let mut room = Vec::new();
        let has_level = directives.is_some_and(|it| !it.required_level.is_empty());
        let bare = has_level.then(|| headers::without(message, REQUIRED_LEVEL, &mut room));
        let message = &bare.flatten().unwrap_or(*message);

        if control.ends_with(FAST_BATCH_SUFFIX) {
            let reply = if self.config().no_ack { &[] } else { message.reply };
            self.publish_fast(&Message { reply, ..*message }, control, directives, cx)?;
            if message.reply.is_empty() {
                self.answer(&[], &[], &mut cx.world);
            }
        } else if let Some(directives) = directives.filter(|it| !it.batch_id.is_empty()) {
            self.publish_atomic(message, directives, cx)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// The checks that come before a batch is looked up, and so leave it as it is.
    fn screen(&self, message: &Message) -> Result<(), StreamError> {
        require(!self.config().sealed, StreamError::Sealed)?;
        require(message.body.len() <= self.rules.max_message_size, StreamError::MessageTooLarge)
    }

    fn refuse(&mut self, reply: &[u8], error: StreamError, world: &mut World) {
        self.answer(reply, &refusal(&self.config().name, error), world);
    }

    /// Whether the index has only a part of an atomic batch. A message that removes many others
    /// takes several turns to apply, and nothing may be read in between.
    #[inline]
    pub(super) fn is_amid_batch(&self, cx: &Context) -> bool {
        if !self.facts.is_leading {
            return self.config().allow_atomic && !cx.storage.is_applied(self.facts.key);
        }
        let mut steps = self.pipeline.positions().filter_map(|at| self.pipeline.get(at));
        let next = steps.find(|(step, _)| !step.leads_append());
        let Some((&Step::Atomic { first }, _)) = next else { return false };
        cx.storage.index(self.facts.key).last_seq() >= first
    }

    /// Ends the batches that have been quiet for too long. Returns when to look again.
    #[inline]
    pub(super) fn expire_batches(&mut self, world: &mut World) -> Instant {
        self.batches.fast.expire(world.now);
        for id in self.batches.atomic.expire(world.now) {
            self.announce_abandoned(&id, atomic::Reason::Timeout, world);
        }
        self.batches.atomic.due().min(self.batches.fast.due())
    }

    /// Forgets those of a kind that an update has switched off.
    pub(super) fn drop_forbidden_batches(&mut self) {
        if !self.config().allow_atomic {
            self.batches.atomic = Open::default();
        }
        if !self.config().allow_batched {
            self.batches.fast = Open::default();
        }
    }
}

fn require(holds: bool, error: StreamError) -> Result<(), StreamError> {
    if holds { Ok(()) } else { Err(error) }
}

fn require_level(directives: &Directives) -> Result<(), StreamError> {
    require(is_level_known(directives.required_level), StreamError::LevelTooLow)
}
