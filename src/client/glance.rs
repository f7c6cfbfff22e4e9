//! What warnings and the live page read of a shard's clients. Only the few that they name are
//! described, and the rest cost a comparison.

use super::figures::SLOTS_PER_SLICE;
use super::unheard::UnheardReport;
use super::{Client, Clients};
use crate::accounts::AccountId;
use crate::client::report::ConnectionReport;
use crate::links::report::Flow;

/// What one slice of the clients gives, and the number of the next.
type Slice<T> = (Vec<T>, Option<usize>);

impl Clients {
    /// A client has published a message that nobody wanted.
    #[inline(always)]
    pub fn note_unheard(&mut self, account: AccountId, subject: &[u8]) {
        if self.unheard.count() {
            self.unheard.sample(account, subject, self.now);
        }
    }

    pub fn unheard(&self) -> UnheardReport {
        self.unheard.report(self.now)
    }

    /// Those that have more than `bytes` of output waiting.
    pub fn list_lagging(&self, slice: usize, bytes: usize) -> Slice<ConnectionReport> {
        self.glance(slice, |it| (it.link.output.pending() > bytes).then(|| self.report_of(it)))
    }

    pub fn list_chosen(&self, slice: usize, cids: &[u64]) -> Slice<ConnectionReport> {
        self.glance(slice, |it| cids.contains(&it.cid).then(|| self.report_of(it)))
    }

    /// Each with its client's id.
    pub fn list_flows(&self, slice: usize) -> Slice<(u64, Flow)> {
        self.glance(slice, |it| Some((it.cid, it.flow())))
    }

    fn glance<T>(&self, slice: usize, read: impl Fn(&Client) -> Option<T>) -> Slice<T> {
        let open = self.slice(slice).filter(|client| !client.link.is_closing());
        let next = Some(slice + 1).filter(|next| next * SLOTS_PER_SLICE < self.slots.len());
        (open.filter_map(read).collect(), next)
    }

    fn report_of(&self, client: &Client) -> ConnectionReport {
        client.report(self.shard.index(), false)
    }
}
