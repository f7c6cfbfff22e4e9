//! Stores that earlier releases wrote, which every later one must open whole.
//!
//! Those in `tests/stores` are never changed. Each is a standalone server's, or has one for each
//! server of a cluster. A release that changes the format adds one of the kind that it changes:
//! `MIDGE_KEEP_STORE=tests/stores/N cargo test --test blackbox formats::so_does`, `so_do_` or `and_`.
//! Its `.reserve` files are only zeroes, and are left out.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Api, ENABLED};
use crate::support::cluster::Cluster;
use crate::support::{Kind, Launch, Server, assert_fields, numbered};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores");
const CENTURY: u64 = 100 * 365 * 86_400 * 1_000_000_000;
/// Enough for a block.
const LOGGED: usize = 200;
const SERVERS: usize = 3;
const ENCRYPTED: &str = "jetstream { store_dir: store, key: pinned }\n";

#[test]
fn every_earlier_store_opens_whole() {
    for store in stores(true) {
        for shards in [1, 3] {
            let has_key = fs::read(store.join("jetstream/midge.store")).unwrap()[12..16] != [0; 4];
            let config = if has_key { ENCRYPTED } else { ENABLED };
            let launch = Launch::of(Kind::Midge(shards)).config(config);
            copy(&store, &launch.path("store"));
            check_standalone(&launch.start());
        }
    }
}

#[test]
fn so_does_one_written_now() {
    write_standalone(ENABLED, "none", 1);
}

#[test]
fn and_one_that_is_compressed_and_encrypted() {
    write_standalone(ENCRYPTED, "s2", 3);
}

fn write_standalone(config: &str, compression: &str, expected: u8) {
    // A clean stop leaves blocks and checkpoints, and then a kill leaves journals.
    let server = Launch::of(Kind::Midge(2)).config(config).start();
    fill_first(&mut Api::of(&server), 1, compression);
    let server = server.end(libc::SIGTERM, Kind::Midge(2)).config(config).start();
    fill_second(&mut Api::of(&server));
    let launch = server.end(libc::SIGKILL, Kind::Midge(1)).config(config);
    assert_eq!(format(&launch.path("store/jetstream")), expected);
    if let Some(place) = std::env::var_os("MIDGE_KEEP_STORE") {
        copy(&launch.path("store"), Path::new(&place));
    }
    check_standalone(&launch.start());
}

#[test]
fn the_stores_of_every_earlier_cluster_open_whole() {
    for stores in stores(false) {
        let cluster = Cluster::stopped(&[3, 1, 2].map(Kind::Midge), |_| String::new());
        (0..SERVERS).for_each(|at| copy(&stores.join(format!("s{at}")), &cluster.store(at)));
        check_cluster(cluster);
    }
}

#[test]
fn so_do_those_of_one_that_runs_now() {
    let mut cluster = Cluster::of(&[1, 2, 1].map(Kind::Midge), |_| String::new());
    fill_first(&mut Api::of(&cluster[0]), SERVERS, "none");
    (0..SERVERS).for_each(|at| cluster.stop(at));
    // One is given snapshots, which its journal then holds.
    fs::remove_dir_all(cluster.store(2)).unwrap();
    (0..SERVERS).for_each(|at| cluster.restart(at));
    cluster.expect_healthy();
    fill_second(&mut Api::of(&cluster[0]));
    (0..SERVERS).for_each(|at| cluster.kill(at));
    for at in 0..SERVERS {
        assert_eq!(format(&cluster.store(at)), 2);
        if let Some(place) = std::env::var_os("MIDGE_KEEP_STORE") {
            copy(&cluster.store(at), &Path::new(&place).join(format!("s{at}")));
        }
    }
    check_cluster(cluster);
}

fn stores(are_standalone: bool) -> Vec<PathBuf> {
    let all = Path::new(STORES).read_dir().unwrap().map(|store| store.unwrap().path());
    let stores: Vec<_> = all.filter(|it| it.join("jetstream").exists() == are_standalone).collect();
    assert!(!stores.is_empty());
    stores
}

fn format(store: &Path) -> u8 {
    fs::read(store.join("midge.store")).unwrap()[8]
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    assert!(Command::new("cp").arg("-rT").args([from, to]).status().unwrap().success());
}

