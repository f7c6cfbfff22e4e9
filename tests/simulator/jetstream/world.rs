//! One run: a few lives of a server on one store, and the scheduler that picks who moves next.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;
use midge_storage::disk::{Operation, Simulated};

use super::audit::audit;
use super::clients::Clients;
use super::ledger::Stream;
use super::server::{MOVES_MAX, Server};
use super::store::Setup;
use super::workload::Move;
use super::{Fault, Outcome, Violation, verdict};
use crate::shard::Word;
use crate::simulator::network::Clock;
use crate::simulator::publishers::Publishers;

/// Longer than any timer that tries the disk again.
const PATIENCE: Duration = Duration::from_millis(2500);
/// Clients hold back while this many answers are owed.
const OWED_MAX: usize = 16;

#[derive(Clone, Copy)]
pub struct Plan {
    /// Of the clients, in each of the server's lives, at most.
    pub operations: usize,
    /// On average.
    pub points_per_cut: u32,
    pub cut: Cut,
    pub sync_interval: Option<Duration>,
    /// The disk fails to wake the shards.
    pub is_disk_silent: bool,
    /// They take the place of the ledger's clients.
    pub has_publishers: bool,
    /// A cut may cost them acknowledged writes, and be reported as damage.
    pub expects_loss: bool,
}

#[derive(Clone, Copy)]
pub enum Cut {
    Power,
    Process,
}

