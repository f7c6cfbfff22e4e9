//! Keeps the JetStream at each end of a leaf link from answering for the other's.
//!
//! Calls cross by a domain's prefix, `$JS.<domain>.API`, which the far end maps.

use super::own_domain;
use crate::accounts::AccountId;
use crate::jetstream::API_PREFIX;
use crate::links::party::World;
use crate::routing::Role;

const ALL_CALLS: &[u8] = b"$JS.API.>";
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
    System,
}

impl Fence {
    pub fn new(account: AccountId, role: Role, their_domain: &str, world: &World) -> Self {
        let (policy, domain) = (&world.policy, own_domain(world));
        let default =
            policy.options.links.default_js_domain.get(super::account_name(account, world));
        if policy.accounts.system() == Some(account) {
            Self::System
        } else if default.is_some_and(String::is_empty) {
            Self::None
        } else {
            let is_foreign = domain != their_domain || policy.accounts.system().is_none();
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
        self != Self::None && (is_under(&[API_PREFIX]) || is_under(&STORES))
            || self == Self::System && is_under(&REPLICATION)
    }

    fn keeps(self, subject: &[u8], domain: &str) -> bool {
        let call = || subject.strip_prefix(b"$JS.")?.strip_prefix(domain.as_bytes());
        matches!(self, Self::Account { keeps_domain: true, .. })
            && call().is_some_and(|call| call.starts_with(b".API."))
    }
}
