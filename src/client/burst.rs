//! Gathers consecutive small messages for the same subscribers, to give them to each in one piece.
//!
//! In a fan-out, finding a subscriber's output costs more than writing a frame to it. A message that
//! joins a burst counts as delivered, so the burst is flushed before anything else is done to a client.

use super::Clients;
use super::clients::client;
use crate::protocol::{Frames, Message};
use crate::routing::{Crowd, Owner, Sid, Subscriber};
use crate::transport::{State, lagging_above};

/// Small enough to stay in the first-level cache while it is copied.
const BYTES_MAX: usize = 12 * 1024;
/// From this length, subscribers with the same sid share one copy. Most clients count theirs from 1.
const SHARED_MIN: usize = BYTES_MAX * 3 / 4;
/// Checking the subscribers is worth it only once this many messages in a row have been theirs.
const WARM_UP: u32 = 2;

#[derive(Default)]
pub struct Burst {
    crowd: Option<Crowd>,
    messages_seen: u32,
    /// Each one's slot and sid, in order of sid, once all have been found fit.
    members: Vec<(u32, Sid)>,
    all_take_headers: bool,
    frames: Frames,
    body_bytes: u64,
}

impl Clients {
    /// Returns whether `message` has been taken for every one of `subscribers`.
    #[inline]
    pub(super) fn join_burst<'a>(
        &mut self,
        crowd: Crowd,
        subscribers: impl Iterator<Item = Option<&'a Subscriber>>,
        message: &Message,
    ) -> bool {
        let length = message.frame_len_max(b"");
        if self.burst.crowd != Some(crowd) {
            self.flush_burst();
            (self.burst.crowd, self.burst.messages_seen) = (Some(crowd), 0);
        } else if self.burst.frames.len() + length > BYTES_MAX && !self.burst.members.is_empty() {
            self.flush_burst();
            (self.burst.crowd, self.burst.messages_seen) = (Some(crowd), WARM_UP);
        }
        if length > BYTES_MAX / 4 {
            return false;
        }
        if self.burst.messages_seen == WARM_UP && self.enrol(subscribers).is_none() {
            self.burst.members.clear();
        }
        let burst = &mut self.burst;
        burst.messages_seen = burst.messages_seen.saturating_add(1);
        if burst.members.is_empty() || message.headers_len != 0 && !burst.all_take_headers {
            return false;
        }
        burst.frames.push(message);
        burst.body_bytes += message.body.len() as u64;
        let count = burst.members.len() as u64;
        self.counters.out_msgs += count;
        self.counters.out_bytes += count * message.body.len() as u64;
        self.work += count * length as u64;
        true
    }

    /// Gives up unless every subscriber is sure to take a whole burst, with no more checks.
    #[inline(never)]
    fn enrol<'a>(
        &mut self,
        subscribers: impl Iterator<Item = Option<&'a Subscriber>>,
    ) -> Option<()> {
        let burst = &mut self.burst;
        burst.all_take_headers = true;
        for subscriber in subscribers {
            let Subscriber { owner: Owner::Client(owner), sid, is_filtered: false, .. } =
                subscriber?
            else {
                return None;
            };
            let client = client(&mut self.slots, owner.slot);
            // Frames are longer than what is gathered by their sids, which are short if inline.
            let has_room = client.link.output.pending() + 3 * BYTES_MAX
                <= lagging_above(self.limits.max_pending);
            let takes_all =
                client.link.state == State::Open && client.connect.echo && !client.is_guarded;
            if !has_room || !takes_all || sid.spilled() || self.tracing {
                return None;
            }
            burst.all_take_headers &= client.connect.headers;
            burst.members.push((owner.slot, sid.clone()));
        }
        // A client with two subscriptions must get each message twice before the next.
        burst.members.sort_unstable_by_key(|(slot, _)| *slot);
        burst.members.windows(2).all(|pair| pair[0].0 != pair[1].0).then_some(())?;
        burst.members.sort_by(|first, second| first.1.cmp(&second.1));
        Some(())
    }

    /// At the end of a turn. A crowd that was not fit in this one is looked at again in the next.
    pub(super) fn end_burst(&mut self) {
        self.flush_burst();
        self.burst.crowd = None;
    }

    #[inline(always)]
    pub(super) fn flush_burst(&mut self) {
        if !self.burst.members.is_empty() {
            self.write_burst();
        }
    }

    #[inline(never)]
    fn write_burst(&mut self) {
        let Burst { crowd, members, frames, body_bytes, .. } = &mut self.burst;
        for alike in members.chunk_by(|first, second| first.1 == second.1) {
            let sid = &alike[0].1;
            let is_shared = alike.len() > 1 && frames.len() >= SHARED_MIN;
            let shared = is_shared.then(|| frames.shared_with_sid(sid));
            for (slot, _) in alike {
                let client = client(&mut self.slots, *slot);
                let (output, pool) = (&mut client.link.output, &mut self.outbox.pool);
                match &shared {
                    Some(shared) => output.append_shared(pool, shared),
                    None => output.append(pool, frames.with_sid(sid)),
                }
                client.link.list(&mut self.outbox);
                client.received.msgs += frames.count() as u64;
                client.received.bytes += *body_bytes;
            }
        }
        members.clear();
        frames.clear();
        (*crowd, *body_bytes) = (None, 0);
    }
}
