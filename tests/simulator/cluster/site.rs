//! The machines of a cluster and the network between them, and the passing of time.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use midge_raft::Limits;
use midge_shards::Instant;
use midge_storage::disk::Simulated;
use tracing::info;

use super::log;
use super::mix::{Mix, Outpost};
use super::node::{Node, Outfit};
use crate::options::links::spec::Kind;
use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::store::Flushing;
use crate::simulator::links::Tampering;
use crate::simulator::links::layouts::{host, port};
use crate::simulator::links::switchboard::Switchboard;
use crate::simulator::network::Clock;

/// What a wall clock that is right showed at the start.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Timers ring only at multiples of this, so that many share a round.
pub const GRAIN: Duration = Duration::from_millis(20);
/// The same, while a cluster that is well only waits for time to pass.
pub const DOZING_GRAIN: Duration = Duration::from_millis(500);
/// Far more rounds than any work takes.
const BUSY_MAX: usize = 20_000;
/// Longer than any pause, and a clean stop after it.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

pub struct Site {
    pub clock: Clock,
    pub machines: Vec<Machine>,
    /// How many have JetStream. Any other is the last, and is the outpost.
    pub peers: usize,
    /// Damage may have reached every replica of a group.
    pub has_rotted: bool,
    pub switchboard: Switchboard,
    pub grain: Duration,
    flushing: Flushing,
    limits: Limits,
    random: Rng,
    /// The rounds since all were last asleep.
    busy: usize,
}

pub struct Machine {
    pub clock: Clock,
    pub node: Option<Node>,
    /// While it has no node: its disk, and when it starts again.
    pub down: Option<(Simulated, Instant)>,
    /// Its recoveries may find damage.
    pub is_harmed: bool,
    /// The power is cut again during its next recovery.
    pub is_cut_short: bool,
    config: String,
}

impl Site {
    pub fn new(mix: &Mix, flushing: Flushing, mut random: Rng) -> Self {
        let (clock, count) = (Clock::default(), mix.peers + mix.outpost.iter().count());
        clock.set_epoch(EPOCH);
        let machines = (0..count).map(|number| Machine {
            clock: clock.with_own_wall(),
            node: None,
            down: Some((Simulated::new(random.u64(..)), Instant::ZERO)),
            is_harmed: false,
            is_cut_short: false,
            config: config(number, mix),
        });
        let (machines, switchboard) = (machines.collect(), Switchboard::new(Tampering::None));
        let (peers, limits, has_rotted) = (mix.peers, mix.limits, false);
        Self {
            clock,
            machines,
            peers,
            has_rotted,
            switchboard,
            grain: GRAIN,
            flushing,
            limits,
            random,
            busy: 0,
        }
    }

