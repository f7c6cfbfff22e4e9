//! Streams with three replicas: how fast they take messages, and how soon after losing a server.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Publishers, SUBJECT, create};
use crate::client::{Connection, Parsed, STREAM, Verify};
use crate::interrupt::{self, PATIENCE};
use crate::load::Trial;
use crate::metric::{Metric, Sample};
use crate::server::Server;

/// Between one round of publishes to the streams that have not answered, and the next.
const PROBE_PAUSE: Duration = Duration::from_millis(20);
/// What a round may hold, so that probing is not itself the load.
const PROBES_MAX: usize = 250;
const IDLE_WINDOW: Duration = Duration::from_secs(5);
/// Several times either server's longest election timeout.
const SATURATION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    /// Its links stay open.
    Freeze,
}

/// The publisher is on the stream's leader.
pub fn store(trial: &Trial, in_flight: u64) -> Result<Sample> {
    let trial = Trial { server: &trial.cluster[create_and_find(trial)?], ..*trial };
    trial.time(Publishers::new(&trial, SUBJECT, 1, in_flight)?)
}

pub fn failover(trial: &Trial, fault: Fault) -> Result<Sample> {
    let leader = create_and_find(trial)?;
    let outage = outage(trial, leader, fault, &[SUBJECT.into()])?;
    Ok(Sample::from([(Metric::Outage, outage)]))
}

/// Idle CPU and memory are those of the server that uses most.
pub fn many(trial: &Trial, streams: usize, consumers_each: usize) -> Result<Sample> {
    create_and_find(trial)?;
    let mut api = trial.connect()?;
    let subjects = create_many(&mut api, streams, consumers_each)?;
    trial.cluster.iter().try_for_each(Server::await_health)?;
    interrupt::sleep(IDLE_WINDOW)?;
    let each = |read: &dyn Fn(&Server) -> Result<f64>| {
        trial.cluster.iter().map(read).collect::<Result<Vec<_>>>()
    };
    let cpu = || each(&|server| Ok(server.process.cpu_time()?.as_secs_f64()));
    let (start, before) = (Instant::now(), cpu()?);
    interrupt::sleep(IDLE_WINDOW)?;
    let spent = cpu()?.into_iter().zip(before).map(|(after, before)| after - before);
    let idle = 100.0 * spent.fold(0.0, f64::max) / start.elapsed().as_secs_f64();
    let memory = each(&|server| server.process.resident_bytes())?.into_iter().fold(0.0, f64::max);

    let outage = outage(trial, 0, Fault::Kill, &subjects)?;
    let start = Instant::now();
    (trial.start_again)("")?.await_health()?;
    Ok(Sample::from([
        (Metric::IdleCpu, idle),
        (Metric::Memory, memory),
        (Metric::Outage, outage),
        (Metric::Restart, start.elapsed().as_nanos() as f64),
    ]))
}

/// One stream is flooded through its leader, and the others are idle, each with a consumer.
pub fn saturated(trial: &Trial, spinners: usize) -> Result<Sample> {
    let server = &trial.cluster[create_and_find(trial)?];
    let trial = Trial { server, duration: SATURATION, ..*trial };
    let mut api = trial.connect()?;
    let mut infos = vec![format!("STREAM.INFO.{STREAM}")];
    for name in create_many(&mut api, 100, 1)? {
        infos.extend([format!("STREAM.INFO.{name}"), format!("CONSUMER.INFO.{name}.c0")]);
    }
    trial.cluster.iter().try_for_each(Server::await_health)?;
    let leaders = || -> Result<Vec<_>> {
        let mut api = trial.connect()?;
        let leader = |info: &String| {
            let group = api.call(info, Value::Null)?["cluster"].take();
            ensure!(group["leader_since"].is_string(), "{info} has no leader: {group}");
            Ok([group["leader"].clone(), group["leader_since"].clone()])
        };
        infos.iter().map(leader).collect()
    };
    let (before, is_over) = (leaders()?, AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let flood = Publishers::new(&trial, SUBJECT, 1, 500).and_then(|load| trial.time(load));
        is_over.store(true, Relaxed);
        flood
    })?;
    let changed = leaders()?.iter().zip(&before).filter(|(now, before)| now != before).count();
    Ok(Sample::from([(Metric::Elections, changed as f64)]))
}

