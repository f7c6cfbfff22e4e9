//! A stream's consumers.
//!
//! What a consumer must not forget is a [`state`] that changes only by entries. It applies them at
//! once, so that deliveries never wait for the disk, and its [`journal`] holds back whatever would
//! confirm one until it is safe. Waiting pulls, timers and the like are kept apart from that.
//!
//! The [`crew`] runs them in the same way everywhere. Who decides that they exist, and where their
//! entries go, differs between a [`standalone`] server and a [cluster](replicated).

mod ack_subject;
mod agenda;
mod calls;
mod clock;
mod create;
mod crew;
mod cursor;
mod error;
mod events;
mod filters;
mod journal;
mod key;
mod lobby;
mod member;
mod order;
mod pace;
pub mod portable;
mod priority;
mod pulls;
mod push;
mod redelivery;
mod replicated;
mod request;
mod restore;
mod retention;
mod roster;
mod send;
mod standalone;
mod state;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Failure, Removal, Stored, StreamKey, StreamSeq};

use super::Signal;
use super::api::{ApiError, Call};
use super::config::StreamConfig;
use super::context::{Context, World};
use super::residents::GuestEvent;
use super::stream::Facts;
use crate::protocol::Message;
pub use calls::vet;
use crew::Crew;
pub use member::ConsumerInfo;
pub use portable::Portable;
pub use replicated::Letter;
use replicated::Replicated;
use standalone::Standalone;

#[expect(
    clippy::large_enum_variant,
    reason = "a standalone stream's are reached without a pointer"
)]
pub enum Consumers {
    Standalone(Standalone),
    Replicated(Box<Replicated>),
}

impl Default for Consumers {
    fn default() -> Self {
        Self::Standalone(Standalone::default())
    }
}

impl Consumers {
    /// Goes on with those in the stream's annexes.
    pub fn resume(stream: &Facts, cx: &mut Context) -> Self {
        match &stream.post {
            None => Self::Standalone(Standalone::resume(stream, cx)),
            Some(post) => Self::Replicated(Replicated::resume(post.group, stream, cx).into()),
        }
    }

    /// Withdraws from the host, and answers whoever waits. Storage is left as it is.
    pub fn end(&mut self, stream: &Facts, is_deleted: bool, world: &mut World) {
        match std::mem::take(self) {
            Self::Standalone(it) => it.end(stream, is_deleted, world),
            Self::Replicated(it) => it.end(stream, is_deleted, world),
        }
    }

    /// Ends the pulls that wait on this server.
    pub fn announce_shutdown(&mut self, world: &mut World) {
        let crew = match self {
            Self::Standalone(it) => &mut it.crew,
            Self::Replicated(it) => &mut it.crew,
        };
        crew.roster.iter_mut().for_each(|(_, consumer)| consumer.announce_shutdown(world));
    }

    /// Of those that are listed.
    pub fn count(&self) -> usize {
        match self {
            Self::Standalone(it) => it.crew.roster.listed_len(),
            Self::Replicated(it) => it.count(),
        }
    }

    /// A slice of the infos of those on this server, the direct ones too. `from` is zero for the
    /// first, and each returns the next one's, if there is more.
    pub fn infos(
        &mut self,
        from: u64,
        most: usize,
        stream: &Facts,
        cx: &mut Context,
    ) -> (Vec<ConsumerInfo>, Option<u64>) {
        match self {
            Self::Standalone(it) => it.infos(from, most, stream, cx),
            Self::Replicated(it) => it.infos(from, most, stream, cx),
        }
    }

    /// Copies of them all, for a backup. A stream's leader asks with one number until it has them.
    pub fn census(
        &mut self,
        number: u64,
        stream: &Facts,
        cx: &mut Context,
    ) -> Option<Vec<Portable>> {
        match self {
            Self::Standalone(it) => Some(it.crew.roster.iter().map(|it| it.portable()).collect()),
            Self::Replicated(it) => it.census(number, stream, cx),
        }
    }

    pub fn give_up_census(&mut self, number: u64) {
        self.in_cluster(|it| it.give_up_census(number));
    }

    /// Whether they can live with the stream's next configuration.
    pub fn check_stream_update(
        &self,
        old: &StreamConfig,
        next: &StreamConfig,
    ) -> Result<(), ApiError> {
        match self {
            Self::Standalone(it) => it.crew.roster.check_stream_update(old, next),
            Self::Replicated(it) => it.check_stream_update(old, next),
        }
    }

    /// The stream's configuration has changed, its retention perhaps.
    pub fn stream_updated(&mut self, stream: &Facts, cx: &mut Context) {
        match self {
            Self::Standalone(it) => it.catch_up(stream, cx),
            Self::Replicated(it) => it.stream_updated(stream, cx),
        }
    }

    /// Its verb is a `StreamVerb::Consumer`. All that the stream had before it has been applied,
    /// and in a cluster this replica has since been confirmed as the leader.
    pub fn handle_call(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        match self {
            Self::Standalone(it) => it.handle_call(call, stream, cx),
            Self::Replicated(it) => it.handle_call(call, stream, cx),
        }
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
        self.crew().handle_message(part, message, stream, cx);
    }

