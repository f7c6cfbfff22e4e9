//! Where a shard's links meet its clients: they share one budget of work, and hold each other back.

use midge_shards::SocketId;

use super::{Clients, Dispatch};
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::client::report::ShardReport;
use crate::links::{Course, Host, Inbound, Links};
use crate::protocol::Message;
use crate::protocol::link::Cue;
use crate::routing::{Advert, Consignment, Far, Origin, Router, Telling};

impl Dispatch {
    /// Does what the links have waiting, besides their input.
    #[inline]
    pub fn tend_links(&mut self) {
        if !self.clients.leaves.is_empty() {
            self.hand_over_leaves();
        }
        if self.clients.links.needs_tending() {
            self.tend_links_now();
        }
    }

    fn tend_links_now(&mut self) {
        if let Some(before) = self.clients.links.tend(&mut self.router) {
            self.clients.hear_of_view(&before);
        }
        self.clients.links.cluster().clone_into(&mut self.switch.cluster);
        for letter in self.clients.links.take_letters() {
            self.post(&letter);
        }
        self.clients.links.take_releases(&mut self.clients.releases);
    }

    #[inline(always)]
    pub(super) fn send_on_course(&mut self, origin: Origin, inbound: &Inbound) {
        let Inbound { account, ref message, ref course } = *inbound;
        match *course {
            Course::Publish(passage) => self.pass(origin, account, message, passage),
            Course::Afresh => _ = self.publish(origin, account, message),
            Course::Relay(to, queues) => {
                let relayed =
                    Consignment { account, message, origin: b"", queues, publisher: origin };
                if self.clients.traces.trail.is_some() {
                    return self.clients.relay_traced(&mut self.router, to, relayed);
                }
                self.router.consign(to, relayed, &mut self.clients);
            }
        }
    }

    /// Does a turn's share of telling links what is wanted here.
    #[inline]
    pub fn tell_links(&mut self) {
        self.clients.links.has_more_to_tell = self.router.tend(&mut self.clients);
        while let Some(main) = self.router.next_wanted_lane() {
            self.clients.links.ask_for_lane(main);
        }
    }
}

impl Clients {
    /// How many sockets have something to write in this turn.
    pub(super) fn sockets_written(&self) -> usize {
        self.outbox.listed.len() + self.links.sockets_written()
    }

    pub fn add_links_to(&self, report: &mut ShardReport) {
        let counters = &mut report.counters;
        report.links = self.links.tallies();
        for tally in report.links {
            counters.in_msgs += tally.inbound.msgs;
            counters.in_bytes += tally.inbound.bytes;
            counters.out_msgs += tally.outbound.msgs;
            counters.out_bytes += tally.outbound.bytes;
            counters.slow_consumers += tally.slow_consumers;
            counters.stale_connections += tally.stale_connections;
        }
    }
}

impl Host for Dispatch {
    #[inline(always)]
    fn parts(&mut self) -> (&mut Links, &mut Router) {
        (&mut self.clients.links, &mut self.router)
    }

    #[inline]
    fn let_in(&mut self, origin: Origin, inbound: &Inbound) {
        if self.is_trace_asked(inbound.account, &inbound.message) {
            return self.let_in_traced(origin, inbound);
        }
        self.send_on_course(origin, inbound);
    }

    #[inline(always)]
    fn work(&self) -> u64 {
        self.clients.work
    }

    fn sockets_written(&self) -> usize {
        self.clients.sockets_written()
    }

    #[inline(always)]
    fn apply_holds(&mut self) {
        // Besides this link, only the server can have published since the list was last emptied.
        while let Some((origin, bytes)) = self.clients.holds.pop() {
            self.clients.hold(origin.socket, bytes);
        }
    }
}

impl Far for Clients {
    #[inline]
    fn accepts(
        &mut self,
        link: SocketId,
        account: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
    ) -> bool {
        self.links.accepts(link, account, message, queue)
    }

    fn has_failed(&mut self, link: SocketId) -> bool {
        self.links.has_failed(link)
    }

    #[inline]
    fn forward(&mut self, link: SocketId, consignment: Consignment) -> bool {
        self.work += consignment.message.frame_len_max(b"") as u64;
        self.links.forward(link, consignment, &mut self.holds)
    }

    fn carries(&mut self, link: SocketId, account: AccountId) -> bool {
        self.links.carries(link, account)
    }

    fn advertise(&mut self, link: SocketId, advert: Advert) {
        self.links.advertise(link, advert);
    }

    fn mark(&mut self, link: SocketId, telling: Telling) {
        self.links.mark(link, telling);
    }

    fn cue(&mut self, link: SocketId, cue: Cue<Peer>) {
        self.links.cue(link, cue);
    }

    fn has_room(&mut self, link: SocketId) -> bool {
        self.links.has_room(link)
    }
}
