//! Runs a shard's logic on a real core, and sleeps when there is nothing to do.

use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use midge_shards::mesh::Port;
use midge_shards::{Bell, Core, Instant, LoadMeter, Reactor, ShardId};
use midge_storage::{Root, Storage};

use super::disk::Direct;
use super::{Edge, Shard, Step, Word, turn};
use crate::auth::exchange::Policy;
use crate::client::Errand;
use crate::client::report::ShardReport;
use crate::identity::Identity;
use crate::jetstream::report::{Query, Report};
use crate::jetstream::{Cluster, JetStream, Share};
use crate::monitor::Visit;
use crate::routing::Crossing;

/// At the least, between two trims of the pools. A shard that sleeps is not woken for one.
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// What other threads ask of a shard.
pub enum Command {
    Hear(Word<TcpStream>),
    /// Answered at the end of the next turn.
    Report(Sender<ShardReport>),
    /// The same, with one slice of what JetStream has to say.
    Inspect(Query, Sender<Report>),
    /// Run at the end of the next turn.
    Visit(Visit),
    /// Answered, by being dropped, once a turn has handled what the sockets held when it was sent.
    HandleInput(Sender<()>),
    /// The same, once JetStream's leaders have made way.
    Resign(Sender<()>),
    /// The same, once JetStream has closed its store.
    StopJetStream(Sender<()>),
    HandIdleSocketsTo(Sender<TcpStream>),
}

/// The way to send a shard commands.
#[derive(Clone)]
pub struct Mailbox {
    commands: Sender<Command>,
    bell: Bell,
}

impl Mailbox {
    /// The queue has no bound of its own: nearly all that it carries is about a connection or
    /// answers an errand, and whoever asks for a report waits for it.
    pub fn new(bell: Bell) -> (Self, Receiver<Command>) {
        let (commands, receiver) = crossbeam_channel::unbounded();
        (Self { commands, bell }, receiver)
    }

    pub fn tell(&self, word: Word<TcpStream>) {
        self.send(Command::Hear(word));
    }

    pub fn backlog(&self) -> usize {
        self.commands.len()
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
    pub policy: Arc<Policy>,
    pub identity: Arc<Identity>,
    pub seed: [u8; 40],
    /// Counts the closed connections of all shards.
    pub closures: Arc<AtomicUsize>,
    pub jetstream: Option<Allotment>,
    /// Hands an errand to its thread, without blocking.
    pub errands: Box<dyn Fn(Errand) + Send>,
}

/// A shard's part of JetStream, before it has a disk.
pub struct Allotment {
    pub root: Root,
    pub settings: midge_storage::Settings,
    pub share: Share,
    pub seeds: [u64; 2],
}

struct Machine {
    core: Core,
    bells: Arc<[Bell]>,
    errands: Box<dyn Fn(Errand) + Send>,
}

impl Edge for Machine {
    type Sockets = Reactor;

    fn sockets(&mut self) -> &mut Reactor {
        &mut self.core.reactor
    }

    fn now(&mut self) -> Instant {
        Instant::now()
    }

    fn wall_clock(&mut self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }

    fn run_errand(&mut self, errand: Errand) {
        (self.errands)(errand);
    }

    fn ring_bell(&mut self, shard: ShardId) {
        self.bells[shard.index()].ring();
    }
}

impl Driver {
    pub async fn run(self, core: Core) {
        let Self { port, commands, bells, cpu, policy, identity, seed, jetstream, errands, .. } =
            self;
        let (steps, busy_poll) = (turn(&port), policy.options.shards.busy_poll);
        let jetstream = jetstream.map(|Allotment { root, settings, share, seeds }| {
            let storage = Storage::new(Rc::new(Direct::new(&core)), root, settings, seeds[0]);
            JetStream::new(storage, share, Cluster::new(&policy, &identity, port.id()), seeds[1])
        });
        let mut shard = Shard::new(port, policy, identity, jetstream, seed);
        shard.dispatch().clients.figures.history.closures = self.closures;
        let mut machine = Machine { core, bells, errands };
        let mut meter = LoadMeter::new(Instant::now());
        let (mut askers, mut inspectors, mut stopper) = (Vec::new(), Vec::new(), None);
        let (mut visits, mut resigner) = (Vec::new(), None);
        let (mut awaiting_reap, mut awaiting_turn) = (Vec::new(), Vec::new());
        let mut trim_at = Instant::ZERO;
        loop {
            for &step in &steps {
                shard.step(step, &mut machine);
                // After the reap, so that what caused any input has been heard. Only those that are
                // there now, so that a flood of them cannot hold up the turn.
                if step == Step::Reap {
                    for command in commands.try_iter().take(commands.len()) {
                        match command {
                            Command::Hear(word) => shard.hear(word),
                            Command::Report(asker) => askers.push(asker),
                            Command::Inspect(query, asker) => inspectors.push((query, asker)),
                            Command::Visit(visit) => visits.push(visit),
                            Command::HandleInput(waiter) => awaiting_reap.push(waiter),
                            Command::HandIdleSocketsTo(keeper) => {
                                machine.core.reactor.hand_idle_sockets_to(keeper);
                            }
                            Command::Resign(waiter) => {
                                shard.hear(Word::Resign);
                                resigner = Some(waiter);
                            }
                            Command::StopJetStream(waiter) => {
                                shard.hear(Word::StopJetStream);
                                stopper = Some(waiter);
                            }
                        }
                    }
                }
            }
            for asker in askers.drain(..) {
                let now = Instant::now();
                let (load, busy) = (meter.load(now), meter.busy(now));
                let (sustained_load, flushes) =
                    (meter.sustained_load(now), machine.core.files().flushes());
                let report =
                    ShardReport { cpu, load, sustained_load, busy, flushes, ..shard.report() };
                // The asker may have given up.
                let _ = asker.send(report);
            }
            for (query, asker) in inspectors.drain(..) {
                let _ = asker.send(shard.inspect(&query));
            }
            visits.drain(..).for_each(|visit| visit(shard.dispatch()));
            // This turn's reap came before the command, and may have missed earlier input.
            awaiting_turn.clear();
            awaiting_turn.append(&mut awaiting_reap);
            resigner.take_if(|_| shard.has_resigned());
            stopper.take_if(|_| shard.has_jetstream_stopped());
            if shard.has_stopped() {
                return;
            }

            let deadline = if awaiting_turn.is_empty() { shard.deadline() } else { Instant::ZERO };
            machine.core.submit().await;
            let idle_from = Instant::now();
            if idle_from >= trim_at {
                shard.trim();
                trim_at = idle_from + TRIM_INTERVAL;
            }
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
