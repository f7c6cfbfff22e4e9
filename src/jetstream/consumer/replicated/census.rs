//! Copies of all a stream's consumers, for a backup, as they come in from their leaders.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_shards::Instant;

use super::Replicated;
use super::errands::Asker;
use crate::jetstream::consumer::Portable;
use crate::jetstream::context::Context;
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;

/// So many are asked at a time.
const ASKED_MAX: usize = 256;
/// Before a question or its answer is taken for lost.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub struct Census {
    /// Each with when to ask next.
    missing: BTreeMap<GroupId, Instant>,
    copies: Vec<Portable>,
}

impl Replicated {
    /// Starts the census with this number, or takes it further. Once it is complete, it is over.
    pub fn census(
        &mut self,
        number: u64,
        stream: &Facts,
        cx: &mut Context,
    ) -> Option<Vec<Portable>> {
        let (registrar, now) = (self.registrar.as_ref()?, cx.world.now);
        let census = self.censuses.entry(number).or_insert_with(|| Census {
            missing: registrar.groups().map(|group| (group, now)).collect(),
            copies: Vec::new(),
        });
        census.missing.retain(|&group, _| registrar.has(group));
        let (server, after) = (cx.world.cluster.me().id, cx.groups.applied(stream.key));
        for (&group, due) in census.missing.iter_mut().take(ASKED_MAX).filter(|it| *it.1 <= now) {
            self.errands.add(group, after, Asker::Census { server, number }, now);
            *due = now + ASK_AGAIN_AFTER;
        }
        census.missing.is_empty().then(|| self.censuses.remove(&number))?.map(|it| it.copies)
    }

    pub fn give_up_census(&mut self, number: u64) {
        self.censuses.remove(&number);
    }

    pub(super) fn counted(&mut self, number: u64, group: GroupId, copy: Portable) {
        if let Some(census) = self.censuses.get_mut(&number)
            && census.missing.remove(&group).is_some()
        {
            census.copies.push(copy);
        }
    }
}
