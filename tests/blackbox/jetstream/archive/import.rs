//! `midge import`, on stores that the real servers have made.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::sample::assert_alike;
use super::{Api, ENABLED};
use crate::support::cluster::Cluster;
use crate::support::{
    Finished, Kind, Launch, Process, Server, assert_contains, assert_fields, eventually, get,
    isolated, poll,
};

const MIDGE: Kind = Kind::Midge(2);
const IMPORTED: &str = "jetstream { store_dir: new }\n";
const LOG: &str = "store/jetstream/$G/streams/LOG";

#[track_caller]
fn import(folder: &Launch, args: &[&str]) -> Finished {
    let mut command = isolated(env!("CARGO_BIN_EXE_midge"), &folder.path(""));
    Process::spawn(command.arg("import").args(args)).wait()
}

/// With `None` for a folder.
fn contents(path: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::from([(path.into(), fs::read(path).ok())]);
    all.extend(
        fs::read_dir(path).into_iter().flatten().flat_map(|it| contents(&it.unwrap().path())),
    );
    all
}

/// The import leaves the whole folder as it was.
#[track_caller]
fn expect_refusal(folder: &Launch, args: &[&str], words: &[&str]) {
    let before = contents(&folder.path(""));
    import(folder, args).expect_failure(words);
    assert!(contents(&folder.path("")) == before);
}

fn has_compressed_block(server: &Server) -> bool {
    let blocks = contents(&server.path(LOG)).into_values().flatten();
    blocks.into_iter().any(|block| block.starts_with(b"cmp"))
}

fn releases() -> [Launch; 2] {
    [Launch::of(Kind::NatsServer), Launch::next_nats_server()]
}

#[test]
fn the_stores_of_both_releases_are_imported_whole() {
    for release in releases() {
        let server = release.config(ENABLED).start();
        let mut api = Api::of(&server);
        api.fill(json!({"compression": "s2"}));
        eventually("a compressed block", || has_compressed_block(&server));
        let (portraits, info) = (api.portraits(), api.ok("STREAM.INFO.LOG", Value::Null));

        let folder = server.end(libc::SIGTERM, MIDGE);
        let before = contents(&folder.path("store"));
        let finished = import(&folder, &["store", "new"]).expect_success();
        assert_contains(&finished.stdout, "$G > LOG: 33 messages");
        assert_contains(&finished.stdout, "Imported 6 streams, 46 messages");
        assert_contains(&finished.output, "% $G > QUEUE");
        assert!(contents(&folder.path("store")) == before);
        expect_refusal(&folder, &["store", "new"], &["new has a store already"]);

        let server = folder.config(IMPORTED).start();
        let mut api = Api::of(&server);
        let imported = api.ok("STREAM.INFO.LOG", Value::Null);
        assert_eq!(imported["created"], info["created"]);
        assert_eq!(imported["state"]["last_ts"], info["state"]["last_ts"]);
        api.expect_moved(&portraits);
    }
}

#[test]
fn a_store_left_by_a_kill_has_what_nats_server_would_recover() {
    for release in releases() {
        let server = release.config(ENABLED).start();
        let mut api = Api::of(&server);
        api.fill(json!({}));
        // That writes the indexes, which the rest leaves behind.
        let server = server.end(libc::SIGTERM, Kind::NatsServer).config(ENABLED).start();
        let mut api = Api::of(&server);
        (0..5).for_each(|n| api.store(&format!("key.{n}"), &[], "newer"));
        api.store("log.a", &["Nats-TTL: 1s"], "fleeting");
        api.store("log.a", &["Nats-TTL: never"], "lasting");
        api.ok("STREAM.MSG.DELETE.LOG", json!({"seq": 11, "no_erase": true}));
        api.ok("STREAM.PURGE.LOG", json!({"filter": "log.b.c", "keep": 2}));
        api.ok("STREAM.PURGE.QUEUE", Value::Null);

        let folder = server.end(libc::SIGKILL, Kind::NatsServer);
        let blocks = contents(&folder.path("store/jetstream/$G/streams/KEYS/msgs"));
        let (path, block) = blocks.into_iter().find(|it| it.0.ends_with("1.blk")).unwrap();
        let block = block.unwrap();
        fs::write(path, [&block[..], &block[..25]].concat()).unwrap();
        let finished = import(&folder, &["store", "new"]).expect_success();
        assert_contains(&finished.stdout, "the last 25 bytes of 1.blk are a torn write");

        let portraits = |server: &Server| {
            let mut api = Api::of(server);
            let request = json!({"seq": 41});
            eventually("an expiry", || {
                api.call("STREAM.MSG.GET.LOG", request.clone())["error"].is_object()
            });
            let mut portraits = api.portraits();
            // Each has its own way with the acks that are pending for purged messages.
            portraits.iter_mut().for_each(|portrait| portrait["consumers"] = Value::Null);
            portraits
        };
        let server = folder.config(ENABLED).start();
        let expected = portraits(&server);
        let found = portraits(&server.end(libc::SIGKILL, MIDGE).config(IMPORTED).start());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_alike(found, expected));
    }
}

