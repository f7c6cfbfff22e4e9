//! Copies a work queue as a mirror does. The queue must give up nothing that has not been copied.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Heard, Purpose, Requests, SECOND, granted};
use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::connection::{Connection, Frame};

#[derive(Clone, Copy)]
pub enum Request {
    Publish,
    Create,
    /// A subscription, with the number of the create that it is for.
    Listen(usize),
    Look,
}

#[derive(Default)]
pub struct Copier {
    stored: BTreeSet<u64>,
    copied: BTreeSet<u64>,
    /// The number of the create whose consumer it follows.
    current: Option<usize>,
    consumer_seq: u64,
    /// Since it was last tended.
    has_heard: bool,
    pub is_done: bool,
}

impl Copier {
    pub fn publish(&mut self, requests: &mut Requests, connection: &Connection) {
        let reply = connection.inbox(requests.open(Purpose::Copy(Request::Publish)));
        connection.publish("JOBS", &reply, "", "job");
    }

    /// Asks for its consumer again, if that has been silent.
    pub fn tend(&mut self, requests: &mut Requests, connection: &Connection) {
        if std::mem::take(&mut self.has_heard) && self.current.is_some() {
            return;
        }
        let number = requests.open(Purpose::Copy(Request::Create));
        let config = json!({
            "name": "copier", "deliver_subject": format!("copy.{number}"), "direct": true,
            "sourcing": true, "flow_control": true, "idle_heartbeat": SECOND, "max_ack_pending": 4,
        });
        self.current = Some(number);
        let request = json!({"stream_name": "JOBS", "config": config});
        connection.call(number, "CONSUMER.CREATE.JOBS", &request.to_string());
    }

    pub fn drain(&mut self, requests: &mut Requests, connection: &Connection) {
        self.tend(requests, connection);
        connection.call(requests.open(Purpose::Copy(Request::Look)), "STREAM.INFO.JOBS", "");
    }

    pub fn verdict(&self) -> Outcome {
        ensure!(self.is_done, Stuck, "the queue does not empty");
        self.check_copied(u64::MAX)
    }

    pub fn hear(
        &mut self,
        request: Request,
        frame: &Frame,
        requests: &mut Requests,
        connection: &Connection,
    ) -> Heard {
        match (request, granted(frame)) {
            (Request::Publish, Some(ack)) => self.stored.extend(ack["seq"].as_u64()),
            (Request::Look, Some(info)) => self.is_done = info["state"]["messages"] == 0,
            (Request::Create, Some(info)) if self.current == Some(frame.number) => {
                ensure!(info["delivered"]["consumer_seq"] == 0, WrongAnswer, "{info}");
                self.check_copied(info["delivered"]["stream_seq"].as_u64().unwrap())?;
                (self.consumer_seq, self.has_heard) = (0, true);
                let number = requests.open(Purpose::Copy(Request::Listen(frame.number)));
                connection.subscribe(number, &format!("copy.{}", frame.number));
            }
            (Request::Listen(create), _) if self.current == Some(create) => {
                return self.follow(frame, connection);
            }
            (Request::Listen(_), _) => connection.unsubscribe(frame.number),
            _ => {}
        }
        Ok(None)
    }

    fn follow(&mut self, frame: &Frame, connection: &Connection) -> Heard {
        self.has_heard = true;
        let (expected, told) = match frame.status() {
            None => (self.consumer_seq + 1, frame.reply.split('.').nth(6)),
            Some(_) => (self.consumer_seq, frame.header("Nats-Last-Consumer")),
        };
        if told.is_some_and(|told| told != expected.to_string()) {
            self.current = None;
            connection.unsubscribe(frame.number);
            return Ok(None);
        }
        self.consumer_seq = expected;
        if frame.status().is_none() {
            let (count, seq) = frame.attempt();
            ensure!(count == 1, Redelivered, "{frame:?}");
            let is_new = self.copied.insert(seq);
            self.check_copied(seq)?;
            return Ok((!is_new).then_some("a repeated copy"));
        }
        if let Some(reply) = frame.header("Nats-Consumer-Stalled") {
            connection.publish(reply, "", "", "");
        } else if !frame.reply.is_empty() {
            let last = self.copied.last().unwrap_or(&0);
            let headers = format!("Nats-Last-Consumer: {expected}\r\nNats-Last-Stream: {last}\r\n");
            connection.publish(&frame.reply, "", &headers, "");
            return Ok(Some("an ack by flow control"));
        }
        Ok(None)
    }

    fn check_copied(&self, last: u64) -> Outcome {
        let missed = self.stored.range(..=last).find(|seq| !self.copied.contains(seq));
        ensure!(missed.is_none(), Skipped, "the copy lacks {missed:?}");
        Ok(())
    }
}
