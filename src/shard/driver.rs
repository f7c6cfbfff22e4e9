//! Runs a shard's logic on a real core, and sleeps when there is nothing to do.

use std::net::TcpStream;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use midge_shards::mesh::Port;
use midge_shards::{Bell, Core, Instant, LoadMeter, Reactor, ShardId};

use super::{Edge, Shard, turn};
use crate::client::Arrival;
use crate::identity::Identity;
use crate::monitor::ShardReport;
use crate::options::Options;
use crate::routing::Crossing;

/// What other threads ask of a shard. It counts as input to the next turn.
pub enum Command {
    Place(TcpStream, Arrival),
    /// Answered at the end of that turn.
    Report(Sender<ShardReport>),
    StopInput,
    Stop,
}

/// The way to send a shard commands.
#[derive(Clone)]
pub struct Mailbox {
    commands: Sender<Command>,
    bell: Bell,
}

impl Mailbox {
    /// The queue has no bound of its own: descriptors bound new connections, and whoever asks for
    /// a report waits for it.
    pub fn new(bell: Bell) -> (Self, Receiver<Command>) {
        let (commands, receiver) = crossbeam_channel::unbounded();
        (Self { commands, bell }, receiver)
    }

    /// Does nothing if the shard has stopped.
    pub fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            self.bell.ring();
        }
    }
}

/// All that a shard takes to its thread.
pub struct Driver {
    pub port: Port<Crossing>,
    pub commands: Receiver<Command>,
    pub bells: Arc<[Bell]>,
    pub cpu: Option<usize>,
    pub options: Arc<Options>,
    pub identity: Arc<Identity>,
}

struct Machine {
    core: Core,
    bells: Arc<[Bell]>,
}

impl Edge for Machine {
    type Sockets = Reactor;

    fn sockets(&mut self) -> &mut Reactor {
        &mut self.core.reactor
    }

    fn now(&mut self) -> Instant {
        Instant::now()
    }

    fn ring_bell(&mut self, shard: ShardId) {
        self.bells[shard.index()].ring();
    }
}

impl Driver {
    pub async fn run(self, core: Core) {
        let Self { port, commands, bells, cpu, options, identity } = self;
        let (steps, busy_poll) = (turn(&port), options.shards.busy_poll);
        let mut shard = Shard::new(port, options, identity, fastrand::u64(..));
        let mut machine = Machine { core, bells };
        let mut meter = LoadMeter::new(Instant::now());
        let (mut askers, mut stopping) = (Vec::new(), false);
        loop {
            // Only those that are there now, so that a flood of connections cannot hold up the turn.
            for command in commands.try_iter().take(commands.len()) {
                match command {
                    Command::Place(stream, arrival) => shard.place(stream, arrival),
                    Command::Report(asker) => askers.push(asker),
                    Command::StopInput => shard.stop_input(),
                    Command::Stop => {
                        shard.stop();
                        stopping = true;
                    }
                }
            }
            for &step in &steps {
                shard.step(step, &mut machine);
            }
            for asker in askers.drain(..) {
                let now = Instant::now();
                let (load, busy) = (meter.load(now), meter.busy(now));
                // The asker may have given up.
                let _ = asker.send(ShardReport { cpu, load, busy, ..shard.report() });
            }
            if stopping && shard.connections() == 0 {
                return;
            }

            // The turn may have reaped the bell of a command that came too late for it.
            let deadline = if commands.is_empty() { shard.deadline() } else { Instant::ZERO };
            machine.core.submit().await;
            let idle_from = Instant::now();
            let mut idle_until = idle_from;
            if deadline > idle_from && !machine.core.has_completions() {
                let spin_until =
                    (!busy_poll.is_zero()).then(|| deadline.min(idle_from + busy_poll));
                machine.wait(shard.port(), spin_until, deadline).await;
                idle_until = Instant::now();
            }
            meter.record_idle(idle_from, idle_until);
        }
    }
}

impl Machine {
    /// Spins, then sleeps, until there is work.
    async fn wait(
        &mut self,
        port: &mut Port<Crossing>,
        spin_until: Option<Instant>,
        deadline: Instant,
    ) {
        while spin_until.is_some_and(|until| Instant::now() < until) {
            if self.core.has_completions() || port.has_work() {
                return;
            }
            self.core.submit().await;
        }
        if port.fall_asleep() {
            self.core.sleep(deadline).await;
            port.get_up();
        }
    }
}
