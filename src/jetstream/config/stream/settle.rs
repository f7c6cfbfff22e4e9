//! A stream's defaults and checks, in the order in which nats-server finds fault.

use super::error::StreamConfigError::{self, *};
use super::{Discard, PersistMode, StorageKind, StreamConfig};
use crate::jetstream::api::{ApiError, Nanos, is_default};
use crate::jetstream::config::{DESCRIPTION_LEN_MAX, NAME_LEN_MAX, ensure, metadata};
use crate::options::jetstream::settings::ServerLimits;
use crate::subject::is_valid_name;

pub const REPLICAS_MAX: i64 = 5;
const WINDOW_DEFAULT: Nanos = Nanos(120_000_000_000);
/// For `max_age` and `duplicate_window`.
const PERIOD_MIN: Nanos = Nanos(100_000_000);

impl StreamConfig {
    /// Checks what only an update may ask for. This comes before [`Self::settle`].
    pub fn check_create(&self) -> Result<(), ApiError> {
        ensure(!self.sealed, CreatedSealed)?;
        Ok(ensure(!self.mirror_direct || self.mirror.is_some(), MirrorDirect)?)
    }

    /// Fills in the defaults, and checks all that does not depend on other streams.
    pub fn settle(mut self, is_pedantic: bool, server: &ServerLimits) -> Result<Self, ApiError> {
        let is_async = self.persist_mode == PersistMode::Async;
        let level = self.required_level();
        metadata::settle(&mut self.metadata, level);
        ensure(is_valid_name(&self.name), InvalidName)?;
        ensure(self.name.len() <= NAME_LEN_MAX, NameTooLong)?;
        ensure(self.description.len() <= DESCRIPTION_LEN_MAX, DescriptionTooLong)?;
        ensure(metadata::fits(&self.metadata), MetadataTooLarge)?;
        ensure(self.num_replicas <= REPLICAS_MAX, TooManyReplicas)?;
        ensure(self.num_replicas >= 0, NegativeReplicas)?;
        self.num_replicas = self.num_replicas.max(1);
        self.settle_limits(is_pedantic)?;
        self.settle_window(is_pedantic, server)?;
        ensure(!(self.deny_purge && self.allow_rollup_hdrs), RollupWithoutPurge)?;
        if self.discard_new_per_subject {
            ensure(self.discard == Discard::New, PerSubjectWithoutDiscardNew)?;
            ensure(self.max_msgs_per_subject > 0, PerSubjectWithoutLimit)?;
        }
        self.settle_publishing(is_pedantic)?;
        if is_async {
            ensure(self.storage == StorageKind::File, AsyncInMemory)?;
            ensure(self.num_replicas == 1, AsyncReplicated)?;
            ensure(!self.allow_atomic, AsyncAtomic)?;
        }
        self.check_origins()?;
        self.settle_subjects(is_pedantic)?;
        self.placement.take_if(|placement| is_default(placement));
        ensure(self.placement.iter().all(|it| it.preferred.is_empty()), PreferredServer)?;
        Ok(self)
    }

    /// The API level by which nats-server had gained all that it asks for.
    fn required_level(&self) -> u32 {
        if self.allow_batched {
            4
        } else if self.allow_atomic
            || self.persist_mode == PersistMode::Async
            || self.allow_msg_counter
            || self.allow_msg_schedules
        {
            2
        } else if self.allow_msg_ttl || self.has_markers() {
            1
        } else {
            0
        }
    }

    fn settle_limits(&mut self, is_pedantic: bool) -> Result<(), StreamConfigError> {
        let limit = |field, value: i64| match value {
            1.. => Ok(value),
            ..-1 if is_pedantic => Err(PedanticLimit(field)),
            _ => Ok(-1),
        };
        self.max_msgs = limit("max_msgs", self.max_msgs)?;
        self.max_msgs_per_subject = limit("max_msgs_per_subject", self.max_msgs_per_subject)?;
        self.max_bytes = limit("max_bytes", self.max_bytes)?;
        self.max_msg_size = limit("max_msg_size", self.max_msg_size.into())? as i32;
        self.max_consumers = limit("max_consumers", self.max_consumers)?;
        ensure(self.max_age.0 >= 0, NegativeMaxAge)?;
        ensure(self.max_age.0 == 0 || self.max_age >= PERIOD_MIN, ShortMaxAge)
    }

    fn settle_window(
        &mut self,
        is_pedantic: bool,
        server: &ServerLimits,
    ) -> Result<(), StreamConfigError> {
        // Its origins have taken out the duplicates.
        if self.duplicate_window.0 == 0 && self.has_origins() {
            return Ok(());
        }
        let (max_age, limit) = (self.max_age.positive(), server.max_duplicate_window);
        let window = &mut self.duplicate_window;
        if window.0 == 0 {
            *window = WINDOW_DEFAULT;
            for (bound, why) in [
                (limit, "duplicate window limits are higher than current limits"),
                (max_age, "duplicate window cannot be bigger than max age"),
            ] {
                if let Some(bound) = bound.map(Nanos::from).filter(|bound| bound < window) {
                    ensure(!is_pedantic, Pedantic(why))?;
                    *window = bound;
                }
            }
        }
        let length = window.positive().ok_or(NegativeWindow)?;
        ensure(max_age.is_none_or(|max_age| length <= max_age), WindowOverMaxAge)?;
        if let Some(limit) = limit {
            ensure(length <= limit, WindowOverLimit(limit))?;
        }
        ensure(*window >= PERIOD_MIN, ShortWindow)
    }
}
