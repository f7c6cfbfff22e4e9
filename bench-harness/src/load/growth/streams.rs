//! Many streams, and many subjects in one.

use std::slice;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cost, Meter, call, consumer, scattered, store};
use crate::load::Trial;
use crate::load::streams::Publishers;

/// Of each kind and at each size, so that only the stream differs.
const REQUESTS: u64 = 1000;

pub fn streams(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let mut api = trial.connect()?;
    let mut meter = Meter::start(trial.cluster)?;
    let create = |number| {
        let config = json!({"name": format!("S{number}"), "subjects": [format!("s.{number}.>")]});
        (format!("$JS.API.STREAM.CREATE.S{number}"), config.to_string())
    };
    api.request_all((0..size).map(create), "\"created\"")?;
    meter.charge("create", size)?;
    meter.weigh(size)?;

    store(&mut api, scattered(size).map(|number| format!("s.{number}.a")))?;
    meter.charge("publish", size)?;

    // A client does this before it subscribes by subject.
    let find = |n| ("$JS.API.STREAM.NAMES".into(), format!(r#"{{"subject":"s.{n}.a"}}"#));
    api.request_all(scattered(size).map(find), "\"total\":1,")?;
    meter.charge("find by subject", size)?;

    let delete = |number| (format!("$JS.API.STREAM.DELETE.S{number}"), String::new());
    api.request_all(scattered(size).map(delete), "\"success\":true")?;
    meter.charge("delete", size)?;
    Ok(meter.costs)
}

pub fn subjects(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let mut meter = Meter::start(trial.cluster)?;
    let bare = meter.cpu;
    Publishers::fill(trial, "bench.{block}{item}{group}.a", size)?;
    meter.charge("publish", size)?;
    meter.weigh(size)?;

    let (mut api, count) = (trial.connect()?, REQUESTS.min(size));
    // The latest are in the cache at either size.
    let some = || scattered(count).map(|number| size - 1 - number);
    let get = |n| call("STREAM.MSG.GET", None, json!({"last_by_subj": format!("bench.{n:07}.a")}));
    api.request_all(some().map(get), "\"message\"")?;
    meter.charge("get the last on one", count)?;

    let watch = |number| {
        let filter = format!("bench.{number:07}.*");
        consumer(number, json!({"filter_subject": filter, "deliver_policy": "last_per_subject"}))
    };
    api.request_all(some().map(watch), "\"num_pending\":1")?;
    let delete = |number| call("CONSUMER.DELETE", Some(number), Value::Null);
    api.request_all(some().map(delete), "\"success\":true")?;
    meter.charge("watch one", count)?;

    let purge = |n| call("STREAM.PURGE", None, json!({"filter": format!("bench.{n:07}.*")}));
    api.request_all(some().map(purge), "\"purged\":1")?;
    meter.charge("purge one", count)?;

    trial.server.process.kill()?;
    let server = (trial.start_again)("")?;
    let mut api = (trial.dial)(server.address)?;
    let info = call("STREAM.INFO", None, Value::Null);
    api.request_all([info], &format!("\"messages\":{},", size - count))?;
    let mut again = Meter { servers: slice::from_ref(&server), cpu: bare, ..meter };
    again.charge("restart after SIGKILL", size)?;
    Ok(again.costs)
}
