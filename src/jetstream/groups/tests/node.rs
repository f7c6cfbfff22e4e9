//! A server of one shard, whose streams are lists of numbers.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use midge_shards::Instant;
use midge_storage::disk::Simulated;
use midge_storage::{
    AnnexKey, Append, Change, Durability, Failure, Limits, Observer, Removal, Rollup, Settings,
    Storage, Stored, StreamKey, StreamSeq, Time, recover,
};

use crate::accounts::{Ledger, SYSTEM_NAME, spec::AccountSpec};
use crate::auth::exchange::Policy;
use crate::identity::Identity;
use crate::jetstream::Inbox;
use crate::jetstream::cluster::wire::Wire;
use crate::jetstream::cluster::{self, Cluster};
use crate::jetstream::context::World;
use crate::jetstream::groups::{GroupId, Groups, Kind, Label, Listener, News, Register, Seat};
use crate::jetstream::memo::DIRECTORY;
use crate::options::Options;
use crate::options::jetstream::settings::ServerLimits;

pub struct Node {
    pub groups: Groups,
    pub storage: Storage,
    pub wire: Wire,
    pub inbox: Inbox,
    /// The numbers that have been acknowledged here, and not yet collected.
    pub acks: Vec<(GroupId, u64)>,
    name: String,
    cluster: Cluster,
    policy: Policy,
    limits: ServerLimits,
    random: fastrand::Rng,
    /// A leader's proposals that are not settled, and its last sequence. Zero is a description.
    offices: BTreeMap<StreamKey, (VecDeque<u64>, StreamSeq)>,
}

struct Settlements<'a>(&'a mut Vec<StreamKey>);

