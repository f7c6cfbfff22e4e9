//! The routers of one server over their mesh, with made-up clients and links.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::mesh::{Sizing, mesh};
use midge_shards::{Instant, ShardId, SocketId};

use crate::accounts::spec::Kind;
use crate::accounts::testing::{account, export, import};
use crate::accounts::{AccountId, Accounts, Ledger};
use crate::auth::exchange::Peer;
use crate::protocol::link::Cue;
use crate::protocol::{Message, Stencil};
use crate::routing::*;
use crate::subject::Pattern;

/// An account, a pattern, a queue and an origin.
pub type Key = (AccountId, String, String, String);

pub struct Rig {
    pub shards: Vec<(Router, Ends)>,
    pub exporter: AccountId,
    pub importer: AccountId,
    now: Instant,
    generation: u32,
}

/// One shard's connections.
#[derive(Default)]
pub struct Ends {
    pub links: BTreeMap<SocketId, Remote>,
    copies: Vec<Copy>,
}

/// The far end of a link.
#[derive(Default)]
pub struct Remote {
    pub told: BTreeMap<Key, u32>,
    pub lines: usize,
    pub is_full: bool,
    pub is_retold: bool,
    pub refuses: bool,
    /// What it had been told when the last message came.
    pub told_by_then: BTreeMap<Key, u32>,
    begun: BTreeSet<AccountId>,
    pub ended: BTreeSet<AccountId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Copy {
    pub to: SocketId,
    pub account: AccountId,
    pub queues: Vec<String>,
    pub origin: String,
}

/// `I` has `E`'s `a.>` as `b.>`, if it imports.
pub fn accounts(imports: bool) -> Arc<Accounts> {
    let (mut ledger, import) = (Ledger::new(None), [import(Kind::Stream, "E", "a.>", "b.>")]);
    ledger.insert(account("E", &[export(Kind::Stream, ">")], &[]));
    ledger.insert(account("I", &[], &import[..imports.into()]));
    ledger.snapshot(0).0
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.into()).unwrap()
}

pub fn profile(role: Role, cluster: &str, account: AccountId) -> Profile {
    let account = matches!(role, Role::Hub | Role::Spoke).then_some(account);
    Profile { cluster: cluster.into(), account, ..Profile::trunk(role) }
}

pub fn advert((account, pattern, queue, origin): &Key, weight: u32) -> Advert<'_> {
    let pattern = Pattern::parse(pattern.as_bytes()).unwrap();
    let queue = Some(queue.as_bytes()).filter(|name| !name.is_empty());
    Advert { account: *account, pattern, queue, weight, origin: origin.as_bytes() }
}

impl Rig {
    pub fn new(count: usize, seed: u64) -> Self {
        let ports = mesh(count, Sizing { ring_capacity: 31, credit: 256 * 1024 });
        let routers =
            ports.into_iter().zip(seed << 8..).map(|(it, seed)| Router::new(it, true, seed));
        let accounts = accounts(false);
        let mut rig = Self {
            shards: routers.map(|router| (router, Ends::default())).collect(),
            exporter: accounts.find("E").unwrap(),
            importer: accounts.find("I").unwrap(),
            now: Instant::ZERO,
            generation: 0,
        };
        rig.adopt(&accounts);
        rig
    }

    pub fn adopt(&mut self, accounts: &Arc<Accounts>) {
        self.shards.iter_mut().for_each(|(router, _)| router.adopt_accounts(accounts.clone()));
    }

    /// One turn, with `parse` as its input. Returns whether the shard has more to do.
    pub fn turn(&mut self, shard: ShardId, parse: impl FnOnce(&mut Router, &mut Ends)) -> bool {
        let ((router, ends), mut batches) = (&mut self.shards[shard.index()], Vec::new());
        let port = &mut router.outbound.port;
        port.reclaim();
        port.peer_ids().for_each(|source| port.collect(source, self.now, &mut batches));
        batches.sort_by_key(|batch| batch.stamp);
        batches.iter().for_each(|batch| router.apply_changes(batch.source(), &batch.cargo));
        let has_read = !batches.is_empty();
        for batch in batches {
            batch.cargo.messages().for_each(|it| router.deliver(it, batch.cutoff, ends));
            for notice in batch.cargo.notices() {
                if let Notice::Watching(shard, is_watching) = *notice {
                    router.outbound.heed_watching(shard, is_watching);
                }
            }
            router.outbound.port.finish(batch);
        }
        parse(router, ends);
        let has_more = router.tend(ends) | router.outbound.port.has_cargo();
        self.now = self.now + Duration::from_nanos(1);
        router.stamp(|| self.now);
        let port = &mut router.outbound.port;
        port.peer_ids().for_each(|destination| port.push(destination));
        port.release();
        has_more || has_read
    }

    /// Runs until nothing moves, and returns the messages that have come out since the last call.
    pub fn settle(&mut self) -> Vec<Copy> {
        let shards = (0..self.shards.len() as u16).map(ShardId);
        while shards.clone().fold(false, |busy, shard| busy | self.turn(shard, |_, _| {})) {}
        self.shards.iter_mut().flat_map(|(_, ends)| take(&mut ends.copies)).collect()
    }

    /// In the lowest slot that no link has. Generations tell connections apart, across shards too.
    fn connect(&mut self, shard: usize) -> Peer {
        let slots = self.shards[shard].1.links.keys().map(|socket| socket.slot);
        let slot = slots.zip(0..).take_while(|(slot, place)| slot == place).count() as u32;
        self.generation += 1;
        Peer {
            shard: ShardId(shard as u16),
            socket: SocketId { slot, generation: self.generation },
        }
    }

