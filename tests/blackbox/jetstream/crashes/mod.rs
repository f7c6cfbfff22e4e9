//! The real binary, killed again and again while it is busy, keeps all that it acknowledged.

mod ledger;
mod load;

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use super::Api;
use crate::support::{Kind, Launch, Message};
use ledger::Ledger;
use load::Load;

const SHARD_COUNTS: [usize; 8] = [1, 4, 4, 2, 1, 3, 1, 2];

#[test]
fn sigkill_under_load_loses_nothing_acknowledged() {
    survives("jetstream { store_dir: store }", 1);
}

#[test]
fn nor_does_it_with_a_sync_interval() {
    survives("jetstream { store_dir: store, sync_interval: 2m }", 2);
}

fn survives(config: &str, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut ledger = Ledger::default();
    let mut server = Launch::of(Kind::Midge(2)).config(config).monitored().start();
    load::set_up(&mut Api::of(&server));
    for shards in SHARD_COUNTS {
        let mut load = Load::new(server.client(), rng.fork(), &mut ledger);
        load.run(rng.usize(300..2000));
        let launch = server.end(libc::SIGKILL, Kind::Midge(shards));
        load.hear_last_answers();
        eprintln!("=== restarting with {shards} shards");
        server = launch.config(config).monitored().start();
        ledger.audit(&server);
    }
    Load::new(server.client(), rng, &mut ledger).consume_the_rest();
    ledger.audit(&server);
}

/// Every message in a stream that allows direct gets, by sequence.
#[track_caller]
pub(super) fn contents(api: &mut Api, stream: &str) -> BTreeMap<u64, Message> {
    let mut messages = BTreeMap::new();
    loop {
        let next = messages.last_key_value().map_or(1, |(seq, _)| seq + 1);
        let request = json!({"seq": next, "batch": 100}).to_string();
        api.send(&format!("$JS.API.DIRECT.GET.{stream}"), &[], request);
        loop {
            let answer = api.answer();
            match answer.headers.get(..12) {
                Some("NATS/1.0 204") => break,
                Some("NATS/1.0 404") => return messages,
                _ => messages.insert(answer.header("Nats-Sequence").parse().unwrap(), answer),
            };
        }
    }
}
