//! A page of `CONSUMER.LIST`, while its infos come in from the consumers' leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_shards::Instant;

use super::Registrar;
use crate::jetstream::api::Call;
use crate::jetstream::consumer::ConsumerInfo;
use crate::jetstream::consumer::calls::Page;
use crate::jetstream::consumer::replicated::errands::{Asker, Errands};
use crate::jetstream::context::World;
use crate::jetstream::groups::GroupId;

/// Those that have not answered by then are named as missing.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Listing {
    pub call: Call,
    pub until: Instant,
    page: Page<(GroupId, String)>,
    answers: BTreeMap<GroupId, Option<Box<ConsumerInfo>>>,
}

impl Registrar {
    pub fn listed(&mut self, number: u64, group: GroupId, info: Option<Box<ConsumerInfo>>) {
        if let Some(listing) = self.listings.get_mut(&number) {
            listing.answers.insert(group, info);
        }
    }

    pub(super) fn start_listing(
        &mut self,
        call: Call,
        page: Page<(GroupId, String)>,
        after: u64,
        errands: &mut Errands,
        world: &mut World,
    ) {
        let (server, number) = (world.cluster.me().id, world.random.u64(..));
        for &(group, _) in &page.consumers {
            errands.add(group, after, Asker::Listing { server, number }, world.now);
        }
        let until = world.now + PATIENCE;
        self.listings.insert(number, Listing { call, until, page, answers: BTreeMap::new() });
    }

    pub(super) fn finish_listings(&mut self, world: &mut World) {
        let now = world.now;
        let is_over = |_: &_, it: &mut Listing| {
            it.until <= now || it.answers.len() >= it.page.consumers.len()
        };
        for (_, Listing { call, page, mut answers, .. }) in self.listings.extract_if(.., is_over) {
            let mut missing = Vec::new();
            let mut page = page.filter_map(|(group, name)| {
                let info = answers.remove(&group).flatten();
                // One that has been deleted meanwhile is not missed.
                missing.extend((info.is_none() && self.keys.contains_key(&group)).then_some(name));
                info
            });
            page.missing = missing;
            call.answer(world, Ok(page));
        }
    }
}