    pub fn nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        self.machines.iter_mut().filter_map(|machine| machine.node.as_mut())
    }

    /// Ends a server, if it runs. `leaves` says what becomes of its disk.
    pub fn end(
        &mut self,
        number: usize,
        leaves: impl FnOnce(&Simulated) -> Simulated,
        until: Instant,
    ) {
        let machine = &mut self.machines[number];
        if let Some(node) = machine.node.take() {
            machine.down = Some((leaves(&node.store.disk), until));
            self.switchboard.unplug(number, self.random.bool());
        }
    }

    /// Everything takes a few steps, or else time passes, but not beyond `end`. Returns whether it
    /// has come, with every shard asleep.
    pub fn advance(&mut self, end: Instant) -> Outcome<bool> {
        let mut moved = self.start_and_stop()? | self.carry();
        for (number, machine) in self.machines.iter_mut().enumerate() {
            let now = self.clock.tick();
            log::give_floor(Some(number), now);
            moved |= machine.node.as_mut().is_some_and(|it| it.advance(now, &mut self.random));
        }
        log::give_floor(None, self.clock.tick());
        moved = self.nodes().fold(moved, |moved, node| node.read() | moved);
        self.busy = if moved { self.busy + 1 } else { 0 };
        ensure!(self.busy < BUSY_MAX, Spins, "a shard never sleeps");
        if moved {
            return Ok(false);
        }
        let next = self.deadline().min(end);
        self.clock.skip_to(next);
        log::give_floor(None, self.clock.tick());
        Ok(next == end)
    }

    /// Leaves shards in the middle of their turns.
    pub fn jostle(&mut self) {
        self.carry();
        for (number, machine) in self.machines.iter_mut().enumerate() {
            log::give_floor(Some(number), self.clock.tick());
            if let Some(node) = &mut machine.node {
                node.server.shards.move_one(&mut self.random);
                node.read();
            }
        }
        log::give_floor(None, self.clock.tick());
    }

    fn carry(&mut self) -> bool {
        let nodes = self.machines.iter_mut().map(|machine| machine.node.as_mut());
        let mut servers: Vec<_> = nodes.map(|node| Some(&mut node?.server)).collect();
        self.switchboard.carry(&mut servers, self.clock.tick(), &mut self.random)
    }

    /// Returns whether any server has done either.
    fn start_and_stop(&mut self) -> Outcome<bool> {
        let (now, mut moved) = (self.clock.tick(), false);
        for number in 0..self.machines.len() {
            if let Some(node) = &self.machines[number].node {
                let is_late = node.stopping_since.is_some_and(|it| it + STOP_PATIENCE < now);
                ensure!(!is_late, Stuck, "s{number} does not stop");
                if node.has_stopped() {
                    info!("s{number} has stopped");
                    self.end(number, Simulated::crash, now + Duration::from_millis(300));
                    moved = true;
                }
            }
            let machine = &mut self.machines[number];
            let Some((disk, _)) = machine.down.take_if(|(_, until)| *until <= now) else {
                continue;
            };
            info!("s{number} starts");
            let is_cut_short = std::mem::take(&mut machine.is_cut_short) && number < self.peers;
            let (config, flushing, limits) = (&*machine.config, self.flushing, self.limits);
            let outfit = Outfit { number, config, flushing, limits, is_cut_short };
            let node = Node::start(outfit, disk, &machine.clock, &mut self.random)?;
            let damage = &node.store.damage;
            damage.iter().for_each(|sentence| info!("s{number} finds: {sentence}"));
            ensure!(damage.is_empty() || machine.is_harmed, Recovery, "s{number}: {damage:?}");
            (machine.node, moved) = (Some(node), true);
        }
        Ok(moved)
    }

    fn deadline(&self) -> Instant {
        let own = |machine: &Machine| match (&machine.node, &machine.down) {
            (Some(node), _) => {
                round_up(node.server.shards.deadline(), self.grain).min(node.disk_deadline())
            }
            (None, down) => down.as_ref().map_or(Instant::NEVER, |(_, until)| *until),
        };
        self.machines.iter().map(own).fold(self.switchboard.deadline(), Instant::min)
    }
}

fn round_up(time: Instant, grain: Duration) -> Instant {
    let nanos = u64::try_from((time - Instant::ZERO).as_nanos()).ok();
    let nanos = nanos.and_then(|nanos| nanos.checked_next_multiple_of(grain.as_nanos() as u64));
    nanos.map_or(Instant::NEVER, |nanos| Instant::ZERO + Duration::from_nanos(nanos))
}

fn config(
    number: usize,
    &Mix { peers, outpost, pool_size, lanes, max_payload, .. }: &Mix,
) -> String {
    let at = |server, kind| format!("{}:{}", host(server), port(kind));
    let urls = |kind| {
        let others = (0..peers).filter(|&other| other != number);
        Vec::from_iter(others.map(|other| format!("'nats://{}'", at(other, kind)))).join(",")
    };
    let mut config = format!("server_name: s{number}, ping_interval: '3s'\n");
    config += &format!("max_payload: {max_payload}\n");
    if number < peers {
        let (address, routes) = (at(number, Kind::Route), urls(Kind::Route));
        config += &format!(
            "jetstream {{store_dir: '/store'}}\n\
             cluster {{name: C, listen: '{address}', routes: [{routes}], pool_size: {pool_size}\n\
             lanes: {lanes}}}\n"
        );
    }
    let (leaf, gateway) = (at(number, Kind::Leaf), at(number, Kind::Gateway));
    let whole_api = "default_js_domain {'$G': ''}";
    config += &match (outpost, number < peers) {
        (None, _) => String::new(),
        (Some(Outpost::Leaf), true) => {
            format!("{whole_api}, leafnodes {{listen: '{leaf}', compression: 'off'}}")
        }
        (Some(Outpost::Leaf), false) => {
            format!("{whole_api}, leafnodes {{remotes: [{{urls: [{}]}}]}}", urls(Kind::Leaf))
        }
        (Some(Outpost::Gateway), true) => {
            format!("gateway {{name: C, listen: '{gateway}', connect_retries: 1000}}")
        }
        (Some(Outpost::Gateway), false) => format!(
            "gateway {{name: D, listen: '{gateway}', gateways: [{{name: C, urls: [{}]}}]}}",
            urls(Kind::Gateway)
        ),
    };
    config
}
