//! What one shard tells another in a turn: changes of interest, messages, word about pace, and
//! what JetStream and links have to say.
//!
//! Fixed fields go in typed lists and the bytes they describe in arenas, so a reused batch takes
//! small messages without allocating.

use std::any::Any;
use std::time::Duration;

use bytes::Bytes;
use midge_shards::mesh::Cargo;
use midge_shards::{ShardId, SocketId};

use super::far::{Source, Tier};
use super::{Origin, Role};
use crate::accounts::AccountId;
use crate::jetstream::Memo;
use crate::protocol::Message;
use crate::subject::Pattern;
use crate::trace::Leg;

/// Room that each of a batch's lists may always keep.
const IDLE_CAPACITY: usize = 4096;
/// A message weighs once for each delivery, since a batch is delivered whole whatever that comes to.
/// Past this many they are surely to different sockets, whose writes must stay worth their cost.
const DELIVERIES_WEIGHED_MAX: usize = 128;
/// About what an INFO comes to, which is the most that mail usually holds.
const MAIL_WEIGHT: usize = 1024;

#[derive(Default)]
pub struct Crossing {
    changes: Vec<ChangeRecord>,
    names: Vec<u8>,
    ranks: Vec<Rank>,
    envelopes: Vec<Envelope>,
    bytes: Vec<u8>,
    large_bodies: Vec<Bytes>,
    /// For the messages that are each for one link.
    links: Vec<SocketId>,
    /// For the messages that are traced, each with its place among them all.
    legs: Vec<(usize, Leg)>,
    notices: Vec<Notice>,
    memos: Vec<Memo>,
    mail: Vec<Mail>,
    /// Its destination watches interest.
    pub(super) is_awaited: bool,
    weight: usize,
}

/// What one shard's links say to another's. Routing lies below them, and does not look inside.
pub type Mail = Box<dyn Any + Send>;

/// A gateway, and its round trip unless it has left.
type Rank = (Box<[u8]>, Option<Duration>);

/// How many subscriptions the sender now has on a pattern, in a queue or not, or how much its links
/// of one source and origin want it.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub account: AccountId,
    pub pattern: Pattern<'a>,
    pub queue: Option<&'a [u8]>,
    pub source: Source,
    pub origin: &'a [u8],
    pub count: u32,
}

/// Whom a message is for, on the shard that it goes to.
#[derive(Clone, Copy)]
pub struct Audience<'a> {
    pub purpose: Purpose,
    /// The queue groups to serve, as [`list_group`] writes them. For one link, as its peer is told.
    pub queues: &'a [u8],
    pub refusals: Refusals<'a>,
    pub provenance: Provenance<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose<Link = SocketId> {
    /// Plain subscribers, and the groups.
    All,
    Queues,
    /// A group that the shard first picked could not serve.
    PassedOn(Setback),
    Link(Link),
    /// It is no message: a run has begun on the lane that is its origin, beside this connection.
    Run(Link),
}

/// Why a shard could not serve a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setback {
    /// Its members have gone. The message takes no link now: that may have had it already, or the
    /// next, and may lead to a plain subscriber that we have yet to hear of.
    Deserted,
    /// Permissions keep it from a member. They will every time, so it may go on by a link.
    Denied,
}

/// How a message came to its account on this server, which limits the links that it goes on to.
#[derive(Clone, Copy, Default)]
pub struct Provenance<'a> {
    pub role: Option<Role>,
    /// The leaf cluster that it is from.
    pub cluster: &'a [u8],
    /// It is imported as a stream.
    pub is_fed: bool,
}

/// The shards whose members of a queue group would not take a message, two bytes for each.
#[derive(Clone, Copy, Default)]
pub struct Refusals<'a>(&'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A publisher on the destination is too fast. With the size of the message that showed it.
    Hold(SocketId, usize),
    Release(SocketId),
    /// Whether the sender is to be woken for changes of interest.
    Watching(ShardId, bool),
}

struct ChangeRecord {
    account: AccountId,
    pattern_len: u32,
    queue_len: u32,
    origin_len: u32,
    source: Source,
    count: u32,
}

struct Envelope {
    account: AccountId,
    origin: Origin,
    subject_len: u32,
    shown_len: u32,
    reply_len: u32,
    queues_len: u32,
    headers_len: u32,
    /// `None` for one of the large bodies.
    body_len: Option<u16>,
    refusals_len: u16,
    cluster_len: u16,
    purpose: Purpose<()>,
    role: Option<Role>,
    is_fed: bool,
}

