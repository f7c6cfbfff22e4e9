//! Schedules: stored messages that have the stream publish to itself, once or again and again.
//!
//! When each is next due is kept in an annex, which changes in one group with the message that
//! brings that about. So whoever leads next knows what has fired, and reads no message to find out.

mod firing;
mod plan;
mod survey;
mod table;
mod timing;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Removal, StreamSeq, Time};

use super::chores::Outcome;
use super::stash::Stash;
use super::{OwnAnnex, Stream};
use crate::jetstream::context::Context;
pub use plan::Plan;
use table::Table;

/// The annex is written afresh once it has this many notes, and twice as many as it needs.
const NOTES_MIN: usize = 1024;

/// Only a leader has any.
#[derive(Default)]
pub struct Schedules {
    knowledge: Knowledge,
    /// As it will be once all in flight is applied.
    table: Table,
    annex: Option<AnnexKey>,
    notes: usize,
    writes_in_flight: usize,
}

#[derive(Default)]
enum Knowledge {
    /// The table has yet to be read from the annex.
    #[default]
    None,
    /// There is no annex, as after a restore. The table has the subjects up to this one, and those
    /// that have been published to since.
    UpTo(Option<Vec<u8>>),
    Whole,
}

impl Schedules {
    #[inline]
    pub fn removed(&mut self, removal: Removal) {
        match removal {
            _ if self.table.len() == 0 => {}
            Removal::One { seq, .. } => self.table.remove(seq),
            Removal::Below(end) => self.table.remove_below(end),
        }
    }

    /// An entry has failed, and with it all in flight. The table may be ahead of the annex for good.
    pub fn doubt(&mut self) {
        self.knowledge = Knowledge::None;
    }

    pub fn owns(&self, annex: AnnexKey) -> bool {
        self.annex == Some(annex)
    }

    pub fn are_settled(&self) -> bool {
        self.writes_in_flight == 0
    }

    /// Sets when a schedule is due, and proposes a note of it.
    fn set(&mut self, subject: &[u8], seq: StreamSeq, due: Time, cx: &mut Context) {
        self.table.set(subject, seq, due);
        if let (Knowledge::Whole, Some(annex)) = (&self.knowledge, self.annex) {
            cx.storage.extend_annex(annex, &table::note(seq, due));
            self.notes += 1;
            self.writes_in_flight += 1;
        }
    }
}

impl Stream {
    pub(super) fn schedules_settled(&mut self, is_committed: bool, now: Instant) {
        self.schedules.writes_in_flight -= 1;
        if !is_committed {
            self.schedules.doubt();
            self.chores.back_off(now);
        }
    }

    /// When there is next something for [`Self::tend_schedules`] to do.
    pub(super) fn next_firing(&mut self, cx: &Context) -> Option<Time> {
        if !self.config().allow_msg_schedules || self.config().sealed {
            return None;
        }
        self.recall_schedules(cx);
        match self.schedules.knowledge {
            Knowledge::Whole if !self.is_annex_wasteful() => {
                self.schedules.table.due().next().map(|(due, _)| due)
            }
            _ => Some(cx.world.time),
        }
    }

    /// Nothing is in flight.
    pub(super) fn tend_schedules(&mut self, stash: &mut Stash, cx: &mut Context) -> Outcome {
        if self.config().sealed {
            return Outcome::Done;
        }
        self.recall_schedules(cx);
        if let Knowledge::UpTo(after) = &mut self.schedules.knowledge {
            let after = after.take();
            return self.survey_schedules(after, stash, cx);
        }
        if self.is_annex_wasteful() {
            self.record_schedules(cx);
        }
        self.fire_schedules(stash, cx)
    }

    fn recall_schedules(&mut self, cx: &Context) {
        let (schedules, key) = (&mut self.schedules, self.facts.key);
        if !matches!(schedules.knowledge, Knowledge::None) {
            return;
        }
        match OwnAnnex::Schedules.find(key, cx.storage) {
            Some(annex) => {
                let (entries, index) = (cx.storage.annex_entries(annex), cx.storage.index(key));
                (schedules.table, schedules.notes) = Table::read(entries, index);
                (schedules.annex, schedules.knowledge) = (Some(annex), Knowledge::Whole);
            }
            None => {
                (schedules.table, schedules.knowledge) = (Table::default(), Knowledge::UpTo(None))
            }
        }
    }

    fn is_annex_wasteful(&self) -> bool {
        self.schedules.notes > NOTES_MIN.max(2 * self.schedules.table.len())
    }

    /// Proposes the whole table, in the place of all earlier notes.
    fn record_schedules(&mut self, cx: &mut Context) {
        let (schedules, key) = (&mut self.schedules, self.facts.key);
        let annex = *schedules.annex.get_or_insert_with(|| cx.storage.create_annex(key, true));
        cx.storage.replace_annex(annex, &schedules.table.write());
        (schedules.knowledge, schedules.notes) = (Knowledge::Whole, schedules.table.len());
        schedules.writes_in_flight += 1;
    }
}
