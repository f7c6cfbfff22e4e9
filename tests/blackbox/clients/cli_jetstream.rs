//! The `nats` command line, on streams, consumers and buckets.

use std::fs;

use serde_json::{Value, json};

use super::cli::{nats, run};
use super::with_jetstream;
use crate::support::{MIB, Server, assert_contains, assert_fields, eventually, pattern};

#[track_caller]
fn json_of(server: &Server, args: &str) -> Value {
    let output = nats(server, &format!("{args} --json")).wait().expect_success().stdout;
    serde_json::from_str(&output).unwrap_or_else(|_| panic!("no JSON: {output}"))
}

/// Runs each command, and finds the words in what it prints.
#[track_caller]
fn transcript(server: &Server, lines: &[(&str, &str)]) {
    for (args, words) in lines {
        assert_contains(&run(server, args), words);
    }
}

#[test]
fn stream() {
    with_jetstream(|server| {
        transcript(
            server,
            &[
                ("stream add ORDERS --subjects=orders.* --defaults", "Stream ORDERS was created"),
                ("pub orders.new order-{{Count}} --count=10 --jetstream", ""),
                ("pub orders.paid receipt --jetstream", "Sequence: 11"),
                ("stream edit ORDERS --max-msgs=8 --force", "was updated"),
                ("stream ls", "ORDERS"),
                ("stream report", "ORDERS"),
                ("stream find --names", "ORDERS"),
                ("stream subjects ORDERS", "orders.paid"),
                ("stream get ORDERS 5", "order-5"),
                ("stream get ORDERS --last-for=orders.new", "order-10"),
                ("stream rmm ORDERS 5 --force", ""),
                ("stream gaps ORDERS --force --no-progress", "5"),
                ("stream copy ORDERS COPY --subjects=copy", "Stream COPY was created"),
                ("stream seal COPY --force", "Sealed: true"),
                ("stream purge ORDERS --subject=orders.new --keep=2 --force", ""),
                ("account info", "Streams: 2"),
            ],
        );
        let state = json!({"messages": 3, "first_seq": 9, "last_seq": 11});
        assert_fields(&json_of(server, "stream info ORDERS")["state"], state);
        run(server, "stream rm ORDERS --force");
        assert_eq!(json_of(server, "stream ls"), json!(["COPY"]));
    });
}

#[test]
fn consumer() {
    with_jetstream(|server| {
        transcript(
            server,
            &[
                ("stream add JOBS --subjects=jobs --defaults", "was created"),
                ("pub jobs job-{{Count}} --count=5 --jetstream", ""),
                ("consumer add JOBS worker --pull --defaults", "JOBS > worker"),
                ("consumer next JOBS worker --count=2", "job-2"),
                ("consumer next JOBS worker --no-ack", "job-3"),
                ("consumer edit JOBS worker --description=busy --force", "busy"),
                ("consumer copy JOBS worker helper", "JOBS > helper"),
                ("consumer add JOBS pushed --target=out --deliver=last --defaults", "Subject: out"),
                ("sub out --count=1", "job-5"),
                ("consumer report JOBS", "helper"),
                ("consumer rm JOBS helper --force", ""),
            ],
        );
        let info = json_of(server, "consumer info JOBS worker");
        assert_fields(&info, json!({"num_pending": 2, "num_ack_pending": 1}));
        assert_eq!(json_of(server, "consumer ls JOBS"), json!(["pushed", "worker"]));
        assert_contains(&run(server, "sub --stream=JOBS --all --count=5"), "job-5");
    });
}

#[test]
fn kv() {
    with_jetstream(|server| {
        transcript(
            server,
            &[
                ("kv add settings --history=3", "History Kept: 3"),
                ("kv create settings colour red", "red"),
                ("kv put settings colour green", "green"),
                ("kv update settings colour blue 2", "blue"),
                ("kv get settings colour --revision=2", "green"),
                ("kv history settings colour", "red"),
                ("kv revert settings colour 1 --force", "red"),
                ("kv put settings size 9", "9"),
                ("kv ls settings", "size"),
                ("kv ls", "settings"),
            ],
        );
        nats(server, "kv update settings colour pink 1").wait().expect_failure(&["last sequence"]);
        let watcher = nats(server, "kv watch settings");
        eventually("the current values", || watcher.stdout().contains("size: 9"));
        run(server, "kv del settings size --force");
        eventually("the deletion", || watcher.stdout().contains("DEL"));
        run(server, "kv purge settings colour --force");
        nats(server, "kv get settings colour").wait().expect_failure(&["key not found"]);
        assert_contains(&run(server, "kv info settings"), "Values Stored: 3");
        run(server, "kv del settings --force");
    });
}

#[test]
fn object() {
    with_jetstream(|server| {
        fs::write(server.path("large.bin"), pattern(5 * MIB)).unwrap();
        transcript(
            server,
            &[
                ("object add files", "files"),
                ("object put files large.bin --no-progress", "5.0 MiB"),
                ("object ls files", "large.bin"),
                ("object info files large.bin", "Chunks: 40"),
                ("object get files large.bin --output=copy.bin --no-progress", "5.0 MiB"),
                ("object del files large.bin --force", ""),
                ("object ls files", "No entries"),
                ("object seal files --force", "sealed"),
            ],
        );
        assert!(fs::read(server.path("copy.bin")).unwrap() == pattern(5 * MIB));
    });
}

#[track_caller]
fn bench(server: &Server, modes: &[&str]) {
    for mode in modes {
        let report = run(server, &format!("bench {mode} --msgs=200 --no-progress"));
        assert_contains(&report, "msgs/sec");
    }
}

#[test]
fn bench_js() {
    with_jetstream(|server| {
        // `--create` would ask for atomic and fast batches, whatever the mode.
        run(server, "stream add benchstream --subjects=load --defaults");
        bench(server, &["js pub sync load", "js pub async load", "js pub async load --dedup"]);
        assert_eq!(json_of(server, "stream info benchstream")["state"]["messages"], 600);
        // These remove their consumer, whose name the later ones want for another kind.
        bench(server, &["oldjs ordered load", "oldjs push load", "oldjs pull load"]);
        bench(server, &["js ordered", "js consume", "js fetch", "js consume --doubleack"]);
        bench(server, &["js get sync", "js get batch"]);
    });
}

#[test]
fn bench_kv() {
    with_jetstream(|server| {
        bench(server, &["kv put", "kv get"]);
        assert_contains(&run(server, "kv info benchbucket"), "Values Stored: 200");
    });
}
