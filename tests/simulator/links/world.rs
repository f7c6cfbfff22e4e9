//! The servers, cables and clients of one run: first a storm, then a calm, then the end.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;

use super::cable::Tampering;
use super::client::{Client, Subscription};
use super::layouts;
use super::server::Server;
use super::switchboard::Switchboard;
use super::verdict::{self, Violation};
use crate::simulator::network::Clock;

const OPERATIONS: usize = 300;
const TURNS: usize = 24;
const SUBJECTS: [&str; 4] = ["a.x", "a.y", "b.x", "b.y"];
const PATTERNS: [&str; 7] = ["a.x", "a.y", "b.x", "b.y", "a.*", "*.x", "b.>"];
/// For a message, or a change of interest, to go the longest way.
const CROSSING: Duration = Duration::from_millis(100);
/// For a silent link to be given up, and for the longest wait between two dials.
const RECOVERY: Duration = Duration::from_secs(40);

pub struct World {
    random: Rng,
    clock: Clock,
    configs: Vec<String>,
    servers: Vec<Server>,
    switchboard: Switchboard,
    clients: Vec<Client>,
    published: usize,
}

impl World {
    pub fn new(seed: u64, tampering: Tampering) -> Self {
        let (mut random, clock) = (Rng::with_seed(seed), Clock::default());
        let layout = seed as usize % layouts::COUNT;
        let configs = layouts::configs(layout, tampering == Tampering::None, &mut random);
        let start =
            |(number, config): (_, &String)| Server::start(number, config, &clock, &mut random);
        let servers = configs.iter().enumerate().map(start).collect();
        let (switchboard, clients) = (Switchboard::new(tampering), Vec::new());
        Self { random, clock, configs, servers, switchboard, clients, published: 0 }
    }

    /// Returns what every subscription was sent.
    pub fn run(mut self) -> Result<Vec<Subscription>, Violation> {
        (0..2 * self.servers.len()).for_each(|n| self.connect(n / 2));
        self.pass(Duration::from_secs(3))?;
        self.storm()?;
        self.switchboard.heal();
        self.pass(RECOVERY)?;
        verdict::check_safety(&self.clients)?;
        self.check_deliveries()?;
        self.check_requests()?;
        self.take_turns()?;
        verdict::check_safety(&self.clients)?;
        self.check_for_leaks()?;
        Ok(self.clients.into_iter().flat_map(|client| client.subscriptions).collect())
    }

    fn storm(&mut self) -> Result<(), Violation> {
        for _ in 0..OPERATIONS {
            let client = self.pick_client(|_| true);
            let sids = self.clients[client].subscriptions.len();
            match self.random.u8(..100) {
                0..20 => {
                    let queue = self.random.choice([None, None, Some("p"), Some("q")]).unwrap();
                    self.clients[client].subscribe(self.random.choice(PATTERNS).unwrap(), queue);
                }
                20..32 if sids > 0 => self.clients[client].unsubscribe(self.random.usize(..sids)),
                32..34 => {
                    self.clients[client].close();
                    self.connect(self.clients[client].server);
                }
                34..37 => self.break_something(),
                37..40 => {
                    let pause = Duration::from_millis(self.random.u64(..2500));
                    self.pass(pause)?;
                }
                _ => {
                    for _ in 0..self.random.u8(1..4) {
                        let subject = self.random.choice(SUBJECTS).unwrap();
                        self.publish(client, subject, "");
                    }
                }
            }
            for _ in 0..self.random.u8(..6) {
                self.carry();
                for server in &mut self.servers {
                    server.shards.move_one(&mut self.random);
                }
            }
        }
        Ok(())
    }

    fn break_something(&mut self) {
        let Some(cable) = self.random.choice(&mut self.switchboard.cables) else { return };
        let (pair, resets) = (cable.servers, [self.random.bool(), self.random.bool()]);
        match self.random.u8(..5) {
            0 | 1 => cable.sever(resets),
            2 => self.restart(pair[0]),
            _ => {
                let until = self.clock.tick() + Duration::from_millis(self.random.u64(..3000));
                self.switchboard.part(pair, until, resets);
            }
        }
    }

