//! A session's subscriptions, and which stored messages they take.

use std::collections::{BTreeMap, BTreeSet};

use crate::mqtt::Qos;
use crate::mqtt::exchange::Subscription;
use crate::mqtt::topic::Filter;
use crate::mqtt_store::names::MESSAGES_PREFIX;
use crate::mqtt_store::record::Interest;
use crate::subject::overlap::contains;
use crate::subject::{Pattern, SubjectIndex, is_literal};

/// They are all in one record, which has to fit in a message.
const BYTES_MAX: usize = 512 * 1024;
/// About what one takes there beside its filter.
const OVERHEAD: usize = 100;

/// Where a subscription's messages above QoS 0 come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Supply {
    /// They come live, as if they were at QoS 0.
    Live,
    Feed,
    Share,
}

impl Supply {
    pub fn of(subscription: &Subscription) -> Self {
        match Filter::parse(&subscription.filter) {
            Ok(_) if subscription.qos == Qos::AtMostOnce => Self::Live,
            Ok(Filter { queue: Some(_), .. }) => Self::Share,
            Ok(_) => Self::Feed,
            Err(_) => Self::Live,
        }
    }
}

#[derive(Default)]
pub struct Interests {
    by_filter: BTreeMap<String, Interest>,
    bytes: usize,
    /// Ended filters, each with the last message that can be in flight for it.
    draining: BTreeMap<String, u64>,
    /// Those that the feed supplies, and the filters that its consumer needs for that.
    fed: Vec<(Filter, Interest)>,
    consumer_filters: Vec<String>,
    is_stale: bool,
}

impl Interests {
    pub fn restore(subscriptions: Vec<Interest>, draining: Vec<String>, cursor: u64) -> Self {
        let draining = draining.into_iter().map(|filter| (filter, cursor)).collect();
        let mut interests = Self { draining, is_stale: true, ..Self::default() };
        subscriptions.into_iter().for_each(|it| interests.insert(it));
        interests.refresh();
        interests
    }

    pub fn all(&self) -> impl Iterator<Item = &Interest> {
        self.by_filter.values()
    }

    pub fn draining(&self) -> Vec<String> {
        self.draining.keys().cloned().collect()
    }

    pub fn get(&self, filter: &str) -> Option<&Interest> {
        self.by_filter.get(filter)
    }

    pub fn is_fed(&self, filter: &str) -> bool {
        self.get(filter).is_some_and(|it| Supply::of(&it.subscription) == Supply::Feed)
    }

    pub fn has_room_for(&self, filter: &str) -> bool {
        self.by_filter.contains_key(filter) || self.bytes + filter.len() + OVERHEAD <= BYTES_MAX
    }

    pub fn insert(&mut self, interest: Interest) {
        let filter = interest.subscription.filter.clone();
        self.remove(&filter);
        self.is_stale |= Supply::of(&interest.subscription) == Supply::Feed;
        self.bytes += filter.len() + OVERHEAD;
        self.by_filter.insert(filter, interest);
    }

    pub fn remove(&mut self, filter: &str) {
        self.is_stale |= self.is_fed(filter);
        if self.by_filter.remove(filter).is_some() {
            self.bytes -= filter.len() + OVERHEAD;
        }
    }

    /// Has the stream keep a filter's messages for as long as any up to `cursor` is in flight, since
    /// a delivery that has begun must be finished.
    pub fn drain(&mut self, filter: &str, cursor: u64) {
        if self.is_fed(filter) && self.draining.len() < self.by_filter.len() + 64 {
            self.draining.insert(filter.into(), cursor);
        }
    }

    /// Returns whether that has ended any.
    pub fn drained_below(&mut self, seq: u64) -> bool {
        let before = self.draining.len();
        self.draining.retain(|_, last| *last >= seq);
        self.is_stale |= self.draining.len() < before;
        self.draining.len() < before
    }

    /// For a new consumer, which starts after all that is stored.
    pub fn forget_dates(&mut self) {
        self.by_filter.values_mut().for_each(|it| it.since = 0);
        self.is_stale = true;
    }

    /// Comes between changes and the two below.
    pub fn refresh(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let fed = self.all().filter(|it| Supply::of(&it.subscription) == Supply::Feed);
        let parse =
            |it: &Interest| Some((Filter::parse(&it.subscription.filter).ok()?, it.clone()));
        self.fed = fed.filter_map(parse).collect();
        let draining: Vec<_> = self.draining.keys().flat_map(|it| Filter::parse(it)).collect();
        self.consumer_filters = consumer_filters(self.fed.iter().map(|it| &it.0).chain(&draining));
    }

    pub fn consumer_filters(&self) -> &[String] {
        &self.consumer_filters
    }

    /// Those that a message from the feed is for.
    pub fn matching(&self, subject: &[u8], seq: u64) -> impl Iterator<Item = &Subscription> {
        let takes = move |(filter, interest): &&(Filter, Interest)| {
            seq > interest.since
                && filter.patterns().any(|pattern| contains(pattern, subject))
                && !filter.hides(subject)
        };
        self.fed.iter().filter(takes).map(|(_, interest)| &interest.subscription)
    }
}

/// In order, and without those that add nothing to another, which JetStream refuses.
pub fn consumer_filters<'a>(filters: impl Iterator<Item = &'a Filter>) -> Vec<String> {
    let patterns: BTreeSet<_> = filters.flat_map(Filter::patterns).collect();
    let mut wide = SubjectIndex::<()>::default();
    for pattern in patterns.iter().filter(|it| !is_literal(it)).flat_map(|it| Pattern::parse(it)) {
        wide.entry(pattern);
    }
    let adds = |it: &&&[u8]| {
        let covers = |other: &[u8]| other != **it && contains(other, it);
        !wide.any_matching(it, |id| covers(wide.pattern(id).as_bytes()))
    };
    let stored = |it: &&[u8]| format!("{MESSAGES_PREFIX}{}", String::from_utf8_lossy(it));
    patterns.iter().filter(adds).map(stored).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_another_covers_is_left_out_of_a_full_session() {
        let many = (0..4900).map(|number| format!("+/{number}"));
        let filters = many.chain(["a/7", "a/b", "c/+/d", "c/+/+"].map(String::from));
        let filters = Vec::from_iter(filters.map(|it| Filter::parse(&it).ok().unwrap()));
        let kept = consumer_filters(filters.iter());
        assert_eq!(kept[4900..], ["a.b", "c.*.*"].map(|it| format!("{MESSAGES_PREFIX}{it}")));
    }
}
