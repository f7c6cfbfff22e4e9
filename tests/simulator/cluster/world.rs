//! One run: a calm, and then storms, each with a recovery, an audit and another calm after it.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;
use midge_storage::disk::Simulated;
use tracing::info;

use super::crowd::Crowd;
use super::faults::{Mishap, Weather};
use super::health::{States, log_groups};
use super::mix::{Cast, Mix, Storm};
use super::node::Connections;
use super::operator::Choices;
use super::site::{DOZING_GRAIN, GRAIN, Site};
use crate::simulator::jetstream::copies::Copies;
use crate::simulator::jetstream::ledger::{ACK_WAIT, Stream};
use crate::simulator::jetstream::restorer::Fate;
use crate::simulator::jetstream::store::Flushing;
use crate::simulator::jetstream::{Fault, Outcome, Violation};

/// Of clients.
const CALM_MOVES: usize = 40;
/// After which no server acts on a call any more.
pub const CALL_LIFETIME: Duration = Duration::from_secs(10);
/// For silent links to be given up, and for every group to be whole again. A server that a stream
/// has left may keep it for a minute, for a consumer of whose deletion it has not heard.
pub const RECOVERY: Duration = Duration::from_secs(90);
/// For an answer, while there are no faults.
pub const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// For storms to choose from.
    pub mishaps: &'a [Mishap],
    pub flushing: Flushing,
    pub trusts_direct_gets: bool,
    /// Changes what the seed has drawn.
    pub adjust: fn(&mut Mix),
}

impl Default for Plan<'_> {
    fn default() -> Self {
        let (mishaps, flushing) = (&Mishap::ALL, Flushing::Honest);
        Self { mishaps, flushing, trusts_direct_gets: false, adjust: |_| {} }
    }
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub sights: BTreeSet<&'static str>,
    /// Of all that clients have heard, and when.
    transcript: u64,
    pub length: Duration,
}

pub struct World {
    pub mix: Mix,
    pub random: Rng,
    pub site: Site,
    pub weather: Weather,
    pub crowd: Crowd,
    pub states: States,
}

impl World {
    pub fn run(seed: u64, plan: Plan) -> Outcome<Run> {
        let mut world = Self::new(seed, plan);
        world.set_up()?;
        world.calm()?;
        for storm in world.mix.storms.clone() {
            world.storm(&storm)?;
            world.recover()?;
            world.audit()?;
            world.calm()?;
        }
        world.await_health()?;
        if let Some(disaster) = world.mix.disaster {
            world.suffer(disaster)?;
        }
        if world.crowd.has(Cast::Steering) && !world.site.has_rotted {
            world.audit_steering()?;
        }
        let Self { crowd, site, .. } = world;
        crowd.clients.streams.iter().try_for_each(Stream::check_expectations)?;
        let (transcript, length) =
            (crowd.clients.transcript.finish(), site.clock.tick() - Instant::ZERO);
        Ok(Run { sights: crowd.sights(), transcript, length })
    }

