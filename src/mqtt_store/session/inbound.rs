//! What a client publishes: stored before it is acknowledged, and at QoS 2 passed on exactly once.
//!
//! A QoS 2 message is staged before its PUBREC. At its PUBREL it is stored for the subscribers, under
//! an id that the stream takes only once, and then unstaged. Only then comes the PUBCOMP, so a client
//! repeats its PUBREL after a crash at any point, and the steps that are left are taken.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Own, Step};
use crate::auth::exchange::Letter;
use crate::mqtt::exchange::{Publication, Ticket};
use crate::mqtt::headers::Marks;
use crate::mqtt::ledger::ENTRIES_MAX;
use crate::mqtt::{Qos, Reason};
use crate::mqtt_store::answer::{Failure, Outcome, Stored};
use crate::mqtt_store::calls::{Call, TTL, field};
use crate::mqtt_store::host::Context;
use crate::mqtt_store::names::{MESSAGES_PREFIX, RETAINED_PREFIX, Stream};
use crate::protocol::headers;

/// Names the publisher's session, for subscriptions with No Local.
pub const FROM: &str = "Nmqtt-From";
/// Where a staged message is going.
const SUBJECT: &str = "Nmqtt-Subject";
const RECEIVE_MAX_EXCEEDED: Reason = Reason(0x93);
/// Staged messages beyond this are read back when they are released.
const CACHED_BYTES_MAX: usize = 1 << 20;
/// A session can last longer than its expiry when it staged a message, by being resumed.
const STAGED_SLACK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Default)]
pub struct Inbound {
    /// By ticket, how many writes each publish awaits.
    storing: BTreeMap<u32, u8>,
    /// By packet id.
    staged: BTreeMap<u16, Staged>,
    cached_bytes: usize,
    /// Their messages go on in this order.
    releases: VecDeque<(Ticket, u16)>,
    is_looking: bool,
    /// By ticket.
    forwarding: BTreeMap<u32, Forwarding>,
    /// Messages may be staged that this connection has not seen.
    pub has_past: bool,
}

struct Staged {
    /// `None` until it is stored.
    seq: Option<u64>,
    /// Of the PUBLISH and its repeats.
    tickets: Vec<Ticket>,
    publication: Option<Publication>,
}

struct Forwarding {
    packet_id: u16,
    seq: u64,
    /// Until it is stored for its subscribers.
    publication: Option<Publication>,
    writes: u8,
}

impl Inbound {
    pub fn publish(
        &mut self,
        ticket: Ticket,
        id: u16,
        it: Publication,
        own: &Own,
        cx: &mut Context,
    ) {
        if it.qos == Qos::ExactlyOnce {
            return self.stage(ticket, id, it, own, cx);
        }
        match store(&it, Step::Store(ticket), own, cx) {
            0 => cx.host.settle(cx.socket, ticket, Reason::SUCCESS),
            writes => _ = self.storing.insert(ticket.0, writes),
        }
    }

    pub fn handle_stored(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let Some(writes) = self.storing.remove(&ticket.0) else { return Ok(()) };
        match verdict(outcome)? {
            Ok(_) if writes > 1 => _ = self.storing.insert(ticket.0, writes - 1),
            verdict => cx.host.settle(cx.socket, ticket, verdict.err().unwrap_or(Reason::SUCCESS)),
        }
        Ok(())
    }

    fn stage(&mut self, ticket: Ticket, id: u16, it: Publication, own: &Own, cx: &mut Context) {
        match self.staged.get_mut(&id) {
            Some(Staged { seq: None, tickets, .. }) => return tickets.push(ticket),
            Some(_) => return cx.host.settle(cx.socket, ticket, Reason::SUCCESS),
            None => {}
        }
        if own.is_v5 && self.staged.len() >= ENTRIES_MAX.into() {
            let cause = "More messages await their PUBREL than the receive maximum";
            return cx.host.dismiss(cx.socket, RECEIVE_MAX_EXCEEDED, cause);
        }
        let ttl = own.expiry.duration().map(|it| (it + STAGED_SLACK).as_secs().to_string());
        let fields = [Some((SUBJECT, &it.letter.subject[..])), field(TTL, &ttl)];
        let subject = cx.site.names.staged(&own.session, id);
        cx.ask(
            Step::Stage(id),
            Call::write(Stream::Sessions, subject, &fields, &it.letter.message()),
        );
        let publication = Some(it).filter(|_| self.cached_bytes < CACHED_BYTES_MAX);
        self.cached_bytes += publication.as_ref().map_or(0, weight);
        self.staged.insert(id, Staged { seq: None, tickets: vec![ticket], publication });
    }

