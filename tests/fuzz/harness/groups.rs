//! A live Raft group of three over the real storage, and a peer that says anything to it.
//!
//! A digit after a step's letter names a replica. Steps: `b` a batch, `p` an entry for the leader
//! to propose, `s` the next part of a snapshot, `e` a cursor to export from, `q` a request for
//! messages, and `m` an answer to one. All get their checksums. `i` cuts a replica off or lets it
//! back, `n` wipes it, `h` hands it the lead, `a` assigns the group, and `w` waits.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use midge_raft::{
    Address, Entry, Export, GroupId, Host, Lane, Limits, Machine, Notice, Part, ReplicaId, Role,
    Saved, ServerId, Write,
};
use midge_storage::disk::Simulated;
use midge_storage::log::Health;
use midge_storage::{
    Append, Change, Durability, Nobody, Settings, Storage, StreamKey, StreamSeq, Time, recover_with,
};

use super::script::{Script, digit, script, step};
use super::server::{STORE, TUNING};

const GROUP: GroupId = GroupId(1);
const TICK: Duration = Duration::from_millis(100);
const ROUNDS_MAX: usize = 1500;

struct Site {
    nodes: Vec<Node>,
    disk: Simulated,
    now: Duration,
    rounds: usize,
    next_id: u64,
    /// Each batch so far, as a step that would send it again.
    batches: Vec<Vec<u8>>,
}

struct Node {
    host: Host,
    hands: Hands,
    /// The id that it opens with, once that is written.
    opening: Option<ReplicaId>,
    is_cut_off: bool,
}

struct Hands {
    storage: Storage,
    key: StreamKey,
    sent: Vec<(Address, Vec<u8>)>,
    forged_part: Option<Vec<u8>>,
    parts: Vec<Vec<u8>>,
    leads: bool,
    is_spoiled: bool,
}

pub fn sealed(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc_fast::crc32_iscsi(bytes).to_le_bytes()].concat()
}

pub fn run(script: Script) {
    let site = play(script);
    // Whatever was written can be read again.
    if script.variant % 2 == 1 {
        let disk = site.disk.kill();
        disk.run(recover_with(Rc::new(disk.clone()), Path::new(STORE), 0, TUNING, None)).unwrap();
    }
}

fn play(script: Script) -> Site {
    let mut site = Site::new(script.pick(&[Durability::Memory, Durability::File]));
    for (letter, mut bytes) in script.steps() {
        let number = digit(&mut bytes);
        let leader = site.nodes.iter().position(|node| node.hands.leads).unwrap_or_default();
        let leader = &mut site.nodes[leader].host;
        match letter {
            b'p' => _ = leader.propose(GROUP, bytes.to_vec().into()).and(leader.barrier(GROUP)),
            b'h' => _ = leader.hand_over(GROUP, Some(ServerId(number as u64 + 1))),
            b'a' => {
                let servers = (1..=3).map(ServerId).filter(|it| number >> (it.0 - 1) & 1 == 1);
                _ = leader.assign(GROUP, &Vec::from_iter(servers));
            }
            b'w' => site.wait(1 << (number % 7)),
            _ => site.nodes[number % 3].take(letter, bytes),
        }
        site.settle();
    }
    site.wait(3);
    site.nodes.iter_mut().for_each(Node::read_everything);
    site
}

/// Each scene, and each with one of its own batches or parts once more.
pub fn seeds() -> Vec<Vec<u8>> {
    let entries = Vec::from_iter(entries().iter().map(|entry| step(b'p', &[b"0", entry])));
    let (first, later) = (entries[..2].concat(), entries[2..].concat());
    let (mut seeds, mut sorts) = (Vec::new(), BTreeSet::new());
    let scenes = ["~~h1~~w2", "~~i0~~w6~~i0~~w3", "~~a3~~w2~~a7~~w3", "~~n2~~w4", "~~i2~~w5"];
    for (number, scene) in scenes.iter().enumerate() {
        let steps = [&first, scene.as_bytes(), &later].concat();
        seeds.push(script(number % 2, &steps));
        let site = play(Script::new(&script(0, &steps)).unwrap());
        // By the tag of its first frame, and its length.
        let batches =
            site.batches.iter().filter(|it| sorts.insert((it.get(55).copied(), it.len())));
        seeds.extend(batches.map(|batch| script(0, &[&first[..], batch].concat())));
    }
    let whole = entries.concat();
    let site = play(Script::new(&script(0, &[&whole, &b"~~n2~~w4"[..]].concat())).unwrap());
    for part in &site.nodes[2].hands.parts {
        let forged = step(b's', &[b"2", &part[..part.len() - 4]]);
        seeds.extend([0, 1].map(|it| script(it, &[&whole, &forged, &b"~~n2~~w4"[..]].concat())));
    }
    let run =
        [&[1, 1].map(u64::to_le_bytes).concat()[..], b"\x01\0\0\0\0\0\0\0\x01\0\0\0ab"].concat();
    let asks = [b"~~e0\x01\x02\x01\x01\0\0\0~~q1\0\x02\x01\x04".into(), step(b'm', &[b"1", &run])];
    seeds.push(script(1, &[whole, b"~~w5".into(), asks.concat()].concat()));
    seeds
}

