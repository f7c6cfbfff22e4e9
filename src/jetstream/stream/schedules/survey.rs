//! Finds the schedules of a stream that has no record of them: one that is new, has just been
//! allowed them, or was restored or imported. Only the last message on a subject can be one.

use midge_storage::Filter;

use super::Knowledge;
use super::plan::Terms;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::chores::{Outcome, SLICE};
use crate::jetstream::stream::stash::Stash;

impl Stream {
    /// Goes on `after` a subject.
    pub(super) fn survey_schedules(
        &mut self,
        mut after: Option<Vec<u8>>,
        stash: &mut Stash,
        cx: &mut Context,
    ) -> Outcome {
        let (key, now, all) = (self.facts.key, cx.world.time, Filter::default());
        let subjects = cx.storage.index(key).steps(&all, after.as_deref()).take(SLICE);
        let lasts: Vec<_> = subjects.filter_map(|(_, summary)| Some(summary?.last)).collect();
        let mut outcome = if lasts.len() < SLICE { Outcome::Done } else { Outcome::Unfinished };
        for seq in lasts {
            match (stash.read(key, seq, cx.storage), &outcome) {
                // The rest are read only to have them ready next time.
                (None, _) | (_, Outcome::AwaitsRead) => {
                    outcome = Outcome::AwaitsRead;
                }
                (Some(stored), _) => {
                    let terms = Terms::read(&stored.body[..stored.headers_len]).ok();
                    if let Some(due) = terms.and_then(|it| it.timing.first(stored.time, now))
                        && self.schedules.table.on_subject(stored.subject).is_none()
                    {
                        self.schedules.table.set(stored.subject, seq, due);
                    }
                    stored.subject.clone_into(after.get_or_insert_default());
                }
            }
        }
        match outcome {
            Outcome::Done => self.record_schedules(cx),
            _ => self.schedules.knowledge = Knowledge::UpTo(after),
        }
        outcome
    }
}
