//! The protocol of a backup, and what a restore survives.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::sample::{assert_alike, noise};
use super::{Api, Backup, ENABLED, midge};
use crate::jetstream::{assert_error, everywhere, on_midge};
use crate::support::cluster::Cluster;
use crate::support::{KIB, Kind, assert_contains, assert_fields, eventually, poll};

#[test]
fn a_backup_and_its_restore_are_announced() {
    everywhere(|server| {
        let (mut api, mut watcher) = (Api::of(server), server.client());
        api.add_stream(json!({"name": "S"}));
        api.store("S", &[], "hello");
        api.add_reader("S", "C", json!({}));
        for event in ["SNAPSHOT_CREATE", "SNAPSHOT_COMPLETE", "RESTORE_CREATE", "RESTORE_COMPLETE"]
        {
            watcher.send(format!("SUB $JS.EVENT.ADVISORY.STREAM.{event}.S {event}\r\n"));
        }
        watcher.sync();
        // In a cluster, interest is ahead of this call on the way to the stream's leader.
        api.state("S");

        let backup = api.back_up("S", json!({"no_consumers": true}));
        assert_fields(&backup.request["state"], json!({"messages": 1, "last_seq": 1}));
        assert_error(&api.restore(&backup), 10130);
        api.ok("STREAM.DELETE.S", Value::Null);
        let info = api.restore_whole(&backup);
        assert_fields(&info["state"], json!({"messages": 1, "consumer_count": 0}));

        let heard = (0..4).map(|_| watcher.message());
        let heard: BTreeMap<_, Value> =
            heard.map(|it| (it.sid, serde_json::from_slice(&it.payload).unwrap())).collect();
        for (event, advisory) in &heard {
            let kind = format!("io.nats.jetstream.advisory.v1.{}", event.to_lowercase());
            assert_fields(advisory, json!({"type": kind, "stream": "S", "error": null}));
            assert_eq!(advisory["client"]["acc"], "$G", "{advisory}");
        }
        assert_eq!(heard["SNAPSHOT_CREATE"]["state"]["messages"], 1);
        assert_eq!(heard["RESTORE_COMPLETE"]["bytes"], backup.archive.len());
    });
}

#[test]
fn chunks_wait_for_their_acks() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        api.store("S", &[], noise(0, 20 * KIB));
        let request = api.start_backup("S", json!({"chunk_size": 2048, "window_size": 6144}));
        let first = [(); 3].map(|()| api.connection.message());
        assert!(first.iter().all(|chunk| chunk.payload.len() == 2048));
        // A fourth would come before this answer.
        api.state("S");
        let mut archive = Vec::new();
        for chunk in first {
            api.connection.publish(&chunk.reply.unwrap(), "");
            archive.extend(chunk.payload);
        }
        let (archive, status) = api.receive(archive);
        assert_eq!(status, "204");
        api.ok("STREAM.DELETE.S", Value::Null);
        assert_eq!(api.restore_whole(&Backup { request, archive })["state"]["messages"], 1);
    });
}

#[test]
fn a_backup_of_a_busy_bucket_has_every_key_and_ends_with_its_stream() {
    on_midge(|server| {
        let (mut api, mut writer) = (Api::of(server), Api::of(server));
        api.add_stream(json!({"name": "S", "subjects": ["key.*"], "max_msgs_per_subject": 1}));
        (0..8).for_each(|n| api.store(&format!("key.{n}"), &[], noise(n, 70 * KIB)));
        let one_at_a_time = json!({"window_size": 1024, "chunk_size": 65536});
        let request = api.start_backup("S", one_at_a_time.clone());
        let first = api.connection.message();
        writer.store("key.0", &[], "after its turn");
        writer.store("key.7", &[], "before its turn");
        api.connection.publish(&first.reply.unwrap(), "");
        let (archive, _) = api.receive(first.payload);
        let portrait = writer.portrait("S");

        api.start_backup("S", one_at_a_time);
        api.connection.message();
        writer.ok("STREAM.DELETE.S", Value::Null);
        assert_contains(&api.receive(Vec::new()).1, "500 the stream");

        api.restore_whole(&Backup { request, archive });
        assert_alike(&api.portrait("S"), &portrait);
    });
}

