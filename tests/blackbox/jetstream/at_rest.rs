//! Compression, encryption and `midge check`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::formats::{check, fill_first, fill_second};
use super::{Api, ENABLED, everywhere};
use crate::support::cluster::Cluster;
use crate::support::{Finished, Kind, Launch, assert_contains, assert_fields, get, numbered};

/// Of what [`fill_first`] and [`fill_second`] store.
const CLEAR: [&str; 7] = ["\"JOBS\"", "worker", "log.0", "key.b", "Colour", "pending", "........"];

fn config(keys: &str) -> String {
    format!("jetstream {{ store_dir: store, {keys} }}\n")
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(contents(&path)),
            false => _ = files.insert(path.clone(), fs::read(path).unwrap()),
        }
    }
    files
}

fn clear_words(store: &Path) -> Vec<&'static str> {
    let files = contents(store);
    let is_found = |word: &&str| {
        files.values().any(|bytes| memchr::memmem::find(bytes, word.as_bytes()).is_some())
    };
    CLEAR.into_iter().filter(is_found).collect()
}

fn blocks(store: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = contents(store);
    files.retain(|path, _| path.extension().is_some_and(|it| it == "block"));
    files
}

fn midge_check(store: &Path, keys: Option<&str>) -> Finished {
    let launch = Launch::midge().without_address().args(["check", store.to_str().unwrap()]);
    launch.config(&keys.map(config).unwrap_or_default()).run()
}

#[test]
fn compression_is_switched_by_an_update_and_changes_no_size_that_clients_see() {
    everywhere(|server| {
        let mut api = Api::of(server);
        for (name, storage) in [("F", "file"), ("M", "memory")] {
            let config = |how| json!({"name": name, "storage": storage, "compression": how});
            assert_eq!(api.add_stream(config("s2"))["config"]["compression"], "s2");
            for (seq, how) in [(1, "none"), (2, "s2")] {
                api.publish(name, &[], numbered(seq, 1000));
                let updated = api.ok(&format!("STREAM.UPDATE.{name}"), config(how));
                assert_eq!(updated["config"]["compression"], how);
            }
        }
        assert_fields(&api.state("F"), json!({"messages": 2, "bytes": 2062}));
    });
}

#[test]
fn a_compressed_stream_takes_less_room() {
    let sizes = ["none", "s2"].map(|compression| {
        let server = Launch::of(Kind::Midge(2)).config(ENABLED).start();
        fill_first(&mut Api::of(&server), 1, compression);
        let launch = server.end(libc::SIGTERM, Kind::Midge(1));
        let size: usize = blocks(&launch.path("store")).values().map(Vec::len).sum();
        let server = launch.config(ENABLED).start();
        fill_second(&mut Api::of(&server));
        check(&server);
        size
    });
    assert!(0 < sizes[1] && sizes[1] < sizes[0] / 5, "{sizes:?}");
}

#[test]
fn a_store_is_encrypted_and_given_another_cipher_and_key_as_nats_server_is_told_to() {
    let server = Launch::of(Kind::Midge(2)).config(ENABLED).start();
    fill_first(&mut Api::of(&server), 1, "none");
    let server = server.end(libc::SIGTERM, Kind::Midge(2)).config(ENABLED).start();
    fill_second(&mut Api::of(&server));
    let mut launch = server.end(libc::SIGKILL, Kind::Midge(1));
    let store = launch.path("store");
    assert_eq!(clear_words(&store), CLEAR);
    for (keys, cipher) in [
        ("key: $FIRST", "ChaCha20-Poly1305"),
        ("ek: s3cret-one, cipher: AES", "AES-GCM"),
        ("encryption_key: s3cret-two, prev_key: s3cret-one, cipher: chacha", "ChaCha20-Poly1305"),
    ] {
        let config = config(keys);
        let server = launch.config(&config).env("FIRST", "s3cret-one").args(["-DV"]);
        let server = server.monitored().start();
        assert_contains(&server.log(), &format!("Encryption:      {cipher}"));
        let pages = ["/varz", "/jsz?config=true"].map(|it| get(server.monitor_address(), it).body);
        assert!(!(pages.concat() + &server.log()).contains("s3cret"));
        launch = server.end(libc::SIGKILL, Kind::Midge(3));
        assert_eq!(clear_words(&store), [""; 0]);
    }

    let before = contents(&store);
    for (keys, why) in [("key: s3cret-one", "another key"), ("key: ''", "no key is configured")] {
        let config = format!("jetstream {{ store_dir: {store:?}, {keys} }}");
        Launch::of(Kind::Midge(1)).config(&config).run().expect_failure(&[why]);
    }
    assert!(contents(&store) == before);
    let mut server = launch.config(&config("key: s3cret-two")).start();
    check(&server);
    fs::write(server.path("server.conf"), config("key: s3cret-three")).unwrap();
    server.process.signal(libc::SIGHUP);
    server.expect_log("jetstream key or cipher");
}

