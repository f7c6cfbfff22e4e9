//! Random histories, held against a plain list of who wants what.

use std::collections::{BTreeMap, BTreeSet};

use midge_shards::{ShardId, SocketId};

use super::rig::{Copy, Key, Rig, accounts, profile};
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::jetstream::Want;
use crate::routing::far::rules::{Ear, Source, Tier};
use crate::routing::{Passage, Profile, Role, SubscriptionId};
use crate::subject::overlap::{contains, intersection};

const PATTERNS: [&str; 7] = ["a.x", "a.*", "b.x", "b.>", "*.x", "$LDS.x", "_R_.>"];
const SUBJECTS: [&str; 4] = ["a.x", "a.y", "b.x", "_R_.x"];

struct Model {
    rig: Rig,
    random: fastrand::Rng,
    imports: bool,
    clients: Vec<(Peer, SubscriptionId, Key)>,
    links: Vec<(Peer, Profile, BTreeMap<Key, u32>)>,
}

/// One subscription or advert.
#[derive(Clone)]
struct Wish {
    by: Peer,
    source: Source,
    key: Key,
    weight: u32,
}

#[test]
fn links_know_what_they_should_and_get_one_copy() {
    for seed in 0..150 {
        eprintln!("seed {seed}");
        let (rig, random) = (Rig::new(1 + seed as usize % 4, seed), fastrand::Rng::with_seed(seed));
        let mut model = Model { rig, random, imports: false, clients: vec![], links: vec![] };
        for _ in 0..12 {
            (0..model.random.usize(..25)).for_each(|_| model.act());
            model.check_adverts();
            (0..6).for_each(|_| model.check_publish());
        }
        model.links.iter().for_each(|(link, ..)| model.rig.leave(*link));
        model.clients.iter().for_each(|&(peer, id, _)| model.rig.router(peer).unsubscribe(id));
        model.rig.settle();
        model.rig.assert_empty();
    }
}

impl Model {
    fn choose<T: Clone>(&mut self, items: &[T]) -> T {
        self.random.choice(items).unwrap().clone()
    }

    fn act(&mut self) {
        let shard = self.random.usize(..self.rig.shards.len());
        let account = self.choose(&[self.rig.exporter, self.rig.importer]);
        let (pattern, queue) = (self.choose(&PATTERNS), self.choose(&["", "", "q", "r"]));
        let (cluster, place) = (self.choose(&["", "X", "Y", "Z"]), self.random.usize(..));
        let mut key = (account, pattern.to_owned(), queue.to_owned(), String::new());
        let link = place.checked_rem(self.links.len());
        match (self.random.u8(..20), link) {
            (0..2, _) => {
                let (peer, id) = self.rig.subscribe(shard, &key);
                self.clients.push((peer, id, key));
            }
            (2..4, _) if !self.clients.is_empty() => {
                let (peer, id, _) = self.clients.swap_remove(place % self.clients.len());
                self.rig.router(peer).unsubscribe(id);
            }
            (4..6, _) => {
                let role =
                    self.choose(&[Role::Route, Role::Gateway, Role::Hub, Role::Hub, Role::Spoke]);
                let cluster = if cluster.is_empty() { "W" } else { cluster };
                let is_isolated = self.random.u8(..3) == 0;
                let profile = Profile { is_isolated, ..profile(role, cluster, account) };
                let link = self.rig.join(shard, profile.clone());
                self.rig.remote(link).is_full = self.random.bool();
                self.rig.remote(link).refuses = self.random.u8(..6) == 0;
                self.links.push((link, profile, BTreeMap::new()));
            }
            (6, Some(link)) => self.rig.leave(self.links.swap_remove(link).0),
            (7..14, Some(link)) => {
                let weight = self.random.u32(..4);
                let (peer, profile, wishes) = &mut self.links[link];
                key.0 = profile.account.unwrap_or(account);
                key.3 = if profile.role == Role::Route { cluster.into() } else { String::new() };
                wishes.insert(key.clone(), if queue.is_empty() { weight.min(1) } else { weight });
                wishes.retain(|_, weight| *weight > 0);
                assert_eq!(self.rig.hear(*peer, &key, weight), wishes.len());
            }
            (14, Some(link)) => {
                let (peer, _, wishes) = &mut self.links[link];
                wishes.retain(|key, _| key.1 != pattern);
                let router = self.rig.router(*peer);
                router.sift(peer.socket, |it| it.pattern.as_bytes() != pattern.as_bytes());
                let weights = router.heard(peer.socket).map(|advert| advert.weight);
                assert_eq!(weights.sum::<u32>(), wishes.values().sum::<u32>());
            }
            (15, Some(link)) if place % 3 == 0 => {
                let peer = self.links[link].0;
                self.rig.remote(peer).is_retold = true;
                self.rig.router(peer).retell(peer.socket);
            }
            (16, _) => {
                self.imports = place % 4 != 0;
                self.rig.adopt(&accounts(self.imports));
            }
            _ => _ = self.rig.turn(ShardId(shard as u16), |_, _| {}),
        }
    }

