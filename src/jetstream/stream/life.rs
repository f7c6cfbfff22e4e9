//! A stream's creation, updates and end. Each takes effect once it is committed.

use std::collections::{BTreeMap, VecDeque};

use midge_storage::{Change, Failure, StreamSeq};
use serde_json::json;

use super::error::StreamError;
use super::intake::Request;
use super::pipeline::Step;
use super::publish::SEQ_MAX;
use super::rules::{Rules, durability};
use super::{Charter, Facts, Stream, part};
use crate::accounts::AccountId;
use crate::jetstream::api::{ApiError, advise};
use crate::jetstream::config::StreamConfig;
use crate::jetstream::consumer::Consumers;
use crate::jetstream::context::{Context, World};
use crate::jetstream::meter::Meters;
use crate::jetstream::{DIRECT_QUEUE, Tap};

const ADVISORY: &str = "io.nats.jetstream.advisory.v1.stream_action";

pub enum Transition {
    Create,
    Update(Box<Charter>),
    Delete,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Open,
    /// It takes no more input, and works off what it has.
    Suspending,
    /// Its last entries have been proposed.
    Draining,
    Ended,
}

#[derive(Default)]
pub struct Life {
    pub phase: Phase,
    /// Nothing is decided while one is under way.
    transition: Option<Transition>,
    settled: Option<Result<(), Failure>>,
    outcomes: VecDeque<Result<(), ApiError>>,
    /// By part and pattern.
    taps: BTreeMap<(u32, String), Tap>,
}

impl Life {
    #[inline]
    pub fn is_steady(&self) -> bool {
        self.transition.is_none()
    }

    /// Whether storage has the stream, and takes entries for it.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.phase != Phase::Ended && matches!(self.transition, None | Some(Transition::Update(_)))
    }

    pub fn is_being_created(&self) -> bool {
        self.phase == Phase::Open && matches!(self.transition, Some(Transition::Create))
    }

    /// Whether its key can be used to look at it.
    pub fn is_in_storage(&self) -> bool {
        let is_deleting = matches!(self.transition, Some(Transition::Delete));
        self.is_established() || is_deleting && !matches!(self.settled, Some(Ok(())))
    }

    pub fn settle(&mut self, outcome: Result<(), Failure>) {
        self.settled = Some(outcome);
    }

    /// Forgets the transitions under way. Returns whether the stream's creation was among them.
    pub fn abandon(&mut self) -> bool {
        self.settled = None;
        self.outcomes.clear();
        matches!(self.transition.take(), Some(Transition::Create))
    }

    pub fn report(&mut self, outcome: Result<(), ApiError>) {
        self.outcomes.push_back(outcome);
    }
}

/// Whoever calls any of these calls [`Stream::run`] later in the turn.
impl Stream {
    /// It is announced once that is committed. If it fails it has ended. Publishes wait for it
    /// meanwhile: a publisher's retries could run out before the flush does.
    pub fn create(account: AccountId, charter: Charter, meters: Meters, cx: &mut Context) -> Self {
        let key = cx.storage.create(durability(&charter.config));
        let mut stream = Self::found(Facts::standalone(key, account, charter), meters, cx);
        stream.listen(&mut cx.world);
        stream
    }

    /// For one that has a key, but no description. It must lead, and subscribes after the commit.
    pub fn found(facts: Facts, meters: Meters, cx: &mut Context) -> Self {
        let mut stream = Self::new(facts, meters, &cx.world);
        stream.begin(Transition::Create, cx);
        stream
    }

    /// Goes on with one that storage has, and with its consumers.
    pub fn resume(facts: Facts, meters: Meters, cx: &mut Context) -> Self {
        let mut stream = Self::new(facts, meters, &cx.world);
        stream.facts.charter.mark_store(cx.storage);
        stream.office.is_current = cx.groups.is_current(stream.facts.key);
        stream.consumers = Consumers::resume(&stream.facts, cx);
        stream.quota.report(cx.storage.index(stream.facts.key).bytes());
        stream.listen(&mut cx.world);
        stream
    }

    /// `config` has been settled against the one that will be in force by then.
    pub fn update(&mut self, config: StreamConfig, cx: &mut Context) {
        let Charter { account, created, revision, .. } = &self.facts.charter;
        let (account, created, revision) = (account.clone(), *created, *revision);
        self.revise(Charter { account, created, config, revision, restore: None }, cx);
    }

    /// An update, as a cluster's metadata has it.
    pub fn revise(&mut self, charter: Charter, cx: &mut Context) {
        self.request(Transition::Update(Box::new(charter)), cx);
    }

    pub fn delete(&mut self, cx: &mut Context) {
        self.request(Transition::Delete, cx);
    }

    /// Takes no more input, and ends once all under way is settled. Storage keeps the stream.
    pub fn suspend(&mut self, cx: &mut Context) {
        if self.life.phase == Phase::Open {
            self.life.phase = Phase::Suspending;
            self.sourcing.iter_mut().for_each(|sourcing| sourcing.hang_up(&mut cx.world));
            self.listen(&mut cx.world);
        }
    }

    /// How the next of `create`, `update` and `delete` came out. They end in order.
    pub fn take_outcome(&mut self) -> Option<Result<(), ApiError>> {
        self.life.outcomes.pop_front()
    }

    /// It has withdrawn from the host and the meters, and is to be dropped in this turn.
    pub fn has_ended(&self) -> bool {
        self.life.phase == Phase::Ended
    }

