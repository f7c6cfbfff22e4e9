//! Creating, updating, listing and deleting.

use std::time::Instant;

use super::*;
use crate::jetstream::{on_standalone_midge, standalone};
use crate::support::eventually;

#[test]
fn a_consumer_is_created_shown_and_deleted_with_advisories() {
    standalone(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.*.S.C");
        let mut client = Client::with_stream(server, json!({}), &["s.a", "s.b"]);
        let created = client.add("C", json!({}));
        let start = json!({"consumer_seq": 0, "stream_seq": 0});
        let expected = json!({
            "stream_name": "S", "name": "C", "delivered": start, "ack_floor": start,
            "num_ack_pending": 0, "num_redelivered": 0, "num_waiting": 0, "num_pending": 2,
            "push_bound": null, "created": created["created"], "config": created["config"],
        });
        assert_fields(&created, expected.clone());
        assert_fields(&client.info(), expected);
        assert_eq!(client.api.state("S")["consumer_count"], 1);
        expect_event(&mut events, "advisory.v1.consumer_action", json!({"action": "create"}));

        assert_error(&client.api.call("CONSUMER.INFO.S.C", json!({"a": 1})), 10038);
        client.delete("C");
        expect_event(&mut events, "advisory.v1.consumer_action", json!({"action": "delete"}));
        for verb in ["CONSUMER.INFO.S.C", "CONSUMER.DELETE.S.C"] {
            assert_error(&client.api.call(verb, Value::Null), 10014);
        }
        assert!(client.pull(1).inbox.message().is_no_responders());
    });
}

#[test]
fn the_subject_and_the_request_must_agree() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &[]);
        for (verb, config, code) in [
            ("CREATE.S", json!({"durable_name": "C"}), 10020),
            ("CREATE.S.C", json!({"durable_name": "D"}), 10017),
            ("CREATE.S.a/b", json!({}), 10127),
            ("CREATE.S.C.s.a", json!({"filter_subject": "s.b"}), 10131),
            ("CREATE.S.C.s.a", json!({"filter_subjects": ["s.a"]}), 10137),
            ("DURABLE.CREATE.S.C", json!({}), 10018),
            ("DURABLE.CREATE.S.C", json!({"durable_name": "D"}), 10017),
            ("CREATE.S.C", json!({"deliver_subject": "s.loop"}), 10081),
        ] {
            let request = json!({"stream_name": "S", "config": config});
            assert_error(&client.api.call(&format!("CONSUMER.{verb}"), request), code);
        }
        let elsewhere = json!({"stream_name": "T", "config": {}});
        assert_error(&client.api.call("CONSUMER.CREATE.S.C", elsewhere), 10056);

        for (verb, config, name) in [
            ("CREATE.S.A.s.*", json!({"filter_subject": "s.*"}), "A"),
            ("DURABLE.CREATE.S.B", json!({"durable_name": "B"}), "B"),
            ("CREATE.S", json!({"name": "N"}), "N"),
        ] {
            let request = json!({"stream_name": "S", "config": config});
            let info = client.api.ok(&format!("CONSUMER.{verb}"), request);
            assert_eq!((&info["name"], &info["config"]["name"]), (&json!(name), &json!(name)));
        }
        let [first, second] = [(); 2].map(|()| {
            client.api.ok("CONSUMER.CREATE.S", json!({"stream_name": "S", "config": {}}))
        });
        assert_eq!(first["name"].as_str().unwrap().len(), 8);
        assert_eq!(first["config"]["name"], Value::Null);
        assert_ne!(first["name"], second["name"]);
    });
}

#[test]
fn the_action_decides_between_creating_and_updating() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &[]);
        let mut call = |more: Value, config: Value| {
            client.api.call("CONSUMER.CREATE.S.C", with(create_request("C", config), more))
        };
        let [create, update, either] = ["create", "update", ""].map(|it| json!({"action": it}));
        assert_error(&call(update.clone(), json!({})), 10149);
        assert_error(&call(json!({"action": "upsert"}), json!({})), 10025);
        assert_error(&call(json!({"pedantic": true}), json!({"backoff": [5]})), 10157);

        let created = call(create.clone(), json!({}))["created"].take();
        assert!(created.is_string());
        assert_eq!(call(create.clone(), json!({}))["created"], created);
        assert_error(&call(create, json!({"description": "other"})), 10148);
        assert_error(&call(update.clone(), json!({"ack_policy": "all"})), 10012);
        for (action, description) in [(update, "one"), (either, "two")] {
            let info = call(action, json!({"description": description}));
            assert_eq!(
                (&info["created"], &info["config"]["description"]),
                (&created, &json!(description))
            );
        }
    });
}