    pub fn handle_signal(&mut self, part: u32, signal: Signal, cx: &mut Context) {
        self.crew().handle_signal(part, signal, cx);
    }

    /// Whether any would get a message on `subject`, for interest retention.
    #[inline]
    pub fn want(&mut self, subject: &[u8]) -> bool {
        match self {
            Self::Standalone(it) => it.crew.roster.is_wanted(subject),
            Self::Replicated(it) => it.want(subject),
        }
    }

    #[inline]
    pub fn stored(&mut self, message: &Stored) {
        match self {
            Self::Standalone(it) => it.stored(message),
            Self::Replicated(it) => it.stored(message),
        }
    }

    /// Also for the messages that they gave up themselves.
    #[inline]
    pub fn removed(&mut self, removal: Removal) {
        self.crew().removed(removal);
    }

    /// A purge has been applied, and its removals have been reported.
    pub fn purged(&mut self, filter: &[u8]) {
        self.crew().purges.push(filter.to_vec());
    }

    /// A removal that [`Consumers::run`] asked for has failed, so it is asked for again. In a
    /// cluster none fails but with its leader.
    pub fn removal_failed(&mut self) {
        if let Self::Standalone(it) = self {
            it.removal_failed();
        }
    }

    pub fn readable(&mut self) {
        self.crew().readable();
    }

    pub fn annex_settled(
        &mut self,
        annex: AnnexKey,
        outcome: Result<(), Failure>,
        stream: &Facts,
        world: &mut World,
    ) {
        match self {
            Self::Standalone(it) => it.annex_settled(annex, outcome, stream, world),
            Self::Replicated(it) => it.enrolment_settled(),
        }
    }

    /// Does what is due and delivers. Adds to `spent` what retention no longer keeps, for the
    /// stream to propose.
    ///
    /// `has_unacknowledged` says that publishes which expect no ack are still to be committed. A
    /// pull that would end for want of messages waits for those.
    pub fn run(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        has_unacknowledged: bool,
        stream: &Facts,
        cx: &mut Context,
    ) {
        match self {
            Self::Standalone(it) => it.run(spent, has_unacknowledged, stream, cx),
            Self::Replicated(it) => it.run(spent, has_unacknowledged, stream, cx),
        }
    }

    /// Proposes this turn's entries. It follows the stream's removal of what is `spent`, so that an
    /// ack is never confirmed while its message could still come back. In a cluster they go to the
    /// consumers' own logs, in [`Consumers::run`].
    pub fn write(&mut self, cx: &mut Context) {
        if let Self::Standalone(it) = self {
            it.write(cx);
        }
    }

    /// Whether none of their entries is under way.
    pub fn are_settled(&self) -> bool {
        match self {
            Self::Standalone(it) => it.are_settled(),
            Self::Replicated(it) => it.are_settled(),
        }
    }

    /// `may_write` says whether [`Consumers::write`] would be called then.
    pub fn deadline(&self, may_write: bool) -> Instant {
        match self {
            Self::Standalone(it) => it.deadline(may_write),
            Self::Replicated(it) => it.deadline(),
        }
    }

    pub fn await_room(&mut self) -> bool {
        !self.crew().agenda.blocked.is_empty()
    }

    #[inline]
    fn crew(&mut self) -> &mut Crew {
        match self {
            Self::Standalone(it) => &mut it.crew,
            Self::Replicated(it) => &mut it.crew,
        }
    }
}

/// What happens only in a cluster.
impl Consumers {
    /// This replica of the stream has begun or ceased to lead, or follows another.
    pub fn role_changed(&mut self, stream: &Facts, cx: &mut Context) {
        self.in_cluster(|it| it.role_changed(stream, cx));
    }

    pub fn seat_changed(&mut self, stream: &Facts, cx: &mut Context) {
        self.in_cluster(|it| it.stream_updated(stream, cx));
    }

    pub fn annex_changed(&mut self, annex: AnnexKey) {
        self.in_cluster(|it| it.enrolment_changed(annex));
    }

    /// A snapshot has taken the place of this replica of the stream.
    pub fn replaced(&mut self, stream: &Facts, cx: &mut Context) {
        self.in_cluster(|it| it.replaced(stream, cx));
    }

    pub fn handle_letter(&mut self, letter: Letter, stream: &Facts, cx: &mut Context) {
        self.in_cluster(|it| it.handle_letter(letter, stream, cx));
    }

    /// `key` is that of a consumer's replica.
    pub fn hear(&mut self, key: StreamKey, event: GuestEvent, stream: &Facts, cx: &mut Context) {
        self.in_cluster(|it| it.hear(key, event, stream, cx));
    }

    /// On the stream's leader, whether none is left on a server that the stream is leaving.
    pub fn are_seated(&self, stream: &Facts) -> bool {
        match self {
            Self::Standalone(_) => true,
            Self::Replicated(it) => it.are_seated(stream),
        }
    }

    fn in_cluster(&mut self, work: impl FnOnce(&mut Replicated)) {
        if let Self::Replicated(it) = self {
            work(it);
        }
    }
}
