//! Deliveries above QoS 0, from the queue to the client's last acknowledgement.
//!
//! A message's packet id is in the record before the client sees it, and so is its PUBREC before the
//! PUBREL. So whichever server resumes the session repeats exactly the packet that is due.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use midge_shards::Instant;
use serde_json::json;

use super::inbound::FROM;
use super::interests::Interests;
use super::journal::{Journal, Version};
use super::replay::{Replayed, Replays};
use super::{Own, Step};
use crate::mqtt::exchange::{Delivered, Delivery};
use crate::mqtt::headers::Marks;
use crate::mqtt::topic::Filter;
use crate::mqtt::{Qos, Reason};
use crate::mqtt_store::answer::{Pushed, Stored};
use crate::mqtt_store::host::Context;
use crate::mqtt_store::names::{MESSAGES_PREFIX, RETAINED_PREFIX, Stream};
use crate::mqtt_store::record::Flight;

/// They are all in one record, which has to fit in a message.
const WINDOW_MAX: usize = 8192;
/// From here on the consumers are stopped, until nothing waits.
const WAITING_BYTES_MAX: usize = 4 << 20;
const UNSENT_BYTES_MAX: usize = 1 << 20;
/// How many of a resumed session's messages are read at once.
const READ_AHEAD: usize = 16;
const ROOM_POLL: Duration = Duration::from_millis(10);
/// Hands a shared message to another member, once our leaving has had time to be known.
const HAND_BACK: &[u8] = b"-NAK 250ms";
/// Starts its `ack_wait` again.
const IN_PROGRESS: &[u8] = b"+WPI";
/// After so many members have not been able to take a shared message, none is taken to be.
const OFFERS_MAX: u64 = 16;

#[derive(Default)]
pub struct Outbound {
    /// Each with its filter, if it is for a shared subscription.
    waiting: VecDeque<(Pushed, Option<String>)>,
    waiting_bytes: usize,
    /// The shared messages that wait or are in flight, by filter and sequence, with when each last came.
    shared: BTreeMap<(String, u64), Instant>,
    is_crowded: bool,
    /// The feed's last message to have been queued, and to have left the queue.
    seen: u64,
    pub cursor: u64,
    /// By place in the order of sending.
    flights: BTreeMap<u64, Carried>,
    places_by_id: BTreeMap<u16, u64>,
    /// Of the feed's messages that may have to be sent again.
    places_by_seq: BTreeMap<u64, u64>,
    last_place: u64,
    pub last_id: u16,
    /// Those up to this place have been sent on this connection.
    sent_up_to: u64,
    sent_count: usize,
    unsent_bytes: usize,
    sequels: VecDeque<(Version, Sequel)>,
}

struct Carried {
    flight: Flight,
    /// It is sent only once the record has this.
    version: Version,
    message: Body,
    /// Where to tell its consumer.
    ack: Option<Vec<u8>>,
    /// The filter, and how many members have had it. Another member takes it if we go, so the record
    /// leaves it out.
    share: Option<(String, u64)>,
    is_duplicate: bool,
    awaits_release: bool,
}

enum Body {
    Absent,
    Asked,
    Here(Stored),
}

/// What must wait for the record.
enum Sequel {
    Release(u16),
    /// Of a message that no subscription takes. A connection that has been replaced cannot know that.
    Ack(Vec<u8>),
}

/// The rest of a session, as far as deliveries need it.
pub struct Supplies<'a> {
    pub own: &'a Own,
    pub interests: &'a Interests,
    pub replays: &'a mut Replays,
    pub journal: &'a mut Journal,
}

impl Carried {
    fn new(flight: Flight, version: Version, message: Body) -> Self {
        let (ack, share) = (None, None);
        Self { flight, version, message, ack, share, is_duplicate: false, awaits_release: false }
    }

    fn deliver(&self, stored: &Stored, is_duplicate: bool, cx: &mut Context) -> Delivered {
        let Flight { id, qos, replayed, retain, ref identifiers, .. } = self.flight;
        let filter = self.share.as_ref().and_then(|(filter, _)| Filter::parse(filter).ok());
        let delivery = Delivery {
            message: stored.published(if replayed { RETAINED_PREFIX } else { MESSAGES_PREFIX }),
            qos,
            packet_id: id,
            is_duplicate,
            retain,
            identifiers,
            queue: filter.as_ref().and_then(|it| it.queue.as_deref()),
        };
        cx.host.deliver(cx.socket, &delivery)
    }
}

