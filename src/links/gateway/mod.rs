//! Gateways, which join clusters.
//!
//! Each server dials one server of every other cluster. Messages go out by that [`Outbound`] link,
//! and interest comes back by it. What others dial is an [`Inbound`] link, which does the reverse.

mod faults;
mod greeting;
mod inbound;
mod outbound;
mod registry;
mod remote;
mod replies;

use super::party::{Context, Outcome, Party};
use crate::auth::exchange::{Peer, Policy};
use crate::options::links::spec::{Gateways, Url};
use inbound::Inbound;
use outbound::Outbound;
pub use registry::Registry;
use replies::{Digest, Prefix};
pub use replies::{Returns, Way, bring_back, way};

pub struct Gateway(Direction);

enum Direction {
    Inbound(Box<Inbound>),
    Outbound(Box<Outbound>),
}

impl Gateway {
    pub fn accepted() -> Self {
        Self(Direction::Inbound(Box::default()))
    }

    pub fn dialled(purpose: Purpose) -> Self {
        Self(Direction::Outbound(Box::new(Outbound::new(purpose))))
    }

    pub fn obey(&mut self, Order::Gossip(lead): Order, cx: &mut Context) -> Outcome {
        cx.wire.send_json("INFO", &lead.gossip(cx.world.identity.id.clone()));
        Ok(())
    }

    pub fn as_party(&mut self) -> &mut dyn Party {
        match &mut self.0 {
            Direction::Inbound(link) => &mut **link,
            Direction::Outbound(link) => &mut **link,
        }
    }
}

/// A cluster, and where its servers accept gateways.
#[derive(Clone, Debug, PartialEq)]
pub struct Lead {
    cluster: String,
    urls: Vec<Url>,
}

#[derive(Debug)]
pub enum Memo {
    /// The body of an INFO about a gateway, that came by a route.
    Relayed(serde_json::Value),
    /// Another cluster has named a third.
    Gossiped(Lead),
    /// An inbound link has been let in.
    Entered(Peer, Lead),
    Left(Peer),
    /// An outbound link has been greeted, or told that its cluster's URLs have changed.
    Linked(Peer, Lead),
    /// An outbound link to this cluster has closed.
    Unlinked(String, Progress),
}

/// How far an outbound link came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Securing,
    AwaitingInfo,
    /// It has sent its CONNECT, and nothing acknowledges one.
    Introduced,
    /// The peer has gone on as it only would with a server that it has let in.
    Accepted,
}

#[derive(Debug)]
pub enum Order {
    Gossip(Lead),
}

#[derive(Clone, Debug)]
pub struct Purpose {
    cluster: String,
    url: Url,
    /// What its certificate must name.
    tls_name: String,
    is_configured: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct View {
    /// What this server puts before a reply subject. `None` without gateways.
    prefix: Option<Prefix>,
    /// Where this cluster's servers accept gateways.
    urls: Vec<String>,
    /// The ids of its other servers.
    neighbours: Vec<(Digest, String)>,
    /// By name.
    pub clusters: Vec<Cluster>,
}

impl View {
    pub fn is_linked_to(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|it| it.name == cluster && it.link.is_some())
    }
}

/// Another cluster, configured or learned of.
#[derive(Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub urls: Vec<String>,
    digest: Digest,
    link: Option<Peer>,
}

fn options(policy: &Policy) -> &Gateways {
    let options = policy.options.links.gateway.as_ref();
    options.expect("only a server with gateways has their links, and no reload removes them")
}
