//! Mirrors and sources, through crashes: each message of an origin is copied once, and in order.
//!
//! The clients here serve the cluster's runs too.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use midge_storage::disk::{Operation, Simulated};
use serde_json::{Value, json};

use super::connection::{Connection, Frame};
use super::server::Server;
use super::store::Setup;
use super::{Fault, Outcome, Violation};
use crate::simulator::network::Clock;
use crate::simulator::seeds;

const ORIGINS: [&str; 2] = ["LOG", "QUEUE"];
pub const STREAMS: [&str; 5] = ["LOG", "QUEUE", "MIRROR", "MERGED", "LAST"];

/// Makes calls, each a verb and a request, and gives their answers. Null stands for none.
pub trait Asker {
    fn ask(&mut self, calls: &[(String, Value)]) -> Outcome<Vec<Value>>;
    fn pass(&mut self, time: Duration) -> Outcome;
}

#[derive(Default)]
pub struct Copies {
    /// Each message is its number. The even ones go to the first origin.
    sent: usize,
    acknowledged: BTreeSet<usize>,
}

/// `LAST` soon holds no message that tells how far it has got in one of its sources.
pub fn config(name: &str, replicas: usize) -> Value {
    let mut config = match name {
        "LOG" => json!({}),
        "QUEUE" => json!({"retention": "workqueue"}),
        "MIRROR" => json!({"mirror": {"name": "LOG"}}),
        "MERGED" => json!({"sources": [{"name": "LOG"}, {"name": "QUEUE"}]}),
        _ => json!({
            "sources": [{"name": "LOG"}, {"name": "MIRROR"}], "max_msgs": 1,
            "persist_mode": if replicas == 1 { "async" } else { "default" },
        }),
    };
    (config["name"], config["num_replicas"]) = (name.into(), replicas.into());
    config
}

impl Copies {
    pub fn create(replicas: usize, asker: &mut impl Asker) -> Outcome<Self> {
        for name in STREAMS {
            let answers =
                asker.ask(&[(format!("STREAM.CREATE.{name}"), config(name, replicas))])?;
            ensure!(answers[0]["did_create"] == true, WrongAnswer, "{answers:?}");
        }
        Ok(Self::default())
    }

    pub fn publish(&mut self, connection: &Connection) {
        let number = self.sent;
        connection.publish(ORIGINS[number % 2], &connection.inbox(number), "", &number.to_string());
        self.sent += 1;
    }

    pub fn hear(&mut self, frames: &mut Vec<Frame>) {
        let acks = frames.drain(..).filter(|frame| frame.json()["seq"].as_u64() > Some(0));
        self.acknowledged.extend(acks.map(|frame| frame.number));
    }

    /// With no faults about, and nobody publishing, the copies must be whole within `seconds`.
    pub fn check(&self, seconds: usize, asker: &mut impl Asker) -> Outcome {
        let calls = STREAMS.map(|name| (format!("STREAM.INFO.{name}"), Value::Null));
        let mut infos = Vec::new();
        for _ in 0..seconds {
            asker.pass(Duration::from_secs(1))?;
            infos = asker.ask(&calls)?;
            let last = |at: usize| infos[at]["state"]["last_seq"].as_u64();
            let [Some(log), Some(queue), Some(mirror), Some(merged), Some(few)] =
                [0, 1, 2, 3, 4].map(last)
            else {
                continue;
            };
            let is_over = mirror > log || merged > log + queue || few > 2 * log;
            ensure!(!is_over, Redelivered, "{infos:?}");
            let is_whole = [mirror, merged, few] == [log, log + queue, 2 * log];
            if is_whole && infos[1]["state"]["messages"] == 0 {
                return self.compare(log, queue, asker);
            }
        }
        Err(Violation(Fault::Skipped, format!("the copies do not catch up: {infos:?}")))
    }

    fn compare(&self, log: u64, queue: u64, asker: &mut impl Asker) -> Outcome {
        let mut read = |name: &str, last: u64| -> Outcome<Vec<Value>> {
            let get = |seq| (format!("STREAM.MSG.GET.{name}"), json!({"seq": seq}));
            let answers = asker.ask(&Vec::from_iter((1..=last).map(get)))?;
            ensure!(answers.iter().all(|it| it["message"].is_object()), Lost, "{answers:?}");
            Ok(answers.into_iter().map(|mut answer| answer["message"].take()).collect())
        };
        let (originals, mirrored) = (read("LOG", log)?, read("MIRROR", log)?);
        ensure!(originals == mirrored, Diverged, "{mirrored:?} mirrors {originals:?}");
        let merged = read("MERGED", log + queue)?;
        for (origin, last) in ORIGINS.into_iter().zip([log, queue]) {
            let copies = merged.iter().filter(|message| message["subject"] == origin);
            let found = Vec::from_iter(copies.map(|message| decoded(&message["hdrs"])));
            let header =
                |seq| format!("NATS/1.0\r\nNats-Stream-Source: {origin} {seq} > > {origin}");
            let is_next = |(found, seq): (&String, u64)| found.trim_end() == header(seq);
            let is_exact = found.len() as u64 == last && found.iter().zip(1..).all(is_next);
            ensure!(is_exact, Skipped, "{origin} has {last} messages, and its copy {found:?}");
        }
        let numbers = merged.iter().filter_map(|message| decoded(&message["data"]).parse().ok());
        let lost = &self.acknowledged - &numbers.collect();
        ensure!(lost.is_empty(), Lost, "{lost:?} were acknowledged");
        Ok(())
    }