impl Outbound {
    pub fn restore(flights: Vec<Flight>, cursor: u64, last_id: u16) -> Self {
        let mut outbound = Self { seen: cursor, cursor, last_id, ..Self::default() };
        for flight in flights {
            if !outbound.places_by_id.contains_key(&flight.id) {
                let carried = Carried::new(flight, Version::default(), Body::Absent);
                outbound.add(Carried { is_duplicate: true, ..carried });
            }
        }
        outbound
    }

    pub fn to_record(&self) -> Vec<Flight> {
        self.flights.values().filter(|it| it.share.is_none()).map(|it| it.flight.clone()).collect()
    }

    /// The oldest of the feed's messages that the stream must keep for us.
    pub fn first_needed(&self) -> u64 {
        self.places_by_seq.first_key_value().map_or(u64::MAX, |(&seq, _)| seq)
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
        if let Some(&place) = self.places_by_seq.get(&seq) {
            let carried = self.flights.get_mut(&place).expect("its places are kept in step");
            carried.ack = Some(pushed.ack);
            // Its `ack_wait` is over.
            if pushed.count > 1
                && place <= self.sent_up_to
                && !own.is_v5
                && cx.host.has_room(cx.socket)
            {
                carried.deliver(&pushed.stored, true, cx);
            }
        } else if seq <= self.cursor {
            cx.tell(&pushed.ack, b"");
        } else if seq > self.seen {
            self.seen = seq;
            self.enqueue(pushed, None);
        }
    }

