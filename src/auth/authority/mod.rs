//! The one authentication path.
//!
//! [`Court`] makes every decision and touches no clock, disk or socket. One thread feeds it, and
//! workers do what is slow, so that no check holds up a shard or another login.

mod archive;
mod callout;
mod case;
mod catalog;
mod charter;
mod claims;
mod complaint;
mod court;
mod desk;
mod docket;
mod doors;
mod events;
mod fetches;
#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/harness/inside/authority.rs"]
pub mod fuzz;
mod hashes;
mod library;
mod operator;
mod outbox;
mod peers;
mod proxies;
mod roster;
mod sync;
#[cfg(test)]
mod tests;
mod users;
mod verdict;
mod workers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use crossbeam_channel::{RecvTimeoutError, Sender};
use midge_shards::{Instant, ShardId};

use self::archive::Archive;
use self::court::Court;
use self::desk::{Desk, Inbox, Input};
pub use self::hashes::is_bcrypt;
use self::outbox::Action;
use self::workers::Workers;
use super::exchange::{Order, Policy};
use crate::identity::Identity;
use crate::options::Options;
use crate::system;

/// How many new logins are judged between looks at the inbox, where their logouts may wait.
const LOGINS_PER_TURN: usize = 16;

pub type Orders = Box<dyn Fn(ShardId, Order) + Send>;

/// Dropping it stops its threads.
pub struct Authority {
    desk: Desk,
    thread: Option<JoinHandle<()>>,
}

impl Authority {
    /// Builds the first policy, and starts the threads. `key` is the server's.
    pub fn start(
        options: Arc<Options>,
        identity: Arc<Identity>,
        key: nkeys::KeyPair,
        orders: Orders,
        system: system::Desk,
        shards: usize,
    ) -> Result<(Self, Arc<Policy>), String> {
        let no_thread = |error| format!("cannot start an authentication thread: {error}");
        let (desk, inbox) = desk::open();
        let archive = options.security.operators.as_ref().map(Archive::open).transpose()?;
        let archive = archive.flatten().map(Arc::new);
        let workers = Workers::start(archive.clone(), &desk).map_err(no_thread)?;
        let mut court = Court::new(options, identity, key, workers.staff(), Now::read())?;
        while load_at_start(&mut court, archive.as_deref()) {}
        let policy = court.open(Now::read());
        let clerk =
            Clerk { court, archive, inbox, workers, orders, system, shards, reloads: Vec::new() };
        let thread = thread::Builder::new().name("authority".into()).spawn(|| clerk.run());
        Ok((Self { desk, thread: Some(thread.map_err(no_thread)?) }, policy))
    }

    pub fn desk(&self) -> Desk {
        self.desk.clone()
    }

    /// Has an operator's accounts fetched now, or taken in when they turn up, without any login.
    pub fn load(&self, accounts: BTreeSet<String>) {
        self.desk.post(Input::Load(accounts));
    }

    /// Returns when shard 0 has been given the event.
    pub fn announce_lame_duck(&self) {
        let (done, result) = crossbeam_channel::bounded(1);
        self.desk.post(Input::LameDuck(done));
        let _ = result.recv();
    }

    /// Returns when shard 0 has been given the event that tells other servers of the shutdown.
    pub fn resign(&self) {
        let (done, result) = crossbeam_channel::bounded(1);
        self.desk.post(Input::Resign(done));
        // This fails only if the thread has ended.
        let _ = result.recv();
    }

    /// Changes everything or nothing. Returns when the policy and every revision have been sent.
    pub fn reload(&self, options: Arc<Options>) -> Result<(), String> {
        let (done, result) = crossbeam_channel::bounded(1);
        self.desk.post(Input::Reload(options, done));
        result.recv().unwrap_or_else(|_| Err("the server is stopping".into()))
    }
}

impl Drop for Authority {
    fn drop(&mut self) {
        self.desk.post(Input::Stop);
        if let Some(thread) = self.thread.take() {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

/// Does the store's jobs on this thread, and says whether there were any.
fn load_at_start(court: &mut Court, archive: Option<&Archive>) -> bool {
    court.work(0, Now::read());
    let mut was_busy = false;
    for action in court.take_actions() {
        if let (Action::Store(job), Some(archive)) = (action, archive) {
            court.stored(archive.run(job), Now::read());
            was_busy = true;
        }
    }
    was_busy
}

/// JWTs speak of the wall clock, and timeouts must not follow its jumps.
#[derive(Clone, Copy, Debug)]
struct Now {
    wall: jiff::Timestamp,
    steady: Instant,
}

impl Now {
    fn read() -> Self {
        Self { wall: jiff::Timestamp::now(), steady: Instant::now() }
    }

    fn system(self) -> SystemTime {
        self.wall.try_into().expect("it was read from the system")
    }

    /// Just after the wall clock will show `time`, unless it is set meanwhile.
    fn when(self, time: SystemTime) -> Instant {
        let wait = time.duration_since(self.system()).unwrap_or_default();
        self.steady + wait + Duration::from_millis(1)
    }
}

/// The thread around the court.
struct Clerk {
    court: Court,
    archive: Option<Arc<Archive>>,
    inbox: Inbox,
    workers: Workers,
    orders: Orders,
    system: system::Desk,
    shards: usize,
    /// Those that wait for a live connection's slow check.
    reloads: Vec<Sender<Result<(), String>>>,
}

impl Clerk {
    fn run(mut self) {
        loop {
            self.court.work(LOGINS_PER_TURN, Now::read());
            self.carry_out();
            let first = match self.inbox.next_by(self.court.deadline()) {
                Ok(input) => Some(input),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let (mut resigned, mut lamed) = (None, None);
            for input in first.into_iter().chain(self.inbox.backlog()) {
                let now = Now::read();
                match input {
                    Input::Request(request) => self.court.handle(request, now),
                    Input::Hashed(outcome) => self.court.hashed(outcome),
                    Input::Stored(outcome) => self.court.stored(outcome, now),
                    Input::Reload(options, done) => match self.court.reload(options.clone(), now) {
                        Ok(()) => {
                            self.archive.iter().for_each(|archive| archive.follow(&options));
                            self.reloads.push(done);
                        }
                        Err(error) => drop(done.send(Err(error))),
                    },
                    Input::Load(accounts) => accounts.iter().for_each(|it| self.court.load(it)),
                    Input::Ask(account, asker) => drop(asker.send(self.court.dossier(&account))),
                    Input::LameDuck(done) => lamed = Some(done),
                    Input::Resign(done) => resigned = Some(done),
                    Input::Stop => return,
                }
            }
            if let Some(done) = lamed {
                self.court.announce_lame_duck(Now::read());
                self.carry_out();
                let _ = done.send(());
            }
            if let Some(done) = resigned {
                self.court.resign(Now::read());
                self.carry_out();
                let _ = done.send(());
            }
        }
    }

    fn carry_out(&mut self) {
        self.system.note_other_servers(self.court.other_servers());
        for action in self.court.take_actions() {
            match action {
                Action::Order(shard, order) => (self.orders)(shard, order),
                Action::Announce(policy) => {
                    for shard in (0..).map(ShardId).take(self.shards) {
                        (self.orders)(shard, Order::Policy(policy.clone()));
                    }
                }
                Action::Hash(job) => self.workers.hash(job),
                Action::Store(job) => self.workers.store(job),
                Action::Canvass(canvass) => self.system.canvass(canvass),
            }
        }
        if !self.court.is_reviewing() {
            self.reloads.drain(..).for_each(|done| drop(done.send(Ok(()))));
        }
    }
}
