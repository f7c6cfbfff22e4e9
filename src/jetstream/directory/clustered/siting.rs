//! Chooses the servers for a stream's replicas.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::jetstream::api::ApiError;

/// A server with this tag gets no streams.
const EXCLUDED: &str = "!jetstream";

/// A server, as a place for one stream.
pub struct Site<'a> {
    pub name: &'a str,
    pub cluster: &'a str,
    pub tags: &'a [String],
    pub is_leaf: bool,
    pub is_online: bool,
    /// In the stream's kind of storage.
    pub room: u64,
    pub streams: usize,
    /// Those with more than one replica.
    pub replicated: usize,
    /// The same, with their consumers.
    pub assets: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Wish<'a> {
    pub replicas: usize,
    /// One that starts with `!` is one to avoid.
    pub tags: &'a [String],
    pub bytes: u64,
    /// They stay whatever they are like, and count among the replicas.
    pub kept: &'a [String],
    /// They have a replica already, and so come first and need no more room.
    pub incumbents: &'a [String],
    pub unique_tag: &'a str,
    pub assets_max: Option<u64>,
}

/// Why servers were passed over, in the order in which nats-server says so.
#[derive(Default)]
pub struct Objections(BTreeSet<Objection>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Objection {
    Offline,
    Excluded,
    NoRoom,
    NotUnique,
    TooManyAssets,
    Lacks(String),
    Has(String),
}

impl Site<'_> {
    fn has(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))
    }

    /// Its tag that starts with `prefix`.
    fn zone(&self, prefix: &str) -> Option<String> {
        self.tags.iter().find(|tag| is_zone(tag, prefix)).map(|tag| tag.to_ascii_lowercase())
    }
}

fn is_zone(tag: &str, prefix: &str) -> bool {
    tag.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

impl Wish<'_> {
    /// In `cluster`, or else in any other but a leaf's. Also returns the one that it is.
    pub fn near(&self, cluster: &str, sites: &[Site]) -> Result<(Vec<String>, String), Objections> {
        let others = sites.iter().filter(|it| !it.is_leaf && it.cluster != cluster);
        let others: BTreeSet<_> = others.map(|it| it.cluster).collect();
        let mut objections = Objections::default();
        for cluster in [cluster].into_iter().chain(others) {
            match self.within(cluster, sites) {
                Ok(servers) => return Ok((servers, cluster.into())),
                Err(more) => objections = objections.and(more),
            }
        }
        Err(objections)
    }

    /// The kept ones come first, and those that are offline last. Ties go to the earlier site.
    pub fn within(&self, cluster: &str, sites: &[Site]) -> Result<Vec<String>, Objections> {
        let is_among = |list: &[String], site: &Site| list.iter().any(|name| name == site.name);
        let (kept, others): (Vec<_>, Vec<_>) = sites.iter().partition(|it| is_among(self.kept, it));
        let mut objections = BTreeSet::new();
        let mut fit: Vec<_> = others.into_iter().filter(|it| it.cluster == cluster).collect();
        fit.retain(|it| {
            let objection = self.objection(it, is_among(self.incumbents, it));
            objection.map(|objection| objections.insert(objection)).is_none()
        });

        // Numbers are evened out among those with room to spare, as most streams reserve none.
        let ample = fit.iter().map(|it| it.room / 2).max().unwrap_or(0);
        fit.sort_by_key(|it| {
            let replicated = if self.replicas > 1 { it.replicated } else { 0 };
            let is_new = !is_among(self.incumbents, it);
            (!it.is_online, is_new, it.room < ample, replicated, it.streams, Reverse(it.room))
        });
        // Asking for one zone by name is asking for all replicas to be in it.
        let names_zone = |tag: &String| is_zone(tag.trim_start_matches('!'), self.unique_tag);
        if !self.unique_tag.is_empty() && !self.tags.iter().any(names_zone) {
            let mut zones: BTreeSet<_> =
                kept.iter().flat_map(|it| it.zone(self.unique_tag)).collect();
            let before = fit.len();
            fit.retain(|it| it.zone(self.unique_tag).is_some_and(|zone| zones.insert(zone)));
            objections.extend((fit.len() < before).then_some(Objection::NotUnique));
        }

        let Some(chosen) = fit.get(..self.replicas.saturating_sub(self.kept.len())) else {
            return Err(Objections(objections));
        };
        if self.kept.len() + chosen.iter().filter(|it| it.is_online).count() <= self.replicas / 2 {
            objections.insert(Objection::Offline);
            return Err(Objections(objections));
        }
        Ok(self.kept.iter().cloned().chain(chosen.iter().map(|it| it.name.into())).collect())
    }

    fn objection(&self, site: &Site, is_incumbent: bool) -> Option<Objection> {
        let by_tag = |tag: &String| match tag.strip_prefix('!') {
            Some(tag) => site.has(tag).then(|| Objection::Has(tag.into())),
            None => (!site.has(tag)).then(|| Objection::Lacks(tag.clone())),
        };
        if site.has(EXCLUDED) {
            Some(Objection::Excluded)
        } else if let Some(objection) = self.tags.iter().find_map(by_tag) {
            Some(objection)
        } else if is_incumbent {
            None
        } else if self.bytes > site.room {
            Some(Objection::NoRoom)
        } else {
            let is_full =
                self.replicas > 1 && self.assets_max.is_some_and(|max| site.assets >= max);
            is_full.then_some(Objection::TooManyAssets)
        }
    }
}