pub fn fill_first(api: &mut Api, replicas: usize, compression: &str) {
    api.add_stream(json!({
        "name": "LOG", "subjects": ["log.*"], "first_seq": 1000, "num_replicas": replicas,
        "compression": compression,
    }));
    for number in 0..LOGGED {
        api.publish(&format!("log.{}", number % 3), &[], numbered(number, 1000));
    }
    api.ok("STREAM.MSG.DELETE.LOG", json!({ "seq": 1010 }));
    api.add_stream(json!({
        "name": "KEYS", "subjects": ["key.*"], "max_msgs_per_subject": 1, "allow_msg_ttl": true,
        "metadata": { "owner": "tests" }, "num_replicas": replicas,
    }));
    api.publish("key.a", &[], "old");
    api.publish("key.b", &["Colour: red", "Nats-TTL: 876000h"], "kept");
    api.add_stream(json!({
        "name": "JOBS", "subjects": ["jobs"], "retention": "workqueue", "duplicate_window": CENTURY,
        "num_replicas": replicas,
    }));
    let config = json!({ "durable_name": "worker", "ack_policy": "explicit", "ack_wait": CENTURY });
    api.ok("CONSUMER.CREATE.JOBS.worker", json!({ "stream_name": "JOBS", "config": config }));
    work(api, "first");
    api.add_stream(json!({ "name": "GONE", "num_replicas": replicas }));
}

pub fn fill_second(api: &mut Api) {
    api.publish("log.0", &[], numbered(LOGGED, 40_000));
    api.ok("STREAM.PURGE.LOG", json!({ "seq": 1005 }));
    api.publish("key.a", &[], "new");
    work(api, "second");
    api.ok("STREAM.DELETE.GONE", Value::Null);
}

/// Adds two jobs, takes both, and finishes the later one.
fn work(api: &mut Api, id: &str) {
    api.publish("jobs", &[], "pending");
    api.publish("jobs", &[&format!("Nats-Msg-Id: {id}")], "done");
    api.send("$JS.API.CONSUMER.MSG.NEXT.JOBS.worker", &[], "2").answer();
    let ack = api.answer().reply.unwrap();
    api.send(&ack, &[], "+ACK").answer();
}

fn check_standalone(server: &Server) {
    check(server);
    assert!(!server.log().contains("[ERR]"), "{}", server.log());
}

fn check_cluster(mut cluster: Cluster) {
    (0..SERVERS).for_each(|at| cluster.restart(at));
    cluster.expect_healthy();
    check(&cluster[0]);
    // Peers would make up for a store that was misread.
    for log in cluster.running().map(Server::log) {
        assert!(!log.to_lowercase().contains("damage"), "{log}");
    }
}

pub fn check(server: &Server) {
    let mut api = Api::of(server);
    assert_eq!(api.ok("STREAM.NAMES", Value::Null)["streams"], json!(["JOBS", "KEYS", "LOG"]));

    let state = json!({ "messages": 195, "first_seq": 1005, "last_seq": 1200, "lost": null });
    assert_fields(&api.state("LOG"), state);
    let reader = json!({ "stream_name": "LOG", "config": { "name": "reader" } });
    api.ok("CONSUMER.CREATE.LOG.reader", reader);
    api.send("$JS.API.CONSUMER.MSG.NEXT.LOG.reader", &[], "195");
    for number in (5..=LOGGED).filter(|&number| number != 10) {
        let size = if number < LOGGED { 1000 } else { 40_000 };
        assert!(api.answer().payload == numbered(number, size), "message {number}");
    }

    let keys = api.ok("STREAM.INFO.KEYS", Value::Null);
    assert_eq!(keys["config"]["metadata"]["owner"], "tests");
    assert_fields(&keys["state"], json!({ "messages": 2, "first_seq": 2, "last_seq": 3 }));
    let mut last = |key| api.ok("STREAM.MSG.GET.KEYS", json!({ "last_by_subj": key }));
    assert_fields(&last("key.a")["message"], json!({ "seq": 3, "data": "bmV3" }));
    let headers = "TkFUUy8xLjANCkNvbG91cjogcmVkDQpOYXRzLVRUTDogODc2MDAwaA0KDQo=";
    assert_fields(&last("key.b")["message"], json!({ "data": "a2VwdA==", "hdrs": headers }));

    assert_fields(&api.state("JOBS"), json!({ "messages": 2, "last_seq": 4 }));
    let worker = api.ok("CONSUMER.INFO.JOBS.worker", Value::Null);
    assert_fields(&worker, json!({ "num_ack_pending": 2, "num_pending": 0 }));
    assert_fields(&worker["delivered"], json!({ "consumer_seq": 4, "stream_seq": 4 }));
    for (id, seq) in [("first", 2), ("second", 4)] {
        let ack = api.publish("jobs", &[&format!("Nats-Msg-Id: {id}")], "again");
        assert_fields(&ack, json!({ "seq": seq, "duplicate": true }));
    }
}
