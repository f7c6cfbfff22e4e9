//! Takes up a stream's consumers from its annexes, and lets go of them again.

use super::Standalone;
use super::leaving::Leaving;
use crate::jetstream::api::ApiError;
use crate::jetstream::config::Retention;
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::events::{Event, announce};
use crate::jetstream::consumer::journal::Journal;
use crate::jetstream::consumer::member::Consumer;
use crate::jetstream::consumer::restore::{Restored, is_forgotten, restore};
use crate::jetstream::consumer::retention::{Reach, Sweep};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

impl Standalone {
    pub fn resume(stream: &Facts, cx: &mut Context) -> Self {
        let mut consumers = Self { retention: stream.charter.config.retention, ..Self::default() };
        let Restored { states, superseded, are_all_read } =
            restore(cx.storage.annexes(stream.key), stream, cx);
        for annex in superseded {
            consumers.leaving.insert(annex, Leaving::new(Journal::resume(annex)));
        }

        let mut forgotten = Vec::new();
        for (annex, mut state) in states {
            if is_forgotten(annex, &state, cx) {
                forgotten.push(annex);
                continue;
            }
            let index = cx.storage.index(stream.key);
            let has_changed = state.reconcile(index.last_seq(), |seq| index.contains(seq));
            let journal = Journal::resume(annex);
            let key = consumers
                .crew
                .roster
                .insert(|key| Consumer::start(key, state, journal, stream, cx));
            let consumer = consumers.crew.wake(key);
            if has_changed {
                consumer.journal.record_state();
            }
        }
        // What an unreadable consumer needed is not known.
        if are_all_read && consumers.retention != Retention::Limits {
            consumers.retainer.sweep(Sweep::whole(Reach::Consumed));
        }
        let is_sweeping = are_all_read && consumers.retention == Retention::Interest;
        for annex in forgotten {
            let mut leaving = Leaving::new(Journal::resume(annex));
            leaving.is_sweeping = is_sweeping;
            consumers.leaving.insert(annex, leaving);
            if is_sweeping {
                let sweep = Sweep { awaited_by: vec![annex], ..Sweep::whole(Reach::All) };
                consumers.retainer.sweep(sweep);
            }
        }
        consumers
    }

    pub fn end(self, stream: &Facts, is_deleted: bool, world: &mut World) {
        let Self { crew, leaving, .. } = self;
        let mut calls = Vec::new();
        for consumer in crew.roster.into_members() {
            let name = consumer.config().name.clone();
            let remains = consumer.stop(is_deleted, world);
            calls.extend(remains.calls.into_iter().map(|(call, _)| call));
            if is_deleted && remains.is_established {
                announce(Event::Deleted, &name, stream, world);
            }
        }
        for mut leaving in leaving.into_values() {
            if is_deleted {
                leaving.finish(stream, world);
            }
            calls.extend(leaving.calls());
        }
        for call in calls {
            let error = if is_deleted {
                ApiError::STREAM_NOT_FOUND
            } else {
                ConsumerError::NotStored.into()
            };
            call.refuse(world, error);
        }
    }
}