    pub fn join(&mut self, shard: usize, profile: Profile) -> Peer {
        let (peer, (router, ends)) = (self.connect(shard), &mut self.shards[shard]);
        ends.links.insert(peer.socket, Remote::default());
        router.join(peer.socket, profile);
        peer
    }

    pub fn leave(&mut self, link: Peer) {
        let (router, ends) = &mut self.shards[link.shard.index()];
        router.leave(link.socket);
        ends.links.remove(&link.socket);
    }

    pub fn router(&mut self, peer: Peer) -> &mut Router {
        &mut self.shards[peer.shard.index()].0
    }

    pub fn remote(&mut self, link: Peer) -> &mut Remote {
        self.shards[link.shard.index()].1.links.get_mut(&link.socket).unwrap()
    }

    pub fn hear(&mut self, link: Peer, key: &Key, weight: u32) -> usize {
        self.router(link).hear(link.socket, advert(key, weight))
    }

    /// Each subscription has a client of its own.
    pub fn subscribe(&mut self, shard: usize, key: &Key) -> (Peer, SubscriptionId) {
        let (peer, Advert { account, pattern, queue, .. }) = (self.connect(shard), advert(key, 1));
        let (owner, queue) = (Owner::Client(peer.socket), queue.map(Box::from));
        let subscriber = Subscriber { owner, sid: Sid::new(), account, queue, is_filtered: false };
        (peer, self.router(peer).subscribe(subscriber, pattern))
    }

    /// As the switch would, with the importer's name for the subject if it is fed.
    pub fn publish(
        &mut self,
        from: Peer,
        (account, subject, fed_as): (AccountId, &str, Option<&str>),
        passage: Option<Passage>,
    ) -> bool {
        let (importer, mut wanted) = (self.importer, false);
        let message = Message { subject: subject.as_bytes(), ..Message::default() };
        self.turn(from.shard, |router, ends| {
            wanted = match (fed_as, passage) {
                (None, None) => router.publish(from, account, &message, ends),
                (None, Some(passage)) => router.pass(from, account, &message, passage, ends),
                (Some(subject), _) => {
                    let renamed = Message { subject: subject.as_bytes(), ..message };
                    router.export(from, account, &message, passage, ends)
                        | router.feed(from, importer, &renamed, passage, ends)
                }
            };
        });
        wanted
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        for (router, _) in &self.shards {
            assert!(!router.knows_interest() && router.far.names.is_empty());
            assert!(router.far.roster.is_empty() && router.far.ranks.is_empty());
            assert!(router.tables.iter().all(|it| it.audience.is_none() && it.takers == 0));
        }
    }
}

impl Recipients for Ends {
    fn deliver(&mut self, to: &Subscriber, _: &Message, _: Origin) -> bool {
        let Owner::Client(socket) = to.owner else { unreachable!("the rig has only clients") };
        let queues = to.queue.iter().map(|name| text(name)).collect();
        self.copies.push(Copy { to: socket, account: to.account, queues, origin: String::new() });
        true
    }

    fn deliver_to_all<'a>(
        &mut self,
        _: Crowd,
        _: impl Iterator<Item = Option<&'a Subscriber>>,
        _: &Message,
    ) -> bool {
        false
    }

    fn try_deliver(&mut self, _: &Subscriber, _: &Stencil) -> bool {
        false
    }

    fn spent(&mut self, _: &Subscriber) {}

    fn far(&mut self) -> &mut impl Far {
        self
    }
}

/// Each call panics for a link that has left.
impl Far for Ends {
    fn accepts(&mut self, link: SocketId, _: AccountId, _: &Message, _: Option<&[u8]>) -> bool {
        !self.links[&link].refuses
    }

    fn has_failed(&mut self, _: SocketId) -> bool {
        false
    }

    fn forward(&mut self, to: SocketId, consignment: Consignment) -> bool {
        let remote = self.links.get_mut(&to).unwrap();
        assert!(!remote.refuses);
        remote.told_by_then = remote.told.clone();
        let Consignment { account, origin, queues, .. } = consignment;
        let queues = text(queues).split_terminator(' ').map(String::from).collect();
        self.copies.push(Copy { to, account, queues, origin: text(origin) });
        true
    }

    fn carries(&mut self, link: SocketId, account: AccountId) -> bool {
        assert!(self.links.contains_key(&link));
        account != AccountId::GLOBAL
    }

    fn advertise(&mut self, link: SocketId, advert: Advert) {
        let remote = self.links.get_mut(&link).unwrap();
        let Advert { account, pattern, queue, weight, origin } = advert;
        let key = (account, text(pattern.as_bytes()), text(queue.unwrap_or(b"")), text(origin));
        assert!(remote.begun.contains(&account));
        let before = remote.told.remove(&key).unwrap_or(0);
        assert!(before != weight || remote.is_retold, "{key:?} was {weight} already");
        remote.told.extend((weight > 0).then_some((key, weight)));
        remote.lines += 1;
    }

    fn mark(&mut self, link: SocketId, telling: Telling) {
        let remote = self.links.get_mut(&link).unwrap();
        let is_first = match telling {
            Telling::Begins(account) => remote.begun.insert(account),
            Telling::Ends(account) => remote.ended.insert(account),
        };
        assert!(is_first || remote.is_retold);
    }

    fn cue(&mut self, _: SocketId, _: Cue<Peer>) {
        unreachable!("the rig has no lanes");
    }

    /// One that is full takes a line now and then, so that a first telling stops anywhere.
    fn has_room(&mut self, link: SocketId) -> bool {
        let remote = &self.links[&link];
        !remote.is_full || remote.lines % 3 != 2
    }
}
