//! The latency of core messages at a fixed rate, on a quiet server and on one with other work.

mod compaction;
mod listing;
mod probe;
mod replay;
mod schedule;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};

use self::probe::{Probe, Spell};
use super::{Trial, WARM_UP, joined, percentiles};
use crate::client::Parsed;
use crate::interrupt;
use crate::metric::{Metric, Sample};
use crate::server::Server;

/// Outlasts what follows a set-up: midge's checkpoint, and nats-server's first ping to each client.
const REST: Duration = Duration::from_secs(3);
/// A slow server may fall behind the pace, which is reported. Below this it was hardly disturbed.
const PACE_PERCENT_MIN: f64 = 10.0;

#[derive(Clone, Copy)]
pub enum Beside {
    Nothing,
    Compaction,
    Replay,
    /// Requests for `/connz`, with this many idle connections.
    Listing(usize),
}

/// Other work for the server, in steps that each wait for their answers.
trait Disturbance: Send {
    const PERIOD: Duration;
    /// The steps that get it under way, before the probe starts.
    const LEAD_IN: u32;

    fn step(&mut self, server: &Server) -> Result<()>;

    /// Notes how things stand when the probe starts.
    fn mark(&mut self, server: &Server) -> Result<()>;

    /// Checks that the server has done the work since then.
    fn confirm(&mut self, server: &Server) -> Result<()>;
}

pub fn run(trial: &Trial, beside: Beside) -> Result<Sample> {
    match beside {
        Beside::Nothing => Ok(sample(&quiet_spell(trial)?.1)),
        Beside::Compaction => disturbed(trial, compaction::Overwriter::new(trial)?),
        Beside::Replay => disturbed(trial, replay::Replayer::new(trial)?),
        Beside::Listing(count) => disturbed(trial, listing::Lister::new(trial, count)?),
    }
}

/// Twice the usual, so that p99.9 rests on ten messages and several checkpoints fall within it.
fn spell_length(trial: &Trial) -> Duration {
    2 * trial.duration
}

fn quiet_spell(trial: &Trial) -> Result<(Probe, Spell)> {
    let mut probe = Probe::new(trial)?;
    probe.run(WARM_UP)?;
    let spell = probe.run(spell_length(trial)).context("the quiet spell")?;
    Ok((probe, spell))
}

fn disturbed(trial: &Trial, disturbance: impl Disturbance) -> Result<Sample> {
    let (mut probe, quiet) = quiet_spell(trial)?;
    let (server, is_over) = (trial.server, &AtomicBool::new(false));
    let (under_way, start) = mpsc::channel();
    let (spell, pace) = thread::scope(|scope| {
        let disturber = scope.spawn(move || disturb(disturbance, server, under_way, is_over));
        let spell = start.recv().map_err(Into::into).and_then(|()| probe.run(spell_length(trial)));
        is_over.store(true, Ordering::Relaxed);
        (spell, joined(disturber))
    });
    let (pace, spell) = (pace.context("the disturbance")?, spell.context("the disturbed spell")?);

    let mut sample = sample(&spell);
    let quiet_p99 = quiet.round_trips.value_at_quantile(0.99) as f64;
    sample.insert(Metric::P99OverQuiet, sample[&Metric::P99] / quiet_p99);
    sample.extend([(Metric::QuietP99, quiet_p99), (Metric::Pace, pace)]);
    Ok(sample)
}

/// Returns the percentage of its steps that it had time for.
fn disturb<D: Disturbance>(
    mut disturbance: D,
    server: &Server,
    under_way: Sender<()>,
    is_over: &AtomicBool,
) -> Result<f64> {
    give_way().context("cannot lower its priority")?;
    let mut next = Instant::now();
    let mut step = |disturbance: &mut D| {
        interrupt::check()?;
        disturbance.step(server)?;
        // Steps that were missed are not made up for, which would be a burst.
        next = Instant::now().max(next + D::PERIOD);
        thread::sleep(next - Instant::now());
        anyhow::Ok(())
    };
    (0..D::LEAD_IN).try_for_each(|_| step(&mut disturbance))?;
    disturbance.mark(server)?;
    under_way.send(())?;
    let (start, mut steps) = (Instant::now(), 0);
    while !is_over.load(Ordering::Relaxed) {
        step(&mut disturbance)?;
        steps += 1;
    }
    let pace = 100.0 * (steps * D::PERIOD).div_duration_f64(start.elapsed());
    ensure!(pace >= PACE_PERCENT_MIN, "it kept only {pace:.1}% of its pace; is the machine busy?");
    disturbance.confirm(server)?;
    Ok(pace)
}

/// Makes the calling thread yield its CPU the moment that the probe wakes.
fn give_way() -> io::Result<()> {
    // SAFETY: The parameters are plain integers, for which zero is valid and here required. The call
    // only reads them.
    let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn sample(spell: &Spell) -> Sample {
    let mut sample = Sample::from(percentiles(&spell.round_trips));
    sample.insert(Metric::SendDelay, spell.send_delays.value_at_quantile(0.99) as f64);
    sample
}

/// Checks the ack that follows so many `stored` messages, and counts it.
fn count_ack(ack: &Parsed, stored: &mut u64) -> Result<()> {
    *stored += 1;
    let is_next = ack.payload.ends_with(format!("\"seq\":{stored}}}").as_bytes());
    ensure!(is_next, "{ack} came for message {stored}");
    Ok(())
}
