//! The calls that steer a consumer: pause, reset and unpin.

use midge_storage::{Index, StreamSeq};
use serde::{Deserialize, Serialize};

use super::calls::verb_of;
use super::error::ConsumerError::{self, *};
use super::member::{ConsumerInfo, PauseInfo};
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, Moment, decode};
use crate::jetstream::config::{ConsumerConfig, DeliverPolicy, check_group_name};
use crate::jetstream::context::World;

pub enum Order {
    /// Until then. A time that has passed resumes it.
    Pause(Moment),
    /// To this sequence, or else to its ack floor.
    Reset(Option<StreamSeq>),
    /// With the group.
    Unpin(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PauseRequest {
    pause_until: Moment,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResetRequest {
    seq: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnpinRequest {
    group: String,
}

#[derive(Serialize)]
struct ResetResponse<'a> {
    #[serde(flatten)]
    info: &'a ConsumerInfo,
    reset_seq: u64,
}

impl Order {
    /// `None` for any other call.
    pub fn read(call: &Call, world: &World) -> Result<Option<Self>, ApiError> {
        Ok(Some(match verb_of(call) {
            ConsumerVerb::Pause(_) => {
                Self::Pause(call.request::<PauseRequest>(world)?.unwrap_or_default().pause_until)
            }
            ConsumerVerb::Reset(_) => {
                let ResetRequest { seq } = call.request(world)?.unwrap_or_default();
                Self::Reset((seq > 0).then_some(StreamSeq(seq)))
            }
            ConsumerVerb::Unpin(_) => {
                let UnpinRequest { group } = decode(&call.body, world.limits.is_strict)?;
                if group.is_empty() {
                    return Err(GroupNotGiven.into());
                }
                check_group_name(&group)?;
                Self::Unpin(group)
            }
            _ => return Ok(None),
        }))
    }

    pub fn check(&self, config: &ConsumerConfig, index: &Index) -> Result<(), ConsumerError> {
        match self {
            Self::Reset(Some(seq)) => check_reset(*seq, config, index).map_err(InvalidReset),
            Self::Unpin(group) if !config.priority_groups.contains(group) => Err(UnknownGroup),
            _ => Ok(()),
        }
    }
}

/// No reset gives a consumer what its deliver policy keeps from it.
fn check_reset(seq: StreamSeq, config: &ConsumerConfig, index: &Index) -> Result<(), &'static str> {
    let (first, why) = match (config.deliver_policy, config.opt_start_time) {
        (DeliverPolicy::All, _) => return Ok(()),
        (DeliverPolicy::ByStartSequence, _) => (StreamSeq(config.opt_start_seq), "below start seq"),
        (_, Some(start)) => (index.seq_at(start.time()), "below start time"),
        _ => return Err("not allowed"),
    };
    if seq < first { Err(why) } else { Ok(()) }
}

/// Answers a create, an info or an order that has been carried out.
pub fn answer(call: Call, info: &ConsumerInfo, world: &mut World) {
    match Order::read(&call, world) {
        Ok(Some(Order::Pause(until))) => call.answer(world, Ok(PauseInfo::new(until, world.time))),
        Ok(Some(Order::Reset(_))) => {
            let reset_seq = info.delivered.stream_seq.saturating_add(1);
            call.answer(world, Ok(ResetResponse { info, reset_seq }));
        }
        Ok(Some(Order::Unpin(_))) => call.answer(world, Ok(())),
        _ => call.answer(world, Ok(info)),
    }
}
