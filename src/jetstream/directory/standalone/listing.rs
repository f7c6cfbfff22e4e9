//! Pages of an account's streams: names from here, and infos from the streams' shards.

use std::collections::BTreeMap;

use super::Standalone;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::context::World;
use crate::jetstream::directory::replies::{INFOS_MAX, Listed, NAMES_MAX, Page};
use crate::jetstream::memo::{Memo, Order, StreamId};
use crate::jetstream::stream::StreamInfo;

/// A list that waits for shards.
pub struct Listing {
    call: Box<Call>,
    page: Page<Vec<StreamInfo>>,
    shards_left: usize,
}

impl Standalone {
    pub(super) fn names(&self, tenant: usize, call: Box<Call>, world: &mut World) {
        let page = self.page(tenant, &call, NAMES_MAX, world);
        call.answer(world, page.map(|page| page.names(|id| &self.entries[id].config.name)));
    }

    pub(super) fn list(&mut self, tenant: usize, call: Box<Call>, world: &mut World) {
        let number = self.next_number();
        let page = match self.page(tenant, &call, INFOS_MAX, world) {
            Ok(page) => page,
            Err(error) => return call.refuse(world, error),
        };
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for id in &page.streams {
            by_shard.entry(self.entries[id].shard).or_default().push(*id);
        }
        let page = page.of(Vec::new());
        if by_shard.is_empty() {
            return call.answer(world, Ok(page));
        }
        self.listings.insert(number, Listing { call, page, shards_left: by_shard.len() });
        for (shard, streams) in by_shard {
            world.host.send(shard, Memo::ToResidents(Order::List(number, streams)));
        }
    }

    pub(super) fn listed(&mut self, number: u64, infos: Vec<StreamInfo>, world: &mut World) {
        let mut listing = self.listings.remove(&number).expect("it stays until its last shard");
        listing.page.streams.extend(infos);
        listing.shards_left -= 1;
        if listing.shards_left > 0 {
            self.listings.insert(number, listing);
        } else {
            listing.page.streams.sort_by(|one, other| one.config.name.cmp(&other.config.name));
            let domain = world.domain;
            let infos = listing.page.streams.iter().map(|info| Listed { info, domain });
            listing.call.answer(world, Ok(listing.page.of(Vec::from_iter(infos))));
        }
    }

    fn page(
        &self,
        tenant: usize,
        call: &Call,
        limit: usize,
        world: &World,
    ) -> Result<Page<Vec<StreamId>>, ApiError> {
        let tenant = &self.tenants[tenant];
        let name =
            |id| Some(&self.entries[&id]).filter(|it| it.exists()).map(|it| &*it.config.name);
        Page::asked(call, limit, &tenant.names, &tenant.subjects, name, world)
    }
}
