//! One running consumer: its durable state, and all that lasts only while the server does.

mod acks;
mod activity;
mod delivery;
mod info;
mod intake;
mod pause;
mod pinning;
mod reset;
mod turn;
mod upkeep;

use std::collections::VecDeque;

use midge_shards::Alarm;
use midge_storage::{AnnexKey, StreamSeq};

use super::ack_subject::{AckSubject, flow_prefix, qualified};
use super::clock::Clock;
use super::cursor::Cursor;
use super::events::{Attempt, Event, announce};
use super::journal::Journal;
use super::key::{Key, Port};
use super::lobby::Lobby;
use super::pace::Pace;
use super::priority::Pin;
use super::pulls::Pulls;
use super::push::Push;
use super::redelivery::Redeliveries;
use super::roster::Member;
use super::send::{Sender, Status};
use super::state::{Entry, State, Terms};
use crate::jetstream::api::Call;
use crate::jetstream::config::{AckPolicy, ConsumerConfig, PriorityPolicy, ReplayPolicy};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;
use crate::jetstream::{Inlet, Tap};
use activity::Activity;
pub use delivery::Halt;
use info::Answer;
pub use info::ConsumerInfo;
pub use pause::PauseInfo;
pub use turn::{Outlook, Turn};

pub struct Consumer {
    state: State,
    pub journal: Journal,
    pub alarm: Alarm,
    /// Its creation is safe. Until then it delivers nothing.
    is_established: bool,
    /// It is about to hand over, so its successor would not know of a delivery.
    pub is_resigning: bool,
    is_paused: bool,
    /// They go out in order.
    answers: VecDeque<Answer>,

    cursor: Cursor,
    redeliveries: Redeliveries,
    clock: Clock,
    pub lobby: Lobby,
    outlet: Outlet,
    pin: Option<Box<Pin>>,
    pace: Pace,
    activity: Activity,
    ack_subject: AckSubject,
    sample_percent: u32,
    /// Pending messages that the stream has removed, still to be announced.
    orphans: Vec<Attempt>,
    /// For a message whose headers are not those that it was stored with.
    scratch: Vec<u8>,

    sender: Sender,
    /// Where the host's signals come in.
    inlet: Inlet,
    taps: Vec<Tap>,
}

enum Outlet {
    Pull(Pulls),
    Push(Push),
}

/// What outlasts a consumer that has stopped.
pub struct Remains {
    pub journal: Journal,
    /// Each with the info that it is to be answered with, if that has been taken.
    pub calls: Vec<(Call, Option<Box<ConsumerInfo>>)>,
    pub is_established: bool,
}

impl Consumer {
    /// It is new if `journal` has yet to write its state.
    pub fn start(
        key: Key,
        state: State,
        journal: Journal,
        stream: &Facts,
        cx: &mut Context,
    ) -> Self {
        let (config, world) = (state.config(), &mut cx.world);
        let (stream_name, name) = (&stream.charter.config.name, &config.name);
        let (sender, inlet) = (Sender(stream.account), key.inlet(Port::Pulls, stream.key));
        let qualified = qualified(stream_name, &stream.charter.account, world);
        let ack_subject = AckSubject::new(&qualified, name);

        let mut tap = |pattern: &[u8], port| {
            world.host.subscribe(stream.account, pattern, key.inlet(port, stream.key))
        };
        let mut taps = vec![tap(pull_subject(stream_name, name).as_bytes(), Port::Pulls)];
        if matches!(config.ack_policy, AckPolicy::All | AckPolicy::Explicit) {
            taps.push(tap(&ack_subject.pattern(), Port::Acks));
        }
        if config.flow_control {
            taps.push(tap((flow_prefix(&qualified, name) + "*").as_bytes(), Port::Flow));
        }

        let mut consumer = Self {
            is_established: !journal.is_behind(),
            is_resigning: false,
            journal,
            alarm: Alarm::UNSET,
            is_paused: PauseInfo::of(config, world.time).paused,
            answers: VecDeque::new(),
            cursor: Cursor::new(&state.terms, state.delivered().stream.next()),
            redeliveries: Redeliveries::default(),
            outlet: match config.deliver_subject.as_str() {
                "" => Outlet::Pull(Pulls::default()),
                _ => Outlet::Push(Push::new(config, &qualified, inlet, sender, world)),
            },
            clock: Clock::new(&state, world),
            lobby: Lobby::default(),
            pin: None,
            pace: Pace::default(),
            activity: Activity::new(world.now),
            ack_subject,
            sample_percent: config.sample_percent(),
            orphans: Vec::new(),
            scratch: Vec::new(),
            sender,
            inlet,
            taps,
            state,
        };
        if consumer.config().replay_policy == ReplayPolicy::Original {
            consumer.pace.replay(cx.storage.index(stream.key).last_seq());
        }
        consumer.redeliveries.rewind(&consumer.state);
        consumer.limit_rate(stream, world);
        consumer.check_interest(world);
        consumer
    }

