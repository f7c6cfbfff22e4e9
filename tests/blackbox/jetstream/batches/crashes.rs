//! What is left of atomic batches when their server is killed.

use libc::SIGKILL;
use serde_json::json;

use super::configure;
use crate::jetstream::{Api, ENABLED};
use crate::support::{Kind, Launch};

/// Together they are several times what the journal usually writes at once.
const MESSAGES: u64 = 7;
const PAYLOAD_LEN: usize = 500_000;

fn send_batch(api: &mut Api, payload: &[u8]) {
    for seq in 1..=MESSAGES {
        let end = if seq == MESSAGES { "Nats-Batch-Commit: 1" } else { "A: b" };
        api.send(
            "s.a",
            &["Nats-Batch-Id: b", &format!("Nats-Batch-Sequence: {seq}"), end],
            payload,
        );
    }
}

#[test]
fn a_batch_is_whole_or_absent_after_a_kill() {
    let mut server = Launch::of(Kind::Midge(1)).config(ENABLED).start();
    configure(&mut Api::of(&server), "CREATE", &json!({}));
    let payload = vec![1; PAYLOAD_LEN];
    for round in 0..6 {
        let mut api = Api::of(&server);
        (0..3).for_each(|_| send_batch(&mut api, &payload));
        // The kill comes as the first is acknowledged, with the others on their way to the disk.
        (1..MESSAGES).for_each(|_| assert!(api.answer().payload.is_empty()));
        let acknowledged = api.json()["seq"].as_u64().unwrap();
        server = server.end(SIGKILL, Kind::Midge(1 + round % 2)).config(ENABLED).start();

        let state = Api::of(&server).state("S");
        let messages = state["messages"].as_u64().unwrap();
        assert!(messages >= acknowledged && messages.is_multiple_of(MESSAGES), "{state}");
        assert_eq!(state["last_seq"], messages);
    }
}
