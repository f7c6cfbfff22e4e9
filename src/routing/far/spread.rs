//! Takes one message to everyone who should have it, where links have a say.
//!
//! As without them, the first shard decides. Links are only addressed at first, so that each gets
//! one copy with all the groups that fell to it.

use bytes::Bytes;
use midge_shards::{Instant, SocketId};

use super::lanes::{Detour, PartState};
use super::names::Name;
use super::queues::Draw;
use super::roster::{Link, LinkId, Roster};
use super::takers::{Band, Class};
use super::{Consignment, Far, Passage, Role};
use crate::accounts::{AccountId, REPLY_PREFIX};
use crate::auth::exchange::Peer;
use crate::protocol::{Message, SHARED_BODY_MIN};
use crate::routing::crossing::{Audience, Provenance, Purpose, Setback};
use crate::routing::fanout::{Groups, Offer, gather_groups};
use crate::routing::{Origin, Recipients, Router, Table};

/// Which links a message may go to.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    /// Its cluster is empty if `origin` is a link's, which names it.
    pub provenance: Provenance<'a>,
    pub origin: Name,
    pub is_service_reply: bool,
    /// It goes to none.
    pub is_confined: bool,
}

/// What this shard has to do with a message.
#[derive(Clone, Copy)]
enum Task<'a> {
    /// It starts here, and is for all groups or for those listed.
    Lead { queues: &'a [u8], is_exported: bool },
    /// Another shard has decided.
    Follow { audience: Audience<'a>, cutoff: Instant },
}

impl Course<'_> {
    #[inline]
    pub fn admits(&self, class: Class) -> bool {
        !(class.is_shadow | self.is_confined) && self.passes_to(class)
    }

    #[inline]
    pub fn passes_to(&self, Class { source, .. }: Class) -> bool {
        source.takes(self.provenance.role, self.is_service_reply)
            && (!self.provenance.is_fed || source.is_fed())
    }
}

impl Router {
    /// Routes a message that came by one of this shard's links, which is its `origin`.
    #[inline]
    pub fn pass(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        passage: Passage,
        recipients: &mut impl Recipients,
    ) -> bool {
        let course = self.course_of(origin, message, Some(passage));
        let task = Task::Lead { queues: passage.queues, is_exported: false };
        self.spread(origin, account, message, course, task, recipients)
    }

    /// Routes a message that will then be [fed](Router::feed) to the account's importers, whose
    /// queue members therefore have their share.
    #[inline]
    pub fn export(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        passage: Option<Passage>,
        recipients: &mut impl Recipients,
    ) -> bool {
        if !self.far.is_linked && passage.is_none() {
            return self.publish_here(origin, account, message, false, recipients);
        }
        self.far.served_elsewhere.clear();
        let course = self.course_of(origin, message, passage);
        let queues = passage.map_or(Passage::EVERY_QUEUE, |passage| passage.queues);
        let task = Task::Lead { queues, is_exported: true };
        self.spread(origin, account, message, course, task, recipients)
    }

    /// Takes the message that was last [exported](Router::export) to an importer's clients and leaves.
    #[inline]
    pub fn feed(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        passage: Option<Passage>,
        recipients: &mut impl Recipients,
    ) -> bool {
        if !self.far.is_linked && passage.is_none() {
            return self.publish_here(origin, account, message, true, recipients);
        }
        let mut course = self.course_of(origin, message, passage);
        course.provenance.is_fed = true;
        let queues = passage.map_or(Passage::EVERY_QUEUE, |passage| passage.queues);
        let task = Task::Lead { queues, is_exported: false };
        self.spread(origin, account, message, course, task, recipients)
    }

    /// Whether some shard has had a link.
    pub fn is_linked(&self) -> bool {
        self.far.is_linked
    }

    /// Sends a message to one link, on any shard, whatever its interest.
    pub fn consign(&mut self, to: Peer, consignment: Consignment, far: &mut impl Far) {
        if to.shard == self.outbound.port.id() {
            return self.consign_here(to.socket, consignment, far);
        }
        let mut copy = None;
        let message = &shared(consignment.message, &mut copy);
        self.outbound.consign(to, Consignment { message, ..consignment });
    }

