//! The flags, and the keys of the config file.

use serde_json::{Value, json};

use super::{Api, BOTH};
use crate::jetstream::ENABLED;
use crate::support::links::Port;
use crate::support::{Finished, Kind, Launch, assert_contains, assert_fields, on_each};

fn check(kind: Kind, config: &str) -> Finished {
    Launch::of(kind).config(config).args(["-t"]).run()
}

#[test]
fn the_verdict_on_a_file_is_that_of_nats_server() {
    let valid = [
        "jetstream: true",
        "jetstream: Enabled, store_dir: d",
        "jetstream: disable",
        "jetstream {}",
        "jetstream { enable: false, store: d }",
        "jetstream { max_mem: 1G, max_file: '2T', StoreDir: d }",
        "jetstream { max_memory_store: 0, max_file_store: -1 }",
        "jetstream { max_mem_store: '' }",
        "jetstream { sync: Always, strict: false, domain: hub }",
        "jetstream { sync_interval: '10s' }",
        "jetstream { max_buffered_msgs: 1, max_buffered_size: '1M', request_queue_limit: 0 }",
        "jetstream { limits { max_ack_pending: 1, max_request_batch: 2, duplicate_window: '1m' } }",
        "accounts { A { jetstream: enabled }, B { jetstream: false }, C { jetstream {} } }",
        "accounts { A { jetstream { mem: 1M, disk: 1G, streams: -1, consumers: 0 } } }",
        "accounts { A { jetstream { max_bytes: true, cluster_traffic: system } } }",
    ];
    let invalid = [
        "jetstream: maybe",
        "jetstream: 1",
        "jetstream { enabled: enabled }",
        "jetstream { max_memory: 1G }",
        "jetstream { max_mem: '1GB' }",
        "jetstream { max_mem: '1024' }",
        "jetstream { max_file: 1.5 }",
        "jetstream { sync_interval: never }",
        "jetstream { sync_interval: 10 }",
        "jetstream { strict: 1 }",
        "jetstream { store_dir: a }, store_dir: b",
        "jetstream { max_buffered_msgs: '1K' }",
        "jetstream { limits: 1 }",
        "jetstream { limits { duplicate_window: 5 } }",
        "jetstream { limits { max_streams: 5 } }",
        "accounts { A { jetstream: maybe } }",
        "accounts { A { jetstream { max_mem: '1G' } } }",
        "accounts { A { jetstream { max_bytes: 1 } } }",
        "accounts { A { jetstream { max_file_store: 1 } } }",
        "accounts { A { jetstream { cluster_traffic: mine } } }",
    ];
    for kind in BOTH {
        for (configs, is_valid) in [(&valid[..], true), (&invalid[..], false)] {
            for config in configs {
                assert_eq!(check(kind, config).status.success(), is_valid, "{kind:?}: {config}");
            }
        }
    }
}

#[test]
fn flags_turn_it_on_and_off_and_place_the_store() {
    for kind in BOTH {
        for (config, args, parent) in [
            ("", "-js -sd one", Some("one")),
            ("jetstream: false, store_dir: two", "--jetstream", Some("two")),
            ("jetstream: on", "--store_dir=three", Some("three")),
            ("jetstream { store_dir: two }", "-js=false", None),
            ("", "-sd one", None),
        ] {
            let server = Launch::of(kind).config(config).args(args.split(' ')).start();
            assert_eq!(server.dial().info["jetstream"] == true, parent.is_some(), "{args}");
            if let Some(parent) = parent {
                assert_contains(
                    &server.expect_log("Store Directory:"),
                    &format!("{parent}/jetstream"),
                );
                assert!(server.path(parent).join("jetstream").is_dir());
            }
        }
    }
}

