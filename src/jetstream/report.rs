//! What monitoring may ask of a shard's JetStream, and the answer.
//!
//! A shard looks at only so many streams and consumers in a turn, so an answer is put together from
//! slices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::api::ApiStats;
use super::books::ByKind;
pub use super::config::Retention;
pub use super::consumer::ConsumerInfo;
pub use super::groups::{ClusterInfo, ElectionReport, PeerInfo};
pub use super::standing::GroupReport;
pub use super::stream::StreamInfo;

/// Totals and troubles are always given, and cover every stream.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub depth: Depth,
    /// By name, those to give details of. `None` is all.
    pub accounts: Option<Arc<BTreeSet<String>>>,
    pub stream: Option<String>,
    pub with_groups: bool,
    /// The last slice's [`Report::next`].
    pub from: Place,
}

/// Among a shard's streams, and that stream's consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub(super) stream: usize,
    pub(super) consumer: u64,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    #[default]
    Totals,
    Names,
    Streams,
    Consumers,
}

#[derive(Default)]
pub struct Report {
    /// The directory's part.
    pub server: Option<ServerReport>,
    pub totals: Totals,
    pub streams: Vec<StreamReport>,
    /// More consumers of a stream that an earlier slice began.
    pub(super) sequel: Option<StreamReport>,
    /// In a cluster.
    pub metadata: Option<GroupReport>,
    /// Those of streams and consumers.
    pub groups: Vec<GroupReport>,
    pub troubles: Vec<Trouble>,
    /// Where the shard's next slice starts, if there is one.
    pub next: Option<Place>,
}

#[derive(Default)]
pub struct ServerReport {
    pub limits: ByKind<u64>,
    pub reserved: ByKind<u64>,
    pub usage: Usage,
    /// Those that the query gives by name, if they have had a stream or made a call.
    pub accounts: BTreeMap<String, Usage>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: ByKind<u64>,
    pub api: ApiStats,
}

/// Of the streams that are served.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub streams: usize,
    pub consumers: usize,
    pub streams_led: usize,
    pub consumers_led: usize,
    /// The streams and consumers that have more than one replica.
    pub replicated: usize,
    pub messages: u64,
    pub bytes: u64,
}

pub struct StreamReport {
    pub account: String,
    pub name: String,
    pub shard: usize,
    pub is_dormant: bool,
    pub is_leading: bool,
    /// With the configuration as it is stored.
    pub info: Option<Box<StreamInfo>>,
    pub consumers: Vec<ConsumerInfo>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    /// The account and the name, unless it concerns the whole store.
    pub stream: Option<(String, String)>,
    pub sentence: String,
}

impl Query {
    pub(super) fn names(&self, account: &str, stream: &str) -> bool {
        self.accounts.as_ref().is_none_or(|accounts| accounts.contains(account))
            && self.stream.as_ref().is_none_or(|name| name == stream)
    }
}

impl Report {
    /// Puts together the slices of all shards, with the streams by account and name, and their
    /// consumers by name.
    pub fn of(slices: impl IntoIterator<Item = Self>) -> Self {
        let (mut whole, mut sequels) = (Self::default(), Vec::new());
        for Self { server, totals, streams, sequel, metadata, groups, troubles, next: _ } in slices
        {
            whole.server = whole.server.or(server);
            whole.totals.streams += totals.streams;
            whole.totals.consumers += totals.consumers;
            whole.totals.streams_led += totals.streams_led;
            whole.totals.consumers_led += totals.consumers_led;
            whole.totals.replicated += totals.replicated;
            whole.totals.messages += totals.messages;
            whole.totals.bytes += totals.bytes;
            whole.streams.extend(streams);
            sequels.extend(sequel);
            whole.metadata = whole.metadata.or(metadata);
            whole.groups.extend(groups);
            whole.troubles.extend(troubles);
        }
        let order =
            |a: &StreamReport, b: &StreamReport| (&a.account, &a.name).cmp(&(&b.account, &b.name));
        whole.streams.sort_by(order);
        // Between two slices a stream or a consumer may have been deleted, and another made.
        for sequel in sequels {
            if let Ok(at) = whole.streams.binary_search_by(|it| order(it, &sequel)) {
                whole.streams[at].consumers.extend(sequel.consumers);
            }
        }
        for StreamReport { consumers, .. } in &mut whole.streams {
            consumers.sort_by(|a, b| a.name.cmp(&b.name));
            consumers.dedup_by(|a, b| a.name == b.name);
        }
        whole.troubles.sort();
        whole
    }
}
