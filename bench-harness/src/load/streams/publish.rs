//! Publishers that send a message for each one that the stream acknowledges.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{PAYLOAD_BYTES, create, expect_messages};
use crate::client::{Acks, Connection, Frames, Nothing, Sequences, wait_any};
use crate::interrupt::PATIENCE;
use crate::load::round_trip::Party;
use crate::load::{Latencies, Load, Trial};
use crate::server::Server;

pub struct Publishers {
    api: Connection,
    publishers: Vec<Publisher>,
    /// For each publisher.
    in_flight: u64,
    sequences: Sequences,
    /// Where to stop, whatever the time.
    total: u64,
    /// Sends core messages to itself, one at a time, and gives the latencies.
    probe: Option<Party>,
}

struct Publisher {
    connection: Connection,
    frames: Frames,
    published: u64,
    acks: Acks,
}

impl Publishers {
    /// Makes the stream too. `subject` is as for [`Frames`].
    pub fn new(trial: &Trial, subject: &str, connections: usize, in_flight: u64) -> Result<Self> {
        let api = create(trial)?;
        let publisher = |index| {
            let (mut connection, inbox) = (trial.connect()?, format!("_INBOX.bench{index}."));
            connection.subscribe([format!("{inbox}* 1")])?;
            let control = format!("PUB {subject} {inbox}{{item}}{{group}}");
            let frames = Frames::new(&control, PAYLOAD_BYTES);
            Ok(Publisher { connection, frames, published: 0, acks: Acks::new(&inbox) })
        };
        let publishers = (0..connections).map(publisher).collect::<Result<_>>()?;
        let sequences = Sequences::default();
        Ok(Self { api, publishers, in_flight, sequences, total: u64::MAX, probe: None })
    }

    pub fn with_probe(self, trial: &Trial) -> Result<Self> {
        let probe = Party::new(trial, "probe 1", ["PUB probe", "MSG probe 1"], PAYLOAD_BYTES)?;
        Ok(Self { probe: Some(probe), ..self })
    }

    /// Makes the stream, and stores frames 0 to `total` in it.
    pub fn fill(trial: &Trial, subject: &str, total: u64) -> Result<()> {
        let mut filler = Self { total, ..Self::new(trial, subject, 1, 2000)? };
        filler.run(Instant::now() + Duration::from_secs(600), &mut Latencies::new(1)?)?;
        filler.audit(trial.server)?;
        expect_messages(&mut filler.api, total)
    }

    fn top_up(&mut self, index: usize) -> Result<()> {
        let Publisher { connection, frames, published, acks } = &mut self.publishers[index];
        let room = self.in_flight - (*published - acks.received);
        let count = room.min(self.total - self.sequences.published);
        if count > 0 {
            connection.send(frames.numbered(count as usize, *published..))?;
            *published += count;
            self.sequences.published += count;
        }
        Ok(())
    }
}

impl Load for Publishers {
    fn run(&mut self, deadline: Instant, latencies: &mut Latencies) -> Result<u64> {
        let first = self.sequences.published;
        (0..self.publishers.len()).try_for_each(|index| self.top_up(index))?;
        let (mut progressed, mut probed) = (Instant::now(), None);
        while self.sequences.acknowledged < self.sequences.published || probed.is_some() {
            if let Some(probe) = self.probe.as_mut().filter(|_| probed.is_none()) {
                probed = Some(Instant::now());
                probe.publish()?;
            }
            let publishers = self.publishers.iter().map(|it| &it.connection);
            let ready = wait_any(publishers.chain(self.probe.iter().map(|it| &it.connection)))?;
            if let Some(probe) = self.probe.as_mut().filter(|_| ready[self.publishers.len()]) {
                probe.connection.receive(&mut probe.incoming).context("the probe")?;
                if let Some(since) =
                    probed.take_if(|_| probe.incoming.received() == probe.published)
                {
                    latencies.record(since.elapsed().as_nanos() as u64)?;
                }
            }
            let (now, before) = (Instant::now(), self.sequences.acknowledged);
            for index in (0..self.publishers.len()).filter(|&index| ready[index]) {
                let Publisher { connection, acks, .. } = &mut self.publishers[index];
                let received = connection.receive(&mut acks.among(&mut self.sequences));
                received.with_context(|| format!("publisher {index}"))?;
                if now < deadline {
                    self.top_up(index)?;
                }
            }
            if self.sequences.acknowledged > before {
                progressed = now;
            }
            ensure!(now - progressed < PATIENCE, "no ack arrived in {PATIENCE:?}");
        }
        Ok(self.sequences.published - first)
    }

    fn audit(&mut self, _: &Server) -> Result<()> {
        for publisher in &mut self.publishers {
            publisher.connection.settle(&mut Nothing)?;
        }
        expect_messages(&mut self.api, self.sequences.published)
    }
}
