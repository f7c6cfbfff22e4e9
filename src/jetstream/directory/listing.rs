//! Pages of an account's streams: names from here, and infos from the streams' shards.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Directory, Entry};
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::context::World;
use crate::jetstream::memo::{Memo, Order, StreamId};
use crate::jetstream::stream::StreamInfo;
use crate::subject::Pattern;

const NAMES_MAX: usize = 1024;
const INFOS_MAX: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    offset: i64,
    subject: String,
}

#[derive(Serialize)]
struct Page<T> {
    total: usize,
    offset: usize,
    limit: usize,
    streams: T,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    info: &'a StreamInfo,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
}

/// A list that waits for shards.
pub struct Listing {
    call: Box<Call>,
    page: Page<Vec<StreamInfo>>,
    shards_left: usize,
}

impl<T> Page<T> {
    fn of<U>(&self, streams: U) -> Page<U> {
        Page { total: self.total, offset: self.offset, limit: self.limit, streams }
    }
}

impl Directory {
    pub(super) fn names(&self, tenant: usize, call: Box<Call>, world: &mut World) {
        let page = self.page(tenant, &call, NAMES_MAX, world).map(|page| {
            let names: Vec<_> = page.streams.iter().map(|(_, it)| &it.config.name).collect();
            // nats-server's `null` for none.
            page.of(Some(names).filter(|names| !names.is_empty()))
        });
        call.answer(world, page);
    }

    pub(super) fn list(&mut self, tenant: usize, call: Box<Call>, world: &mut World) {
        let number = self.next_number();
        let page = match self.page(tenant, &call, INFOS_MAX, world) {
            Ok(page) => page,
            Err(error) => return call.refuse(world, error),
        };
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for (id, entry) in &page.streams {
            by_shard.entry(entry.shard).or_default().push(*id);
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

    /// By name.
    fn page(
        &self,
        tenant: usize,
        call: &Call,
        limit: usize,
        world: &World,
    ) -> Result<Page<Vec<(StreamId, &Entry)>>, ApiError> {
        let Request { offset, subject } = call.request(world)?.unwrap_or_default();
        let tenant = &self.tenants[tenant];
        let entry = |id: StreamId| Some((id, &self.entries[&id])).filter(|(_, it)| it.exists());
        let mut streams = Vec::new();
        if subject.is_empty() {
            streams.extend(tenant.names.values().copied().filter_map(entry));
        } else if Pattern::parse(subject.as_bytes()).is_some() {
            let meeting: BTreeSet<_> = tenant.subjects.meeting(&subject).collect();
            streams.extend(meeting.into_iter().filter_map(entry));
            streams.sort_by_key(|(_, entry)| &entry.config.name);
        }
        let total = streams.len();
        let offset = offset.clamp(0, total as i64) as usize;
        streams.drain(..offset);
        streams.truncate(limit);
        Ok(Page { total, offset, limit, streams })
    }
}
