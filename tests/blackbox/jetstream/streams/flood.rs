//! Publishers that outrun their stream.

use serde_json::json;

use super::{STORAGES, ack, config};
use crate::jetstream::{Api, assert_error, on_midge};
use crate::support::{KIB, Kind, on_each};

#[test]
fn a_flood_without_acknowledgements_loses_nothing() {
    const PUBLISHERS: usize = 3;
    const BURSTS: usize = 100;
    const BURST_LEN: usize = 64;
    on_midge(|server| {
        let mut api = Api::of(server);
        let frame = format!("PUB s.a {}\r\n{}\r\n", 4 * KIB, "x".repeat(4 * KIB));
        let burst = frame.repeat(BURST_LEN);
        for storage in STORAGES {
            api.add_stream(config(storage, &json!({"max_msgs": 1000})));
            std::thread::scope(|scope| {
                for _ in 0..PUBLISHERS {
                    scope.spawn(|| {
                        let mut publisher = server.client();
                        for _ in 0..BURSTS {
                            publisher.send(&burst);
                        }
                        // In a cluster a call could overtake them, but a publish cannot.
                        Api::over(publisher).publish("s.a", &[], "");
                    });
                }
            });
            assert_eq!(api.state("S")["last_seq"], PUBLISHERS * (BURSTS * BURST_LEN + 1));
            api.ok("STREAM.DELETE.S", json!(null));
        }
    });
}

#[test]
fn what_cannot_even_wait_is_refused() {
    const COUNT: u64 = 500;
    on_each([Kind::Midge(1)], "jetstream { store_dir: store, max_buffered_msgs: 10 }", |server| {
        let mut api = Api::of(server);
        api.add_stream(config("file", &json!({"allow_rollup_hdrs": true})));
        let inbox = &api.inbox;
        let with = |line| {
            let headers = format!("NATS/1.0\r\n{line}\r\n\r\n");
            format!("HPUB s.a {inbox} {0} {0}\r\n{headers}\r\n", headers.len())
        };
        let plain = format!("PUB s.a {inbox} 0\r\n\r\n");
        // While a removal is in flight, the condition after it cannot be decided.
        let start = with("Nats-Rollup: all") + &with("Nats-Expected-Last-Subject-Sequence: 1");
        api.connection.send(start + &plain.repeat(COUNT as usize - 2));
        let mut stored = 0;
        for _ in 0..COUNT {
            let answer = api.answer();
            let body = serde_json::from_slice(&answer.payload).unwrap();
            if answer.headers.is_empty() {
                stored += 1;
                assert_eq!(body, ack(stored));
            } else {
                assert_eq!(answer.headers, "NATS/1.0 429 Too Many Requests\r\n\r\n");
                assert_error(&body, 10167);
            }
        }
        assert!((11..COUNT).contains(&stored), "{stored} were stored");
        assert_eq!(api.state("S")["last_seq"], stored);
    });
}
