//! Takes up a stream's consumers from its annexes, and lets go of them again.

use std::collections::BTreeMap;

use midge_storage::AnnexKey;

use super::Consumers;
use super::error::ConsumerError;
use super::events::{Event, announce};
use super::journal::Journal;
use super::leaving::Leaving;
use super::member::Consumer;
use super::retention::{Reach, Sweep};
use super::state::{State, replay};
use crate::jetstream::api::ApiError;
use crate::jetstream::config::Retention;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

impl Consumers {
    /// Goes on with those in the stream's annexes.
    pub fn resume(stream: &Facts, cx: &mut Context) -> Self {
        let mut consumers = Self { retention: stream.charter.config.retention, ..Self::default() };
        let mut states = BTreeMap::<String, (AnnexKey, State)>::new();
        let mut are_all_read = true;
        for annex in cx.storage.annexes(stream.key) {
            let Some(state) = read(annex, stream, cx) else {
                are_all_read = false;
                continue;
            };
            // A name can be taken again before its last holder's deletion is safe.
            let name = state.config().name.clone();
            let mut found = (annex, state);
            if let Some(mut other) = states.remove(&name) {
                if other.1.terms.created > found.1.terms.created {
                    std::mem::swap(&mut other, &mut found);
                }
                consumers.leaving.insert(other.0, Leaving::new(Journal::resume(other.0)));
            }
            states.insert(name, found);
        }

        let mut forgotten = Vec::new();
        for (annex, mut state) in states.into_values() {
            if state.config().mem_storage {
                forgotten.push(annex);
                continue;
            }
            let index = cx.storage.index(stream.key);
            let has_changed = state.reconcile(index.last_seq(), |seq| index.contains(seq));
            let journal = Journal::resume(annex);
            let key =
                consumers.roster.insert(|key| Consumer::start(key, state, journal, stream, cx));
            let consumer = consumers.wake(key);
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
                let sweep = Sweep { then_delete: vec![annex], ..Sweep::whole(Reach::All) };
                consumers.retainer.sweep(sweep);
            }
        }
        consumers
    }

    /// Withdraws from the host, and answers whoever waits. Storage is left as it is.
    pub fn end(&mut self, stream: &Facts, is_deleted: bool, world: &mut World) {
        let Self { roster, leaving, .. } = std::mem::take(self);
        let mut calls = Vec::new();
        for consumer in roster.into_members() {
            let name = consumer.config().name.clone();
            let mut remains = consumer.stop(is_deleted, world);
            calls.append(&mut remains.calls);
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

/// An annex that cannot be read is reported, and left as it is.
fn read(annex: AnnexKey, stream: &Facts, cx: &Context) -> Option<State> {
    let index = cx.storage.index(stream.key);
    let state = replay(cx.storage.annex_entries(annex), |filter, from| index.next(filter, from));
    let (account, name) = (&stream.charter.account, &stream.charter.config.name);
    state
        .inspect_err(|why| {
            tracing::error!("A consumer of stream '{account} > {name}' cannot be restored: {why}");
        })
        .ok()
}
