//! Finds accounts by name, in an index that snapshots can share most of.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::AccountId;

const BUCKETS: usize = 64;

/// Each bucket is sorted by the names' hashes.
#[derive(Clone)]
pub struct Names([Arc<Vec<(u64, AccountId)>>; BUCKETS]);

impl Default for Names {
    fn default() -> Self {
        Self(std::array::repeat(Arc::default()))
    }
}

impl Names {
    /// The accounts that may have this name.
    pub fn candidates(&self, name: &str) -> impl Iterator<Item = AccountId> {
        let (bucket, hash) = locate(name);
        let bucket = &self.0[bucket];
        let from = &bucket[bucket.partition_point(|&(other, _)| other < hash)..];
        from.iter().take_while(move |&&(other, _)| other == hash).map(|&(_, id)| id)
    }

    /// An id keeps its name for good, so nothing is ever taken out.
    pub fn add(&mut self, name: &str, id: AccountId) {
        let (bucket, hash) = locate(name);
        if let Err(place) = self.0[bucket].binary_search(&(hash, id)) {
            Arc::make_mut(&mut self.0[bucket]).insert(place, (hash, id));
        }
    }
}

fn locate(name: &str) -> (usize, u64) {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
    (hash as usize % BUCKETS, hash)
}
