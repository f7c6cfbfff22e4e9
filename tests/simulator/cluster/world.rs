//! One run: a calm, and then storms, each with a recovery, an audit and another calm after it.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;
use midge_storage::disk::Simulated;
use tracing::info;

use super::faults::{Mishap, Weather};
use super::health::States;
use super::node::Connections;
use super::operator::{Choices, Operator};
use super::publishing::forgetful;
use super::register::Register;
use super::site::Site;
use crate::simulator::jetstream::audit::Audit;
use crate::simulator::jetstream::clients::Clients;
use crate::simulator::jetstream::ledger::{ACK_WAIT, Stream};
use crate::simulator::jetstream::store::Flushing;
use crate::simulator::jetstream::workload::Move;
use crate::simulator::jetstream::{Fault, Outcome, Violation, verdict};
use crate::simulator::publishers::Publishers;

/// Of clients.
const STORM_MOVES: usize = 200;
const CALM_MOVES: usize = 40;
/// After which no server acts on a call any more.
const CALL_LIFETIME: Duration = Duration::from_secs(10);
/// For silent links to be given up, and for every group to be whole again.
const RECOVERY: Duration = Duration::from_secs(60);
/// Between two servers, at most.
const ROUND_TRIP: Duration = Duration::from_millis(20);
/// For a stream that sleeps to notice that its clock has been set forward.
const CLOCK_NOTICE: Duration = Duration::from_secs(62);
/// For an answer, while there are no faults.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// For storms to choose from.
    pub mishaps: &'a [Mishap],
    pub flushing: Flushing,
    pub trusts_direct_gets: bool,
    /// They take the place of the ledger's clients.
    pub has_publishers: bool,
}

impl Default for Plan<'_> {
    fn default() -> Self {
        let (mishaps, flushing) = (&Mishap::ALL, Flushing::Honest);
        Self { mishaps, flushing, trusts_direct_gets: false, has_publishers: false }
    }
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub sights: BTreeSet<&'static str>,
    /// Of all that clients have heard, and when.
    transcript: u64,
    length: Duration,
}

pub struct World {
    random: Rng,
    site: Site,
    weather: Weather,
    clients: Clients,
    register: Register,
    publishers: Option<Publishers>,
    operator: Operator,
    states: States,
}

impl World {
    pub fn run(seed: u64, plan: Plan) -> Outcome<Run> {
        let mut world = Self::new(seed, plan);
        world.await_health()?;
        let replicas = world.clients.replica_counts[0];
        world.register.create(replicas, &connections(&mut world.site, 0).register);
        world.await_answers()?;
        world.pass(Duration::from_millis(100))?;
        world.calm()?;
        // The first seeds are those that are always run, so each has one storm of everything.
        let is_sample = seed < 6;
        for _ in 0..if is_sample { 1 } else { 2 } {
            let kinds = if is_sample { plan.mishaps.len() } else { world.random.usize(1..=8) };
            let mishaps = world.random.choose_multiple(plan.mishaps.iter().copied(), kinds);
            let moves_per_mishap = if is_sample { 8 } else { world.random.usize(8..30) };
            world.storm(&mishaps, moves_per_mishap)?;
            world.recover()?;
            world.audit()?;
            world.audit_publishers()?;
            world.calm()?;
        }
        world.await_health()?;
        let Self { clients, register, site, .. } = world;
        let Clients { streams, sights, transcript, .. } = clients;
        let (sights, length) = (&sights | &register.sights, site.clock.tick() - Instant::ZERO);
        streams.iter().try_for_each(Stream::check_expectations)?;
        Ok(Run { sights, transcript: transcript.finish(), length })
    }

    /// Stops each server in turn while a client of another writes, and starts it again.
    pub fn roll(seed: u64) -> Outcome {
        let mut world = Self::new(seed, Plan::default());
        world.await_health()?;
        let count = world.site.machines.len();
        world.register.create(count, &connections(&mut world.site, 0).register);
        world.await_answers()?;
        for server in 0..count {
            world.await_health()?;
            let (start, mut writes) = (world.site.clock.tick(), Vec::new());
            world.site.machines[server].node.iter_mut().for_each(|node| node.stop(start));
            while world.site.machines[server].node.is_some() {
                let other = connections(&mut world.site, (server + 1) % count);
                let write = world.register.put(&other.register);
                // The first may cross the leader's withdrawal on their way.
                writes.extend((world.site.clock.tick() > start + ROUND_TRIP).then_some(write));
                world.pass(Duration::from_millis(2))?;
                ensure!(world.site.clock.tick() < start + PATIENCE, Stuck, "s{server} lingers");
            }
            world.pass(PATIENCE)?;
            writes.retain(|&write| world.register.is_in_doubt(write));
            ensure!(writes.is_empty(), Stuck, "s{server} has left {writes:?} without an answer");
        }
        world.register.check()
    }

