//! Loads that take a size, and say what each item costs the servers at each step.

pub mod accounts;
pub mod acks;
pub mod consumers;
pub mod interest;
pub mod operator;
pub mod streams;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::streams::replicated::create_and_find;
use super::{Trial, hub, mqtt, nanoseconds_each};
use crate::client::{Connection, Parsed, STREAM};
use crate::interrupt::{self, PATIENCE};
use crate::metric::Metric;
use crate::server::Server;

/// A server that uses under a twentieth of this has finished what it was left to do.
const QUIET: Duration = Duration::from_millis(100);

pub struct Cost {
    pub step: &'static str,
    pub metric: Metric,
    pub each: f64,
}

impl Cost {
    fn cpu(step: &'static str, each: f64) -> Self {
        Self { step, metric: Metric::ServerCpu, each }
    }

    fn memory(each: f64) -> Self {
        Self { step: "memory", metric: Metric::Memory, each }
    }
}

/// Each step is charged all that the servers have used since the one before.
struct Meter<'a> {
    servers: &'a [Server],
    cpu: Duration,
    memory: f64,
    costs: Vec<Cost>,
}

impl<'a> Meter<'a> {
    fn start(servers: &'a [Server]) -> Result<Self> {
        let mut meter = Self { servers, cpu: Duration::ZERO, memory: 0.0, costs: Vec::new() };
        meter.lap()?;
        meter.memory = meter.resident_bytes()?;
        Ok(meter)
    }

    fn charge(&mut self, step: &'static str, items: u64) -> Result<()> {
        let spent = self.lap()?;
        self.costs.push(Cost::cpu(step, nanoseconds_each(spent, items)));
        Ok(())
    }

    /// The growth since the start.
    fn weigh(&mut self, items: u64) -> Result<()> {
        self.costs.push(Cost::memory((self.resident_bytes()? - self.memory) / items as f64));
        Ok(())
    }

    fn lap(&mut self) -> Result<Duration> {
        let now = self.await_quiet()?;
        Ok(now.saturating_sub(std::mem::replace(&mut self.cpu, now)))
    }

    /// Work that is done after the answers, such as a sweep, counts too. Returns the CPU time.
    fn await_quiet(&self) -> Result<Duration> {
        let read = || self.servers.iter().map(|it| it.process.cpu_time()).sum::<Result<Duration>>();
        let mut now = read()?;
        let quiet = interrupt::retry(12 * PATIENCE, || {
            interrupt::sleep(QUIET)?;
            let before = std::mem::replace(&mut now, read()?);
            Ok((now - before < QUIET / 20).then_some(now))
        })?;
        quiet.context("the server does not come to rest")
    }

    fn resident_bytes(&self) -> Result<f64> {
        self.servers.iter().map(|server| server.process.resident_bytes()).sum()
    }
}

pub fn leaves(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let sample = hub::run(trial, size as usize, 20)?;
    let reconnect = Cost::cpu("reconnect", sample[&Metric::ReconnectCpu]);
    Ok(vec![Cost::memory(sample[&Metric::ConnectionMemory]), reconnect])
}

pub fn sessions(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let before = trial.server.process.resident_bytes()?;
    let sample = mqtt::reconnect(trial, size as usize)?;
    let memory = Cost::memory((sample[&Metric::Memory] - before) / size as f64);
    Ok(vec![memory, Cost::cpu("reconnect", sample[&Metric::ReconnectCpu])])
}

/// The numbers below `size`, each once, in an order that suits no cache and no queue.
fn scattered(size: u64) -> impl Iterator<Item = u64> {
    let mut stride = (size * 5 / 13).max(1);
    while (2..=size.min(stride)).any(|it| size.is_multiple_of(it) && stride.is_multiple_of(it)) {
        stride += 1;
    }
    (0..size).map(move |number| number * stride % size)
}

/// Returns a connection to the stream's leader.
fn create_stream(trial: &Trial, retention: &str) -> Result<Connection> {
    if trial.cluster.len() > 1 {
        create_and_find(trial)?;
        trial.connect()?.call(&format!("STREAM.DELETE.{STREAM}"), Value::Null)?;
    }
    let config = json!({
        "name": STREAM, "subjects": ["bench.>"], "retention": retention,
        "max_consumers": 10_000_000, "num_replicas": trial.cluster.len(),
    });
    let info = trial.connect()?.call(&format!("STREAM.CREATE.{STREAM}"), config)?;
    let leader = info["cluster"]["leader"].as_str().and_then(|name| name.get(1..)?.parse().ok());
    (trial.dial)(trial.cluster[leader.unwrap_or(0)].address)
}

/// A request to the API about the stream, or about the consumer of this number.
fn call(verb: &str, consumer: Option<u64>, request: Value) -> (String, String) {
    let consumer = consumer.map(|number| format!(".c{number}")).unwrap_or_default();
    let payload = if request.is_null() { String::new() } else { request.to_string() };
    (format!("$JS.API.{verb}.{STREAM}{consumer}"), payload)
}

/// Creates or updates a durable consumer that pulls.
fn consumer(number: u64, mut config: Value) -> (String, String) {
    config["durable_name"] = format!("c{number}").into();
    config["ack_policy"] = "explicit".into();
    call("CONSUMER.CREATE", Some(number), json!({"stream_name": STREAM, "config": config}))
}

fn store(api: &mut Connection, subjects: impl Iterator<Item = String>) -> Result<()> {
    api.request_all(subjects.map(|subject| (subject, "x".into())), "\"seq\"")
}

fn ack_subject(delivery: &Parsed) -> Result<String> {
    let last = str::from_utf8(delivery.control)?.rsplit(' ').next();
    let subject = last.filter(|it| it.starts_with("$JS.ACK."));
    Ok(subject.with_context(|| format!("{delivery} has no ack subject"))?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattering_loses_no_number() {
        for size in [1, 2, 13, 1000, 3000] {
            let mut numbers = Vec::from_iter(scattered(size));
            assert!(size < 1000 || !numbers.is_sorted());
            numbers.sort();
            assert!(numbers.into_iter().eq(0..size), "{size}");
        }
    }
}