#[test]
fn a_failed_start_has_the_words_that_launchers_look_for() {
    for kind in BOTH {
        for config in ["port: : 1", "jetstream { store_dir: 'store }", "a: [1 2]"] {
            check(kind, config).expect_failure(&["Parse error"]);
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        let launch = Launch::of(kind).args(["-js", "-sd", file.path().to_str().unwrap()]);
        launch.run().expect_failure(&["storage directory", "ot a directory"]);
    }
}

#[test]
fn a_flag_overrides_the_files_directory_where_nats_server_refuses_both() {
    let server = Launch::of(Kind::Midge(1)).config(ENABLED).args(["-sd", "other"]).start();
    assert!(server.path("other/jetstream").is_dir() && !server.path("store").exists());
}

#[test]
fn accounts_cannot_be_promised_more_than_the_server_may_use() {
    for kind in BOTH {
        for (key, resource) in [("max_mem", "memory"), ("max_file", "storage")] {
            let launch = |second: u32| {
                Launch::of(kind).config(&format!(
                    "jetstream {{ store_dir: store, {key}: 1000 }}
                    accounts {{
                        A {{ jetstream {{ {key}: 600 }} }}
                        B {{ jetstream {{ {key}: {second} }} }}
                        C {{ jetstream: enabled }}
                    }}"
                ))
            };
            launch(400).start();
            launch(401).run().expect_failure(&[&format!("insufficient {resource} resources")]);
        }
    }
}

#[test]
fn in_a_cluster_an_account_may_be_promised_more_than_one_server_has() {
    let peer = Port::reserve();
    let config = format!(
        "server_name: a, jetstream {{ store_dir: store, max_mem: 1MB, max_file: 1MB }}
        cluster {{ name: east, listen: '127.0.0.1:-1', routes: ['nats://{peer}'] }}
        accounts {{ A {{ jetstream {{ max_mem: 3MB, max_file: 3MB }} }} }}"
    );
    for kind in BOTH {
        check(kind, &config).expect_success();
        Launch::of(kind).config(&config).start().expect_serving();
    }
}

#[test]
fn a_domain_is_one_token() {
    for kind in BOTH {
        for domain in ["a.b", "a b", "*"] {
            let config = format!("jetstream {{ store_dir: store, domain: '{domain}' }}");
            Launch::of(kind).config(&config).run().expect_failure(&["domain"]);
        }
    }
}

#[test]
fn without_a_directory_the_store_is_temporary_and_the_log_says_so() {
    for kind in BOTH {
        let launch = Launch::of(kind).args(["-js"]);
        let temporary = launch.path("");
        let server = launch.env("TMPDIR", temporary.to_str().unwrap()).start();
        server.expect_log("Temporary storage directory used");
        assert!(server.path("nats/jetstream").is_dir());
    }
}

#[test]
fn a_size_in_quotes_counts_in_powers_of_two() {
    on_each(BOTH, "jetstream { store_dir: store, max_mem: '1M', max_file: 1M }", |server| {
        let config = &server.varz()["jetstream"]["config"];
        assert_fields(config, json!({"max_memory": 1 << 20, "max_storage": 1_000_000}));
    });
}

#[test]
fn a_domain_leads_to_the_api_and_to_buckets() {
    on_each(BOTH, "jetstream { store_dir: store, domain: hub }", |server| {
        let mut api = Api::of(server);
        let mut ask = |subject: &str, body: Value| {
            let body = if body.is_null() { String::new() } else { body.to_string() };
            api.publish(&format!("$JS.hub.API.{subject}"), &[], body)
        };
        assert_eq!(ask("INFO", Value::Null)["domain"], "hub");
        let config =
            json!({"name": "S", "subjects": ["$KV.b.>", "$OBJ.b.>"], "allow_direct": true});
        assert_eq!(ask("STREAM.CREATE.S", config)["did_create"], true);
        assert_fields(&ask("$KV.b.key", json!(7)), json!({"seq": 1, "domain": "hub"}));
        assert_eq!(ask("$OBJ.b.C.x", json!(8))["seq"], 2);
        assert_eq!(ask("DIRECT.GET.S.$KV.b.key", Value::Null), 7);
        let consumer = json!({"stream_name": "S", "config": {"durable_name": "C"}});
        assert_eq!(ask("CONSUMER.CREATE.S.C", consumer)["num_pending"], 2);
        assert_eq!(ask("CONSUMER.MSG.NEXT.S.C", Value::Null), 7);
    });
}

#[test]
fn a_pin_names_a_stream_and_a_shard_that_exists() {
    let pinned =
        |pins| check(Kind::Midge(2), &format!("jetstream: on\nshards {{ streams {{ {pins} }} }}"));
    assert!(pinned("ORDERS: 1, 'A/B': 0").status.success());
    pinned("ORDERS: 2").expect_failure(&["server.conf:2:", "ORDERS", "shard 2"]);
    pinned("ORDERS: -1").expect_failure(&["must be from 0"]);
    pinned("'A/': 0").expect_failure(&["ACCOUNT/STREAM"]);
    pinned("'a.b': 0").expect_failure(&["ACCOUNT/STREAM"]);
}
