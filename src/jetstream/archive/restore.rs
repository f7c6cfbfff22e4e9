//! A stream that is being restored, on the shard that will serve it.
//!
//! Its charter has an [`Invitation`](super::Invitation) until all of the archive is committed, and
//! nothing serves such a stream. Whoever finds one that nobody is loading has it deleted: a
//! standalone server as it starts, and in a cluster the stream's next leader.
//!
//! There the metadata has the last word. It takes the first verdict that reaches it, and either
//! deletes the stream or drops the invitation. Any leader then unveils the stream.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{StreamKey, rare};

use super::request::{failed, refused};
use super::upload::Upload;
use super::{Loader, Rules};
use crate::accounts::AccountId;
use crate::jetstream::Inlet;
use crate::jetstream::api::ApiError;
use crate::jetstream::config::StorageKind;
use crate::jetstream::context::{Context, World};
use crate::jetstream::directory::no_room;
use crate::jetstream::meter::Meters;
use crate::jetstream::stream::{Charter, Quota, StreamInfo, part};
use crate::jetstream::totals::Total;
use crate::protocol::Message;

/// The bytes that one turn reads.
const SLICE: usize = 256 << 10;
/// Of the shard's disk. Publishers are held back at much the same.
const BACKLOG_MAX: usize = 4 << 20;
/// That shrinks without this stream hearing of it.
const CHECK_INTERVAL: Duration = Duration::from_millis(1);
const REPEAT_INTERVAL: Duration = Duration::from_millis(250);
/// A refusal waits for the name to be free again, but not until the client has given up.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(3);
/// A tar has removed messages too, which are known as such only at its end. Until then it may take
/// twice the account's room, and this much.
const TAR_SLACK: u64 = 32 << 20;

pub struct Restore {
    key: StreamKey,
    pub loader: Loader,
    stage: Stage,
    /// Only the leader that founded the stream has one.
    upload: Option<Upload>,
    quota: Quota,
    held: Total,
    /// `None` while it has no JetStream, or the server is stopping.
    account: Option<AccountId>,
    speaks_at: Instant,
    deadline: Instant,
}

enum Stage {
    Founding,
    Loading,
    /// All has been proposed.
    Flushing,
    /// All is committed.
    Whole,
    Unveiling,
    Unveiled,
    /// With when the client is to be told at the latest, once it has asked.
    Failed(ApiError, Option<Instant>),
}

impl Restore {
    /// For a stream that has no description yet.
    pub fn found(
        key: StreamKey,
        charter: &Charter,
        account: AccountId,
        meters: Meters,
        cx: &mut Context,
    ) -> Self {
        let mut restore = Self { stage: Stage::Founding, ..Self::inherit(key, account, meters) };
        restore.loader.found(charter, cx.storage);
        restore
    }

    /// For one that an earlier leader has left.
    pub fn inherit(key: StreamKey, account: AccountId, meters: Meters) -> Self {
        Self {
            key,
            loader: Loader::new(key),
            stage: Stage::Failed(leader_changed(), None),
            upload: None,
            held: meters.totals.restoring_bytes.clone(),
            quota: Quota::new(meters),
            account: Some(account),
            speaks_at: Instant::ZERO,
            deadline: Instant::ZERO,
        }
    }

    pub fn take_chunk(&mut self, request: &Message) {
        let is_wanted = matches!(self.stage, Stage::Loading);
        if let Some(Err(error)) = self.upload.as_mut().map(|it| it.take(request, is_wanted)) {
            self.fail(error);
        }
    }

    /// Returns whether that is a change.
    pub fn follow(&mut self, account: Option<AccountId>) -> bool {
        if account.is_none() {
            self.fail(failed("JetStream has stopped for the account"));
        }
        std::mem::replace(&mut self.account, account) != account
    }

    /// This replica has begun or ceased to lead.
    pub fn change_role(&mut self) {
        rare!("a restore loses its leader" if self.upload.is_some());
        self.loader.abandon();
        self.quota.report(0);
        self.fail(leader_changed());
        if matches!(self.stage, Stage::Unveiling) {
            self.stage = Stage::Whole;
        }
    }

