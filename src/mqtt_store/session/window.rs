//! The deliveries that have a packet id, until the client's last acknowledgement.
//!
//! A message's packet id is in the record before the client sees it, and so is its PUBREC before the
//! PUBREL. So whichever server resumes the session repeats exactly the packet that is due.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use midge_shards::Instant;
use serde_json::json;

use super::journal::{Journal, Version};
use super::replay::Replayed;
use super::{Own, Step};
use crate::mqtt::exchange::{Delivered, Delivery};
use crate::mqtt::topic::Filter;
use crate::mqtt::{Qos, Reason};
use crate::mqtt_store::answer::{Pushed, Stored};
use crate::mqtt_store::host::Context;
use crate::mqtt_store::names::{MESSAGES_PREFIX, RETAINED_PREFIX, Stream};
use crate::mqtt_store::record::Flight;

/// They are all in one record, which has to fit in a message.
const WINDOW_MAX: usize = 8192;
const UNSENT_BYTES_MAX: usize = 1 << 20;
/// How many of a resumed session's messages are read at once.
const READ_AHEAD: usize = 16;
const ROOM_POLL: Duration = Duration::from_millis(10);
/// Hands a shared message to another member, once our leaving has had time to be known.
pub const HAND_BACK: &[u8] = b"-NAK 250ms";
/// After so many members have not been able to take a shared message, none is taken to be.
const OFFERS_MAX: u64 = 16;

#[derive(Default)]
pub struct Window {
    /// The shared messages that wait or are in flight, by filter and sequence, with when each last came.
    shared: BTreeMap<(String, u64), Instant>,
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

impl Window {
    pub fn restore(flights: Vec<Flight>, last_id: u16) -> Self {
        let mut window = Self { last_id, ..Self::default() };
        for flight in flights {
            if !window.places_by_id.contains_key(&flight.id) {
                let carried = Carried::new(flight, Version::default(), Body::Absent);
                window.add(Carried { is_duplicate: true, ..carried });
            }
        }
        window
    }

    pub fn to_record(&self) -> Vec<Flight> {
        self.flights.values().filter(|it| it.share.is_none()).map(|it| it.flight.clone()).collect()
    }

    /// The oldest of the feed's messages that the stream must keep for us.
    pub fn first_needed(&self) -> u64 {
        self.places_by_seq.first_key_value().map_or(u64::MAX, |(&seq, _)| seq)
    }

    pub fn has_room(&self, size: usize) -> bool {
        self.flights.len() < size.min(WINDOW_MAX) && self.unsent_bytes < UNSENT_BYTES_MAX
    }

    /// Of one of the feed's messages.
    pub fn place_of(&self, seq: u64) -> Option<u64> {
        self.places_by_seq.get(&seq).copied()
    }

    /// The feed has pushed the message at `place` once more.
    pub fn take_again(&mut self, place: u64, pushed: Pushed, own: &Own, cx: &mut Context) {
        let carried = self.flights.get_mut(&place).expect("its places are kept in step");
        carried.ack = Some(pushed.ack);
        // Its `ack_wait` is over.
        if pushed.count > 1 && place <= self.sent_up_to && !own.is_v5 && cx.host.has_room(cx.socket)
        {
            carried.deliver(&pushed.stored, true, cx);
        }
    }

    /// Returns whether that shared message is new.
    pub fn note_offer(&mut self, key: (String, u64), came: Instant) -> bool {
        self.shared.insert(key, came).is_none()
    }

    pub fn take_offer(&mut self, key: &(String, u64)) -> Option<Instant> {
        self.shared.remove(key)
    }

    pub fn ack_after(&mut self, version: Version, ack: Vec<u8>) {
        self.sequels.push_back((version, Sequel::Ack(ack)));
    }

    pub fn add_replayed(&mut self, replayed: Replayed, journal: &mut Journal, cx: &mut Context) {
        let Replayed { stored, qos, identifier } = replayed;
        let flight = self.flight(qos, stored.seq, true, [identifier]);
        let flight = Flight { replayed: true, ..flight };
        if qos == Qos::AtMostOnce {
            Carried::new(flight, Version::default(), Body::Absent).deliver(&stored, false, cx);
        } else {
            self.add(Carried::new(flight, journal.change(), Body::Here(stored)));
        }
    }

    pub fn add_fed(&mut self, flight: Flight, version: Version, stored: Stored, ack: Vec<u8>) {
        self.add(Carried { ack: Some(ack), ..Carried::new(flight, version, Body::Here(stored)) });
    }

    pub fn add_shared(&mut self, flight: Flight, it: Stored, ack: Vec<u8>, share: (String, u64)) {
        let carried = Carried::new(flight, Version::default(), Body::Here(it));
        self.add(Carried { ack: Some(ack), share: Some(share), ..carried });
    }

    /// With the next packet id that is free.
    pub fn flight(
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

    /// Changes whenever `send` has made room for more.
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

    /// Hands back the shared messages, and lets go of every body.
    pub fn close(&mut self, cx: &mut Context) {
        let shared = self.flights.values_mut().filter(|it| it.share.is_some());
        shared.filter_map(|it| it.ack.take()).for_each(|ack| cx.tell(&ack, HAND_BACK));
        self.flights.values_mut().for_each(|carried| carried.message = Body::Absent);
        self.unsent_bytes = 0;
    }
}
