//! What the metadata's leader decides.
//!
//! It decides against a catalog of its own, which has its proposals too. So changes need not wait
//! for each other, but each answer waits: for all that was proposed before it, and for a barrier.

mod changes;
mod checks;
mod mending;
mod operations;
mod sites;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::{StreamKey, StreamSeq, rare};
use serde_json::{Value, json};
use tracing::info;

use super::calls::{ELECTION, hold};
use super::canvass::Question;
use super::catalog::Catalog;
use super::gauges::Gauges;
use super::log::{Reader, Writer};
use super::record::{Record, StreamRecord};
use super::roll::Roll;
use crate::jetstream::api::{ApiError, Call, Operation, Verb, advise};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{Barrier, GroupId};
use crate::jetstream::stream::StreamInfo;

pub struct Leader {
    key: StreamKey,
    catalog: Catalog,
    writer: Writer,
    dues: VecDeque<Due>,
    /// No stream has been deleted after this.
    last_removal: StreamSeq,
    /// The calls that have asked it to hand over.
    stepping_down: Vec<Call>,
    /// Since when each server has been offline.
    absences: BTreeMap<String, Instant>,
    next_mending: Instant,
}

/// What is to come of a call.
pub enum Sequel {
    /// It changes nothing, and is answered from what has been applied.
    Read(Box<Call>),
    Answer(Box<Call>, Result<Value, ApiError>),
    /// With the stream's info.
    Show(Box<Call>, Arc<StreamRecord>),
    /// The stream's leader may yet refuse this update.
    Confirm(Box<Call>, Arc<StreamRecord>),
    /// What it said.
    Updated(Box<Call>, Result<Box<StreamInfo>, ApiError>),
    Canvass(Box<Call>, Question, BTreeSet<ServerId>),
}

struct Due {
    sequel: Sequel,
    seq: StreamSeq,
    barrier: Option<Barrier>,
    /// The first record proposed since the call came, whose commit is as good as the barrier. A
    /// handover waits for commits, and not for barriers.
    witness: StreamSeq,
    /// Something was proposed for it.
    has_written: bool,
}

/// A [`Sequel`] without its call.
enum Verdict {
    Read,
    Done,
    Show(Arc<StreamRecord>),
    Confirm(Arc<StreamRecord>),
    Canvass(Question, BTreeSet<ServerId>),
    /// It is to come again, and gets this refusal once it is that old.
    Wait(Duration, ApiError),
}

impl Leader {
    /// `catalog` has all that `reader` has read, which is all that there is.
    pub fn new(key: StreamKey, reader: &Reader, catalog: Catalog, cx: &mut Context) -> Self {
        info!("Self is new JetStream cluster metadata leader");
        let replicas = cx.groups.info(key, &cx.world).map(|info| info.replicas).unwrap_or_default();
        let me = cx.world.cluster.me();
        let fields = json!({"leader": me.name, "replicas": replicas, "cluster": me.cluster});
        announce("DOMAIN.LEADER_ELECTED", fields, &mut cx.world);
        let mut leader = Self {
            key,
            catalog,
            writer: Writer::new(key, reader, cx.storage),
            dues: VecDeque::new(),
            last_removal: reader.applied,
            stepping_down: Vec::new(),
            absences: BTreeMap::new(),
            next_mending: Instant::ZERO,
        };
        leader.begin_era(cx);
        leader
    }

