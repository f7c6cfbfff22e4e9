//! A fixed list of patterns with values, which shards share and ask on every publish.

use super::{ANY, Matches, Pattern, REST, SubjectIndex, tokens};

/// Up to here, trying each pattern is quicker than an index.
const SCAN_MAX: usize = 8;

pub struct Selector<T> {
    entries: Box<[(Filter, T)]>,
    /// The places of the entries with each pattern.
    index: Option<Box<SubjectIndex<Vec<u32>>>>,
}

/// Room for a search of any selector.
pub struct Search {
    matches: Matches,
    places: Vec<u32>,
}

impl Default for Search {
    fn default() -> Self {
        Self { matches: Matches::new(false), places: Vec::new() }
    }
}

impl<T> Default for Selector<T> {
    fn default() -> Self {
        Self { entries: Box::default(), index: None }
    }
}

impl<T> Selector<T> {
    /// The patterns must be valid.
    pub fn new<'a>(entries: impl IntoIterator<Item = (&'a str, T)>) -> Self {
        let entries = entries.into_iter().map(|(pattern, value)| (Filter::new(pattern), value));
        let entries: Box<[_]> = entries.collect();
        let index = (entries.len() > SCAN_MAX).then(|| {
            let mut index = Box::<SubjectIndex<Vec<u32>>>::default();
            for (place, (filter, _)) in (0..).zip(&entries) {
                let id = index.entry(Pattern(&filter.pattern));
                index[id].push(place);
            }
            index
        });
        Self { entries, index }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().map(|(filter, _)| &filter.pattern[..])
    }

    /// The values whose patterns match `subject`, in the order given.
    #[inline]
    pub fn select<'a, 'b>(
        &'a self,
        subject: &[u8],
        Search { matches, places }: &'b mut Search,
    ) -> impl Iterator<Item = &'a T> + use<'a, 'b, T> {
        places.clear();
        match &self.index {
            None => {
                for (place, (filter, _)) in (0..).zip(&self.entries) {
                    if filter.matches(subject) {
                        places.push(place);
                    }
                }
            }
            // It would pass for the subject of the last search, which may be another selector's.
            Some(_) if subject.is_empty() => {}
            Some(index) => {
                places.extend(index.matching(subject, matches).iter().flat_map(|&id| &index[id]));
                places.sort_unstable();
            }
        }
        places.iter().map(|&place| &self.entries[place as usize].1)
    }
}

struct Filter {
    pattern: Box<[u8]>,
    /// How much of it precedes the first wildcard.
    literal_len: usize,
}

impl Filter {
    fn new(pattern: &str) -> Self {
        let literal_len = Pattern(pattern.as_bytes()).literal_prefix().len();
        Self { pattern: pattern.as_bytes().into(), literal_len }
    }

    /// As in the index, a subject with an empty token matches nothing.
    #[inline]
    fn matches(&self, subject: &[u8]) -> bool {
        let (literal, wild) = self.pattern.split_at(self.literal_len);
        let Some(rest) = subject.strip_prefix(literal) else { return false };
        if wild.is_empty() {
            return rest.is_empty();
        }
        let mut wanted = tokens(wild);
        let mut is_open = false;
        let all_fit = tokens(rest).all(|token| {
            let mut fits = |wanted| {
                is_open = wanted == REST;
                is_open || wanted == ANY || wanted == token
            };
            !token.is_empty() && wanted.next().map(&mut fits).unwrap_or(is_open)
        });
        all_fit && wanted.next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_scan_and_the_index_agree(
            patterns in prop::collection::vec(r"([ab*]\.){0,2}[ab*>]", SCAN_MAX + 1..30),
            subjects in prop::collection::vec(r"([aabb*>]?\.){0,3}[aabb*>]?", 1..8),
        ) {
            let selector = Selector::new(patterns.iter().map(String::as_str).zip(0..));
            let mut search = Search::default();
            for subject in subjects {
                let found = Vec::from_iter(selector.select(subject.as_bytes(), &mut search));
                let scan = selector.entries.iter().filter(|entry| entry.0.matches(subject.as_bytes()));
                prop_assert_eq!(found, scan.map(|entry| &entry.1).collect::<Vec<&u32>>());
            }
        }
    }
}
