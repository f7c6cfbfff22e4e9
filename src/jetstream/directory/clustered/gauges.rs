//! What the other servers use: their room for placement, and their streams' bytes for accounts' limits.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use serde::{Deserialize, Serialize};

use super::{Clustered, Letter};
use crate::jetstream::books::ByKind;
use crate::jetstream::config::StorageKind;
use crate::jetstream::context::World;
use crate::jetstream::groups::GroupId;

/// Between these, only what has changed is told.
const REFRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Gauges {
    pub servers: BTreeMap<ServerId, Gauge>,
    /// The bytes of one replica of each stream that has none here.
    pub streams: BTreeMap<GroupId, u64>,
    /// Who was last heard to lead each. It is only a hint.
    pub leaders: BTreeMap<GroupId, ServerId>,
    pub next_refresh: Instant,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub limits: ByKind<u64>,
    pub used: ByKind<u64>,
    /// Those of its replicated streams.
    pub consumers: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Reading {
    gauge: Gauge,
    /// Groups and bytes, in the accounts that have limits on those.
    streams: Vec<(u64, u64)>,
}

impl Gauges {
    /// What is neither used nor `reserved`. A server that has yet to say is taken to have enough.
    pub fn room(&self, server: ServerId, kind: StorageKind, reserved: u128) -> u64 {
        let reserved = reserved.try_into().unwrap_or(u64::MAX);
        let room = |it: &Gauge| it.limits[kind].saturating_sub(it.used[kind].max(reserved));
        self.servers.get(&server).map_or(u64::MAX, room)
    }

    pub fn forget(&mut self, group: GroupId) {
        self.streams.remove(&group);
        self.leaders.remove(&group);
    }
}

impl Clustered {
    pub(super) fn hear_reading(&mut self, from: ServerId, Reading { gauge, streams }: Reading) {
        self.gauges.servers.insert(from, gauge);
        let streams = streams.into_iter().map(|(group, bytes)| (GroupId(group), bytes));
        self.gauges.streams.extend(streams.filter(|it| self.catalog.streams.contains_key(&it.0)));
    }

    /// Tells the others what this server uses, and its own streams what their accounts use in all.
    pub(super) fn gauge(&mut self, world: &mut World) {
        let is_refresh = self.gauges.next_refresh <= world.now;
        if is_refresh {
            self.gauges.next_refresh = world.now + REFRESH;
        }
        let mut streams = Vec::new();
        for (account, tenant) in self.tenants.iter().filter(|(_, it)| it.allowance.is_limited()) {
            let records = self.catalog.of_account(account);
            tenant.allowance.recount(records.map(|record| {
                let group = record.group();
                let bytes = match self.replicas.get_mut(&group) {
                    None => self.gauges.streams.get(&group).copied().unwrap_or(0),
                    Some(replica) => {
                        let bytes = replica.books.bytes();
                        if std::mem::replace(&mut replica.told, bytes) != bytes || is_refresh {
                            streams.push((group.0, bytes));
                        }
                        bytes
                    }
                };
                (record.config().storage, record.replicas(), bytes)
            }));
        }

        let replicated = self.replicas.values().filter(|it| it.books.replicas() > 1);
        let gauge = Gauge {
            limits: ByKind::from_fn(|kind| self.premises.meters[kind].limit()),
            used: self.premises.meters.used(),
            consumers: replicated.map(|it| it.books.consumers() as u64).sum(),
        };
        let has_changed = self.gauges.servers.insert(world.cluster.me().id, gauge) != Some(gauge);
        if is_refresh || has_changed || !streams.is_empty() {
            let others = world.cluster.servers().skip(1).filter(|it| it.is_online);
            for server in others.map(|it| it.id).collect::<Vec<_>>() {
                Letter::Reading(Reading { gauge, streams: streams.clone() }).post(server, world);
            }
        }
    }
}
