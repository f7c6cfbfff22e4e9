//! Stored streams that cannot be served.

use std::rc::Rc;
use std::time::Instant;

use midge_storage::disk::Blocking;
use midge_storage::jobs::block_on;
use midge_storage::{Change, Durability, Limits, Nobody, Settings, Storage, StreamSeq, recover};

use super::*;
use crate::support::{Kind, Launch, assert_contains, get};

/// Starts a server on a store with an empty stream for each description.
fn start_with(descriptions: &[String], config: &str) -> Server {
    let launch = Launch::of(Kind::Midge(2));
    let recovered = block_on(recover(Rc::new(Blocking), &launch.path("store/jetstream"), 1));
    let settings = Settings { sync_interval: None, cache_bytes: 1 << 20 };
    let mut storage = Storage::new(Rc::new(Blocking), recovered.unwrap().root, settings, 2);
    for description in descriptions.iter().map(String::as_bytes) {
        let (key, limits) = (storage.create(Durability::File), Limits::default());
        storage.propose(key, &Change::Describe { description, limits, first_seq: StreamSeq(1) });
    }
    storage.close();
    let start = Instant::now();
    eventually("the store to close", || {
        storage.poll(start.elapsed(), &mut Nobody);
        storage.submit(start.elapsed());
        storage.is_closed()
    });
    drop(storage);
    launch.config(config).monitored().start()
}

#[test]
fn a_stream_with_an_unreadable_configuration_is_kept_until_it_is_purged() {
    let config = with_accounts("", "");
    let restart =
        |old: Server| old.end(libc::SIGTERM, Kind::Midge(3)).config(&config).monitored().start();
    let health = |server: &Server| get(server.monitor_address(), "/healthz");
    let server = restart(start_with(&["{".into()], &config));
    server.expect_log("its configuration cannot be read");
    assert_eq!(health(&server).status, 503);
    assert_contains(&health(&server).body, "kept until the account $STRAY is purged");

    log_in(&server, "sys").ok("ACCOUNT.PURGE.$STRAY", Value::Null);
    assert_eq!(health(&server).status, 200);
    assert_eq!(health(&restart(server)).status, 200);
    Launch::midge().config("accounts { '$STRAY': {} }").run().expect_failure(&["Reserved"]);
}

#[test]
fn a_create_that_seemed_to_fail_does_not_outlive_its_successor() {
    let charter = |created: &str| {
        let config = json!({"name": "S", "subjects": ["s"]});
        json!({"account": "$G", "created": created, "config": config}).to_string()
    };
    let (first, second) = ("2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z");
    let server = start_with(&[charter(first), charter(second)], ENABLED);
    let mut api = Api::of(&server);
    assert_eq!(api.ok("STREAM.INFO.S", Value::Null)["created"], second);
    api.ok("STREAM.DELETE.S", Value::Null);
    let server = server.end(libc::SIGTERM, Kind::Midge(1)).config(ENABLED).start();
    assert_eq!(names(&mut Api::of(&server)), Value::Null);
}

#[test]
fn a_stored_prefix_that_makes_no_subject_is_reported_and_stops_nothing() {
    let mirror = json!({"name": "O", "external": {"api": "far", "deliver": "a..b"}});
    let config = json!({"name": "S", "mirror": mirror});
    let charter = json!({"account": "$G", "created": "2026-01-01T00:00:00Z", "config": config});
    let server = start_with(&[charter.to_string()], ENABLED);
    let mut origin = server.client();
    let request = origin.send("SUB far.> 1\r\n").message();
    let delivered = json!({"consumer_seq": 0, "stream_seq": 0});
    let info = json!({"name": "C", "config": {}, "delivered": delivered, "num_pending": 0});
    origin.publish(&request.reply.unwrap(), info.to_string());
    server.expect_log("JetStream cannot listen on \"a..b");
    Api::of(&server).ok("STREAM.DELETE.S", Value::Null);
}
