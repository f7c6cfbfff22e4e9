//! Keeps the JetStream at each end of a leaf link from answering for the other's.
//!
//! Calls cross by a domain's prefix, `$JS.<domain>.API`, which the far end maps. Two midges in one
//! domain have one JetStream between them, and then only calls stay on their own side.

use super::forms::Card;
use super::own_domain;
use crate::accounts::AccountId;
use crate::jetstream::{ALL_CALLS, API_PREFIX, CLUSTER_PREFIX, is_call};
use crate::links::party::World;
use crate::routing::Role;

const STORES: [&[u8]; 2] = [b"$KV.", b"$OBJ."];
/// How nats-server's clustered JetStream talks to itself.
const REPLICATION: [&[u8]; 2] = [b"$JSC.", b"$NRG."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// `default_js_domain` sends the account's calls across as they are.
    None,
    Account {
        /// Calls for our own domain stay here too.
        keeps_domain: bool,
        /// A hub answers a spoke that has taken its own fence down.
        answers: bool,
    },
    /// Pulls, direct gets and the publishes of stores go to whichever end has the stream.
    Shared,
    System {
        /// Our replication crosses.
        is_shared: bool,
    },
}

/// Whether this server would take leaves into its JetStream.
pub fn may_share(world: &World) -> bool {
    let options = &world.policy.options;
    options.jetstream.as_ref().is_some_and(|it| it.cluster.is_on)
        && !options.links.default_js_domain.values().any(String::is_empty)
}

/// Whether it would join a hub's.
pub fn may_extend(world: &World) -> bool {
    may_share(world) && world.policy.options.jetstream.iter().any(|it| it.cluster.may_extend)
}

pub fn is_shared(peer: &Card, world: &World) -> bool {
    peer.may_share_jetstream && may_share(world) && peer.domain == own_domain(world)
}

impl Fence {
    pub fn new(account: AccountId, role: Role, peer: &Card, world: &World) -> Self {
        let (policy, domain) = (&world.policy, own_domain(world));
        let default =
            policy.options.links.default_js_domain.get(super::account_name(account, world));
        let is_shared = is_shared(peer, world) && (role == Role::Hub || may_extend(world));
        if policy.accounts.system() == Some(account) {
            Self::System { is_shared }
        } else if is_shared {
            Self::Shared
        } else if default.is_some_and(String::is_empty) {
            Self::None
        } else {
            let is_foreign = domain != peer.domain || policy.accounts.system().is_none();
            Self::Account {
                keeps_domain: !domain.is_empty() && is_foreign,
                answers: role == Role::Hub,
            }
        }
    }

    /// For a subject, or for all of a pattern.
    #[inline]
    pub fn lets_out(self, subject: &[u8], world: &World) -> bool {
        subject.first() != Some(&b'$')
            || !(self.covers(subject) || self.keeps(subject, own_domain(world)))
    }

    #[inline]
    pub fn lets_in(self, subject: &[u8]) -> bool {
        subject.first() != Some(&b'$') || self.answers() || !self.covers(subject)
    }

    /// Whether the peer is to hear of this interest of ours.
    pub fn lets_tell(self, pattern: &[u8]) -> bool {
        !self.covers(pattern) || self.answers() && pattern == ALL_CALLS
    }

    fn answers(self) -> bool {
        matches!(self, Self::Account { answers: true, .. })
    }

    fn covers(self, subject: &[u8]) -> bool {
        let is_under = |prefixes: &[&[u8]]| prefixes.iter().any(|it| subject.starts_with(it));
        match self {
            Self::None => false,
            Self::Shared => subject == ALL_CALLS || is_call(subject),
            Self::Account { .. } => is_under(&[API_PREFIX]) || is_under(&STORES),
            Self::System { is_shared } => {
                is_under(&[API_PREFIX])
                    || is_under(&STORES)
                    || is_under(&REPLICATION)
                    || !is_shared && is_under(&[CLUSTER_PREFIX])
            }
        }
    }

    fn keeps(self, subject: &[u8], domain: &str) -> bool {
        let call = || subject.strip_prefix(b"$JS.")?.strip_prefix(domain.as_bytes());
        matches!(self, Self::Account { keeps_domain: true, .. })
            && call().is_some_and(|call| call.starts_with(b".API."))
    }
}
