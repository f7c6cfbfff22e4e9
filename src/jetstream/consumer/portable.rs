//! A consumer as a backup has it: in nats-server's terms, with what only midge keeps beside them.

use std::collections::BTreeMap;

use midge_storage::{StreamSeq, Time};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::state::{ConsumerSeq, Delivery, Phase, Position, State, Terms, write_state};
use crate::accounts::allowance::Tier;
use crate::jetstream::api::{ApiError, Moment, decode};
use crate::jetstream::config::{
    AckPolicy, ConsumerConfig, DeliverPolicy, Retention, StreamConfig, check_level,
};
use crate::options::jetstream::settings::ServerLimits;

const CONFIG_MAX: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Portable<Config = ConsumerConfig> {
    config: Config,
    state: Progress,
    #[serde(default)]
    midge: Extras,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub delivered: Pair,
    pub ack_floor: Pair,
    /// Both by stream sequence.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pending: BTreeMap<u64, Sent>,
    /// The deliveries after the first. One that is not pending has had its `max_deliver`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub redelivered: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Sent {
    /// The consumer's.
    pub sequence: u64,
    /// When its ack wait began.
    pub timestamp: i64,
}

/// See [`Terms`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    created: Option<Moment>,
    latest_up_to: Option<u64>,
    filtered_from: u64,
    /// See [`State::placed_after`].
    placed_after: u64,
}

impl Portable {
    pub fn new(
        name: &str,
        config: ConsumerConfig,
        state: Progress,
        created: Option<Moment>,
    ) -> Self {
        let config = ConsumerConfig { name: name.into(), ..config };
        Self { config, state, midge: Extras { created, ..Extras::default() } }
    }

    /// A field of the configuration that midge does not know is refused.
    pub fn decode(name: &str, json: &[u8]) -> Result<Self, String> {
        let Portable::<&RawValue> { config, state, midge } =
            serde_json::from_slice(json).map_err(|error| error.to_string())?;
        if config.get().len() > CONFIG_MAX {
            return Err(format!("its configuration is over {CONFIG_MAX} bytes"));
        }
        let config = decode(config.get().as_bytes(), true).map_err(|it| it.description)?;
        Ok(Self { midge, ..Self::new(name, config, state, None) })
    }

