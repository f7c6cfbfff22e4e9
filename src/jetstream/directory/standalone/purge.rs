//! Deletes all of an account's streams, be the account there or not.

use serde_json::json;
use tracing::info;

use super::Standalone;
use super::changes::{Asker, Intent};
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::context::World;
use crate::jetstream::directory::premises::turn_away;

/// Each holds a place at every stream of its account.
const PURGES_MAX: usize = 64;

pub struct Purge {
    call: Box<Call>,
    streams_left: usize,
    error: Option<ApiError>,
}

impl Standalone {
    pub(super) fn purge(&mut self, account: &str, call: Box<Call>, world: &mut World) {
        if self.purges.len() == PURGES_MAX {
            return turn_away(*call, world);
        }
        let tenant = self.tenant_by_name.get(account).map(|&tenant| &self.tenants[tenant]);
        let streams: Vec<_> = tenant.iter().flat_map(|it| it.names.values().copied()).collect();
        info!("Purge request for account {} (streams: {})", account.escape_debug(), streams.len());
        let number = self.next_number();
        // One more than there are, so that an account without streams is answered in the same way.
        self.purges.insert(number, Purge { call, streams_left: streams.len() + 1, error: None });
        for id in streams {
            match self.entries.get_mut(&id).and_then(|entry| entry.underway.as_mut()) {
                Some(underway) => underway.waiting.push_back(Asker::Purge(number)),
                None => self.begin(id, Asker::Purge(number), Intent::Delete, world),
            }
        }
        self.purged(number, None, world);
    }

    /// One of its streams is done with.
    pub(super) fn purged(&mut self, number: u64, error: Option<ApiError>, world: &mut World) {
        let mut purge = self.purges.remove(&number).expect("it stays until its last stream");
        purge.streams_left -= 1;
        purge.error = purge.error.or(error);
        if purge.streams_left > 0 {
            self.purges.insert(number, purge);
        } else {
            purge.call.answer(world, purge.error.map_or(Ok(json!({"initiated": true})), Err));
        }
    }
}
