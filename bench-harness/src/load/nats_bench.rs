//! Drives `nats bench`. The CLI has one CPU and can be the limit on the rate that it prints, so the
//! goals are set on the CPU that the server spends on its messages.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::streams::{self, PAYLOAD_BYTES as STORED_BYTES, Publishers, SUBJECT};
use super::{Trial, nanoseconds_each};
use crate::client::STREAM;
use crate::interrupt::{self, PATIENCE};
use crate::metric::{Metric, Sample};
use crate::process::Process;

/// The CLI makes no bucket but this, its default.
const BUCKET: &str = "benchbucket";
const DIRECT: Option<&str> = Some("allow_direct");

#[derive(Clone, Copy)]
pub enum Mode {
    /// `pub` of 16 B.
    Publish,
    /// `pub` to `sub`, 128 B, at the rate that the subscriber prints.
    Subscribe,
    /// `service request` to `service serve`, 128 B. A request and its reply count once.
    Service,
}

pub fn run(trial: &Trial, mode: Mode) -> Result<Sample> {
    // The CLI takes a count and not a time, so these are about a second's worth.
    let (per_second, size, sender, listener): (f64, _, &[_], Option<&[_]>) = match mode {
        Mode::Publish => (2e6, "16", &["pub"], None),
        Mode::Subscribe => (5e5, "128", &["pub"], Some(&["sub"])),
        Mode::Service => (3e3, "128", &["service", "request"], Some(&["service", "serve"])),
    };
    let messages = (per_second * trial.duration.as_secs_f64()) as u64;
    let limit = time_limit(trial);
    let start =
        |subcommand: &[&str]| start(trial, &[subcommand, &["bench"]].concat(), size, messages);

    let subscriptions = trial.server.counter("subscriptions")?;
    let mut listener = listener.map(start).transpose()?;
    if let Some(listener) = &listener {
        await_subscriptions(trial, subscriptions)?
            .with_context(|| format!("nats bench did not subscribe{}", listener.last_words()))?;
    }
    let before = trial.server.process.cpu_time()?;
    let mut output = start(sender)?.finish(limit)?;
    // A service runs until it is killed.
    if let Some(subscriber) = listener.take_if(|_| matches!(mode, Mode::Subscribe)) {
        output = subscriber.finish(limit).context("the subscriber missed messages")?;
    }
    let cpu = trial.server.process.cpu_time()? - before;

    let published = if matches!(mode, Mode::Service) { 2 * messages } else { messages };
    trial.server.expect_counter("in_msgs", published)?;
    sample(&output, cpu, messages)
}

/// The modes of `nats bench js` and `nats bench kv`, all with 128 B.
#[derive(Clone, Copy)]
pub enum StreamMode {
    PublishSync,
    PublishAsync,
    PublishAtomic,
    PublishFast,
    Consume,
    Fetch,
    Ordered,
    GetSync,
    GetBatch,
    KvPut,
    KvGet,
}

pub fn run_on_stream(trial: &Trial, mode: StreamMode) -> Result<Sample> {
    let count = |per_second| streams::a_second_of(trial, per_second);
    match mode {
        StreamMode::PublishSync => store(trial, "sync", None, count(3000)),
        StreamMode::PublishAsync => store(trial, "async", None, count(80_000)),
        StreamMode::PublishAtomic => store(trial, "atomic", Some("allow_atomic"), count(50_000)),
        StreamMode::PublishFast => store(trial, "fast", Some("allow_batched"), count(100_000)),
        StreamMode::Consume => read(trial, &["js", "consume"], None, count(80_000)),
        StreamMode::Fetch => read(trial, &["js", "fetch"], None, count(80_000)),
        StreamMode::Ordered => read(trial, &["js", "ordered"], None, count(150_000)),
        StreamMode::GetSync => read(trial, &["js", "get", "sync"], DIRECT, count(8000)),
        StreamMode::GetBatch => read(trial, &["js", "get", "batch"], DIRECT, count(100_000)),
        StreamMode::KvPut => put(trial, count(3000)),
        StreamMode::KvGet => get(trial, count(8000)),
    }
}

/// `needs` is a switch in the stream's config.
fn store(trial: &Trial, how: &str, needs: Option<&str>, messages: u64) -> Result<Sample> {
    let mut api = streams::create(trial)?;
    if let Some(switch) = needs {
        streams::reconfigure(&mut api, switch, true.into())?;
    }
    let sample = time(trial, &["js", "pub", how, SUBJECT, "--stream", STREAM], messages)?;
    streams::expect_messages(&mut api, messages)?;
    Ok(sample)
}

