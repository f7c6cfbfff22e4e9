//! JetStream on one shard: the streams that live there, with their consumers.
//!
//! It sees the rest of the server only as a [`Host`], and the disk only as a [`Storage`].

mod api;
mod books;
mod cluster;
mod config;
mod consumer;
mod context;
mod directory;
mod host;
mod inbox;
pub mod limits;
mod memo;
mod meter;
pub mod report;
mod residents;
mod share;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{Change, Storage, Time};

use crate::auth::exchange::Policy;
pub use api::{ApiStats, Moment, is_call};
use api::{Foreign, Relays};
use cluster::Letter;
pub use cluster::{Cluster, PREFIX as CLUSTER_PREFIX};
pub use config::{API_LEVEL, is_valid_name};
use context::{Context, World};
use directory::Directory;
pub use host::{
    ALL_CALLS, ANSWERER, API_PREFIX, AUDIT_SUBJECT, Host, Inlet, Neighbour, Signal, Tap, Want,
    Watch, is_answerer, is_server,
};
pub use inbox::Inbox;
use limits::Settings;
pub use memo::Memo;
use report::{Query, Report, Trouble};
use residents::{Events, Resident, Residents};
pub use share::{Capacity, Share, share_out};
pub use stream::StreamState;

/// How long a stop waits for the answers of other shards, which are stopping too.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// The moment of a turn.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Instant,
    pub time: Time,
}

pub struct JetStream {
    storage: Storage,
    cluster: Cluster,
    residents: Residents,
    /// On one shard only.
    directory: Option<Directory>,
    /// That of the last turn.
    policy: Option<Arc<Policy>>,
    settings: Settings,
    random: fastrand::Rng,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    AskedToStop,
    /// Calls that have come may still be on their way between the shards, until this moment.
    Draining(Instant),
    Suspending,
    Closing,
}

impl JetStream {
    /// Its streams subscribe in the first turn, which is due at once.
    pub fn new(mut storage: Storage, share: Share, cluster: Cluster, seed: u64) -> Self {
        let Share { settings, streams, stillborn, directory } = share;
        let mut residents = Residents::default();
        for (id, books, charter, image) in streams {
            residents.add(Resident::dormant(id, storage.adopt(image), books, charter));
        }
        for image in stillborn {
            let key = storage.adopt(image);
            storage.propose(key, &Change::Delete);
        }
        let random = fastrand::Rng::with_seed(seed);
        Self {
            storage,
            cluster,
            residents,
            directory,
            policy: None,
            settings,
            random,
            phase: Phase::Serving,
        }
    }

    /// Handles what has come, applies what is committed, delivers, and starts the next commit.
    ///
    /// `inbox` is left empty. A `policy` that is not the last turn's is put in force first.
    pub fn turn(
        &mut self,
        Clock { now, time }: Clock,
        policy: &Arc<Policy>,
        inbox: &mut Inbox,
        host: &mut dyn Host,
    ) {
        let is_new = !self.policy.as_ref().is_some_and(|last| Arc::ptr_eq(last, policy));
        if is_new {
            self.adopt_policy(policy);
            self.cluster.adopt_policy(policy, host);
        }
        let Self { storage, cluster, residents, directory, settings, random, phase, .. } = self;
        let (limits, domain) = (&settings.limits, &settings.domain);
        let world = World { host, cluster, policy, limits, domain, now, time, random };
        let cx = &mut Context { world, storage };
        if is_new {
            residents.follow_policy(cx);
        }

        if cx.world.cluster.is_on() {
            cx.world.cluster.receive(inbox, now, cx.world.host);
            Relays::tend(&mut cx.world);
            Foreign::take(inbox, &mut cx.world);
            while let Some((_from, letter)) = cx.world.cluster.next_letter() {
                match letter {
                    Letter::Directory(_) => {}

                    Letter::Stream(..) => {}

                    Letter::Groups(_) => {}
                }
            }
        }

        let had_memos = !inbox.memos.is_empty();
        if !inbox.is_empty() {
            residents.take_messages(inbox, cx);
            for memo in inbox.memos.drain(..) {
                match (memo, &mut *directory) {
                    (Memo::ToResidents(order), _) => residents.orders.push_back(order),
                    (Memo::ToDirectory(notice), Some(it)) => it.hear(notice, &mut cx.world),
                    (Memo::ToDirectory(_), None) => unreachable!("it was sent to the wrong shard"),
                }
            }
        }
        residents.obey_orders(cx);
        if let Some(directory) = directory {
            directory.work(&mut cx.world);
        }
        if *phase != Phase::Serving {
            let is_quiet = !had_memos
                && residents.orders.is_empty()
                && directory.as_ref().is_none_or(Directory::is_idle);
            *phase = phase.advance(is_quiet, residents, cx);
        }

        let uptime = now - Instant::ZERO;
        cx.storage.poll(uptime, &mut Events { residents, world: &mut cx.world });
        residents.run(cx);
        if *phase == Phase::Suspending && residents.are_at_rest() {
            cx.storage.close();
            *phase = Phase::Closing;
        }
        cx.storage.submit(uptime);
    }