    fn request(&mut self, transition: Transition, cx: &mut Context) {
        match self.life.phase {
            Phase::Open | Phase::Suspending => {
                self.waiting.push(Request::Transition(transition), []);
                self.take_waiting(cx);
            }
            Phase::Draining | Phase::Ended => self.life.report(Err(StreamError::Offline.into())),
        }
    }

    pub(super) fn begin(&mut self, transition: Transition, cx: &mut Context) {
        match &transition {
            Transition::Create => self.describe(&self.facts.charter.clone(), cx),
            Transition::Update(charter) => {
                if let Err(error) =
                    self.consumers.check_stream_update(self.config(), &charter.config)
                {
                    return self.life.report(Err(error));
                }
                self.describe(charter, cx);
            }
            Transition::Delete => self.propose(&Change::Delete, Step::Transition, cx),
        }
        self.life.transition = Some(transition);
    }

    fn describe(&mut self, charter: &Charter, cx: &mut Context) {
        let (config, description) = (&charter.config, &charter.encode());
        charter.mark_store(cx.storage);
        let (limits, first_seq) =
            (config.discarding_limits(), StreamSeq(config.first_seq.max(1)).min(SEQ_MAX));
        self.propose(&Change::Describe { description, limits, first_seq }, Step::Transition, cx);
    }

    /// Puts a transition in force, if one has been settled.
    pub(super) fn conclude(&mut self, cx: &mut Context) {
        let Some(outcome) = self.life.settled.take() else { return };
        let transition = self.life.transition.take().expect("it was begun");
        let refusal = match transition {
            Transition::Create => ApiError::stream_not_created,
            Transition::Update(_) => ApiError::stream_not_updated,
            Transition::Delete => ApiError::stream_not_deleted,
        };
        let is_committed = outcome.is_ok();
        self.life.report(outcome.map_err(|failure| refusal(&failure)));
        match (transition, is_committed) {
            (Transition::Create, true) => {
                if self.facts.post.is_some() {
                    self.consumers = Consumers::resume(&self.facts, cx);
                }
                self.listen(&mut cx.world);
                self.announce("CREATED", "create", &mut cx.world);
            }
            (Transition::Create, false) => self.end(false, &mut cx.world),
            (Transition::Update(charter), true) => {
                // A cluster also revises a stream to move it.
                let is_news = self.facts.post.is_none() || charter.config != *self.config();
                self.amend(*charter, cx);
                if is_news {
                    self.announce("UPDATED", "modify", &mut cx.world);
                }
            }
            (Transition::Delete, true) => {
                self.end(true, &mut cx.world);
                self.leave_origins(None, &mut cx.world);
                self.announce("DELETED", "delete", &mut cx.world);
            }
            (Transition::Update(_) | Transition::Delete, false) => {}
        }
    }

    pub(super) fn amend(&mut self, charter: Charter, cx: &mut Context) {
        if self.facts.is_leading {
            self.leave_origins(Some(&charter), &mut cx.world);
        }
        charter.mark_store(cx.storage);
        self.rules = Rules::new(&charter.config);
        self.facts.charter = charter;
        self.drop_forbidden_batches();
        self.listen(&mut cx.world);
        self.consumers.stream_updated(&self.facts, cx);
    }

    pub(super) fn end(&mut self, is_deleted: bool, world: &mut World) {
        let error = if self.life.phase == Phase::Open || is_deleted {
            StreamError::NotFound
        } else {
            StreamError::Offline
        };
        self.life.phase = Phase::Ended;
        self.stop_sourcing(world);
        self.listen(world);
        self.end_backups("the stream is deleted or offline", world);
        self.consumers.end(&self.facts, is_deleted, world);
        self.handover.succeed(world);
        self.refuse_calls(&error, world);
        self.refuse_waiting(&error, world);
        self.throttle.release(world.host);
        self.quota.report(0);
    }

    /// Brings the subscriptions in line with the configuration, the phase and the role.
    pub(super) fn listen(&mut self, world: &mut World) {
        let (config, mut wanted) = (&self.facts.charter.config, Vec::new());
        if self.life.phase == Phase::Open {
            if self.facts.is_leading && !self.handover.is_withdrawn() {
                wanted.extend(config.subjects.iter().map(|it| (part::PUBLISH, it.clone())));
            }
            let is_current = self.facts.is_leading || self.office.is_current;
            let is_readable = is_current && !self.life.is_being_created();
            let own = (config.allow_direct && is_readable).then_some(&*config.name);
            for name in own.into_iter().chain(self.stands_in_for()) {
                let subject = format!("{}{name}", super::read::DIRECT_PREFIX);
                wanted.push((part::DIRECT, format!("{subject}.>")));
                wanted.push((part::DIRECT, subject));
            }
        }
        let mut old = std::mem::take(&mut self.life.taps);
        for key in wanted {
            self.life.taps.entry(key).or_insert_with_key(|key @ (part, pattern)| {
                old.remove(key).unwrap_or_else(|| {
                    let inlet = self.facts.inlet(*part);
                    let (account, pattern) = (self.facts.account, pattern.as_bytes());
                    if *part == part::DIRECT {
                        world.host.subscribe_in_queue(account, pattern, DIRECT_QUEUE, inlet)
                    } else {
                        world.host.subscribe(account, pattern, inlet)
                    }
                })
            });
        }
        old.into_values().for_each(|tap| world.host.unsubscribe(tap));
    }

    pub(super) fn announce(&self, event: &str, action: &str, world: &mut World) {
        let name = &self.facts.charter.config.name;
        let subject = format!("$JS.EVENT.ADVISORY.STREAM.{event}.{name}");
        let fields = json!({ "stream": name, "action": action });
        advise(world, self.facts.account, &subject, ADVISORY, fields);
    }
}
