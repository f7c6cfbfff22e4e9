//! Takes a consumer back, or forward, to where it starts afresh (ADR-60).

use midge_storage::StreamSeq;

use super::{Consumer, ConsumerInfo, Outlet};
use crate::jetstream::config::{ReplayPolicy, Retention};
use crate::jetstream::consumer::cursor::Cursor;
use crate::jetstream::consumer::redelivery::Redeliveries;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Facts;

impl Consumer {
    /// Its next delivery is its first: of `seq` or later, or else of what follows its ack floor.
    ///
    /// Returns its info from before that delivery, since a mirror skips all that it shows as
    /// delivered.
    pub fn reset(
        &mut self,
        seq: Option<StreamSeq>,
        stream: &Facts,
        cx: &mut Context,
    ) -> ConsumerInfo {
        let start = seq.map_or(self.state.floor().stream, StreamSeq::previous);
        let last = cx.storage.index(stream.key).last_seq();
        // Nobody has done the work in these, so a queue must not take them for consumed.
        let keeps_exhausted = stream.charter.config.retention == Retention::WorkQueue;
        self.state.reset(start, last, keeps_exhausted);
        self.journal.record_state();

        self.cursor = Cursor::new(&self.state.terms, start.next());
        self.redeliveries = Redeliveries::default();
        (self.activity.last_delivery, self.activity.last_ack) = (None, None);
        self.activity.touch(cx.world.now);
        if self.config().replay_policy == ReplayPolicy::Original {
            self.pace.replay(last);
        }
        if let Outlet::Push(push) = &mut self.outlet {
            push.start_over();
        }
        self.cursor.search_fully(cx.storage.index(stream.key));
        self.info(stream, cx)
    }
}