/// As a leader would write them.
fn entries() -> Vec<Vec<u8>> {
    let mut site = Site::new(Durability::Memory);
    let Hands { storage, key, .. } = &mut site.nodes[0].hands;
    let limits = midge_storage::Limits {
        max_messages: Some(9),
        max_per_subject: Some(3),
        max_age: Some(Duration::from_secs(9)),
        duplicate_window: Duration::from_secs(2),
        ..Default::default()
    };
    let append = |seq, subject| {
        let (body, deadline) = (&[b'x'; 90], (seq % 2 == 0).then_some(Time(50)));
        let plain = Append::skip(StreamSeq(seq), Time(seq as i64));
        let id = &b"abcdefghijkl"[seq as usize..];
        Change::Append(Append { subject, body, id, deadline, is_unwanted: false, ..plain })
    };
    let changes = [
        vec![Change::Describe { description: b"{}", limits, first_seq: StreamSeq(1) }],
        vec![append(1, b"a.a"), append(2, b"a.b"), append(3, b"b"), append(4, b"a.a")],
        vec![append(5, b"c"), append(8, b"a.b"), append(9, b"b"), append(10, b"d")],
        vec![Change::Remove(vec![StreamSeq(2)..=StreamSeq(3)].into()), Change::Expire(Time(20))],
        vec![Change::Purge { filter: b"a.*", below: StreamSeq(9), keep: 1 }],
        vec![],
        vec![Change::Erase(StreamSeq(5))],
    ];
    let entry = |changes: &Vec<Change>| {
        changes.iter().for_each(|change| storage.propose(*key, change));
        if changes.is_empty() {
            let annex = storage.create_annex(*key, true);
            storage.replace_annex(annex, b"state");
            storage.extend_annex(annex, b"more");
        }
        storage.take_proposed(*key).into()
    };
    changes.iter().map(entry).collect()
}

impl Site {
    fn new(durability: Durability) -> Self {
        let disk = Simulated::new(0);
        let recovery = recover_with(Rc::new(disk.clone()), Path::new(STORE), 0, TUNING, None);
        let root = disk.run(recovery).unwrap().root;
        // Any replica that lags needs a snapshot, in several parts.
        let limits = Limits { retained_total: 0, part: 300, ..Limits::default() };
        let nodes = (1..=3).map(|number| {
            let settings = Settings { sync_interval: None, cache_bytes: 4096 };
            let mut storage = Storage::new(Rc::new(disk.clone()), root.clone(), settings, number);
            let key = storage.create_replica(durability, b"label", ReplicaId(number));
            let (sent, forged_part, parts, leads, is_spoiled) = Default::default();
            Node {
                host: Host::new(ServerId(number), 0, limits, number),
                hands: Hands { storage, key, sent, forged_part, parts, leads, is_spoiled },
                opening: Some(ReplicaId(number)),
                is_cut_off: false,
            }
        });
        let (nodes, batches) = (nodes.collect(), Vec::new());
        let mut site = Self { nodes, disk, now: Duration::ZERO, rounds: 0, next_id: 4, batches };
        site.settle();
        let founders = [1, 2, 3].map(|number| (ServerId(number), ReplicaId(number)));
        site.nodes.iter_mut().for_each(|node| node.host.found(GROUP, &founders).unwrap());
        site.wait(1);
        assert!(site.nodes[0].hands.leads);
        site
    }

    fn wait(&mut self, ticks: usize) {
        for _ in 0..ticks {
            self.now += TICK;
            self.settle();
        }
    }

