//! The clusters that this server knows of: it keeps one link to each, and tells others of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use tracing::{debug, error, info, warn};

use super::greeting::{self, GOSSIP, Info};
use super::remote::Remote;
use super::replies::{Digest, Prefix};
use super::{Cluster, Lead, Memo, Order, Progress, Purpose, View, options};
use crate::auth::exchange::Peer;
use crate::links::exchange::{self, Dial};
use crate::links::party::World;
use crate::links::route;
use crate::links::topology::Desk;
use crate::options::links::spec::Url;

/// Whatever peers say, no more clusters are learned of, and no more of those dialled at once.
const LEARNED_MAX: usize = 256;
const LEARNED_DIALS_MAX: usize = 8;
const DIAL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Registry {
    remotes: BTreeMap<String, Remote>,
    /// The cluster of each inbound link.
    inbound: BTreeMap<Peer, String>,
    /// The neighbours that have been told of the clusters that are linked.
    briefed: BTreeSet<String>,
    is_full: bool,
}

impl Registry {
    pub fn follow(&mut self, desk: &mut Desk) {
        let world = &mut *desk.world;
        let Some(options) = &world.policy.options.links.gateway else { return };
        for remote in options.remotes.iter().filter(|it| !it.urls.is_empty()) {
            let new = || Remote::new(remote.name.clone(), remote.urls.clone(), world.now);
            self.remotes.entry(remote.name.clone()).or_insert_with(new);
        }
        let neighbours = world.view.mesh.neighbours.iter().map(|it| it.id.clone()).collect();
        let briefed = std::mem::replace(&mut self.briefed, neighbours);
        for id in self.briefed.difference(&briefed) {
            for remote in self.remotes.values().filter(|it| it.link().is_some()) {
                relay(&remote.lead(), Some(id.clone()), world);
            }
        }
        self.settle(desk);
    }

    pub fn hear(&mut self, memo: Memo, desk: &mut Desk) {
        let policy = desk.world.policy.clone();
        let Some(options) = &policy.options.links.gateway else {
            return error!("Received information about a gateway, but gateway is not configured");
        };
        match memo {
            // What one server of a cluster is configured with is known to them all.
            Memo::Relayed(info) => match serde_json::from_value::<Info>(info) {
                Ok(info) if info.gateway_cmd == Some(GOSSIP) => self.learn(info.lead(), desk.world),
                _ => warn!("Ignoring an INFO about a gateway from a route, as it is not gossip"),
            },
            Memo::Gossiped(lead) => {
                if !options.rejects_unknown || self.remotes.contains_key(&lead.cluster) {
                    self.learn(lead, desk.world);
                }
            }
            Memo::Entered(link, lead) => {
                for (_, other) in self.remotes.iter().filter(|(name, _)| **name != lead.cluster) {
                    desk.orders.push((link, exchange::Order::Gateway(Order::Gossip(other.lead()))));
                }
                self.inbound.insert(link, lead.cluster.clone());
                self.learn(lead, desk.world);
            }
            Memo::Left(link) => _ = self.inbound.remove(&link),
            Memo::Linked(link, lead) => {
                relay(&lead, None, desk.world);
                if let Some(remote) = self.remotes.get_mut(&lead.cluster) {
                    remote.linked(link, lead.urls);
                }
            }
            Memo::Unlinked(cluster, progress) => self.ended(&cluster, Some(progress), desk.world),
        }
    }

    pub fn undialled(&mut self, purpose: Purpose, cause: &str, desk: &mut Desk) {
        if let Some(remote) = self.remotes.get(&purpose.cluster) {
            match describe(&purpose, remote, desk.world) {
                (attempt, true) => error!("Error connecting to {attempt}: {cause}"),
                (attempt, false) => debug!("Error connecting to {attempt}: {cause}"),
            }
        }
        self.ended(&purpose.cluster, None, desk.world);
    }