    pub fn handle_staged(
        &mut self,
        id: u16,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let verdict = verdict(outcome)?;
        let Some(staged) = self.staged.get_mut(&id) else { return Ok(()) };
        for ticket in std::mem::take(&mut staged.tickets) {
            cx.host.settle(cx.socket, ticket, verdict.err().unwrap_or(Reason::SUCCESS));
        }
        match verdict {
            Ok(seq) => staged.seq = Some(seq),
            Err(_) => _ = self.unstage(id),
        }
        Ok(())
    }

    fn unstage(&mut self, id: u16) -> Option<Staged> {
        let staged = self.staged.remove(&id)?;
        self.cached_bytes -= staged.publication.as_ref().map_or(0, weight);
        Some(staged)
    }

    pub fn release(&mut self, ticket: Ticket, id: u16) {
        self.releases.push_back((ticket, id));
    }

    pub fn advance(&mut self, own: &Own, cx: &mut Context) {
        while !self.is_looking
            && let Some(&(ticket, id)) = self.releases.front()
            && self.staged.get(&id).is_none_or(|staged| staged.seq.is_some())
        {
            match self.unstage(id) {
                Some(Staged { seq: Some(seq), publication: Some(publication), .. }) => {
                    self.forward(ticket, id, seq, publication, own, cx);
                }
                None if !self.has_past => {
                    cx.host.settle(cx.socket, ticket, Reason::PACKET_ID_NOT_FOUND);
                }
                _ => {
                    self.is_looking = true;
                    let subject = cx.site.names.staged(&own.session, id);
                    return cx
                        .ask(Step::FindStaged, cx.site.names.get_last(Stream::Sessions, &subject));
                }
            }
            self.releases.pop_front();
        }
    }

    pub fn handle_found(&mut self, found: Option<Stored>, own: &Own, cx: &mut Context) {
        self.is_looking = false;
        let Some((ticket, id)) = self.releases.pop_front() else { return };
        match found.and_then(|stored| Some((stored.seq, read_staged(&stored, cx)?))) {
            Some((seq, publication)) => self.forward(ticket, id, seq, publication, own, cx),
            None => cx.host.settle(cx.socket, ticket, Reason::PACKET_ID_NOT_FOUND),
        }
    }

    fn forward(
        &mut self,
        ticket: Ticket,
        packet_id: u16,
        seq: u64,
        publication: Publication,
        own: &Own,
        cx: &mut Context,
    ) {
        // Each id costs the stream memory, and only a session that is resumed can repeat itself.
        let may_repeat = self.has_past || !own.expiry.is_at_once();
        let id = may_repeat.then(|| format!("{}.{seq}", own.session));
        store_for_subscribers(&publication, Step::Forward(ticket), id, own, cx);
        if publication.retain {
            retain(&publication, Step::ForwardRetained(ticket), cx);
        }
        let writes = 1 + u8::from(publication.retain);
        let forwarding = Forwarding { packet_id, seq, publication: Some(publication), writes };
        self.forwarding.insert(ticket.0, forwarding);
    }

    /// The message has been stored for its subscribers.
    pub fn handle_forwarded(
        &mut self,
        ticket: Ticket,
        is_repeat: bool,
        own: &Own,
        cx: &mut Context,
    ) {
        let publication = self.forwarding.get_mut(&ticket.0).and_then(|it| it.publication.take());
        if let Some(publication) = publication.filter(|_| !is_repeat) {
            cx.host.route(cx.socket, cx.site.account, &publication.letter.message());
        }
        self.count_write(ticket, own, cx);
    }

    /// Unstages a released message after the last of its writes.
    pub fn count_write(&mut self, ticket: Ticket, own: &Own, cx: &mut Context) {
        let Some(forwarding) = self.forwarding.get_mut(&ticket.0) else { return };
        forwarding.writes -= 1;
        if forwarding.writes == 0 {
            let subject = cx.site.names.staged(&own.session, forwarding.packet_id);
            let call = Call::erase(Stream::Sessions, subject, Some(forwarding.seq));
            cx.ask(Step::Unstage(ticket), call);
        }
    }

