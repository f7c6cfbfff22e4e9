//! A consumer as the API shows it, and the calls that wait to be answered with that.

use midge_storage::StreamKey;
use serde::{Deserialize, Serialize};

use super::{Consumer, Outlet, PauseInfo};
use crate::jetstream::api::{Call, Moment, Nanos, is_default};
use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::consumer::Portable;
use crate::jetstream::consumer::cursor::Cursor;
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::journal::Ticket;
use crate::jetstream::consumer::order;
use crate::jetstream::consumer::priority::GroupInfo;
use crate::jetstream::consumer::state::{Position, State};
use crate::jetstream::context::Context;
use crate::jetstream::groups::ClusterInfo;
use crate::jetstream::stream::Facts;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerInfo {
    pub stream_name: String,
    pub name: String,
    pub created: Moment,
    pub config: ConsumerConfig,
    pub delivered: Progress,
    pub ack_floor: Progress,
    pub num_ack_pending: usize,
    pub num_redelivered: u64,
    pub num_waiting: usize,
    pub num_pending: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterInfo>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub push_bound: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pause_remaining: Nanos,
    pub ts: Moment,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub priority_groups: Vec<GroupInfo>,
}

/// What a call is to get once its ticket is safe.
pub struct Answer {
    ticket: Ticket,
    pub call: Call,
    /// If not the info of that moment.
    pub info: Option<Box<ConsumerInfo>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub consumer_seq: u64,
    pub stream_seq: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_active: Option<Moment>,
}

impl From<Position> for Progress {
    fn from(at: Position) -> Self {
        Self { consumer_seq: at.consumer.0, stream_seq: at.stream.0, last_active: None }
    }
}

impl ConsumerInfo {
    /// For monitoring, from what a replica has applied.
    pub fn of_follower(state: &State, replica: StreamKey, stream: &Facts, cx: &Context) -> Self {
        let index = cx.storage.index(stream.key);
        let mut cursor = Cursor::new(&state.terms, state.delivered().stream.next());
        cursor.search_fully(index);
        Self {
            num_pending: cursor.count_fully(index),
            ..Self::of(state, Some(replica), stream, cx)
        }
    }

    /// Shows it as it was before its first delivery, when it was at `origin`.
    pub fn rewind(&mut self, origin: &State) {
        self.num_pending += self.delivered.consumer_seq;
        (self.delivered, self.ack_floor) = (origin.delivered().into(), origin.floor().into());
    }

    /// As much as the state tells.
    fn of(state: &State, replica: Option<StreamKey>, stream: &Facts, cx: &Context) -> Self {
        let config = state.config();
        let repeated = state.repeated() + state.exhausted().len();
        let PauseInfo { paused, pause_remaining, .. } = PauseInfo::of(config, cx.world.time);
        let mut shown = config.shown();
        if state.terms.is_anonymous {
            shown.name.clear();
        }
        Self {
            stream_name: stream.charter.config.name.clone(),
            name: config.name.clone(),
            created: state.terms.created.into(),
            config: shown,
            delivered: state.delivered().into(),
            ack_floor: state.floor().into(),
            num_ack_pending: state.pending().len(),
            num_redelivered: if config.max_deliver == 1 { 0 } else { repeated },
            num_waiting: 0,
            num_pending: 0,
            cluster: replica.and_then(|key| cx.groups.info(key, &cx.world)),
            push_bound: false,
            paused,
            pause_remaining,
            ts: cx.world.time.into(),
            priority_groups: GroupInfo::all(config, None),
        }
    }
}

impl Consumer {
    /// It looks for its subscribers afresh, so the consumer needs a turn after it.
    pub fn info(&mut self, stream: &Facts, cx: &mut Context) -> ConsumerInfo {
        let world = &mut cx.world;
        self.check_interest(world);
        self.tend_pulls(world);
        let (num_waiting, push_bound) = match &mut self.outlet {
            Outlet::Pull(pulls) => {
                pulls.prune(self.sender, world);
                (pulls.len(), false)
            }
            Outlet::Push(push) => (0, push.is_bound()),
        };
        let replica = self.journal.group().and_then(|group| cx.groups.key(group));
        let mut info = ConsumerInfo::of(&self.state, replica, stream, cx);
        info.delivered.last_active = self.activity.last_delivery.map(Moment::from);
        info.ack_floor.last_active = self.activity.last_ack.map(Moment::from);
        let num_pending = self.cursor.count_fully(cx.storage.index(stream.key));
        let priority_groups = GroupInfo::all(self.state.config(), self.pin.as_deref());
        ConsumerInfo { num_waiting, num_pending, push_bound, priority_groups, ..info }
    }

    pub fn portable(&self) -> Portable {
        Portable::of(&self.state)
    }

    /// Answers with its info, after the calls before it.
    pub fn show(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        self.answers.push_back(Answer { ticket: Ticket::default(), call, info: None });
        self.advance_count(stream, cx);
        self.answer_calls(stream, cx);
    }

    /// The same, or with `info`, once all that it has recorded is safe.
    pub fn confirm(&mut self, call: Call, info: Option<ConsumerInfo>) {
        let (ticket, info) = (self.journal.ticket(), info.map(Box::new));
        self.answers.push_back(Answer { ticket, call, info });
    }

    pub fn has_calls(&self) -> bool {
        !self.answers.is_empty()
    }

    pub(super) fn answer_calls(&mut self, stream: &Facts, cx: &mut Context) {
        while let Some(&Answer { ticket, .. }) = self.answers.front() {
            let is_safe = self.journal.is_safe(ticket);
            let is_ready = is_safe && self.is_ready();
            let has_ended = |_: &mut _| is_ready || self.journal.is_spoiled(ticket);
            let Some(Answer { call, info, .. }) = self.answers.pop_front_if(has_ended) else {
                break;
            };
            if is_safe {
                let info = info.map_or_else(|| self.info(stream, cx), |info| *info);
                order::answer(call, &info, &mut cx.world);
            } else {
                ConsumerError::NotStored.refuse(call, &mut cx.world);
            }
        }
        if self.answers.is_empty() {
            self.answers.shrink_to_fit();
        }
    }
}