#[test]
fn a_restore_keeps_the_delay_of_a_nak_and_a_reset_beyond_the_end() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        (0..2).for_each(|_| api.store("S", &[], "work"));
        ["slow", "ahead"].iter().for_each(|name| api.add_reader("S", name, json!({})));
        // That is longer than the ack wait of the other, which must not be cut short by it.
        let ack = api.take("S", "slow", 2).remove(0);
        api.confirm(&ack, "-NAK 10h");
        api.ok("CONSUMER.RESET.S.ahead", json!({"seq": 100}));

        let backup = api.back_up("S", json!({}));
        api.ok("STREAM.DELETE.S", Value::Null);
        api.restore_whole(&backup);
        assert_eq!(api.ok("CONSUMER.INFO.S.ahead", Value::Null)["delivered"]["stream_seq"], 99);
        assert_eq!(api.ok("CONSUMER.INFO.S.slow", Value::Null)["num_ack_pending"], 2);
        api.store("S", &[], "more");
        let next = api.take("S", "slow", 1).remove(0);
        assert_contains(&next, ".slow.1.3.");
    });
}

#[test]
fn a_kill_keeps_a_restore_that_was_acknowledged_and_nothing_of_another() {
    let server = midge();
    let mut api = Api::of(&server);
    api.fill_log(json!({}));
    api.add_reader("LOG", "fleeting", json!({"mem_storage": true}));
    let (backup, portrait) = (api.back_up("LOG", json!({})), api.portrait("LOG"));
    api.ok("STREAM.DELETE.LOG", Value::Null);
    api.restore_whole(&backup);
    assert_alike(&api.portrait("LOG"), &portrait);
    api.ok("CONSUMER.DELETE.LOG.fleeting", Value::Null);
    let portrait = api.portrait("LOG");

    let mut other = backup.clone();
    other.request["config"]["name"] = "OTHER".into();
    other.request["config"]["subjects"] = json!(["other"]);
    let subject = api.start_restore(&other).unwrap();
    api.upload(&subject, &other.archive).unwrap();

    let server = server.end(libc::SIGKILL, Kind::Midge(3)).config(ENABLED).start();
    server.expect_log("'$G > OTHER' is deleted, as its restore was cut short");
    let mut api = Api::of(&server);
    assert_eq!(api.stream_names(), ["LOG"]);
    assert_alike(&api.portrait("LOG"), &portrait);
    assert_eq!(api.restore_whole(&other)["state"]["messages"], portrait["state"]["messages"]);
}

#[test]
fn in_a_cluster_a_restore_ends_with_its_leader_or_outlives_it_whole() {
    let mut cluster = Cluster::start(3, "");
    let mut api = Api::of(&cluster[0]);
    api.fill_log(json!({"num_replicas": 3}));
    // Its state is on one server, which need not be the stream's leader.
    api.add_reader("LOG", "single", json!({"num_replicas": 1}));
    let ack = api.take("LOG", "single", 3).remove(1);
    api.confirm(&ack, "+ACK");
    api.ok("STREAM.LEADER.STEPDOWN.LOG", Value::Null);
    let (backup, portrait) = (api.back_up("LOG", json!({})), api.portrait("LOG"));
    api.ok("STREAM.DELETE.LOG", Value::Null);

    let subject = api.start_restore(&backup).unwrap();
    api.upload(&subject, &backup.archive).unwrap();
    let is_loading = |&at: &usize| cluster[at].log().contains("Starting restore");
    let leader = poll("the restore to be logged", || (0..3).find(is_loading));
    cluster.kill(leader);
    cluster.restart(leader);
    cluster.expect_healthy();

    let mut api = Api::of(&cluster[leader]);
    assert_error(&api.call("STREAM.INFO.LOG", Value::Null), 10059);
    eventually("the name to be free", || api.restore(&backup)["error"].is_null());
    (0..3).for_each(|at| cluster.kill(at));
    (0..3).for_each(|at| cluster.restart(at));
    cluster.expect_healthy();
    assert_alike(&Api::of(&cluster[1]).portrait("LOG"), &portrait);
}
