//! A consumer as the stream's leader sees it: its enrolment as proposed, and how far it has got as
//! its own log has committed here. That may be behind, which keeps messages for longer, but for
//! those that a reset has just gone back to.

use midge_shards::Instant;
use midge_storage::{AnnexKey, Filter, Index, StreamSeq};

use crate::jetstream::cluster::server_id;
use crate::jetstream::config::AckPolicy;
use crate::jetstream::consumer::replicated::enrolment::Enrolment;
use crate::jetstream::consumer::replicated::replica::committed_state;
use crate::jetstream::consumer::retention::Runs;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::state::{Entry, Record, State, Terms, read};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;

/// A state that is further than this from the last one leaves the rest to a sweep.
const LEAP_MAX: usize = 8192;

pub struct Ledger {
    pub enrolment: Enrolment,
    pub offline_since: Option<Instant>,
    annex: AnnexKey,
    /// Kept only where acks remove messages.
    progress: Option<Box<State>>,
    /// The replacements and the entries of the annex that `progress` is from.
    version: Option<(u64, usize)>,
}

impl Ledger {
    pub fn new(annex: AnnexKey, enrolment: Enrolment) -> Self {
        Self { enrolment, offline_since: None, annex, progress: None, version: None }
    }

    pub fn group(&self) -> GroupId {
        self.enrolment.seat.group
    }

    pub fn is_offline(&self, world: &World) -> bool {
        !self.enrolment.seat.hosts().any(|it| world.cluster.is_online(server_id(it)))
    }

    #[inline]
    pub fn state(&self) -> &State {
        self.progress.as_deref().unwrap_or(&self.enrolment.origin)
    }

    /// Its replica may be another than the one that was last read.
    pub fn forget_version(&mut self) {
        self.version = None;
    }

    /// Reads what is new in its replica, and adds to `released` the messages that it is done with.
    /// Returns false if there were too many to name.
    pub fn follow(&mut self, released: &mut Runs, stream: &Facts, cx: &Context) -> bool {
        let Some(key) = cx.groups.key(self.group()).filter(|&key| !cx.groups.is_importing(key))
        else {
            return true;
        };
        let Some(annex) = cx.storage.annexes(key).pop() else { return true };
        let version = cx.storage.annex_version(annex);
        if let (Some((replacements, known)), Some(state)) =
            (self.version.replace(version), &mut self.progress)
            && replacements == version.0
        {
            for record in cx.storage.annex_entries(annex).skip(known) {
                if let Ok(Record::Changes(entries)) = read(record) {
                    entries.into_iter().for_each(|entry| apply(entry, state, released));
                }
            }
            return true;
        }
        let state = committed_state(key, &self.enrolment, stream, cx);
        let is_complete = compare(self.state(), &state, cx.storage.index(stream.key), released);
        self.progress = Some(state.into());
        is_complete
    }
}

fn apply(entry: Entry, state: &mut State, released: &mut Runs) {
    let run =
        |first: StreamSeq, count| (0..count).map(move |n| StreamSeq(first.0.saturating_add(n)));
    match entry {
        Entry::Done { first, count } => {
            run(first, count).filter(|&seq| state.holds(seq)).for_each(|seq| released.add(seq));
        }
        Entry::DoneUpTo(last) => {
            let pending = state.pending().iter().map(|delivery| delivery.seq);
            pending.take_while(|&seq| seq <= last.stream).for_each(|seq| released.add(seq));
            let exhausted = state.exhausted().iter().map(StreamSeq);
            exhausted.take_while(|&seq| seq <= last.stream).for_each(|seq| released.add(seq));
        }
        Entry::Delivered { first, count, .. } if state.config().ack_policy == AckPolicy::None => {
            run(first.stream, count).for_each(|seq| released.add(seq));
        }
        _ => {}
    }
    state.apply(entry);
}

/// Adds what `old` needed and `new` is done with. Returns whether that is all.
fn compare(old: &State, new: &State, index: &Index, released: &mut Runs) -> bool {
    let last = new.delivered().stream;
    old.held().filter(|&seq| seq <= last && !new.holds(seq)).for_each(|seq| released.add(seq));
    let filter = Filter::new(new.config().filters());
    let mut from = old.delivered().stream.next().max(new.terms.filtered_from);
    for _ in 0..LEAP_MAX {
        match index.seek(&filter, from) {
            Ok(Some(seq)) if seq <= last => {
                if !new.holds(seq) {
                    released.add(seq);
                }
                from = seq.next();
            }
            Err(unfinished) if unfinished.0 <= last => break,
            _ => return true,
        }
    }
    false
}

impl Member for Ledger {
    fn terms(&self) -> &Terms {
        &self.enrolment.origin.terms
    }

    fn annex(&self) -> AnnexKey {
        self.annex
    }

    #[inline]
    fn needs(&self, seq: StreamSeq) -> bool {
        seq > self.state().delivered().stream || self.state().holds(seq)
    }

    fn first_needed(&self) -> StreamSeq {
        self.state().first_held().unwrap_or(self.first_undelivered())
    }

    fn first_undelivered(&self) -> StreamSeq {
        self.state().delivered().stream.next()
    }

    /// Until its leader has taken up new filters, it has passed no message by them.
    fn was_offered(&self, seq: StreamSeq) -> bool {
        let terms = &self.state().terms;
        terms.filtered_from <= seq && terms.config.filters() == self.config().filters()
    }
}
