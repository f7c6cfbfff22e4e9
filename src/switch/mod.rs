//! Takes a message across account borders, all on its publisher's shard.
//!
//! An import makes no subscription. The message is routed once in each account that it reaches, so
//! it keeps the order and the guarantees of any other publish.

mod fed;
mod latency;
mod pending;
mod replies;
mod requests;
mod sampling;
mod secrets;
#[cfg(test)]
mod tests;
mod traces;

use std::collections::BTreeSet;
use std::mem::take;

use midge_shards::Instant;

use crate::accounts::{Account, AccountId, Accounts, Mapped, REPLY_PREFIX};
use crate::protocol::{ClientInfo, Message};
use crate::subject::{Search, bare, is_mapped};
use crate::trace::Trail;
use fed::Fed;
use pending::Pending;
use secrets::Secrets;

/// Starts the reply subjects that cross a border as they are. Only JetStream can set one, and
/// clients read a message's sequence from it.
const ACK_PREFIX: &[u8] = b"$JS.ACK.";
/// A buffer that a large request has grown past this is not kept.
const SPARE_BYTES_MAX: usize = 64 * 1024;

/// What the server's own services make of a request.
pub enum Served {
    No,
    Here,
    /// Another server takes it for this one, in this account, which is the system's.
    Elsewhere(AccountId),
    /// Every server answers it, in the system account and under this subject.
    Everywhere(AccountId, Box<str>),
}

/// The shard around a switch.
pub trait Fabric {
    /// Delivers within one account, on every shard. Returns whether anyone wanted it.
    fn route(&mut self, account: AccountId, message: &Message) -> bool;
    /// The same, in an account whose importers are fed next.
    fn export(&mut self, account: AccountId, message: &Message) -> bool {
        self.route(account, message)
    }
    /// The same, for an importer's clients and leaves alone.
    fn feed(&mut self, importer: AccountId, message: &Message, _allows_trace: bool) -> bool {
        self.route(importer, message)
    }
    /// Offers a request to the server's own services in the account. There is a `caller` if it came
    /// through an import.
    fn serve(
        &mut self,
        account: AccountId,
        request: &Message,
        caller: Option<&ClientInfo>,
    ) -> Served;
    /// Whether the account has no interest at all.
    fn is_silent(&self, account: AccountId) -> bool;
    fn has_interest(&mut self, account: AccountId, subject: &[u8]) -> bool;
    /// Has messages on `pattern` come back to this shard's [`Switch::reply`], in order, right after
    /// the routing that met them. The account need not be one that [`Accounts`] knows.
    fn listen(&mut self, account: AccountId, pattern: &[u8]);
    /// The publisher: `acc` and `rtt` alone, or everything.
    fn publisher(&self, detailed: bool) -> ClientInfo;
    /// Does `work` with the server itself as the publisher.
    fn as_server(&mut self, work: impl FnOnce(&mut Self));
    /// If the message is traced.
    fn trail(&mut self) -> Option<&mut Trail> {
        None
    }
    fn now(&self) -> Instant;
    fn wall_clock(&self) -> jiff::Timestamp;
}

pub struct Switch {
    /// Chooses among the destinations of a mapping.
    pub cluster: String,
    pending: Pending,
    secrets: Secrets,
    /// Starts this shard's reply subjects, and no other's.
    inbox: Vec<u8>,
    /// The accounts in which the inbox is listened to.
    listening: BTreeSet<AccountId>,
    random: fastrand::Rng,
    search: Search,
    fed: Fed,
    spare: Vec<Vec<u8>>,
}

impl Switch {
    /// Whoever knows the seed can guess reply subjects. Each shard needs one of its own.
    pub fn new(secret_seed: [u8; 32]) -> Self {
        let mut secrets = Secrets::new(secret_seed);
        Self {
            cluster: String::new(),
            pending: Pending::default(),
            inbox: [REPLY_PREFIX, &secrets::spell(secrets.draw()), b"."].concat(),
            listening: BTreeSet::new(),
            random: fastrand::Rng::with_seed(secrets.draw()),
            secrets,
            search: Search::default(),
            fed: Fed::default(),
            spare: Vec::new(),
        }
    }