#[test]
fn keys_that_make_no_sense_are_refused_by_name() {
    for (keys, why) in [
        ("key: s3cret, cipher: rot13", "cipher must be 'chachapoly' or 'aes'"),
        ("prev_key: s3cret", "prev_key needs a key"),
        ("key: [s3cret]", "key must be a string"),
        ("tpm { keys_file: keys }", "\"tpm\" is not supported"),
    ] {
        let finished = Launch::midge().config(&config(keys)).run().expect_failure(&[why]);
        assert!(!finished.output.contains("s3cret"));
    }
}

#[test]
fn each_server_of_a_cluster_has_a_key_of_its_own_and_mends_from_the_others() {
    let keys = ["key: one", "key: two, cipher: aes", ""];
    let mut cluster = Cluster::of(&[1, 2, 1].map(Kind::Midge), |at| config(keys[at]));
    fill_first(&mut Api::of(&cluster[0]), 3, "s2");
    fill_second(&mut Api::of(&cluster[0]));
    cluster.expect_healthy();
    (0..3).for_each(|at| cluster.stop(at));
    for (at, keys) in keys.into_iter().enumerate() {
        assert_eq!(clear_words(&cluster.store(at)).is_empty(), !keys.is_empty());
        midge_check(&cluster.store(at), Some(keys)).expect_success();
    }
    for (path, _) in blocks(&cluster.store(0)) {
        fs::remove_file(path).unwrap();
    }
    (0..3).for_each(|at| cluster.restart(at));
    cluster.expect_healthy();
    check(&cluster[0]);
}

#[test]
fn check_lists_damage_by_stream_and_sequence_and_changes_nothing() {
    let keys = Some("key: s3cret");
    let server = Launch::of(Kind::Midge(2)).config(&config("key: s3cret")).start();
    let store = server.path("store");
    fill_first(&mut Api::of(&server), 1, "none");
    midge_check(&store, keys).expect_failure(&["another server has this store open"]);
    let launch = server.end(libc::SIGTERM, Kind::Midge(1));
    for (path, keys, why) in [
        (&store, None, "no key is configured"),
        (&store, Some("key: wrong"), "another key"),
        (&store.join("jetstream/journal"), None, "holds no store"),
        (&store.join("absent"), None, "No such file"),
    ] {
        assert_eq!(midge_check(path, keys).expect_failure(&[why]).status.code(), Some(2));
    }
    let report = midge_check(&store.join("jetstream"), keys).expect_success().stdout;
    assert_contains(&report, "Stream '$G > LOG': 199 messages, sequences 1000 to 1199");
    assert_contains(&report, "The store is sound: 4 streams, 202 messages");

    let (path, mut bytes) = blocks(&store).pop_first().unwrap();
    bytes[100] ^= 1;
    fs::write(&path, bytes).unwrap();
    let before = contents(&store);
    let damaged = midge_check(&store, keys).expect_failure(&[
        "Stream '$G > LOG': DAMAGE: sequences 1000-1009, 1011-",
        path.file_name().unwrap().to_str().unwrap(),
        "The store is damaged",
    ]);
    assert!(damaged.status.code() == Some(1) && contents(&store) == before);
    let server = launch.config(&config("key: s3cret")).start();
    let mut api = Api::of(&server);
    assert_ne!(api.call("STREAM.MSG.GET.LOG", json!({"seq": 1000}))["error"], Value::Null);
    api.ok("STREAM.MSG.GET.LOG", json!({"seq": 1020}));
}
