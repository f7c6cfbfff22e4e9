//! `nats bench js pub`, which makes its stream with both kinds of batch allowed.

use serde_json::Value;

use crate::jetstream::{Api, everywhere};
use crate::support::{Process, assert_contains, isolated, tool};

/// It does not try `atomic` or `fast` unless the server announces API level 2 or 4.
#[test]
fn sync_and_async_publishing_create_their_stream_and_store_all() {
    everywhere(|server| {
        let mut api = Api::of(server);
        for (mode, messages) in [("sync", 100), ("async", 4000)] {
            let mut nats = isolated(tool("nats"), &server.path(""));
            nats.args(["--server", &server.url(), "--timeout=60s", "bench", "js", "pub", mode]);
            nats.args(["load", "--create", "--maxbytes=16MB", "--clients=2", "--no-progress"]);
            let finished = Process::spawn(nats.arg(format!("--msgs={messages}"))).wait();
            assert_contains(&finished.expect_success().output, "msgs/sec");
            assert_eq!(api.state("benchstream")["messages"], messages, "{mode}");
            api.ok("STREAM.DELETE.benchstream", Value::Null);
        }
    });
}