#[test]
fn every_account_is_imported_and_the_key_serves_both_stores() {
    for cipher in ["chachapoly", "aes"] {
        let config = |folder: &str, key: &str| {
            format!(
                "jetstream {{ store_dir: {folder}, cipher: {cipher}, {key} }}\naccounts {{\n\
                 A {{ jetstream: on, users: [{{user: a, password: a}}] }}\n\
                 B {{ jetstream: on, users: [{{user: b, password: b}}] }} }}"
            )
        };
        let log_in = |server: &Server| {
            ["a", "b"].map(|it| Api::over(server.client_with(json!({"user": it, "pass": it}))))
        };
        let server = Launch::of(Kind::NatsServer).config(&config("store", "key: sesame")).start();
        let [mut a, mut b] = log_in(&server);
        a.fill_log(json!({"compression": "s2"}));
        b.add_stream(json!({"name": "LOG", "max_msgs": 2}));
        (0..3).for_each(|_| b.store("LOG", &[], "a well kept secret"));
        let portraits = [a, b].map(|mut api| api.portrait("LOG"));

        let folder =
            server.end(libc::SIGTERM, MIDGE).file("wrong.conf", config("new", "key: barley"));
        let folder = folder.config(&config("new", "key: rye, prev_key: sesame"));
        expect_refusal(&folder, &["store", "new"], &["'A > LOG': it is encrypted: use -c"]);
        expect_refusal(&folder, &["-c", "wrong.conf", "store", "new"], &["neither `key` nor"]);
        import(&folder, &["-c", "server.conf", "store/jetstream", "new"]).expect_success();
        let files = contents(&folder.path("new")).into_values().flatten();
        assert!(files.into_iter().all(|it| memchr::memmem::find(&it, b"well kept").is_none()));

        let server = folder.file("server.conf", config("new", "key: rye")).start();
        for (mut api, portrait) in log_in(&server).into_iter().zip(&portraits) {
            assert_alike(&api.portrait("LOG"), portrait);
        }
    }
}

#[test]
fn damage_is_refused_unless_it_is_to_be_skipped() {
    let server = Launch::of(Kind::NatsServer).config(ENABLED).start();
    Api::of(&server).fill_log(json!({}));
    let folder = server.end(libc::SIGTERM, MIDGE);
    expect_refusal(&folder, &["store"], &["Usage: midge import"]);
    expect_refusal(&folder, &["absent", "new"], &["absent: No such file"]);
    expect_refusal(&folder, &[LOG, "new"], &["holds no streams of nats-server"]);
    expect_refusal(&folder, &["store", "store/new"], &["lies within the source"]);

    let text = "text ".repeat(37);
    let (path, mut block, at) = contents(&folder.path(LOG))
        .into_iter()
        .find_map(|(path, it)| {
            Some((path, it.clone()?, memchr::memmem::find(&it?, text.as_bytes())?))
        })
        .unwrap();
    block[at] ^= 1;
    fs::write(path, block).unwrap();
    let flaw = "message 37 does not match its checksum";
    expect_refusal(&folder, &["store", "new"], &["'$G > LOG'", flaw, "--skip-damage"]);

    // As a mount point would be, with what an import that was killed has left.
    fs::create_dir_all(folder.path("new/jetstream.importing/unfinished/blocks")).unwrap();
    let finished = import(&folder, &["--skip-damage", "store", "new"]).expect_success();
    assert_contains(&finished.stdout, flaw);
    assert_eq!(fs::read_dir(folder.path("new")).unwrap().count(), 1);
    let server = folder.config(IMPORTED).start();
    assert_fields(&Api::of(&server).state("LOG"), json!({"messages": 32, "last_seq": 40}));
}

