//! The working imports of one account's streams.
//!
//! Thousands of importers may be loaded one by one. The latest are indexed apart from the rest,
//! so that each does not cost a pass over all.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::accounts::AccountId;
use crate::accounts::snapshot::{Link, Links};
use crate::subject::Selector;

/// With fewer importers, a second index would slow publishing down for nothing.
const SETTLED_MIN: usize = 64;

type ByImporter = BTreeMap<AccountId, Vec<Arc<Link>>>;

#[derive(Clone, Default)]
pub struct Feeds {
    settled: ByImporter,
    /// `None` once it is out of date.
    settled_index: Option<Links>,
    recent: ByImporter,
}

impl Feeds {
    /// An importer's feeds are added together, after its old ones were removed.
    pub fn add(&mut self, link: Arc<Link>) {
        self.recent.entry(link.importer).or_default().push(link);
    }

    pub fn remove(&mut self, importer: AccountId) {
        self.recent.remove(&importer);
        if self.settled.remove(&importer).is_some() {
            self.settled_index = None;
        }
    }

    /// None of them is empty.
    pub fn indexes(&mut self) -> Box<[Links]> {
        let keeps_apart =
            self.settled.len() >= SETTLED_MIN && self.recent.len() <= self.settled.len().isqrt();
        if self.settled_index.is_none() || !keeps_apart {
            self.settled.append(&mut self.recent);
            self.settled_index = Some(index(&self.settled));
        }
        let indexes = self.settled_index.clone().into_iter().chain([index(&self.recent)]);
        indexes.filter(|links| !links.is_empty()).collect()
    }
}

fn index(feeds: &ByImporter) -> Links {
    Arc::new(Selector::new(feeds.values().flatten().map(|link| (&*link.remote, link.clone()))))
}
