//! What subjects and consumers cost a server that has nothing to do.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Publishers, SUBJECT, add_consumer, expect_messages, state};
use crate::client::STREAM;
use crate::interrupt;
use crate::load::Trial;
use crate::load::footprint::SETTLE;
use crate::metric::{Metric, Sample};
use crate::server::Server;

pub fn subjects(trial: &Trial, count: u64) -> Result<Sample> {
    Publishers::fill(trial, "bench.{block}{item}{group}", count)?;
    interrupt::sleep(SETTLE)?;
    let memory = trial.server.process.resident_bytes()?;
    expect_subjects(trial, trial.server, count)?;

    trial.server.process.kill()?;
    let start = Instant::now();
    let server = (trial.start_again)("")?;
    expect_subjects(trial, &server, count).map_err(|error| server.explain(error))?;
    let restart = start.elapsed().as_nanos() as f64;
    Ok(Sample::from([(Metric::Memory, memory), (Metric::Restart, restart)]))
}

/// Looks one up too, so that an index left for later is paid for.
fn expect_subjects(trial: &Trial, server: &Server, count: u64) -> Result<()> {
    let mut api = (trial.dial)(server.address)?;
    expect_messages(&mut api, count)?;
    let subjects = &state(&mut api)?["num_subjects"];
    ensure!(*subjects == count, "the stream has {subjects} subjects, not {count}");
    let request = json!({"last_by_subj": format!("bench.{:07}", count / 2)});
    let message = &api.call(&format!("STREAM.MSG.GET.{STREAM}"), request)?["message"];
    ensure!(message["seq"] == count / 2 + 1, "a subject's last message is {message}");
    Ok(())
}

pub fn consumers(trial: &Trial, count: u64) -> Result<Sample> {
    Publishers::fill(trial, SUBJECT, 1000)?;
    let mut api = trial.connect()?;
    interrupt::sleep(SETTLE)?;
    let before = trial.server.process.resident_bytes()?;
    (0..count).try_for_each(|index| add_consumer(&mut api, &format!("consumer{index}")))?;
    interrupt::sleep(SETTLE)?;
    let growth = trial.server.process.resident_bytes()? - before;
    let consumers = &state(&mut api)?["consumer_count"];
    ensure!(*consumers == count, "the stream has {consumers} consumers, not {count}");
    Ok(Sample::from([(Metric::ConsumerMemory, growth / count as f64)]))
}
