//! Overwrites that leave every block of a stream a quarter live, so that the server has to copy it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Disturbance, count_ack};
use crate::client::Connection;
use crate::load::{Trial, streams};
use crate::server::Server;
use crate::stores;

const PAYLOAD_BYTES: usize = 4096;
const BATCH: u64 = 16;
/// One message in so many has a subject of its own, and stays.
const KEPT_EVERY: u64 = 4;
/// The others last for this many messages. That is two of midge's checkpoints, so they reach a block.
const LIFETIME: u64 = 4000;

type Sizes = BTreeMap<PathBuf, u64>;

pub struct Overwriter {
    connection: Connection,
    payload: String,
    stored: u64,
    blocks: Sizes,
}

impl Overwriter {
    pub fn new(trial: &Trial) -> Result<Self> {
        let mut connection = streams::create(trial)?;
        streams::reconfigure(&mut connection, "max_msgs_per_subject", 1.into())?;
        connection.subscribe(["_INBOX.stored 1"])?;
        Ok(Self { connection, payload: "x".repeat(PAYLOAD_BYTES), stored: 0, blocks: Sizes::new() })
    }
}

impl Disturbance for Overwriter {
    const PERIOD: Duration = Duration::from_millis(4);
    const LEAD_IN: u32 = (3 * LIFETIME / 2 / BATCH) as u32;

    fn step(&mut self, _: &Server) -> Result<()> {
        let Self { connection, payload, stored, .. } = self;
        let frames = (*stored..*stored + BATCH).map(|message| {
            format!("PUB bench.{} _INBOX.stored {PAYLOAD_BYTES}\r\n{payload}\r\n", key(message))
        });
        connection.exchange(frames, |ack| count_ack(ack, stored))
    }

    fn mark(&mut self, server: &Server) -> Result<()> {
        self.blocks = stores::blocks(server.store()?)?;
        Ok(())
    }

    fn confirm(&mut self, server: &Server) -> Result<()> {
        let is_copied = any_copied(&self.blocks, &stores::blocks(server.store()?)?);
        ensure!(is_copied, "no block was compacted while the probe ran; is --seconds too low?");
        let live = LIFETIME + (self.stored - LIFETIME) / KEPT_EVERY;
        let state = streams::state(&mut self.connection)?;
        ensure!(state["messages"] == live, "the stream should hold {live} messages: {state}");
        Ok(())
    }
}

fn key(message: u64) -> u64 {
    if message.is_multiple_of(KEPT_EVERY) { message } else { message % LIFETIME }
}

/// Every block holds messages that stay, so one that has gone or shrunk was copied.
fn any_copied(before: &Sizes, after: &Sizes) -> bool {
    before.iter().any(|(path, size)| after.get(path).is_none_or(|now| now < size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quarter_of_old_messages_stay_and_all_recent_ones() {
        let latest: BTreeMap<_, _> = (0..3 * LIFETIME).map(|it| (key(it), it)).collect();
        let live = |from: u64| latest.values().filter(|it| (from..from + 100).contains(it)).count();
        assert_eq!([0, 2 * LIFETIME - 100, 2 * LIFETIME].map(live), [25, 25, 100]);
    }

    #[test]
    fn growth_alone_is_not_compaction() {
        let sizes = |all: &[(&str, u64)]| all.iter().map(|&(it, size)| (it.into(), size)).collect();
        let before = sizes(&[("a", 8), ("b", 4)]);
        assert!(!any_copied(&before, &sizes(&[("a", 8), ("b", 8), ("c", 1)])));
        assert!(any_copied(&before, &sizes(&[("a", 2), ("b", 8)])));
        assert!(any_copied(&before, &sizes(&[("b", 4), ("c", 2)])));
    }
}
