mod model;
mod rig;

use std::collections::BTreeMap;
use std::time::Duration;

use midge_shards::{ShardId, SocketId};

use super::*;
use crate::auth::exchange::Peer;
use crate::jetstream::Want;
use rig::{Key, Rig, accounts, profile};

const SERVER: Peer = Peer { shard: ShardId(0), socket: SocketId::NONE };

fn key(account: AccountId, pattern: &str, queue: &str) -> Key {
    (account, pattern.into(), queue.into(), String::new())
}

/// Joins a link that wants `a.x`.
fn member(rig: &mut Rig, shard: usize, role: Role, queue: &str, weight: u32) -> Peer {
    let link = rig.join(shard, profile(role, "", rig.exporter));
    rig.hear(link, &key(rig.exporter, "a.x", queue), weight);
    link
}

/// How many of `count` messages on `a.x` go to each.
fn shares<const N: usize>(
    rig: &mut Rig,
    count: usize,
    fed_as: Option<&str>,
    to: [Peer; N],
) -> [usize; N] {
    rig.settle();
    (0..count).for_each(|_| _ = rig.publish(SERVER, (rig.exporter, "a.x", fed_as), None));
    let copies = rig.settle();
    to.map(|peer| copies.iter().filter(|copy| copy.to == peer.socket).count())
}

#[track_caller]
fn assert_about<const N: usize>(shares: [usize; N], due: [usize; N]) {
    assert_eq!(shares.iter().sum::<usize>(), due.iter().sum::<usize>());
    assert!(shares.iter().zip(due).all(|(it, due)| it.abs_diff(due) <= due / 5), "{shares:?}");
}

#[test]
fn a_group_is_shared_by_weight_within_its_nearest_tier() {
    let mut rig = Rig::new(3, 1);
    let (client, id) = rig.subscribe(1, &key(rig.exporter, "a.*", "q"));
    let routes = [(0, 2), (1, 3)].map(|(shard, it)| member(&mut rig, shard, Role::Route, "q", it));
    let leaves = [(0, 1), (2, 3)].map(|(shard, it)| member(&mut rig, shard, Role::Hub, "q", it));
    let all = [client, routes[0], routes[1], leaves[0], leaves[1]];
    assert_about(shares(&mut rig, 2400, None, all), [400, 800, 1200, 0, 0]);

    rig.router(client).unsubscribe(id);
    rig.leave(routes[0]);
    rig.remote(routes[1]).refuses = true;
    assert_about(shares(&mut rig, 1600, None, all), [0, 0, 0, 400, 1200]);
}

#[test]
fn an_importer_has_its_share_of_a_group_that_spans_servers() {
    let mut rig = Rig::new(2, 1);
    rig.adopt(&accounts(true));
    let (client, _) = rig.subscribe(1, &key(rig.importer, "b.x", "q"));
    let route = member(&mut rig, 1, Role::Route, "q", 3);
    assert_about(shares(&mut rig, 1600, Some("b.x"), [client, route]), [400, 1200]);
}

#[test]
fn the_nearest_gateway_that_takes_a_message_serves_its_group() {
    let mut rig = Rig::new(3, 1);
    let gateways = [0, 1, 1, 2].map(|shard| member(&mut rig, shard, Role::Gateway, "q", 1));
    for (link, millis) in gateways.into_iter().zip([30, 40, 10, 20]) {
        rig.router(link).rank(link.socket, Duration::from_millis(millis));
    }
    assert_eq!(shares(&mut rig, 9, None, gateways), [0, 0, 9, 0]);
    rig.leave(gateways[2]);
    assert_eq!(shares(&mut rig, 9, None, gateways), [0, 0, 0, 9]);
    rig.remote(gateways[3]).refuses = true;
    assert_eq!(shares(&mut rig, 9, None, gateways), [9, 0, 0, 0]);
    gateways.into_iter().for_each(|link| rig.leave(link));
    rig.settle();
    rig.assert_empty();
}