    /// Draws the consequences of any change, and of time: dials, and a new view.
    pub fn settle(&mut self, desk: &mut Desk) {
        let world = &mut *desk.world;
        let Some(options) = &world.policy.options.links.gateway else { return };
        let (now, retries) = (world.now, options.retries);
        // One that is still linked to us must be there.
        self.remotes.retain(|name, remote| {
            let is_spent = remote.due() <= now && remote.is_spent(retries);
            let is_kept = !is_spent || self.inbound.values().any(|cluster| cluster == name);
            if !is_kept {
                info!("Giving up on implicit gateway {name:?}");
            }
            is_kept
        });
        let mut dials_left = self.learned_dials_left();
        for remote in self.remotes.values_mut().filter(|it| it.due() <= now) {
            if !remote.is_configured() {
                let Some(left) = dials_left.checked_sub(1) else { continue };
                dials_left = left;
            }
            let purpose = remote.dial(&mut world.random);
            match describe(&purpose, remote, world) {
                (attempt, true) => info!("Connecting to {attempt}"),
                (attempt, false) => debug!("Connecting to {attempt}"),
            }
            desk.dials.push(Dial {
                host: purpose.url.host.clone(),
                port: purpose.url.port,
                timeout: DIAL_TIMEOUT,
                credentials: None,
                purpose: exchange::Purpose::Gateway(purpose),
            });
        }
        let view = self.view(world);
        if view != *world.view.gateways {
            world.view.gateways = Arc::new(view);
        }
    }

    pub fn deadline(&self) -> Instant {
        let may_dial_learned = self.learned_dials_left() > 0;
        let free = self.remotes.values().filter(|it| may_dial_learned || it.is_configured());
        free.map(Remote::due).min().unwrap_or(Instant::NEVER)
    }

    fn learned(&self) -> impl Iterator<Item = &Remote> {
        self.remotes.values().filter(|it| !it.is_configured())
    }

    fn learned_dials_left(&self) -> usize {
        LEARNED_DIALS_MAX.saturating_sub(self.learned().filter(|it| it.is_dialling()).count())
    }

    fn learn(&mut self, Lead { cluster, urls }: Lead, world: &World) {
        if let Some(remote) = self.remotes.get_mut(&cluster) {
            return remote.learn(urls);
        }
        if urls.is_empty() || !greeting::is_name(&cluster) || cluster == options(&world.policy).name
        {
            return;
        }
        let is_full = self.learned().count() >= LEARNED_MAX;
        if !std::mem::replace(&mut self.is_full, is_full) && is_full {
            warn!(
                "Ignoring gateway {cluster:?} and any others: {LEARNED_MAX} have been learned of"
            );
        }
        if !is_full {
            let remote = Remote::new(cluster.clone(), Vec::new(), world.now);
            self.remotes.entry(cluster).or_insert(remote).learn(urls);
        }
    }

    fn ended(&mut self, cluster: &str, progress: Option<Progress>, world: &mut World) {
        if let Some(remote) = self.remotes.get_mut(cluster) {
            remote.ended(progress, options(&world.policy).retries, world.now, &mut world.random);
        }
    }

    fn view(&self, world: &World) -> View {
        let neighbours = &world.view.mesh.neighbours;
        let theirs = neighbours.iter().filter_map(|it| it.gateway_url.as_ref());
        let urls: BTreeSet<_> = world.identity.addresses.gateways.iter().chain(theirs).collect();
        let cluster = |(name, remote): (&String, &Remote)| Cluster {
            name: name.clone(),
            urls: remote.urls().map(Url::to_string).collect(),
            digest: Digest::of(name),
            link: remote.link(),
        };
        View {
            prefix: Some(Prefix::new(&options(&world.policy).name, &world.identity.id)),
            urls: urls.into_iter().cloned().collect(),
            neighbours: neighbours.iter().map(|it| (Digest::of(&it.id), it.id.clone())).collect(),
            clusters: self.remotes.iter().map(cluster).collect(),
        }
    }
}

/// Has one neighbour, or all, link to the cluster too.
fn relay(lead: &Lead, to: Option<String>, world: &mut World) {
    // A route must not take it for this server's own INFO.
    let info = lead.gossip(format!("GW{}", world.identity.id));
    let info = serde_json::to_value(info).expect("it is plain data");
    world.memos.push(exchange::Memo::Route(route::Memo::Relay { to, info }));
}

/// An attempt as the log names it, and whether it is one of those that are always logged.
fn describe(purpose: &Purpose, remote: &Remote, world: &World) -> (String, bool) {
    let (Purpose { cluster, url, .. }, (attempt, was_linked)) = (purpose, remote.attempt());
    let kind = if remote.is_configured() { "explicit" } else { "implicit" };
    let text = format!("{kind} gateway {cluster:?} at {url} (attempt {attempt})");
    (text, world.policy.options.links.reports(attempt, was_linked))
}
