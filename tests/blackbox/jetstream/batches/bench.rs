//! Every mode of `nats bench js` and `nats bench kv`. Its stream allows both kinds of batch.

use serde_json::Value;

use crate::jetstream::{Api, everywhere};
use crate::support::{Process, Server, assert_contains, isolated, tool};

const MESSAGES: u64 = 200;

#[track_caller]
fn bench(server: &Server, mode: &str) {
    eprintln!("--- {mode}");
    let mut nats = isolated(tool("nats"), &server.path(""));
    nats.args(["--server", &server.url(), "--timeout=60s", "bench"]).args(mode.split(' '));
    nats.args(["--clients=2", "--no-progress", &format!("--msgs={MESSAGES}")]);
    assert_contains(&Process::spawn(&mut nats).wait().expect_success().output, "msgs/sec");
}

#[test]
fn every_mode_runs() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let modes = ["sync", "async", "atomic --batch=30", "fast --batch=30"];
        for (mode, runs) in modes.into_iter().zip(1..) {
            bench(server, &format!("js pub {mode} load --create --maxbytes=16MB"));
            assert_eq!(api.state("benchstream")["messages"], runs * MESSAGES, "{mode}");
        }
        for mode in [
            "ordered",
            "consume --batch=50",
            "fetch --batch=50",
            "get sync",
            "get batch --batch=50",
        ] {
            bench(server, &format!("js {mode}"));
        }
        bench(server, "kv put --maxbytes=16MB");
        assert_eq!(
            api.ok("STREAM.INFO.KV_benchbucket", Value::Null)["state"]["messages"],
            MESSAGES
        );
        bench(server, "kv get");
    });
}
