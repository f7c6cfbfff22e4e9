//! The orders in which connections can be listed.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;

use super::State;
use crate::client::report::ConnectionReport;
use crate::monitor::json::between;

pub enum Order {
    Id,
    /// The largest first.
    Most(fn(&ConnectionReport) -> u64),
    LastActive,
    Idle,
    Uptime,
    Stop,
    Reason,
}

impl Order {
    pub fn named(name: &str, state: State) -> Result<Self, String> {
        Ok(match name {
            "" | "cid" | "start" => Self::Id,
            "subs" => Self::Most(|it| it.subscription_count as u64),
            "pending" => Self::Most(|it| it.pending_bytes as u64),
            "msgs_to" => Self::Most(|it| it.outbound.msgs),
            "msgs_from" => Self::Most(|it| it.inbound.msgs),
            "bytes_to" => Self::Most(|it| it.outbound.bytes),
            "bytes_from" => Self::Most(|it| it.inbound.bytes),
            "rtt" => Self::Most(|it| it.round_trip.as_nanos() as u64),
            "last" => Self::LastActive,
            "idle" => Self::Idle,
            "uptime" => Self::Uptime,
            "stop" | "reason" if state != State::Closed => {
                return Err(format!("sort by {name} only valid on closed connections"));
            }
            "stop" => Self::Stop,
            "reason" => Self::Reason,
            _ => return Err(format!("invalid sorting option: {name}")),
        })
    }

    /// `rows` come by id, and equals stay so, which keeps pages from overlapping.
    pub fn sort(&self, rows: &mut [Arc<ConnectionReport>], now: Timestamp) {
        let stop = |row: &ConnectionReport| row.end.as_ref().map_or(now, |end| end.time);
        match self {
            Self::Id => {}
            Self::Most(figure) => rows.sort_by_key(|row| Reverse(figure(row))),
            Self::LastActive => rows.sort_by_key(|row| Reverse(row.last_active)),
            Self::Idle => rows.sort_by_key(|row| row.last_active),
            Self::Uptime => rows.sort_by_key(|row| between(row.started, stop(row))),
            Self::Stop => rows.sort_by_key(|row| Reverse(row.end.as_ref().map(|end| end.serial))),
            Self::Reason => rows.sort_by_key(|row| row.end.as_ref().map(|end| end.reason)),
        }
    }
}