fn read(trial: &Trial, subcommand: &[&str], needs: Option<&str>, messages: u64) -> Result<Sample> {
    Publishers::fill(trial, SUBJECT, messages)?;
    if let Some(switch) = needs {
        streams::reconfigure(&mut trial.connect()?, switch, true.into())?;
    }
    time_reader(trial, &[subcommand, &["--stream", STREAM]].concat(), messages)
}

fn put(trial: &Trial, keys: u64) -> Result<Sample> {
    let sample = time(trial, &["kv", "put", "--bucket", BUCKET], keys)?;
    let info = trial.connect()?.call(&format!("STREAM.INFO.KV_{BUCKET}"), Value::Null)?;
    let state = &info["state"];
    ensure!(state["messages"] == keys, "the bucket should hold {keys} keys, but has {state}");
    Ok(sample)
}

fn get(trial: &Trial, keys: u64) -> Result<Sample> {
    // The CLI waits for each put, so it only makes the bucket.
    put(trial, 1)?;
    let entries = (0..=keys).map(|key| (format!("$KV.{BUCKET}.{key}"), "v".repeat(STORED_BYTES)));
    trial.connect()?.request_all(entries, "\"seq\"")?;
    time_reader(trial, &["kv", "get", "--bucket", BUCKET], keys)
}

/// The CLI prints a rate even for gets that found nothing, so the server must have sent the bytes.
fn time_reader(trial: &Trial, arguments: &[&str], messages: u64) -> Result<Sample> {
    let due = trial.server.counter("out_bytes")? + messages * STORED_BYTES as u64;
    let sample = time(trial, arguments, messages)?;
    interrupt::retry(PATIENCE, || Ok((trial.server.counter("out_bytes")? >= due).then_some(())))?
        .with_context(|| format!("the server sent too few bytes for {messages} messages"))?;
    Ok(sample)
}

fn time(trial: &Trial, arguments: &[&str], messages: u64) -> Result<Sample> {
    let before = trial.server.process.cpu_time()?;
    let size = STORED_BYTES.to_string();
    let output = start(trial, arguments, &size, messages)?.finish(time_limit(trial))?;
    sample(&output, trial.server.process.cpu_time()? - before, messages)
}

fn start(trial: &Trial, arguments: &[&str], size: &str, messages: u64) -> Result<Process> {
    Process::isolated(
        Command::new(trial.nats.context("the nats CLI is needed")?)
            .args(["--no-context", "-s", &format!("nats://{}", trial.server.address), "bench"])
            .args(arguments)
            .args(["--no-progress", "--size", size, "--msgs", &messages.to_string()]),
    )
}

fn time_limit(trial: &Trial) -> Duration {
    PATIENCE + 20 * trial.duration
}

fn sample(output: &str, cpu: Duration, messages: u64) -> Result<Sample> {
    let rate = printed_rate(output).with_context(|| format!("no rate in {output:?}"))?;
    Ok(Sample::from([(Metric::Rate, rate), (Metric::ServerCpu, nanoseconds_each(cpu, messages))]))
}

/// Waits for the server's count to rise and then hold, as a service subscribes several times.
fn await_subscriptions(trial: &Trial, before: u64) -> Result<Option<()>> {
    let mut last = before;
    interrupt::retry(PATIENCE, || {
        thread::sleep(Duration::from_millis(40));
        let count = trial.server.counter("subscriptions")?;
        let holds = count > before && count == last;
        last = count;
        Ok(holds.then_some(()))
    })
}

fn printed_rate(output: &str) -> Option<f64> {
    let (_, statistics) = output.split_once(" stats: ")?;
    statistics.split_once(" msgs/sec")?.0.replace(',', "").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_read_from_each_mode() {
        let publisher = "09:03:21 [1] Starting Core NATS publisher, publishing 20,000 messages\n\n\
            NATS Core NATS publisher stats: 3,512,017 msgs/sec ~ 54 MiB/sec ~ min: 0.1us\n";
        let subscriber = "NATS Core NATS subscriber stats: 503,430 msgs/sec ~ 62 MiB/sec\n";
        let requester = "NATS Core NATS service requester stats: 930 msgs/sec ~ 116 KiB/sec\n";
        assert_eq!(printed_rate(publisher), Some(3_512_017.0));
        assert_eq!(printed_rate(subscriber), Some(503_430.0));
        assert_eq!(printed_rate(requester), Some(930.0));
    }

    #[test]
    fn other_output_has_no_rate() {
        assert_eq!(printed_rate("nats: error: nats: no servers available for connection"), None);
        assert_eq!(printed_rate("NATS Core NATS publisher stats: many msgs/sec"), None);
    }
}
