//! When replicas begin their [surveys](super::survey).
//!
//! Only one that has a question keeps a timer. Letters may be lost, so it asks again, ever more
//! seldom.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::StreamKey;

use super::Kind;
use super::convening::Pledges;
use super::replica::Replica;
use super::report::Report;
use super::table::Table;

pub(super) const FIRST_WAIT: Duration = Duration::from_millis(250);
const WAIT_MAX: Duration = Duration::from_secs(4);
/// A voter leaves it to Raft for this long. If that cannot help, some other replica asks sooner.
pub(super) const VOTERS_WAIT: Duration = Duration::from_secs(10);
/// So many surveys begin in a spell. Thousands at once would crowd out the elections that end them.
const SURVEYS_MAX: usize = 64;
const SPELL: Duration = Duration::from_millis(100);

/// A replica's open question.
#[derive(Default)]
pub(super) struct Inquiry {
    /// `None` until the next turn sets it.
    due: Option<Instant>,
    wait: Duration,
    /// The wait that it began with.
    patience: Duration,
    /// Of its survey. Zero while none is under way.
    pub number: u64,
    pub asked: BTreeSet<ServerId>,
    pub answers: BTreeMap<ServerId, Option<Report>>,
    pub pledges: Option<Pledges>,
    /// Since when every survey has found that its group can do without it.
    pub spare_since: Option<Instant>,
    /// What it last logged that it waits for.
    pub complaint: String,
}

#[derive(Default)]
pub(super) struct Agenda {
    timers: BTreeSet<(Instant, StreamKey)>,
    /// Those whose timers are yet to be set.
    fresh: Vec<StreamKey>,
    spell_ends: Instant,
    /// The surveys that have begun in this spell.
    begun: usize,
}

impl Inquiry {
    pub fn reports(&self) -> impl Iterator<Item = (ServerId, &Report)> + Clone {
        self.answers.iter().filter_map(|(server, report)| Some((*server, report.as_ref()?)))
    }

    pub fn is_surveying(&self) -> bool {
        self.number != 0
    }

    /// It has been acted on, or its answers are out of date.
    pub fn end_survey(&mut self) {
        self.number = 0;
    }
}

impl Agenda {
    pub fn deadline(&self) -> Instant {
        match self.timers.first() {
            _ if !self.fresh.is_empty() => Instant::ZERO,
            Some(&(due, _)) if self.begun == SURVEYS_MAX => due.max(self.spell_ends),
            first => first.map_or(Instant::NEVER, |(due, _)| *due),
        }
    }

    /// Sees that the replica has an inquiry that began with this wait, unless it awaits pledges.
    pub fn open(&mut self, key: StreamKey, replica: &mut Replica, wait: Duration) {
        let is_outdated = |inquiry: &Inquiry| inquiry.patience != wait && inquiry.pledges.is_none();
        if replica.inquiry.as_deref().is_none_or(is_outdated) {
            self.cancel(key, replica);
            replica.inquiry =
                Some(Box::new(Inquiry { wait, patience: wait, ..Inquiry::default() }));
            self.fresh.push(key);
        }
    }

    pub fn cancel(&mut self, key: StreamKey, replica: &mut Replica) {
        if let Some(due) = replica.inquiry.take().and_then(|inquiry| inquiry.due) {
            self.timers.remove(&(due, key));
        }
    }

    pub fn set(&mut self, key: StreamKey, inquiry: &mut Inquiry, due: Instant) {
        if let Some(old) = inquiry.due.replace(due) {
            self.timers.remove(&(old, key));
        }
        self.timers.insert((due, key));
    }

    /// Sets the timers of the inquiries that have been opened since the last turn.
    pub fn set_fresh(&mut self, table: &mut Table, now: Instant) {
        for key in take(&mut self.fresh) {
            let inquiry = table.get_mut(key).and_then(|replica| replica.inquiry.as_mut());
            if let Some(inquiry) = inquiry.filter(|inquiry| inquiry.due.is_none()) {
                let due = now + inquiry.wait;
                self.set(key, inquiry, due);
            }
        }
    }

    /// A replica that may survey now. The caller must begin that survey, or cancel its inquiry.
    pub fn next_due(&mut self, now: Instant) -> Option<StreamKey> {
        if self.spell_ends <= now {
            (self.spell_ends, self.begun) = (now + SPELL, 0);
        }
        let &(due, key) = self.timers.first()?;
        (due <= now && self.begun < SURVEYS_MAX).then(|| {
            self.begun += 1;
            key
        })
    }

    /// Forgets the last survey's answers, and sets the timer for the one after this.
    pub fn begin_survey(
        &mut self,
        key: StreamKey,
        inquiry: &mut Inquiry,
        number: u64,
        kind: Kind,
        now: Instant,
    ) {
        if inquiry.is_surveying() {
            inquiry.spare_since = None;
        }
        (inquiry.asked, inquiry.answers, inquiry.pledges) = Default::default();
        let most = if kind == Kind::Metadata { 2 * FIRST_WAIT } else { WAIT_MAX };
        (inquiry.number, inquiry.wait) = (number, (2 * inquiry.wait).min(most));
        let due = now + inquiry.wait;
        self.set(key, inquiry, due);
    }

    /// A peer has found that this replica should convene. One that asks often anyway goes on so.
    pub fn urge(&mut self, key: StreamKey, inquiry: &mut Inquiry, now: Instant) {
        if inquiry.pledges.is_none() && inquiry.wait >= WAIT_MAX {
            inquiry.wait = FIRST_WAIT;
            self.set(key, inquiry, now);
        }
    }

    /// What the surveys were waiting for may have come.
    pub fn hasten(&mut self, table: &mut Table, now: Instant) {
        for (due, key) in self.timers.clone() {
            let inquiry = table[key].inquiry.as_mut().expect("its timer goes with it");
            if inquiry.wait < VOTERS_WAIT && inquiry.pledges.is_none() {
                inquiry.wait = FIRST_WAIT;
                self.set(key, inquiry, due.min(now + FIRST_WAIT));
            }
        }
    }
}
