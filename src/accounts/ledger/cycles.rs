//! Follows an import's subjects from account to account, to see whether they come back to it.
//!
//! The search is bounded and knows nothing of mappings, so the switch has guards of its own.

use std::collections::BTreeSet;

use super::Ledger;
use crate::accounts::CHAIN_MAX;
use crate::accounts::snapshot::Link;
use crate::subject::overlap::intersection;

/// How many imports, and tokens on the way to them, one search may look at.
const VISITS_MAX: usize = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Trail {
    Ends,
    Cycle,
    TooLong,
}

impl Ledger {
    pub(super) fn follow(&self, start: &Link) -> Trail {
        let is_service = start.service.is_some();
        // A stream is not passed on, so an account may well import its own under another name.
        if !is_service && start.importer == start.exporter || returns_at_once(start) {
            return Trail::Ends;
        }
        // Imports have no random functions.
        let mut random = fastrand::Rng::with_seed(0);
        let mut reached = BTreeSet::from([(start.exporter, start.remote.as_bytes().to_vec())]);
        let mut visits = 0;
        for length in 1..=CHAIN_MAX {
            for (account, pattern) in std::mem::take(&mut reached) {
                if account == start.importer
                    && intersection(&pattern, start.local.as_bytes()).is_some()
                {
                    return Trail::Cycle;
                }
                let (entry, mut links) = (&self.entries[account.index()], Vec::new());
                for places in entry.places.search(&pattern) {
                    visits += 1 + places.len();
                    if visits > VISITS_MAX {
                        return Trail::Ends;
                    }
                    links.extend(places.iter().map(|&place| &entry.links[place]));
                }
                let alike = links.into_iter().filter(|link| link.service.is_some() == is_service);
                for link in alike.filter(|link| !(is_service && returns_at_once(link))) {
                    let Some(common) = intersection(&pattern, link.local.as_bytes()) else {
                        continue;
                    };
                    if is_service && length == CHAIN_MAX {
                        return Trail::TooLong;
                    }
                    let mut onward = Vec::new();
                    if link.to_remote.apply(&common, &mut random, &mut onward) {
                        reached.insert((link.exporter, onward));
                    }
                }
            }
        }
        Trail::Ends
    }
}

/// An account imports its own service, under the same name, to have its own requests measured. The
/// switch takes a request through an export only once.
fn returns_at_once(link: &Link) -> bool {
    link.importer == link.exporter && link.local == link.remote
}