    /// Applies the account's mappings to a subject that a client publishes to.
    ///
    /// This comes before [`Switch::publish`] and before the permission check: as in nats-server,
    /// permissions and a no-responders status go by the mapped subject.
    #[inline]
    pub fn map<'a>(
        &mut self,
        account: &Account,
        subject: &'a [u8],
        room: &'a mut Vec<u8>,
    ) -> Mapped<'a> {
        if account.mappings.is_empty() {
            return Mapped::To(subject);
        }
        account.mappings.apply(subject, &self.cluster, &mut self.search, &mut self.random, room)
    }

    /// Routes a message that [`Switch::map`] has seen, in its own account and in all that it leads
    /// to. Returns whether anyone wanted it.
    ///
    /// Plain routing will do instead if the account [is plain](Account::is_plain) and the subject
    /// does not start with [`REPLY_PREFIX`].
    #[inline]
    pub fn publish(
        &mut self,
        accounts: &Accounts,
        account: AccountId,
        message: &Message,
        fabric: &mut impl Fabric,
    ) -> bool {
        self.spread(accounts, account, message, fabric)
            | self.call(accounts, account, message, fabric)
    }

    /// The part of [`Switch::publish`] that calls services, the server's own and those imported.
    #[inline]
    pub fn call(
        &mut self,
        accounts: &Accounts,
        account: AccountId,
        message: &Message,
        fabric: &mut impl Fabric,
    ) -> bool {
        let Some(home) = accounts.get(account) else { return false };
        let mut wanted = self.serve(account, home, message, None, fabric);
        if !home.services.is_empty() {
            wanted |= self.call_services(accounts, home, message, fabric);
        }
        wanted
    }

    /// The part of [`Switch::publish`] that reaches subscriptions, and calls no service.
    #[inline]
    pub fn spread(
        &mut self,
        accounts: &Accounts,
        account: AccountId,
        message: &Message,
        fabric: &mut impl Fabric,
    ) -> bool {
        if replies::is_tracked(message.subject) {
            latency::introduce_responder(account, message.subject, fabric);
        }
        let home = accounts.get(account);
        home.is_some_and(|home| self.route_and_feed(home, account, message, fabric))
    }

    /// The accounts that import `subject` as a stream, each with its name for it.
    pub fn imported_as(&mut self, home: &Account, subject: &[u8]) -> Vec<(AccountId, Vec<u8>)> {
        let mut places = Vec::new();
        for feeds in &home.feeds {
            for feed in feeds.select(subject, &mut self.search) {
                let mut name = Vec::new();
                if feed.to_local.apply(subject, &mut self.random, &mut name) {
                    places.push((feed.importer, name));
                }
            }
        }
        places
    }

    pub fn calls_a_service(&mut self, home: &Account, subject: &[u8]) -> bool {
        home.services.select(subject, &mut self.search).next().is_some()
    }

    /// Routes a message in its own account, and in those that import it as a stream. It goes no
    /// further from there.
    #[inline]
    fn route_and_feed(
        &mut self,
        home: &Account,
        account: AccountId,
        message: &Message,
        fabric: &mut impl Fabric,
    ) -> bool {
        // A mapped answer is fed to importers where it arrives.
        if home.feeds.is_empty() || is_mapped(message.subject) {
            return fabric.route(account, message);
        }
        let mut wanted = fabric.export(account, message);
        let mut importer = None;
        for feeds in &home.feeds {
            for feed in feeds.select(message.subject, &mut self.search) {
                if fabric.is_silent(feed.importer) {
                    continue;
                }
                if importer.replace(feed.importer) != Some(feed.importer) {
                    self.fed.clear();
                }
                let rename =
                    |out: &mut _| feed.to_local.apply(message.subject, &mut self.random, out);
                match self.fed.add(rename) {
                    Some(subject) => {
                        let message = &Message { subject, ..*message };
                        wanted |= fabric.feed(feed.importer, message, feed.allows_trace);
                    }
                    None => charge_for_nothing(message, fabric),
                }
            }
        }
        wanted
    }

    /// Lends empty buffers, which may be asked for again inside.
    fn with_buffers<const N: usize, T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut [Vec<u8>; N]) -> T,
    ) -> T {
        let mut buffers = [(); N].map(|()| self.spare.pop().unwrap_or_default());
        let result = work(self, &mut buffers);
        for buffer in buffers.iter_mut().rev().filter(|buffer| buffer.capacity() <= SPARE_BYTES_MAX)
        {
            buffer.clear();
            self.spare.push(take(buffer));
        }
        result
    }
}

/// The message's reply, if that is an ack. A gateway's prefix leads back only in its own account.
fn ack_subject<'a>(message: &Message<'a>) -> Option<&'a [u8]> {
    Some(bare(message.reply)).filter(|reply| reply.starts_with(ACK_PREFIX))
}

/// A publisher's turn is measured in what it routes, so a step that leads nowhere routes too, to
/// nobody. Otherwise such steps could hold a shard for as long as they liked.
#[cold]
fn charge_for_nothing(message: &Message, fabric: &mut impl Fabric) {
    let body = message.subject;
    fabric.route(AccountId::SWITCHES, &Message { subject: b"nowhere", body, ..Message::default() });
}
