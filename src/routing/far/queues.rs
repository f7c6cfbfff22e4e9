//! Picks one member of each queue group, among clients and links on all shards.
//!
//! Within a tier each is picked as often as it weighs, but of gateways the nearest is.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_shards::ShardId;
use smallvec::SmallVec;

use super::names::Name;
use super::roster::{LinkId, Roster};
use super::rules::{Source, Tier};
use super::spread::Course;
use super::takers::{Band, Taker};
use super::{Far, Passage};
use crate::accounts::AccountId;
use crate::routing::Recipients;
use crate::routing::crossing::{Audience, Refusals};
use crate::routing::fanout::{Group, Offer, local_count, remote};
use crate::routing::interest::Members;
use crate::routing::outbound::Outbound;

/// The picks for one message.
pub struct Draw<'a, 'b, R> {
    pub offer: &'a mut Offer<'b, R>,
    pub account: AccountId,
    pub course: Course<'a>,
    pub here: ShardId,
    pub outbound: &'a mut Outbound,
    pub random: &'a mut fastrand::Rng,
    pub roster: &'a mut Roster,
    pub addressed: &'a mut Vec<LinkId>,
    pub ranks: &'a BTreeMap<Name, Duration>,
    /// Links that have had their copy.
    pub served: Vec<LinkId>,
    /// A link has turned the message down for the group at hand.
    pub is_denied: bool,
}

enum Pick {
    Client,
    Link,
    /// With whether this shard has members in the tier, who would not take it.
    Shard(ShardId, Tier, bool),
    Nobody,
}

impl<R: Recipients> Draw<'_, '_, R> {
    /// Serves the groups that `listed` names. Returns whether a client here took the message.
    ///
    /// To other servers an importer's members are the exporter's. So a group that an export sends
    /// over a link goes in `served_elsewhere`, and the feeds that follow leave it out.
    pub fn lead(
        &mut self,
        groups: &Group,
        listed: &[u8],
        is_exported: bool,
        served_elsewhere: &mut Vec<u8>,
    ) -> bool {
        let names = |list: &[u8], name| list.split(|&byte| byte == b' ').any(|it| it == name);
        let mut is_taken = false;
        for group in groups.chunk_by(|first, second| first.0 == second.0) {
            let name = group[0].0;
            if listed != Passage::EVERY_QUEUE && !names(listed, name)
                || self.course.provenance.is_fed && names(served_elsewhere, name)
            {
                continue;
            }
            let is_shared = is_exported && bands(group).any(|band| band.class.is_shadow);
            let tier = if is_shared { self.tier_among_importers(group) } else { Tier::Cluster };
            let pick = self.pick(group, tier, Refusals::default(), false);
            if is_shared && tier != Tier::Server && !matches!(pick, Pick::Nobody) {
                served_elsewhere.extend_from_slice(name);
                served_elsewhere.push(b' ');
            }
            match pick {
                Pick::Client => is_taken = true,
                Pick::Shard(shard, tier, _) => self.outbound.address_queue(shard, tier, name),
                Pick::Link | Pick::Nobody => {}
            }
        }
        is_taken
    }

    /// Serves the groups that fell to this shard, and passes on those that it has no taker for.
    pub fn follow(&mut self, groups: &Group, audience: Audience) {
        for (tier, name) in audience.groups() {
            let rest = &groups[groups.partition_point(|(other, _)| *other < name)..];
            let group = &rest[..rest.partition_point(|(other, _)| *other == name)];
            self.is_denied = false;
            if let Pick::Shard(shard, next, has_refused) =
                self.pick(group, tier, audience.refusals, true)
            {
                let mut room = Vec::new();
                let mut refusals =
                    if next == tier { audience.refusals } else { Refusals::default() };
                if has_refused {
                    refusals = refusals.and(self.here, &mut room);
                }
                let message = (self.offer.origin, self.account, self.offer.message);
                let setback = audience.setback(self.is_denied || self.offer.has_filtered(group));
                let why = (setback, refusals);
                self.outbound.pass_on(shard, message, (next, name), why, audience.provenance);
            }
        }
    }

