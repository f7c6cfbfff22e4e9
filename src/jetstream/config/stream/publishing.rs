//! What counters, delete markers and schedules need of a stream's other settings.

use super::error::StreamConfigError::{self, *};
use super::{Discard, Retention, StreamConfig};
use crate::jetstream::api::Nanos;
use crate::jetstream::config::{ensure, first};

const MARKER_TTL_MIN: Nanos = Nanos(1_000_000_000);

impl StreamConfig {
    /// Switches on what they rest on, unless the request is pedantic.
    pub(super) fn settle_publishing(&mut self, is_pedantic: bool) -> Result<(), StreamConfigError> {
        if self.allow_msg_counter
            && let Some(why) = first([
                ("counter stream cannot use discard new", self.discard == Discard::New),
                ("counter stream cannot use message TTLs", self.allow_msg_ttl),
                ("counter stream cannot use message schedules", self.allow_msg_schedules),
                (
                    "counter stream can only use limits retention",
                    self.retention != Retention::Limits,
                ),
                ("counter stream cannot use message TTLs", self.has_markers()),
            ])
        {
            return Err(Publishing(why));
        }
        let ttl = self.subject_delete_marker_ttl;
        ensure(ttl.0 >= 0, Publishing("subject delete marker TTL must not be negative"))?;
        if self.has_markers() {
            let why = "subject delete marker TTL must be at least 1 second";
            ensure(ttl >= MARKER_TTL_MIN, Publishing(why))?;
            let why = "subject delete marker cannot be set if message TTLs are disabled";
            ensure(self.allow_msg_ttl || !is_pedantic, Publishing(why))?;
            self.allow_msg_ttl = true;
            let why = "subject delete marker cannot be set if roll-ups are disabled";
            self.need_rollups(is_pedantic, why)?;
        }
        if self.allow_msg_schedules {
            let why = "message scheduling cannot use discard new";
            ensure(self.discard != Discard::New, Publishing(why))?;
            let why = "message scheduling cannot be set if roll-ups are disabled";
            self.need_rollups(is_pedantic, why)?;
        }
        Ok(())
    }

    pub(super) fn check_publishing_update(&self, old: &Self) -> Result<(), StreamConfigError> {
        let is_kept = self.allow_msg_counter == old.allow_msg_counter;
        ensure(is_kept, Update("change message counter setting"))?;
        let is_kept = self.allow_msg_schedules || !old.allow_msg_schedules;
        ensure(is_kept, Publishing("message schedules can not be disabled"))
    }

    pub fn has_markers(&self) -> bool {
        self.subject_delete_marker_ttl.0 > 0
    }

    #[inline]
    pub fn may_roll_up(&self) -> bool {
        self.allow_rollup_hdrs && !self.deny_purge
    }

    fn need_rollups(
        &mut self,
        is_pedantic: bool,
        why: &'static str,
    ) -> Result<(), StreamConfigError> {
        if !self.allow_rollup_hdrs {
            ensure(!is_pedantic, Publishing(why))?;
            (self.allow_rollup_hdrs, self.deny_purge) = (true, false);
        }
        Ok(())
    }
}
