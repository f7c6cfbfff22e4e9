//! A consumer that reads a large stream from its start, and so from the disk.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Disturbance, REST, count_ack};
use crate::client::{Connection, Deliveries, Frames, STREAM};
use crate::load::Trial;
use crate::load::streams::{self, SUBJECT};
use crate::server::Server;
use crate::{interrupt, stores};

const PAYLOAD_BYTES: usize = 1024;
/// Six times midge's read cache.
const MESSAGES: u64 = 400_000;
const FILL_BATCH: usize = 4000;
/// As the official clients pull.
const BATCH: u64 = 500;

pub struct Replayer {
    connection: Connection,
    pass: u64,
    deliveries: Deliveries,
    /// Since the mark.
    delivered_bytes: u64,
    /// At the mark.
    disk_bytes: u64,
}

impl Replayer {
    pub fn new(trial: &Trial) -> Result<Self> {
        let mut connection = streams::create(trial)?;
        connection.subscribe(["_INBOX.replay 1"])?;
        let mut frames = Frames::new(&format!("PUB {SUBJECT} _INBOX.replay"), PAYLOAD_BYTES);
        let mut stored = 0;
        while stored < MESSAGES {
            connection.send(frames.numbered(FILL_BATCH, stored..))?;
            connection.take(FILL_BATCH, |ack| count_ack(ack, &mut stored))?;
        }
        streams::expect_messages(&mut connection, MESSAGES)?;
        interrupt::sleep(REST)?;
        let deliveries = begin_pass(&mut connection, trial.server, 0)?;
        Ok(Self { connection, pass: 0, deliveries, delivered_bytes: 0, disk_bytes: 0 })
    }
}

fn begin_pass(connection: &mut Connection, server: &Server, pass: u64) -> Result<Deliveries> {
    // midge reads past the page cache, and nats-server through it.
    stores::evict_blocks(server.store()?)?;
    let consumer = format!("pass{pass}");
    streams::add_consumer(connection, &consumer)?;
    Ok(Deliveries::new(SUBJECT, &consumer, Frames::new("", PAYLOAD_BYTES)))
}

impl Disturbance for Replayer {
    const PERIOD: Duration = Duration::from_millis(10);
    const LEAD_IN: u32 = 10;

    fn step(&mut self, server: &Server) -> Result<()> {
        if self.deliveries.received == MESSAGES {
            self.pass += 1;
            self.deliveries = begin_pass(&mut self.connection, server, self.pass)?;
        }
        let Self { connection, pass, deliveries, .. } = self;
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.pass{pass}");
        let body = json!({"batch": BATCH, "expires": 60_000_000_000_u64}).to_string();
        let request = format!("PUB {subject} _INBOX.replay {}\r\n{body}\r\n", body.len());
        connection.send(request.as_bytes())?;
        let due = deliveries.received + BATCH;
        connection.receive_until("delivery", deliveries, |_, it| it.received >= due)?;
        connection.send(&deliveries.acks)?;
        deliveries.acks.clear();
        self.delivered_bytes += BATCH * PAYLOAD_BYTES as u64;
        Ok(())
    }

    fn mark(&mut self, server: &Server) -> Result<()> {
        (self.delivered_bytes, self.disk_bytes) = (0, server.process.disk_bytes_read()?);
        Ok(())
    }

    fn confirm(&mut self, server: &Server) -> Result<()> {
        let read = server.process.disk_bytes_read()? - self.disk_bytes;
        let delivered = self.delivered_bytes;
        // Some of it was read ahead, before the mark.
        ensure!(
            2 * read >= delivered,
            "the replay was not cold: of {delivered} bytes delivered, {read} came from the disk"
        );
        Ok(())
    }
}