    pub(super) fn of(state: &State) -> Self {
        let Terms { config, created, latest_up_to, filtered_from, .. } = &state.terms;
        let pair = |at: Position| Pair { consumer_seq: at.consumer.0, stream_seq: at.stream.0 };
        let (delivered, ack_floor) = (pair(state.delivered()), pair(state.floor()));
        let mut progress = Progress { delivered, ack_floor, ..Progress::default() };
        for &Delivery { seq, consumer_seq, count, phase, time } in state.pending().iter() {
            let wait = if phase == Phase::Naked { config.ack_wait.0 } else { 0 };
            let sent = Sent { sequence: consumer_seq.0, timestamp: time.0.saturating_sub(wait) };
            progress.pending.insert(seq.0, sent);
            progress.redelivered.extend((count > 1).then_some((seq.0, u64::from(count) - 1)));
        }
        let all = config.max_deliver.max(1) as u64;
        progress.redelivered.extend(state.exhausted().iter().map(|seq| (seq, all)));
        let midge = Extras {
            created: Some((*created).into()),
            latest_up_to: Some(latest_up_to.0),
            filtered_from: filtered_from.0,
            placed_after: state.placed_after().0,
        };
        Self { config: config.clone(), state: progress, midge }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn feeds_stream(&self) -> bool {
        self.config.feeds_stream()
    }

    /// A direct one is some mirror's own, which makes another.
    pub fn outlives_its_server(&self) -> bool {
        !self.config.direct
    }

    /// Whether its state belongs on the disk, as for one that is created.
    pub fn is_written(&self, stream: &StreamConfig) -> bool {
        !self.config.mem_storage || stream.retention != Retention::Limits
    }

    /// Forgets the messages after `last`, which came too late for the backup.
    pub fn cut_at(&mut self, last: StreamSeq) {
        let last = last.0.max(self.midge.placed_after);
        let Progress { delivered, ack_floor, pending, redelivered } = &mut self.state;
        delivered.stream_seq = delivered.stream_seq.min(last);
        ack_floor.stream_seq = ack_floor.stream_seq.min(last);
        pending.retain(|&seq, _| seq <= last);
        redelivered.retain(|&seq, _| seq <= last);
    }

    /// Holds it to the rules of a new consumer. Its stream may have another number of replicas now.
    pub fn settle(
        mut self,
        stream: &StreamConfig,
        server: &ServerLimits,
        account: &Tier,
    ) -> Result<Self, ApiError> {
        check_level(&self.config.metadata)?;
        let replicas = self.config.num_replicas;
        if self.config.replicas(stream.num_replicas, stream.retention) != replicas {
            self.config.num_replicas = 0;
        }
        if !crate::subject::is_valid_name(self.name()) {
            return Err(ApiError::new(400, 10003, "its name is not valid"));
        }
        Ok(Self { config: self.config.settle(false, stream, server, account)?, ..self })
    }

    /// The first record of its annex. What makes no sense in its state is left out.
    pub fn into_record(self, now: Time) -> Vec<u8> {
        let Self { config, state: Progress { delivered, ack_floor, pending, redelivered }, midge } =
            self;
        let position = |it: Pair| Position {
            stream: StreamSeq(it.stream_seq),
            consumer: ConsumerSeq(it.consumer_seq),
        };
        let (mut delivered, mut floor) = (position(delivered), position(ack_floor));
        let is_fresh = delivered.consumer.0 == 0;
        if is_fresh {
            delivered.stream = delivered.stream.max(StreamSeq(config.opt_start_seq).previous());
            floor = delivered;
        }
        // nats-server keeps no such list. Taking up the stream cuts this to its last sequence.
        let picks_latest = is_fresh && config.deliver_policy == DeliverPolicy::LastPerSubject;
        let latest_up_to = midge.latest_up_to.unwrap_or(if picks_latest { u64::MAX } else { 0 });

        let (takes_acks, has_limit) =
            (config.ack_policy != AckPolicy::None, config.max_deliver > 0);
        let spent = config.max_deliver.saturating_sub(1).max(0) as u64;
        let exhausted = redelivered.iter().filter(|&(_, &count)| has_limit && count >= spent);
        let ack_wait = config.ack_wait.0;
        let pending = pending.iter().filter(|_| takes_acks).map(|(seq, sent)| {
            let repeats = redelivered.get(seq).map_or(0, |&it| it.try_into().unwrap_or(u32::MAX));
            // A wait that has yet to begin is a nak's delay, and must not set the consumer's clock.
            // The others count as renewed, since the times of first deliveries must rise.
            let (phase, time) = if sent.timestamp > now.0 {
                (Phase::Naked, Time(sent.timestamp.saturating_add(ack_wait)))
            } else {
                (Phase::Renewed, Time(sent.timestamp))
            };
            Delivery {
                seq: StreamSeq(*seq),
                consumer_seq: ConsumerSeq(sent.sequence),
                count: repeats.saturating_add(1),
                phase,
                time,
            }
        });
        let terms = Terms {
            config,
            is_anonymous: false,
            created: midge.created.map_or(now, Moment::time),
            latest_up_to: StreamSeq(latest_up_to),
            filtered_from: StreamSeq(midge.filtered_from),
            revision: 0,
        };
        let mut state =
            State::assemble(terms, delivered, floor, pending, exhausted.map(|it| *it.0));
        state.place_after(StreamSeq(midge.placed_after));
        let mut record = Vec::new();
        write_state(&state, &mut record);
        record
    }
}
