//! What happens to a link as time passes: pings, missed deadlines, alarms, and the end of a hold.

use std::mem;

use midge_shards::{Instant, SocketId};

use super::Links;
use crate::links::party::Fault;
use crate::links::wire::{Beat, Connection};
use crate::protocol::{PING, PONG};
use crate::routing::Router;
use crate::transport::Pace;
use crate::transport::tls::TlsError;

impl Links {
    /// When a turn is next needed, even if no socket asks for one.
    pub fn deadline(&self, router: &Router) -> Instant {
        let can_read = self.common.waiting.iter().any(|(_, it)| it.is_over(&router.outbound.port));
        if self.has_more_to_tell || self.has_chores() || can_read {
            return Instant::ZERO;
        }
        self.next_timeout()
    }

    #[inline]
    pub(super) fn next_timeout(&self) -> Instant {
        self.timers.earliest().min(self.post.deadline)
    }

    pub(super) fn handle_timeouts(&mut self, router: &mut Router) {
        let now = self.common.now;
        while let Some(slot) = self.timers.pop_due(now) {
            let member = self.slots[slot as usize].as_mut().expect("a link outlives its alarm");
            self.timers.cancel(slot, &mut member.connection.link.alarm);
            let mut wire = self.wire(slot);
            wire.touch();
            wire.handle_write_timeout();

            let Connection { link, alarm, .. } = wire.connection;
            let socket = link.socket;
            if link.layer.deadline() <= now {
                self.fail_handshake(socket, TlsError::TimedOut, router);
            } else if *alarm <= now {
                *alarm = Instant::NEVER;
                self.call(socket, router, |party, cx| party.get().alarm(cx));
            }
            self.beat(socket, router);
        }
    }

    fn beat(&mut self, socket: SocketId, router: &mut Router) {
        let now = self.common.now;
        let Some((_, mut wire, _)) = self.open(socket) else { return };
        let Connection { link, pulse, patience, .. } = &mut *wire.connection;
        // Its PONG may be among the input that we are holding back.
        if link.paused {
            pulse.saw_progress();
        }
        let (beat, was_held) = (pulse.handle_timeout(now, patience), link.pace.is_held());
        link.pace.handle_timeout(now);
        if was_held && !link.pace.is_held() {
            wire.wake();
        }
        match beat {
            None => {}
            Some(Beat::Ping) => wire.send_urgent(PING),
            Some(Beat::PingAndReassure) => {
                [PONG, PING].into_iter().for_each(|it| wire.send_urgent(it))
            }
            Some(Beat::Stale) => {
                wire.common.tallies[wire.connection.kind as usize].stale_connections += 1;
                // Behind a backlog it would never be read.
                if wire.connection.pending() > 0 {
                    wire.drop_output();
                }
                let fault = Fault::new("Stale Connection").telling("Stale Connection");
                self.close(socket, fault, router);
            }
        }
    }

    /// Restrains a link, for a subscriber on any shard. Returns whether that starts a restraint.
    pub fn hold(&mut self, socket: SocketId, bytes: usize) -> bool {
        let Some((_, mut wire, world)) = self.open(socket) else { return false };
        wire.touch();
        wire.connection.link.pace.hold(bytes, world.now, wire.common.limits.max_pending)
    }

    pub fn release(&mut self, socket: SocketId) {
        if let Some((_, mut wire, _)) = self.open(socket)
            && mem::replace(&mut wire.connection.link.pace, Pace::Free).is_held()
        {
            wire.wake();
        }
    }
}