#[test]
fn a_missing_block_or_a_damaged_length_is_not_taken_for_nothing() {
    let server = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let mut api = Api::of(&server);
    // With such a limit its blocks are of 32,000 bytes.
    api.add_stream(json!({"name": "S", "max_bytes": 120_000}));
    (0..11).for_each(|_| _ = api.publish("S", &[], "x".repeat(10_000)));
    let folder = server.end(libc::SIGTERM, MIDGE);
    let file = |name: &str| folder.path(&format!("store/jetstream/$G/streams/S/msgs/{name}"));

    fs::rename(file("2.blk"), file("aside")).unwrap();
    expect_refusal(&folder, &["store", "new"], &["2.blk: it is missing or empty"]);
    fs::rename(file("aside"), file("2.blk")).unwrap();

    // As after a kill, only the records themselves say where the stream ends.
    fs::remove_file(file("index.db")).unwrap();
    let mut last = fs::read(file("4.blk")).unwrap();
    last[2] ^= 1;
    fs::write(file("4.blk"), last).unwrap();
    expect_refusal(&folder, &["store", "new"], &["4.blk", "bytes cannot be read"]);
    let finished = import(&folder, &["--skip-damage", "store", "new"]).expect_success();
    assert_contains(&finished.stdout, "$G > S: 10 messages");
    assert_contains(&finished.stdout, "last sequence 11");
}

#[test]
fn a_server_leaves_the_store_alone_and_names_the_command() {
    let server = Launch::of(Kind::NatsServer).config(ENABLED).start();
    Api::of(&server).add_stream(json!({"name": "S"}));
    let folder = server.end(libc::SIGTERM, MIDGE);
    let (store, before) = (folder.path("store"), contents(&folder.path("store")));
    for directory in [store.clone(), store.join("jetstream")] {
        let launch = Launch::of(MIDGE).args(["-js", "-sd", directory.to_str().unwrap()]);
        launch.run().expect_failure(&["nats-server's streams", "midge import"]);
        assert!(contents(&store) == before);
    }
}

#[test]
fn a_cluster_members_store_becomes_a_cluster_again() {
    let config = |_| "accounts { $SYS { users: [{user: sys, password: sys}] } }".into();
    let mut cluster = Cluster::of(&[Kind::NatsServer; 3], config);
    let mut api = Api::of(&cluster[0]);
    let mut stream = json!({"name": "S", "num_replicas": 3});
    eventually("a stream", || api.call("STREAM.CREATE.S", stream.clone())["error"].is_null());
    eventually("its leader", || !api.send("S", &[], "first").answer().is_no_responders());
    (0..9).for_each(|n| api.store("S", &[], n.to_string()));
    api.add_reader("S", "C", json!({"num_replicas": 3}));
    let pull = "$JS.API.CONSUMER.MSG.NEXT.S.C";
    let ack = poll("a delivery", || api.send(pull, &[], "1").answer().reply);
    api.confirm(&ack, "+ACK");
    let portrait = api.portrait("S");
    eventually("s0 to have it all", || {
        let jsz = get(cluster[0].monitor_address(), "/jsz?consumers=true").json();
        let stream = &jsz["account_details"][0]["stream_detail"][0];
        let floor = &stream["consumer_detail"][0]["ack_floor"]["stream_seq"];
        stream["state"]["messages"] == 10 && *floor == 1
    });

    for at in 0..3 {
        cluster.change_kind(at, MIDGE);
        cluster.stop(at);
    }
    let (old, folder) = (cluster.store(0), Launch::of(MIDGE));
    let finished = import(&folder, &[old.to_str().unwrap(), "new"]).expect_success();
    assert_contains(&finished.stdout, "it had 3 replicas, and has one now");
    (0..3).for_each(|at| fs::remove_dir_all(cluster.store(at)).unwrap());
    fs::rename(folder.path("new/jetstream"), old).unwrap();
    (0..3).for_each(|at| cluster.restart(at));
    cluster.expect_healthy();

    let mut api = Api::of(&cluster[1]);
    eventually("its adoption", || api.call("STREAM.UPDATE.S", stream.clone())["error"].is_null());
    stream = api.ok("STREAM.INFO.S", Value::Null);
    assert_eq!(stream["config"]["num_replicas"], 3);
    assert_alike(&api.portrait("S"), &portrait);
}