    /// When a turn is next needed, if nothing comes. `has_room` is as [`Host::has_room`] will be.
    #[inline]
    pub fn deadline(&self, has_room: bool) -> Instant {
        if self.directory.as_ref().is_some_and(Directory::has_work) {
            return Instant::ZERO;
        }
        let stop = match self.phase {
            Phase::AskedToStop => Instant::ZERO,
            Phase::Draining(_) if self.directory.as_ref().is_none_or(Directory::is_idle) => {
                Instant::ZERO
            }
            Phase::Draining(until) => until,
            Phase::Serving | Phase::Suspending | Phase::Closing => Instant::NEVER,
        };
        let storage = self.storage.deadline().map_or(Instant::NEVER, |due| Instant::ZERO + due);
        self.residents.deadline(has_room).min(storage).min(stop).min(self.cluster.deadline())
    }

    /// One slice of the answer, as of the last turn, whose `policy` this must be.
    pub fn report(
        &mut self,
        Clock { now, time }: Clock,
        policy: &Policy,
        query: &Query,
        host: &mut dyn Host,
    ) -> Report {
        let Self { storage, cluster, residents, directory, settings, random, .. } = self;
        let mut report = Report::default();
        if query.from == 0 {
            directory.iter().for_each(|directory| directory.report(query, &mut report));
            report.troubles.extend(storage.obstacle().map(|obstacle| {
                let shard = host.shard().index();
                let sentence = format!("JetStream cannot write on shard {shard}: {obstacle}");
                Trouble { stream: None, sentence }
            }));
        }
        let (limits, domain) = (&settings.limits, &settings.domain);
        let world = World { host, cluster, policy, limits, domain, now, time, random };
        residents.survey(query, &mut report, &mut Context { world, storage });
        report
    }

    /// Starts a clean stop: what has come is committed and answered, and then the store is closed.
    pub fn stop(&mut self) {
        if self.phase == Phase::Serving {
            self.phase = Phase::AskedToStop;
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Closing && self.storage.is_closed()
    }

    #[cold]
    fn adopt_policy(&mut self, policy: &Arc<Policy>) {
        if let Some(settings) = &policy.options.jetstream {
            self.settings.clone_from(settings);
        }
        if let Some(directory) = &mut self.directory {
            directory.adopt_policy(policy, &self.settings);
        }
        self.policy = Some(policy.clone());
    }
}

impl Phase {
    /// `is_quiet` says that no call is on its way, as far as this shard can tell.
    #[cold]
    fn advance(self, is_quiet: bool, residents: &mut Residents, cx: &mut Context) -> Self {
        match self {
            Self::AskedToStop => Self::Draining(cx.world.now + STOP_GRACE),
            Self::Draining(until) if is_quiet || cx.world.now >= until => {
                residents.close(cx);
                Self::Suspending
            }
            _ => self,
        }
    }
}
