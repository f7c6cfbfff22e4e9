//! The `nats` command line.

use serde_json::json;

use super::at_each_shard_count;
use crate::support::{Process, Server, assert_contains, assert_fields, isolated, tool};

pub fn nats(server: &Server, args: &str) -> Process {
    let mut command = isolated(tool("nats"), &server.path(""));
    Process::spawn(command.args(["--server", &server.url(), "--timeout=60s"]).args(args.split(' ')))
}

#[track_caller]
pub fn run(server: &Server, args: &str) -> String {
    nats(server, args).wait().expect_success().output
}

/// Starts a command, and waits until it has made this many subscriptions.
#[track_caller]
fn listen(server: &Server, subscriptions: usize, args: &str) -> Process {
    server.expect_count("connections", 0);
    let before = server.varz()["subscriptions"].as_u64().unwrap() as usize;
    let process = nats(server, args);
    server.expect_count("subscriptions", before + subscriptions);
    process
}

#[test]
fn pub_and_sub() {
    at_each_shard_count(|server| {
        let mut subscriber = listen(server, 1, "sub greet.* --count=3");
        run(server, "pub greet.joe hello-{{Count}} --count=3 -H Colour:red");
        let heard = subscriber.wait().expect_success().output;
        for part in ["Received on \"greet.joe\"", "Colour: red", "hello-1", "hello-2", "hello-3"] {
            assert_contains(&heard, part);
        }
    });
}

#[test]
fn request_and_reply() {
    at_each_shard_count(|server| {
        assert_contains(&nats(server, "request help please").wait().output, "No responders");
        let _replier = listen(server, 1, "reply help re:{{Request}}");
        assert_contains(&run(server, "request help please"), "re:please");
    });
}

#[test]
fn bench_pub_and_sub() {
    at_each_shard_count(|server| {
        let common = "load --clients=2 --msgs=20000 --size=128 --no-progress";
        let mut subscribers = listen(server, 2, &format!("bench sub {common}"));
        assert_contains(&run(server, &format!("bench pub {common}")), "msgs/sec");
        assert_contains(&subscribers.wait().expect_success().output, "msgs/sec");
        server.expect_count("in_msgs", 20_000);
        assert_fields(&server.varz(), json!({"out_msgs": 40_000, "out_bytes": 40_000 * 128}));
    });
}

#[test]
fn bench_service() {
    at_each_shard_count(|server| {
        // Each instance has its endpoint, and three verbs at three scopes for discovery.
        let _service = listen(server, 2 * 10, "bench service serve work --clients=2 --no-progress");
        let report =
            run(server, "bench service request work --clients=2 --msgs=1000 --no-progress");
        assert_contains(&report, "msgs/sec");
        server.expect_count("out_msgs", 2 * 1000);
    });
}
