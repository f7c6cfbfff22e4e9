//! Fetches from peers the messages that damage has taken from a replica's blocks.
//!
//! The storage says what it wants, and the members are asked one after another. Messages are given
//! up only by a leader, and only when every member has said that it lacks them: one that is away is
//! waited for until it returns or is removed.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_raft::{GroupId, ServerId};
use midge_shards::Instant;
use midge_storage::{Pace, Storage, StreamKey, Supply};
use serde::{Deserialize, Serialize};

use super::Groups;
use super::replica::Replica;
use super::table::Table;
use crate::jetstream::cluster::{self, base64};
use crate::jetstream::context::World;

/// For an answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// After a request that no peer could meet yet.
const RETRY: Duration = Duration::from_millis(250);
/// While a loss is committed, or a block is written.
const SOON: Duration = Duration::from_millis(20);
/// A shard's own requests that are under way. The other replicas wait their turn.
const ASKING_MAX: usize = 8;
/// Its peers' requests that wait for the disk. More are dropped.
const ASKED_MAX: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub struct Letter {
    group: GroupId,
    number: u64,
    /// That of the replica which asks.
    shard: u16,
    word: Word,
}

#[derive(Debug, Serialize, Deserialize)]
enum Word {
    Request(#[serde(with = "base64")] Vec<u8>),
    Copies(#[serde(with = "base64")] Vec<u8>),
    Lacking,
    Unsure,
}

#[derive(Default)]
pub(super) struct Repairs {
    is_scrubbing: bool,
    letters: Vec<(ServerId, Letter)>,
    /// Each with when its sender stops waiting.
    asked: Vec<(ServerId, Letter, Instant)>,
    searches: BTreeMap<StreamKey, Search>,
}

/// For one damaged replica.
struct Search {
    round: Option<Round>,
    /// When to stop waiting for an answer, or to begin the next round.
    due: Instant,
    /// It is asked first, since it helped the last time.
    helper: Option<ServerId>,
    /// Every peer lacked what the last round asked for.
    is_hopeless: bool,
}

/// One request, on its way from peer to peer.
struct Round {
    request: Vec<u8>,
    number: u64,
    /// The last has been asked.
    peers: Vec<ServerId>,
    lacking: Vec<ServerId>,
}

impl Letter {
    /// `None` for all, where only the receiver knows which has the replica.
    pub fn shard(&self) -> Option<u16> {
        (!matches!(self.word, Word::Request(_))).then_some(self.shard)
    }
}

impl Groups {
    pub fn take_repair_letter(&mut self, from: ServerId, letter: Letter) {
        self.repairs.letters.push((from, letter));
    }

    pub(super) fn repair(&mut self, storage: &mut Storage, world: &mut World) {
        let Self { repairs, table, random, .. } = self;
        if world.cluster.is_on() && !std::mem::replace(&mut repairs.is_scrubbing, true) {
            storage.start_scrub(world.now - Instant::ZERO, Pace::default());
        }
        for (from, letter) in std::mem::take(&mut repairs.letters) {
            repairs.read(from, letter, table, storage, world);
        }
        repairs.answer(table, storage, world);
        repairs.search(table, storage, world, random);
    }
}

impl Repairs {
    pub fn deadline(&self) -> Instant {
        let due = self.searches.values().map(|search| search.due);
        let now = (!self.letters.is_empty()).then_some(Instant::ZERO);
        due.chain(now).min().unwrap_or(Instant::NEVER)
    }

    /// It has messages that only an entry in its log can now give up.
    pub fn is_hopeless(&self, key: StreamKey) -> bool {
        self.searches.get(&key).is_some_and(|search| search.is_hopeless)
    }

    fn read(
        &mut self,
        from: ServerId,
        letter: Letter,
        table: &Table,
        storage: &mut Storage,
        world: &mut World,
    ) {
        let Some(key) = open_key(table, letter.group) else { return };
        if let Word::Request(_) = letter.word {
            if self.asked.len() < ASKED_MAX {
                self.asked.push((from, letter, world.now + PATIENCE));
            }
            return;
        }
        let Some(search) = self.searches.get_mut(&key) else { return };
        // Copies are welcome however late, or a slow link would never bring any.
        if matches!(&letter.word, Word::Copies(copies) if storage.mend(key, copies)) {
            *search = Search::new(world.now, Some(from));
        } else if let Some(round) = &mut search.round
            && round.number == letter.number
        {
            if let Word::Lacking = letter.word {
                round.lacking.push(from);
            }
            if round.peers.last() == Some(&from) {
                search.due = world.now;
            }
        }
    }

    fn answer(&mut self, table: &Table, storage: &mut Storage, world: &mut World) {
        self.asked.retain(|(from, letter, until)| {
            let (Some(key), Word::Request(request)) = (open_key(table, letter.group), &letter.word)
            else {
                return false;
            };
            let word = match storage.supply(key, request) {
                Supply::Pending => return world.now < *until,
                Supply::Copies(copies) => Word::Copies(copies),
                Supply::Lacking => Word::Lacking,
                Supply::Unsure => Word::Unsure,
            };
            world.post(*from, cluster::Letter::Repair(Letter { word, ..*letter }));
            false
        });
    }

    fn search(
        &mut self,
        table: &Table,
        storage: &mut Storage,
        world: &mut World,
        random: &mut fastrand::Rng,
    ) {
        let is_open = |key: &StreamKey| table.get(*key).is_some_and(Replica::is_open);
        let damaged: Vec<_> = storage.damaged().filter(is_open).collect();
        self.searches.retain(|key, _| damaged.binary_search(key).is_ok());
        let mut asking = self.searches.values().filter(|search| search.round.is_some()).count();
        for key in damaged {
            let new = Search::new(world.now, None);
            let (search, replica) = (self.searches.entry(key).or_insert(new), &table[key]);
            if world.now < search.due {
                continue;
            }
            if let Some(round) = &mut search.round {
                round.peers.pop();
            } else if asking < ASKING_MAX
                && let Some(request) = storage.wanted(key)
            {
                let mut peers: Vec<_> = peers(replica, world).collect();
                peers.retain(|peer| world.cluster.is_online(*peer));
                peers.sort_by_key(|peer| search.helper == Some(*peer));
                search.round =
                    Some(Round { request, number: random.u64(..), peers, lacking: vec![] });
                asking += 1;
            }
            search.due = world.now + search.go_on(key, replica, storage, world);
        }
    }
}

impl Search {
    fn new(due: Instant, helper: Option<ServerId>) -> Self {
        Self { round: None, due, helper, is_hopeless: false }
    }

    /// Asks the next peer, or ends the round. Returns how long to wait.
    fn go_on(
        &mut self,
        key: StreamKey,
        replica: &Replica,
        storage: &mut Storage,
        world: &mut World,
    ) -> Duration {
        let Some(round) = self.round.take() else { return SOON };
        if let Some(&peer) = round.peers.last() {
            let (group, shard) = (replica.label.group, world.cluster.shard().index() as u16);
            let (number, word) = (round.number, Word::Request(round.request.clone()));
            world.post(peer, cluster::Letter::Repair(Letter { group, number, shard, word }));
            self.round = Some(round);
            return PATIENCE;
        }
        self.is_hopeless = peers(replica, world).all(|it| round.lacking.contains(&it));
        if self.is_hopeless && replica.is_leading() {
            storage.give_up(key, &round.request);
            SOON
        } else {
            RETRY
        }
    }
}

fn open_key(table: &Table, group: GroupId) -> Option<StreamKey> {
    table.key(group).filter(|key| table[*key].is_open())
}

fn peers(replica: &Replica, world: &World) -> impl Iterator<Item = ServerId> {
    let me = world.cluster.me().id;
    replica.members.iter().map(|member| member.server).filter(move |server| *server != me)
}
