//! Decides whether a message for another shard's routes takes this shard's lanes instead.
//!
//! It is all or nothing for each shard. One that needs a copy anyway serves its routes from that.

use midge_shards::ShardId;
use smallvec::SmallVec;

use super::super::names::Name;
use super::super::queues::by_weight;
use super::super::rules::Source;
use super::super::spread::Course;
use super::super::takers::Taker;
use super::super::{Far, Linkage};
use super::tagged;
use crate::accounts::AccountId;
use crate::protocol::Message;
use crate::routing::interest::{Interest, Members};
use crate::routing::outbound::Outbound;
use crate::subject::{EntryId, SubjectIndex};

/// One message, once the shards that want it have been addressed.
pub struct Detour<'a> {
    pub account: AccountId,
    pub message: &'a Message<'a>,
    pub course: Course<'a>,
    pub index: &'a SubjectIndex<Interest>,
    pub entries: &'a [EntryId],
    pub linkage: &'a mut Linkage,
    pub random: &'a mut fastrand::Rng,
}

/// Messages in a row that only one shard's routes want, within a turn. Each would be one run.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    turn: u64,
    mark: u64,
    bytes: usize,
    bytes_before: usize,
}

/// Routes by their tags, each for its plain subscribers or for a group.
type Picks<'a> = SmallVec<[(Name, Option<&'a [u8]>); 4]>;

impl Detour<'_> {
    /// Addresses lanes in place of the shards that they can stand in for.
    #[inline(never)]
    pub fn take(&mut self, outbound: &mut Outbound, far: &mut impl Far) {
        for place in (0..outbound.addressed().len()).rev() {
            let shard = outbound.addressed()[place];
            let Some(picks) = self.pick(shard, outbound) else { continue };
            let is_taken = self.is_bulky(shard, outbound.mark(shard)) && self.address(&picks, far);
            drop(picks);
            if is_taken {
                outbound.withdraw(place);
            } else {
                // Its own copy is no interruption.
                self.linkage.lanes.stretches[shard.index()].mark += 1;
            }
        }
    }

    /// What `shard` would do with the message, if that is only to give it to main connections.
    fn pick<'b>(&mut self, shard: ShardId, outbound: &'b Outbound) -> Option<Picks<'b>> {
        let (index, mut picks) = (self.index, Picks::new());
        let interests = self.entries.iter().map(|&entry| &index[entry]);
        for interest in interests.clone() {
            let routes = self.routes(shard, &interest.plain, |_| true)?;
            picks.extend(routes.iter().map(|route| (route.origin, None)));
        }
        for (tier, name) in outbound.groups_for(shard) {
            let mut routes = SmallVec::<[Taker; 4]>::new();
            for members in interests.clone().filter_map(|it| it.queues.get(name)) {
                routes.extend(self.routes(shard, members, |source| tier.has(source))?);
            }
            let weight: u64 = routes.iter().map(|route| route.weight).sum();
            let weights = routes.iter().map(|route| (route.origin, route.weight));
            picks.push((by_weight(weights, self.random.u64(..weight.max(1)))?, Some(name)));
        }
        Some(picks)
    }

    /// Those of `members` on `shard` whose source `counts`, unless one is no main connection.
    fn routes(
        &self,
        shard: ShardId,
        members: &Members,
        counts: impl Fn(Source) -> bool,
    ) -> Option<SmallVec<[Taker; 4]>> {
        if counts(Source::Own) && members.remote.iter().any(|(other, _)| *other == shard) {
            return None;
        }
        let mut routes = SmallVec::new();
        for band in members.far.bands() {
            let class = band.class;
            if class.shard == shard && counts(class.source) && self.course.admits(class) {
                for taker in band.beyond(self.course.origin) {
                    if class.source != Source::Route || taker.origin == Name::NONE {
                        return None;
                    }
                    routes.push(*taker);
                }
            }
        }
        Some(routes)
    }

    /// Adds the message to its stretch. The one before stands for what this one will come to.
    fn is_bulky(&mut self, shard: ShardId, mark: u64) -> bool {
        let lanes = &mut self.linkage.lanes;
        if lanes.stretches.len() <= shard.index() {
            lanes.stretches.resize(shard.index() + 1, Stretch::default());
        }
        let (stretch, turn) = (&mut lanes.stretches[shard.index()], lanes.turn);
        if (stretch.turn, stretch.mark) != (turn, mark) {
            *stretch = Stretch { turn, mark, bytes: 0, bytes_before: stretch.bytes };
        }
        stretch.bytes += self.message.frame_len_max(b"");
        lanes.bulk.is_some_and(|bulk| stretch.bytes.max(stretch.bytes_before) >= bulk)
    }

    /// Does nothing unless each pick has a lane that takes the message.
    fn address(&mut self, picks: &Picks, far: &mut impl Far) -> bool {
        let Linkage { lanes, names, roster, addressed, .. } = &mut *self.linkage;
        let found = picks.iter().filter_map(|&(tag, queue)| {
            let id = lanes.find(tag, || tagged(names.text(tag)))?;
            far.accepts(roster[id].socket?, self.account, self.message, queue)
                .then_some((id, queue))
        });
        let found: SmallVec<[_; 4]> = found.collect();
        if found.len() < picks.len() {
            return false;
        }
        for (id, queue) in found {
            if roster[id].address(queue) {
                addressed.push(id);
            }
        }
        true
    }
}