impl Objections {
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

impl From<Objections> for ApiError {
    fn from(Objections(objections): Objections) -> Self {
        let mut reasons = vec!["no suitable peers for placement".to_owned()];
        let (mut lacked, mut had) = (Vec::new(), Vec::new());
        for objection in objections {
            match objection {
                Objection::Offline => reasons.push("peer offline".into()),
                Objection::Excluded => reasons.push("exclude tag set".into()),
                Objection::NoRoom => reasons.push("insufficient storage".into()),
                Objection::NotUnique => reasons.push("server tag not unique".into()),
                Objection::TooManyAssets => {
                    reasons.push("miscellaneous issue: max_ha_assets".into())
                }
                Objection::Lacks(tag) => lacked.push(format!("'{tag}'")),
                Objection::Has(tag) => had.push(format!("'{tag}'")),
            }
        }
        for (what, tags) in [("not matched", lacked), ("excluded", had)] {
            reasons
                .extend((!tags.is_empty()).then(|| format!("tags {what} [{}]", tags.join(", "))));
        }
        Self::new(400, 10005, reasons.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    /// The servers, or the reasons.
    fn place(wish: Wish) -> String {
        let tags = ["az:1 ssd", "az:1", "az:2 ssd", "az:3", "!jetstream", "az:1 tape"].map(words);
        let site = |at: usize, name: &'static str, is_online, room, streams| Site {
            name,
            cluster: &name[..1],
            tags: &tags[at],
            is_leaf: false,
            is_online,
            room,
            streams,
            replicated: streams,
            assets: streams as u64,
        };
        let sites = [
            site(0, "a1", true, 900, 3),
            site(1, "a2", true, 800, 2),
            site(2, "a3", true, 100, 0),
            site(3, "a4", false, 900, 0),
            site(4, "a5", true, 900, 0),
            site(5, "b1", true, 900, 9),
        ];
        match wish.near("a", &sites) {
            Ok((servers, _)) => servers.join(" "),
            Err(objections) => ApiError::from(objections).description[33..].into(),
        }
    }

    #[test]
    fn servers_are_chosen_by_health_room_and_number() {
        let wish = |replicas| Wish { replicas, ..Wish::default() };
        assert_eq!(place(wish(1)), "a2");
        assert_eq!(place(wish(4)), "a2 a1 a3 a4");
        assert_eq!(place(Wish { bytes: 850, ..wish(1) }), "a1");
        assert_eq!(place(Wish { kept: &words("a3"), ..wish(2) }), "a3 a2");
        assert_eq!(place(Wish { incumbents: &words("a3"), bytes: 500, ..wish(2) }), "a3 a2");
        assert_eq!(place(Wish { assets_max: Some(3), ..wish(3) }), "a2 a3 a4");
        assert_eq!(place(Wish { bytes: 901, ..wish(1) }), "exclude tag set, insufficient storage");
    }

    #[test]
    fn tags_narrow_the_choice() {
        for (replicas, tags, expected) in [
            (3, "", "a2 a3 a4"),
            (2, "SSD", "a1 a3"),
            (1, "tape", "b1"),
            (2, "az:1", "a2 a1"),
            (2, "AZ:1", "a2 a1"),
            (4, "", "exclude tag set, server tag not unique"),
            (1, "az:3", "peer offline, exclude tag set, tags not matched ['az:3']"),
            (1, "!ssd az:2", "exclude tag set, tags not matched ['az:2'], tags excluded ['ssd']"),
        ] {
            let wish = Wish { replicas, tags: &words(tags), unique_tag: "az:", ..Wish::default() };
            assert_eq!(place(wish), expected, "{tags}");
        }
    }
}