impl<'a> Change<'a> {
    pub fn own(
        account: AccountId,
        pattern: Pattern<'a>,
        queue: Option<&'a [u8]>,
        count: u32,
    ) -> Self {
        Self { account, pattern, queue, source: Source::Own, origin: b"", count }
    }
}

#[inline]
pub fn list_group(list: &mut Vec<u8>, tier: Tier, name: &[u8]) {
    list.push(tier as u8);
    list.extend_from_slice(name);
    list.push(b' ');
}

#[inline]
pub fn listed_groups(list: &[u8]) -> impl Iterator<Item = (Tier, &[u8])> {
    let groups = list.split(|&byte| byte == b' ').filter_map(<[u8]>::split_first);
    groups.map(|(&tier, name)| (Tier::ALL[usize::from(tier)], name))
}

impl<'a> Audience<'a> {
    /// For passing the message on. One that was denied anywhere stays so.
    pub fn setback(self, is_denied_here: bool) -> Setback {
        let is_denied = is_denied_here || self.purpose == Purpose::PassedOn(Setback::Denied);
        if is_denied { Setback::Denied } else { Setback::Deserted }
    }

    #[inline]
    pub fn groups(self) -> impl Iterator<Item = (Tier, &'a [u8])> {
        listed_groups(self.queues)
    }
}

impl<Link> Purpose<Link> {
    #[inline]
    fn map<T>(self, convert: impl FnOnce(Link) -> T) -> Purpose<T> {
        match self {
            Self::All => Purpose::All,
            Self::Queues => Purpose::Queues,
            Self::PassedOn(setback) => Purpose::PassedOn(setback),
            Self::Link(link) => Purpose::Link(convert(link)),
            Self::Run(link) => Purpose::Run(convert(link)),
        }
    }
}

impl Refusals<'_> {
    #[inline]
    pub fn contains(self, shard: ShardId) -> bool {
        self.0.as_chunks().0.contains(&shard.0.to_le_bytes())
    }

    pub fn and(self, shard: ShardId, room: &mut Vec<u8>) -> Refusals<'_> {
        *room = [self.0, &shard.0.to_le_bytes()].concat();
        Refusals(room)
    }
}

impl Crossing {
    pub fn add_change(
        &mut self,
        Change { account, pattern, queue, source, origin, count }: Change,
    ) {
        let names = [pattern.as_bytes(), queue.unwrap_or_default(), origin];
        let [pattern_len, queue_len, origin_len] = names.map(|name| name.len() as u32);
        self.changes.push(ChangeRecord {
            account,
            pattern_len,
            queue_len,
            origin_len,
            source,
            count,
        });
        names.into_iter().for_each(|name| self.names.extend_from_slice(name));
        self.weight += size_of::<ChangeRecord>() + (pattern_len + queue_len + origin_len) as usize;
    }

    pub fn add_rank(&mut self, gateway: &[u8], round_trip: Option<Duration>) {
        self.ranks.push((gateway.into(), round_trip));
        self.weight += size_of::<Rank>() + gateway.len();
    }