    /// Withdraws from the host.
    pub fn stop(mut self, is_deleted: bool, world: &mut World) -> Remains {
        self.clear_lobby(is_deleted, world);
        self.taps.into_iter().for_each(|tap| world.host.unsubscribe(tap));
        match self.outlet {
            Outlet::Pull(mut pulls) if is_deleted => {
                pulls.dismiss(|_| Status::Deleted, self.sender, world)
            }
            Outlet::Pull(_) => {}
            Outlet::Push(push) => push.end(world),
        }
        let calls = self.answers.into_iter().map(|answer| (answer.call, answer.info)).collect();
        Remains { journal: self.journal, calls, is_established: self.is_established }
    }

    /// No restart brings a pull back, and some clients ask again only when they are told to.
    pub fn announce_shutdown(&mut self, world: &mut World) {
        self.clear_lobby(false, world);
        if let Outlet::Pull(pulls) = &mut self.outlet {
            pulls.dismiss(Status::Shutdown, self.sender, world);
        }
    }

    /// Of the pulls that wait.
    pub fn inboxes(&self) -> impl Iterator<Item = &[u8]> {
        let pulls = if let Outlet::Pull(pulls) = &self.outlet { Some(pulls) } else { None };
        pulls.into_iter().flat_map(Pulls::inboxes)
    }

    /// Whether its group, if it has one, takes entries.
    #[inline]
    pub fn may_write(&self, cx: &Context) -> bool {
        let admits = |group| cx.groups.key(group).is_some_and(|key| cx.groups.admits(key));
        self.journal.group().is_none_or(admits)
    }

    /// Takes the state's own changes to storage.
    pub fn write(&mut self, cx: &mut Context) {
        self.journal.write(&self.state, cx.storage, cx.world.now);
    }

    /// Takes a configuration that may replace its own.
    pub fn update(&mut self, config: ConsumerConfig, stream: &Facts, world: &mut World) {
        let old = std::mem::replace(&mut self.state.terms.config, config);
        self.state.terms.is_anonymous = false;
        self.journal.record_state();
        self.redeliveries.rewind(&self.state);
        self.sample_percent = self.config().sample_percent();
        if old.filters() != self.config().filters() {
            self.state.terms.filtered_from = self.cursor.next();
            self.cursor = Cursor::new(&self.state.terms, self.cursor.next());
        }
        if old.rate_limit_bps != self.config().rate_limit_bps {
            self.limit_rate(stream, world);
        }
        if old.inactive_threshold != self.config().inactive_threshold {
            self.activity.touch(world.now);
        }
        if old.pause_until != self.config().pause_until {
            self.follow_pause(stream, world);
        }
        if self.config().priority_policy != PriorityPolicy::PinnedClient {
            self.pin = None;
        }
        if old.deliver_subject != self.config().deliver_subject {
            self.move_outlet(stream, world);
        }
        self.check_interest(world);
    }

    /// The same, from an enrolment's terms.
    pub fn revise(&mut self, terms: &Terms, stream: &Facts, world: &mut World) {
        self.state.terms.revision = terms.revision;
        self.update(terms.config.clone(), stream, world);
    }

    /// The one way in which the state changes, but for its terms and a reset.
    #[inline(always)]
    fn apply(&mut self, entry: Entry) {
        self.state.apply(entry);
        self.journal.record(entry);
    }

    fn announce(&self, event: Event, stream: &Facts, world: &mut World) {
        announce(event, &self.config().name, stream, world);
    }

    /// The largest message that the stream takes may go at once.
    fn limit_rate(&mut self, stream: &Facts, world: &World) {
        let largest = usize::try_from(stream.charter.config.max_msg_size).ok();
        let burst =
            largest.filter(|&size| size > 0).unwrap_or(world.policy.options.limits.max_payload);
        self.pace.limit_rate(self.config().rate_limit_bps, burst);
    }

    /// The new subscriber gets all that the old one has not acknowledged.
    fn move_outlet(&mut self, stream: &Facts, world: &mut World) {
        let qualified = qualified(&stream.charter.config.name, &stream.charter.account, world);
        let push = Push::new(self.config(), &qualified, self.inlet, self.sender, world);
        if let Outlet::Push(old) = std::mem::replace(&mut self.outlet, Outlet::Push(push)) {
            old.end(world);
        }
        self.activity.touch(world.now);
        for delivery in self.state.pending().iter() {
            self.redeliveries.forget(delivery, self.state.config());
            self.redeliveries.enqueue(delivery.seq);
        }
    }

    /// Looks for a push consumer's subscriber.
    fn check_interest(&mut self, world: &mut World) {
        if let Outlet::Push(push) = &mut self.outlet {
            if push.is_bound() {
                self.activity.touch(world.now);
            }
            push.check_interest(self.state.config(), self.sender, world);
        }
    }
}

pub fn pull_subject(stream: &str, consumer: &str) -> String {
    format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}")
}

impl Member for Consumer {
    #[inline]
    fn terms(&self) -> &Terms {
        &self.state.terms
    }

    fn annex(&self) -> AnnexKey {
        self.journal.annex()
    }

    #[inline]
    fn needs(&self, seq: StreamSeq) -> bool {
        seq >= self.cursor.next() || self.state.holds(seq)
    }

    fn first_needed(&self) -> StreamSeq {
        self.state.first_held().unwrap_or(self.cursor.next())
    }

    fn first_undelivered(&self) -> StreamSeq {
        self.cursor.next()
    }

    fn has_strays(&self) -> bool {
        self.state.first_held().is_some_and(|first| first < self.state.terms.filtered_from)
    }
}
