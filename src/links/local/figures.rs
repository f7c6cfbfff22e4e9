//! What monitoring reads of a shard's links.

use midge_shards::SocketId;

use super::{Links, Member};
use crate::accounts::AccountId;
use crate::links::report::{Flow, LinkReport};
use crate::options::links::spec::Kind;
use crate::routing::Router;

const LINKS_PER_SLICE: usize = 256;

#[derive(Default)]
pub struct Figures {
    /// By account, and then by kind.
    flows: Vec<[Flow; 3]>,
    /// With the reason. The shard's history takes them over within a turn.
    departed_leaves: Vec<(LinkReport, &'static str)>,
}

impl Figures {
    #[inline(always)]
    pub fn flow(&mut self, account: AccountId, kind: Kind) -> &mut Flow {
        if self.flows.len() <= account.index() {
            self.make_room(account);
        }
        &mut self.flows[account.index()][kind as usize]
    }

    #[cold]
    fn make_room(&mut self, account: AccountId) {
        self.flows.resize(account.index() + 1, Default::default());
    }
}

impl Links {
    /// A slice of those that are up, from the slot `from`, and the slot to go on from.
    pub fn list(
        &mut self,
        kind: Kind,
        from: usize,
        router: &Router,
    ) -> (Vec<LinkReport>, Option<usize>) {
        let mut reports = Vec::new();
        for (slot, member) in self.slots.iter_mut().enumerate().skip(from) {
            if reports.len() == LINKS_PER_SLICE {
                return (reports, Some(slot));
            } else if let Some(member) = member.as_mut().filter(|it| it.is_up_as(kind)) {
                reports.push(member.report(self.common.shard, &self.world, router));
            }
        }
        (reports, None)
    }

    pub fn flows(&self) -> &[[Flow; 3]] {
        &self.figures.flows
    }

    #[inline]
    pub fn take_departed_leaf(&mut self) -> Option<(LinkReport, &'static str)> {
        self.figures.departed_leaves.pop()
    }

    /// Comes first when a link is closed.
    pub(super) fn note_departure(
        &mut self,
        socket: SocketId,
        reason: &'static str,
        router: &Router,
    ) {
        if let Some(Some(member)) = self.slots.get_mut(socket.slot as usize)
            && member.connection.link.socket == socket
            && member.is_up_as(Kind::Leaf)
        {
            let report = member.report(self.common.shard, &self.world, router);
            self.figures.departed_leaves.push((report, reason));
        }
    }
}

impl Member {
    fn is_up_as(&self, kind: Kind) -> bool {
        let connection = &self.connection;
        connection.kind == kind && connection.is_established && !connection.link.is_closing()
    }
}