    fn settle(&mut self) {
        let mut is_busy = true;
        while is_busy && self.rounds < ROUNDS_MAX {
            (is_busy, self.rounds) = (false, self.rounds + 1);
            for from in 0..self.nodes.len() {
                is_busy |= self.nodes[from].turn(self.now, &mut self.next_id);
                for (to, batch) in std::mem::take(&mut self.nodes[from].hands.sent) {
                    let to = (to.server.0.wrapping_sub(1) % 3) as usize;
                    if !self.nodes[from].is_cut_off && !self.nodes[to].is_cut_off {
                        _ = self.nodes[to].host.receive(&batch);
                        let unsealed = &batch[..batch.len() - 4];
                        self.batches.push(step(b'b', &[&[b'0' + to as u8], unsealed]));
                        is_busy = true;
                    }
                }
            }
            while self.disk.step() {
                is_busy = true;
            }
        }
    }
}

impl Node {
    fn take(&mut self, letter: u8, bytes: &[u8]) {
        let Hands { storage, key, forged_part, leads, is_spoiled, .. } = &mut self.hands;
        match letter {
            b'b' => _ = self.host.receive(&sealed(bytes)),
            b'i' => self.is_cut_off ^= true,
            b's' => *forged_part = Some(sealed(bytes)),
            _ if self.opening.is_some() => {}
            b'n' => *is_spoiled = true,
            b'e' if *leads => _ = storage.export(*key, &sealed(bytes), 300),
            b'q' => _ = storage.supply(*key, &sealed(bytes)),
            b'm' => _ = storage.mend(*key, &sealed(bytes)),
            _ => {}
        }
    }

    /// Returns whether it has more to do at once.
    fn turn(&mut self, now: Duration, next_id: &mut u64) -> bool {
        let Self { host, hands, opening, .. } = self;
        hands.storage.poll(now, &mut Nobody);
        while let Some((_, is_flushed)) = hands.storage.next_written() {
            match opening.take() {
                Some(id) => host.open(GROUP, Saved::blank(id)).unwrap(),
                None => host.written(GROUP, is_flushed),
            }
            host.hail(
                GROUP,
                (1..=3).map(ServerId).filter(|_| *next_id > 4 && !hands.leads).collect(),
            );
        }
        host.poll(now, hands);
        let is_sound = hands.storage.health(hands.key) == Some(Health::Sound);
        if opening.is_none() && (std::mem::take(&mut hands.is_spoiled) || !is_sound) {
            host.close(GROUP);
            hands.leads = false;
            hands.storage.reset(hands.key, b"label", *opening.insert(ReplicaId(*next_id)));
            *next_id += 1;
        }
        hands.storage.submit(now);
        [host.deadline(), hands.storage.deadline()].into_iter().flatten().any(|due| due <= now)
    }

    fn read_everything(&mut self) {
        let Hands { storage, key, .. } = &mut self.hands;
        let (first, last) = (storage.index(*key).first_seq(), storage.index(*key).last_seq());
        for seq in (first.0..=last.0).take(16).chain([last.0]) {
            storage.read(*key, StreamSeq(seq));
        }
        _ = (self.host.status(GROUP), storage.digest(*key), storage.next_expiry(*key));
    }
}

impl Machine for Hands {
    fn send(&mut self, to: Address, _: Lane, batch: &[u8]) {
        self.sent.push((to, batch.into()));
    }

    fn write(&mut self, _: GroupId, write: Write) {
        self.storage.write_log(self.key, write);
    }

    fn apply(&mut self, _: GroupId, entry: &Entry) {
        self.storage.apply_entry(self.key, entry, false);
    }

    fn notice(&mut self, _: GroupId, notice: Notice) {
        match notice {
            Notice::Role(role) => self.leads = role == Role::Leading,
            Notice::Lost | Notice::Astray => self.is_spoiled = true,
            _ => {}
        }
    }

    fn cursor(&mut self, _: GroupId) -> Option<Vec<u8>> {
        self.storage.cursor(self.key)
    }

    fn export(&mut self, _: GroupId, cursor: &[u8], bytes: usize) -> Export {
        self.storage.export(self.key, cursor, bytes)
    }

    /// A forged part is tried in place of each real one, until it fits.
    fn import(&mut self, _: GroupId, part: Part) -> bool {
        self.parts.push(part.data.to_vec());
        let mut import = |data| self.storage.import(self.key, Part { data, ..part.clone() });
        let is_forged = self.forged_part.take_if(|data| import(data.clone().into())).is_some();
        let has_started = is_forged || import(part.data.clone());
        self.is_spoiled |= !has_started && self.storage.is_astray(self.key);
        has_started
    }
}
