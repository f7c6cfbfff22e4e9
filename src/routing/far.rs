//! Other servers, as routing sees them: what they want, what they are told, and where their
//! messages may go.

use midge_shards::SocketId;

use super::{Origin, Recipients, Router};
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::protocol::Message;
use crate::subject::Pattern;

/// What this server is on a link. It decides where the link's interest and messages go on to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The only groups to serve, with spaces between.
    pub queues: &'a [u8],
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
    /// For a link that accepts it. Returns whether it went.
    fn forward(&mut self, link: SocketId, consignment: Consignment) -> bool;
    /// Whether the link is to hear of the account's interest. It stays the same until it is retold.
    fn carries(&mut self, link: SocketId, account: AccountId) -> bool;
    fn advertise(&mut self, link: SocketId, advert: Advert);
    fn mark(&mut self, link: SocketId, telling: Telling);
    /// Whether more of the interest that there was can be told now. Changes do not ask.
    fn has_room(&mut self, link: SocketId) -> bool;
}

/// For a shard that has no links.
pub struct Unlinked;

impl Far for Unlinked {
    fn accepts(&mut self, _: SocketId, _: AccountId, _: &Message, _: Option<&[u8]>) -> bool {
        false
    }
    fn forward(&mut self, _: SocketId, _: Consignment) -> bool {
        false
    }
    fn carries(&mut self, _: SocketId, _: AccountId) -> bool {
        false
    }
    fn advertise(&mut self, _: SocketId, _: Advert) {}
    fn mark(&mut self, _: SocketId, _: Telling) {}
    fn has_room(&mut self, _: SocketId) -> bool {
        false
    }
}

impl Router {
    pub fn join(&mut self, _link: SocketId, _profile: Profile) {
        todo!()
    }

    /// What a link that has joined wants. Returns how many adverts it now has standing.
    pub fn hear(&mut self, _link: SocketId, _advert: Advert) -> usize {
        todo!()
    }

    /// Tells a link all interest again, from its first account.
    pub fn retell(&mut self, _link: SocketId) {
        todo!()
    }

    /// Withdraws those of a link's adverts that `keeps` turns down.
    pub fn sift(&mut self, _link: SocketId, _keeps: impl FnMut(Advert) -> bool) {
        todo!()
    }

    /// The adverts that a link has standing.
    pub fn heard(&self, _link: SocketId) -> impl Iterator<Item = Advert<'_>> {
        std::iter::empty()
    }

    /// A gateway link with a shorter round trip is preferred for a queue group.
    pub fn rank(&mut self, _link: SocketId, _round_trip: std::time::Duration) {
        todo!()
    }

    /// The link is asked and told nothing from now on. Its interest goes a slice at a time.
    pub fn leave(&mut self, _link: SocketId) {
        todo!()
    }

    /// Replaces the patterns that this shard's leaf links are told of though nobody subscribes to
    /// them: mappings' sources, imported services, the JetStream API. No other shard hears of them.
    pub fn set_entrances(&mut self, _account: AccountId, _patterns: &[String]) {
        todo!()
    }

    /// Does a turn's share of telling and withdrawing. Returns whether more can be done at once.
    ///
    /// Whatever happens between two calls, a link is told of a subscription before it is sent a
    /// message that was published after it.
    pub fn tend(&mut self, _far: &mut impl Far) -> bool {
        false
    }

    /// Routes a message that came by one of this shard's links, which is its `origin`.
    pub fn pass(
        &mut self,
        _origin: Origin,
        _account: AccountId,
        _message: &Message,
        _passage: Passage,
        _recipients: &mut impl Recipients,
    ) -> bool {
        todo!()
    }

    /// Sends a message to one link, on any shard, whatever its interest.
    pub fn consign(&mut self, _to: Peer, _consignment: Consignment, _far: &mut impl Far) {
        todo!()
    }
}
