//! Other servers, as routing sees them: what they want, what they are told, and where their
//! messages may go.

mod hearing;
mod lanes;
mod names;
mod news;
mod queues;
mod roster;
mod rules;
mod shadows;
mod spread;
mod takers;
mod telling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use midge_shards::SocketId;

use super::Origin;
use crate::accounts::{AccountId, Accounts};
use crate::auth::exchange::Peer;
use crate::protocol::Message;
use crate::protocol::link::Cue;
use crate::subject::{EntryId, Pattern};
pub(super) use hearing::Place;
use lanes::Lanes;
pub use lanes::{Cause, Part};
use names::{Name, Names};
use news::Note;
use roster::{LinkId, Roster};
pub(super) use rules::{Source, Tier};
pub(super) use takers::Takers;
pub(super) use telling::Audience;

/// What this server is on a link. It decides where the link's interest and messages go on to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Route,
    Gateway,
    /// The peer is our leaf.
    Hub,
    /// We are the peer's leaf.
    Spoke,
}

/// A link that has finished its handshake.
#[derive(Clone, Debug)]
pub struct Profile {
    pub role: Role,
    /// On a leaf link, the peer's. Neither interest nor messages go back to where they came from.
    pub cluster: String,
    /// A leaf link's only one. Other links are asked by [`Far::carries`].
    pub account: Option<AccountId>,
    /// It is told of interest: all that there is, and then each change.
    pub is_told: bool,
    /// It is not told what other leaves want.
    pub is_isolated: bool,
    pub part: Part,
}

impl Profile {
    /// Of a route or a gateway, which has many accounts.
    pub fn trunk(role: Role) -> Self {
        let (cluster, part) = (String::new(), Part::None);
        Self { role, cluster, account: None, is_told: true, is_isolated: false, part }
    }

    /// Of either end of a leaf link, which has one account.
    pub fn leaf(role: Role, cluster: String, account: AccountId, is_isolated: bool) -> Self {
        Self { role, cluster, account: Some(account), is_told: true, is_isolated, part: Part::None }
    }
}

/// Interest, as a link hears of it or is to tell of it.
#[derive(Clone, Copy)]
pub struct Advert<'a> {
    pub account: AccountId,
    pub pattern: Pattern<'a>,
    pub queue: Option<&'a [u8]>,
    /// The total from now on. Zero withdraws it, and without a queue it is otherwise one.
    pub weight: u32,
    /// On a route, the cluster of the leaf that wants it. Otherwise empty.
    pub origin: &'a [u8],
}

/// How a message came to this server by a link.
#[derive(Clone, Copy, Debug)]
pub struct Passage<'a> {
    pub role: Role,
    /// The cluster of the leaf that it came from, directly or by a route. Otherwise empty.
    pub origin: &'a [u8],
    /// The only groups to serve, with spaces between, unless it is [`Passage::EVERY_QUEUE`].
    pub queues: &'a [u8],
}

impl Passage<'_> {
    /// No line from a peer can hold this.
    pub const EVERY_QUEUE: &'static [u8] = b"\n";
    /// The origin of a message that may go back to the cluster that it came from.
    pub const ANYWHERE: &'static [u8] = b"\n";
}

/// The one copy of a message for a link.
#[derive(Clone, Copy)]
pub struct Consignment<'a> {
    pub account: AccountId,
    pub message: &'a Message<'a>,
    /// As in its [`Passage`].
    pub origin: &'a [u8],
    /// The groups that the peer is to serve, with spaces between.
    pub queues: &'a [u8],
    pub publisher: Origin,
}

/// How far a link has been told of the interest that there was when it joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Telling {
    /// Comes before any advert in the account, also in one that is new.
    Begins(AccountId),
    Ends(AccountId),
}

/// This shard's links.
pub trait Far {
    /// Whether the link would take a message, for this group or for its plain subscribers.
    fn accepts(
        &mut self,
        link: SocketId,
        account: AccountId,
        message: &Message,
        queue: Option<&[u8]>,
    ) -> bool;
    /// Whether it has failed, and has yet to leave. It accepts nothing then.
    fn has_failed(&mut self, link: SocketId) -> bool;
    /// For a link that accepts it. Returns whether it went.
    fn forward(&mut self, link: SocketId, consignment: Consignment) -> bool;
    /// Whether the link is to hear of the account's interest. It stays the same until it is retold.
    fn carries(&mut self, link: SocketId, account: AccountId) -> bool;
    fn advertise(&mut self, link: SocketId, advert: Advert);
    fn mark(&mut self, link: SocketId, telling: Telling);
    /// Only for a link that has a [`Part`].
    fn cue(&mut self, link: SocketId, cue: Cue<Peer>);
    /// Whether more of the interest that there was can be told now. Changes do not ask.
    fn has_room(&mut self, link: SocketId) -> bool;
}

/// What a router keeps about links, beside their takers in its tables.
#[derive(Default)]
pub(super) struct Linkage {
    /// Some shard has had a link.
    is_linked: bool,
    names: Names,
    roster: Roster,
    pub lanes: Lanes,
    /// Links that have left, and whose interest has not.
    leaving: VecDeque<LinkId>,
    /// The round trips of all shards' gateways.
    ranks: BTreeMap<Name, Duration>,
    entrances: BTreeMap<AccountId, BTreeSet<EntryId>>,

    accounts: Arc<Accounts>,
    /// Every account that a policy has named, in the order that they came.
    known: Vec<AccountId>,
    told_count: usize,
    /// The links that are told of more than one account.
    trunks: BTreeSet<SocketId>,
    /// Those that have accounts to be offered.
    unseated: BTreeSet<SocketId>,
    /// Those with a first telling to go on with, in turn.
    untold: VecDeque<SocketId>,
    /// Accounts that may have lost their audience.
    deserted: Vec<AccountId>,
    notes: Vec<Note>,

    /// The links that the message being routed is for.
    addressed: Vec<LinkId>,
    /// The groups that the last export left to other servers, each followed by a space.
    served_elsewhere: Vec<u8>,
}

impl Linkage {
    /// Whether this shard must keep up with the others' interest, though it has nothing to do.
    pub fn is_telling(&self) -> bool {
        self.told_count > 0
    }
}
