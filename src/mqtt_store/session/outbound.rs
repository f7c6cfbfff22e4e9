//! Deliveries above QoS 0, as they wait for a place in the window, and on what terms they get one.

use std::collections::VecDeque;

use midge_shards::Instant;

use super::Own;
use super::inbound::FROM;
use super::interests::Interests;
use super::journal::Journal;
use super::replay::Replays;
use super::window::{HAND_BACK, Window};
use crate::mqtt::Qos;
use crate::mqtt::headers::Marks;
use crate::mqtt::topic::Filter;
use crate::mqtt_store::answer::Pushed;
use crate::mqtt_store::host::Context;
use crate::mqtt_store::names::MESSAGES_PREFIX;
use crate::mqtt_store::record::Flight;

/// From here on the consumers are stopped, until nothing waits.
const WAITING_BYTES_MAX: usize = 4 << 20;
/// Starts its `ack_wait` again.
const IN_PROGRESS: &[u8] = b"+WPI";

#[derive(Default)]
pub struct Outbound {
    /// Each with its filter, if it is for a shared subscription.
    waiting: VecDeque<(Pushed, Option<String>)>,
    waiting_bytes: usize,
    is_crowded: bool,
    /// The feed's last message to have been queued, and to have left the queue.
    seen: u64,
    pub cursor: u64,
    pub window: Window,
}

/// The rest of a session, as far as deliveries need it.
pub struct Supplies<'a> {
    pub own: &'a Own,
    pub interests: &'a Interests,
    pub replays: &'a mut Replays,
    pub journal: &'a mut Journal,
}

impl Outbound {
    pub fn restore(flights: Vec<Flight>, cursor: u64, last_id: u16) -> Self {
        Self { seen: cursor, cursor, window: Window::restore(flights, last_id), ..Self::default() }
    }

    /// For a new consumer, whose stream may be new too.
    pub fn start_afresh(&mut self) {
        (self.seen, self.cursor) = (0, 0);
    }

    pub fn wants_more(&self) -> bool {
        !self.is_crowded
    }

    pub fn take_fed(&mut self, pushed: Pushed, own: &Own, cx: &mut Context) {
        let seq = pushed.stored.seq;
        if let Some(place) = self.window.place_of(seq) {
            self.window.take_again(place, pushed, own, cx);
        } else if seq <= self.cursor {
            cx.tell(&pushed.ack, b"");
        } else if seq > self.seen {
            self.seen = seq;
            self.enqueue(pushed, None);
        }
    }

    /// Its consumer offers it again after each `ack_wait`, also while it is only waiting here.
    pub fn take_shared(&mut self, pushed: Pushed, filter: &str, now: Instant) {
        if self.window.note_offer((filter.into(), pushed.stored.seq), now) {
            self.enqueue(pushed, Some(filter.into()));
        }
    }

    fn enqueue(&mut self, pushed: Pushed, share: Option<String>) {
        self.waiting_bytes += pushed.stored.weight();
        self.is_crowded |= self.waiting_bytes > WAITING_BYTES_MAX;
        self.waiting.push_back((pushed, share));
    }

    /// Gives packet ids to as many messages as the window takes. Retained ones come first.
    pub fn admit(&mut self, from: &mut Supplies, cx: &mut Context) {
        let size = usize::from(from.own.receive_max.min(cx.at.options.max_ack_pending()));
        while !from.replays.is_empty() {
            let (takes_flight, takes_plain) =
                (self.window.has_room(size), cx.host.has_room(cx.socket));
            let can_take = |qos| if qos == Qos::AtMostOnce { takes_plain } else { takes_flight };
            let Some(replayed) = from.replays.next(can_take, cx) else { break };
            self.window.add_replayed(replayed, from.journal, cx);
        }
        while from.replays.is_empty()
            && self.window.has_room(size)
            && let Some((pushed, share)) = self.waiting.pop_front()
        {
            self.waiting_bytes -= pushed.stored.weight();
            match share {
                None => self.admit_fed(pushed, from),
                Some(filter) => self.admit_shared(pushed, filter, from.interests, cx),
            }
        }
        if self.waiting.is_empty() {
            self.is_crowded = false;
            self.waiting.shrink_to_fit();
        }
    }

    fn admit_fed(&mut self, Pushed { stored, ack, .. }: Pushed, from: &mut Supplies) {
        let (message, version) = (stored.published(MESSAGES_PREFIX), from.journal.change());
        let is_own = stored.field(FROM) == Some(from.own.key.as_bytes());
        let takers = from.interests.matching(message.subject, stored.seq);
        let takers: Vec<_> = takers.filter(|it| !(it.no_local && is_own)).collect();
        self.cursor = stored.seq;
        let Some(most) = takers.iter().map(|it| it.qos).max() else {
            return self.window.ack_after(version, ack);
        };
        let marks = Marks::of(&message);
        let retain = marks.retain && takers.iter().any(|it| it.retain_as_published);
        let qos = marks.qos.clamp(Qos::AtLeastOnce, most);
        let flight =
            self.window.flight(qos, stored.seq, retain, takers.iter().map(|it| it.identifier));
        self.window.add_fed(flight, version, stored, ack);
    }

    fn admit_shared(&mut self, it: Pushed, filter: String, among: &Interests, cx: &mut Context) {
        let Pushed { stored, ack, count, .. } = it;
        let key = (filter.clone(), stored.seq);
        // After that long, another member has been offered it.
        let is_ours = |came: &Instant| cx.at.now < *came + cx.at.options.ack_wait();
        let Some(came) = self.window.take_offer(&key).filter(is_ours) else { return };
        let Some(subscription) = among.get(&filter).map(|it| &it.subscription) else {
            return cx.tell(&ack, HAND_BACK);
        };
        let message = stored.published(MESSAGES_PREFIX);
        if Filter::parse(&filter).is_ok_and(|it| it.hides(message.subject)) {
            return cx.tell(&ack, b"");
        }
        if came < cx.at.now {
            cx.tell(&ack, IN_PROGRESS);
        }
        self.window.note_offer(key, came);
        let retain = subscription.retain_as_published && Marks::of(&message).retain;
        let flight =
            self.window.flight(Qos::AtLeastOnce, stored.seq, retain, [subscription.identifier]);
        self.window.add_shared(flight, stored, ack, (filter, count));
    }

    /// The connection has gone. Shared messages go to other members, and the feed keeps its own.
    pub fn close(&mut self, cx: &mut Context) {
        self.window.close(cx);
        for (pushed, _) in std::mem::take(&mut self.waiting).iter().filter(|it| it.1.is_some()) {
            Self::hand_back(pushed, cx);
        }
        self.waiting_bytes = 0;
    }

    /// For a message that comes for a shared subscription after its connection has gone.
    pub fn hand_back(pushed: &Pushed, cx: &mut Context) {
        cx.tell(&pushed.ack, HAND_BACK);
    }
}
