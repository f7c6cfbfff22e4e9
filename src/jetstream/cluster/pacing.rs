//! Keeps what one shard sends a server from overflowing the link, which would be cut at `max_pending`.
//!
//! A link says that it lags only after the turn, and one entry can be more than it holds. So a turn
//! sends a burst at most. The rest waits here, and goes a burst at a time, each once the last has come.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use midge_raft::{Address, ServerId};
use midge_shards::Instant;

use super::frame::Kind;
use super::post::Post;
use crate::jetstream::Host;

/// However many shards share the link. Less would slow a stream that has it alone.
const BURST_MIN: usize = 2 << 20;
/// Of what waits behind a server's first parcel. More is dropped, as a link could drop it.
const WAITING_MAX: usize = 32 << 20;
/// A burst that has not been heard of is then taken to have come, or to be lost.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Pacing {
    burst: usize,
    /// The bytes that have gone in this turn.
    sent: Vec<(ServerId, usize)>,
    queues: BTreeMap<ServerId, Queue>,
}

#[derive(Default)]
struct Queue {
    parcels: VecDeque<Parcel>,
    /// How much of the first has gone.
    offset: usize,
    /// The bytes of the others.
    waiting: usize,
    due: Instant,
}

struct Parcel {
    to: Address,
    kind: Kind,
    data: Vec<u8>,
}

impl Pacing {
    pub fn limit(&mut self, max_pending: usize, shards: usize) {
        let share = max_pending / 4;
        self.burst = (share / shards).max(BURST_MIN.min(share));
    }

    /// Returns whether it has gone to a link, or waits to. What `is_urgent` goes at once if it is a
    /// single piece, and so cannot come between another's.
    pub fn send(
        &mut self,
        (to, kind, data): (Address, Kind, &[u8]),
        is_urgent: bool,
        post: &mut Post,
        host: &mut dyn Host,
    ) -> bool {
        let overtakes = is_urgent && data.len() <= post.piece_len;
        if overtakes || !self.queues.contains_key(&to.server) && self.spend(to.server, data.len()) {
            return post.send(host, Some(to), kind, data);
        }
        let queue = self.queues.entry(to.server).or_default();
        let waiting = if queue.parcels.is_empty() { 0 } else { queue.waiting + data.len() };
        if waiting <= WAITING_MAX {
            queue.waiting = waiting;
            queue.parcels.push_back(Parcel { to, kind, data: data.into() });
        }
        waiting <= WAITING_MAX
    }

    /// The last burst has reached this server.
    pub fn hear_echo(&mut self, server: ServerId) {
        self.queues.entry(server).and_modify(|queue| queue.due = Instant::ZERO);
    }

    pub fn forget(&mut self, server: ServerId) {
        self.queues.remove(&server);
    }

    /// Starts a turn.
    pub fn tend(&mut self, now: Instant, post: &mut Post, host: &mut dyn Host) {
        self.sent.clear();
        self.queues.retain(|&server, queue| {
            if now < queue.due {
                return true;
            }
            let Some(sent) = queue.release(self.burst, post, host) else { return false };
            self.sent.push((server, sent));
            let Some(next) = queue.parcels.front() else { return false };
            queue.due = now + PATIENCE;
            let to = Address { shard: next.to.shard.or(Some(0)), server };
            post.send(host, Some(to), Kind::Probe, b"?")
        });
    }

    pub fn deadline(&self) -> Instant {
        self.queues.values().map(|queue| queue.due).min().unwrap_or(Instant::NEVER)
    }

    /// Returns whether this turn's burst had room.
    fn spend(&mut self, server: ServerId, bytes: usize) -> bool {
        let (_, sent) = match self.sent.iter().position(|(other, _)| *other == server) {
            Some(place) => &mut self.sent[place],
            None => self.sent.push_mut((server, 0)),
        };
        *sent += bytes;
        *sent <= self.burst
    }
}

impl Queue {
    /// Sends about a burst, and returns how much that was. `None` if no link leads there.
    fn release(&mut self, burst: usize, post: &mut Post, host: &mut dyn Host) -> Option<usize> {
        let mut sent = 0;
        while sent < burst.max(1)
            && let Some(Parcel { to, kind, data }) = self.parcels.front()
        {
            let end = data.len().min(self.offset + (burst - sent).max(1));
            post.send_range(host, Some(*to), *kind, data, self.offset..end).then_some(())?;
            (sent, self.offset) = (sent + end - self.offset, end);
            if end == data.len() {
                self.parcels.pop_front();
                self.waiting -= self.parcels.front().map_or(0, |next| next.data.len());
                self.offset = 0;
            }
        }
        Some(sent)
    }
}
