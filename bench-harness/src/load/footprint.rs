//! What a server costs while it has nothing to do.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Trial;
use crate::client::{Frames, InOrder};
use crate::interrupt;
use crate::metric::{Metric, Sample};

/// Lets a server finish what it does after starting, or after accepting.
pub const SETTLE: Duration = Duration::from_millis(300);

pub fn idle(trial: &Trial) -> Result<Sample> {
    let process = &trial.server.process;
    interrupt::sleep(SETTLE)?;
    let (start, before) = (Instant::now(), process.cpu_time()?);
    interrupt::sleep(trial.duration)?;
    let share = (process.cpu_time()? - before).div_duration_f64(start.elapsed());
    let memory = process.resident_bytes()?;
    // A server that has hung is cheap too.
    trial.connect()?;
    Ok(Sample::from([(Metric::Memory, memory), (Metric::IdleCpu, 100.0 * share)]))
}

pub fn idle_connections(trial: &Trial, count: usize) -> Result<Sample> {
    interrupt::sleep(SETTLE)?;
    let before = trial.server.process.resident_bytes()?;
    let connect = |index| trial.connect().with_context(|| format!("connection {index} of {count}"));
    let connections = (1..=count).map(connect).collect::<Result<Vec<_>>>()?;
    interrupt::sleep(SETTLE)?;
    let growth = trial.server.process.resident_bytes()? - before;
    trial.server.expect_counter("connections", connections.len() as u64)?;
    Ok(Sample::from([(Metric::ConnectionMemory, growth / count as f64)]))
}

/// The messages touch the ring between each pair of shards, which could otherwise cost nothing.
pub fn all_to_all(trial: &Trial, count: usize) -> Result<Sample> {
    const PAYLOAD_BYTES: usize = 128;
    let mut parties = Vec::new();
    for _ in 0..count {
        let mut connection = trial.connect()?;
        connection.subscribe(["bench 1"])?;
        parties.push((connection, InOrder::new(Frames::new("MSG bench 1", PAYLOAD_BYTES))));
    }
    let mut frames = Frames::new("PUB bench", PAYLOAD_BYTES);
    for (publisher, sequence) in (0..count).zip(0..) {
        parties[publisher].0.send(frames.one(sequence))?;
        for (connection, incoming) in &mut parties {
            connection.receive_until("message", incoming, |_, it| it.received() > sequence)?;
        }
    }
    interrupt::sleep(SETTLE)?;
    let memory = trial.server.process.resident_bytes()?;
    trial.server.expect_even_placement(count)?;
    Ok(Sample::from([(Metric::Memory, memory)]))
}
