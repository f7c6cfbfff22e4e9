//! The servers that found the metadata.
//!
//! It has no seat to say who may hold it, and two blank servers of three could be a wiped one and a
//! newcomer. Nor need a laggard know of the latest voters. So founding it, at first or again, takes
//! every server that any of them is configured with, or has heard of.

use std::time::Duration;

use midge_raft::ServerId;
use midge_storage::StreamKey;

use super::Groups;
use super::report::{Fitness, Report};
use crate::jetstream::cluster::{Server, server_id};
use crate::jetstream::context::World;

/// For servers that the configuration does not name to dial, and for those behind a gateway to say
/// hello. Each is done every second.
const STRAGGLERS_WAIT: Duration = Duration::from_millis(1500);

impl Groups {
    /// Notes since when every configured route and gateway has been reached.
    pub(super) fn note_links(&mut self, world: &World) {
        let since = self.linked_at.unwrap_or(world.now);
        self.linked_at = world.host.awaited().is_none().then_some(since);
    }

    /// See [`Report::acquaintances`].
    pub(super) fn acquaintances(&self, world: &World) -> Option<Vec<ServerId>> {
        let (links, since) = (&world.policy.options.links, self.linked_at?);
        let fellows = || world.cluster.servers().filter(|server| is_fellow(server, world));
        let mut gateways = links.gateway.iter().flat_map(|gateway| &gateway.remotes);
        let expects_no_more = links.cluster.as_ref().is_some_and(|it| it.routes.len() > 1)
            && gateways.all(|remote| fellows().any(|server| server.cluster == remote.name));
        let is_ready = expects_no_more || world.now - since >= STRAGGLERS_WAIT;
        // A route comes before the first hello.
        let routed = world.host.neighbours().into_iter().filter(|neighbour| neighbour.is_peer);
        let routed = routed.map(|neighbour| server_id(&neighbour.name));
        let all = fellows().map(|server| server.id).chain(routed);
        is_ready.then(|| all.collect())
    }

    /// Why it may not be founded with these servers.
    pub(super) fn obstacle_to_metadata(
        &self,
        key: StreamKey,
        reports: &[(ServerId, Report)],
        world: &World,
    ) -> Option<String> {
        let name = |server| self.name_of(key, server, world);
        let mut founded = reports.iter().filter(|(_, it)| it.log.fitness != Fitness::Blank);
        if let Some((one, first)) = founded.next()
            && let Some((other, _)) = founded.find(|(_, it)| it.log.group != first.log.group)
        {
            return Some(format!("{} and {} are of different clusters", name(*one), name(*other)));
        }
        if let Some(awaited) = world.host.awaited() {
            return Some(format!("founding it takes every server, and {awaited} is missing"));
        }
        let is_present = |server: &ServerId| reports.iter().any(|(other, _)| other == server);
        let has_all = |report: &Report| {
            report.acquaintances.as_ref().is_some_and(|servers| servers.iter().all(is_present))
        };
        match reports.iter().find(|(_, report)| !has_all(report)) {
            _ if reports.len() < 2 => Some("it waits for another server".into()),
            Some((server, _)) => Some(format!("{} waits for more servers", name(*server))),
            None => None,
        }
    }
}

/// Whether it may be a voter of the metadata. A leaf is one only of its own cluster's.
pub(super) fn is_fellow(server: &Server, world: &World) -> bool {
    !server.is_leaf || server.cluster == world.cluster.me().cluster
}
