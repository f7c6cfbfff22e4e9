//! Loads on one stream, with file storage and messages of 128 B.

pub mod footprint;
mod publish;
mod pull;
pub mod replicated;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub use self::publish::Publishers;
pub use self::pull::Puller;
use super::Trial;
use crate::client::{Connection, STREAM};

pub const SUBJECT: &str = "bench.stored";
pub const PAYLOAD_BYTES: usize = 128;

/// Returns the connection that made the stream.
pub fn create(trial: &Trial) -> Result<Connection> {
    let mut api = trial.connect()?;
    // Unless a stream says otherwise, newer releases of nats-server allow it few consumers.
    let config = json!({
        "name": STREAM, "subjects": ["bench.>"], "storage": "file", "max_consumers": 1_000_000,
        "num_replicas": trial.cluster.len(),
    });
    api.call(&format!("STREAM.CREATE.{STREAM}"), config)?;
    Ok(api)
}

/// Changes one field of the stream's config.
pub fn reconfigure(api: &mut Connection, field: &str, value: Value) -> Result<()> {
    let mut config = api.call(&format!("STREAM.INFO.{STREAM}"), Value::Null)?["config"].take();
    config[field] = value;
    api.call(&format!("STREAM.UPDATE.{STREAM}"), config).map(drop)
}

/// For loads that take a count and not a time.
pub fn a_second_of(trial: &Trial, per_second: u64) -> u64 {
    (per_second as f64 * trial.duration.as_secs_f64()) as u64
}

pub fn state(api: &mut Connection) -> Result<Value> {
    Ok(api.call(&format!("STREAM.INFO.{STREAM}"), Value::Null)?["state"].take())
}

pub fn expect_messages(api: &mut Connection, count: u64) -> Result<()> {
    let state = state(api)?;
    let is_whole = state["messages"] == count && state["last_seq"] == count;
    ensure!(is_whole, "the stream should hold {count} messages, but its state is {state}");
    Ok(())
}

/// A durable pull consumer, as the official clients make it by default.
pub fn add_consumer(api: &mut Connection, name: &str) -> Result<()> {
    let config = json!({"durable_name": name, "ack_policy": "explicit"});
    let request = json!({"stream_name": STREAM, "config": config});
    api.call(&format!("CONSUMER.CREATE.{STREAM}.{name}"), request).map(drop)
}
