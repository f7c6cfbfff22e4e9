//! `STREAM.INFO`. Lists of subjects and of deleted messages are gathered a slice at a time.

use std::ops::RangeInclusive;

use midge_storage::{Filter, Index, StreamSeq};
use serde::{Deserialize, Serialize, Serializer};

use super::{SourceInfo, Stream};
use crate::jetstream::api::{Call, Moment, is_default};
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::Context;
use crate::jetstream::groups::ClusterInfo;
use crate::subject::Pattern;

const PAGE_SUBJECTS: usize = 100_000;
/// A few messages can have any number of sequences between them, so such lists are cut short.
const LISTED_SEQS_MAX: usize = 1_000_000;
const SLICE_SUBJECTS: usize = 2048;
const SLICE_SEQS: usize = 32 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub created: Moment,
    pub state: StreamState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Box<SourceInfo>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceInfo>,
    pub ts: Moment,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub first_ts: Moment,
    pub last_seq: u64,
    pub last_ts: Moment,
    #[serde(skip_serializing_if = "is_default")]
    pub num_subjects: usize,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map", skip_deserializing)]
    pub subjects: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub num_deleted: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<LostMessages>,
    pub consumer_count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LostMessages {
    pub msgs: Vec<u64>,
    pub bytes: u64,
}