    pub fn handle_unstaged(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        match outcome {
            Err(failure) if !failure.is_conflict() => return Err(failure),
            _ => cx.host.settle(cx.socket, ticket, Reason::SUCCESS),
        }
        self.forwarding.remove(&ticket.0);
        Ok(())
    }

    /// After a failure. What is staged stays so, for the next connection.
    pub fn abandon(&mut self) {
        *self = Self { has_past: true, ..Self::default() };
    }

    pub fn is_settled(&self) -> bool {
        self.storing.is_empty()
            && self.releases.is_empty()
            && self.forwarding.is_empty()
            && self.staged.values().all(|staged| staged.seq.is_some())
    }

    pub fn may_have_staged(&self) -> bool {
        self.has_past || !self.staged.is_empty()
    }
}

/// The sequence, or what to tell the client. After a failure that may pass it is told nothing, and
/// loses its connection: an answer of any kind would keep it from trying again.
fn verdict(outcome: Outcome) -> Result<Result<u64, Reason>, Failure> {
    match outcome {
        Ok(answer) => Ok(Ok(answer.seq)),
        Err(failure) if failure.is_passing() => Err(failure),
        Err(_) => Ok(Err(Reason::QUOTA_EXCEEDED)),
    }
}

fn weight(publication: &Publication) -> usize {
    publication.letter.subject.len() + publication.letter.body.len() + 256
}

fn read_staged(stored: &Stored, cx: &Context) -> Option<Publication> {
    let mut message = stored.published("");
    message.subject = stored.field(SUBJECT)?;
    let (mut first_room, mut second_room) = (Vec::new(), Vec::new());
    let message = headers::without(&message, SUBJECT, &mut first_room).unwrap_or(message);
    let message = headers::without(&message, TTL, &mut second_room).unwrap_or(message);
    let is_safe = crate::subject::is_literal(message.subject)
        && message.subject.iter().all(|&byte| byte > b' ');
    is_safe.then(|| Publication {
        letter: Letter::new(cx.site.account, &message),
        qos: Qos::ExactlyOnce,
        retain: Marks::of(&message).retain,
        is_empty: stored.payload().is_empty(),
        is_routed: false,
    })
}

/// Passes a message on in one go. Returns how many writes that takes.
pub fn store(publication: &Publication, step: Step, own: &Own, cx: &mut Context) -> u8 {
    if !publication.is_routed {
        cx.host.route(cx.socket, cx.site.account, &publication.letter.message());
    }
    let is_queued = publication.qos > Qos::AtMostOnce;
    if publication.retain {
        retain(publication, step, cx);
    }
    if is_queued {
        store_for_subscribers(publication, step, None, own, cx);
    }
    u8::from(is_queued) + u8::from(publication.retain)
}

fn store_for_subscribers(
    Publication { letter, .. }: &Publication,
    step: Step,
    id: Option<String>,
    own: &Own,
    cx: &mut Context,
) {
    let (subject, ttl) = ([MESSAGES_PREFIX.as_bytes(), &letter.subject].concat(), ttl(letter, cx));
    let from = own.is_v5.then_some((FROM, own.key.as_bytes()));
    let fields = [from, field("Nats-Msg-Id", &id), field(TTL, &ttl)];
    cx.ask(step, Call::write(Stream::Messages, subject, &fields, &letter.message()));
}

fn retain(Publication { letter, is_empty, .. }: &Publication, step: Step, cx: &mut Context) {
    let (subject, ttl) = ([RETAINED_PREFIX.as_bytes(), &letter.subject].concat(), ttl(letter, cx));
    let call = match is_empty {
        true => Call::erase(Stream::Retained, subject, None),
        false => Call::write(Stream::Retained, subject, &[field(TTL, &ttl)], &letter.message()),
    };
    cx.ask(step, call);
}

/// Only frees the room. A delivery goes by the message's own time.
fn ttl(letter: &Letter, cx: &Context) -> Option<String> {
    let expires = Marks::of(&letter.message()).expires?;
    Some((expires.saturating_sub(cx.at.time).max(0) / 1000 + 1).to_string())
}
