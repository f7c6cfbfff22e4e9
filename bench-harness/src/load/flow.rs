//! One publisher sending as fast as its messages are confirmed.

use std::io::Write;
use std::iter;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Latencies, Load, Trial};
use crate::client::{Connection, Frames, InOrder, Nothing, QueueGroup, wait_any};
use crate::interrupt::{self, PATIENCE};
use crate::server::Server;

/// The window is sent in this many writes, so the server has work while we check deliveries.
const BATCHES_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy)]
pub enum Shape {
    NoSubscriber,
    /// To this many connections. Every delivery counts as a message.
    FanOut(usize),
    /// To a queue group of this many connections.
    Queue(usize),
    /// Over 100,000 subjects in turn, to a connection with 100 `*` subscriptions and another with
    /// one `>`. A message and its two deliveries count once.
    Wildcards,
    /// To one subscriber, while the publisher holds `subscriptions` to other subjects and replaces
    /// the oldest after every `period` messages.
    Churn {
        subscriptions: u64,
        period: usize,
    },
}

pub struct Flow {
    publisher: Connection,
    frames: Frames,
    churn: Option<Churn>,
    /// Messages in one write.
    batch: usize,
    published: u64,
    subscribers: Vec<Connection>,
    audience: Audience,
    /// What one publish counts for.
    weight: u64,
    /// The server's count once we are set up. A linked server's counts include its own traffic.
    subscriptions: Option<u64>,
}

/// What confirms a message.
enum Audience {
    /// The PONG after its batch.
    Nobody,
    Each(Vec<InOrder>),
    Queue(QueueGroup),
}

impl Flow {
    pub fn new(trial: &Trial, shape: Shape, payload: usize, window_bytes: usize) -> Result<Self> {
        let subject = match shape {
            Shape::Wildcards => "bench.{group}.{item}",
            _ => "bench",
        };
        let frames = Frames::new(&format!("PUB {subject}"), payload);
        let deliveries = |sid: &str| Frames::new(&format!("MSG {subject} {sid}"), payload);
        let each = |sids: &[&str]| {
            Audience::Each(sids.iter().map(|sid| InOrder::new(deliveries(sid))).collect())
        };
        let mut batch = window_bytes / BATCHES_IN_FLIGHT / frames.length();
        let mut publisher = (trial.dial_publisher)(trial.server.address)?;
        let (mut churn, mut weight) = (None, 1);

        let only = |subscription: &str| vec![subscription.to_owned()];
        let (interests, audience) = match shape {
            Shape::NoSubscriber => (Vec::new(), Audience::Nobody),
            Shape::FanOut(count) => {
                weight = count as u64;
                (vec![only("bench 1"); count], each(&vec!["1"; count]))
            }
            Shape::Queue(count) => {
                let group = QueueGroup::new(deliveries("1"), count, batch * BATCHES_IN_FLIGHT);
                (vec![only("bench workers 1"); count], Audience::Queue(group))
            }
            Shape::Wildcards => {
                let stars = (0..100).map(|group| format!("bench.{group:02}.* 1{group:02}"));
                (vec![stars.collect(), only("bench.> 1")], each(&["1{group}", "1"]))
            }
            Shape::Churn { subscriptions, period } => {
                publisher.subscribe((0..subscriptions).map(|sid| format!("churn.{sid} {sid}")))?;
                churn = Some(Churn { subscriptions, period, output: Vec::new() });
                batch -= batch % period;
                (vec![only("bench 1")], each(&["1"]))
            }
        };
        let mut subscribers = Vec::new();
        for interest in interests {
            let mut subscriber = (trial.dial)(trial.far.unwrap_or(trial.server).address)?;
            subscriber.subscribe(interest)?;
            subscribers.push(subscriber);
        }
        let subscriptions = if let Some(far) = trial.far {
            await_interest(trial, far)?;
            None
        } else {
            trial.server.expect_even_placement(1 + subscribers.len())?;
            Some(trial.server.counter("subscriptions")?)
        };
        let published = 0;
        Ok(Self {
            publisher,
            frames,
            churn,
            batch,
            published,
            subscribers,
            audience,
            weight,
            subscriptions,
        })
    }

