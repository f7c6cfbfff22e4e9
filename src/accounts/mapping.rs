//! An account's subject mappings, which rename what is published before anything else sees it.

use std::collections::{BTreeMap, BTreeSet};

use super::spec::Mapping;
use crate::subject::{Search, Selector, Transform, check_pattern, is_literal};

const WHOLE_PERCENT: u8 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapped<'a> {
    To(&'a [u8]),
    /// The mapping drops a share of its messages, and this is one; or it makes no usable subject.
    Lost,
}

#[derive(Default)]
pub struct Mappings(Selector<Rule>);

struct Rule {
    /// Those for a cluster replace the general ones there.
    by_cluster: BTreeMap<String, Choices>,
    general: Choices,
    /// What the weights leave over is dropped if the source is listed among the destinations.
    /// Otherwise it keeps its subject.
    drops_remainder: bool,
}

/// Each destination, with the sum of the weights up to and including its own.
type Choices = Vec<(u8, Transform)>;

pub fn check_mapping(mapping: &Mapping) -> Result<(), String> {
    Rule::new(mapping).map(drop)
}

impl Mappings {
    /// Leaves out the bad ones, and says why.
    pub fn new(mappings: &[Mapping], mut refuse: impl FnMut(String)) -> Self {
        let mut entries = Vec::new();
        for mapping in mappings {
            match Rule::new(mapping) {
                Ok(rule) => entries.push((mapping.source.as_str(), rule)),
                Err(error) => refuse(format!("mapping for {:?}: {error}", mapping.source)),
            }
        }
        // The first match applies, and a literal source is the more deliberate.
        entries.sort_by_key(|(source, _)| !is_literal(source.as_bytes()));
        Self(Selector::new(entries))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.0.patterns()
    }

    #[inline]
    pub fn apply<'a>(
        &self,
        subject: &'a [u8],
        cluster: &str,
        search: &mut Search,
        random: &mut fastrand::Rng,
        room: &'a mut Vec<u8>,
    ) -> Mapped<'a> {
        let Some(rule) = self.0.select(subject, search).next() else {
            return Mapped::To(subject);
        };
        let choices = rule.by_cluster.get(cluster).unwrap_or(&rule.general);
        let draw = random.u8(..WHOLE_PERCENT);
        match choices.iter().find(|(sum, _)| draw < *sum) {
            Some((_, transform)) => {
                room.clear();
                if transform.apply(subject, random, room) { Mapped::To(room) } else { Mapped::Lost }
            }
            None if rule.drops_remainder => Mapped::Lost,
            None => Mapped::To(subject),
        }
    }
}

impl Rule {
    fn new(mapping: &Mapping) -> Result<Self, String> {
        check_pattern(&mapping.source).map_err(|error| error.to_string())?;
        let mut subjects = BTreeSet::new();
        let mut rule =
            Self { by_cluster: BTreeMap::new(), general: Vec::new(), drops_remainder: false };
        for destination in &mapping.destinations {
            if !subjects.insert(&destination.subject) {
                return Err(format!("duplicate entry for {:?}", destination.subject));
            }
            let destinations = match &destination.cluster {
                Some(cluster) => rule.by_cluster.entry(cluster.clone()).or_default(),
                None => &mut rule.general,
            };
            let sum = destinations.last().map_or(0, |it| it.0).saturating_add(destination.weight);
            if sum > WHOLE_PERCENT {
                return Err("total weight needs to be <= 100".into());
            }
            let transform = Transform::new(&mapping.source, &destination.subject)
                .map_err(|error| format!("invalid mapping destination: {error}"))?;
            destinations.push((sum, transform));
        }
        Ok(Self { drops_remainder: subjects.contains(&mapping.source), ..rule })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounts::testing::mapping;

    /// Where the messages to `a` go, in percent.
    fn shares(mappings: &[Mapping]) -> Vec<(String, usize)> {
        shares_in("", mappings)
    }

    fn shares_in(cluster: &str, mappings: &[Mapping]) -> Vec<(String, usize)> {
        let mappings = Mappings::new(mappings, |error| panic!("{error}"));
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        for _ in 0..50_000 {
            let (mut search, mut room) = Default::default();
            let name = match mappings.apply(b"a", cluster, &mut search, &mut random, &mut room) {
                Mapped::To(subject) => String::from_utf8_lossy(subject).into_owned(),
                Mapped::Lost => "lost".into(),
            };
            *counts.entry(name).or_insert(250) += 1;
        }
        counts.into_iter().map(|(name, count)| (name, count / 500)).collect()
    }

    #[test]
    fn the_remainder_keeps_its_subject_unless_that_is_listed() {
        let kept = shares(&[mapping("a", &[("b", 30), ("c", 10), ("d", 0)])]);
        assert_eq!(kept, [("a".into(), 60), ("b".into(), 30), ("c".into(), 10)]);
        let dropped = shares(&[mapping("a", &[("a", 30), ("b", 10)])]);
        assert_eq!(dropped, [("a".into(), 30), ("b".into(), 10), ("lost".into(), 60)]);
    }

    #[test]
    fn a_literal_source_goes_before_a_wildcard() {
        let mappings = [mapping("*", &[("b", 100)]), mapping("a", &[("c", 100)])];
        assert_eq!(shares(&mappings), [("c".into(), 100)]);
    }

    #[test]
    fn weights_are_summed_by_cluster_and_a_clusters_own_apply_only_there() {
        let mut scoped = mapping("a", &[("b", 100), ("c", 200)]);
        assert_eq!(check_mapping(&scoped).unwrap_err(), "total weight needs to be <= 100");
        scoped.destinations[0].cluster = Some("east".into());
        scoped.destinations[1].weight = 50;
        let scoped = [scoped];
        assert_eq!(shares_in("west", &scoped), [("a".into(), 50), ("c".into(), 50)]);
        assert_eq!(shares_in("east", &scoped), [("b".into(), 100)]);
    }
}
