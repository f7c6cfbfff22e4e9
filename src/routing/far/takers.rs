//! What links want of one pattern, in one queue or in none.
//!
//! Takers are kept in bands with their totals, so that neither a publish nor an advert has to visit
//! the thousands of leaves that other shards may hold.

use midge_shards::ShardId;
use smallvec::SmallVec;

use super::names::Name;
use super::roster::LinkId;
use super::rules::Source;

#[derive(Default)]
pub struct Takers(Option<Box<SmallVec<[Band; 1]>>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    pub source: Source,
    /// It stands for interest in an account that imports from this one. Links are told of it, but
    /// messages reach it by a feed.
    pub is_shadow: bool,
    pub shard: ShardId,
}

pub struct Band {
    pub class: Class,
    pub total: u64,
    /// By origin, then link. Never empty.
    pub takers: SmallVec<[Taker; 1]>,
}

#[derive(Clone, Copy)]
pub struct Taker {
    /// The leaf cluster that wants it, a gateway's name, or the tag of a route with lanes.
    pub origin: Name,
    /// Only for this shard's links. Other takers are the sum for their origin.
    pub link: LinkId,
    pub weight: u64,
}

impl Takers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn bands(&self) -> &[Band] {
        self.0.as_deref().map_or(&[], |bands| bands)
    }

    pub fn band(&self, class: Class) -> Option<&Band> {
        self.bands().iter().find(|band| band.class == class)
    }

    pub fn weight_of(&self, class: Class, origin: Name, link: LinkId) -> u64 {
        let found = |band: &Band| Some(band.takers[band.place(origin, link).ok()?].weight);
        self.band(class).and_then(found).unwrap_or(0)
    }

    /// Returns the weight that it had. A weight of zero removes it.
    pub fn set(&mut self, class: Class, taker: Taker) -> u64 {
        let bands = self.0.get_or_insert_default();
        let index = bands.iter().position(|band| band.class == class).unwrap_or_else(|| {
            bands.push(Band { class, total: 0, takers: SmallVec::new() });
            bands.len() - 1
        });
        let band = &mut bands[index];
        let before = match (band.place(taker.origin, taker.link), taker.weight) {
            (Ok(place), 0) => band.takers.remove(place).weight,
            (Ok(place), _) => std::mem::replace(&mut band.takers[place], taker).weight,
            (Err(_), 0) => 0,
            (Err(place), _) => {
                band.takers.insert(place, taker);
                0
            }
        };
        band.total = band.total - before + taker.weight;
        if band.takers.is_empty() {
            bands.remove(index);
        }
        if bands.is_empty() {
            self.0 = None;
        }
        before
    }
}

impl Band {
    fn place(&self, origin: Name, link: LinkId) -> Result<usize, usize> {
        self.takers.binary_search_by_key(&(origin, link), |taker| (taker.origin, taker.link))
    }

    pub fn weight_from(&self, origin: Name) -> u64 {
        let from = &self.takers[self.takers.partition_point(|taker| taker.origin < origin)..];
        from.iter().take_while(|taker| taker.origin == origin).map(|taker| taker.weight).sum()
    }

    /// What is open to a message from the leaf cluster `origin`, if it is from one.
    #[inline]
    pub fn weight_beyond(&self, origin: Name) -> u64 {
        if origin == Name::NONE { self.total } else { self.total - self.weight_from(origin) }
    }

    #[inline]
    pub fn beyond(&self, origin: Name) -> impl Iterator<Item = &Taker> + Clone {
        self.takers.iter().filter(move |taker| origin == Name::NONE || taker.origin != origin)
    }
}
