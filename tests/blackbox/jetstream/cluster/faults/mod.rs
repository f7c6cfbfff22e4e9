//! Clusters of three and five keep all that they acknowledged to busy clients, whatever befalls a
//! minority of their servers.

mod load;

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};

use self::load::{Ledger, Load, payload};
use crate::jetstream::Api;
use crate::support::cluster::Cluster;
use crate::support::{assert_fields, eventually, poll};

const ASSETS: [&str; 3] = ["STREAM.INFO.LOG", "CONSUMER.INFO.LOG.reader", "STREAM.INFO.KV_counts"];

#[test]
fn kills() {
    survives(Cluster::kill, Cluster::restart);
}

#[test]
fn freezes() {
    survives(Cluster::freeze, Cluster::thaw);
}

#[test]
fn wipes() {
    survives(Cluster::wipe, Cluster::restart);
}

#[test]
fn flipped_bits() {
    let harm = |cluster: &mut Cluster, at: usize| {
        // A clean stop leaves the messages in blocks, and a kill in the journal.
        if at.is_multiple_of(2) {
            cluster.stop(at)
        } else {
            cluster.kill(at)
        }
        let mut random = Rng::with_seed(at as u64);
        let files = files(&cluster.store(at));
        assert!(files.iter().filter(|file| flip_a_bit(file, &mut random)).count() > 0);
    };
    survives(harm, Cluster::restart);
}

#[test]
fn a_rolling_restart() {
    under_load(|cluster, load| {
        for at in 0..cluster.size() {
            cluster.stop(at);
            cluster.restart(at);
            cluster.expect_healthy();
            load.expect_progress();
        }
    });
}

#[test]
fn a_kill_of_every_server() {
    under_load(|cluster, load| {
        (0..cluster.size()).for_each(|at| cluster.kill(at));
        (0..cluster.size()).for_each(|at| cluster.restart(at));
        load.expect_progress();
    });
}

/// Harms the largest minority, with the leader of the stream, and then with that of its consumer.
fn survives(harm: impl Fn(&mut Cluster, usize), heal: impl Fn(&mut Cluster, usize)) {
    under_load(|cluster, load| {
        for asset in &ASSETS[..2] {
            let (size, leader) = (cluster.size(), leader_of(cluster, asset));
            let victims = || (leader..leader + size / 2).map(|at| at % size);
            victims().for_each(|at| harm(cluster, at));
            load.expect_progress();
            victims().for_each(|at| heal(cluster, at));
            load.expect_progress();
            cluster.expect_healthy();
            ASSETS.iter().for_each(|asset| _ = leader_of(cluster, asset));
        }
    });
}

fn under_load(faults: impl Fn(&mut Cluster, &Load)) {
    for size in [3, 5] {
        eprintln!("=== {size} servers");
        let mut cluster = Cluster::start(size, "");
        let mut api = Api::of(&cluster[0]);
        let hour = 3_600_000_000_000_u64;
        let log = json!({"name": "LOG", "num_replicas": size, "duplicate_window": hour});
        eventually("room for a stream", || {
            api.call("STREAM.CREATE.LOG", log.clone())["error"].is_null()
        });
        // Without direct gets, the bucket is read through its leader.
        api.add_stream(json!({
            "name": "KV_counts", "subjects": ["$KV.counts.>"], "num_replicas": size,
            "max_msgs_per_subject": 1,
        }));
        let config =
            json!({"durable_name": "reader", "ack_policy": "explicit", "ack_wait": 1_000_000_000});
        api.ok("CONSUMER.CREATE.LOG.reader", json!({"stream_name": "LOG", "config": config}));

        let load = Load::start(cluster.urls());
        load.expect_progress();
        faults(&mut cluster, &load);
        let ledger = load.finish();
        cluster.expect_healthy();
        (0..size).for_each(|at| audit(&cluster, at, &ledger));
    }
}

/// Once all of its replicas are current.
#[track_caller]
fn leader_of(cluster: &Cluster, info: &str) -> usize {
    let mut api = Api::of(&cluster[0]);
    poll("every replica to be current", || {
        let group = api.call(info, Value::Null)["cluster"].take();
        let current = group["replicas"].as_array()?.iter().filter(|it| it["current"] == true);
        (current.count() + 1 == cluster.size())
            .then(|| Cluster::place(group["leader"].as_str().unwrap()))
    })
}

/// Has a server lead everything, so that what is read is its own copy.
fn audit(cluster: &Cluster, at: usize, ledger: &Ledger) {
    let mut api = Api::of(&cluster[at]);
    let [log, reader, counts] = ASSETS.map(|info| {
        let preferred = json!({"placement": {"preferred": format!("s{at}")}});
        eventually("the server to lead", || {
            let leads = leader_of(cluster, info) == at;
            if !leads {
                api.call(&info.replace("INFO", "LEADER.STEPDOWN"), preferred.clone());
            }
            leads
        });
        api.ok(info, Value::Null)
    });
    let last = ledger.stored.len();
    assert_fields(&log["state"], json!({"messages": last, "last_seq": last, "lost": null}));
    assert_fields(&reader, json!({"num_pending": 0, "num_ack_pending": 0}));
    assert!(
        counts["state"]["last_seq"].as_u64().as_ref() >= ledger.counts.keys().last(),
        "{counts}"
    );
    for seqs in Vec::from_iter(ledger.stored.keys().copied()).chunks(200) {
        for seq in seqs {
            api.send("$JS.API.STREAM.MSG.GET.LOG", &[], json!({"seq": seq}).to_string());
        }
        let mut read = Vec::from_iter(seqs.iter().map(|_| api.json()["message"].take()));
        read.sort_by_key(|message| message["seq"].as_u64());
        for (seq, message) in seqs.iter().zip(read) {
            let data = BASE64_STANDARD.encode(payload(ledger.stored[seq]));
            assert!(message["seq"] == *seq && message["data"] == data, "s{at} has changed {seq}");
        }
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Where the file is not blank. Returns whether there was such a place.
fn flip_a_bit(file: &Path, random: &mut Rng) -> bool {
    let mut bytes = fs::read(file).unwrap();
    let Some(end) = bytes.iter().rposition(|&byte| byte != 0) else { return false };
    bytes[random.usize(..=end)] ^= 1 << random.u8(..8);
    fs::write(file, bytes).unwrap();
    true
}