    pub fn decide(&mut self, mut call: Box<Call>, gauges: &Gauges, cx: &mut Context) {
        if !cx.groups.admits(self.key) || !self.stepping_down.is_empty() {
            return hold(call, ELECTION, ApiError::UNAVAILABLE, &mut cx.world);
        }
        let account = cx.world.policy.accounts.get(call.account).map_or("", |it| &it.name);
        let before = self.writer.last;
        let verdict = match call.verb.clone() {
            Verb::StreamCreate | Verb::StreamRestore => self.create(account, &mut call, gauges, cx),
            Verb::StreamUpdate => self.update(account, &mut call, gauges, cx),
            Verb::StreamDelete => self.delete(account, &call, cx),
            Verb::AccountPurge(account) => Ok(self.purge(account, cx)),
            Verb::Operation(Operation::StepDown) => return self.step_down(call, cx),
            Verb::Operation(Operation::RemoveServer) => self.remove_server(&call, gauges, cx),
            Verb::Operation(Operation::RemovePeer) => self.remove_peer(account, &call, gauges, cx),
            Verb::Operation(Operation::Move(account)) => self.relocate(&account, &call, gauges, cx),
            Verb::Operation(Operation::CancelMove(account)) => {
                self.cancel_move(&account, &call, cx)
            }
            _ => Ok(Verdict::Read),
        };
        let sequel = match verdict {
            Ok(Verdict::Read) => Sequel::Read(call),
            Ok(Verdict::Done) => Sequel::Answer(call, Ok(json!({"success": true}))),
            Ok(Verdict::Show(record)) => Sequel::Show(call, record),
            Ok(Verdict::Confirm(record)) => Sequel::Confirm(call, record),
            Ok(Verdict::Canvass(question, servers)) => Sequel::Canvass(call, question, servers),
            Ok(Verdict::Wait(patience, error)) => {
                return hold(call, patience, error, &mut cx.world);
            }
            Err(error) => Sequel::Answer(call, Err(error)),
        };
        let (seq, barrier) = (self.writer.last, cx.groups.barrier(self.key));
        let (witness, has_written) = (before.next(), seq != before);
        self.dues.push_back(Due { sequel, seq, barrier, witness, has_written });
    }

    /// Until all that has been proposed is committed.
    pub fn defer(&mut self, sequel: Sequel, cx: &mut Context) {
        let (seq, barrier) = (self.writer.last, cx.groups.barrier(self.key));
        self.dues.push_back(Due { sequel, seq, barrier, witness: seq.next(), has_written: true });
    }

    #[inline]
    pub fn next_due(&mut self, applied: StreamSeq, cx: &mut Context) -> Option<Sequel> {
        let due = self.dues.front_mut()?;
        due.barrier = due.barrier.or_else(|| cx.groups.barrier(self.key));
        let is_due = due.seq <= applied
            && cx.groups.is_leading(self.key)
            && (due.witness <= applied || cx.groups.has_passed(self.key, due.barrier?));
        self.dues.pop_front_if(|_| is_due).map(|due| due.sequel)
    }

    pub fn changes_underway(&self) -> usize {
        self.dues.iter().filter(|due| due.has_written).count()
    }

    pub fn is_idle(&self) -> bool {
        self.dues.is_empty()
    }

    /// What it has proposed may be committed or not, so those calls get no answer at all.
    pub fn resign(self, world: &mut World) {
        rare!("the metadata's leader falls with changes in doubt" if self.changes_underway() > 0);
        for call in self.stepping_down {
            call.answer(world, Ok(json!({"success": true})));
        }
        for Due { sequel, has_written, .. } in self.dues {
            match sequel {
                Sequel::Updated(call, outcome) => super::inquiries::show(call, outcome, world),
                _ if has_written => {}
                Sequel::Read(call)
                | Sequel::Answer(call, _)
                | Sequel::Show(call, _)
                | Sequel::Confirm(call, _)
                | Sequel::Canvass(call, ..) => call.retry(world),
            }
        }
    }

    fn put(&mut self, record: StreamRecord, cx: &mut Context) -> Arc<StreamRecord> {
        let (group, record) = (record.group(), Record::Stream(record.into()));
        self.writer.put(&record, cx);
        self.catalog.put(record);
        self.catalog.streams[&group].clone()
    }

    fn put_roll(&mut self, roll: Roll, cx: &mut Context) {
        let record = Record::Roll(roll);
        self.writer.put(&record, cx);
        self.catalog.put(record);
        self.next_mending = Instant::ZERO;
    }

    fn remove(&mut self, group: GroupId, cx: &mut Context) {
        self.writer.remove(group, cx);
        self.catalog.remove(group);
        self.last_removal = self.writer.last;
    }
}

/// In the system account.
fn announce(event: &str, fields: Value, world: &mut World) {
    if let Some(system) = world.policy.accounts.system() {
        let kind =
            format!("io.nats.jetstream.advisory.v1.{}", event.to_lowercase().replace('.', "_"));
        advise(world, system, &format!("$JS.EVENT.ADVISORY.{event}"), &kind, fields);
    }
}
