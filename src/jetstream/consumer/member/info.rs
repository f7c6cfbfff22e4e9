//! A consumer as the API shows it, and the calls that wait to be answered with that.

use midge_storage::Time;
use serde::Serialize;

use super::{Consumer, Outlet};
use crate::jetstream::api::{Call, Moment, is_default};
use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::journal::Ticket;
use crate::jetstream::consumer::state::Position;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Facts;

#[derive(Clone, Debug, Serialize)]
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
    #[serde(skip_serializing_if = "is_default")]
    pub push_bound: bool,
    pub ts: Moment,
}

#[derive(Clone, Debug, Serialize)]
pub struct Progress {
    pub consumer_seq: u64,
    pub stream_seq: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_active: Option<Moment>,
}

impl Progress {
    fn new(at: Position, last_active: Option<Time>) -> Self {
        let last_active = last_active.map(Moment::from);
        Self { consumer_seq: at.consumer.0, stream_seq: at.stream.0, last_active }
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
        let (state, config) = (&self.state, self.state.config());
        let repeated = state.repeated() + state.exhausted().len();
        let mut shown = config.shown();
        if state.terms.is_anonymous {
            shown.name.clear();
        }
        ConsumerInfo {
            stream_name: stream.charter.config.name.clone(),
            name: config.name.clone(),
            created: state.terms.created.into(),
            config: shown,
            delivered: Progress::new(state.delivered(), self.activity.last_delivery),
            ack_floor: Progress::new(state.floor(), self.activity.last_ack),
            num_ack_pending: state.pending().len(),
            num_redelivered: if config.max_deliver == 1 { 0 } else { repeated },
            num_waiting,
            num_pending: self.cursor.count_fully(cx.storage.index(stream.key)),
            push_bound,
            ts: world.time.into(),
        }
    }

    /// Answers with its info, after the calls before it.
    pub fn show(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        self.calls.push_back((Ticket::default(), call));
        self.count_on(stream, cx);
        self.answer_calls(stream, cx);
    }

    /// The same, once all that it has recorded is safe.
    pub fn confirm(&mut self, call: Call) {
        self.calls.push_back((self.journal.ticket(), call));
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(super) fn answer_calls(&mut self, stream: &Facts, cx: &mut Context) {
        while let Some(&(ticket, _)) = self.calls.front() {
            let is_safe = self.journal.is_safe(ticket);
            let is_ready = is_safe && self.is_ready();
            let has_ended = |_: &mut _| is_ready || self.journal.is_spoiled(ticket);
            let Some((_, call)) = self.calls.pop_front_if(has_ended) else { break };
            if is_safe {
                let info = self.info(stream, cx);
                call.answer(&mut cx.world, Ok(info));
            } else {
                ConsumerError::NotStored.refuse(call, &mut cx.world);
            }
        }
        if self.calls.is_empty() {
            self.calls.shrink_to_fit();
        }
    }
}
