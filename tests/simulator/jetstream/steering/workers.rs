//! Two workers of a consumer that pins one of them.
//!
//! A pin goes to one pull, and after that only to those that name it. Messages that are ignored or
//! put off must come again in time, whatever the servers' clocks have done.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;

use super::{Heard, Purpose, Requests, SECOND, granted};
use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::connection::{Connection, Frame};

#[derive(Clone, Copy)]
pub enum Request {
    Publish,
    /// With the worker, and the pull that got the pin which it names.
    Pull(usize, Option<usize>),
    Unpin,
    Look,
}

#[derive(Default)]
pub struct Workers {
    pins: [Option<String>; 2],
    /// The pull that first had each pin.
    origins: BTreeMap<String, usize>,
    stored: BTreeSet<u64>,
    acknowledged: BTreeSet<u64>,
    is_draining: bool,
    pub is_done: bool,
}

impl Workers {
    pub fn publish(&mut self, requests: &mut Requests, connection: &Connection) {
        let reply = connection.inbox(requests.open(Purpose::Work(Request::Publish)));
        connection.publish("TASKS", &reply, "", "work");
    }

    pub fn pull(&mut self, worker: usize, requests: &mut Requests, connection: &Connection) {
        let id = self.pins[worker].as_deref();
        let number =
            requests.open(Purpose::Work(Request::Pull(worker, id.map(|id| self.origins[id]))));
        let request =
            json!({"group": "g", "id": id.unwrap_or(""), "batch": 20, "expires": SECOND / 4});
        connection.pull(number, "TASKS", "pinned", &request);
    }

    pub fn unpin(&mut self, requests: &mut Requests, connection: &Connection) {
        let number = requests.open(Purpose::Work(Request::Unpin));
        connection.call(number, "CONSUMER.UNPIN.TASKS.pinned", r#"{"group":"g"}"#);
    }

    pub fn drain(&mut self, requests: &mut Requests, connection: &Connection) {
        self.is_draining = true;
        (0..2).for_each(|worker| self.pull(worker, requests, connection));
        connection.call(
            requests.open(Purpose::Work(Request::Look)),
            "CONSUMER.INFO.TASKS.pinned",
            "",
        );
    }

    pub fn verdict(&self) -> Outcome {
        let missed: Vec<_> = self.stored.difference(&self.acknowledged).collect();
        ensure!(self.is_done, Stuck, "the workers still wait, and have yet to do {missed:?}");
        Ok(())
    }

    pub fn hear(
        &mut self,
        request: Request,
        frame: &Frame,
        connection: &Connection,
        random: &mut Rng,
    ) -> Heard {
        match (request, frame.status(), granted(frame)) {
            (Request::Publish, _, Some(ack)) => self.stored.extend(ack["seq"].as_u64()),
            (Request::Look, _, Some(info)) => {
                self.is_done = info["num_pending"] == 0
                    && info["num_ack_pending"] == 0
                    && self.stored.is_subset(&self.acknowledged);
            }
            (Request::Pull(worker, _), Some("423"), _) => {
                self.pins[worker] = None;
                return Ok(Some("a lost pin"));
            }
            (Request::Pull(worker, named), None, _) => {
                let pin = frame.header("Nats-Pin-Id").unwrap_or_default();
                let origin = *self.origins.entry(pin.into()).or_insert(frame.number);
                let is_its_own = !pin.is_empty() && origin == named.unwrap_or(frame.number);
                ensure!(is_its_own, WrongAnswer, "the pin is not this pull's: {frame:?}");
                self.pins[worker] = Some(pin.into());

                let (count, seq) = frame.attempt();
                match random.u8(..4) {
                    0 if !self.is_draining => {}
                    1 if !self.is_draining => connection.publish(&frame.reply, "", "", "-NAK 2s"),
                    _ => {
                        connection.publish(&frame.reply, "", "", "");
                        self.acknowledged.insert(seq);
                    }
                }
                return Ok((count > 1).then_some("a redelivery"));
            }
            _ => {}
        }
        Ok(None)
    }
}