#[test]
fn a_message_for_a_link_that_has_just_left_goes_to_a_link_on_its_shard_or_to_any_client() {
    for is_client in [false, true] {
        let mut rig = Rig::new(3, 1);
        let route = member(&mut rig, 1, Role::Route, "q", u32::MAX);
        let other = match is_client {
            true => rig.subscribe(2, &key(rig.exporter, "a.x", "q")).0,
            false => member(&mut rig, 1, Role::Hub, "q", 1),
        };
        rig.settle();
        assert!(rig.publish(SERVER, (rig.exporter, "a.x", None), None));
        rig.leave(route);
        assert_eq!(Vec::from_iter(rig.settle().iter().map(|copy| copy.to)), [other.socket]);
    }
}

/// The leaf may have a plain subscriber that it has yet to tell of.
#[test]
fn a_message_whose_member_has_just_left_crosses_no_link_a_second_time() {
    let mut rig = Rig::new(3, 1);
    let (client, id) = rig.subscribe(1, &key(rig.exporter, "a.x", "q"));
    let leaf = member(&mut rig, 2, Role::Hub, "q", 1);
    rig.hear(leaf, &key(rig.exporter, "a.x", "r"), 1);
    rig.settle();
    assert!(rig.publish(SERVER, (rig.exporter, "a.x", None), None));
    rig.router(client).unsubscribe(id);
    assert_eq!(Vec::from_iter(rig.settle().iter().map(|copy| copy.to)), [leaf.socket]);
}

#[test]
fn a_leaf_that_names_no_cluster_hears_nothing_of_its_own() {
    let mut rig = Rig::new(2, 1);
    let [first, second] =
        [0, 1].map(|shard| member(&mut rig, shard, Role::Hub, "q", 1 + shard as u32));
    rig.settle();
    assert!(rig.remote(first).told.values().eq(&[2]) && rig.remote(second).told.values().eq(&[1]));
    let passage = Passage { role: Role::Hub, origin: b"", queues: Passage::EVERY_QUEUE };
    rig.publish(first, (rig.exporter, "a.x", None), Some(passage));
    assert_eq!(Vec::from_iter(rig.settle().iter().map(|copy| copy.to)), [second.socket]);
}

#[test]
fn a_subscription_is_told_before_a_later_message_even_to_a_link_that_is_full() {
    let mut rig = Rig::new(3, 1);
    (0..9).for_each(|number| _ = rig.subscribe(1, &key(rig.exporter, &format!("{number}"), "")));
    let leaf = member(&mut rig, 2, Role::Hub, "", 1);
    rig.remote(leaf).is_full = true;
    rig.settle();
    assert_eq!(rig.remote(leaf).told.len(), 2);
    for inbox in ["first", "second"].map(|inbox| key(rig.exporter, inbox, "")) {
        let (client, _) = rig.subscribe(1, &inbox);
        rig.turn(client.shard, |_, _| {});
        rig.publish(SERVER, (rig.exporter, "a.x", None), None);
        rig.turn(leaf.shard, |_, _| {});
        assert!(rig.remote(leaf).told_by_then.contains_key(&inbox));
    }
}

#[test]
fn changes_within_a_turn_are_told_as_one() {
    let mut rig = Rig::new(1, 1);
    let route = rig.join(0, profile(Role::Route, "", rig.exporter));
    rig.settle();
    let group = key(rig.exporter, "jobs", "q");
    (0..50).for_each(|_| _ = rig.subscribe(0, &group));
    let (client, id) = rig.subscribe(0, &key(rig.exporter, "brief", ""));
    rig.router(client).unsubscribe(id);
    rig.settle();
    let remote = rig.remote(route);
    assert_eq!((remote.lines, &remote.told), (1, &BTreeMap::from([(group, 50)])));
}