    /// The messages that have reached everyone they should.
    fn confirmed(&self) -> u64 {
        match &self.audience {
            Audience::Nobody => {
                self.published - self.publisher.pings_unanswered() * self.batch as u64
            }
            Audience::Each(all) => all.iter().map(InOrder::received).fold(self.published, u64::min),
            Audience::Queue(group) => group.received().min(self.published),
        }
    }

    fn has_room(&self) -> bool {
        let in_flight = (self.published - self.confirmed()) as usize;
        !self.publisher.is_backlogged() && in_flight <= (BATCHES_IN_FLIGHT - 1) * self.batch
    }

    fn publish_batch(&mut self) -> Result<()> {
        self.publisher.send(match &mut self.churn {
            Some(churn) => churn.interleave(&mut self.frames, self.published, self.batch)?,
            None => self.frames.numbered(self.batch, self.published..),
        })?;
        self.published += self.batch as u64;
        match self.audience {
            Audience::Nobody => self.publisher.ping(),
            _ => Ok(()),
        }
    }

    fn receive(&mut self) -> Result<()> {
        let ready = wait_any(iter::once(&self.publisher).chain(&self.subscribers))?;
        if ready[0] {
            self.publisher.receive(&mut Nothing).context("publisher")?;
        }
        for (index, subscriber) in self.subscribers.iter_mut().enumerate() {
            match &mut self.audience {
                Audience::Each(all) if ready[1 + index] => subscriber.receive(&mut all[index]),
                Audience::Queue(group) if ready[1 + index] => {
                    subscriber.receive(&mut group.member(index))
                }
                _ => Ok(()),
            }
            .with_context(|| format!("subscriber {index}"))?;
        }
        Ok(())
    }
}

impl Load for Flow {
    fn run(&mut self, deadline: Instant, _: &mut Latencies) -> Result<u64> {
        let first = self.published;
        let (mut confirmed, mut progressed) = (first, Instant::now());
        loop {
            let now = Instant::now();
            while now < deadline && self.has_room() {
                self.publish_batch()?;
            }
            if self.confirmed() > confirmed {
                (confirmed, progressed) = (self.confirmed(), now);
            }
            if now >= deadline && confirmed == self.published {
                break;
            }
            ensure!(
                now - progressed < PATIENCE,
                "message {confirmed} of {} was lost: it did not arrive in {PATIENCE:?}",
                self.published
            );
            self.receive()?;
        }
        Ok((self.published - first) * self.weight)
    }

    fn audit(&mut self, server: &Server) -> Result<()> {
        for connection in iter::once(&mut self.publisher).chain(&mut self.subscribers) {
            connection.settle(&mut Nothing)?;
        }
        let Some(subscriptions) = self.subscriptions else { return Ok(()) };
        server.expect_counter("in_msgs", self.published)?;
        server.expect_counter("subscriptions", subscriptions)
    }
}

/// Returns when a later subscription on `far` has had a message, so that the earlier ones will.
pub(super) fn await_interest(trial: &Trial, far: &Server) -> Result<()> {
    const PAYLOAD_BYTES: usize = 16;
    let (mut writer, mut reader) = (trial.connect()?, (trial.dial)(far.address)?);
    let mut probes = Frames::new("PUB probe", PAYLOAD_BYTES);
    let mut incoming = InOrder::new(Frames::new("MSG probe 1", PAYLOAD_BYTES));
    reader.send(b"SUB probe 1\r\nUNSUB 1 1\r\n")?;
    let crossed = interrupt::retry(PATIENCE, || {
        writer.send(probes.one(0))?;
        reader.settle(&mut incoming)?;
        Ok((incoming.received() > 0).then_some(()))
    })?;
    crossed.context("no message crossed the link")
}

/// The changes travel on the publisher's connection, since only there do they reach the server
/// evenly spread among the messages.
struct Churn {
    subscriptions: u64,
    period: usize,
    output: Vec<u8>,
}

impl Churn {
    fn interleave(&mut self, frames: &mut Frames, first: u64, count: usize) -> Result<&[u8]> {
        self.output.clear();
        for sequence in (first..first + count as u64).step_by(self.period) {
            self.output.extend_from_slice(frames.numbered(self.period, sequence..));
            let old = sequence / self.period as u64;
            let new = old + self.subscriptions;
            write!(self.output, "UNSUB {old}\r\nSUB churn.{new} {new}\r\n")?;
        }
        Ok(&self.output)
    }
}
