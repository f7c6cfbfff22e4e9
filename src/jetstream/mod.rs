//! JetStream on one shard: the streams that live there, with their consumers.
//!
//! It sees the rest of the server only as a [`Host`], and the disk only as a [`Storage`].

mod alerts;
mod api;
pub mod archive;
mod books;
mod cluster;
mod config;
mod consumer;
mod context;
mod directory;
mod findings;
mod groups;
mod host;
mod inbox;
mod inlet;
mod memo;
mod meter;
pub mod report;
mod residents;
mod share;
mod standing;
mod stop;
mod stream;
mod succession;
pub mod totals;

use std::sync::Arc;

use midge_shards::Instant;
use midge_storage::{Change, Storage, Time};

use crate::auth::exchange::Policy;
use crate::options::jetstream::settings::Settings;
use alerts::Alerts;
pub use api::{ApiStats, Moment, is_call, is_for_cluster, names_its_client};
use api::{Foreign, Relays};
use cluster::Letter;
pub use cluster::{Cluster, PREFIX as CLUSTER_PREFIX, account_mark, boot_of};
pub use config::API_LEVEL;
use context::{Context, World};
use directory::{Clustered, Directory};
pub use findings::Findings;
use groups::{Groups, Listener};
pub use host::{
    ALL_CALLS, API_PREFIX, AUDIT_SUBJECT, DIRECT_QUEUE, Host, Neighbour, Signal, Tap, Want, Watch,
};
pub use inbox::Inbox;
pub use inlet::{ANSWERER, Inlet, MQTT_STORE, REQUESTER, is_answerer, may_call};
pub use memo::Memo;
pub use meter::Meter;
use report::{GroupReport, Place, Query, Report, Trouble};
use residents::{Events, Resident, Residents};
pub use share::{Capacity, Share, check_store, share_out};
use stop::Phase;
pub use stream::{SourceInfo, StreamState, Verdict};

/// The moment of a turn.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Instant,
    pub time: Time,
}

pub struct JetStream {
    storage: Storage,
    cluster: Cluster,
    groups: Groups,
    residents: Residents,
    /// On one shard only.
    directory: Option<Directory>,
    /// That of the last turn.
    policy: Option<Arc<Policy>>,
    settings: Settings,
    random: fastrand::Rng,
    phase: Phase,
    alerts: Alerts,
}