    #[inline(never)]
    pub(in crate::routing) fn publish_far(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        recipients: &mut impl Recipients,
    ) -> bool {
        let course = self.course_of(origin, message, None);
        let task = Task::Lead { queues: Passage::EVERY_QUEUE, is_exported: false };
        self.spread(origin, account, message, course, task, recipients)
    }

    #[inline(never)]
    pub(in crate::routing) fn deliver_far(
        &mut self,
        (publisher, account, message, audience): (Origin, AccountId, Message, Audience),
        cutoff: Instant,
        recipients: &mut impl Recipients,
    ) {
        let Audience { purpose, queues, provenance, .. } = audience;
        let (message, origin) = (&message, provenance.cluster);
        if let Purpose::Link(link) = purpose {
            let consignment = Consignment { account, message, origin, queues, publisher };
            return self.consign_here(link, consignment, recipients.far());
        }
        if let Purpose::Run(main) = purpose {
            return self.cue_run(main, publisher, account, recipients.far());
        }
        let is_confined = purpose == Purpose::PassedOn(Setback::Deserted);
        let course = Course { is_confined, ..self.course(provenance, message) };
        let task = Task::Follow { audience, cutoff };
        self.spread(publisher, account, message, course, task, recipients);
    }

    #[inline]
    fn course<'a>(&self, provenance: Provenance<'a>, message: &Message) -> Course<'a> {
        let origin = self.far.names.find(provenance.cluster).unwrap_or(Name::NONE);
        let is_service_reply = message.subject.starts_with(REPLY_PREFIX);
        Course { provenance, origin, is_service_reply, is_confined: false }
    }

    #[inline]
    fn course_of<'a>(
        &self,
        publisher: Origin,
        message: &Message,
        passage: Option<Passage<'a>>,
    ) -> Course<'a> {
        let role = passage.map(|passage| passage.role);
        let provenance = Provenance { role, ..Provenance::default() };
        if passage.is_some_and(|passage| passage.origin == Passage::ANYWHERE) {
            return self.course(provenance, message);
        }
        if matches!(role, Some(Role::Hub | Role::Spoke))
            && publisher.shard == self.outbound.port.id()
            && let Some(id) = self.far.roster.find(publisher.socket)
        {
            return Course {
                origin: self.far.roster[id].origin,
                ..self.course(provenance, message)
            };
        }
        let cluster = passage.map_or(&b""[..], |passage| passage.origin);
        self.course(Provenance { cluster, ..provenance }, message)
    }

    /// Returns whether anyone wanted it.
    fn spread(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        course: Course,
        task: Task,
        recipients: &mut impl Recipients,
    ) -> bool {
        let Some(Table { index, matches, .. }) = self.tables.get_mut(account.index()) else {
            return false;
        };
        let entries = index.matching(message.subject, matches);
        if entries.is_empty() {
            return false;
        }
        let mut copy = None;
        let message = &shared(message, &mut copy);
        let (here, far, outbound) = (self.outbound.port.id(), &mut self.far, &mut self.outbound);
        let (subscriptions, version, spent) =
            (&mut self.subscriptions, self.version, &mut self.spent);
        let mut offer = Offer { message, origin, subscriptions, version, spent, recipients };
        let (is_first, is_plain, cutoff) = match task {
            Task::Lead { .. } => (true, true, Instant::NEVER),
            Task::Follow { audience, cutoff } => (false, audience.purpose == Purpose::All, cutoff),
        };

        let (mut wanted, mut has_queues) = (false, false);
        for interest in entries.iter().map(|&entry| &index[entry]) {
            has_queues |= !interest.queues.is_empty();
            if !is_plain {
                continue;
            }
            wanted |= offer.make_to_all(&interest.plain.local, cutoff, &mut *self.stencil_room);
            for &(shard, count) in interest.plain.remote.iter().filter(|_| is_first) {
                outbound.address_plain(shard, count);
            }
            for band in interest.plain.far.bands().iter().filter(|it| course.admits(it.class)) {
                if band.class.shard == here {
                    let links = offer.recipients.far();
                    let accepts = |link| links.accepts(link, account, message, None);
                    address_band(band, course, &mut far.roster, &mut far.addressed, accepts);
                } else if is_first && let count @ 1.. = band.weight_beyond(course.origin) {
                    outbound.address_plain(band.class.shard, count as u32);
                }
            }
        }

        if has_queues {
            let mut groups = Groups::new();
            gather_groups(index, entries, &mut groups);
            let mut draw = Draw {
                offer: &mut offer,
                account,
                course,
                here,
                outbound: &mut *outbound,
                random: &mut self.random,
                roster: &mut far.roster,
                addressed: &mut far.addressed,
                ranks: &far.ranks,
                served: Vec::new(),
                is_denied: false,
            };
            match task {
                Task::Lead { queues, is_exported } => {
                    wanted |= draw.lead(&groups, queues, is_exported, &mut far.served_elsewhere);
                }
                Task::Follow { audience, .. } => {
                    if audience.purpose == Purpose::PassedOn(Setback::Denied) {
                        draw.avoid(entries.iter().map(|&entry| &index[entry].plain));
                    }
                    draw.follow(&groups, audience);
                }
            }
        }
        // A trace names the route's own connection.
        let may_divert = far.lanes.are_on() && is_first && outbound.leg.is_none();
        if may_divert && outbound.is_addressed() {
            let (linkage, random) = (&mut *far, &mut self.random);
            Detour { account, message, course, index, entries, linkage, random }
                .take(outbound, recipients.far());
        }
        if outbound.is_addressed() {
            let mut provenance = course.provenance;
            if provenance.cluster.is_empty() {
                provenance.cluster = far.names.text(course.origin);
            }
            outbound.send(origin, account, message, provenance);
            wanted = true;
        }
        if !far.addressed.is_empty() {
            wanted |= self.forward(origin, account, message, course, may_divert, recipients.far());
        }
        self.retire_spent(recipients);
        wanted
    }

    /// Sends `message` to the links that have been addressed. Returns whether it went to any.
    #[inline]
    fn forward(
        &mut self,
        publisher: Origin,
        account: AccountId,
        message: &Message,
        course: Course,
        may_divert: bool,
        far: &mut impl Far,
    ) -> bool {
        self.bring_up_to_date(far);
        let mut has_gone = false;
        while let Some(id) = self.far.addressed.pop() {
            let socket = self.prepare(id, account, may_divert, far);
            let link = &mut self.far.roster[id];
            let origin = match course.provenance.cluster {
                [] => self.far.names.text(course.origin),
                cluster => cluster,
            };
            let queues = link.queues.strip_suffix(b" ").unwrap_or_default();
            let consignment = Consignment { account, message, origin, queues, publisher };
            has_gone |= socket.is_some_and(|socket| far.forward(socket, consignment));
            link.is_addressed = false;
            link.queues.clear();
        }
        has_gone
    }

    /// Writes what must come before a message for a link. Returns the connection that it takes.
    #[inline]
    fn prepare(
        &mut self,
        id: LinkId,
        account: AccountId,
        may_divert: bool,
        far: &mut impl Far,
    ) -> Option<SocketId> {
        self.finish_telling(id, account, far);
        match &self.far.roster[id] {
            Link { part: PartState::None, socket, .. } => *socket,
            _ => self.clear_way(id, account, may_divert, far),
        }
    }

    fn consign_here(&mut self, link: SocketId, consignment: Consignment, far: &mut impl Far) {
        let Consignment { account, message, .. } = consignment;
        if let Some(id) = self.far.roster.find(link)
            && far.accepts(link, account, message, None)
        {
            self.bring_up_to_date(far);
            self.prepare(id, account, false, far);
            far.forward(link, consignment);
        }
    }
}

#[inline]
fn address_band(
    band: &Band,
    course: Course,
    roster: &mut Roster,
    addressed: &mut Vec<LinkId>,
    mut accepts: impl FnMut(SocketId) -> bool,
) {
    for taker in band.beyond(course.origin) {
        let link = &mut roster[taker.link];
        if !link.is_addressed && link.socket.is_some_and(&mut accepts) && link.address(None) {
            addressed.push(taker.link);
        }
    }
}

/// The same message, with a large body in a buffer that its recipients can keep.
#[inline]
fn shared<'a>(message: &Message<'a>, copy: &'a mut Option<Bytes>) -> Message<'a> {
    if message.body.len() < SHARED_BODY_MIN || message.owner.is_some() {
        return *message;
    }
    let copy = copy.insert(Bytes::copy_from_slice(message.body));
    Message { body: copy, owner: Some(copy), ..*message }
}
