//! Creates, updates and deletes: claimed here, committed by the stream's shard, and then answered.

use std::collections::VecDeque;
use std::mem;

use serde_json::json;

use super::{Entry, Standalone};
use crate::jetstream::api::{ApiError, Call, Verb};
use crate::jetstream::archive::{Invitation, invite};
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::World;
use crate::jetstream::directory::replies::Changed;
use crate::jetstream::memo::{Change, Memo, Order, StreamId};
use crate::jetstream::stream::StreamInfo;

/// The change that a stream's shard is making. Later calls on its name wait for it.
pub struct Underway {
    asker: Asker,
    intent: Intent,
    pub waiting: VecDeque<Asker>,
}

pub enum Asker {
    Call(Box<Call>),
    /// The purge of an account, by its number.
    Purge(u64),
    /// A restore that has failed.
    Restore,
}

pub enum Intent {
    Create,
    Nothing,
    Update(Box<StreamConfig>),
    Delete,
}

impl Entry {
    /// Whether its creation has been committed, and its restore.
    pub fn exists(&self) -> bool {
        self.invitation.is_none()
            && !matches!(self.underway, Some(Underway { intent: Intent::Create, .. }))
    }
}

impl Standalone {
    pub(super) fn create(&mut self, tenant: usize, mut call: Box<Call>, world: &mut World) {
        let config = match self.check_create(&self.tenants[tenant], &call, world) {
            Ok(config) => config,
            Err(error) => return call.refuse(world, error),
        };
        if let Some(&id) = self.tenants[tenant].names.get(&config.name) {
            return self.begin(id, Asker::Call(call), Intent::Nothing, world);
        }
        let settings = world.policy.options.jetstream.as_ref();
        let pin = settings.and_then(|it| it.pin(&self.tenants[tenant].books.account, &config.name));
        let pin = pin.or(self.premises.placement.take_doubt(tenant, &config.name));
        let id = self.enter(tenant, config, self.premises.placement.choose(pin, world.now));
        self.entries.entry(id).and_modify(|it| it.invitation = Invitation::to(&mut call, world));
        self.begin(id, Asker::Call(call), Intent::Create, world);
    }

    pub(super) fn restored(&mut self, id: StreamId, is_whole: bool, world: &mut World) {
        match self.entries.get_mut(&id) {
            Some(entry) if is_whole => entry.invitation = None,
            Some(Entry { underway: None, .. }) => {
                self.begin(id, Asker::Restore, Intent::Delete, world)
            }
            _ => {}
        }
    }

    pub(super) fn update(&mut self, tenant: usize, call: Box<Call>, world: &mut World) {
        match self.check_update(&self.tenants[tenant], &call, world) {
            Ok((id, config)) => {
                self.tenants[tenant].claim(id, &config, Some(&self.entries[&id].config));
                self.begin(id, Asker::Call(call), Intent::Update(config.into()), world);
            }
            Err(error) => call.refuse(world, error),
        }
    }

    pub(super) fn begin(&mut self, id: StreamId, asker: Asker, intent: Intent, world: &mut World) {
        let entry = self.entries.get_mut(&id).expect("the caller found it");
        let change = match &intent {
            Intent::Create => {
                let books = self.tenants[entry.tenant].books.clone();
                Change::Create(books, entry.config.clone().into(), entry.invitation.clone())
            }
            Intent::Nothing => Change::Nothing,
            Intent::Update(config) => Change::Update(config.clone()),
            Intent::Delete => Change::Delete,
        };
        entry.underway = Some(Underway { asker, intent, waiting: VecDeque::new() });
        self.changes_underway += 1;
        world.host.send(entry.shard, Memo::ToResidents(Order::Change(id, change)));
    }

    /// Keeps or gives up what was claimed, answers, and goes on with the calls that waited.
    pub(super) fn finish(
        &mut self,
        id: StreamId,
        outcome: Result<Option<Box<StreamInfo>>, ApiError>,
        world: &mut World,
    ) {
        let entry = self.entries.get_mut(&id).expect("it stays while a change is under way");
        let Underway { asker, intent, waiting } = entry.underway.take().expect("one was ordered");
        self.changes_underway -= 1;
        let (tenant, name) = (entry.tenant, entry.config.name.clone());
        match (intent, outcome.is_ok()) {
            (Intent::Create, false) => {
                self.premises.placement.doubt(tenant, name.clone(), entry.shard);
                self.strike(id);
            }
            (Intent::Delete, true) => self.strike(id),
            (Intent::Update(mut other), is_committed) => {
                if is_committed {
                    mem::swap(&mut entry.config, &mut *other);
                }
                self.tenants[tenant].release(id, &other, Some(&entry.config));
            }
            _ => {}
        }
        match (asker, outcome) {
            (Asker::Purge(number), outcome) => self.purged(number, outcome.err(), world),
            (Asker::Restore, _) => {}
            (Asker::Call(call), outcome) if call.verb == Verb::StreamRestore => {
                invite(*call, outcome.map(drop), world);
            }
            (Asker::Call(call), Err(error)) => call.refuse(world, error),
            (Asker::Call(call), Ok(None)) => call.answer(world, Ok(json!({"success": true}))),
            (Asker::Call(call), Ok(Some(info))) => {
                let changed = Changed::new(info, &call, world.domain);
                call.answer(world, Ok(changed));
            }
        }
        self.go_on(tenant, &name, waiting, world);
    }

    /// Takes those that wait for a name in order, up to the next change.
    fn go_on(
        &mut self,
        tenant: usize,
        name: &str,
        mut waiting: VecDeque<Asker>,
        world: &mut World,
    ) {
        while let Some(asker) = waiting.pop_front() {
            match (asker, self.tenants[tenant].names.get(name)) {
                (Asker::Call(call), _) => self.handle_named(tenant, call, world),
                (asker, Some(&id)) => self.begin(id, asker, Intent::Delete, world),
                (Asker::Restore, None) => {}
                (Asker::Purge(number), None) => self.purged(number, None, world),
            }
            if let Some(underway) = self.underway(tenant, name) {
                return underway.waiting = waiting;
            }
        }
    }

    pub(super) fn underway(&mut self, tenant: usize, name: &str) -> Option<&mut Underway> {
        self.entries.get_mut(self.tenants[tenant].names.get(name)?)?.underway.as_mut()
    }
}