impl Default for Plan {
    fn default() -> Self {
        let (cut, sync_interval) = (Cut::Power, None);
        Self {
            operations: 120,
            points_per_cut: 100,
            cut,
            sync_interval,
            is_disk_silent: false,
            has_publishers: false,
            expects_loss: false,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub cuts: usize,
    pub sights: BTreeSet<&'static str>,
    transcript: u64,
    points: u64,
}

pub struct World {
    plan: Plan,
    random: Rng,
    server: Server,
    clients: Clients,
    cutter: Cutter,
}

/// Tries crashes on copies of the disk.
struct Cutter {
    plan: Plan,
    random: Rng,
    cuts: usize,
    /// Each copy is held against them too.
    publishers: Option<Publishers>,
}

impl Cut {
    fn apply(self, disk: &Simulated) -> Simulated {
        let copy = match self {
            Self::Power => disk.crash(),
            Self::Process => disk.kill(),
        };
        copy.set_capacity(None);
        copy
    }
}

impl Cutter {
    /// Just before a point, clients know the most that they can with the disk as it is.
    fn before_point(&mut self, disk: &Simulated, ledger: &[Stream], now: Instant) -> Outcome {
        if self.random.u32(..self.plan.points_per_cut) > 0 {
            return Ok(());
        }
        self.cuts += 1;
        let (mut setup, clock) = (Setup::random(None, &mut self.random), Clock::default());
        // What the audit writes is of no interest.
        (setup.credit, setup.tuning.checkpoint_bytes) = (usize::MAX, 1 << 30);
        setup.tuning.checkpoint_delay = Duration::from_secs(60);
        setup.expects_damage = self.plan.expects_loss;
        clock.skip_to(now);
        Server::start(self.plan.cut.apply(disk), setup, clock, self.random.fork(), |_| Ok(()))
            .and_then(|mut server| match &self.publishers {
                Some(publishers) => publishers.audit(&mut server, false).map(drop),
                None => verdict::check(ledger, &audit(&mut server, ledger)?),
            })
            .map_err(|Violation(fault, detail)| {
                Violation(fault, format!("{detail}, after a cut at point {}", disk.points()))
            })
    }
}

impl World {
    pub fn run(seed: u64, plan: Plan) -> Outcome<Run> {
        let mut random = Rng::with_seed(seed);
        let publishers = plan.has_publishers.then(|| Publishers::new(0, plan.expects_loss));
        let mut cutter = Cutter { plan, random: random.fork(), cuts: 0, publishers };
        let disk = Simulated::new(random.u64(..));
        let server = start(disk, Clock::default(), &[], &mut cutter, &mut random)?;
        let mut world = Self { plan, random, server, clients: Clients::default(), cutter };
        let has_faults = seed % 2 == 1;
        for _ in 0..world.random.u8(1..4) {
            world.live(has_faults)?;
            world.restart()?;
        }
        world.live(has_faults)?;
        world.finish()
    }

    fn live(&mut self, has_faults: bool) -> Outcome {
        if self.plan.is_disk_silent {
            self.server.store.alarms.clear();
        }
        for _ in 0..self.random.usize(2..5) {
            let is_narrow = self.random.u8(..5) == 0;
            self.server.connect(if is_narrow { self.random.usize(200..2000) } else { usize::MAX });
        }
        for _ in 0..3 {
            let is_faulty = has_faults && self.random.bool();
            if is_faulty {
                self.break_disk();
            } else if self.clients.are_faults_about {
                self.mend_disk()?;
            }
            let operations = self.random.usize(1..=self.plan.operations / 3);
            self.work(operations)?;
            if is_faulty && self.random.bool() {
                self.await_answers()?;
            }
        }
        Ok(())
    }

    fn work(&mut self, mut operations: usize) -> Outcome {
        // How many moves the disk and the shards make for each of the clients', and so what races.
        let disk_moves = 1 << self.random.u8(..5);
        let shard_moves = self.server.shards.count() << self.random.u8(1..5);
        while operations > 0 {
            let draw = self.random.usize(..=disk_moves + shard_moves);
            if draw > disk_moves {
                self.server.shards.move_one(&mut self.random);
            } else if draw > 0 {
                self.pass_point()?;
            } else {
                operations -= usize::from(self.move_a_client()?);
            }
        }
        Ok(())
    }

    /// Returns whether it did anything.
    fn move_a_client(&mut self) -> Outcome<bool> {
        self.read()?;
        match self.random.u8(..100) {
            0..5 => self.server.lull()?,
            5..8 => self.await_answers()?,
            8 => {
                let pause = Duration::from_millis(self.random.u64(..600));
                self.server.clock.skip_to(self.server.clock.tick() + pause);
            }
            _ if self.clients.owed().count() >= OWED_MAX => {}
            _ => {
                let Self { clients, random, server, .. } = self;
                let (connection, now) = (random.choice(&server.connections), server.clock.tick());
                let connection = connection.expect("there are some");
                if let Some(publishers) = &mut self.cutter.publishers {
                    publishers.act(
                        connection,
                        server.clock.wall(),
                        clients.are_faults_about,
                        random,
                    );
                    return Ok(true);
                }
                return Ok(Move { clients, connection, random, now }.make().is_some());
            }
        }
        Ok(false)
    }

    fn read(&mut self) -> Outcome {
        self.server.read();
        for connection in &mut self.server.connections {
            for frame in std::mem::take(&mut connection.frames) {
                match &mut self.cutter.publishers {
                    Some(publishers) => publishers.hear(&frame, self.clients.are_faults_about)?,
                    None => self.clients.hear(&frame, connection, self.server.clock.tick())?,
                }
            }
        }
        Ok(())
    }

    fn pass_point(&mut self) -> Outcome {
        if !self.server.store.disk.is_idle() {
            self.read()?;
            let Server { store, clock, shards, .. } = &self.server;
            self.cutter.before_point(&store.disk, &self.clients.streams, clock.tick())?;
            store.step(shards);
        }
        Ok(())
    }

    /// Runs, and lets time pass when nothing else can happen, until `is_done` or out of patience.
    fn wait(&mut self, is_done: impl Fn(&Self) -> bool) -> Outcome {
        let until = self.server.clock.tick() + PATIENCE;
        for _ in 0..MOVES_MAX {
            self.server.lull()?;
            self.read()?;
            if !self.server.store.disk.is_idle() {
                self.pass_point()?;
                continue;
            }
            let now = self.server.clock.tick();
            self.clients.check_nobody_waits(now)?;
            if is_done(self) || now > until {
                return Ok(());
            }
            self.server.clock.skip_to(self.server.shards.deadline().min(until));
        }
        Err(Violation(Fault::Spins, "the disk is never idle".into()))
    }

    fn await_answers(&mut self) -> Outcome {
        let is_served = |world: &Self| world.cutter.publishers.iter().all(|it| it.owed.is_empty());
        self.wait(|world| world.clients.owed().next().is_none() && is_served(world))?;
        ensure!(is_served(self), Stuck, "a publisher has no answer");
        let owed: Vec<_> = self.clients.owed().collect();
        ensure!(owed.is_empty(), Stuck, "no answer to {owed:?}");
        Ok(())
    }

    fn break_disk(&mut self) {
        self.clients.expect_faults();
        let (disk, random) = (&self.server.store.disk, &mut self.random);
        if random.u8(..3) == 0 {
            return disk.set_capacity(Some(disk.used() + random.u64(..8 << 10)));
        }
        for operation in [Operation::Write, Operation::Flush, Operation::Directory] {
            disk.set_failure_rate(operation, random.choice([0.0, 0.03, 0.1, 0.4]).unwrap());
        }
        // It would drop what has been acknowledged, as a power cut does.
        if self.plan.sync_interval.is_some() && !self.plan.expects_loss {
            disk.set_failure_rate(Operation::Flush, 0.0);
        }
    }

    /// Once the server has had time to notice, nothing may fail any more.
    fn mend_disk(&mut self) -> Outcome {
        self.server.store.disk.set_capacity(None);
        for operation in [Operation::Write, Operation::Flush, Operation::Directory] {
            self.server.store.disk.set_failure_rate(operation, 0.0);
        }
        self.wait(|_| false)?;
        self.clients.are_faults_about = false;
        Ok(())
    }

    fn restart(&mut self) -> Outcome {
        if self.random.u8(..4) == 0 {
            self.stop()?;
        }
        self.read()?;
        // Clients could not tell which of their streams are left.
        let is_kill = self.random.u8(..4) == 0 || self.plan.expects_loss;
        let cut = if is_kill { Cut::Process } else { self.plan.cut };
        let (disk, clock) = (cut.apply(&self.server.store.disk), self.server.clock.clone());
        self.clients.hang_up(clock.tick());
        self.cutter.publishers.iter_mut().for_each(Publishers::restart);
        self.clients.are_faults_about = false;
        self.server =
            start(disk, clock, &self.clients.streams, &mut self.cutter, &mut self.random)?;
        Ok(())
    }

    fn stop(&mut self) -> Outcome {
        // What has been sent is taken in, and so must be answered.
        self.server.lull()?;
        for word in [|| Word::StopInput, || Word::StopJetStream] {
            (0..self.server.shards.count()).for_each(|at| self.server.shards.tell(at, word()));
            self.server.lull()?;
        }
        self.clients.expect_faults();
        let has_stopped =
            |world: &Self| world.server.shards.iter().all(|it| it.has_jetstream_stopped());
        self.wait(has_stopped)?;
        ensure!(has_stopped(self), Stuck, "the server does not stop");
        self.clients.sights.insert("a clean stop");
        Ok(())
    }

    /// Audits the server that is running, whose memory must be as good as its disk.
    fn finish(mut self) -> Outcome<Run> {
        if self.clients.are_faults_about {
            self.mend_disk()?;
            self.work(10)?;
        }
        self.await_answers()?;
        self.server.connections.drain(..).for_each(|connection| connection.close());
        let Clients { streams, mut sights, transcript, .. } = self.clients;
        if let Some(publishers) = &self.cutter.publishers {
            sights.extend(publishers.audit(&mut self.server, true)?);
        }
        verdict::check(&streams, &audit(&mut self.server, &streams)?)?;
        streams.iter().try_for_each(Stream::check_expectations)?;

        let disk = &self.server.store.disk;
        let has_block = disk.files().iter().any(|path| path.starts_with("/store/blocks"));
        sights.extend(has_block.then_some("a block"));
        Ok(Run {
            cuts: self.cutter.cuts,
            sights,
            transcript: transcript.finish(),
            points: disk.points(),
        })
    }
}

/// With a new number of shards, and new sizes. Recovery has its I/O points too.
fn start(
    disk: Simulated,
    clock: Clock,
    ledger: &[Stream],
    cutter: &mut Cutter,
    random: &mut Rng,
) -> Outcome<Server> {
    let (mut setup, now) = (Setup::random(cutter.plan.sync_interval, random), clock.tick());
    setup.expects_damage = cutter.plan.expects_loss;
    Server::start(disk, setup, clock, random.fork(), |disk| cutter.before_point(disk, ledger, now))
}
