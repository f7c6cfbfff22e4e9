//! Reads a filled stream through a durable consumer, and through a new one each time it ends.

use std::str;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{PAYLOAD_BYTES, Publishers, SUBJECT, a_second_of, add_consumer};
use crate::client::{Connection, Deliveries, Frames, Nothing, STREAM};
use crate::load::{Latencies, Load, Trial};
use crate::server::Server;

/// So that the server has work while we check deliveries, as with the clients' `consume`.
const BATCHES_IN_FLIGHT: u64 = 2;

pub struct Puller {
    connection: Connection,
    batch: u64,
    /// The messages in the stream.
    total: u64,
    pass: Pass,
}

struct Pass {
    number: u64,
    consumer: String,
    request: String,
    requested: u64,
    deliveries: Deliveries,
}

impl Pass {
    fn begin(connection: &mut Connection, number: u64, batch: u64) -> Result<Self> {
        let consumer = format!("pass{number}");
        add_consumer(connection, &consumer)?;
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{consumer}");
        let body = json!({"batch": batch, "expires": 60_000_000_000_u64}).to_string();
        let request = format!("PUB {subject} _INBOX.pulled {}\r\n{body}\r\n", body.len());
        let deliveries = Deliveries::new(SUBJECT, &consumer, Frames::new("", PAYLOAD_BYTES));
        Ok(Self { number, consumer, request, requested: 0, deliveries })
    }
}

impl Puller {
    pub fn new(trial: &Trial, batch: u64) -> Result<Self> {
        let total = a_second_of(trial, 250_000).next_multiple_of(batch);
        Publishers::fill(trial, SUBJECT, total)?;
        let mut connection = trial.connect()?;
        connection.subscribe(["_INBOX.pulled 1"])?;
        let pass = Pass::begin(&mut connection, 0, batch)?;
        Ok(Self { connection, batch, total, pass })
    }

    /// Until the time is up or the stream ends. Returns the messages had.
    fn pull(&mut self, deadline: Instant) -> Result<u64> {
        let Pass { request, requested, deliveries, .. } = &mut self.pass;
        let first = *requested;
        loop {
            let limit = self.total.min(deliveries.received + BATCHES_IN_FLIGHT * self.batch);
            while *requested + self.batch <= limit && Instant::now() < deadline {
                deliveries.acks.extend_from_slice(request.as_bytes());
                *requested += self.batch;
            }
            self.connection.send(&deliveries.acks)?;
            deliveries.acks.clear();
            if deliveries.received == *requested {
                return Ok(*requested - first);
            }
            self.connection.receive_until("delivery", deliveries, |_, it| !it.acks.is_empty())?;
        }
    }

    /// Repeats the last ack and waits for its confirmation, so that the clocks cover all of them.
    fn confirm(&mut self) -> Result<()> {
        let Pass { consumer, deliveries, .. } = &self.pass;
        if deliveries.received > 0 {
            self.connection.request(str::from_utf8(&deliveries.last_ack_subject)?, "+ACK")?;
        }
        let info =
            self.connection.call(&format!("CONSUMER.INFO.{STREAM}.{consumer}"), Value::Null)?;
        let floor = &info["ack_floor"]["stream_seq"];
        ensure!(*floor == deliveries.received, "{floor} of {} acks count", deliveries.received);
        Ok(())
    }
}

impl Load for Puller {
    fn run(&mut self, deadline: Instant, _: &mut Latencies) -> Result<u64> {
        let mut messages = 0;
        while Instant::now() < deadline {
            if self.pass.requested == self.total {
                self.pass = Pass::begin(&mut self.connection, self.pass.number + 1, self.batch)?;
            }
            messages += self.pull(deadline)?;
            self.confirm()?;
        }
        Ok(messages)
    }

    fn audit(&mut self, _: &Server) -> Result<()> {
        self.connection.settle(&mut Nothing)
    }
}
