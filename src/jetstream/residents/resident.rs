//! One stream's life on its shard: served while its account has JetStream, and otherwise just kept.

use std::mem;
use std::sync::Arc;

use midge_shards::{Alarm, Instant};
use midge_storage::{Change as Entry, Failure, StreamKey};
use tracing::{error, info, warn};

use super::replica::Replica;
use super::tell_directory;
use crate::accounts::{AccountId, STRAY_NAME};
use crate::jetstream::api::ApiError;
use crate::jetstream::archive::Restore;
use crate::jetstream::books::Books;
use crate::jetstream::context::Context;
use crate::jetstream::memo::{Change, Notice, StreamId};
use crate::jetstream::stream::{Charter, Facts, Stream, StreamInfo};

pub struct Resident {
    pub id: StreamId,
    pub key: StreamKey,
    pub books: Arc<Books>,
    pub(super) state: State,
    /// In a cluster, unless it is a standalone stream that has yet to be assigned.
    pub(super) replica: Option<Box<Replica>>,
    /// What the directory waits to hear of.
    pub(super) task: Option<Task>,
    pub(super) restore: Option<Box<Restore>>,
    /// As the books have them.
    consumers: usize,
    pub alarm: Alarm,
    pub is_touched: bool,
    pub awaits_room: bool,
}

pub(super) enum State {
    Served(Box<Stream>),
    /// It takes no more input, and settles what is under way.
    Suspended(Box<Stream>),
    Dormant(Box<Charter>),
    /// A replica that has been told nothing of its stream.
    Blank,
    /// A replica that storage is discarding.
    Leaving,
    /// Storage no longer has it.
    Gone,
}

pub(super) enum Task {
    Create,
    Update,
    Delete,
    /// A delete without a [`Stream`] to do it, once the resident is dormant.
    Discard,
    Discarding(Option<Result<(), Failure>>),
}

impl Resident {
    pub fn dormant(id: StreamId, key: StreamKey, books: Arc<Books>, charter: Charter) -> Self {
        Self::new(id, key, books, State::Dormant(charter.into()), None)
    }

    pub fn creating(id: StreamId, books: Arc<Books>, stream: Stream) -> Self {
        Self::new(id, stream.facts.key, books, State::Served(stream.into()), Some(Task::Create))
    }

    pub(super) fn new(
        id: StreamId,
        key: StreamKey,
        books: Arc<Books>,
        state: State,
        task: Option<Task>,
    ) -> Self {
        let alarm = Alarm::UNSET;
        Self {
            id,
            key,
            books,
            state,
            replica: None,
            restore: None,
            task,
            consumers: 0,
            alarm,
            is_touched: false,
            awaits_room: false,
        }
    }

    /// If it takes input.
    #[inline]
    pub fn served(&mut self) -> Option<&mut Stream> {
        match &mut self.state {
            State::Served(stream) => Some(stream),
            _ => None,
        }
    }