    /// The stream is being deleted, so nothing more may be proposed.
    pub fn halt(&mut self) {
        if !matches!(self.stage, Stage::Failed(..)) {
            self.stage = Stage::Failed(failed("the stream was deleted, or lost its leader"), None);
        }
        self.deadline = Instant::NEVER;
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.stage, Stage::Loading)
    }

    pub fn is_unveiled(&self) -> bool {
        matches!(self.stage, Stage::Unveiled)
    }

    /// `charter` is what the stream should be. Returns a verdict for the directory, if one is due:
    /// whether the stream is whole.
    pub fn run(&mut self, charter: &Charter, cx: &mut Context) -> Option<bool> {
        self.deadline = Instant::NEVER;
        if let Err(error) = self.advance(charter, cx) {
            self.stage = Stage::Failed(error, None);
        }
        self.keep_failure(&mut cx.world);
        let verdict = match self.stage {
            Stage::Whole if cx.world.cluster.is_on() && charter.restore.is_some() => true,
            // Its client would find nobody to tell it why.
            Stage::Failed(_, None) if self.upload.is_some() => return None,
            Stage::Failed(..) if charter.restore.is_some() => false,
            _ => return None,
        };
        let is_due = self.speaks_at <= cx.world.now;
        if is_due {
            self.speaks_at = cx.world.now + REPEAT_INTERVAL;
        }
        self.deadline = self.deadline.min(self.speaks_at);
        is_due.then_some(verdict)
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// The stream is served.
    pub fn succeed(mut self, mut info: StreamInfo, world: &mut World) {
        self.quota.report(0);
        if let Some(upload) = self.upload {
            // In a cluster they are only now being enrolled.
            info.state.consumer_count = self.loader.consumers();
            upload.end(Ok(info), world);
        }
    }

    /// The stream is gone from this server. Unless it was halted, it may live on elsewhere.
    pub fn end(mut self, world: &mut World) {
        self.quota.report(0);
        let Some(upload) = self.upload else { return };
        match self.stage {
            Stage::Failed(error, _) => upload.end(Err(&error), world),
            _ => upload.withdraw(world),
        }
    }

    /// Once it may have been called whole, only the directory can fail it.
    fn fail(&mut self, error: ApiError) {
        if matches!(self.stage, Stage::Founding | Stage::Loading | Stage::Flushing) {
            self.stage = Stage::Failed(error, None);
        }
    }

    fn advance(&mut self, charter: &Charter, cx: &mut Context) -> Result<(), ApiError> {
        let may_propose = self.account.is_some() && cx.groups.admits(self.key);
        let is_settled = self.loader.is_settled();
        let has_failed = matches!(self.stage, Stage::Failed(..));
        if let Some(failure) = self.loader.failure().filter(|_| !has_failed) {
            return Err(failed(failure));
        }
        match (&self.stage, &charter.restore, self.account) {
            (Stage::Unveiling, ..) if is_settled => {
                self.quota.report(0);
                self.stage = Stage::Unveiled;
            }
            (Stage::Unveiling | Stage::Unveiled, ..) => {}
            (_, None, _) if may_propose && is_settled => self.unveil(charter, cx),
            (Stage::Founding, Some(invitation), Some(account)) if is_settled => {
                let inlet = Inlet { stream: self.key.0, part: part::PUBLISH };
                let world = &mut cx.world;
                let upload = Upload::start(charter, invitation, account, inlet, &self.held, world);
                self.upload = Some(upload);
                (self.stage, self.deadline) = (Stage::Loading, Instant::ZERO);
            }
            (Stage::Loading, Some(_), Some(account)) => self.load(charter, account, cx)?,
            (Stage::Flushing, Some(_), _) if is_settled && may_propose => {
                self.check_room(charter, false, cx)?;
                if cx.world.cluster.is_on() {
                    self.stage = Stage::Whole;
                } else {
                    self.unveil(&Charter { restore: None, ..charter.clone() }, cx);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn unveil(&mut self, charter: &Charter, cx: &mut Context) {
        self.loader.unveil(charter, cx.storage);
        self.stage = Stage::Unveiling;
    }

    fn load(
        &mut self,
        charter: &Charter,
        account: AccountId,
        cx: &mut Context,
    ) -> Result<(), ApiError> {
        let Self { loader, upload, .. } = self;
        let (upload, world) = (upload.as_mut().expect("it is loading"), &mut cx.world);
        let limits = world.policy.accounts.get(account).and_then(|it| it.jetstream.as_ref());
        let tier = limits.and_then(|it| it.tier(charter.config.num_replicas));
        let account = tier.ok_or(ApiError::NOT_ENABLED)?;
        let rules = Rules { charter, server: world.limits, account, now: world.time };
        let uses_disk = charter.config.storage == StorageKind::File;

        let mut spent = 0;
        self.deadline = loop {
            let is_behind = uses_disk && cx.storage.backlog() > BACKLOG_MAX;
            if spent >= SLICE {
                break Instant::ZERO;
            } else if is_behind || loader.is_busy() || !cx.groups.admits(self.key) {
                break world.now + CHECK_INTERVAL;
            }
            let step = upload.reader.step(|item| loader.take(item, &rules, cx.storage));
            if let Some(cost) = step.map_err(refused)? {
                spent += cost;
                continue;
            }
            upload.acknowledge(world);
            if upload.is_complete() {
                upload.reader.finish().map_err(refused)?;
                loader.finish(charter, cx.storage);
                self.stage = Stage::Flushing;
                break Instant::ZERO;
            } else if upload.due <= world.now {
                return Err(failed("the client has stopped sending"));
            }
            break upload.due;
        };
        let has_slack = upload.reader.may_remove();
        self.check_room(charter, has_slack, cx)
    }

    fn check_room(
        &mut self,
        charter: &Charter,
        has_slack: bool,
        cx: &Context,
    ) -> Result<(), ApiError> {
        let kind = charter.config.storage;
        if let Some(failure) = cx.storage.obstacle().filter(|_| kind == StorageKind::File) {
            return Err(failed(failure));
        }
        // A meter that is over its limit would not say by how much.
        self.quota.report(0);
        let (bytes, ceilings) = (self.loader.bytes(cx.storage), self.quota.ceilings());
        let (account, server) = (ceilings.account, ceilings.server);
        self.quota.report(bytes);
        let slack = if has_slack { account.saturating_add(TAR_SLACK) } else { 0 };
        if bytes > account.saturating_add(slack).min(server) { Err(no_room(kind)) } else { Ok(()) }
    }

    /// Keeps the cause for the client, until that has asked and the stream is gone.
    fn keep_failure(&mut self, world: &mut World) {
        let (Stage::Failed(error, tell_by), Some(upload)) = (&mut self.stage, &mut self.upload)
        else {
            return;
        };
        upload.stop_reading();
        if upload.is_waiting() {
            tell_by.get_or_insert(world.now + REFUSAL_PATIENCE);
        }
        let due = tell_by.unwrap_or(upload.due);
        match self.upload.take_if(|_| due <= world.now || self.account.is_none()) {
            Some(upload) => upload.end(Err(error), world),
            None => self.deadline = due,
        }
    }
}

fn leader_changed() -> ApiError {
    failed("the stream's leader has changed")
}