#[test]
fn the_stream_and_the_account_limit_the_number_of_consumers() {
    let account = "jetstream { store_dir: store }
        accounts { A { users: [{user: a, password: a}], jetstream { max_consumers: 2 } } }
        no_auth_user: a";
    crate::support::on_every_server(account, |server| {
        let mut client = Client::with_stream(server, json!({"max_consumers": 1}), &[]);
        client.add("A", json!({}));
        assert_error(&client.try_add("B", json!({})), 10026);
        client.add("A", json!({"description": "an update adds none"}));

        client.api.ok("STREAM.DELETE.S", Value::Null);
        client.api.add_stream(stream_config(json!({})));
        client.add("A", json!({}));
        client.add("B", json!({}));
        assert_error(&client.try_add("C", json!({})), 10026);
    });
}

/// The key is that of nats-server 2.15.
#[test]
fn the_servers_default_limits_consumers_where_nothing_else_does() {
    let config = |default: i32, account: i32| {
        format!(
            "jetstream {{ store_dir: store, limits {{ default_max_consumers: {default} }} }}
            accounts {{ A {{ users: [{{user: a}}], jetstream {{ max_consumers: {account} }} }} }}
            no_auth_user: a"
        )
    };
    crate::support::on_each([crate::support::Kind::Midge(3)], &config(2, -1), |server| {
        assert_eq!(server.monitor("/jsz")["limits"]["default_max_consumers"], 2);
        for (default, account, stream, expected) in
            [(2, -1, -1, 2), (2, -1, 3, 3), (2, -1, 1, 1), (2, 4, -1, 4), (-1, -1, -1, 5)]
        {
            crate::reload::reload(server, &config(default, account));
            let mut client = Client::with_stream(server, json!({"max_consumers": stream}), &[]);
            for number in 0..5 {
                let name = format!("C{number}");
                if number < expected {
                    client.add(&name, json!({}));
                } else {
                    assert_error(&client.try_add(&name, json!({})), 10026);
                }
            }
            client.api.ok("STREAM.DELETE.S", Value::Null);
        }
    });
}

#[test]
fn listings_come_in_pages_by_name() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"storage": "memory"}), &[]);
        let names: Vec<_> = (0..260).map(|number| format!("C{number:03}")).collect();
        for name in names.iter().rev() {
            client.add(name, json!({}));
        }
        let page = client.api.ok("CONSUMER.NAMES.S", Value::Null);
        assert_fields(&page, json!({"total": 260, "offset": 0, "limit": 1024, "consumers": names}));
        let page = client.api.ok("CONSUMER.NAMES.S", json!({"offset": 999}));
        assert_fields(&page, json!({"total": 260, "offset": 260, "consumers": []}));
        for (offset, shown) in [(-1, &names[..256]), (256, &names[256..])] {
            let page = client.api.ok("CONSUMER.LIST.S", json!({"offset": offset}));
            assert_fields(&page, json!({"total": 260, "offset": offset.max(0), "limit": 256}));
            let infos = page["consumers"].as_array().unwrap().iter();
            assert_eq!(infos.map(|info| info["name"].as_str().unwrap()).collect::<Vec<_>>(), shown);
        }
    });
}

#[test]
fn an_idle_consumer_goes_after_its_threshold_and_one_in_use_stays() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &[]);
        let threshold = json!({"inactive_threshold": nanos(SHORT)});
        let names =
            |client: &mut Client| client.api.ok("CONSUMER.NAMES.S", json!({}))["consumers"].take();
        client.add("bound", with(threshold.clone(), json!({"deliver_subject": INBOX})));
        client.add("C", json!({}));
        client.pull(1).expect_info(json!({"num_waiting": 1}));
        client.add("C", threshold.clone());

        let start = Instant::now();
        client.add("pull", threshold.clone());
        client.add("push", with(threshold, json!({"deliver_subject": "nobody"})));
        eventually("the idle ones to go", || names(&mut client) == json!(["C", "bound"]));
        assert!(start.elapsed() >= SHORT);

        client.inbox.send("UNSUB 1\r\n");
        eventually("the abandoned ones to go", || names(&mut client) == json!([]));
    });
}

#[test]
fn calls_sent_together_are_answered_in_order() {
    on_standalone_midge(|server| {
        let mut client = Client::with_stream(server, json!({}), &["s.a"]);
        let create = create_request("C", json!({})).to_string();
        let calls = [("CREATE", &create[..]), ("INFO", ""), ("DELETE", "")];
        for (verb, request) in calls {
            client.api.send(&format!("$JS.API.CONSUMER.{verb}.S.C"), &[], request);
        }
        for (verb, _) in calls {
            let kind =
                format!("io.nats.jetstream.api.v1.consumer_{}_response", verb.to_lowercase());
            assert_fields(&client.api.json(), json!({"type": kind, "error": null}));
        }
    });
}

#[test]
fn a_stream_may_not_take_in_its_consumers_deliver_subject() {
    on_midge(|server| {
        let mut client = Client::with_consumer(server, 0, json!({"deliver_subject": "out.a"}));
        let wider = stream_config(json!({"subjects": ["s.>", "out.*"]}));
        assert_error(&client.api.call("STREAM.UPDATE.S", wider), 10081);
    });
}
