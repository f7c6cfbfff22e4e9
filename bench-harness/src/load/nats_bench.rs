//! Drives `nats bench`. The CLI has one CPU and can be the limit on the rate that it prints, so the
//! goals are set on the CPU that the server spends on its messages.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::streams::{self, Publishers, SUBJECT};
use super::{Trial, nanoseconds_each};
use crate::client::STREAM;
use crate::interrupt::{self, PATIENCE};
use crate::metric::{Metric, Sample};
use crate::process::Process;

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

pub fn store(trial: &Trial) -> Result<Sample> {
    let (mut api, messages) = (streams::create(trial)?, streams::a_second_of(trial, 80_000));
    let sample = on_stream(trial, &["js", "pub", "async", SUBJECT], messages)?;
    streams::expect_messages(&mut api, messages)?;
    Ok(sample)
}

/// The CLI ends only once it has had every message.
pub fn consume(trial: &Trial) -> Result<Sample> {
    let messages = streams::a_second_of(trial, 80_000);
    Publishers::fill(trial, SUBJECT, messages)?;
    on_stream(trial, &["js", "consume"], messages)
}

fn on_stream(trial: &Trial, subcommand: &[&str], messages: u64) -> Result<Sample> {
    let before = trial.server.process.cpu_time()?;
    let arguments = [subcommand, &["--stream", STREAM]].concat();
    let output = start(trial, &arguments, "128", messages)?.finish(time_limit(trial))?;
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
