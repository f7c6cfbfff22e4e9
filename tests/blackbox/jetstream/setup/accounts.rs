//! Which accounts have JetStream, and with what limits.

use serde_json::{Value, json};

use super::{Api, BOTH, assert_error, expect_not_enabled, limits, log_in};
use crate::jetstream::ENABLED;
use crate::support::mint::Key;
use crate::support::{Launch, assert_fields, on_each};

#[test]
fn the_global_account_has_it_only_when_it_is_the_only_one() {
    let user = "authorization { users: [{ user: u }] }";
    for (accounts, has_it) in [
        ("", true),
        ("mappings { a: b }", true),
        ("accounts { S {} }, system_account: S", true),
        ("accounts { '$SYS' {} }", true),
        ("accounts { A {} }", false),
        ("accounts { A { jetstream: on } }", false),
    ] {
        on_each(BOTH, &format!("{ENABLED}{user}\n{accounts}"), |server| {
            let mut api = log_in(server, "u");
            if has_it {
                assert_fields(&limits(&mut api), json!({"max_memory": -1, "max_streams": -1}));
            } else {
                expect_not_enabled(&mut api);
            }
        });
    }
}

#[test]
fn an_account_has_the_limits_that_the_file_gives_it() {
    let accounts = "accounts {
        A { users: [{ user: a }], jetstream {
            max_mem: 0, max_file: 2MB, max_streams: 3, max_consumers: 4, max_ack_pending: 5
            mem_max_stream_bytes: 6, disk_max_stream_bytes: 7000, max_bytes_required: true
        } }
        B { users: [{ user: b }], jetstream: disabled }
    }";
    on_each(
        BOTH,
        &format!("jetstream {{ store_dir: store, domain: hub }}\n{accounts}"),
        |server| {
            let mut api = log_in(server, "a");
            let expected = json!({
                "max_memory": 0, "max_storage": 2 << 20, "max_streams": 3, "max_consumers": 4,
                "max_ack_pending": 5, "memory_max_stream_bytes": 6, "storage_max_stream_bytes": 7000,
                "max_bytes_required": true,
            });
            assert_eq!(limits(&mut api), expected);
            api.add_stream(json!({"name": "S", "max_bytes": 7000}));
            let consumer = |pending| {
                let config = json!({"ack_policy": "all", "max_ack_pending": pending});
                json!({"stream_name": "S", "config": config})
            };
            assert_error(&api.call("CONSUMER.CREATE.S.C", consumer(6)), 10121);
            assert_eq!(api.ok("CONSUMER.CREATE.S.C", consumer(0))["config"]["max_ack_pending"], 5);

            let mut without = log_in(server, "b");
            expect_not_enabled(&mut without);
            assert_error(&without.publish("$JS.hub.API.INFO", &[], ""), 10039);
        },
    );
}

#[test]
fn the_system_account_may_not_have_it() {
    let config = format!("{ENABLED}accounts {{ S {{ jetstream: on }} }}, system_account: S");
    for kind in BOTH {
        let words = ["Not allowed to enable JetStream on the system account"];
        Launch::of(kind).config(&config).run().expect_failure(&words);
    }
}

#[test]
fn a_jwt_gives_shared_limits_or_tiers_or_nothing() {
    let (operator, system) = (Key::operator(), Key::account());
    let tier = json!({"disk_storage": 4096, "streams": 1, "consumer": -1, "max_ack_pending": 9});
    let accounts = [
        json!({"mem_storage": -1, "disk_storage": 1000, "streams": 2, "consumer": 3}),
        json!({"tiered_limits": {"R1": tier, "R3": tier}}),
        json!({"tiered_limits": {"R3": tier}}),
        json!({"streams": 5}),
    ]
    .map(|limits| (Key::account(), json!({"nats": {"limits": limits}})));
    let preloads =
        accounts.iter().cloned().chain([(system.clone(), json!({}))]).map(|(key, claims)| {
            format!("{}: {}\n", key.public, operator.issue("account", &key, claims))
        });
    let config = format!(
        "{ENABLED}operator: {}\nsystem_account: {}\nauthorization {{ timeout: 60 }}
        resolver: MEMORY\nresolver_preload {{\n{}}}",
        operator.issue("operator", &operator, json!({})),
        system.public,
        String::from_iter(preloads),
    );
    on_each(BOTH, &config, |server| {
        let [mut shared, mut tiered, mut replicated, mut none] =
            accounts.each_ref().map(|(key, _)| {
                let (user, connection) = (Key::user(), server.dial());
                let login = user.login(&key.issue("user", &user, json!({})), &connection);
                Api::over(connection.connect(login))
            });
        let expected = json!({
            "max_memory": -1, "max_storage": 1000, "max_streams": 2, "max_consumers": 3,
            "max_ack_pending": -1, "storage_max_stream_bytes": -1,
        });
        assert_fields(&limits(&mut shared), expected);

        tiered.add_stream(json!({"name": "S"}));
        assert_error(&tiered.call("STREAM.CREATE.T", json!({"name": "T"})), 10027);
        let tiers = tiered.ok("INFO", Value::Null)["tiers"].take();
        let expected = json!({"max_memory": 0, "max_storage": 4096, "max_ack_pending": 9});
        assert_fields(&tiers["R1"]["limits"], expected);

        assert_error(&replicated.call("STREAM.CREATE.S", json!({"name": "S"})), 10120);
        expect_not_enabled(&mut none);
    });
}
