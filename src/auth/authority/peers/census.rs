//! The other servers that share the system account, and how many connections each account has there.
//!
//! Accounts that this server lacks are counted too, so that a limit holds from the first login.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use midge_shards::Instant;

use super::super::case::Role;

/// What is not repeated for this long is forgotten: three of a count's heartbeats, and some slack.
pub const MEMORY: Duration = Duration::from_secs(100);
/// Word of more servers, counts or longer names than these is dropped.
pub const SERVERS_MAX: usize = 1 << 16;
pub const COUNTS_MAX: usize = 1 << 18;
const NAME_LEN_MAX: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headcount {
    pub clients: usize,
    pub leaves: usize,
}

impl Headcount {
    pub fn of(self, role: Role) -> usize {
        match role {
            Role::Client => self.clients,
            Role::Leaf => self.leaves,
        }
    }

    pub fn total(self) -> usize {
        self.clients + self.leaves
    }
}

#[derive(Default)]
pub struct Census {
    servers: HashMap<String, Server>,
    totals: HashMap<String, Headcount>,
    counts: usize,
    /// Word has been dropped since the last sweep.
    has_overflowed: bool,
}

struct Server {
    heard: Instant,
    /// None is zero.
    accounts: BTreeMap<String, (Headcount, Instant)>,
}

impl Census {
    pub fn servers(&self) -> usize {
        self.servers.len()
    }

    pub fn elsewhere(&self, account: &str) -> Headcount {
        self.totals.get(account).copied().unwrap_or_default()
    }

    /// Notes a sign of life. Returns whether the server is new.
    pub fn meet(&mut self, id: &str, now: Instant) -> bool {
        if let Some(server) = self.servers.get_mut(id) {
            server.heard = now;
            return false;
        }
        let has_room = self.servers.len() < SERVERS_MAX && id.len() <= NAME_LEN_MAX;
        if has_room {
            self.servers.insert(id.into(), Server { heard: now, accounts: BTreeMap::new() });
        }
        self.has_overflowed |= !has_room;
        has_room
    }

    /// Replaces what a server that has been met said before.
    pub fn record(&mut self, id: &str, account: &str, count: Headcount, now: Instant) {
        let Some(server) = self.servers.get_mut(id) else { return };
        if let Some((before, _)) = server.accounts.remove(account) {
            self.counts -= 1;
            subtract(&mut self.totals, account, before);
        }
        if count.total() == 0 {
            return;
        }
        if self.counts == COUNTS_MAX || account.len() > NAME_LEN_MAX {
            self.has_overflowed = true;
            return;
        }
        self.counts += 1;
        server.accounts.insert(account.into(), (count, now));
        let total = self.totals.entry(account.into()).or_default();
        total.clients += count.clients;
        total.leaves += count.leaves;
    }

    pub fn forget(&mut self, id: &str) {
        for (account, (count, _)) in self.servers.remove(id).into_iter().flat_map(|it| it.accounts)
        {
            self.counts -= 1;
            subtract(&mut self.totals, &account, count);
        }
    }

    /// Forgets what has gone silent. Counts age one by one, since the word that a living server's
    /// fell to zero is sent once, and can be lost. Returns whether word has been dropped.
    pub fn sweep(&mut self, now: Instant) -> bool {
        self.servers.retain(|_, server| {
            let stale = server.accounts.extract_if(.., |_, (_, heard)| *heard + MEMORY <= now);
            for (account, (count, _)) in stale {
                self.counts -= 1;
                subtract(&mut self.totals, &account, count);
            }
            now < server.heard + MEMORY
        });
        std::mem::take(&mut self.has_overflowed)
    }
}

fn subtract(totals: &mut HashMap<String, Headcount>, account: &str, count: Headcount) {
    let total = totals.get_mut(account).expect("the count was added to it");
    total.clients -= count.clients;
    total.leaves -= count.leaves;
    if total.total() == 0 {
        totals.remove(account);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_no_more_than_its_bounds_and_frees_all_with_time() {
        let (mut census, one) = (Census::default(), Headcount { clients: 1, leaves: 0 });
        assert!(!census.meet(&"N".repeat(NAME_LEN_MAX + 1), Instant::ZERO));
        for number in 0..=COUNTS_MAX {
            census.meet(&number.to_string(), Instant::ZERO);
            census.record("0", &number.to_string(), one, Instant::ZERO);
        }
        assert_eq!((census.servers(), census.totals.len()), (SERVERS_MAX, COUNTS_MAX));
        census.record("0", "0", Headcount { clients: 2, ..one }, Instant::ZERO);
        assert_eq!(census.elsewhere("0").clients, 2, "a full census still follows what it has");

        assert!(census.sweep(Instant::ZERO + MEMORY));
        assert_eq!((census.servers(), census.totals.len(), census.counts), (0, 0, 0));
    }
}
