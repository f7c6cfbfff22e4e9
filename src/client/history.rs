//! The connections that have closed lately.
//!
//! Each shard keeps its own, but all number them from one counter. So together they hold the
//! server's last `max_closed_clients`, and not that many each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;

use crate::client::report::{ConnectionReport, End, SubscriptionReport};

/// What is kept of one connection's subscriptions, of which it may have had millions.
const SUBSCRIPTION_BYTES_MAX: usize = 8 * 1024;
const RECORDS_PER_SLICE: usize = 2048;

#[derive(Default)]
pub struct History {
    pub closures: Arc<AtomicUsize>,
    /// Oldest first.
    records: VecDeque<Arc<ConnectionReport>>,
}

impl History {
    pub(super) fn add(
        &mut self,
        mut report: ConnectionReport,
        (time, reason): (Timestamp, &'static str),
        subscriptions: impl Iterator<Item = SubscriptionReport>,
        kept_max: usize,
    ) {
        let mut bytes = 0;
        let subscriptions = subscriptions.take_while(|it| {
            let queue = it.queue.as_ref().map_or(0, String::len);
            bytes += size_of::<SubscriptionReport>() + it.subject.len() + it.sid.len() + queue;
            bytes <= SUBSCRIPTION_BYTES_MAX
        });
        let serial = self.closures.fetch_add(1, Ordering::Relaxed) + 1;
        report.end = Some(End { serial, time, reason, subscriptions: subscriptions.collect() });
        report.tls.iter_mut().for_each(|tls| tls.chain = Vec::new());
        self.records.push_back(Arc::new(report));
        self.forget(kept_max);
    }

    /// Some of those whose serial number is at least `from`, and the number to go on from.
    pub(super) fn slice(
        &mut self,
        from: usize,
        kept_max: usize,
    ) -> (Vec<Arc<ConnectionReport>>, Option<usize>) {
        self.forget(kept_max);
        let first = self.records.partition_point(|record| serial(record) < from);
        let slice = self.records.range(first..).take(RECORDS_PER_SLICE).cloned().collect();
        (slice, self.records.get(first + RECORDS_PER_SLICE).map(|next| serial(next)))
    }

    fn forget(&mut self, kept_max: usize) {
        let forgotten = self.closures.load(Ordering::Relaxed).saturating_sub(kept_max);
        while self.records.front().is_some_and(|oldest| serial(oldest) <= forgotten) {
            self.records.pop_front();
        }
    }
}

fn serial(record: &ConnectionReport) -> usize {
    record.end.as_ref().map_or(0, |end| end.serial)
}
