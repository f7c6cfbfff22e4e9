//! Backups go from nats-server to midge and back.

use serde_json::{Value, json};

use super::sample::{STREAMS, assert_alike, noise};
use super::{Api, Backup, ENABLED, midge, nats};
use crate::jetstream::on_midge;
use crate::support::{Kind, Launch, Server, assert_contains, eventually};

/// Fills a server, and backs up all of it.
fn backups_of(server: &Server, log: Value) -> (Vec<Backup>, Vec<Value>) {
    let mut api = Api { is_disguised: false, ..Api::of(server) };
    api.fill(log);
    (STREAMS.map(|stream| api.back_up(stream, json!({}))).into(), api.portraits())
}

fn expect_restored(server: &Server, (backups, portraits): &(Vec<Backup>, Vec<Value>)) {
    let mut api = Api::of(server);
    for (backup, portrait) in backups.iter().zip(portraits) {
        let info = api.restore_whole(backup);
        assert_eq!(info["type"], "io.nats.jetstream.api.v1.stream_create_response");
        assert_eq!(info["state"]["messages"], portrait["state"]["messages"]);
    }
    api.expect_moved(portraits);
}

#[test]
fn backups_of_both_releases_are_restored_whole() {
    let releases = [Launch::of(Kind::NatsServer), Launch::next_nats_server()];
    let [old, new] = releases.map(|it| backups_of(&it.config(ENABLED).start(), json!({})));
    on_midge(|server| {
        expect_restored(server, &old);
        for stream in STREAMS {
            Api::of(server).ok(&format!("STREAM.DELETE.{stream}"), Value::Null);
        }
        expect_restored(server, &new);
    });
}

#[test]
fn the_next_release_restores_our_backups() {
    let ours = backups_of(&midge(), json!({}));
    expect_restored(&Launch::next_nats_server().config(ENABLED).start(), &ours);
}

#[test]
fn memory_streams_cross_too() {
    let servers = [Launch::next_nats_server().config(ENABLED).start(), midge()];
    let [mut theirs, mut ours] = servers.each_ref().map(Api::of);
    theirs.fill_log(json!({"storage": "memory"}));
    let portrait = theirs.portrait("LOG");
    ours.restore_whole(&theirs.back_up("LOG", json!({})));
    assert_alike(&ours.portrait("LOG"), &portrait);
    theirs.ok("STREAM.DELETE.LOG", Value::Null);
    theirs.restore_whole(&ours.back_up("LOG", json!({})));
    assert_alike(&theirs.portrait("LOG"), &portrait);
}

#[test]
fn counters_and_schedules_go_on() {
    let stock = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let mut api = Api::of(&stock);
    api.add_stream(json!({"name": "SUM", "allow_msg_counter": true}));
    api.store("SUM", &["Nats-Incr: +40"], "");
    api.add_stream(json!({"name": "BELL", "subjects": ["bell.*"], "allow_msg_schedules": true}));
    api.store("bell.plan", &["Nats-Schedule: @every 1s", "Nats-Schedule-Target: bell.ring"], "");
    let [sum, bell] = ["SUM", "BELL"].map(|stream| api.back_up(stream, json!({})));

    let server = midge();
    let mut api = Api::of(&server);
    api.restore_whole(&sum);
    assert_eq!(api.publish("SUM", &["Nats-Incr: +2"], "")["val"], "42");
    let last = api.restore_whole(&bell)["state"]["last_seq"].take();
    eventually("the bell to ring", || api.state("BELL")["last_seq"] != last);
}

#[test]
fn mirrors_and_sources_go_on_without_a_repeat() {
    let expect_count = |api: &mut Api, count: u64| {
        for stream in ["COPY", "ALL"] {
            eventually("it to catch up", || api.state(stream)["last_seq"].as_u64() >= Some(count));
            let last = api.ok(&format!("STREAM.MSG.GET.{stream}"), json!({ "seq": count }));
            let first = api.ok("STREAM.MSG.GET.S", json!({ "seq": count }));
            assert_eq!(last["message"]["data"], first["message"]["data"], "{stream}");
        }
    };
    let stock = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let mut api = Api::of(&stock);
    api.add_stream(json!({"name": "S"}));
    (0..3).for_each(|n| api.store("S", &[], n.to_string()));
    api.add_stream(json!({"name": "COPY", "mirror": {"name": "S"}}));
    api.add_stream(json!({"name": "ALL", "sources": [{"name": "S"}]}));
    expect_count(&mut api, 3);
    let backups = ["S", "COPY", "ALL"].map(|stream| api.back_up(stream, json!({})));

    let server = midge();
    let mut api = Api::of(&server);
    backups.iter().for_each(|backup| drop(api.restore_whole(backup)));
    api.store("S", &[], "next");
    expect_count(&mut api, 4);
}

#[test]
fn the_command_line_backs_up_and_restores_streams_and_accounts() {
    let (from, to) = (midge(), midge());
    let mut api = Api::of(&from);
    api.fill(json!({}));
    let portraits = api.portraits();

    nats(&from, &["stream", "backup", "LOG", "one", "--check", "--no-progress"]).expect_success();
    assert_contains(&nats(&from, &["backup", "validate", "one"]).expect_success().output, "OK");
    api.ok("STREAM.DELETE.LOG", Value::Null);
    nats(&from, &["stream", "restore", "one", "--no-progress"]).expect_success();

    let all = from.path("all").display().to_string();
    nats(&from, &["account", "backup", &all, "--force"]).expect_success();
    nats(&to, &["account", "restore", &all]).expect_success();
    Api::of(&to).expect_moved(&portraits);
}

#[test]
fn a_restored_stream_finds_its_schedules() {
    let (source, target) = (Launch::of(Kind::NatsServer).config(ENABLED).start(), midge());
    let mut api = Api::of(&source);
    api.add_stream(json!({"name": "S", "subjects": ["s.>"], "allow_msg_schedules": true}));
    // More subjects than are surveyed at once come before them.
    (0..1100).for_each(|at| api.store(&format!("s.{at}"), &[], noise(at, 1000)));
    for name in ["ended", "kept"] {
        let target = format!("Nats-Schedule-Target: s.out.{name}");
        api.store(&format!("s.{name}"), &["Nats-Schedule: @every 1s", &target], "");
    }
    api.store("s.ended", &[], "");
    let backup = api.back_up("S", json!({}));

    let mut api = Api::of(&target);
    api.restore_whole(&backup);
    let mut made = || {
        let info = api.ok("STREAM.INFO.S", json!({"subjects_filter": "s.out.*"}));
        ["s.out.ended", "s.out.kept"].map(|it| info["state"]["subjects"][it].as_u64().unwrap_or(0))
    };
    let [ended, kept] = made();
    eventually("the schedule to fire", || made()[1] >= kept + 2);
    assert_eq!(made()[0], ended);
}
