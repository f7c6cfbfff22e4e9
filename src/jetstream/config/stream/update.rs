//! What an update may change of a stream.

use super::error::StreamConfigError::{Renamed, TtlWithdrawn, Update};
use super::{Discard, Retention, StreamConfig};
use crate::jetstream::api::{ApiError, Nanos};
use crate::jetstream::config::{ensure, first};

impl StreamConfig {
    /// Checks that a settled configuration may replace `old`, and returns what then holds.
    pub fn settle_update(mut self, old: &Self) -> Result<Self, ApiError> {
        ensure(self.name == old.name, Renamed)?;
        let is_queue = |config: &Self| config.retention == Retention::WorkQueue;
        if let Some(change) = first([
            ("change storage type", self.storage != old.storage),
            ("change retention policy to/from workqueue", is_queue(&self) != is_queue(old)),
            ("unseal a sealed stream", old.sealed && !self.sealed),
            ("cancel deny message deletes", old.deny_delete && !self.deny_delete),
            ("cancel deny purge", old.deny_purge && !self.deny_purge),
        ]) {
            return Err(Update(change).into());
        }
        self.check_mirror_update(old)?;
        ensure(self.allow_msg_ttl || !old.allow_msg_ttl, TtlWithdrawn)?;
        self.check_publishing_update(old)?;
        ensure(self.persist_mode == old.persist_mode, Update("change persist mode"))?;
        if self.sealed {
            self.max_age = Nanos(0);
            self.discard = Discard::New;
            (self.deny_delete, self.deny_purge, self.allow_rollup_hdrs) = (true, true, false);
        }
        Ok(self)
    }
}
