//! A hub with many leaves: what they cost while idle, and how long they take to come back at once.

use std::time::Instant;

use anyhow::{Context, Result};

use super::footprint::SETTLE;
use super::{Trial, nanoseconds_each};
use crate::client::{Leaf, Nothing};
use crate::interrupt;
use crate::metric::{Metric, Sample};

pub fn run(trial: &Trial, count: usize, subscriptions: usize) -> Result<Sample> {
    let process = &trial.server.process;
    interrupt::sleep(SETTLE)?;
    let before = process.resident_bytes()?;
    let leaves = link(trial, count, subscriptions)?;
    interrupt::sleep(SETTLE)?;
    let growth = process.resident_bytes()? - before;

    let (start, cpu_before) = (Instant::now(), process.cpu_time()?);
    drop(leaves);
    let leaves = link(trial, count, subscriptions)?;
    let (elapsed, cpu) = (start.elapsed(), process.cpu_time()? - cpu_before);
    trial.server.expect_counter("leafnodes", leaves.len() as u64)?;
    Ok(Sample::from([
        (Metric::ConnectionMemory, growth / count as f64),
        (Metric::Reconnect, elapsed.as_nanos() as f64),
        (Metric::ReconnectCpu, nanoseconds_each(cpu, count as u64)),
    ]))
}

/// Returns when each has had a message on the last of its subjects.
fn link(trial: &Trial, count: usize, subscriptions: usize) -> Result<Vec<Leaf>> {
    let hub = trial.server.link_address()?;
    let mut leaves = (0..count).map(|_| Leaf::dial(hub)).collect::<Result<Vec<_>>>()?;
    let mut each = |step: &dyn Fn(&mut Leaf, usize) -> Result<()>| {
        let mut numbered = leaves.iter_mut().zip(0..);
        numbered.try_for_each(|(leaf, n)| step(leaf, n).with_context(|| format!("leaf {n}")))
    };
    let subject = |leaf, number| format!("site.{leaf}.device.{number}");
    each(&|leaf, _| leaf.start_compression())?;
    each(&|leaf, n| leaf.connect(&format!("site-{n}")))?;
    each(&|leaf, n| leaf.subscribe((1..=subscriptions).map(|number| subject(n, number))))?;
    each(&|leaf, _| leaf.await_line("PONG\r\n"))?;

    let mut publisher = trial.connect()?;
    let publish = |n| format!("PUB {} 2\r\nhi\r\n", subject(n, subscriptions));
    publisher.send((0..count).map(publish).collect::<String>().as_bytes())?;
    publisher.settle(&mut Nothing)?;
    each(&|leaf, n| leaf.await_line(&format!("LMSG {} 2\r\n", subject(n, subscriptions))))?;
    Ok(leaves)
}
