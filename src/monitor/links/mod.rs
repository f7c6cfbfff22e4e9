//! The pages about links to other servers, under nats-server's names.

pub mod gatewayz;
pub mod leafz;
pub mod routez;
pub mod settings;

use serde::Serialize;

use super::json::{host, round_trip};
use super::subsz::SubDetail;
use super::{Failure, Observer};
use crate::client::report::SubscriptionReport;
use crate::links::exchange::View;
use crate::links::report::LinkReport;
use crate::options::links::spec::Kind;

/// What `/routez` and `/leafz` both say of a connection.
#[derive(Serialize)]
struct Connection {
    ip: String,
    port: u16,
    rtt: String,
    in_msgs: u64,
    out_msgs: u64,
    in_bytes: u64,
    out_bytes: u64,
    subscriptions: usize,
    shard: usize,
}

#[derive(Default, Serialize)]
struct Subscriptions {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list_detail: Vec<SubDetail>,
}

impl Observer {
    /// What the topology last told the shards.
    pub fn view(&self) -> Result<View, Failure> {
        self.visit(0, |shard| shard.clients.links.view().clone())
    }

    /// Those that have finished their handshake, oldest first.
    pub fn links(&self, kind: Kind) -> Result<Vec<LinkReport>, Failure> {
        let mut links = Vec::new();
        self.sweep(
            move |shard, from| shard.clients.links.list(kind, from, &shard.router),
            |slice| links.extend(slice),
        )?;
        links.sort_by_key(|link: &LinkReport| link.cid);
        Ok(links)
    }

    /// What the peer wants. That has no id of its own, and no counter.
    pub(super) fn interest_of(
        &self,
        link: &LinkReport,
    ) -> Result<Vec<SubscriptionReport>, Failure> {
        let (socket, cid) = (link.socket, link.cid);
        let (mut interest, mut next) = (Vec::new(), (link.subscription_count > 0).then_some(None));
        while let Some(from) = next {
            let (slice, bookmark) = self.visit(link.shard, move |shard| {
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                let (adverts, bookmark) = shard.router.heard_from(socket, from);
                let reports = adverts.into_iter().map(|advert| SubscriptionReport {
                    cid,
                    account: advert.account,
                    subject: text(advert.pattern.as_bytes()),
                    queue: advert.queue.map(text),
                    sid: String::new(),
                    delivered: 0,
                    max: None,
                });
                (reports.collect::<Vec<_>>(), bookmark)
            })?;
            interest.extend(slice);
            next = bookmark.map(Some);
        }
        Ok(interest)
    }
}

impl Connection {
    fn of(link: &LinkReport) -> Self {
        Self {
            ip: host(link.address),
            port: link.address.port(),
            rtt: round_trip(link.round_trip),
            in_msgs: link.inbound.msgs,
            out_msgs: link.outbound.msgs,
            in_bytes: link.inbound.bytes,
            out_bytes: link.outbound.bytes,
            subscriptions: link.subscription_count,
            shard: link.shard,
        }
    }
}

impl Subscriptions {
    fn subjects(all: Vec<SubscriptionReport>) -> Self {
        Self {
            subscriptions_list: all.into_iter().map(|it| it.subject).collect(),
            ..Self::default()
        }
    }

    fn details(
        all: Vec<SubscriptionReport>,
        detail: impl Fn(SubscriptionReport) -> SubDetail,
    ) -> Self {
        Self { subscriptions_list_detail: all.into_iter().map(detail).collect(), ..Self::default() }
    }
}
