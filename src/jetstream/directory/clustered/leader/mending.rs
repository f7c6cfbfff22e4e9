//! What the leader does unasked: it keeps the roll, ends moves, and gives streams the replicas they lack.

use std::time::Duration;

use midge_raft::{ERA, ServerId};
use midge_storage::rare;
use tracing::{info, warn};

use super::Leader;
use crate::jetstream::cluster::server_id;
use crate::jetstream::context::{Context, World};
use crate::jetstream::directory::clustered::gauges::Gauges;
use crate::jetstream::directory::clustered::record::StreamRecord;
use crate::jetstream::directory::clustered::roll::{Roll, Standing};
use crate::jetstream::groups::Seat;

/// A voter that is offline for this long gives its vote to a learner, if there is one.
const ABSENCE_MAX: Duration = Duration::from_secs(60);
const MENDING_PERIOD: Duration = Duration::from_secs(2);

impl Leader {
    pub fn tend(&mut self, gauges: &Gauges, cx: &mut Context) {
        if cx.groups.admits(self.key) {
            self.call_roll(self.catalog.roll.clone(), cx);
            if self.next_mending <= cx.world.now {
                self.mend(gauges, cx);
            }
        }
    }

    /// The stream is on this seat's servers, so those that it has left may drop their replicas.
    pub fn settle(&mut self, seat: &Seat, cx: &mut Context) {
        let record = self.catalog.streams.get(&seat.group);
        if let Some(record) = record.filter(|it| it.passage.is_some() && it.seat == *seat) {
            let mut record = StreamRecord { passage: None, ..(**record).clone() };
            record.seat.settle();
            self.put(record, cx);
        }
    }

    /// Lets a server that was given up have a replica again. Its old one could have passed for a part
    /// of the stream's new history, or with others of its kind have led the stream back to the old.
    pub fn pardon(&mut self, server: ServerId, seat: &Seat, cx: &mut Context) {
        let record = self.catalog.streams.get(&seat.group);
        // Until the stream has settled, that the server is given up spares it from waiting for it.
        if let Some(record) = record.filter(|it| it.passage.is_none() && it.seat == *seat)
            && let Some(server) = cx.world.cluster.server(server)
        {
            let mut record = (**record).clone();
            rare!("a server that was given up is pardoned");
            record.seat.pardon(&server.name);
            self.put(record, cx);
            self.next_mending = cx.world.now;
        }
    }

    /// Metadata that has been founded again may have lost its last records, whose streams some server
    /// still has. Their groups must neither be made a second time, nor be taken for deleted.
    pub(super) fn begin_era(&mut self, cx: &mut Context) {
        let era = cx.groups.status(self.key).map_or(0, |status| status.term / ERA);
        if self.catalog.roll.epoch != 0 && self.catalog.roll.era == era {
            return;
        }
        let mut roll = Roll { era, ..self.catalog.roll.clone() };
        if roll.epoch != 0 {
            rare!("the metadata is founded again");
            self.writer.last = roll.skip(self.writer.last);
        }
        self.call_roll(roll, cx);
    }

    /// Brings `roll` up to date with the servers that are heard, and proposes it if that is a change.
    pub(super) fn call_roll(&mut self, mut roll: Roll, cx: &mut Context) {
        let World { cluster, random, now, .. } = &mut cx.world;
        let is_first = roll.epoch == 0;
        if is_first {
            roll = Roll { era: roll.era, ..Roll::founded(random) };
        }
        // A founder that has gone offline since must not lose its vote for that.
        cluster.servers().filter(|it| it.is_online || is_first).for_each(|it| roll.enrol(it));
        for (name, enrolment) in &mut roll.servers {
            let is_online = cluster.is_online(server_id(name));
            if is_online {
                self.absences.remove(name);
            } else {
                self.absences.entry(name.clone()).or_insert(*now);
            }
            if !enrolment.is_active() {
                let is_done = !is_online || self.catalog.burden(name).streams == 0;
                enrolment.standing = if is_done { Standing::Removed } else { Standing::Retiring };
            }
        }
        roll.choose_voters(|name| {
            self.absences.get(name).is_some_and(|&it| it + ABSENCE_MAX <= *now)
        });
        if roll != self.catalog.roll {
            self.put_roll(roll, cx);
        }
    }

    pub(super) fn mend(&mut self, gauges: &Gauges, cx: &mut Context) {
        self.next_mending = cx.world.now + MENDING_PERIOD;
        let roll = &self.catalog.roll;
        let is_amiss = |record: &StreamRecord| {
            record.seat.servers.len() < record.replicas()
                || record.hosts().any(|it| !roll.is_active(it))
        };
        let amiss: Vec<_> =
            self.catalog.streams.values().filter(|it| is_amiss(it)).cloned().collect();
        for old in amiss {
            let mut record = old.revised();
            for server in old.hosts().filter(|it| !self.catalog.roll.is_active(it)) {
                self.evict(&mut record, server, gauges, &mut cx.world);
            }
            self.replenish(&mut record, gauges, &mut cx.world);
            if record.seat != old.seat {
                let (account, name) = (&old.charter.account, &old.config().name);
                let servers = record.seat.servers.join(", ");
                if record.seat.servers.len() < record.replicas() {
                    warn!(
                        "JetStream cluster could not replace peer for stream '{account} > {name}'"
                    );
                } else {
                    info!("JetStream cluster assigns stream '{account} > {name}' to {servers}");
                }
                self.put(record, cx);
            }
        }
    }

    /// Takes a stream off a server, unless that would lose its data. Returns whether another server
    /// takes the place.
    pub(super) fn evict(
        &self,
        record: &mut StreamRecord,
        server: &str,
        gauges: &Gauges,
        world: &mut World,
    ) -> bool {
        let is_online = world.cluster.is_online(server_id(server));
        if record.is_being_adopted() || !is_online && record.is_only_on(server) {
            return false;
        }
        let kept: Vec<_> = record.seat.servers.iter().filter(|it| *it != server).cloned().collect();
        let filled = self.fill(record, &kept, Some(server), gauges, world).ok();
        let is_replaced = filled.is_some();
        let servers = filled.unwrap_or(kept);
        if !servers.is_empty() {
            record.reseat(servers);
            if !is_online {
                rare!("an offline server is given up");
                record.give_up(server);
            }
        }
        is_replaced
    }

    /// Adds servers that are online, one by one, for as long as the stream lacks any.
    fn replenish(&self, record: &mut StreamRecord, gauges: &Gauges, world: &mut World) {
        while record.seat.servers.len() < record.replicas() {
            let mut one_more = record.clone();
            one_more.charter.config.num_replicas = record.seat.servers.len() as i64 + 1;
            match self.fill(&one_more, &record.seat.servers, None, gauges, world) {
                Ok(servers)
                    if servers.last().is_some_and(|it| world.cluster.is_online(server_id(it))) =>
                {
                    record.reseat(servers);
                }
                _ => return,
            }
        }
    }
}
