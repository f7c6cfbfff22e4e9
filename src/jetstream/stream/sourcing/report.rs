//! How a mirror or a source is doing, as stream info shows it.

use midge_shards::Instant;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use crate::jetstream::api::{ApiError, Nanos, is_default};
use crate::jetstream::config::{External, Source, SubjectTransform};
use crate::jetstream::stream::Stream;

const NEVER_HEARD: Nanos = Nanos(-1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceInfo {
    name: String,
    #[serde(skip_serializing_if = "is_default")]
    external: Option<External>,
    pub lag: u64,
    active: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<ApiError>,
    #[serde(skip_serializing_if = "is_default")]
    filter_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    subject_transforms: Vec<SubjectTransform>,
}

impl SourceInfo {
    fn new(source: &Source, feed: Option<&Feed>, now: Instant) -> Self {
        Self {
            name: source.name.clone(),
            external: source.external.clone(),
            lag: feed.map_or(0, Feed::lag),
            // Clients take zero for never, too.
            active: (feed.and_then(|feed| feed.heard))
                .map_or(NEVER_HEARD, |heard| Nanos::from(now - heard).max(Nanos(1))),
            error: feed.and_then(|feed| feed.obstacle.clone().or_else(|| feed.error.clone())),
            filter_subject: source.filter_subject.clone(),
            subject_transforms: source.subject_transforms.clone(),
        }
    }
}

impl Stream {
    /// Its mirror and its sources. Only a leader has heard of them.
    pub(in crate::jetstream::stream) fn origin_infos(
        &self,
        now: Instant,
    ) -> (Option<Box<SourceInfo>>, Vec<SourceInfo>) {
        let sourcing = self.sourcing.as_ref().filter(|it| !it.is_outdated);
        let mut infos = self.config().origins().enumerate().map(|(place, source)| {
            let feed = sourcing.and_then(|it| it.feeds.get(it.parts.get(place)?));
            SourceInfo::new(source, feed.map(|feed| &**feed), now)
        });
        (self.config().mirror.as_ref().and_then(|_| infos.next()).map(Box::new), infos.collect())
    }
}