    pub fn acknowledged(&self) -> usize {
        self.acknowledged.len()
    }
}

pub fn decoded(field: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap()).unwrap()
}

pub fn send_calls(calls: &[(String, Value)], connection: &Connection) {
    for (number, (verb, request)) in calls.iter().enumerate() {
        let request = if request.is_null() { String::new() } else { request.to_string() };
        connection.call(number, verb, &request);
    }
}

pub fn take_answers(count: usize, connection: &mut Connection) -> Vec<Value> {
    let mut answers = vec![Value::Null; count];
    connection.frames.drain(..).for_each(|frame| answers[frame.number] = frame.json());
    answers
}

/// Its first connection publishes, and its second calls.
impl Asker for Server {
    fn ask(&mut self, calls: &[(String, Value)]) -> Outcome<Vec<Value>> {
        send_calls(calls, &self.connections[1]);
        self.rest()?;
        Ok(take_answers(calls.len(), &mut self.connections[1]))
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        let end = self.clock.tick() + time;
        while self.clock.tick() < end {
            self.rest()?;
            self.clock.skip_to(self.shards.deadline().min(end));
        }
        self.rest()
    }
}

fn start(disk: Simulated, earlier: Option<&Server>, random: &mut Rng) -> Outcome<Server> {
    let clock = Clock::default();
    earlier.into_iter().for_each(|server| clock.skip_to(server.clock.tick()));
    disk.set_capacity(None);
    let setup = Setup::random(None, random);
    let mut server = Server::start(disk, setup, clock, random.fork(), |_| Ok(()))?;
    (0..2).for_each(|_| server.connect(usize::MAX));
    Ok(server)
}

/// Returns how many power cuts it has tried, each on a copy of the disk.
fn run(seed: u64) -> Outcome<usize> {
    let (mut random, mut cuts) = (Rng::with_seed(seed), 0);
    let mut server = start(Simulated::new(random.u64(..)), None, &mut random)?;
    let mut copies = Copies::create(1, &mut server)?;
    for life in 0..3 {
        let rate = if seed % 2 == 1 && life < 2 { 0.05 } else { 0.0 };
        for operation in [Operation::Write, Operation::Flush] {
            server.store.disk.set_failure_rate(operation, rate);
        }
        for _ in 0..600 {
            server.read();
            copies.hear(&mut server.connections[0].frames);
            match random.u8(..100) {
                0..4 => copies.publish(&server.connections[0]),
                4..8 => {
                    let pause = Duration::from_millis(random.u64(..200));
                    server.clock.skip_to(server.clock.tick() + pause);
                }
                8..30 => server.lull()?,
                30..60 if !server.store.disk.is_idle() => {
                    if random.u8(..40) == 0 {
                        cuts += 1;
                        let disk = server.store.disk.crash();
                        copies.check(10, &mut start(disk, Some(&server), &mut random)?)?;
                    }
                    server.store.step(&server.shards);
                }
                _ => server.shards.move_one(&mut random),
            }
        }
        if rate > 0.0 && random.bool() {
            for operation in [Operation::Write, Operation::Flush] {
                server.store.disk.set_failure_rate(operation, 0.0);
            }
            copies.check(15, &mut server)?;
        }
        let disk = if random.bool() { server.store.disk.crash() } else { server.store.disk.kill() };
        server = start(disk, Some(&server), &mut random)?;
    }
    ensure!(copies.acknowledged() > 0, Stuck, "no publish was acknowledged");
    copies.check(10, &mut server).map(|()| cuts)
}

#[test]
fn each_message_is_copied_once_over_power_cuts_and_failed_writes() {
    let pass = |seed| run(seed).unwrap_or_else(|it| panic!("MIDGE_SEED={seed}: {it:?}"));
    assert!(seeds(4).map(pass).sum::<usize>() > 0, "the power was never cut");
}
