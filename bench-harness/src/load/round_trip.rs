//! Loads with one message in flight on a connection, where wake-ups and system calls are the cost.
//!
//! The load sleeps while it waits, as a real client does, so its own wake-ups are in the latencies.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::fd::OwnedFd;

use super::{Latencies, Load, Trial};
use crate::client::{Connection, Frames, InOrder, Nothing};
use crate::interrupt::{self, PATIENCE};
use crate::server::Server;

/// A connection with one subscription, that publishes and receives numbered messages.
pub struct Party {
    pub connection: Connection,
    outgoing: Frames,
    pub incoming: InOrder,
    pub published: u64,
}

impl Party {
    pub fn new(
        trial: &Trial,
        subscription: &str,
        lines: [&str; 2],
        payload: usize,
    ) -> Result<Self> {
        let mut connection = trial.connect()?;
        connection.subscribe([subscription])?;
        let [outgoing, incoming] = lines.map(|control| Frames::new(control, payload));
        Ok(Self { connection, outgoing, incoming: InOrder::new(incoming), published: 0 })
    }

    pub fn publish(&mut self) -> Result<()> {
        self.connection.send(self.outgoing.one(self.published))?;
        self.published += 1;
        Ok(())
    }

    fn await_message(&mut self, name: &str, sequence: u64) -> Result<()> {
        self.connection.receive_until(name, &mut self.incoming, |_, it| it.received() > sequence)
    }
}

fn audit<'a>(parties: impl IntoIterator<Item = &'a mut Party>, server: &Server) -> Result<()> {
    let mut published = 0;
    for party in parties {
        party.connection.settle(&mut Nothing)?;
        published += party.published;
    }
    server.expect_counter("in_msgs", published)
}

/// A request and its reply count as one message. As with the official clients, each request has a
/// reply subject of its own, under one wildcard subscription.
pub struct Request {
    requester: Party,
    responder: Party,
}

impl Request {
    pub fn new(trial: &Trial, payload: usize) -> Result<Self> {
        let asks = ["PUB bench _INBOX.bench.{item}{group}", "MSG _INBOX.bench.{item}{group} 1"];
        let answers = ["PUB _INBOX.bench.{item}{group}", "MSG bench 1 _INBOX.bench.{item}{group}"];
        Ok(Self {
            requester: Party::new(trial, "_INBOX.bench.* 1", asks, payload)?,
            responder: Party::new(trial, "bench 1", answers, payload)?,
        })
    }
}

impl Load for Request {
    fn run(&mut self, deadline: Instant, latencies: &mut Latencies) -> Result<u64> {
        let first = self.requester.published;
        let mut sent = Instant::now();
        while sent < deadline {
            let sequence = self.requester.published;
            self.requester.publish()?;
            self.responder.await_message("request", sequence)?;
            self.responder.publish()?;
            self.requester.await_message("reply", sequence)?;
            let now = Instant::now();
            latencies.record((now - sent).as_nanos() as u64)?;
            sent = now;
        }
        Ok(self.requester.published - first)
    }

    fn audit(&mut self, server: &Server) -> Result<()> {
        audit([&mut self.requester, &mut self.responder], server)
    }
}

/// Each connection publishes to a subject that it alone subscribes to, and again when the message
/// is back.
pub struct Echo {
    parties: Vec<Party>,
    epoll: OwnedFd,
}

impl Echo {
    pub fn new(trial: &Trial, connections: usize, payload: usize) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut parties = Vec::new();
        for index in 0..connections {
            let subscription = format!("bench.{index} 1");
            let (publish, message) = (format!("PUB bench.{index}"), format!("MSG {subscription}"));
            let party = Party::new(trial, &subscription, [&publish, &message], payload)?;
            let token = epoll::EventData::new_u64(index as u64);
            // With so little in flight, a socket always takes our output.
            epoll::add(&epoll, &party.connection, token, epoll::EventFlags::IN)?;
            parties.push(party);
        }
        Ok(Self { parties, epoll })
    }
}

impl Load for Echo {
    fn run(&mut self, deadline: Instant, latencies: &mut Latencies) -> Result<u64> {
        // When each connection sent the message that it has in flight.
        let mut sent = Vec::new();
        for party in &mut self.parties {
            sent.push(Some(Instant::now()));
            party.publish()?;
        }
        let (mut in_flight, mut messages) = (sent.len(), 0);
        let mut events = Vec::with_capacity(sent.len());
        while in_flight > 0 {
            interrupt::check()?;
            if deadline.elapsed() > PATIENCE {
                bail!("{in_flight} messages were lost: they did not arrive in {PATIENCE:?}");
            }
            let timeout = Timespec { tv_sec: 1, tv_nsec: 0 };
            epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&timeout))?;
            for event in events.drain(..) {
                let index = event.data.u64() as usize;
                let party = &mut self.parties[index];
                let received = party.connection.receive(&mut party.incoming);
                received.with_context(|| format!("connection {index}"))?;
                let is_back = party.incoming.received() == party.published;
                let Some(since) = sent[index].take_if(|_| is_back) else { continue };
                let now = Instant::now();
                latencies.record((now - since).as_nanos() as u64)?;
                messages += 1;
                if now < deadline {
                    sent[index] = Some(now);
                    party.publish()?;
                } else {
                    in_flight -= 1;
                }
            }
        }
        Ok(messages)
    }

    fn audit(&mut self, server: &Server) -> Result<()> {
        audit(&mut self.parties, server)
    }
}
