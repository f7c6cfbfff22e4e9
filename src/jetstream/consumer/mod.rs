//! A stream's consumers.
//!
//! What a consumer must not forget is a [`state`] that changes only by entries. It applies them at
//! once, so that deliveries never wait for the disk, and its [`journal`] holds back whatever would
//! confirm one until it is safe. Waiting pulls, timers and the like are kept apart from that.

mod ack_subject;
mod agenda;
mod calls;
mod create;
mod cursor;
mod error;
mod events;
mod filters;
mod hooks;
mod journal;
mod key;
mod leaving;
mod member;
mod pace;
mod pulls;
mod push;
mod redelivery;
mod request;
mod resume;
mod retention;
mod roster;
mod run;
mod send;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use midge_storage::{AnnexKey, Filter, Removal, Stored, StreamSeq};

use super::Signal;
use super::api::ApiError;
use super::config::{Retention, StreamConfig};
use super::context::Context;
use super::stream::Facts;
use crate::protocol::Message;
use crate::subject::{Pattern, SubjectIndex};
use agenda::Agenda;
pub use calls::vet;
use error::ConsumerError;
pub use hooks::Letter;
use key::{Key, Port};
use leaving::Leaving;
pub use member::ConsumerInfo;
use member::{Consumer, Turn};
use pulls::Intake;
use retention::{Reach, Retainer, Sweep};
use roster::Roster;
use send::{Sender, Status, inbox_of};

#[derive(Default)]
pub struct Consumers {
    roster: Roster,
    leaving: BTreeMap<AnnexKey, Leaving>,
    agenda: Agenda,
    writes_under_way: usize,
    /// The stream's, as it was last seen.
    retention: Retention,
    retainer: Retainer,
    /// The patterns of purges that consumers have yet to move past.
    purges: Vec<Vec<u8>>,
    intake: Intake,
    /// Since the last turn.
    has_stored: bool,
    /// The budget for what must be delivered while a pull is being admitted.
    early_steps: usize,
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.roster.len()
    }

    /// Whether they can live with the stream's next configuration.
    pub fn check_stream_update(&self, next: &StreamConfig) -> Result<(), ApiError> {
        let mut stored = SubjectIndex::<()>::default();
        for pattern in next.subjects.iter().filter_map(|it| Pattern::parse(it.as_bytes())) {
            stored.entry(pattern);
        }
        let looping = self.roster.iter().map(Consumer::config).find(|config| {
            let subject = config.deliver_subject.as_bytes();
            !subject.is_empty() && stored.any_matching(subject, |_| true)
        });
        looping.map_or(Ok(()), |config| Err(ConsumerError::WouldLoop(config.name.clone()).into()))
    }

    /// The stream's configuration has changed, its retention perhaps.
    pub fn stream_updated(&mut self, stream: &Facts, cx: &mut Context) {
        self.catch_up(stream, cx);
    }

    /// A pull, an ack or an answer to flow control.
    #[inline]
    pub fn handle_message(
        &mut self,
        part: u32,
        message: &Message,
        stream: &Facts,
        cx: &mut Context,
    ) {
        let (key, port) = Key::of_part(part);
        let Some(consumer) = self.roster.get_mut(key) else {
            if let (Port::Pulls, Some(inbox)) = (port, inbox_of(message)) {
                Sender(stream.account).status(inbox, Status::Deleted, &mut cx.world);
            }
            return;
        };
        // Only `run` is told whether publishes are on their way.
        let intake = Intake { has_unacknowledged: true, ..self.intake };
        let (released, budget) = (&mut self.retainer.released, &mut self.early_steps);
        let turn = &mut Turn { stream, intake, released, budget };
        match port {
            Port::Acks => consumer.handle_ack(message, turn, cx),
            Port::Pulls => consumer.handle_pull(message, turn, cx),
            Port::Flow => consumer.handle_flow(message, &mut cx.world),
        }
        self.agenda.ready.push(key);
    }

    pub fn handle_signal(&mut self, part: u32, signal: Signal, cx: &mut Context) {
        let (key, _) = Key::of_part(part);
        if let Some(consumer) = self.roster.get_mut(key) {
            consumer.handle_signal(signal, &mut cx.world);
            self.agenda.ready.push(key);
        }
    }

    /// Whether any would get a message on `subject`, for interest retention.
    #[inline]
    pub fn want(&mut self, subject: &[u8]) -> bool {
        self.roster.is_wanted(subject)
    }

    #[inline]
    pub fn stored(&mut self, message: &Stored) {
        self.has_stored = true;
        let is_wanted = self.roster.stored(message.seq, message.subject, &mut self.agenda.ready);
        if !is_wanted && self.retention == Retention::Interest {
            // Its consumer left while it was being committed.
            self.retainer.released.add(message.seq);
        }
    }

    /// Also for the messages that they gave up themselves.
    #[inline]
    pub fn removed(&mut self, removal: Removal) {
        self.roster.removed(removal, &mut self.agenda.ready);
    }

    /// A purge has been applied, and its removals have been reported.
    pub fn purged(&mut self, filter: &[u8]) {
        self.purges.push(filter.to_vec());
    }

    /// A removal that [`Consumers::run`] asked for has failed, so it is asked for again.
    pub fn removal_failed(&mut self) {
        if self.retention != Retention::Limits {
            self.retainer.removal_failed();
        }
    }

    pub fn readable(&mut self) {
        self.agenda.ready.take_from(&mut self.agenda.reading);
    }

    /// The consumer gets a turn.
    fn wake(&mut self, key: Key) -> &mut Consumer {
        self.agenda.ready.push(key);
        &mut self.roster[key]
    }

    /// Does what was heard of while storage was busy.
    fn catch_up(&mut self, stream: &Facts, cx: &Context) {
        let retention = stream.charter.config.retention;
        if std::mem::replace(&mut self.retention, retention) != retention {
            let waiting = self.retainer.cancel();
            self.allow_deletions(waiting);
            if retention != Retention::Limits {
                self.retainer.sweep(Sweep::whole(Reach::Consumed));
            }
        }
        for pattern in self.purges.drain(..) {
            let index = cx.storage.index(stream.key);
            let first_left = match index.seek(&Filter::new([&pattern]), StreamSeq::ZERO) {
                Ok(found) => found.unwrap_or(index.last_seq().next()),
                Err(unfinished) => unfinished.0,
            };
            for (key, consumer) in self.roster.iter_mut() {
                if consumer.purged(&pattern, first_left, index) {
                    self.agenda.ready.push(key);
                }
            }
        }
    }
}
