//! One link: its wire, and the party of its kind.

use std::sync::Arc;

use midge_shards::ShardId;

use crate::links::exchange::{Arrival, Opening, Order, Purpose};
use crate::links::gateway::Gateway;
use crate::links::leaf::Leaf;
use crate::links::party::{Context, Outcome, Party, World};
use crate::links::report::LinkReport;
use crate::links::route::Route;
use crate::links::wire::Connection;
use crate::options::links::spec::Kind;
use crate::routing::Router;

pub struct Member {
    pub connection: Connection,
    pub party: AnyParty,
    _berth: Option<Arc<()>>,
}

pub enum AnyParty {
    Leaf(Box<Leaf>),
    Route(Box<Route>),
    Gateway(Box<Gateway>),
}

impl Member {
    pub fn new(connection: Connection, Arrival { opening, berth, .. }: Arrival) -> Self {
        let party = match opening {
            Opening::Accepted(Kind::Leaf) => AnyParty::Leaf(Leaf::accepted().into()),
            Opening::Accepted(Kind::Route) => AnyParty::Route(Route::accepted().into()),
            Opening::Accepted(Kind::Gateway) => AnyParty::Gateway(Gateway::accepted().into()),
            Opening::Dialled(purpose, secret) => match purpose {
                Purpose::Leaf(it) => AnyParty::Leaf(Leaf::dialled(it, secret).into()),
                Purpose::Route(it) => AnyParty::Route(Route::dialled(it).into()),
                Purpose::Gateway(it) => AnyParty::Gateway(Gateway::dialled(it).into()),
            },
        };
        Self { connection, party, _berth: berth }
    }

    pub fn report(&mut self, shard: ShardId, world: &World, router: &Router) -> LinkReport {
        let connection = &self.connection;
        let mut report = LinkReport {
            shard: shard.index(),
            socket: connection.link.socket,
            cid: connection.cid,
            address: connection.address,
            was_dialled: connection.was_dialled,
            started: connection.started,
            idle: world.now - connection.last_used,
            round_trip: connection.pulse.round_trip(),
            pending_bytes: connection.pending(),
            inbound: connection.inbound,
            outbound: connection.outbound,
            compression: connection.compression(),
            tls: connection.tls.as_deref().cloned(),
            subscription_count: router.heard_count(connection.link.socket),
            server_id: String::new(),
            server_name: String::new(),
            version: String::new(),
            cluster: String::new(),
            account: String::new(),
            is_configured: false,
            is_lane: false,
            is_spoke: false,
            is_isolated: false,
            permissions: None,
            grant: None,
        };
        self.party.get().report(&mut report, world);
        report
    }
}

impl AnyParty {
    #[inline(always)]
    pub fn get(&mut self) -> &mut dyn Party {
        match self {
            Self::Leaf(leaf) => &mut **leaf,
            Self::Route(route) => &mut **route,
            Self::Gateway(gateway) => gateway.as_party(),
        }
    }

    pub fn obey(&mut self, order: Order, cx: &mut Context) -> Outcome {
        match (self, order) {
            (_, Order::Close(fault)) => Err(fault),
            (Self::Leaf(leaf), Order::Leaf(order)) => leaf.obey(order, cx),
            (Self::Route(route), Order::Route(order)) => route.obey(order, cx),
            (Self::Gateway(gateway), Order::Gateway(order)) => gateway.obey(order, cx),
            _ => unreachable!("a registry knows only links of its own kind"),
        }
    }
}
