//! Which of the connections between two servers carries an account.
//!
//! Each server sends its interest by its own pool size, and messages go where the interest came
//! from. So the two sizes may differ.

use std::collections::{BTreeMap, BTreeSet};

use crate::auth::exchange::Peer;
use crate::subject::fnv1a;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// The only one, as one of the two servers has no pool.
    Sole,
    Pooled(u32),
    Pinned(String),
}

impl Slot {
    /// All that a pair of servers is to have, in order.
    pub fn all(pool_size: Option<u32>, pinned: &BTreeSet<String>) -> Vec<Self> {
        let Some(size) = pool_size else { return vec![Self::Sole] };
        (0..size).map(Self::Pooled).chain(pinned.iter().cloned().map(Self::Pinned)).collect()
    }

    pub fn account(&self) -> Option<&str> {
        match self {
            Self::Pinned(account) => Some(account),
            Self::Sole | Self::Pooled(_) => None,
        }
    }

    pub fn carries(&self, account: &str, pool_size: u32, pinned: &BTreeSet<String>) -> bool {
        match self {
            Self::Sole => true,
            Self::Pooled(own) => !pinned.contains(account) && index(account, pool_size) == *own,
            Self::Pinned(own) => own == account,
        }
    }
}

fn index(account: &str, pool_size: u32) -> u32 {
    fnv1a(account.as_bytes()) % pool_size.max(1)
}

/// The links to one neighbour.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Connections {
    pooled: Vec<Option<Peer>>,
    pinned: BTreeMap<String, Option<Peer>>,
}

impl Connections {
    /// `pool_size` is this server's own.
    pub fn new(
        pool_size: Option<u32>,
        pinned: &BTreeSet<String>,
        link_in: impl Fn(&Slot) -> Option<Peer>,
    ) -> Self {
        let mut connections = Self::default();
        for slot in Slot::all(pool_size, pinned) {
            let link = link_in(&slot);
            match slot {
                Slot::Sole | Slot::Pooled(_) => connections.pooled.push(link),
                Slot::Pinned(account) => drop(connections.pinned.insert(account, link)),
            }
        }
        connections
    }

    pub fn for_account(&self, account: &str) -> Option<Peer> {
        let pooled = || self.pooled.get(index(account, self.pooled.len() as u32) as usize);
        *self.pinned.get(account).or_else(pooled)?
    }
}
