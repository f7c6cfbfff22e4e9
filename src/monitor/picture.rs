//! All that the metrics, the warnings and the live page are made from. It is taken on request, so
//! that a server that nobody watches spends nothing on them.

use std::collections::HashMap;
use std::iter::Sum;

use jiff::Timestamp;

use super::descriptors::Descriptors;
use super::usage::Usage;
use super::{Current, Failure, Observer};
use crate::accounts::AccountId;
use crate::client::UnheardReport;
use crate::client::report::{ConnectionReport, ShardReport};
use crate::jetstream::report::{
    ConsumerInfo, Depth, GroupReport, Query, Report, StreamInfo, StreamReport,
};
use crate::links::exchange::View;
use crate::links::report::LinkReport;
use crate::options::Limits;
use crate::options::links::spec::Kind;

pub const LINK_KINDS: [Kind; 3] = [Kind::Leaf, Kind::Route, Kind::Gateway];

pub struct Picture {
    pub current: Current,
    pub start: Timestamp,
    pub now: Timestamp,
    pub usage: Usage,
    pub descriptors: Option<Descriptors>,
    pub shards: Vec<ShardReport>,
    /// By shard.
    pub unheard: Vec<UnheardReport>,
    /// The clients that have more than [`lag_bytes`] waiting.
    pub laggards: Vec<ConnectionReport>,
    pub links: Vec<(Kind, LinkReport)>,
    pub view: View,
    /// Empty if JetStream is off.
    pub jetstream: Report,
}

/// What a Raft group replicates.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Metadata,
    Stream(&'a StreamReport),
    Consumer(&'a StreamReport, &'a ConsumerInfo),
}

impl Picture {
    pub fn take(observer: &Observer) -> Result<Self, Failure> {
        let (current, shards) = (observer.current(), observer.survey()?);
        let (lag, mut laggards) = (lag_bytes(&current.policy.options.limits), Vec::new());
        observer.sweep(
            move |shard, slice| shard.clients.list_lagging(slice, lag),
            |found| laggards.extend(found),
        )?;
        let mut links = Vec::new();
        let is_present = |&kind: &Kind| shards.iter().any(|it| it.links[kind as usize].count > 0);
        for kind in LINK_KINDS.into_iter().filter(is_present) {
            links.extend(observer.links(kind)?.into_iter().map(|link| (kind, link)));
        }
        let query = Query { depth: Depth::Consumers, with_groups: true, ..Query::default() };
        Ok(Self {
            current,
            start: observer.start(),
            now: Timestamp::now(),
            usage: observer.usage(),
            descriptors: Descriptors::count(),
            shards,
            unheard: observer.gather(|shard| shard.clients.unheard())?,
            laggards,
            links,
            view: observer.view()?,
            jetstream: observer.inspect(query)?,
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.current.policy.options.limits
    }

    /// Empty for none.
    pub fn account_name(&self, id: Option<AccountId>) -> &str {
        id.and_then(|id| self.current.policy.accounts.name_of(id)).unwrap_or_default()
    }

    pub fn has_jetstream(&self) -> bool {
        self.jetstream.server.is_some()
    }

    pub fn sum<T: Sum>(&self, figure: impl Fn(&ShardReport) -> T) -> T {
        self.shards.iter().map(figure).sum()
    }

    pub fn unheard_total(&self) -> u64 {
        self.unheard.iter().map(|shard| shard.total).sum()
    }

    /// Those that are served, and have a replica here.
    pub fn streams(&self) -> impl Iterator<Item = (&StreamReport, &StreamInfo)> {
        let served = self.jetstream.streams.iter().filter(|stream| !stream.is_dormant);
        served.filter_map(|stream| Some((stream, stream.info.as_deref()?)))
    }

    /// All that have a replica here, but for the unlisted ones of mirrors and sources.
    pub fn consumers(&self) -> impl Iterator<Item = (&StreamReport, &ConsumerInfo)> {
        let streams = self.jetstream.streams.iter();
        let all = streams.flat_map(|stream| stream.consumers.iter().map(move |it| (stream, it)));
        all.filter(|(_, consumer)| !consumer.config.direct)
    }

    pub fn leads(&self, consumer: &ConsumerInfo) -> bool {
        consumer.cluster.as_ref().is_none_or(|it| it.leader == self.current.identity.name)
    }

    /// The metadata's, and those of more than one replica.
    pub fn groups(&self) -> Vec<(Purpose<'_>, &GroupReport)> {
        let by_name: HashMap<_, _> =
            self.jetstream.groups.iter().map(|it| (&it.name, it)).collect();
        let streams = self.streams().map(|(it, info)| (Purpose::Stream(it), &info.cluster));
        let consumers = self.consumers().map(|(of, it)| (Purpose::Consumer(of, it), &it.cluster));
        let others = streams.chain(consumers).filter_map(|(purpose, cluster)| {
            Some((purpose, *by_name.get(&cluster.as_ref()?.raft_group)?))
        });
        self.jetstream.metadata.iter().map(|it| (Purpose::Metadata, it)).chain(others).collect()
    }
}

/// A connection with more than this waiting is near its limit. Held publishers are let go here.
pub fn lag_bytes(limits: &Limits) -> usize {
    limits.max_pending / 2
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Leaf => "leaf",
        Kind::Route => "route",
        Kind::Gateway => "gateway",
    }
}

pub fn peer_name(link: &LinkReport) -> &str {
    if link.server_name.is_empty() { &link.server_id } else { &link.server_name }
}

pub fn client_name(client: &ConnectionReport) -> &str {
    if client.name.is_empty() { &client.mqtt_client } else { &client.name }
}