    fn wishes(&self) -> Vec<Wish> {
        let own = |(by, _, key): &(Peer, _, Key)| Wish {
            by: *by,
            source: Source::Own,
            key: key.clone(),
            weight: 1,
        };
        let mut all: Vec<_> = self.clients.iter().map(own).collect();
        for (by, profile, wishes) in &self.links {
            for (key, &weight) in wishes {
                let (source, mut key) = (Source::of(profile.role, !key.3.is_empty()), key.clone());
                if source.is_leaf() {
                    key.3.clone_from(&profile.cluster);
                }
                all.push(Wish { by: *by, source, key, weight });
            }
        }
        all
    }

    fn shadows(&self) -> impl Iterator<Item = Wish> {
        self.wishes().into_iter().filter_map(|mut wish| {
            let is_fed = self.imports && wish.key.0 == self.rig.importer && wish.source.is_fed();
            let common = intersection(wish.key.1.as_bytes(), b"b.>").filter(|_| is_fed)?;
            wish.key.0 = self.rig.exporter;
            wish.key.1 = format!("a{}", str::from_utf8(&common[1..]).unwrap());
            Some(wish)
        })
    }

    fn check_adverts(&mut self) {
        self.links.iter().for_each(|(link, ..)| self.rig.remote(*link).is_full = false);
        assert_eq!(self.rig.settle(), []);
        let wishes: Vec<_> = self.wishes().into_iter().chain(self.shadows()).collect();
        for (link, profile, _) in &self.links {
            let ear = Ear { role: profile.role, is_isolated: profile.is_isolated };
            let mut due = BTreeMap::new();
            for Wish { source, mut key, weight, .. } in wishes.iter().cloned() {
                let is_open =
                    profile.account.is_none_or(|it| it == key.0 && key.3 != profile.cluster);
                if is_open && source.is_told_to(ear, key.1.starts_with("$LDS.")) {
                    if profile.role != Role::Route {
                        key.3.clear();
                    }
                    let (is_plain, total) = (key.2.is_empty(), due.entry(key).or_insert(0));
                    *total = if is_plain { 1 } else { *total + weight };
                }
            }
            let remote = self.rig.remote(*link);
            assert_eq!(remote.told, due, "{profile:?}");
            assert_eq!(remote.ended.len(), if profile.account.is_some() { 1 } else { 2 });
        }
    }