impl JetStream {
    /// Its streams subscribe in the first turn, which is due at once.
    pub fn new(mut storage: Storage, share: Share, cluster: Cluster, seed: u64) -> Self {
        let Share { settings, streams, replicas, hidden, metadata, stillborn, directory, register } =
            share;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut groups = Groups::default();
        if cluster.is_on() {
            groups = Groups::new(&cluster, register, random.u64(..));
            if directory.is_some() {
                groups.open_metadata(metadata.map(|image| storage.adopt(image)), &mut storage);
            }
        }
        let mut residents = Residents::default();
        for (id, books, charter, image) in streams {
            residents.add(Resident::dormant(id, storage.adopt(image), books, charter));
        }
        for (id, books, image) in replicas {
            let key = storage.adopt(image);
            groups.resume(key, &mut storage);
            residents.add(Resident::recovered(id, key, books, &storage));
        }
        for image in hidden {
            groups.resume(storage.adopt(image), &mut storage);
        }
        for image in stillborn {
            let key = storage.adopt(image);
            storage.propose(key, &Change::Delete);
        }
        Self {
            storage,
            cluster,
            groups,
            residents,
            directory,
            policy: None,
            settings,
            random,
            phase: Phase::Serving,
            alerts: Alerts::default(),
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
        let Self {
            storage,
            cluster,
            groups,
            residents,
            directory,
            settings,
            random,
            phase,
            alerts,
            ..
        } = self;
        let (limits, domain) = (&settings.limits, &settings.domain);
        let world = World { host, cluster, policy, limits, domain, now, time, random };
        let cx = &mut Context { world, storage, groups };
        if is_new {
            residents.follow_policy(cx);
        }

        let is_clustered = cx.world.cluster.is_on();
        if is_clustered {
            hear_cluster(inbox, directory, cx);
        }

        let had_memos = !inbox.memos.is_empty();
        if !inbox.is_empty() {
            residents.take_messages(inbox, cx);
            for memo in inbox.memos.drain(..) {
                match (memo, &mut *directory) {
                    (Memo::ToResidents(order), _) => residents.orders.push_back(order),
                    (Memo::Alert(alert), _) => alerts.hear(alert, &mut cx.world),
                    (Memo::ToDirectory(notice), Some(it)) => it.hear(notice, cx),
                    (Memo::ToDirectory(_), None) => unreachable!("it was sent to the wrong shard"),
                }
            }
        }
        residents.obey_orders(cx);
        if let Some(directory) = directory {
            directory.work(cx);
        }
        if *phase != Phase::Serving {
            let is_quiet = !had_memos
                && residents.orders.is_empty()
                && directory.as_ref().is_none_or(Directory::is_idle);
            *phase = phase.advance(is_quiet, residents, cx);
            if let (Phase::Suspending(_), Some(directory)) = (*phase, clustered(directory)) {
                directory.stop(&mut cx.world);
            }
        }

        apply(residents, cx);
        if is_clustered {
            // A flush or an acknowledgement that commits an entry has it answered in this turn.
            let has_committed = cx.groups.receive(cx.storage, &mut cx.world);
            spread_news(residents, directory, cx);
            if has_committed {
                apply(residents, cx);
            }
            cx.groups.promote(cx.storage, &cx.world);
            spread_news(residents, directory, cx);
            if let Some(directory) = clustered(directory) {
                directory.follow_metadata(cx);
            }
        }
        residents.run(cx);
        phase.finish(residents, cx);
        if *phase == Phase::Serving {
            alerts.tend(cx);
        }
        if is_clustered {
            cx.groups.flush(cx.storage, &mut cx.world);
            spread_news(residents, directory, cx);
        }
        cx.storage.submit(now - Instant::ZERO);
    }

    /// When a turn is next needed, if nothing comes. `has_room` is as [`Host::has_room`] will be.
    #[inline]
    pub fn deadline(&self, has_room: bool) -> Instant {
        let directory = self.directory.as_ref().map_or(Instant::NEVER, Directory::deadline);
        let stop = self.phase.deadline(|| self.directory.as_ref().is_none_or(Directory::is_idle));
        let storage = self.storage.deadline().map_or(Instant::NEVER, |due| Instant::ZERO + due);
        let peers = self.cluster.deadline().min(self.groups.deadline());
        let alerts =
            if self.phase == Phase::Serving { self.alerts.deadline() } else { Instant::NEVER };
        self.residents
            .deadline(has_room)
            .min(storage)
            .min(stop)
            .min(peers)
            .min(directory)
            .min(alerts)
    }

    /// One slice of the answer, as of the last turn, whose `policy` this must be.
    pub fn report(
        &mut self,
        Clock { now, time }: Clock,
        policy: &Policy,
        query: &Query,
        host: &mut dyn Host,
    ) -> Report {
        let Self { storage, cluster, groups, residents, directory, settings, random, .. } = self;
        let (mut report, is_first) = (Report::default(), query.from == Place::default());
        if is_first {
            report.troubles.extend(storage.obstacle().map(|obstacle| {
                let shard = host.shard().index();
                let sentence = format!("JetStream cannot write on shard {shard}: {obstacle}");
                Trouble { stream: None, sentence }
            }));
        }
        let (limits, domain) = (&settings.limits, &settings.domain);
        let world = World { host, cluster, policy, limits, domain, now, time, random };
        let cx = &mut Context { world, storage, groups };
        if let Some(directory) = directory.as_ref().filter(|_| is_first) {
            directory.report(query, &mut report, cx);
            report.totals.replicated = cx.groups.replicated();
            report.metadata = cx.groups.metadata().and_then(|key| GroupReport::of(key, cx));
        }
        residents.survey(query, &mut report, cx);
        report
    }

    /// Has its leaders make way, and seeks no lead again.
    pub fn resign(&mut self) {
        if self.phase == Phase::Serving {
            self.phase = Phase::AskedToResign;
        }
    }

    pub fn is_resigning(&self) -> bool {
        matches!(self.phase, Phase::AskedToResign | Phase::Withdrawing(_) | Phase::HandingOver(..))
    }

    /// Starts a clean stop: what has come is committed and answered, and then the store is closed.
    pub fn stop(&mut self) {
        if matches!(self.phase, Phase::Serving | Phase::Resigned) {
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

/// Tells the cluster how this shard stands, and takes what other servers have sent.
#[inline]
fn hear_cluster(inbox: &mut Inbox, directory: &mut Option<Directory>, cx: &mut Context) {
    let is_reached = |most| cx.groups.replicated() as u64 >= most;
    cx.world.cluster.set_full(cx.world.limits.max_ha_assets.is_some_and(is_reached));
    cx.world.cluster.set_stranded(cx.world.host.stranded());
    cx.world.cluster.belong(cx.groups.founded_metadata());
    cx.world.cluster.receive(inbox, cx.world.now, cx.world.host);
    Relays::tend(&mut cx.world);
    Foreign::take(inbox, &mut cx.world);
    while let Some((from, letter)) = cx.world.cluster.next_letter() {
        match (letter, clustered(directory)) {
            (Letter::Directory(letter), Some(it)) => it.hear_letter(from, letter, cx),
            (Letter::Stream(group, letter), Some(it)) => it.deliver(group, letter, &mut cx.world),
            (Letter::Directory(_) | Letter::Stream(..), None) => {}
            (Letter::Groups(letter), _) => cx.groups.take_letter(from, letter),
            (Letter::Repair(letter), _) => cx.groups.take_repair_letter(from, letter),
        }
    }
}

/// Has the storage apply what is committed, and the owners hear of it.
#[inline]
fn apply(residents: &mut Residents, cx: &mut Context) {
    let uptime = cx.world.now - Instant::ZERO;
    let owners = Events { residents, world: &mut cx.world };
    cx.storage.poll(uptime, &mut Listener { groups: cx.groups, owners });
}

fn spread_news(residents: &mut Residents, directory: &mut Option<Directory>, cx: &mut Context) {
    while let Some((key, news)) = cx.groups.next_news() {
        match clustered(directory) {
            Some(directory) if cx.groups.metadata() == Some(key) => directory.hear_news(news, cx),
            _ => residents.hear(key, news, cx),
        }
    }
}

#[inline]
fn clustered(directory: &mut Option<Directory>) -> Option<&mut Clustered> {
    directory.as_mut()?.clustered()
}