    fn new(seed: u64, plan: Plan) -> Self {
        let mut random = Rng::with_seed(seed);
        // The victims are a minority of every group.
        let (servers, replica_counts, victims): (_, &[_], _) = match seed % 6 {
            0 | 2 => (3, &[3], 1),
            1 => (5, &[3, 3, 5], 1),
            3 => (5, &[3, 1, 2, 3, 5], 0),
            4 => (3, &[3, 1, 2, 3], 0),
            _ => (5, &[5], 2),
        };
        let victims = random.choose_multiple(0..servers, victims);
        info!("{servers} servers, with {replica_counts:?} replicas, and the victims {victims:?}");
        let (mut clients, mut register) = (Clients::default(), Register::default());
        clients.replica_counts = replica_counts;
        register.trusts_direct_gets = plan.trusts_direct_gets;
        Self {
            site: Site::new(servers, plan.flushing, random.fork()),
            weather: Weather::new(victims, random.fork()),
            random,
            clients,
            register,
            publishers: plan.has_publishers.then(|| Publishers::new(replica_counts[0], false)),
            operator: Operator::default(),
            states: States::default(),
        }
    }

    /// Every request must succeed. All go through one server, as another may not yet have heard of
    /// a stream that has just been made.
    fn calm(&mut self) -> Outcome {
        let server = self.random.usize(..self.site.machines.len());
        info!("CALM on s{server}");
        self.register.read_all(&connections(&mut self.site, server).register);
        for _ in 0..CALM_MOVES {
            self.move_a_client(server);
            let pause = Duration::from_millis(self.random.u64(..20));
            self.pass(pause)?;
        }
        self.await_answers()?;
        self.register.check()
    }

    fn storm(&mut self, mishaps: &[Mishap], moves_per_mishap: usize) -> Outcome {
        info!("STORM of {mishaps:?}");
        self.clients.expect_faults();
        for _ in 0..STORM_MOVES {
            let server = self.random.usize(..self.site.machines.len());
            self.move_a_client(server);
            match self.random.u8(..100) {
                0..30 => (0..self.random.u8(..8)).for_each(|_| self.site.jostle()),
                30..94 => {
                    let pause = Duration::from_millis(self.random.u64(..15));
                    self.pass(pause)?;
                }
                _ => {
                    let pause = Duration::from_millis(self.random.u64(..2000));
                    self.pass(pause)?;
                    self.states.examine(&mut self.site)?;
                }
            }
            self.hear()?;
            if self.random.usize(..moves_per_mishap) == 0 {
                let mishap = *self.random.choice(mishaps).expect("there are some");
                if self.random.bool() {
                    self.await_an_ack(server)?;
                }
                self.inflict(mishap, server)?;
            }
        }
        Ok(())
    }

    /// The moment after one is the worst for a fault.
    fn await_an_ack(&mut self, server: usize) -> Outcome {
        let Some(node) = &self.site.machines[server].node else { return Ok(()) };
        let write = self.register.put(&node.connections.register);
        self.pass_until(Duration::from_millis(50), |world| world.register.is_stored(write))
    }

    /// An operator goes through `server`.
    fn inflict(&mut self, mishap: Mishap, server: usize) -> Outcome {
        let Self { site, weather, clients, operator, random, .. } = self;
        let choices = Choices { clients, servers: site.machines.len(), victims: &weather.victims };
        if let Some(node) = &site.machines[server].node {
            operator.act(mishap, &node.connections, choices, random);
        }
        self.publishers.iter_mut().for_each(|it| it.forget(forgetful(mishap, site.machines.len())));
        // A memory stream that starts from nothing a second time comes to the same points again.
        if self.publishers.is_some() && forgetful(mishap, 1) > 0 {
            self.states = States::default();
        }
        match weather.inflict(mishap, site) {
            Duration::ZERO => Ok(()),
            respite => self.pass(respite),
        }
    }

    /// After it, no request of the storm's can take effect any more.
    fn recover(&mut self) -> Outcome {
        self.weather.clear(&mut self.site);
        // A time to live counts from its message's time, which may be of a clock that was ahead.
        for machine in self.site.machines.iter_mut().filter(|_| self.publishers.is_some()) {
            machine.clock.set_epoch(self.weather.latest_epoch);
        }
        self.pass(CALL_LIFETIME)?;
        for server in std::mem::take(&mut self.operator.removed) {
            info!("s{server} may have been removed, and is restarted");
            // Links that fell silent now would swallow requests well into the calm.
            self.site.switchboard.unplug(server, true);
            self.site.end(server, Simulated::kill, Instant::ZERO);
        }
        self.await_health()?;
        self.hang_up()?;
        self.clients.are_faults_about = false;
        self.publishers.iter_mut().for_each(Publishers::recover);
        self.register.check()
    }

