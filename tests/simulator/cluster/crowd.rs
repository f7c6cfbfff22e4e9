//! All the clients of a run. Each kind has a connection of its own to every server.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::mem::take;

use fastrand::Rng;
use midge_shards::Instant;

use super::mix::{Cast, Mix};
use super::node::Connections;
use super::operator::Operator;
use super::register::{self, Register};
use super::site::Site;
use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::clients::Clients;
use crate::simulator::jetstream::copies::{self, Copies};
use crate::simulator::jetstream::restorer::Restorer;
use crate::simulator::jetstream::steering::Steering;
use crate::simulator::jetstream::workload::Move;
use crate::simulator::publishers::Publishers;

/// Each may leave a stream and a consumer.
const RESTORES_MAX: usize = 4;

pub struct Crowd {
    casts: Vec<Cast>,
    pub clients: Clients,
    pub register: Register,
    pub publishers: Publishers,
    pub steering: Steering,
    pub copies: Copies,
    pub restorer: Restorer,
    pub operator: Operator,
    random: Rng,
}

impl Crowd {
    pub fn new(mix: &Mix, random: Rng) -> Self {
        let (mut clients, replicas) = (Clients::default(), mix.replica_counts[0]);
        (clients.replica_counts, clients.has_outpost) = (mix.replica_counts, mix.outpost.is_some());
        Self {
            casts: mix.casts.clone(),
            clients,
            register: Register::default(),
            publishers: Publishers::new(replicas, false),
            steering: Steering::new(replicas),
            copies: Copies::default(),
            restorer: Restorer::default(),
            operator: Operator::default(),
            random,
        }
    }

    pub fn has(&self, cast: Cast) -> bool {
        self.casts.contains(&cast)
    }

    /// Some client of `server` makes a move, if that runs.
    pub fn act(&mut self, site: &Site, server: usize) {
        let machine = &site.machines[server];
        let Some(node) = &machine.node else { return };
        let (clients, random) = (&mut self.clients, &mut self.random);
        let connections = &node.connections;
        let are_faults_about = clients.are_faults_about;
        let cast = random.choice(self.casts.iter().copied());
        match cast.filter(|_| random.usize(..self.casts.len() + 2) > 0) {
            Some(Cast::Ledger) => {
                let (connection, now) = (&connections.ledger, site.clock.tick());
                Move { clients, connection, random, now }.make();
            }
            Some(Cast::Publishers) => {
                let wall = machine.clock.wall();
                self.publishers.act(&connections.publishers, wall, are_faults_about, random);
            }
            Some(Cast::Steering) => self.steering.act(&connections.steering, random),
            Some(Cast::Copies) => self.copies.publish(&connections.copies),
            // A restore begins just before a fault.
            Some(Cast::Restores) | None => {
                for _ in 0..random.u8(1..4) {
                    self.register.act(&connections.register, !are_faults_about, random);
                }
            }
        }
    }

    /// Returns whether it has begun one.
    pub fn restore(&mut self, connections: &Connections) -> bool {
        let may_begin = self.has(Cast::Restores) && self.restorer.attempts.len() < RESTORES_MAX;
        if may_begin {
            let replicas = *self.random.choice(self.clients.replica_counts).unwrap();
            self.restorer.begin(replicas, &connections.restores, &mut self.random);
        }
        may_begin
    }

    pub fn hear(&mut self, connections: &mut Connections, now: Instant) -> Outcome {
        let Self { clients, random, .. } = self;
        for frame in take(&mut connections.ledger.frames) {
            clients.hear(&frame, &connections.ledger, now)?;
        }
        for frame in take(&mut connections.register.frames) {
            (&frame, now - Instant::ZERO).hash(&mut clients.transcript);
            self.register.hear(&frame)?;
        }
        for frame in take(&mut connections.publishers.frames) {
            self.publishers.hear(&frame, clients.are_faults_about)?;
        }
        self.steering.hear(&mut connections.steering, random)?;
        self.copies.hear(&mut connections.copies.frames);
        self.restorer.hear(&mut connections.restores, true)?;
        clients.sights.extend(self.operator.listen(connections));
        Ok(())
    }

    /// Whether every request that must get an answer has had one.
    pub fn is_served(&self) -> bool {
        let owed = [&self.register.owed, &self.publishers.owed];
        self.clients.owed().next().is_none() && owed.iter().all(|owed| owed.is_empty())
    }

    /// Those that an operator may know of.
    pub fn streams(&self) -> Vec<String> {
        let ledger = self.clients.streams.iter().filter(|stream| stream.life.must_exist());
        let mut names = Vec::from_iter(ledger.map(|stream| stream.life.name.clone()));
        names.push(register::STREAM.into());
        names.extend(self.publishers.streams());
        let steering = ["TASKS", "JOBS"].into_iter().filter(|_| self.has(Cast::Steering));
        let copies = copies::STREAMS.into_iter().filter(|_| self.has(Cast::Copies));
        names.extend(steering.chain(copies).map(String::from));
        names
    }

    pub fn sights(&self) -> BTreeSet<&'static str> {
        &(&self.clients.sights | &self.register.sights) | &self.steering.sights
    }
}