    pub fn ranks(&self) -> &[Rank] {
        &self.ranks
    }

    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let mut names = &self.names[..];
        self.changes.iter().map(move |record| Change {
            account: record.account,
            pattern: Pattern::parse(take(&mut names, record.pattern_len)).expect("it was one"),
            queue: Some(take(&mut names, record.queue_len)).filter(|name| !name.is_empty()),
            source: record.source,
            origin: take(&mut names, record.origin_len),
            count: record.count,
        })
    }

    #[inline]
    pub fn add_message(
        &mut self,
        origin: Origin,
        account: AccountId,
        message: &Message,
        to: Audience,
        deliveries: usize,
    ) {
        let before = self.bytes.len();
        self.bytes.extend_from_slice(message.subject);
        let Provenance { role, cluster, is_fed } = to.provenance;
        let cluster = &cluster[..cluster.len().min(u16::MAX.into())];
        for field in [message.shown, message.reply, to.queues, to.refusals.0, cluster] {
            if !field.is_empty() {
                self.bytes.extend_from_slice(field);
            }
        }
        let size = size_of::<Envelope>() + self.bytes.len() - before + message.body.len();
        self.weight += size * deliveries.min(DELIVERIES_WEIGHED_MAX);
        let body_len = match message.shared_body() {
            Some(body) => {
                self.large_bodies.push(body);
                None
            }
            None => {
                self.bytes.extend_from_slice(message.body);
                Some(message.body.len().try_into().expect("routing shares large bodies"))
            }
        };
        self.envelopes.push(Envelope {
            account,
            origin,
            subject_len: message.subject.len() as u32,
            shown_len: message.shown.len() as u32,
            reply_len: message.reply.len() as u32,
            queues_len: to.queues.len() as u32,
            headers_len: message.headers_len as u32,
            body_len,
            refusals_len: to.refusals.0.len() as u16,
            cluster_len: cluster.len() as u16,
            purpose: to.purpose.map(|link| self.links.push(link)),
            role,
            is_fed,
        });
    }

    #[inline]
    pub fn messages(
        &self,
    ) -> impl ExactSizeIterator<Item = (Origin, AccountId, Message<'_>, Audience<'_>)> {
        let (mut bytes, mut large_bodies) = (&self.bytes[..], self.large_bodies.iter());
        let mut links = self.links.iter();
        self.envelopes.iter().map(move |envelope| {
            let subject = take(&mut bytes, envelope.subject_len);
            let shown = take(&mut bytes, envelope.shown_len);
            let reply = take(&mut bytes, envelope.reply_len);
            let queues = take(&mut bytes, envelope.queues_len);
            let refusals = Refusals(take(&mut bytes, envelope.refusals_len.into()));
            let cluster = take(&mut bytes, envelope.cluster_len.into());
            let (body, owner) = match envelope.body_len {
                Some(length) => (take(&mut bytes, length.into()), None),
                None => large_bodies.next().map(|body| (&body[..], Some(body))).expect("one each"),
            };
            let headers_len = envelope.headers_len as usize;
            let message = Message { subject, shown, reply, body, headers_len, owner };
            let purpose = envelope.purpose.map(|()| *links.next().expect("one each"));
            let provenance = Provenance { role: envelope.role, cluster, is_fed: envelope.is_fed };
            let audience = Audience { purpose, queues, refusals, provenance };
            (envelope.origin, envelope.account, message, audience)
        })
    }

    /// Marks the last message as traced.
    #[cold]
    pub fn add_leg(&mut self, leg: &Leg) {
        self.legs.push((self.envelopes.len() - 1, leg.clone()));
    }

    #[inline]
    pub fn has_legs(&self) -> bool {
        !self.legs.is_empty()
    }

    pub fn take_legs(&mut self) -> Vec<(usize, Leg)> {
        std::mem::take(&mut self.legs)
    }

    pub fn add_notice(&mut self, notice: Notice) {
        self.notices.push(notice);
        self.weight += size_of::<Notice>();
    }

    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    pub fn add_memo(&mut self, memo: Memo) {
        self.weight += size_of::<Memo>() + memo.weight();
        self.memos.push(memo);
    }

    pub fn take_memos(&mut self) -> impl Iterator<Item = Memo> {
        self.memos.drain(..)
    }

    pub fn add_mail(&mut self, mail: Mail) {
        self.weight += MAIL_WEIGHT;
        self.mail.push(mail);
    }

    pub fn take_mail(&mut self) -> impl Iterator<Item = Mail> {
        self.mail.drain(..)
    }
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], length: u32) -> &'a [u8] {
    bytes.split_off(..length as usize).expect("records describe their arena")
}

impl Cargo for Crossing {
    #[inline]
    fn weight(&self) -> usize {
        self.weight
    }

    /// A sleeping shard publishes nothing, so it can hear of interest when it wakes.
    fn is_urgent(&self) -> bool {
        self.is_awaited
            || !(self.envelopes.is_empty() && self.notices.is_empty() && self.memos.is_empty())
            || !self.mail.is_empty()
    }

    fn trim(&mut self, weight: usize) {
        fn keep<T>(list: &mut Vec<T>, bytes: usize) {
            list.shrink_to(bytes / size_of::<T>());
        }
        let bytes = weight.max(IDLE_CAPACITY);
        keep(&mut self.changes, bytes);
        keep(&mut self.names, bytes);
        keep(&mut self.envelopes, bytes);
        keep(&mut self.bytes, bytes);
        keep(&mut self.memos, bytes);
    }

    fn clear(&mut self) {
        self.changes.clear();
        self.names.clear();
        self.ranks.clear();
        self.links.clear();
        self.legs.clear();
        self.envelopes.clear();
        self.bytes.clear();
        self.large_bodies.clear();
        self.notices.clear();
        self.memos.clear();
        self.mail.clear();
        (self.is_awaited, self.weight) = (false, 0);
    }
}