    fn restart(&mut self, server: usize) {
        self.switchboard.unplug(server, self.random.bool());
        self.clients.iter_mut().filter(|it| it.server == server).for_each(Client::close);
        let config = &self.configs[server];
        self.servers[server] = Server::start(server, config, &self.clock, &mut self.random);
        self.connect(server);
    }

    /// Each message reaches all who want it, and no link carries it twice.
    fn check_deliveries(&mut self) -> Result<(), Violation> {
        for (server, subject) in self.every_publish() {
            let before = self.messages_sent();
            let client = self.pick_client(|it| it.server == server);
            let number = self.publish(client, subject, "");
            self.pass(CROSSING)?;
            verdict::check_delivery(&self.clients, subject, number)?;
            for ((server, peer), count) in self.messages_sent() {
                if count > before[&(server, peer.clone())] + 1 {
                    return Err(Violation::Copies { number, server, peer });
                }
            }
        }
        Ok(())
    }

    /// An answer finds an inbox that was subscribed to just before the request.
    fn check_requests(&mut self) -> Result<(), Violation> {
        let count = self.servers.len();
        for to in 0..count {
            let (responder, service) =
                (self.pick_client(|it| it.server == to), format!("ask.n.{to}"));
            let sid = self.clients[responder].subscribe(&service, None);
            self.pass(CROSSING)?;
            for from in 0..count {
                let (requester, inbox) =
                    (self.pick_client(|it| it.server == from), format!("inbox.{from}.{to}"));
                let answers = self.clients[requester].subscribe(&inbox, None);
                self.publish(requester, &service, &inbox);
                let requests =
                    |world: &Self| world.clients[responder].subscriptions[sid].received.clone();
                self.pass_until(CROSSING, |world| requests(world).len() > from)?;
                if let Some(reply) = requests(self).get(from).and_then(|it| it.reply.clone()) {
                    self.publish(responder, &reply, "");
                }
                self.pass(CROSSING)?;
                if self.clients[requester].subscriptions[answers].received.is_empty() {
                    return Err(Violation::Unanswered { from, to });
                }
            }
        }
        Ok(())
    }

    /// A server's clients publish under one name, each once the one before has had its PONG. So
    /// their messages must come in order as one publisher's would, whatever shards they are on.
    fn take_turns(&mut self) -> Result<(), Violation> {
        for from in 0..self.servers.len() {
            let (reader, subject) =
                (self.pick_client(|it| it.server != from), format!("turn.{from}"));
            let sid = self.clients[reader].subscribe(&subject, None);
            (0..2).for_each(|_| self.connect(from));
            self.pass(CROSSING)?;
            let first = self.published + 1;
            for _ in 0..TURNS {
                let bystander = self.pick_client(|it| it.server == from);
                let noise = self.random.choice(SUBJECTS).unwrap();
                self.publish(bystander, noise, "");
                let writer = self.pick_client(|it| it.server == from);
                for _ in 0..self.random.u8(1..4) {
                    self.published += 1;
                    self.clients[writer].publish(&subject, "", usize::MAX, self.published);
                }
                self.clients[writer].ping();
                self.pass_until(CROSSING, |world| !world.clients[writer].awaits_pong)?;
            }
            self.pass(10 * CROSSING)?;
            let count = self.clients[reader].subscriptions[sid].received.len();
            if count < self.published + 1 - first - TURNS {
                return Err(Violation::Missed { number: first, to: subject });
            }
        }
        Ok(())
    }