    fn check_publish(&mut self) {
        let shard = ShardId(self.random.u16(..self.rig.shards.len() as u16));
        let mut account = self.choose(&[self.rig.exporter, self.rig.importer]);
        let (subject, listed) = (self.choose(&SUBJECTS), self.choose(&["", "q", "r q"]));
        let (mut from, mut role, mut origin) =
            (Peer { shard, socket: SocketId::NONE }, None, String::new());
        if let Some((link, profile, _)) =
            self.links.get(self.random.usize(..=self.links.len() * 3 / 2))
        {
            (from, role, account) = (*link, Some(profile.role), profile.account.unwrap_or(account));
            if profile.account.is_some() || profile.role == Role::Route && self.random.bool() {
                origin.clone_from(&profile.cluster);
            }
        }
        let passage =
            role.map(|role| Passage { role, origin: origin.as_bytes(), queues: listed.as_bytes() });
        let is_fed = self.imports && account == self.rig.exporter && subject.starts_with("a.");
        let fed_as = is_fed.then(|| subject.replace("a.", "b."));
        let reach = |account: AccountId, subject: &str, is_fed: bool| -> Vec<Wish> {
            let mut wishes = self.wishes();
            wishes.retain(|Wish { source, key, .. }| {
                key.0 == account
                    && contains(key.1.as_bytes(), subject.as_bytes())
                    && (*source == Source::Own || source.takes(role, subject.starts_with("_R_.")))
                    && (origin.is_empty() || key.3 != origin)
                    && (!is_fed || source.is_fed())
                    && (role.is_none() || listed.contains(&key.2))
            });
            wishes
        };
        let mut reached = reach(account, subject, false);
        let is_heard = !reached.is_empty();
        reached.extend(fed_as.iter().flat_map(|subject| reach(self.rig.importer, subject, true)));
        if role.is_none() {
            let router = self.rig.router(from);
            assert_eq!(router.has_interest(account, subject.as_bytes(), Want::Any), is_heard);
        }

        let wanted = self.rig.publish(from, (account, subject, fed_as.as_deref()), passage);
        let copies = self.rig.settle();
        let is_link = |socket| self.links.iter().any(|(link, ..)| link.socket == socket);
        assert!(copies.iter().all(|copy| !is_link(copy.to) || copy.origin == origin));
        let (all, ends) = (reached.len(), &self.rig.shards);
        let refuses =
            |by: Peer| ends[by.shard.index()].1.links.get(&by.socket).is_some_and(|it| it.refuses);
        reached.retain(|wish| !refuses(wish.by));
        let has_refusals = reached.len() < all;
        assert!(has_refusals || wanted != copies.is_empty());
        check_copies(&reached, &copies, has_refusals, is_fed.then_some(account));
    }
}

fn check_copies(
    reached: &[Wish],
    copies: &[Copy],
    has_refusals: bool,
    exporter: Option<AccountId>,
) {
    let plain = reached.iter().filter(|wish| wish.key.2.is_empty());
    let plain: BTreeSet<_> = plain.map(|wish| (wish.by.socket, wish.key.0)).collect();
    let count = |place| copies.iter().filter(|copy| (copy.to, copy.account) == place).count();
    assert!(plain.iter().all(|&place| count(place) == 1), "{copies:?}");
    for copy in copies {
        let place = (copy.to, copy.account);
        assert!(plain.contains(&place) || !copy.queues.is_empty(), "{copy:?} is not wanted");
        assert!(has_refusals || count(place) == 1, "{copies:?}");
    }
    for name in ["q", "r"] {
        let members: Vec<_> = reached.iter().filter(|wish| wish.key.2 == name).collect();
        let served: Vec<_> =
            copies.iter().filter(|it| it.queues.iter().any(|it| it == name)).collect();
        let picked = |copy: &Copy| {
            let mut own =
                members.iter().filter(|it| (it.by.socket, it.key.0) == (copy.to, copy.account));
            assert!(own.clone().next().is_some(), "{copy:?} is not for a member");
            own.by_ref().map(|wish| wish.source).min_by_key(|&source| tier(source)).unwrap()
        };
        let sources: Vec<_> = served.iter().map(|copy| (copy.account, picked(copy))).collect();
        match (&sources[..], exporter) {
            ([], _) => {
                // A link that has had a copy for its plain subscribers cannot stand in for another.
                let has_had_one = |it: &&Wish| plain.contains(&(it.by.socket, it.key.0));
                let is_excused =
                    has_refusals && (exporter.is_some() || members.iter().all(has_had_one));
                assert!(members.is_empty() || is_excused, "{name} was not served");
            }
            (&[(_, source)], None) if !has_refusals => {
                assert_eq!(members.iter().map(|it| tier(it.source)).min(), Some(tier(source)));
            }
            ([_], _) => {}
            // On this server each account's group is served, but a link speaks for both.
            ([first, second], Some(exporter)) if first.0 != second.0 => {
                assert!(sources.contains(&(exporter, Source::Own)), "{served:?}");
            }
            _ => panic!("{name} was served by {served:?}"),
        }
    }
}

fn tier(source: Source) -> Option<usize> {
    [Tier::Cluster, Tier::Leaves, Tier::Gateways].iter().position(|tier| tier.has(source))
}