    /// Its consumer offers it again after each `ack_wait`, also while it is only waiting here.
    pub fn take_shared(&mut self, pushed: Pushed, filter: &str, now: Instant) {
        if self.shared.insert((filter.into(), pushed.stored.seq), now).is_none() {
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
        let window = usize::from(from.own.receive_max.min(cx.at.options.max_ack_pending()));
        let has_room = |it: &Self| {
            it.flights.len() < window.min(WINDOW_MAX) && it.unsent_bytes < UNSENT_BYTES_MAX
        };
        while !from.replays.is_empty() {
            let (takes_flight, takes_plain) = (has_room(self), cx.host.has_room(cx.socket));
            let can_take = |qos| if qos == Qos::AtMostOnce { takes_plain } else { takes_flight };
            let Some(replayed) = from.replays.next(can_take, cx) else { break };
            self.admit_replayed(replayed, from.journal, cx);
        }
        while from.replays.is_empty()
            && has_room(self)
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

    fn admit_replayed(&mut self, replayed: Replayed, journal: &mut Journal, cx: &mut Context) {
        let Replayed { stored, qos, identifier } = replayed;
        let flight = self.flight(qos, stored.seq, true, [identifier]);
        let flight = Flight { replayed: true, ..flight };
        if qos == Qos::AtMostOnce {
            Carried::new(flight, Version::default(), Body::Absent).deliver(&stored, false, cx);
        } else {
            self.add(Carried::new(flight, journal.change(), Body::Here(stored)));
        }
    }

    fn admit_fed(&mut self, Pushed { stored, ack, .. }: Pushed, from: &mut Supplies) {
        let (message, version) = (stored.published(MESSAGES_PREFIX), from.journal.change());
        let is_own = stored.field(FROM) == Some(from.own.key.as_bytes());
        let takers = from.interests.matching(message.subject, stored.seq);
        let takers: Vec<_> = takers.filter(|it| !(it.no_local && is_own)).collect();
        self.cursor = stored.seq;
        let Some(most) = takers.iter().map(|it| it.qos).max() else {
            return self.sequels.push_back((version, Sequel::Ack(ack)));
        };
        let marks = Marks::of(&message);
        let retain = marks.retain && takers.iter().any(|it| it.retain_as_published);
        let qos = marks.qos.clamp(Qos::AtLeastOnce, most);
        let flight = self.flight(qos, stored.seq, retain, takers.iter().map(|it| it.identifier));
        self.add(Carried { ack: Some(ack), ..Carried::new(flight, version, Body::Here(stored)) });
    }

    fn admit_shared(&mut self, it: Pushed, filter: String, among: &Interests, cx: &mut Context) {
        let Pushed { stored, ack, count, .. } = it;
        let key = (filter.clone(), stored.seq);
        // After that long, another member has been offered it.
        let is_ours = |came: &Instant| cx.at.now < *came + cx.at.options.ack_wait();
        let Some(came) = self.shared.remove(&key).filter(is_ours) else { return };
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
        self.shared.insert(key, came);
        let retain = subscription.retain_as_published && Marks::of(&message).retain;
        let flight = self.flight(Qos::AtLeastOnce, stored.seq, retain, [subscription.identifier]);
        self.add(Carried {
            ack: Some(ack),
            share: Some((filter, count)),
            ..Carried::new(flight, Version::default(), Body::Here(stored))
        });
    }

    /// With the next packet id that is free.
    fn flight(
        &self,
        qos: Qos,
        seq: u64,
        retain: bool,
        identifiers: impl IntoIterator<Item = u32>,
    ) -> Flight {
        let mut ids = (self.last_id..u16::MAX).chain(0..self.last_id).map(|before| before + 1);
        let id = ids.find(|id| !self.places_by_id.contains_key(id)).unwrap_or_default();
        let identifiers = identifiers.into_iter().filter(|&it| it != 0).collect();
        Flight { id, qos, seq, replayed: false, retain, released: false, identifiers }
    }

    fn add(&mut self, carried: Carried) {
        let Flight { id, seq, replayed, released, .. } = carried.flight;
        (self.last_place, self.last_id) = (self.last_place + 1, id);
        self.places_by_id.insert(id, self.last_place);
        if !replayed && !released && carried.share.is_none() {
            self.places_by_seq.insert(seq, self.last_place);
        }
        if let Body::Here(stored) = &carried.message {
            self.unsent_bytes += stored.weight();
        }
        self.flights.insert(self.last_place, carried);
    }

    /// Sends what the record and the client allow. Returns when to come again.
    pub fn send(&mut self, own: &Own, journal: &mut Journal, cx: &mut Context) -> Instant {
        while let Some((_, sequel)) = self.sequels.pop_front_if(|(it, _)| journal.has(*it)) {
            match sequel {
                Sequel::Ack(subject) => cx.tell(&subject, b""),
                Sequel::Release(id) => {
                    let place = self.places_by_id.get(&id);
                    if let Some(carried) = place.and_then(|place| self.flights.get_mut(place))
                        && std::mem::take(&mut carried.awaits_release)
                    {
                        cx.host.release(cx.socket, id, Reason::SUCCESS);
                    }
                }
            }
        }
        while let Some((&place, carried)) = self.flights.range_mut(self.sent_up_to + 1..).next()
            && journal.has(carried.version)
        {
            if carried.flight.released {
                cx.host.release(cx.socket, carried.flight.id, Reason::SUCCESS);
            } else {
                let Body::Here(stored) = &carried.message else { break };
                if self.sent_count >= own.receive_max.into() {
                    break;
                } else if !cx.host.has_room(cx.socket) {
                    return cx.at.now + ROOM_POLL;
                }
                match carried.deliver(stored, carried.is_duplicate, cx) {
                    Delivered::Sent => self.drop_body(place),
                    Delivered::Gone => return Instant::NEVER,
                    Delivered::Dropped => {
                        self.give_up(place, journal, cx);
                        continue;
                    }
                }
            }
            (self.sent_up_to, self.sent_count) = (place, self.sent_count + 1);
        }
        self.read_ahead(cx);
        if cx.host.has_room(cx.socket) { Instant::NEVER } else { cx.at.now + ROOM_POLL }
    }

    /// Changes whenever `send` has made room for `admit`.
    pub fn load(&self) -> (usize, usize) {
        (self.flights.len(), self.unsent_bytes)
    }

    fn read_ahead(&mut self, cx: &mut Context) {
        for (&place, carried) in self.flights.range_mut(self.sent_up_to + 1..).take(READ_AHEAD) {
            let Flight { seq, replayed, released, .. } = carried.flight;
            if matches!(carried.message, Body::Absent) && !released {
                carried.message = Body::Asked;
                let stream = if replayed { Stream::Retained } else { Stream::Messages };
                cx.ask(Step::Reread(place), cx.site.names.get(stream, &json!({ "seq": seq })));
            }
        }
    }

    pub fn handle_reread(
        &mut self,
        place: u64,
        found: Option<Stored>,
        journal: &mut Journal,
        cx: &mut Context,
    ) {
        let Some(carried) = self.flights.get_mut(&place).filter(|it| !it.flight.released) else {
            return;
        };
        let Some(stored) = found else { return self.give_up(place, journal, cx) };
        self.unsent_bytes += stored.weight();
        carried.message = Body::Here(stored);
    }

    /// For a message that cannot be sent.
    fn give_up(&mut self, place: u64, journal: &mut Journal, cx: &mut Context) {
        let Some(carried) = self.flights.get_mut(&place) else { return };
        if carried.share.as_ref().is_some_and(|&(_, offers)| offers < OFFERS_MAX) {
            carried.ack.take().into_iter().for_each(|ack| cx.tell(&ack, HAND_BACK));
        }
        if carried.flight.qos == Qos::ExactlyOnce && carried.is_duplicate {
            // The client may hold its packet id, and would take the next message with it for this.
            self.note_receipt(place, journal, cx);
        } else {
            self.finish(place, journal, cx);
        }
    }

    /// The place of a delivery that the client can have had.
    fn find(&self, id: u16) -> Option<(u64, &Flight)> {
        let place = *self.places_by_id.get(&id)?;
        let carried = &self.flights[&place];
        (place <= self.sent_up_to || carried.is_duplicate).then_some((place, &carried.flight))
    }

    /// PUBACK, or PUBCOMP if `is_released`.
    pub fn acknowledge(&mut self, id: u16, is_released: bool, log: &mut Journal, cx: &mut Context) {
        if let Some((place, _)) = self.find(id).filter(|(_, it)| it.released == is_released) {
            self.finish(place, log, cx);
        }
    }

    /// PUBREC.
    pub fn receive(&mut self, id: u16, journal: &mut Journal, cx: &mut Context) {
        match self.find(id).filter(|(_, flight)| flight.qos == Qos::ExactlyOnce) {
            Some((place, _)) => self.note_receipt(place, journal, cx),
            None => cx.host.release(cx.socket, id, Reason::PACKET_ID_NOT_FOUND),
        }
    }

    fn note_receipt(&mut self, place: u64, journal: &mut Journal, cx: &mut Context) {
        self.let_go(place, cx);
        let Some(carried) = self.flights.get_mut(&place) else { return };
        if !std::mem::replace(&mut carried.flight.released, true) {
            carried.version = journal.change();
        }
        if place <= self.sent_up_to && !std::mem::replace(&mut carried.awaits_release, true) {
            self.sequels.push_back((carried.version, Sequel::Release(carried.flight.id)));
        }
    }

    fn finish(&mut self, place: u64, journal: &mut Journal, cx: &mut Context) {
        self.let_go(place, cx);
        let Some(carried) = self.flights.remove(&place) else { return };
        self.places_by_id.remove(&carried.flight.id);
        self.sent_count -= usize::from(place <= self.sent_up_to);
        match carried.share {
            Some((filter, _)) => _ = self.shared.remove(&(filter, carried.flight.seq)),
            None => journal.change_at_leisure(cx.at.now),
        }
    }

    /// The message will not be sent again. If the record does not hear of that, its absence tells.
    fn let_go(&mut self, place: u64, cx: &mut Context) {
        self.drop_body(place);
        let Some(carried) = self.flights.get_mut(&place) else { return };
        if self.places_by_seq.get(&carried.flight.seq) == Some(&place) {
            self.places_by_seq.remove(&carried.flight.seq);
        }
        carried.ack.take().into_iter().for_each(|ack| cx.tell(&ack, b""));
    }

    fn drop_body(&mut self, place: u64) {
        let body = self.flights.get_mut(&place).map(|it| &mut it.message);
        if let Some(Body::Here(stored)) = body.map(|it| std::mem::replace(it, Body::Absent)) {
            self.unsent_bytes -= stored.weight();
        }
    }

    /// The connection has gone. Shared messages go to other members, and the feed keeps its own.
    pub fn close(&mut self, cx: &mut Context) {
        let shared = self.flights.values_mut().filter(|it| it.share.is_some());
        let waiting = std::mem::take(&mut self.waiting).into_iter().filter(|it| it.1.is_some());
        for ack in shared.filter_map(|it| it.ack.take()).chain(waiting.map(|it| it.0.ack)) {
            cx.tell(&ack, HAND_BACK);
        }
        self.flights.values_mut().for_each(|carried| carried.message = Body::Absent);
        (self.waiting_bytes, self.unsent_bytes) = (0, 0);
    }

    /// For a message that comes for a shared subscription after its connection has gone.
    pub fn hand_back(pushed: &Pushed, cx: &mut Context) {
        cx.tell(&pushed.ack, HAND_BACK);
    }
}