    fn check_for_leaks(&mut self) -> Result<(), Violation> {
        for client in self.clients.iter_mut().filter(|client| client.is_open()) {
            (0..client.subscriptions.len()).for_each(|sid| client.unsubscribe(sid));
        }
        self.pass(CROSSING)?;
        for (number, server) in self.servers.iter_mut().enumerate() {
            if let Some(what) = server.wanted().into_iter().find(|it| !it.starts_with(['$', '_'])) {
                return Err(Violation::Leaked { server: number, what });
            }
        }
        let before = self.messages_sent();
        for (server, subject) in self.every_publish() {
            let client = self.pick_client(|it| it.server == server);
            self.publish(client, subject, "");
        }
        self.pass(CROSSING)?;
        if let Some(((server, peer), _)) =
            self.messages_sent().into_iter().find(|it| before[&it.0] != it.1)
        {
            return Err(Violation::Leaked { server, what: format!("a message for {peer}") });
        }

        let count = self.servers.len();
        for pair in (0..count * count).map(|n| [n / count, n % count]) {
            self.switchboard.part(pair, Instant::NEVER, [true; 2]);
        }
        self.pass(Duration::from_secs(5))?;
        // Sleepers hear of interest only when something wakes them.
        for server in &self.servers {
            (0..server.shards.count()).for_each(|shard| server.shards.wake(shard));
        }
        self.pass(CROSSING)?;
        match self.servers.iter().position(|it| it.shards.iter().any(|it| it.knows_interest())) {
            Some(server) => Err(Violation::Leaked { server, what: "a link's interest".into() }),
            None => Ok(()),
        }
    }

    fn every_publish(&self) -> Vec<(usize, &'static str)> {
        (0..self.servers.len()).flat_map(|server| SUBJECTS.map(|it| (server, it))).collect()
    }

    /// By each server to each of its peers, over all connections.
    fn messages_sent(&mut self) -> BTreeMap<(usize, String), u64> {
        let mut counts = BTreeMap::new();
        for (number, server) in self.servers.iter_mut().enumerate() {
            for link in server.links() {
                *counts.entry((number, link.address.ip().to_string())).or_default() +=
                    link.outbound.msgs;
            }
        }
        counts
    }

    fn connect(&mut self, server: usize) {
        self.clients.push(Client::new(server, self.servers[server].shards.connect(usize::MAX)));
    }

    fn pick_client(&mut self, suits: impl Fn(&Client) -> bool) -> usize {
        let all = self.clients.iter().enumerate().filter(|(_, it)| it.is_open() && suits(it));
        let numbers: Vec<_> = all.map(|(number, _)| number).collect();
        self.random.choice(numbers).expect("every server has a client")
    }

    fn publish(&mut self, client: usize, subject: &str, reply: &str) -> usize {
        self.published += 1;
        self.clients[client].publish(subject, reply, client, self.published);
        self.published
    }

    fn pass(&mut self, time: Duration) -> Result<(), Violation> {
        self.pass_until(time, |_| false)
    }

    /// Unless it `is_done` sooner, it ends with every shard asleep.
    fn pass_until(
        &mut self,
        time: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), Violation> {
        let end = self.clock.tick() + time;
        for _ in 0..1_000_000 {
            let mut moved = self.carry();
            if is_done(self) {
                return Ok(());
            }
            for server in &mut self.servers {
                moved |= server.shards.move_all(&mut self.random);
            }
            if !moved {
                let sleepers = self.servers.iter().map(|server| server.shards.deadline());
                let next = sleepers.fold(end.min(self.switchboard.deadline()), Instant::min);
                self.clock.skip_to(next);
                if next == end {
                    return Ok(());
                }
            }
        }
        Err(Violation::NeverSettles)
    }

    /// Does all that is not the shards' to do. Returns whether there was anything.
    fn carry(&mut self) -> bool {
        let mut servers: Vec<_> = self.servers.iter_mut().map(Some).collect();
        let moved = self.switchboard.carry(&mut servers, self.clock.tick(), &mut self.random);
        self.clients.iter_mut().fold(moved, |moved, client| client.read() | moved)
    }
}
