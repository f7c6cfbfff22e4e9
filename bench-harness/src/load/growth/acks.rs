//! One consumer, with all of its stream delivered and none of it acknowledged.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cost, Meter, ack_subject, call, consumer, create_stream, scattered, store};
use crate::client::{Connection, STREAM};
use crate::load::Trial;

const PULL_BATCH: u64 = 1000;
const MILLISECOND: u64 = 1_000_000;
const HOUR: u64 = 3_600_000 * MILLISECOND;

pub fn run(trial: &Trial, size: u64, retention: &str) -> Result<Vec<Cost>> {
    let mut api = create_stream(trial, retention)?;
    store(&mut api, (0..size).map(|_| "bench.a".into()))?;
    set_ack_wait(&mut api, HOUR)?;
    api.subscribe(["_INBOX.pulls pulls"])?;
    let mut meter = Meter::start(trial.cluster)?;
    let subjects = pull(&mut api, size)?;
    meter.charge("deliver", size)?;
    meter.weigh(size)?;

    let answer_all = |api: &mut Connection, word: &str| {
        let subjects = scattered(size).map(|at| &subjects[at as usize]);
        api.send_all(subjects.map(|subject| format!("PUB {subject} 4\r\n{word}\r\n")))
    };
    answer_all(&mut api, "-NAK")?;
    pull(&mut api, size)?;
    meter.charge("nak out of order, and redeliver", size)?;

    set_ack_wait(&mut api, MILLISECOND)?;
    meter.await_quiet()?;
    set_ack_wait(&mut api, HOUR)?;
    pull(&mut api, size)?;
    meter.charge("time out, and redeliver", size)?;
    expect_pending(&mut api, size)?;

    answer_all(&mut api, "+ACK")?;
    meter.charge("ack out of order", size)?;
    expect_pending(&mut api, 0)?;
    Ok(meter.costs)
}

fn set_ack_wait(api: &mut Connection, nanoseconds: u64) -> Result<()> {
    let request = consumer(0, json!({"ack_wait": nanoseconds, "max_ack_pending": -1}));
    api.request_all([request], "\"created\"")
}

/// Returns the subjects to acknowledge them on.
fn pull(api: &mut Connection, count: u64) -> Result<Vec<String>> {
    let mut subjects = Vec::new();
    while let left @ 1.. = count - subjects.len() as u64 {
        let batch = left.min(PULL_BATCH);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.c0");
        let length = batch.ilog10() + 1;
        api.send(format!("PUB {subject} _INBOX.pulls {length}\r\n{batch}\r\n").as_bytes())?;
        api.take(batch as usize, |message| {
            ack_subject(message).map(|subject| subjects.push(subject))
        })?;
    }
    Ok(subjects)
}

fn expect_pending(api: &mut Connection, count: u64) -> Result<()> {
    let info = call("CONSUMER.INFO", Some(0), Value::Null);
    api.request_all([info], &format!("\"num_ack_pending\":{count},"))
}
