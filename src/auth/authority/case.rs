//! One connection's login, and the proof gathered for it, kept so that it can be judged again.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use midge_shards::Alarm;

use super::callout::Referral;
use super::hashes::{HashId, HashJob, is_bcrypt};
use super::verdict::{Halt, Need, Rights, Terms, Verdict, Who, refuse};
use crate::access::jwt::{self, UserClaims, verify_nonce};
use crate::access::spec::ConnectionType;
use crate::accounts::AccountId;
use crate::auth::exchange::{Door, Login};
use crate::protocol::Secret;

pub struct Case {
    pub login: Box<Login>,
    /// Its place in the order of arrival.
    pub turn: u64,
    pub start: Timestamp,
    pub who: Who,
    pub wait: Option<Wait>,
    /// Present once it has been let in.
    pub seat: Option<Seat>,
    pub alarm: Alarm,
    /// The last bcrypt comparison, and whether it matched.
    pub hashed: Option<(HashId, bool)>,
    /// The key that is known to have signed the nonce.
    signer: Option<String>,
    /// The key of the proxy that has signed it too.
    pub proxy: Option<String>,
    /// By any of the users that it has been taken for in this judgement.
    pub needs_proxy: bool,
    /// In operator mode, its JWT or the default sentinel.
    pub presented: Option<Arc<UserClaims>>,
    /// The accounts whose fetch it has waited for already.
    pub fetched: Vec<String>,
    pub referral: Option<Box<Referral>>,
}

pub enum Wait {
    Hash(HashId),
    Account(String),
    Callout,
}

pub struct Seat {
    pub account: AccountId,
    pub terms: Terms,
}

/// What a connection counts as, against its account's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Client,
    Leaf,
}

impl Case {
    pub fn new(login: Box<Login>, turn: u64, start: Timestamp) -> Self {
        Self {
            who: Who::claimed_by(&login.credentials),
            login,
            turn,
            start,
            wait: None,
            seat: None,
            alarm: Alarm::UNSET,
            hashed: None,
            signer: None,
            proxy: None,
            needs_proxy: false,
            presented: None,
            fetched: Vec::new(),
            referral: None,
        }
    }

    pub fn address(&self) -> IpAddr {
        self.login.address.ip().to_canonical()
    }

    /// Routes and gateways belong to no account.
    pub fn role(&self) -> Option<Role> {
        match self.login.door {
            Door::Client => Some(Role::Client),
            Door::Leaf | Door::Remote(_) => Some(Role::Leaf),
            Door::Route | Door::Gateway => None,
        }
    }

    /// Its `kind` and its `type`, as events and callouts spell them.
    pub fn kind(&self) -> (&'static str, &'static str) {
        match self.login.door {
            Door::Client => ("Client", self.login.kind.client_type()),
            Door::Leaf | Door::Remote(_) => ("Leafnode", ""),
            Door::Route => ("Router", ""),
            Door::Gateway => ("Gateway", ""),
        }
    }

    /// The peer's own, for a port that maps it to a user.
    pub fn certificate(&self) -> Result<&[u8], Halt> {
        match self.login.tls.as_ref().and_then(|tls| tls.chain.first()) {
            Some(certificate) => Ok(certificate),
            None => refuse("User required in cert, no peer certificates found"),
        }
    }

    /// The user that a callout has issued for it.
    pub fn issued(&self) -> Option<Arc<UserClaims>> {
        self.referral.as_ref()?.outcome.as_ref()?.as_ref().ok().cloned()
    }

    /// An empty set allows every type.
    pub fn is_one_of(&self, types: &BTreeSet<ConnectionType>) -> bool {
        types.is_empty() || types.contains(&self.login.kind)
    }

    /// What a JWT's rights come to for this connection.
    pub fn terms(&mut self, account: &str, rights: jwt::Rights) -> Verdict {
        self.needs_proxy |= rights.needs_proxy;
        if !self.is_one_of(&rights.connection_types) {
            return refuse("Connection type not allowed");
        }
        Ok(Terms {
            rights: rights.permissions.map(Rights::new),
            max_payload: rights.max_payload,
            max_subscriptions: rights.max_subscriptions,
            expires: rights.valid_until,
            issuer_key: rights.issuer_key,
            ..Terms::new(account, self.who.clone())
        })
    }

    /// `what` names the secret for the log.
    pub fn prove(&self, what: &str, configured: &Secret, offered: &Secret) -> Result<(), Halt> {
        let matches = if is_bcrypt(configured) {
            let job = HashJob { hash: configured.clone(), offered: offered.clone() };
            match self.hashed {
                Some((id, matches)) if id == job.id() => matches,
                _ => return Err(Halt::Await(Need::Hash(job))),
            }
        } else {
            configured == offered
        };
        if matches { Ok(()) } else { refuse(format_args!("Wrong {what}")) }
    }

    pub fn prove_key(&mut self, key: &str) -> Result<(), Halt> {
        if self.signer.as_deref() == Some(key) {
            return Ok(());
        }
        let Some(nonce) = &self.login.nonce else { return refuse("No nonce was sent to sign") };
        if !verify_nonce(key, nonce, self.login.credentials.signature.expose()) {
            return refuse("Signature not verified");
        }
        self.signer = Some(key.into());
        Ok(())
    }
}

/// How a log line about it starts.
impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tag = match self.login.door {
            Door::Client | Door::Leaf | Door::Remote(_) => self.login.kind.tag(),
            Door::Route => "rid",
            Door::Gateway => "gid",
        };
        write!(out, "{} - {tag}:{}", self.login.address, self.login.cid)
    }
}
