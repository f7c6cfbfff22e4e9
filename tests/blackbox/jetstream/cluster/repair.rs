//! Replicas whose files are damaged, gone or far behind, which their peers make whole.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::jetstream::Api;
use crate::jetstream::faults::{STREAM, fill, find, flip_a_bit, mark, payload, readable};
use crate::support::cluster::Cluster;
use crate::support::{assert_fields, eventually, poll};

const LAST: u64 = 1000;
/// Far enough from the end to be in a block, whenever the checkpoints came.
const VICTIM: u64 = 500;

/// Three servers, with a stream that is full enough to have a block.
fn start(replicas: usize) -> Cluster {
    let cluster = Cluster::start(3, "");
    let mut api = Api::of(&cluster[0]);
    let subjects = ["orders"];
    api.add_stream(
        json!({"name": STREAM, "subjects": subjects, "allow_direct": true, "num_replicas": replicas}),
    );
    fill(&mut api, 1..=LAST);
    settled(&mut api, STREAM);
    cluster
}

/// The info, once all of the stream's replicas are current.
#[track_caller]
fn settled(api: &mut Api, stream: &str) -> Value {
    poll("every replica to be current", || {
        let info = api.call(&format!("STREAM.INFO.{stream}"), Value::Null);
        let replicas = info["cluster"]["replicas"].as_array().into_iter().flatten();
        let current = replicas.filter(|it| it["current"] == true && it["lag"].is_null()).count();
        (info["config"]["num_replicas"] == current + 1).then_some(info)
    })
}

#[track_caller]
fn leader(cluster: &Cluster) -> usize {
    let info = settled(&mut Api::of(&cluster[0]), STREAM);
    Cluster::place(info["cluster"]["leader"].as_str().unwrap())
}

/// `asset` is as it follows `INFO.` in a call. Whatever is read from then on is that server's.
#[track_caller]
fn lead(cluster: &Cluster, at: usize, kind: &str, asset: &str) -> Api {
    let (mut api, name) = (Api::of(&cluster[at]), format!("s{at}"));
    eventually("the server to lead", || {
        let leader =
            api.call(&format!("{kind}.INFO.{asset}"), Value::Null)["cluster"]["leader"].take();
        if leader != name {
            let request = json!({"placement": {"preferred": name}});
            api.call(&format!("{kind}.LEADER.STEPDOWN.{asset}"), request);
        }
        leader == name
    });
    api
}

/// Through the leader alone, where a direct get could be any replica's.
#[track_caller]
fn expect_message(api: &mut Api, stream: &str, seq: u64) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let answer = api.ok(&format!("STREAM.MSG.GET.{stream}"), json!({"seq": seq}));
    assert_eq!(answer["message"]["data"], BASE64_STANDARD.encode(payload(seq)));
}

#[track_caller]
fn expect_whole(cluster: &Cluster, at: usize, last: u64) {
    let mut api = lead(cluster, at, "STREAM", STREAM);
    expect_message(&mut api, STREAM, VICTIM);
    assert_eq!(readable(&mut api), Vec::from_iter(1..=last));
    let state = api.state(STREAM);
    assert_fields(&state, json!({"messages": last, "last_seq": last}));
    assert!(state["lost"].is_null(), "{state}");
}

/// Flips a bit of a message that a stopped server has in a block, and returns that.
#[track_caller]
fn harm(cluster: &Cluster, at: usize, seq: u64) -> PathBuf {
    let (block, offset) = find(&cluster.store(at).join("blocks"), &mark(seq)).remove(0);
    flip_a_bit(&block, offset);
    block
}

fn has_in_a_block(cluster: &Cluster, at: usize, seq: u64) -> bool {
    !find(&cluster.store(at).join("blocks"), &mark(seq)).is_empty()
}

#[test]
fn a_reader_of_a_damaged_block_gets_a_peers_copy() {
    let mut cluster = start(3);
    let at = leader(&cluster);
    cluster.stop(at);
    let block = harm(&cluster, at, VICTIM);
    cluster.restart(at);
    expect_whole(&cluster, at, LAST);
    eventually("the block to be replaced", || !block.exists());
    assert!(has_in_a_block(&cluster, at, VICTIM));
    cluster[at].expect_log("is being repaired");
}

