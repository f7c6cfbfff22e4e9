//! What routing asks of a link. One that has closed takes nothing.

use midge_shards::SocketId;

use super::Links;
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::links::party::Outlet;
use crate::protocol::Message;
use crate::protocol::link::Cue;
use crate::routing::{Advert, Consignment, Origin, Telling};
use crate::transport::State;

impl Links {
    #[inline]
    pub fn accepts(
        &mut self,
        link: SocketId,
        account: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
    ) -> bool {
        self.open(link).is_some_and(|(party, wire, world)| {
            wire.connection.link.state == State::Open
                && party.get().accepts(account, message, queue, world)
        })
    }

    pub fn has_failed(&mut self, link: SocketId) -> bool {
        self.open(link).is_none_or(|(_, wire, _)| wire.connection.link.state != State::Open)
    }

    /// Adds to `holds` if the link lags.
    #[inline]
    pub fn forward(
        &mut self,
        link: SocketId,
        consignment: Consignment,
        holds: &mut Vec<(Origin, usize)>,
    ) -> bool {
        let Some((party, wire, world)) = self.open(link) else { return false };
        let (kind, account) = (wire.connection.kind, consignment.account);
        let length = consignment.message.body.len();
        let went = party.get().forward(consignment, &mut Outlet { wire, world });
        if went {
            self.figures.flow(account, kind).outbound.add(length);
        }
        while let Some(hold) = self.common.holds.pop() {
            if holds.last().is_none_or(|(last, _)| *last != hold.0) {
                holds.push(hold);
            }
        }
        went
    }

    pub fn carries(&mut self, link: SocketId, account: AccountId) -> bool {
        self.open(link).is_some_and(|(party, _, world)| party.get().carries(account, world))
    }

    pub fn advertise(&mut self, link: SocketId, advert: Advert) {
        if let Some((party, wire, world)) = self.open(link) {
            party.get().advertise(advert, &mut Outlet { wire, world });
        }
    }

    pub fn mark(&mut self, link: SocketId, telling: Telling) {
        if let Some((party, wire, world)) = self.open(link) {
            party.get().mark(telling, &mut Outlet { wire, world });
        }
    }

    pub fn cue(&mut self, link: SocketId, cue: Cue<Peer>) {
        if let Some((party, mut wire, _)) = self.open(link) {
            party.get().give_cue(cue, &mut wire);
        }
    }

    pub fn has_room(&mut self, link: SocketId) -> bool {
        let max_pending = self.common.limits.max_pending;
        self.open(link).is_some_and(|(_, wire, _)| wire.connection.has_room(max_pending))
    }
}
