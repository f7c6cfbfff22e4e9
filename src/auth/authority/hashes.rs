//! Secrets that wait to be compared with a bcrypt hash.
//!
//! Each connection waits for one at most, which bounds the queue. Connections that offer the same
//! secret share a comparison, so that a fleet reconnecting as one user costs little.
//! A match is remembered, for links: they come in thousands, and again each time that one drops.
//! Hashes take turns, so that a flood of guesses at one user's password holds up no other user.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sha2::{Digest, Sha256};

use crate::auth::exchange::Peer;
use crate::protocol::Secret;

/// Whether the config holds a hash, and not the secret itself.
pub fn is_bcrypt(configured: &Secret) -> bool {
    matches!(
        configured.expose().as_bytes(),
        [b'$', b'2', b'a' | b'b' | b'x' | b'y', b'$', b'0'..=b'9', b'0'..=b'9', b'$', ..]
    )
}

#[derive(Clone, Debug)]
pub struct HashJob {
    pub hash: Secret,
    pub offered: Secret,
}

/// Names a pair of hash and secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HashId([u8; 32]);

#[derive(Clone, Copy, Debug)]
pub struct Hashed {
    pub id: HashId,
    pub matches: bool,
}

impl HashJob {
    pub fn id(&self) -> HashId {
        let (hash, offered) = (self.hash.expose(), self.offered.expose());
        let digest = Sha256::new().chain_update(hash.len().to_le_bytes()).chain_update(hash);
        HashId(digest.chain_update(offered).finalize().into())
    }

    fn digest(&self) -> [u8; 32] {
        Sha256::digest(self.hash.expose()).into()
    }

    /// Slow by design. A damaged hash matches nothing.
    pub fn run(self) -> Hashed {
        let matches = bcrypt::verify(self.offered.expose(), self.hash.expose()).unwrap_or(false);
        Hashed { id: self.id(), matches }
    }
}

#[derive(Default)]
pub struct Hashes {
    checks: HashMap<HashId, Check>,
    /// Those not yet started.
    queue: BTreeMap<Place, HashJob>,
    /// The last round that each hash has a place in, by its digest.
    booked: HashMap<[u8; 32], u64>,
    /// The last pair that matched, by its hash's digest. So the config bounds it.
    proven: HashMap<[u8; 32], HashId>,
    /// The round of the last job that started.
    round: u64,
    turns: u64,
    idle_workers: usize,
}

/// A hash has one place in each round.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    round: u64,
    turn: u64,
}

struct Check {
    digest: [u8; 32],
    place: Place,
    waiters: BTreeSet<Peer>,
}

impl Hashes {
    pub fn new(workers: usize) -> Self {
        Self { idle_workers: workers, ..Self::default() }
    }

    pub fn join(&mut self, job: HashJob, peer: Peer) -> HashId {
        let id = job.id();
        let check = self.checks.entry(id).or_insert_with(|| {
            self.turns += 1;
            let digest = job.digest();
            let booked = self.booked.entry(digest).or_default();
            *booked = self.round.max(*booked) + 1;
            let place = Place { round: *booked, turn: self.turns };
            self.queue.insert(place, job);
            Check { digest, place, waiters: BTreeSet::new() }
        });
        check.waiters.insert(peer);
        id
    }

    pub fn leave(&mut self, id: HashId, peer: Peer) {
        let Some(check) = self.checks.get_mut(&id) else { return };
        check.waiters.remove(&peer);
        if check.waiters.is_empty() && self.queue.remove(&check.place).is_some() {
            self.checks.remove(&id);
        }
    }

    pub fn is_proven(&self, job: &HashJob) -> bool {
        self.proven.get(&job.digest()) == Some(&job.id())
    }

    pub fn is_queued(&self, id: HashId) -> bool {
        self.checks.get(&id).is_some_and(|check| self.queue.contains_key(&check.place))
    }

    pub fn next_job(&mut self) -> Option<HashJob> {
        let idle_workers = self.idle_workers.checked_sub(1)?;
        let Some((place, job)) = self.queue.pop_first() else {
            self.booked.clear();
            return None;
        };
        (self.round, self.idle_workers) = (place.round, idle_workers);
        Some(job)
    }

    /// Returns those who waited for it.
    pub fn finish(&mut self, id: HashId, matches: bool) -> BTreeSet<Peer> {
        self.idle_workers += 1;
        let Some(check) = self.checks.remove(&id) else { return BTreeSet::new() };
        if matches {
            self.proven.insert(check.digest, id);
        }
        check.waiters
    }
}