#[test]
fn a_consumer_skips_nothing_that_only_its_own_server_has_lost() {
    let mut cluster = start(3);
    let config = json!({
        "durable_name": "C", "ack_policy": "explicit", "ack_wait": 1, "num_replicas": 1,
        "deliver_policy": "by_start_sequence", "opt_start_seq": VICTIM,
    });
    let request = json!({"stream_name": STREAM, "config": config});
    let info = Api::of(&cluster[0]).ok(&format!("CONSUMER.CREATE.{STREAM}.C"), request);
    let at = Cluster::place(info["cluster"]["leader"].as_str().unwrap());
    let expect_victim = |cluster: &Cluster| {
        let (mut api, subject) =
            (Api::of(&cluster[at]), format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.C"));
        let message = poll("a delivery", || {
            Some(api.send(&subject, &[], "").connection.message()).filter(|it| it.reply.is_some())
        });
        assert_eq!(message.payload, Vec::from(payload(VICTIM)));
    };
    expect_victim(&cluster);

    cluster.stop(at);
    let block = harm(&cluster, at, VICTIM);
    [block.with_extension("index"), block].iter().for_each(|path| fs::remove_file(path).unwrap());
    cluster.restart(at);
    expect_victim(&cluster);
}

#[test]
fn followers_find_and_repair_damage_that_nobody_reads() {
    let mut cluster = start(3);
    let [flipped, bare] = [1, 2].map(|step| (leader(&cluster) + step) % 3);
    cluster.stop(bare);
    let block = harm(&cluster, bare, VICTIM);
    fs::remove_file(block).unwrap();
    cluster.restart(bare);
    eventually("the missing block to be fetched", || has_in_a_block(&cluster, bare, VICTIM));

    // These are left to the scrub. An index is read only at the start.
    cluster.stop(flipped);
    let block = harm(&cluster, flipped, VICTIM);
    cluster.restart(flipped);
    cluster.stop(bare);
    let blocks = cluster.store(bare).join("blocks");
    let index = find(&blocks, &mark(VICTIM)).remove(0).0.with_extension("index");
    cluster.restart(bare);
    flip_a_bit(&index, 100);
    eventually("both to be replaced", || !block.exists() && !index.exists());
    assert!([flipped, bare].into_iter().all(|at| has_in_a_block(&cluster, at, VICTIM)));
}

#[test]
fn damage_to_any_other_file_of_a_leader_or_a_follower_costs_nothing() {
    let files = |cluster: &Cluster, at: usize, folder: &str| {
        let entries = fs::read_dir(cluster.store(at).join(folder)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    let (mut cluster, mut last) = (start(3), LAST);
    for (step, kind) in [0, 1].into_iter().flat_map(|step| (0..3).map(move |kind| (step, kind))) {
        eprintln!("harm {kind}, {step} after the leader");
        let at = (leader(&cluster) + step) % 3;
        let mut api = Api::of(&cluster[at]);
        fill(&mut api, last + 1..=last + 100);
        last += 100;
        settled(&mut api, STREAM);
        match kind {
            // The newest messages are only in the journal, unless a checkpoint has just come.
            0 => {
                cluster.kill(at);
                let copies = find(&cluster.store(at), &mark(last - 70));
                assert_ne!(copies, []);
                copies.iter().for_each(|(path, offset)| flip_a_bit(path, *offset));
            }
            1 => {
                cluster.stop(at);
                let copies = files(&cluster, at, "checkpoints").into_iter();
                copies.for_each(|path| flip_a_bit(&path, 70));
            }
            // Neither a block nor its index says what it held.
            _ => {
                cluster.stop(at);
                files(&cluster, at, "blocks").iter().for_each(|path| flip_a_bit(path, 150));
            }
        }
        cluster.restart(at);
        if kind > 0 {
            cluster[at].expect_log("damaged");
        }
        expect_whole(&cluster, at, last);
    }
}

#[test]
fn messages_are_lost_only_once_every_replica_is_known_to_lack_them() {
    const SHARED: u64 = 700;
    let mut cluster = start(3);
    (0..3).for_each(|at| cluster.stop(at));
    (0..2).for_each(|at| _ = harm(&cluster, at, VICTIM));
    (0..3).for_each(|at| _ = harm(&cluster, at, SHARED));
    (0..2).for_each(|at| cluster.restart(at));

    let (mut api, mut reader) = (lead(&cluster, 0, "STREAM", STREAM), Api::of(&cluster[0]));
    reader.send(
        &format!("$JS.API.STREAM.MSG.GET.{STREAM}"),
        &[],
        json!({"seq": VICTIM}).to_string(),
    );
    (0..2).for_each(|at| _ = cluster[at].expect_log("is being repaired"));
    fill(&mut api, LAST + 1..=LAST + 1);
    assert_eq!(api.state(STREAM)["messages"], LAST + 1);
    cluster.restart(2);
    assert_eq!(reader.json()["message"]["seq"], VICTIM);

    let left = readable(&mut api);
    let lost: Vec<u64> = (1..=LAST).filter(|seq| left.binary_search(seq).is_err()).collect();
    assert!(
        lost.contains(&SHARED) && lost.iter().all(|seq| seq.abs_diff(SHARED) <= 32),
        "{lost:?}"
    );
    for at in 0..3 {
        let state = lead(&cluster, at, "STREAM", STREAM).state(STREAM);
        assert_eq!(state["messages"], left.len());
        assert_eq!(state["lost"]["msgs"], json!(lost));
    }
}

#[test]
fn a_lone_replica_reports_its_loss_as_a_standalone_server_does() {
    let mut cluster = start(1);
    let at = leader(&cluster);
    cluster.stop(at);
    harm(&cluster, at, VICTIM);
    cluster.restart(at);
    let mut api = lead(&cluster, at, "STREAM", STREAM);
    let left = readable(&mut api);
    let lost: Vec<u64> = (1..=LAST).filter(|seq| left.binary_search(seq).is_err()).collect();
    assert!(lost.contains(&VICTIM) && lost.len() <= 32, "{lost:?}");
    assert_eq!(api.state(STREAM)["lost"]["msgs"], json!(lost));
    cluster[at].expect_log(&format!("lost {} messages", lost.len()));
}

/// A server misses deletions, ids, acks and a change of limits, which its peers' logs then forget.
fn expect_snapshot(end: fn(&mut Cluster, usize)) {
    let mut cluster = start(3);
    let mut api = Api::of(&cluster[0]);
    let config =
        json!({"name": "FAST", "subjects": ["fast"], "storage": "memory", "num_replicas": 3});
    api.add_stream(config);
    let consumer = json!({"durable_name": "C", "ack_policy": "explicit"});
    let create = format!("CONSUMER.CREATE.{STREAM}.C");
    api.ok(&create, json!({"stream_name": STREAM, "config": consumer}));

    end(&mut cluster, 2);
    let mut api = lead(&cluster, 0, "STREAM", STREAM);
    fill(&mut api, LAST + 1..=2 * LAST);
    assert_eq!(api.publish("orders", &["Nats-Msg-Id: once"], "gone")["seq"], 2 * LAST + 1);
    for seq in [7, LAST + 7, 2 * LAST + 1] {
        api.ok(&format!("STREAM.MSG.DELETE.{STREAM}"), json!({"seq": seq}));
    }
    let mut config = api.ok(&format!("STREAM.INFO.{STREAM}"), Value::Null)["config"].take();
    config["max_msgs"] = json!(2 * LAST - 5);
    api.ok(&format!("STREAM.UPDATE.{STREAM}"), config);
    let mut fast = lead(&cluster, 0, "STREAM", "FAST");
    (1..=3).for_each(|seq| assert_eq!(fast.publish("fast", &[], payload(seq))["seq"], seq));
    let mut puller = lead(&cluster, 0, "CONSUMER", &format!("{STREAM}.C"));
    let pulled = puller.send(&format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.C"), &[], "1").answer();
    puller.send(&pulled.reply.unwrap(), &[], "+ACK").answer();
    let state = api.state(STREAM);

    // A server that starts has no log of what it had applied. The other keeps the memory stream.
    cluster.stop(0);
    cluster.restart(0);
    let mut api = lead(&cluster, 0, "STREAM", STREAM);
    cluster.restart(2);
    settled(&mut api, STREAM);

    let mut api = lead(&cluster, 2, "STREAM", STREAM);
    assert_eq!(api.state(STREAM), state);
    [4, VICTIM, 2 * LAST].into_iter().for_each(|seq| expect_message(&mut api, STREAM, seq));
    let again = api.publish("orders", &["Nats-Msg-Id: once"], "gone");
    assert_fields(&again, json!({"seq": 2 * LAST + 1, "duplicate": true}));
    eventually("what was erased to be in no file", || find(&cluster.store(2), &mark(7)).is_empty());
    let mut api = lead(&cluster, 2, "CONSUMER", &format!("{STREAM}.C"));
    let info = api.ok(&format!("CONSUMER.INFO.{STREAM}.C"), Value::Null);
    assert_eq!(info["ack_floor"]["stream_seq"], 4);
    assert_eq!(info["num_pending"], 2 * LAST - 6);
    expect_message(&mut lead(&cluster, 2, "STREAM", "FAST"), "FAST", 3);
}

#[test]
fn a_laggard_beyond_the_log_is_sent_what_it_lacks() {
    expect_snapshot(Cluster::stop);
}

#[test]
fn a_wiped_server_is_rebuilt() {
    expect_snapshot(Cluster::wipe);
}