    fn hang_up(&mut self) -> Outcome {
        self.site.nodes().for_each(|node| node.reconnect(&mut self.random));
        // Whatever awaits an ack falls due.
        self.pass(ACK_WAIT * 2)?;
        self.clients.hang_up(self.site.clock.tick());
        Ok(())
    }

    /// Through a victim if there is one, since its own replicas answer its direct gets.
    fn audit(&mut self) -> Outcome {
        let any = self.random.usize(..self.site.machines.len());
        let server = self.random.choice(&self.weather.victims).copied().unwrap_or(any);
        info!("AUDIT on s{server}");
        let Self { site, clients, .. } = self;
        let mut audit = Audit::begin(&clients.streams, &connections(site, server).auditor);
        for patience in [ACK_WAIT, PATIENCE] {
            let end = site.clock.tick() + patience;
            while !(site.advance(end)? || patience == PATIENCE && audit.is_answered()) {
                audit.listen(&mut connections(site, server).auditor)?;
            }
        }
        let findings = audit.end(site.clock.tick())?;
        verdict::check(&clients.streams, &findings)?;
        // The next update is not to scale it, as one that has failed may have tried.
        for (&id, found) in &findings.streams {
            let replicas = found.info["config"]["num_replicas"].as_u64();
            clients.streams[id].replicas = replicas.map(|count| count as usize);
        }
        self.hang_up()
    }

    fn audit_publishers(&mut self) -> Outcome {
        if self.publishers.is_some() {
            self.pass(CLOCK_NOTICE)?;
        }
        let Self { site, clients, publishers: Some(publishers), .. } = self else { return Ok(()) };
        let (server, wall) =
            (self.random.usize(..site.machines.len()), site.machines[0].clock.wall());
        let mut reading = publishers.read(true, &connections(site, server).auditor, wall);
        let end = site.clock.tick() + PATIENCE;
        while !(reading.is_answered() || site.advance(end)?) {
            reading.listen(&mut connections(site, server).auditor)?;
        }
        clients.sights.extend(publishers.check(&reading)?);
        Ok(())
    }

    fn move_a_client(&mut self, server: usize) {
        let Self { site, clients, register, random, .. } = self;
        let Some(node) = &site.machines[server].node else { return };
        if random.u8(..5) < 2 {
            let is_calm = !clients.are_faults_about;
            for _ in 0..random.u8(1..4) {
                register.act(&node.connections.register, is_calm, random);
            }
        } else if let Some(publishers) = &mut self.publishers {
            let wall = site.machines[server].clock.wall();
            publishers.act(&node.connections.ledger, wall, clients.are_faults_about, random);
        } else {
            let (connection, now) = (&node.connections.ledger, site.clock.tick());
            Move { clients, connection, random, now }.make();
        }
    }

    fn hear(&mut self) -> Outcome {
        let Self { site: Site { machines, clock, .. }, clients, register, operator, .. } = self;
        for node in machines.iter_mut().filter_map(|machine| machine.node.as_mut()) {
            let connections = &mut node.connections;
            for frame in std::mem::take(&mut connections.ledger.frames) {
                match &mut self.publishers {
                    Some(publishers) => publishers.hear(&frame, clients.are_faults_about)?,
                    None => clients.hear(&frame, &connections.ledger, clock.tick())?,
                }
            }
            for frame in std::mem::take(&mut connections.register.frames) {
                (&frame, clock.tick() - Instant::ZERO).hash(&mut clients.transcript);
                register.hear(&frame)?;
            }
            clients.sights.extend(operator.listen(connections));
        }
        Ok(())
    }

    fn await_answers(&mut self) -> Outcome {
        let is_done = |it: &Self| {
            let is_served = it.publishers.iter().all(|publishers| publishers.owed.is_empty());
            it.clients.owed().next().is_none() && it.register.owed.is_empty() && is_served
        };
        self.pass_until(PATIENCE, is_done)?;
        let owed: Vec<_> = self.clients.owed().collect();
        ensure!(is_done(self), Stuck, "no answer to {owed:?}, or to {:?}", self.register.owed);
        Ok(())
    }

    fn await_health(&mut self) -> Outcome {
        let end = self.site.clock.tick() + RECOVERY;
        loop {
            self.pass(Duration::from_millis(490))?;
            let Some(ailment) = self.states.examine(&mut self.site)? else { return Ok(()) };
            info!("UNWELL: {ailment}");
            if self.site.clock.tick() > end {
                return Err(Violation(Fault::Unwell, ailment));
            }
        }
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        self.pass_until(time, |_| false)
    }

    /// Unless it `is_done` sooner, it ends with every shard asleep.
    fn pass_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> Outcome {
        let end = self.site.clock.tick() + time;
        loop {
            self.hear()?;
            if is_done(self) || self.site.advance(end)? {
                return Ok(());
            }
        }
    }
}

fn connections(site: &mut Site, server: usize) -> &mut Connections {
    &mut site.machines[server].node.as_mut().expect("all run in a calm").connections
}
