//! Clients that pause and reset consumers, work under a pin, and copy a work queue as a mirror does.
//!
//! They run through power cuts here, and through the storms of whole clusters.

mod copier;
mod crashes;
mod orders;
mod workers;

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::Outcome;
use super::connection::{Connection, Frame};
use copier::Copier;
use orders::{Kind, Orders};
use workers::Workers;

const SECOND: u64 = 1_000_000_000;

pub struct Steering {
    /// The calls that have yet to make the streams and consumers, last first.
    setup: Vec<(String, Value)>,
    requests: Requests,
    orders: Orders,
    workers: Workers,
    copier: Copier,
    pub sights: BTreeSet<&'static str>,
}

/// What each request and subscription is for, by number.
#[derive(Default)]
struct Requests(Vec<Purpose>);

#[derive(Clone, Copy)]
enum Purpose {
    /// With the number of calls that were left.
    Setup(usize),
    Order(orders::Request),
    Work(workers::Request),
    Copy(copier::Request),
}

impl Requests {
    fn open(&mut self, purpose: Purpose) -> usize {
        self.0.push(purpose);
        self.0.len() - 1
    }
}

/// `None` for a refusal, or a status.
fn granted(frame: &Frame) -> Option<Value> {
    Some(frame.json()).filter(|answer| answer.is_object() && answer["error"].is_null())
}

impl Steering {
    pub fn new(replicas: usize) -> Self {
        let stream = |name, retention| {
            let config = json!({"name": name, "retention": retention, "num_replicas": replicas});
            (format!("STREAM.CREATE.{name}"), config)
        };
        let consumer = |name: &str, mut config: Value| {
            (config["durable_name"], config["ack_policy"]) = (name.into(), "explicit".into());
            (
                format!("CONSUMER.CREATE.TASKS.{name}"),
                json!({"stream_name": "TASKS", "config": config}),
            )
        };
        let pinned = json!({
            "priority_policy": "pinned_client", "priority_groups": ["g"],
            "priority_timeout": SECOND, "ack_wait": SECOND,
        });
        let setup = vec![
            consumer("pinned", pinned),
            consumer("paused", json!({"pause_until": orders::pause(0)})),
            consumer("reset", json!({})),
            stream("TASKS", "limits"),
            stream("JOBS", "workqueue"),
        ];
        let (requests, orders, workers, copier, sights) = Default::default();
        Self { setup, requests, orders, workers, copier, sights }
    }

    pub fn is_set_up(&self) -> bool {
        self.setup.is_empty()
    }

    pub fn set_up(&mut self, connection: &Connection) {
        if let Some((verb, request)) = self.setup.last() {
            let number = self.requests.open(Purpose::Setup(self.setup.len()));
            connection.call(number, verb, &request.to_string());
        }
    }

    pub fn act(&mut self, connection: &Connection, random: &mut Rng) {
        let (requests, kind) = (&mut self.requests, [Kind::Pause, Kind::Reset][random.usize(..2)]);
        match random.u8(..20) {
            0..2 => self.orders.give(kind, requests, connection),
            2..5 => self.orders.look(kind, requests, connection),
            5..8 => self.workers.publish(requests, connection),
            8..12 => self.workers.pull(random.usize(..2), requests, connection),
            12 => self.workers.unpin(requests, connection),
            13..18 => (0..random.u8(1..6)).for_each(|_| self.copier.publish(requests, connection)),
            _ => self.copier.tend(requests, connection),
        }
    }

    /// Once the faults are over, this is called every second or so until all [`Steering::is_done`].
    pub fn drain(&mut self, connection: &Connection) {
        let requests = &mut self.requests;
        self.orders.drain(requests, connection);
        self.workers.drain(requests, connection);
        self.copier.drain(requests, connection);
    }

    pub fn is_done(&self) -> bool {
        self.orders.is_done() && self.workers.is_done && self.copier.is_done
    }

    /// Says what is not done.
    pub fn verdict(&self) -> Outcome {
        ensure!(self.orders.is_done(), Stuck, "the paused or the reset consumer gives no info");
        self.workers.verdict()?;
        self.copier.verdict()
    }

    pub fn hear(&mut self, connection: &mut Connection, random: &mut Rng) -> Outcome {
        for frame in std::mem::take(&mut connection.frames) {
            let sight = match self.requests.0[frame.number] {
                Purpose::Setup(left) => {
                    if left == self.setup.len() && granted(&frame).is_some() {
                        self.setup.pop();
                        self.set_up(connection);
                    }
                    None
                }
                Purpose::Order(request) => self.orders.hear(request, &frame)?,
                Purpose::Work(request) => self.workers.hear(request, &frame, connection, random)?,
                Purpose::Copy(request) => {
                    self.copier.hear(request, &frame, &mut self.requests, connection)?
                }
            };
            self.sights.extend(sight);
        }
        Ok(())
    }
}

/// Something worth having happened, or the violation.
type Heard = Outcome<Option<&'static str>>;

/// All that a few runs must come across.
pub fn expected_sights() -> BTreeSet<&'static str> {
    [
        "a pause",
        "a reset",
        "a lost pin",
        "a redelivery",
        "an ack by flow control",
        "a repeated copy",
    ]
    .into()
}