/// Returns the streams' names, which are their subjects too.
fn create_many(api: &mut Connection, streams: usize, consumers_each: usize) -> Result<Vec<String>> {
    let names: Vec<_> = (0..streams).map(|index| format!("many{index}")).collect();
    for name in &names {
        api.call(&format!("STREAM.CREATE.{name}"), json!({"name": name, "num_replicas": 3}))?;
        for index in 0..consumers_each {
            let config = json!({"durable_name": format!("c{index}"), "ack_policy": "explicit"});
            let request = json!({"stream_name": name, "config": config});
            api.call(&format!("CONSUMER.CREATE.{name}.c{index}"), request)?;
        }
    }
    Ok(names)
}

/// Returns the place of the stream's leader, once its followers are current.
pub fn create_and_find(trial: &Trial) -> Result<usize> {
    trial.cluster.iter().try_for_each(Server::await_health)?;
    // nats-server is healthy before its leader knows the others well enough to use them.
    let mut api = interrupt::retry(6 * PATIENCE, || Ok(create(trial).ok()))?;
    let api = api.as_mut().context("the cluster makes no stream")?;
    let leader = interrupt::retry(PATIENCE, || {
        let cluster = api.call(&format!("STREAM.INFO.{STREAM}"), Value::Null)?["cluster"].take();
        let followers = cluster["replicas"].as_array().into_iter().flatten();
        let is_whole = followers.filter(|it| it["current"] == true).count() == 2;
        Ok(cluster["leader"].as_str().filter(|_| is_whole).and_then(|name| name[1..].parse().ok()))
    })?;
    leader.context("the stream has no leader with two current followers")
}

/// The nanoseconds from the fault until every subject has had a later publish acknowledged.
fn outage(trial: &Trial, victim: usize, fault: Fault, subjects: &[String]) -> Result<f64> {
    let survivor = &trial.cluster[(victim + 1) % trial.cluster.len()];
    let mut client = Connection::with_credentials(survivor.address, &[("no_responders", "false")])?;
    client.subscribe(["_INBOX.* 1"])?;
    probe(&mut client, "0", subjects)?;
    // So that the groups are at rest, as most are when a server fails.
    interrupt::sleep(Duration::from_secs(1))?;
    let start = Instant::now();
    match fault {
        Fault::Kill => trial.cluster[victim].process.kill()?,
        Fault::Freeze => trial.cluster[victim].process.freeze()?,
    }
    probe(&mut client, "1", subjects)?;
    Ok(start.elapsed().as_nanos() as f64)
}

fn probe(client: &mut Connection, round: &str, subjects: &[String]) -> Result<()> {
    let prefix = format!("MSG _INBOX.{round}-");
    let (start, mut silent) =
        (Instant::now(), Silent { prefix, places: (0..subjects.len()).collect() });
    let mut next = 0;
    while !silent.places.is_empty() {
        let count = silent.places.len();
        ensure!(start.elapsed() < 12 * PATIENCE, "{count} streams acknowledge nothing");
        let mut frames = String::new();
        for &at in silent.places.range(next..).chain(silent.places.range(..next)).take(PROBES_MAX) {
            write!(frames, "PUB {} _INBOX.{round}-{at} 1\r\nx\r\n", subjects[at])?;
            next = at + 1;
        }
        client.send(frames.as_bytes())?;
        interrupt::sleep(PROBE_PAUSE)?;
        client.receive(&mut silent)?;
    }
    Ok(())
}

/// The subjects that have had no acknowledgement in this round.
struct Silent {
    prefix: String,
    places: BTreeSet<usize>,
}

impl Verify for Silent {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let Some(answer) = Parsed::first_of(input)? else { return Ok(0) };
        let place = str::from_utf8(answer.control)?.strip_prefix(&self.prefix);
        if let Some(place) = place.and_then(|rest| rest.strip_suffix(" 1"))
            && serde_json::from_slice::<Value>(answer.payload)?["error"].is_null()
        {
            self.places.remove(&place.parse()?);
        }
        Ok(answer.length)
    }
}