    /// For a message that was passed on. A peer gives every copy to its plain subscribers, so a
    /// link that has any cannot be sent a second.
    pub fn avoid<'m>(&mut self, plain: impl Iterator<Item = &'m Members>) {
        let bands = plain.flat_map(|members| members.far.bands());
        for band in bands.filter(|it| it.class.shard == self.here && self.course.admits(it.class)) {
            self.served.extend(band.beyond(self.course.origin).map(|taker| taker.link));
        }
        self.served.sort_unstable();
    }

    /// Chooses between this server, with all its importers, and the exporter's links.
    fn tier_among_importers(&mut self, group: &Group) -> Tier {
        let course = self.course;
        for (ours, theirs) in [(Tier::Server, Tier::Routes), (Tier::Leaves, Tier::Leaves)] {
            let shadows = bands(group).filter(|Band { class, .. }| {
                let is_reached = class.source == Source::Own || course.passes_to(*class);
                class.is_shadow && ours.has(class.source) && is_reached
            });
            let mut home: u64 = shadows.map(|band| band.weight_beyond(course.origin)).sum();
            if ours.has(Source::Own) {
                home += group.iter().map(|(_, members)| members.own_count()).sum::<u64>();
            }
            let links = open_bands(group, theirs, course);
            let away: u64 = links.map(|band| band.weight_beyond(course.origin)).sum();
            if home + away > 0 {
                return if self.random.u64(..home + away) < home { Tier::Server } else { theirs };
            }
        }
        Tier::Gateways
    }

    /// `is_ours` if another shard has already picked this one.
    fn pick(&mut self, group: &Group, mut tier: Tier, refusals: Refusals, is_ours: bool) -> Pick {
        let (first, here, course) = (tier, self.here, self.course);
        loop {
            let refusals = if tier == first { refusals } else { Refusals::default() };
            let clients = if tier.has(Source::Own) { local_count(group) } else { 0 };
            let weigh = |band: &Band| (band.class.shard, band.weight_beyond(course.origin));
            let links = open_bands(group, tier, course).map(weigh);
            let local = links.clone().filter(|(shard, _)| *shard == here).map(|(_, it)| it);
            let local = u64::from(clients) + local.sum::<u64>();
            let others = || {
                let clients = remote(group, refusals).filter(|_| tier.has(Source::Own));
                let links = links.clone().filter(|(it, _)| *it != here && !refusals.contains(*it));
                clients.map(|(shard, count)| (shard, u64::from(count))).chain(links)
            };
            let elsewhere: u64 = others().map(|(_, weight)| weight).sum();

            let stays = local > 0
                && match tier {
                    _ if elsewhere == 0 || is_ours && tier == first => true,
                    Tier::Gateways => {
                        self.nearest(group, |it| !refusals.contains(it)) == Some(here)
                    }
                    _ => is_ours || self.random.u64(..local + elsewhere) < local,
                };
            if stays && let Some(pick) = self.pick_here(group, tier, clients, local) {
                return pick;
            }
            if elsewhere > 0 {
                let shard = match tier {
                    Tier::Gateways => {
                        self.nearest(group, |it| it != here && !refusals.contains(it))
                    }
                    _ => by_weight(others(), self.random.u64(..elsewhere)),
                };
                return Pick::Shard(shard.expect("one has weight"), tier, stays);
            }
            let Some(next) = tier.next() else { return Pick::Nobody };
            tier = next;
        }
    }

    /// Tries all of this shard's members in the tier, of which `clients` are not links.
    fn pick_here(&mut self, group: &Group, tier: Tier, clients: u32, weight: u64) -> Option<Pick> {
        let (here, origin) = (self.here, self.course.origin);
        let bands = open_bands(group, tier, self.course).filter(|band| band.class.shard == here);
        let takers = bands.flat_map(|band| band.beyond(origin));
        let name = group[0].0;
        if tier == Tier::Gateways {
            let mut takers: SmallVec<[&Taker; 8]> = takers.collect();
            takers.sort_by_key(|taker| self.rank(taker));
            return takers.iter().any(|taker| self.address(taker.link, name)).then_some(Pick::Link);
        }
        let lot = self.random.u64(..weight);
        let link_lot = lot.checked_sub(clients.into());
        if link_lot.is_none() && self.offer.make_to_one_of(group, lot as u32) {
            return Some(Pick::Client);
        }
        let weights = takers.clone().map(|taker| taker.weight).enumerate();
        let start = by_weight(weights, link_lot.unwrap_or(0)).unwrap_or(0);
        let mut order = takers.clone().skip(start).chain(takers.take(start));
        if order.any(|taker| self.address(taker.link, name)) {
            return Some(Pick::Link);
        }
        let is_untried = link_lot.is_some() && clients > 0;
        (is_untried && self.offer.make_to_one_of(group, self.random.u32(..clients)))
            .then_some(Pick::Client)
    }

    /// Returns whether the link takes the message for the group.
    fn address(&mut self, id: LinkId, name: &[u8]) -> bool {
        let (link, far) = (&mut self.roster[id], self.offer.recipients.far());
        let Some(socket) = link.socket.filter(|_| self.served.binary_search(&id).is_err()) else {
            return false;
        };
        if !far.accepts(socket, self.account, self.offer.message, Some(name)) {
            self.is_denied |= !far.has_failed(socket);
            return false;
        }
        if link.address(Some(name)) {
            self.addressed.push(id);
        }
        true
    }

    /// The shard with the nearest gateway, of those that are `open`.
    fn nearest(&self, group: &Group, open: impl Fn(ShardId) -> bool) -> Option<ShardId> {
        let bands = open_bands(group, Tier::Gateways, self.course);
        let ranks = bands
            .filter(|band| open(band.class.shard))
            .flat_map(|band| band.takers.iter().map(|taker| (self.rank(taker), band.class.shard)));
        ranks.min().map(|(_, shard)| shard)
    }

    fn rank(&self, gateway: &Taker) -> Duration {
        self.ranks.get(&gateway.origin).copied().unwrap_or(Duration::MAX)
    }
}

#[inline]
fn bands<'a>(group: &'a Group) -> impl Iterator<Item = &'a Band> + Clone {
    group.iter().flat_map(|(_, members)| members.far.bands())
}

/// The tier's links that the message may go to.
#[inline]
fn open_bands<'a>(
    group: &'a Group,
    tier: Tier,
    course: Course,
) -> impl Iterator<Item = &'a Band> + Clone {
    bands(group).filter(move |band| tier.has(band.class.source) && course.admits(band.class))
}

/// The one in whose share of the total weight `lot` falls.
pub fn by_weight<T>(mut all: impl Iterator<Item = (T, u64)>, mut lot: u64) -> Option<T> {
    all.find_map(|(item, weight)| {
        let found = (lot < weight).then_some(item);
        lot = lot.wrapping_sub(weight);
        found
    })
}