impl Node {
    pub fn start(name: &str, all: &[String], disk: &Simulated, seed: u64) -> Self {
        let routes = Vec::from_iter(all.iter().map(|name| format!("nats://{name}:1"))).join(",");
        let args = ["-js", "-n", name, "--cluster", "nats://h:1", "--cluster_name", "C"];
        let options = Options::from_args(args.into_iter().chain(["--routes", &routes])).unwrap();
        let mut ledger = Ledger::new(Some(SYSTEM_NAME));
        ledger.insert(AccountSpec { name: SYSTEM_NAME.into(), ..AccountSpec::default() });
        let policy = Policy { accounts: ledger.snapshot(0).0, ..Policy::open(options.into()) };
        let (id, (host, port, addresses), sequence) =
            (seed.to_string(), Default::default(), Arc::default());
        let identity = Identity { id, name: name.into(), host, port, addresses, sequence };
        let mut wire = Wire::default();
        let mut cluster = Cluster::new(&policy, &identity, DIRECTORY);
        cluster.adopt_policy(&policy, &mut wire);

        let found = disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), seed)).unwrap();
        let settings = Settings { sync_interval: None, cache_bytes: 1 << 20 };
        let mut storage = Storage::new(Rc::new(disk.clone()), found.root, settings, seed);
        let keys = Vec::from_iter(found.streams.into_iter().map(|image| storage.adopt(image)));
        let label = |key: &StreamKey| storage.label(*key).and_then(Label::decode);
        let metadata =
            keys.iter().find(|key| label(key).is_some_and(|it| it.kind == Kind::Metadata));
        let mut groups = Groups::new(&cluster, Register::new(keys.iter().filter_map(label)), !seed);
        groups.open_metadata(metadata.copied(), &mut storage);
        groups.assign(groups.metadata().unwrap(), &Seat::of_metadata(all.into(), Vec::new()));
        keys.into_iter().for_each(|key| groups.resume(key, &mut storage));
        let (inbox, acks, limits, offices) = Default::default();
        let (name, random) = (name.into(), fastrand::Rng::with_seed(seed ^ 1));
        Self { groups, storage, wire, inbox, acks, name, cluster, policy, limits, random, offices }
    }

    pub fn with<T>(
        &mut self,
        now: Instant,
        act: impl FnOnce(&mut Groups, &mut Storage, &mut World) -> T,
    ) -> T {
        let Self { groups, storage, wire: host, cluster, policy, limits, random, .. } = self;
        let time = Time(1).after(now - Instant::ZERO);
        act(
            groups,
            storage,
            &mut World { host, cluster, policy, limits, domain: "", now, time, random },
        )
    }

    /// As a directory would, on hearing of the assignment.
    pub fn learn(&mut self, label: Label, durability: Durability, seat: &Seat) {
        match self.groups.key(label.group) {
            Some(key) => self.groups.assign(key, seat),
            None if seat.servers.contains(&self.name) => {
                self.groups.join(label, durability, seat, &mut self.storage);
            }
            None => {}
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        let storage = self.storage.deadline().map_or(Instant::NEVER, |due| Instant::ZERO + due);
        let deadline = storage.min(self.groups.deadline()).min(self.cluster.deadline());
        deadline <= now || !self.inbox.is_empty()
    }

    pub fn turn(&mut self, now: Instant) {
        self.cluster.receive(&mut self.inbox, now, &mut self.wire);
        while let Some((from, letter)) = self.cluster.next_letter() {
            match letter {
                cluster::Letter::Groups(letter) => self.groups.take_letter(from, letter),
                cluster::Letter::Repair(letter) => self.groups.take_repair_letter(from, letter),
                _ => {}
            }
        }
        self.apply(now);
        self.with(now, |groups, storage, world| groups.receive(storage, world));
        self.hear_news();
        self.apply(now);
        self.with(now, |groups, storage, world| groups.promote(storage, world));
        self.hear_news();
        self.with(now, |groups, storage, world| groups.flush(storage, world));
        self.hear_news();
        self.storage.submit(now - Instant::ZERO);
    }

    /// Does nothing unless it leads. The number is the message's subject.
    pub fn publish(&mut self, group: GroupId, number: u64) {
        let Some(key) = self.groups.key(group).filter(|&key| self.groups.admits(key)) else {
            return;
        };
        let (proposed, last) = self.offices.get_mut(&key).expect("it leads");
        *last = last.next();
        proposed.push_back(number);
        let subject = number.to_string();
        let append = Append {
            seq: *last,
            time: Time(number as i64),
            subject: subject.as_bytes(),
            body: b"body",
            headers_len: 0,
            id: b"",
            rollup: Rollup::None,
            deadline: None,
            is_unwanted: false,
        };
        self.storage.propose(key, &Change::Append(append));
    }

    pub fn numbers(&self, group: GroupId) -> Option<Vec<u64>> {
        let index = self.storage.index(self.groups.key(group)?);
        let subjects = (1..=index.last_seq().0).filter_map(|seq| index.subject(StreamSeq(seq)));
        Some(subjects.map(|subject| str::from_utf8(subject).unwrap().parse().unwrap()).collect())
    }

    fn apply(&mut self, now: Instant) {
        let mut settled = Vec::new();
        let owners = Settlements(&mut settled);
        self.storage.poll(now - Instant::ZERO, &mut Listener { groups: &mut self.groups, owners });
        for key in settled {
            let number = self.offices.get_mut(&key).and_then(|office| office.0.pop_front());
            let number =
                Some(number.expect("only a leader's own are settled")).filter(|&it| it > 0);
            self.acks.extend(self.groups.label(key).map(|label| label.group).zip(number));
        }
    }

    fn hear_news(&mut self) {
        while let Some((key, news)) = self.groups.next_news() {
            let News::Role(_) = news else { continue };
            self.offices.remove(&key);
            if news == News::Role(super::Role::Leading) {
                let last = self.storage.index(key).last_seq();
                let (proposed, _) = self.offices.entry(key).or_insert((VecDeque::new(), last));
                if !self.storage.is_described(key) {
                    let (limits, first_seq) = (Limits::default(), StreamSeq(1));
                    let describe = Change::Describe { description: b"S", limits, first_seq };
                    self.storage.propose(key, &describe);
                    proposed.push_back(0);
                }
            }
        }
    }
}

impl Observer for Settlements<'_> {
    fn settled(&mut self, key: StreamKey, outcome: Result<u64, Failure>) {
        outcome.expect("a replica's proposals do not fail");
        self.0.push(key);
    }

    fn stored(&mut self, _: StreamKey, _: &Stored, _: StreamSeq) {}
    fn removed(&mut self, _: StreamKey, _: Removal) {}
    fn annex_settled(&mut self, _: StreamKey, _: AnnexKey, _: Result<(), Failure>) {}
    fn readable(&mut self, _: StreamKey) {}
}