#[test]
fn a_shard_with_a_link_is_woken_for_interest() {
    let mut rig = Rig::new(2, 1);
    rig.join(1, profile(Role::Route, "", rig.exporter));
    for subject in ["first", "second"] {
        rig.settle();
        rig.shards[0].0.outbound.port.wake(|_| {});
        assert!(rig.shards[1].0.outbound.port.fall_asleep());
        rig.subscribe(0, &key(rig.exporter, subject, ""));
        rig.turn(ShardId(0), |_, _| {});
        let mut woken = None;
        rig.shards[0].0.outbound.port.wake(|shard| woken = Some(shard));
        assert_eq!(woken, Some(ShardId(1)));
        rig.shards[1].0.outbound.port.get_up();
    }
}

#[test]
fn a_watch_follows_a_link_on_any_shard_but_an_import_only_a_leaf() {
    for (shard, role, is_fed) in
        [(0, Role::Hub, true), (1, Role::Hub, true), (1, Role::Route, false)]
    {
        let mut rig = Rig::new(2, 1);
        let account = rig.exporter;
        rig.router(SERVER).watch(account, b"a.x", 7);
        let link = member(&mut rig, shard, role, "", 1);
        for is_there in [true, false] {
            rig.settle();
            let router = rig.router(SERVER);
            assert_eq!(router.watchlist.alerted.pop_first(), Some(7));
            assert_eq!(router.has_interest(account, b"a.x", Want::Plain), is_there);
            assert_eq!(router.would_feed(account, b"a.x", Want::Plain), is_there && is_fed);
            rig.leave(link);
        }
    }
}

#[test]
fn entrances_are_told_to_leaves_alone_and_are_no_interest() {
    let mut rig = Rig::new(1, 1);
    let account = rig.exporter;
    let [leaf, route] = [Role::Spoke, Role::Route].map(|it| rig.join(0, profile(it, "", account)));
    for patterns in [["a", "b"], ["b", "c"]] {
        rig.router(leaf).set_entrances(account, patterns.map(str::as_bytes));
        rig.settle();
        assert!(rig.remote(leaf).told.keys().map(|key| &key.1).eq(patterns));
    }
    assert!(!rig.router(leaf).has_interest(account, b"b", Want::Any));
    assert_eq!((rig.remote(leaf).lines, rig.remote(route).lines), (4, 0));
    rig.leave(leaf);
    rig.settle();
    assert!(!rig.router(leaf).knows_interest());
}

#[test]
fn a_consignment_reaches_its_link_on_any_shard() {
    let mut rig = Rig::new(2, 1);
    let (account, body) = (rig.exporter, vec![0; 100_000]);
    let message = &Message { subject: b"a", body: &body, ..Message::default() };
    let consignment =
        Consignment { account, message, origin: b"X", queues: b"q r", publisher: SERVER };
    for shard in 0..2 {
        let link = rig.join(shard, profile(Role::Route, "", account));
        rig.turn(SERVER.shard, |router, ends| router.consign(link, consignment, ends));
        let queues = vec!["q".into(), "r".into()];
        assert_eq!(
            rig.settle(),
            [rig::Copy { to: link.socket, account, queues, origin: "X".into() }]
        );
    }
}

#[test]
fn a_crowd_of_leaves_is_told_only_what_it_needs_and_leaves_in_slices() {
    const LEAVES: usize = 200;
    for (is_isolated, lines) in [(false, 50), (true, 0)] {
        let mut rig = Rig::new(2, 1);
        let mut leaves = Vec::new();
        for number in 0..LEAVES {
            let profile = profile(Role::Hub, &format!("L{number}"), rig.exporter);
            let leaf = rig.join(number % 2, Profile { is_isolated, ..profile });
            let owner = if is_isolated { number } else { 0 };
            for subject in 0..50 {
                rig.hear(leaf, &key(rig.exporter, &format!("{owner}.{subject}"), ""), 1);
            }
            rig.turn(leaf.shard, |_, _| {});
            leaves.push(leaf);
        }
        rig.settle();
        assert!(leaves.iter().all(|&leaf| rig.remote(leaf).lines == lines));
        leaves.into_iter().for_each(|leaf| rig.leave(leaf));
        rig.turn(SERVER.shard, |_, _| {});
        assert!(!rig.router(SERVER).far.leaving.is_empty());
        rig.settle();
        rig.assert_empty();
    }
}
