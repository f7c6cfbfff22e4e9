//! Brings an answer back to a requester whose interest has not yet reached the responder.
//!
//! A request and the interest in its reply subject travel by different connections, so the request
//! can win. While that interest is [`Recent`], the reply subject goes out behind a [`Prefix`] that
//! names this cluster and server. Links and the server's own services keep the prefix. A client is
//! shown the bare subject, and its shard's [`Returns`] restores the prefix to the answer. That then
//! takes its [`Way`] by those names alone, and is published where the request began.

mod recent;
mod returns;

use std::time::Duration;

use sha2::{Digest as _, Sha256};

use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::links::party::{Course, Inbound, World};
use crate::protocol::Message;
use crate::routing::Role;
use crate::subject::{MAPPING_LEN, MAPPING_MARK, bare, is_mapped};
pub use recent::Recent;
pub use returns::Returns;

/// How long interest may take to reach another cluster.
const PASSAGE: Duration = Duration::from_secs(2);

/// Stands for a cluster's name or a server's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest([u8; 6]);

/// `_GR_.<cluster>.<server>.`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix([u8; Prefix::LEN]);

/// Where a message on a mapped subject goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// It has arrived, and is published on its bare subject as if by a client here.
    Home,
    Link(Peer),
    /// To the links that want it: a hub with gateways asks its leaves for all such subjects.
    Interest,
}

impl Digest {
    pub fn of(name: &str) -> Self {
        const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let hash = Sha256::digest(name);
        Self(std::array::from_fn(|place| DIGITS[usize::from(hash[place]) % DIGITS.len()]))
    }

    pub fn is_cluster_of(self, subject: &[u8]) -> bool {
        Prefix::split(subject).is_some_and(|(prefix, _)| prefix.cluster() == self.0)
    }
}

impl Prefix {
    pub const LEN: usize = MAPPING_LEN;

    pub fn new(cluster: &str, server_id: &str) -> Self {
        let text = [MAPPING_MARK, &Digest::of(cluster).0[..], b".", &Digest::of(server_id).0, b"."]
            .concat();
        Self(text.try_into().expect("that is its length"))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn split(subject: &[u8]) -> Option<(Self, &[u8])> {
        let (prefix, rest) = subject.split_first_chunk()?;
        (is_mapped(prefix) && !rest.is_empty()).then_some((Self(*prefix), rest))
    }

    fn cluster(&self) -> &[u8] {
        &self.0[5..11]
    }

    fn server(&self) -> &[u8] {
        &self.0[12..18]
    }
}

/// For a subject that [is mapped](is_mapped), on a message that came by a link in this role or was
/// made here. `None` drops it.
pub fn way(subject: &[u8], account: AccountId, by: Option<Role>, world: &World) -> Option<Way> {
    let (prefix, _) = Prefix::split(subject).filter(|(_, bare)| !is_mapped(bare))?;
    let view = &world.view.gateways;
    let Some(own) = view.prefix else { return Some(Way::Interest) };
    if prefix.cluster() != own.cluster() {
        let cluster = view.clusters.iter().find(|it| it.digest.0 == prefix.cluster());
        return match by {
            Some(Role::Gateway) => None,
            Some(Role::Route) => Some(Way::Interest),
            _ => Some(cluster.and_then(|it| it.link).map_or(Way::Interest, Way::Link)),
        };
    }
    if prefix == own || by == Some(Role::Route) {
        return Some(Way::Home);
    }
    let route = || {
        let (_, id) = view.neighbours.iter().find(|(digest, _)| digest.0 == prefix.server())?;
        let neighbour = world.view.mesh.neighbours.iter().find(|it| it.id == *id)?;
        neighbour.link_for(&world.policy.accounts.get(account)?.name)
    };
    // If that server has gone, its client may have come to another.
    Some(route().map_or(Way::Home, Way::Link))
}

/// Where a message goes that came by any kind of link, on a subject that [is mapped](is_mapped).
pub fn bring_back<'a>(inbound: Inbound<'a>, world: &World) -> Option<Inbound<'a>> {
    let Inbound { account, message, course: Course::Publish(passage) } = inbound else {
        return Some(inbound);
    };
    Some(match way(message.subject, account, Some(passage.role), world)? {
        Way::Home => {
            let message = Message { subject: bare(message.subject), ..message };
            Inbound { account, message, course: Course::Afresh }
        }
        Way::Link(link) => Inbound { account, message, course: Course::Relay(link, b"") },
        Way::Interest => inbound,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_spelt_as_nats_server_spells_it() {
        let prefix = Prefix::new("A", "A");
        assert_eq!(prefix.as_bytes(), b"_GR_.NUmM6c.NUmM6c.");
        assert_eq!([prefix.cluster(), prefix.server()], [b"NUmM6c"; 2]);
    }
}