    pub fn new(seed: u64, plan: Plan) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut mix = Mix::draw(seed, plan.mishaps, &mut random);
        (plan.adjust)(&mut mix);
        info!("{mix:?}");
        let mut crowd = Crowd::new(&mix, random.fork());
        crowd.register.trusts_direct_gets = plan.trusts_direct_gets;
        Self {
            site: Site::new(&mix, plan.flushing, random.fork()),
            weather: Weather::new(mix.victims.clone(), random.fork()),
            mix,
            random,
            crowd,
            states: States::default(),
        }
    }

    /// Makes the streams that clients do not make as they go.
    fn set_up(&mut self) -> Outcome {
        self.await_health()?;
        let replicas = self.mix.replica_counts[0];
        self.crowd.register.create(replicas, &connections(&mut self.site, 0).register);
        self.await_answers()?;
        if self.crowd.has(Cast::Steering) {
            self.crowd.steering.set_up(&connections(&mut self.site, 0).steering);
            self.pass_until(2 * PATIENCE, |world| world.crowd.steering.is_set_up())?;
            ensure!(self.crowd.steering.is_set_up(), Stuck, "the steered consumers are not made");
        }
        if self.crowd.has(Cast::Copies) {
            self.crowd.copies = Copies::create(replicas, self)?;
        }
        if self.crowd.restore(connections(&mut self.site, 0)) {
            self.pass_until(PATIENCE, |world| world.crowd.restorer.is_idle())?;
            let fate = self.crowd.restorer.attempts[0].fate;
            ensure!(fate == Fate::Acknowledged, Stuck, "a restore that is left in peace: {fate:?}");
        }
        self.pass(Duration::from_millis(100))
    }

    /// Every request must succeed. All go through one server, as another may not yet have heard of
    /// a stream that has just been made.
    pub fn calm(&mut self) -> Outcome {
        let server = self.random.usize(..self.site.peers);
        info!("CALM on s{server}");
        self.crowd.register.read_all(&connections(&mut self.site, server).register);
        for _ in 0..CALM_MOVES {
            self.crowd.act(&self.site, server);
            let pause = Duration::from_millis(self.random.u64(..20));
            self.pass(pause)?;
        }
        self.await_answers()?;
        self.crowd.register.check()
    }

    pub fn storm(&mut self, storm: &Storm) -> Outcome {
        info!("{storm:?}");
        self.crowd.clients.expect_faults();
        for _ in 0..storm.moves {
            let server = self.random.usize(..self.site.machines.len());
            self.crowd.act(&self.site, server);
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
            let is_due = self.random.usize(..storm.moves_per_mishap) == 0;
            if let Some(&mishap) = self.random.choice(&storm.mishaps).filter(|_| is_due) {
                let server = server % self.site.peers;
                self.await_the_worst_moment(server)?;
                self.inflict(mishap, server)?;
            }
        }
        Ok(())
    }

    /// That is in the middle of a restore, or just after an ack.
    fn await_the_worst_moment(&mut self, server: usize) -> Outcome {
        let Some(node) = &self.site.machines[server].node else { return Ok(()) };
        if self.random.u8(..3) == 0 && self.crowd.restore(&node.connections) {
            let pause = Duration::from_millis(self.random.u64(..300));
            self.pass_until(pause, |world| world.crowd.restorer.is_idle())
        } else if self.random.bool() {
            let write = self.crowd.register.put(&node.connections.register);
            self.pass_until(Duration::from_millis(50), |it| it.crowd.register.is_stored(write))
        } else {
            Ok(())
        }
    }

    /// An operator goes through `server`.
    fn inflict(&mut self, mishap: Mishap, server: usize) -> Outcome {
        let Self { site, weather, crowd, random, mix, .. } = self;
        if let Some(node) = &site.machines[server].node {
            let Mix { replica_counts, peers: servers, ref victims, .. } = *mix;
            let choices = Choices { streams: crowd.streams(), replica_counts, servers, victims };
            crowd.operator.act(mishap, &node.connections, choices, random);
        }
        crowd.publishers.forget(mishap.forgetful(site.peers));
        let respite = weather.inflict(mishap, site);
        if !respite.is_zero() {
            self.pass(respite)?;
        }
        self.weather.follow_up(&mut self.site);
        Ok(())
    }

    /// After it, no request of the storm's can take effect any more.
    pub fn recover(&mut self) -> Outcome {
        self.weather.clear(&mut self.site);
        // A time to live counts from its message's time, which may be of a clock that was ahead.
        for machine in self.site.machines.iter().filter(|_| self.crowd.has(Cast::Publishers)) {
            machine.clock.set_epoch(self.weather.latest_epoch);
        }
        let end = self.site.clock.tick() + CALL_LIFETIME;
        while self.site.clock.tick() < end {
            self.pass(Duration::from_millis(690))?;
            if self.states.examine(&mut self.site)?.is_none() {
                self.doze(end - self.site.clock.tick().min(end))?;
            }
        }
        for server in std::mem::take(&mut self.crowd.operator.removed) {
            info!("s{server} may have been removed, and is restarted");
            // Links that fell silent now would swallow requests well into the calm.
            self.site.switchboard.unplug(server, true);
            self.site.end(server, Simulated::kill, Instant::ZERO);
        }
        self.await_health()?;
        self.hang_up()?;
        self.crowd.clients.are_faults_about = false;
        self.crowd.publishers.recover();
        self.crowd.register.check()
    }

    pub fn hang_up(&mut self) -> Outcome {
        self.site.nodes().for_each(|node| node.reconnect(&mut self.random));
        // Whatever awaits an ack falls due.
        self.pass(ACK_WAIT * 2)?;
        self.crowd.clients.hang_up(self.site.clock.tick());
        Ok(())
    }

    fn hear(&mut self) -> Outcome {
        let (Site { machines, clock, .. }, crowd) = (&mut self.site, &mut self.crowd);
        let mut nodes = machines.iter_mut().filter_map(|machine| machine.node.as_mut());
        nodes.try_for_each(|node| match std::mem::take(&mut node.has_news) {
            true => crowd.hear(&mut node.connections, clock.tick()),
            false => Ok(()),
        })
    }

    pub fn await_answers(&mut self) -> Outcome {
        self.pass_until(PATIENCE, |world| world.crowd.is_served())?;
        let Crowd { clients, register, publishers, .. } = &self.crowd;
        let owed = (Vec::from_iter(clients.owed()), &register.owed, &publishers.owed);
        ensure!(self.crowd.is_served(), Stuck, "no answer to {owed:?}");
        Ok(())
    }

    pub fn await_health(&mut self) -> Outcome {
        let end = self.site.clock.tick() + RECOVERY;
        // A shorter wait at first, as it is mostly well already. Both are prime to every timer.
        let mut wait = Duration::from_millis(70);
        loop {
            self.pass(std::mem::replace(&mut wait, Duration::from_millis(490)))?;
            let Some(ailment) = self.states.examine(&mut self.site)? else { return Ok(()) };
            info!("UNWELL: {ailment}");
            if self.site.clock.tick() > end {
                log_groups(&mut self.site);
                return Err(Violation(Fault::Unwell, ailment));
            }
        }
    }

    pub fn pass(&mut self, time: Duration) -> Outcome {
        self.pass_until(time, |_| false)
    }

    /// For a cluster that is well. Most of a long wait would go on ticks that find nothing to do.
    pub fn doze(&mut self, time: Duration) -> Outcome {
        self.site.grain = DOZING_GRAIN;
        self.pass(time)?;
        self.site.grain = GRAIN;
        self.pass(GRAIN)
    }

    /// Unless it `is_done` sooner, it ends with every shard asleep.
    pub fn pass_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> Outcome {
        let end = self.site.clock.tick() + time;
        while !(is_done(self) || self.advance(end)?) {}
        Ok(())
    }

    /// As [`Site::advance`], and clients hear what comes of it.
    pub fn advance(&mut self, end: Instant) -> Outcome<bool> {
        let has_come = self.site.advance(end)?;
        self.hear().map(|()| has_come)
    }
}

pub fn connections(site: &mut Site, server: usize) -> &mut Connections {
    &mut site.machines[server].node.as_mut().expect("all run in a calm").connections
}
