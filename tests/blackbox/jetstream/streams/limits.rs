//! A stream's own limits, and those of its account and its server.

use serde_json::{Value, json};

use super::{STORAGES, ack, config, fill, kept, refusal, update, with_stream};
use crate::jetstream::{Api, assert_error};
use crate::support::{KIB, eventually, on_every_server};

#[test]
fn the_oldest_make_way() {
    with_stream(json!({"max_msgs": 4, "max_msgs_per_subject": 2}), |api, _| {
        fill(api, "abbb");
        assert_eq!(kept(api), [1, 3, 4]);
        fill(api, "cd");
        assert_eq!(kept(api), [3, 4, 5, 6]);
        let half = api.state("S")["bytes"].as_u64().unwrap() / 2;
        update(api, json!({"max_bytes": half}));
        assert_eq!(kept(api), [5, 6]);
    });
}

#[test]
fn a_full_stream_that_discards_new_takes_only_replacements() {
    with_stream(json!({"discard": "new", "max_msgs": 2, "max_msgs_per_subject": 1}), |api, _| {
        fill(api, "ab");
        assert_eq!(api.publish("s.c", &[], "c"), refusal(503, 10077, "maximum messages exceeded"));
        assert_eq!(api.publish("s.a", &[], "a"), ack(3));

        let bytes = api.state("S")["bytes"].take();
        update(api, json!({"max_msgs": -1, "max_bytes": bytes}));
        let too_large = refusal(503, 10077, "maximum bytes exceeded");
        assert_eq!(api.publish("s.c", &[], ""), too_large);
        assert_eq!(api.publish("s.a", &[], "longer"), too_large);
        assert_eq!(api.publish("s.a", &[], "A"), ack(4));
        assert_eq!(kept(api), [2, 4]);
    });
}

#[test]
fn a_full_subject_that_discards_new_takes_only_rollups() {
    let extra = json!({
        "discard": "new",
        "discard_new_per_subject": true,
        "max_msgs_per_subject": 2,
        "allow_rollup_hdrs": true,
    });
    with_stream(extra, |api, _| {
        fill(api, "aab");
        let full = refusal(503, 10077, "maximum messages per subject exceeded");
        assert_eq!(api.publish("s.a", &[], ""), full);
        assert_eq!(api.publish("s.a", &["Nats-Rollup: sub"], ""), ack(4));
        assert_eq!(api.publish("s.a", &[], ""), ack(5));
    });
}

#[test]
fn messages_expire_unprompted() {
    with_stream(json!({"max_age": 100_000_000}), |api, _| {
        for round in [2, 4] {
            fill(api, "ab");
            eventually("them to expire", || api.state("S")["first_seq"] == round + 1);
        }
    });
}

/// Publishes until one is refused, and returns how many were not.
fn fill_up(api: &mut Api, subject: &str, err_code: u16) -> usize {
    let mut answers = (0..100).map(|_| api.publish(subject, &[], [0; 10 * KIB])).enumerate();
    let (taken, answer) = answers.find(|(_, it)| it.get("error").is_some()).expect("a refusal");
    assert_error(&answer, err_code);
    taken
}

#[test]
fn an_account_s_streams_share_its_quota() {
    let accounts = "jetstream { store_dir: store }
        accounts { A { jetstream { max_mem: 100KB, max_file: 100KB }, users [{user: a, password: a}] } }
        no_auth_user: a";
    on_every_server(accounts, |server| {
        let mut api = Api::of(server);
        for storage in STORAGES {
            api.add_stream(config(storage, &json!({})));
            api.add_stream(config(storage, &json!({"name": "T", "subjects": ["t"]})));
            api.publish("t", &[], [0; 30 * KIB]);
            assert_eq!(fill_up(&mut api, "s.a", 10002), 6);
            api.ok("STREAM.DELETE.T", Value::Null);
            assert_eq!(fill_up(&mut api, "s.a", 10002), 3);
            api.ok("STREAM.PURGE.S", Value::Null);
            assert_eq!(fill_up(&mut api, "s.a", 10002), 9);
            api.ok("STREAM.DELETE.S", Value::Null);
        }
    });
}

#[test]
fn a_full_server_refuses() {
    on_every_server("jetstream { store_dir: store, max_mem: 100KB, max_file: 100KB }", |server| {
        let mut api = Api::of(server);
        for storage in STORAGES {
            api.add_stream(config(storage, &json!({})));
            assert_eq!(fill_up(&mut api, "s.a", 10023), 10);
            api.ok("STREAM.DELETE.S", Value::Null);
        }
    });
}
