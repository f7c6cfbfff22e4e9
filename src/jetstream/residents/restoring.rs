//! A resident whose stream is being [restored](Restore). It lies dormant until that is whole.

use std::sync::Arc;

use midge_storage::Failure;

use super::resident::{Resident, State, Task};
use super::tell_directory;
use crate::accounts::AccountId;
use crate::jetstream::api::ApiError;
use crate::jetstream::archive::Restore;
use crate::jetstream::books::Books;
use crate::jetstream::context::{Context, World};
use crate::jetstream::memo::{Notice, StreamId};
use crate::jetstream::stream::{Charter, StreamInfo, StreamState, durability};

impl Resident {
    /// On a standalone server.
    pub fn restoring(
        id: StreamId,
        books: Arc<Books>,
        account: AccountId,
        charter: Charter,
        cx: &mut Context,
    ) -> Self {
        let key = cx.storage.create(durability(&charter.config));
        let restore =
            Restore::found(key, &charter, account, books.meters(charter.config.storage), cx);
        let state = State::Dormant(charter.into());
        let mut resident = Self::new(id, key, books, state, Some(Task::Create));
        resident.restore = Some(restore.into());
        resident
    }

    /// Whether it is dormant only because its restore is not over.
    pub(super) fn is_being_restored(&self, cx: &Context) -> bool {
        let State::Dormant(charter) = &self.state else { return false };
        let is_founding = self.replica.is_none() || !cx.storage.is_described(self.key);
        let is_veiled = match is_founding {
            true => charter.restore.is_some(),
            false => Charter::decode(cx.storage.description(self.key))
                .is_ok_and(|described| described.restore.is_some()),
        };
        is_veiled || self.restore.as_ref().is_some_and(|it| !it.loader.is_settled())
    }

    /// In place of [`Resident::follow`], while it is being restored.
    pub(super) fn follow_restore(&mut self, account: Option<AccountId>, cx: &mut Context) -> bool {
        let (key, State::Dormant(charter)) = (self.key, &self.state) else { return false };
        match (&mut self.restore, account) {
            (Some(restore), _) => restore.follow(account),
            (None, Some(account)) if cx.groups.is_leading(key) && self.replica.is_some() => {
                let meters = self.books.meters(charter.config.storage);
                self.restore = Some(Box::new(match cx.storage.is_described(key) {
                    true => Restore::inherit(key, account, meters),
                    false => Restore::found(key, charter, account, meters, cx),
                }));
                true
            }
            (None, _) => false,
        }
    }

    /// An entry is settled that no `Stream` proposed. A discard follows all of a restore's.
    pub fn settled_unserved(&mut self, outcome: Result<u64, Failure>) {
        if !self.restore.as_mut().is_some_and(|restore| restore.loader.settled(&outcome)) {
            self.discard_settled(outcome.map(drop));
        }
    }

    pub(super) fn run_restore(&mut self, cx: &mut Context) {
        if self.restore.is_some() && matches!(self.task, Some(Task::Create)) {
            self.report_founding(cx);
        }
        let is_leaving = self.is_leaving();
        let Some(restore) = &mut self.restore else { return };
        match &mut self.state {
            State::Dormant(charter) if !is_leaving => {
                let mut verdict = restore.run(charter, cx);
                if self.replica.is_none() && restore.is_unveiled() {
                    verdict = charter.restore.take().map(|_| true);
                }
                // The directory is to hear of the founding first.
                if let Some(is_whole) = verdict.filter(|_| self.task.is_none()) {
                    tell_directory(Notice::Restored(self.id, is_whole), cx);
                }
            }
            State::Served(stream) | State::Suspended(stream) => {
                let info = stream.info(cx);
                self.restore.take().expect("it was there").succeed(info, &mut cx.world);
            }
            State::Gone => {}
            _ => restore.halt(),
        }
    }

    pub(super) fn end_restore(&mut self, world: &mut World) {
        if let Some(restore) = self.restore.take() {
            restore.end(world);
        }
    }

    /// All that a directory can be told of a stream that is being restored.
    pub(super) fn outline(charter: &Charter) -> Box<StreamInfo> {
        let (config, created) = (charter.config.clone(), charter.created);
        let state = StreamState::default();
        let (cluster, mirror, sources) = Default::default();
        Box::new(StreamInfo { config, created, state, cluster, mirror, sources, ts: created })
    }

    fn report_founding(&mut self, cx: &mut Context) {
        let (Some(restore), State::Dormant(charter)) = (&self.restore, &self.state) else { return };
        let outcome = match restore.loader.failure() {
            Some(failure) => Err(ApiError::stream_not_created(failure)),
            None if restore.loader.has_committed() => Ok(Some(Self::outline(charter))),
            None => return,
        };
        if outcome.is_err() {
            self.state = State::Gone;
        }
        self.task = None;
        tell_directory(Notice::Changed(self.id, outcome), cx);
    }
}
