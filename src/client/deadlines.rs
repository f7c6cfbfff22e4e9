//! What happens to a client as time passes: pings, missed write deadlines, and the end of a hold.

use midge_shards::SocketId;
use tracing::info;

use super::clients::client;
use super::{Client, Clients, Closed, Greeting, Standing};
use crate::options::WriteTimeout;
use crate::protocol::{ClientError, PING};
use crate::transport::{Missed, Pace, PingAction};

impl Clients {
    pub fn handle_timeouts(&mut self) {
        self.returns.handle_timeout(self.now);
        while let Some(slot) = self.timers.pop_due(self.now) {
            let link = &mut client(&mut self.slots, slot).link;
            self.timers.cancel(slot, &mut link.alarm);
            link.list(&mut self.outbox);
            let socket = link.socket;
            if let Some(missed) = link.write_clock.handle_timeout(self.now) {
                self.miss_write_deadline(socket, missed);
            }

            let link = &client(&mut self.slots, slot).link;
            if !link.is_closing() && link.layer.deadline() <= self.now {
                self.miss_negotiation_deadline(socket);
            }

            let Client { link, standing, greeting, device, .. } = client(&mut self.slots, slot);
            match *standing {
                _ if link.is_closing() => continue,
                Standing::Stranger(deadline) if deadline <= self.now => {
                    match greeting {
                        Greeting::AwaitsUpgrade => self.miss_upgrade_deadline(socket),
                        _ => self.fail(socket, &ClientError::LoginTimeout),
                    }
                    continue;
                }
                // A PING before the answer to their own would confuse clients, or break a handshake.
                Standing::Member(_) => {}
                _ => continue,
            }
            // Its PONG may be among the input that we are holding back, or dropping.
            if link.paused || self.is_input_stopped {
                link.keepalive.saw_activity(self.now);
            }
            let was_held = link.pace.is_held();
            link.pace.handle_timeout(self.now);
            if was_held && !link.pace.is_held() {
                self.resumed.push(socket);
            }
            let limits = if link.framing.is_some() { &self.websocket_limits } else { &self.limits };
            let action = match device {
                Some(device) => link.keepalive.await_activity(self.now, device.patience),
                None => link.keepalive.handle_timeout(self.now, limits),
            };
            match action {
                Some(PingAction::Send) => self.send(socket, PING),
                Some(PingAction::CloseStale) => {
                    self.counters.stale_connections += 1;
                    self.fail(socket, &ClientError::Stale);
                }
                None => {}
            }
        }
    }

    fn miss_write_deadline(&mut self, socket: SocketId, Missed { flush_len, written }: Missed) {
        let client = client(&mut self.slots, socket.slot);
        let allowed = self.limits.write_deadline;
        info!(
            "{client} - Slow Consumer Detected: WriteDeadline of {allowed:?} exceeded with \
             {written} of {flush_len} bytes written."
        );
        self.counters.slow_consumers += 1;
        self.figures.count_slow(client);
        let retries = self.limits.write_timeout == WriteTimeout::Retry;
        if !retries || written == 0 || client.link.is_closing() {
            self.close(socket, Closed::WriteDeadline);
        }
    }

    /// Restrains one of our publishers, for a subscriber on any shard.
    pub fn hold(&mut self, socket: SocketId, bytes: usize) {
        let (now, max_pending) = (self.now, self.limits.max_pending);
        if self.links.has(socket) {
            self.counters.stalled_clients += u64::from(self.links.hold(socket, bytes));
        } else if self
            .get(socket)
            .is_some_and(|publisher| publisher.link.pace.hold(bytes, now, max_pending))
        {
            self.counters.stalled_clients += 1;
            let stalls = &mut self.client(socket).activity.stalls;
            *stalls = stalls.saturating_add(1);
            self.touch(socket);
        }
    }

    pub fn release(&mut self, socket: SocketId) {
        if self.links.has(socket) {
            self.links.release(socket);
        } else if let Some(publisher) = self.get(socket)
            && std::mem::replace(&mut publisher.link.pace, Pace::Free).is_held()
        {
            self.resumed.push(socket);
        }
    }
}
