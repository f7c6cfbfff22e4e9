//! One other server of the cluster, and which connection holds each of its slots.

use std::collections::{BTreeMap, BTreeSet};

use super::calls::Source;
use super::forms::{Gossip, Info};
use super::pool::{Connections, Slot};
use super::{Neighbour, ORPHANED};
use crate::auth::exchange::Peer;
use crate::links::exchange::Order;
use crate::links::party::Fault;
use crate::links::topology::Desk;

#[derive(Default)]
pub struct Roster {
    /// From its latest handshake.
    pub info: Info,
    /// It is in lame duck mode, which it says once, on one connection.
    pub is_leaving: bool,
    /// Of the pair's connections.
    pub pool_size: Option<u32>,
    pub seats: BTreeMap<Slot, Seat>,
    /// The slot whose handshake failed last. Others are tried first, so that it blocks none.
    pub refused: Option<Slot>,
}

pub struct Seat {
    pub link: Peer,
    /// `None` if it was accepted.
    pub call: Option<Source>,
    /// The peer has given it the slot too.
    pub is_confirmed: bool,
    /// Those beside it, in both directions.
    pub lanes: Vec<Peer>,
}

impl Seat {
    /// The lanes go in the same turn, so that none is still read when another connection has the slot.
    pub fn vacate(self, fault: Option<Fault>, desk: &mut Desk) {
        desk.orders.extend(fault.map(|fault| (self.link, Order::Close(fault))));
        desk.orders.extend(self.lanes.into_iter().map(|lane| (lane, Order::Close(ORPHANED))));
    }
}

impl Roster {
    pub fn vacancy(&self, pinned: &BTreeSet<String>) -> Option<Slot> {
        let all = Slot::all(self.pool_size, pinned).into_iter();
        let vacant = all.filter(|slot| !self.seats.contains_key(slot));
        vacant.min_by_key(|slot| self.refused.as_ref().is_some_and(|refused| slot <= refused))
    }

    /// Whether a connection that the peer dialled takes `holder`'s slot, or is a duplicate.
    ///
    /// A peer that has reserved the slot for it has lost the holder, or is about to refuse it. But
    /// between midges, which both reason so, the one with the lower id keeps what it dialled.
    pub fn displaces(&self, holder: &Seat, is_reserved: bool, own_id: &str) -> bool {
        let wins_tie =
            self.info.is_midge() && holder.call.is_some() && *own_id < *self.info.server_id;
        !wins_tie && (is_reserved || !holder.is_confirmed)
    }

    pub fn slot_of(&self, link: Peer) -> Option<Slot> {
        self.seats.iter().find(|(_, seat)| seat.link == link).map(|(slot, _)| slot.clone())
    }

    pub fn confirmed(&self) -> impl Iterator<Item = (&Slot, Peer)> {
        let seats = self.seats.iter().filter(|(_, seat)| seat.is_confirmed);
        seats.map(|(slot, seat)| (slot, seat.link))
    }

    /// A connection for what concerns the server as a whole.
    pub fn any_link(&self) -> Option<Peer> {
        self.seats.values().min_by_key(|seat| !seat.is_confirmed).map(|seat| seat.link)
    }

    /// How to tell another neighbour of the connection in `slot`, if it is news. The modes keep a
    /// rumour from echoing, and yet take it along a chain of configured routes.
    pub fn gossip(&self, slot: &Slot, hearer_is_configured: bool) -> Option<Gossip> {
        let pooled = self.confirmed().filter(|(slot, _)| slot.account().is_none());
        let is_news = slot.account().is_some() || pooled.count() == 1;
        if !is_news || self.info.gossip_mode == Gossip::Neither {
            return None;
        }
        match self.seats.get(slot)?.call {
            None if hearer_is_configured => Some(Gossip::Both),
            None => Some(Gossip::Neither),
            Some(Source::Configured | Source::Vacancy) => Some(Gossip::Both),
            Some(Source::Rumour(Gossip::Both)) => Some(Gossip::Usual),
            Some(Source::Rumour(_)) => None,
        }
    }

    /// `None` until a connection is confirmed.
    pub fn neighbour(
        &self,
        own_pool_size: Option<u32>,
        pinned: &BTreeSet<String>,
        is_configured: bool,
    ) -> Option<Neighbour> {
        self.confirmed().next()?;
        let link_in = |slot: &Slot| self.seats.get(slot).map(|seat| seat.link);
        Some(Neighbour {
            id: self.info.server_id.clone(),
            name: self.info.server_name.clone(),
            client_urls: if self.is_leaving { Vec::new() } else { self.info.connect_urls.clone() },
            websocket_urls: if self.is_leaving {
                Vec::new()
            } else {
                self.info.ws_connect_urls.clone()
            },
            leaf_urls: self.info.leafnode_urls.clone(),
            gateway_url: self.info.gateway_url.clone(),
            is_configured,
            has_own_jetstream: self.info.jetstream,
            shares_jetstream: self.info.midge_jetstream,
            connections: Connections::new(self.pool_size.and(own_pool_size), pinned, link_in),
        })
    }
}
