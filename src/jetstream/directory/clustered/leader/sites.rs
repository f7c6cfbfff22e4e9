//! The servers as the leader sees them, when it looks for a place for a stream.

use super::Leader;
use crate::jetstream::api::ApiError;
use crate::jetstream::cluster::server_id;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::World;
use crate::jetstream::directory::clustered::gauges::Gauges;
use crate::jetstream::directory::clustered::record::StreamRecord;
use crate::jetstream::directory::clustered::siting::{Site, Wish};
use crate::jetstream::groups::Seat;

impl Leader {
    /// All of a stream's servers, and their cluster: the one that its placement names, or else
    /// `near` if that will do.
    pub(super) fn place(
        &self,
        config: &StreamConfig,
        near: &str,
        old: Option<&Seat>,
        gauges: &Gauges,
        world: &mut World,
    ) -> Result<(Vec<String>, String), ApiError> {
        let sites = self.sites(config, old, gauges, world);
        let incumbents = old.map_or(&[][..], |seat| &seat.servers);
        let wish = Wish { incumbents, ..wish(config, world) };
        Ok(match config.placement.as_ref().filter(|it| !it.cluster.is_empty()) {
            Some(placement) => {
                (wish.within(&placement.cluster, &sites)?, placement.cluster.clone())
            }
            None => wish.near(near, &sites)?,
        })
    }

    /// `kept`, and as many more from the stream's cluster as it should have.
    pub(super) fn fill(
        &self,
        record: &StreamRecord,
        kept: &[String],
        shunned: Option<&str>,
        gauges: &Gauges,
        world: &mut World,
    ) -> Result<Vec<String>, ApiError> {
        let mut sites = self.sites(record.config(), Some(&record.seat), gauges, world);
        sites.retain(|site| Some(site.name) != shunned);
        let wish = Wish { kept, incumbents: &record.seat.leaving, ..wish(record.config(), world) };
        Ok(wish.within(&record.cluster, &sites)?)
    }

    /// Those of its servers that a stream keeps when it is scaled down.
    pub(super) fn thin(record: &StreamRecord, gauges: &Gauges, world: &World) -> Vec<String> {
        let (mut servers, leader) =
            (record.seat.servers.clone(), gauges.leaders.get(&record.group()));
        servers.sort_by_key(|name| {
            let id = server_id(name);
            (!world.cluster.is_online(id), !record.holders().contains(name), leader != Some(&id))
        });
        servers.truncate(record.replicas());
        servers
    }

    /// Whether a server may be about to be enrolled.
    pub(super) fn awaits_servers(&self, world: &World) -> bool {
        let is_unknown = |name: &String| !self.catalog.roll.servers.contains_key(name);
        world.cluster.servers().any(|it| it.is_online && is_unknown(&it.name))
    }

    /// In any order, so that ties are broken by chance. None that `seat` has given up is among them.
    pub(super) fn sites(
        &self,
        config: &StreamConfig,
        seat: Option<&Seat>,
        gauges: &Gauges,
        world: &mut World,
    ) -> Vec<Site<'_>> {
        let is_given_up = |name| seat.is_some_and(|seat| seat.has_given_up(name));
        let servers = self.catalog.roll.servers.iter();
        let active = servers.filter(|(name, it)| it.is_active() && !is_given_up(name));
        let sites = active.map(|(name, it)| {
            let (id, burden) = (server_id(name), self.catalog.burden(name));
            let consumers = gauges.servers.get(&id).map_or(0, |gauge| gauge.consumers);
            Site {
                name,
                cluster: &it.cluster,
                tags: &it.tags,
                is_leaf: it.is_leaf,
                is_online: world.cluster.is_staying(id),
                room: gauges.room(id, config.storage, burden.reserved[config.storage]),
                streams: burden.streams,
                replicated: burden.replicated,
                assets: consumers.saturating_add(burden.replicated as u64),
            }
        });
        let mut sites: Vec<_> = sites.collect();
        world.random.shuffle(&mut sites);
        sites
    }
}

pub fn wish<'a, 'world: 'a>(config: &'a StreamConfig, world: &World<'world>) -> Wish<'a> {
    let settings = world.policy.options.jetstream.as_ref();
    Wish {
        replicas: config.num_replicas.max(1) as usize,
        tags: config.placement.as_ref().map_or(&[], |placement| &placement.tags),
        bytes: config.max_bytes.max(0) as u64,
        unique_tag: settings.map_or("", |settings| &settings.cluster.unique_tag),
        assets_max: world.limits.max_ha_assets,
        ..Wish::default()
    }
}