    /// If it hears from storage.
    #[inline]
    pub fn running(&mut self) -> Option<&mut Stream> {
        match &mut self.state {
            State::Served(stream) | State::Suspended(stream) => Some(stream),
            _ => None,
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone)
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving | State::Gone)
            || matches!(self.task, Some(Task::Discard | Task::Discarding(_)))
    }

    /// When it must run next, if nothing comes, and whether it awaits room. Ask after each run.
    pub fn outlook(&mut self) -> (Instant, bool) {
        let own = self.replica.as_ref().map_or(Instant::NEVER, |replica| replica.deadline);
        let own = self.restore.as_ref().map_or(own, |restore| restore.deadline().min(own));
        self.running().map_or((own, false), |it| (it.deadline().min(own), it.awaits_room()))
    }

    /// Nothing of it is under way, and nothing will be.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.state, State::Dormant(_) | State::Blank) && self.task.is_none()
    }

    /// Serves it in `account`, or suspends it if there is none. Returns whether that is a change.
    pub fn follow(&mut self, account: Option<AccountId>, cx: &mut Context) -> bool {
        if self.is_being_restored(cx) {
            return self.follow_restore(account, cx);
        }
        self.state = match (mem::replace(&mut self.state, State::Gone), account) {
            (State::Served(mut stream), None) => {
                stream.suspend(cx);
                State::Suspended(stream)
            }
            (State::Dormant(charter), Some(account)) if cx.world.cluster.is_on() => {
                let replica = self.replica.as_mut();
                match replica.and_then(|it| it.start(self.key, account, &self.books, cx)) {
                    Some(stream) => State::Served(stream.into()),
                    None => {
                        self.state = State::Dormant(charter);
                        return false;
                    }
                }
            }
            (State::Dormant(charter), Some(account)) if self.task.is_none() => {
                let messages = cx.storage.index(self.key).messages();
                info!("Restored {messages} messages for stream '{}'", charter.title());
                let meters = self.books.meters(charter.config.storage);
                let facts = Facts::standalone(self.key, account, *charter);
                State::Served(Stream::resume(facts, meters, cx).into())
            }
            (state, _) => {
                self.state = state;
                return false;
            }
        };
        true
    }

    pub fn charter(&self) -> Option<&Charter> {
        match &self.state {
            State::Served(stream) | State::Suspended(stream) => Some(&stream.facts.charter),
            State::Dormant(charter) => Some(charter),
            State::Blank | State::Leaving | State::Gone => None,
        }
    }

    /// Its info as lists show it, which is with the configuration as it is stored.
    pub fn listed(&mut self, cx: &Context) -> Option<StreamInfo> {
        Some(self.served()?.stored_info(cx))
    }

    pub fn warn_of_dormancy(&self) {
        let Some(charter) = self.charter().filter(|it| it.restore.is_none()) else { return };
        let title = charter.title();
        match self.stray_complaint() {
            Some(complaint) => error!("Stream '{title}' {complaint}"),
            None => warn!("Stream '{title}' lies dormant until its account has JetStream"),
        }
    }

    /// Why it can never be served, if that is so.
    pub fn stray_complaint(&self) -> Option<String> {
        let why = &self.charter().filter(|it| it.account == STRAY_NAME)?.config.description;
        Some(format!("{why}; it is kept until the account {STRAY_NAME} is purged"))
    }

    /// Any but a create.
    pub fn change(&mut self, change: Change, cx: &mut Context) {
        let id = self.id;
        match (change, self.served()) {
            (Change::Update(config), Some(stream)) => {
                stream.update(*config, cx);
                self.task = Some(Task::Update);
            }
            (Change::Delete, Some(stream)) => {
                stream.delete(cx);
                self.task = Some(Task::Delete);
            }
            (Change::Delete, None) => self.task = Some(Task::Discard),
            (_, stream) => {
                let info = stream.map(|stream| Some(stream.info(cx).into()));
                tell_directory(Notice::Changed(id, info.ok_or(ApiError::NOT_ENABLED)), cx);
            }
        }
    }

    pub(super) fn discard_when_dormant(&mut self) {
        self.task.get_or_insert(Task::Discard);
    }

    /// For the delete that it proposed itself, while dormant.
    pub(super) fn discard_settled(&mut self, outcome: Result<(), Failure>) {
        if let Some(Task::Discarding(settled)) = &mut self.task {
            *settled = Some(outcome);
        }
    }

    pub fn run(&mut self, cx: &mut Context) {
        let mut consumers = 0;
        self.follow_storage(cx);
        if let State::Served(stream) | State::Suspended(stream) = &mut self.state {
            stream.run(cx);
            let mut is_gone = false;
            if let Some(replica) = &mut self.replica {
                stream.take_outcome().into_iter().for_each(|outcome| replica.conclude(outcome));
            } else if let Some(outcome) = stream.take_outcome() {
                let task = self.task.take();
                is_gone = matches!(
                    (task, &outcome),
                    (Some(Task::Create), Err(_)) | (Some(Task::Delete), Ok(()))
                );
                let outcome = outcome.map(|()| (!is_gone).then(|| stream.info(cx).into()));
                tell_directory(Notice::Changed(self.id, outcome), cx);
            }
            if is_gone {
                assert!(stream.has_ended(), "a stream must not outlive its key");
                self.state = State::Gone;
            } else if stream.has_ended() {
                self.state = State::Dormant(stream.facts.charter.clone().into());
            } else {
                consumers = stream.consumers.count();
            }
        }
        self.count_consumers(consumers);
        self.run_restore(cx);
        self.run_replica(cx);
        if matches!(self.state, State::Dormant(_)) {
            self.discard(cx);
        }
    }

    pub(super) fn count_consumers(&mut self, consumers: usize) {
        self.books.change_consumers(mem::replace(&mut self.consumers, consumers), consumers);
    }

    fn discard(&mut self, cx: &mut Context) {
        match self.task.take() {
            Some(Task::Discard) => {
                cx.storage.propose(self.key, &Entry::Delete);
                self.task = Some(Task::Discarding(None));
            }
            Some(Task::Discarding(Some(outcome))) => {
                if outcome.is_ok() {
                    self.state = State::Gone;
                }
                let refusal = |failure| ApiError::stream_not_deleted(&failure);
                let outcome = outcome.map(|()| None).map_err(refusal);
                if !cx.world.cluster.is_on() {
                    tell_directory(Notice::Changed(self.id, outcome), cx);
                }
            }
            task => self.task = task,
        }
    }
}
