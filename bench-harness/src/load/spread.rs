//! Enough publishers and subscribers to give every shard work, each with a thread of its own.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::flow::await_interest;
use super::{Latencies, Load, Trial, joined};
use crate::client::{Connection, Frames, Interleaved, Nothing};
use crate::server::Server;

const PAYLOAD_BYTES: usize = 128;
const BATCHES_IN_FLIGHT: u64 = 4;
/// For each publisher, as in a flow.
const WINDOW_BYTES: usize = 1 << 20;
/// For all of a subscriber's publishers. Far more, and a server would take it for a slow consumer.
const SUBSCRIBER_WINDOW_BYTES: usize = 8 << 20;

/// midge deals connections out to its shards in turn, so their order decides which share one.
#[derive(Clone, Copy)]
pub enum Layout {
    /// A pair for each shard, both on it.
    PairsTogether,
    /// A pair for each shard, with the subscriber on the next.
    PairsApart,
    /// Two publishers for each shard, and one subscriber.
    FanIn,
}

pub struct Spread {
    groups: Vec<Group>,
    /// The subscribers are on a second server.
    is_linked: bool,
}

/// A subscriber and its publishers.
struct Group {
    subscriber: Connection,
    incoming: Interleaved,
    publishers: Vec<Publisher>,
    /// Messages in one write.
    batch: u64,
}

struct Publisher {
    connection: Connection,
    frames: Frames,
    published: u64,
}

impl Spread {
    pub fn new(trial: &Trial, layout: Layout, shards: usize) -> Result<Self> {
        let (groups, each) = match layout {
            Layout::PairsTogether | Layout::PairsApart => (shards, 1),
            Layout::FanIn => (1, 2 * shards),
        };
        let connect = |server: &Server, count| {
            (0..count).map(|_| (trial.dial)(server.address)).collect::<Result<Vec<_>>>()
        };
        let publishers = connect(trial.server, groups * each)?;
        let mut subscribers = connect(trial.far.unwrap_or(trial.server), groups)?;
        let near_subscribers = if trial.far.is_some() { 0 } else { groups };
        trial.server.expect_even_placement(publishers.len() + near_subscribers)?;
        if matches!(layout, Layout::PairsApart) {
            subscribers.rotate_left(1);
        }
        let mut publishers = publishers.into_iter();
        let group = |(index, mut subscriber): (usize, Connection)| {
            let prefix = format!("bench.{index:03}.");
            subscriber.subscribe([format!("{prefix}* 1")])?;
            let publisher = |(source, connection)| {
                let control = format!("PUB {}", Interleaved::subject(&prefix, source));
                Publisher { connection, frames: Frames::new(&control, PAYLOAD_BYTES), published: 0 }
            };
            let publishers: Vec<_> = (0..each).zip(&mut publishers).map(publisher).collect();
            let window = WINDOW_BYTES.min(SUBSCRIBER_WINDOW_BYTES / each);
            let batch = (window / publishers[0].frames.length()) as u64 / BATCHES_IN_FLIGHT;
            let incoming = Interleaved::new(&prefix, each, PAYLOAD_BYTES);
            Ok(Group { subscriber, incoming, publishers, batch })
        };
        let groups = subscribers.into_iter().enumerate().map(group).collect::<Result<_>>()?;
        trial.far.map(|far| await_interest(trial, far)).transpose()?;
        Ok(Self { groups, is_linked: trial.far.is_some() })
    }

    fn published(&self) -> u64 {
        self.groups.iter().flat_map(|group| &group.publishers).map(|it| it.published).sum()
    }
}

impl Load for Spread {
    fn run(&mut self, deadline: Instant, _: &mut Latencies) -> Result<u64> {
        let first = self.published();
        thread::scope(|scope| {
            let (mut writers, mut readers) = (Vec::new(), Vec::new());
            for Group { subscriber, incoming, publishers, batch } in &mut self.groups {
                let (batch, mut orders) = (*batch, Vec::new());
                for publisher in publishers {
                    let (sender, receiver) = mpsc::channel();
                    orders.push((sender, publisher.published));
                    writers.push(scope.spawn(move || publisher.obey(receiver, batch)));
                }
                readers
                    .push(scope.spawn(move || read(subscriber, incoming, orders, batch, deadline)));
            }
            // A publisher's failure also starves its subscriber, so it comes first.
            writers.into_iter().try_for_each(joined).context("a publisher")?;
            readers.into_iter().try_for_each(joined).context("a subscriber")
        })?;
        Ok(self.published() - first)
    }

    fn audit(&mut self, server: &Server) -> Result<()> {
        for Group { subscriber, publishers, .. } in &mut self.groups {
            publishers.iter_mut().try_for_each(|it| it.connection.settle(&mut Nothing))?;
            subscriber.settle(&mut Nothing)?;
        }
        // A linked server counts its peer's own messages too.
        if self.is_linked { Ok(()) } else { server.expect_counter("in_msgs", self.published()) }
    }
}

impl Publisher {
    /// Sends a batch for each order.
    fn obey(&mut self, orders: Receiver<()>, batch: u64) -> Result<()> {
        for () in orders {
            self.connection.send(self.frames.numbered(batch as usize, self.published..))?;
            self.published += batch;
            self.connection.receive_until("room", &mut Nothing, |it, _| !it.is_backlogged())?;
        }
        Ok(())
    }
}

/// Orders batches as others arrive. With each publisher's channel is the count that it was told to reach.
fn read(
    subscriber: &mut Connection,
    incoming: &mut Interleaved,
    mut orders: Vec<(Sender<()>, u64)>,
    batch: u64,
    deadline: Instant,
) -> Result<()> {
    loop {
        let (is_open, mut in_flight) = (Instant::now() < deadline, 0);
        for ((publisher, ordered), received) in orders.iter_mut().zip(incoming.received()) {
            ensure!(received <= *ordered, "message {ordered} was never published");
            while is_open && *ordered - received <= (BATCHES_IN_FLIGHT - 1) * batch {
                publisher.send(())?;
                *ordered += batch;
            }
            in_flight += *ordered - received;
        }
        if in_flight == 0 {
            return Ok(());
        }
        let before: u64 = incoming.received().sum();
        subscriber
            .receive_until("message", incoming, |_, it| it.received().sum::<u64>() > before)?;
    }
}