fn as_map<S: Serializer>(pairs: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(subject, count)| (subject, count)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InfoRequest {
    offset: i64,
    deleted_details: bool,
    subjects_filter: String,
}

/// Which of the matching subjects are shown.
#[derive(Default, Serialize)]
struct Page {
    total: usize,
    offset: usize,
    limit: usize,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    page: Page,
    #[serde(flatten)]
    info: StreamInfo,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
    /// In a cluster the info has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Lone>,
}

/// A lone server leads all its streams.
#[derive(Serialize)]
struct Lone {
    leader: String,
}

/// A call whose lists are being gathered.
pub struct Listing {
    pub call: Call,
    /// `None` once there are no more subjects to see.
    filter: Option<Filter>,
    last_seen: Option<Vec<u8>>,
    page: Page,
    subjects: Vec<(String, u64)>,
    /// `None` once there are no more gaps to see.
    gaps_from: Option<StreamSeq>,
    deleted: Vec<u64>,
}

impl Listing {
    /// Returns whether it is complete.
    fn advance(&mut self, index: &Index) -> bool {
        if let Some(filter) = self.filter.take() {
            let after = self.last_seen.take();
            let slice = index.steps(&filter, after.as_deref()).take(SLICE_SUBJECTS);
            for (place, (subject, summary)) in slice.enumerate() {
                self.last_seen = (place + 1 == SLICE_SUBJECTS).then(|| subject.to_vec());
                let Some(summary) = summary else { continue };
                if self.page.total >= self.page.offset && self.subjects.len() < PAGE_SUBJECTS {
                    self.subjects.push((String::from_utf8_lossy(subject).into(), summary.count));
                }
                self.page.total += 1;
            }
            self.filter = self.last_seen.is_some().then_some(filter);
        }
        if let Some(from) = self.gaps_from.take() {
            let gaps = index.gaps(from).map(|gap| from.max(*gap.start())..=*gap.end());
            let wanted = SLICE_SEQS.min(LISTED_SEQS_MAX - self.deleted.len());
            let before = self.deleted.len();
            self.deleted.extend(gaps.flat_map(numbers).take(wanted));
            if self.deleted.len() - before == SLICE_SEQS {
                self.gaps_from = self.deleted.last().map(|&last| StreamSeq(last).next());
            }
        }
        self.filter.is_none() && self.gaps_from.is_none()
    }
}

fn numbers(seqs: RangeInclusive<StreamSeq>) -> RangeInclusive<u64> {
    seqs.start().0..=seqs.end().0
}

impl Stream {
    /// As a reply shows it.
    pub fn info(&self, cx: &Context) -> StreamInfo {
        self.info_with(self.config().shown(), cx)
    }

    /// With the configuration as it is stored.
    pub fn stored_info(&self, cx: &Context) -> StreamInfo {
        self.info_with(self.config().clone(), cx)
    }

    fn info_with(&self, config: StreamConfig, cx: &Context) -> StreamInfo {
        let state = if self.life.is_in_storage() { self.state(cx) } else { StreamState::default() };
        let created = self.facts.charter.created;
        let cluster =
            self.facts.post.as_ref().and_then(|_| cx.groups.info(self.facts.key, &cx.world));
        let (mirror, sources) = self.origin_infos(cx.world.now);
        StreamInfo { config, created, state, cluster, mirror, sources, ts: cx.world.time.into() }
    }

    fn state(&self, cx: &Context) -> StreamState {
        let (index, lost) = (cx.storage.index(self.facts.key), cx.storage.lost(self.facts.key));
        let (first, last) = (index.first_seq(), index.last_seq());
        let is_untouched = last.0 == 0 && self.config().first_seq == 0 && !self.was_emptied;
        let lost_seqs = lost.seqs.iter().cloned().flat_map(numbers).take(LISTED_SEQS_MAX);
        StreamState {
            messages: index.messages(),
            bytes: index.bytes(),
            first_seq: if is_untouched { 0 } else { first.0 },
            first_ts: index.time(first).map(Moment::from).unwrap_or_default(),
            last_seq: last.0,
            // A mirror that has only skipped has no time yet.
            last_ts: (index.last_time().filter(|time| !is_default(time)))
                .map(Moment::from)
                .unwrap_or_default(),
            num_subjects: index.subject_count(),
            subjects: Vec::new(),
            num_deleted: last.next().0.saturating_sub(first.0).saturating_sub(index.messages()),
            deleted: Vec::new(),
            lost: (!is_default(lost))
                .then(|| LostMessages { msgs: lost_seqs.collect(), bytes: lost.bytes }),
            consumer_count: self.consumers.count(),
        }
    }

    pub(super) fn start_info(&mut self, call: Call, cx: &mut Context) {
        let request: InfoRequest = match call.request(&cx.world) {
            Ok(request) => request.unwrap_or_default(),
            Err(error) => return call.refuse(&mut cx.world, error),
        };
        let pattern = Pattern::parse(request.subjects_filter.as_bytes());
        let listing = Listing {
            call,
            filter: pattern.map(|pattern| Filter::new([pattern.as_bytes()])),
            last_seen: None,
            page: Page { total: 0, offset: request.offset.max(0) as usize, limit: PAGE_SUBJECTS },
            subjects: Vec::new(),
            gaps_from: request.deleted_details.then_some(StreamSeq::ZERO),
            deleted: Vec::new(),
        };
        if listing.filter.is_none() && listing.gaps_from.is_none() {
            self.answer_info(listing, cx);
        } else {
            self.listings.push_back(listing);
        }
    }

    /// One at a time, so that only one has long lists.
    pub(super) fn advance_listing(&mut self, cx: &mut Context) {
        if !self.listings.is_empty() && cx.world.host.has_room() {
            let index = cx.storage.index(self.facts.key);
            if let Some(listing) = self.listings.pop_front_if(|listing| listing.advance(index)) {
                self.answer_info(listing, cx);
            }
        }
    }

    fn answer_info(&self, listing: Listing, cx: &mut Context) {
        let mut info = self.info(cx);
        (info.state.subjects, info.state.deleted) = (listing.subjects, listing.deleted);
        let page = if listing.page.total == 0 { Page::default() } else { listing.page };
        let cluster =
            info.cluster.is_none().then(|| Lone { leader: cx.world.host.server_name().into() });
        let answer = Answer { page, info, domain: cx.world.domain, cluster };
        listing.call.answer(&mut cx.world, Ok(answer));
    }
}
