//! Many consumers of one stream.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cost, Meter, ack_subject, call, consumer, create_stream, scattered, store};
use crate::client::{Connection, STREAM};
use crate::load::Trial;

const MESSAGES_EACH: u64 = 10;

/// Each has subjects of its own, and a backlog on them from the second step on.
pub fn filtered(trial: &Trial, size: u64, retention: &str) -> Result<Vec<Cost>> {
    let mut api = create_stream(trial, retention)?;
    let mut meter = Meter::start(trial.cluster)?;
    let create = |n| consumer(n, json!({"filter_subject": format!("bench.{n}.*")}));
    api.request_all((0..size).map(create), "\"created\"")?;
    meter.charge("create", size)?;
    meter.weigh(size)?;

    let subjects = (0..MESSAGES_EACH).flat_map(|_| scattered(size));
    store(&mut api, subjects.map(|number| format!("bench.{number}.a")))?;
    meter.charge("publish beside them", MESSAGES_EACH * size)?;

    pull_one_each(&mut api, size)?;
    meter.charge("pull and ack", size)?;

    let to_each = |verb| scattered(size).map(move |n| call(verb, Some(n), Value::Null));
    api.request_all(to_each("CONSUMER.RESET"), "\"reset_seq\"")?;
    meter.charge("reset", size)?;

    let purge =
        |n| call("STREAM.PURGE", None, json!({"filter": format!("bench.{n}.a"), "keep": 5}));
    api.request_all(scattered(size).map(purge), "\"success\":true")?;
    meter.charge("purge its subject", size)?;

    api.request_all(to_each("CONSUMER.DELETE"), "\"success\":true")?;
    meter.charge("delete", size)?;
    Ok(meter.costs)
}

/// A publish concerns them all, so its cost is given for each of them.
pub fn unfiltered(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let mut api = create_stream(trial, "interest")?;
    let mut meter = Meter::start(trial.cluster)?;
    api.request_all((0..size).map(|number| consumer(number, json!({}))), "\"created\"")?;
    meter.charge("create", size)?;

    store(&mut api, (0..100).map(|_| "bench.a".into()))?;
    meter.charge("publish 100", size)?;

    pull_one_each(&mut api, size)?;
    meter.charge("pull and ack", size)?;

    let page = |offset| call("CONSUMER.LIST", None, json!({"offset": offset}));
    (0..size).step_by(256).try_for_each(|at| api.request_all([page(at)], "\"name\""))?;
    meter.charge("list", size)?;

    let delete = |number| call("CONSUMER.DELETE", Some(number), Value::Null);
    api.request_all(scattered(size).map(delete), "\"success\":true")?;
    meter.charge("delete", size)?;
    Ok(meter.costs)
}

fn pull_one_each(api: &mut Connection, size: u64) -> Result<()> {
    api.subscribe(["_INBOX.pulls pulls"])?;
    let pull = |n| format!("PUB $JS.API.CONSUMER.MSG.NEXT.{STREAM}.c{n} _INBOX.pulls 1\r\n1\r\n");
    let mut acks = Vec::new();
    api.exchange(scattered(size).map(pull), |message| {
        ack_subject(message).map(|subject| acks.push((subject, "+ACK".into())))
    })?;
    api.request_all(acks, "")
}
