//! Creating, updating and deleting, and what all calls have in common.

use super::*;
use crate::jetstream::{on_standalone_midge, standalone};
use crate::support::{Kind, assert_fields, on_each};

#[test]
fn a_create_may_be_repeated_but_not_varied() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let first = api.add_stream(json!({"name": "S", "subjects": ["s.>"]}));
        assert_eq!(first["type"], "io.nats.jetstream.api.v1.stream_create_response");
        api.publish("s.1", &[], "one");
        let again = api.add_stream(first["config"].clone());
        assert_fields(&again, json!({"did_create": true, "created": first["created"]}));
        assert_eq!(again["state"]["messages"], 1);
        assert_error(&ask(&mut api, "CREATE", json!({"name": "S", "subjects": ["t"]})), 10058);
    });
}

#[test]
fn bad_calls_get_the_same_refusals() {
    standalone(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        for (verb, request, err_code) in [
            ("STREAM.CREATE.T", json!({"name": "U"}), 10056),
            ("STREAM.CREATE.T", Value::Null, 10056),
            ("STREAM.UPDATE.T", json!({"name": "S"}), 10056),
            ("STREAM.CREATE.a/b", json!({"name": "a/b"}), 10128),
            ("STREAM.CREATE.T", json!({"name": "T", "sealed": true}), 10052),
            ("STREAM.CREATE.T", json!({"name": "T", "num_replicas": 3}), 10074),
            ("STREAM.UPDATE.S", json!({"name": "S", "num_replicas": 3}), 10074),
            ("STREAM.CREATE.T", json!({"name": 1}), 10025),
            ("STREAM.UPDATE.T", json!({"name": "T"}), NOT_FOUND),
            ("STREAM.DELETE.T", Value::Null, NOT_FOUND),
            ("STREAM.DELETE.S", json!({"name": "S"}), 10038),
            ("STREAM.MSG.GET.T", Value::Null, 10003),
            ("STREAM.MSG.GET.T", json!({"seq": 0}), 10003),
            ("STREAM.MSG.DELETE.T", json!({"seq": "one"}), 10025),
            ("STREAM.INFO.T", json!({"unknown": 1}), 10025),
            ("STREAM.PURGE.T", json!({"seq": 1, "keep": 1}), 10003),
            ("CONSUMER.LIST.T", json!([]), 10025),
            ("CONSUMER.CREATE.T.c", json!({"stream_name": "S"}), 10056),
            ("CONSUMER.CREATE.T.c.filter", json!({"stream_name": "T"}), 10131),
            ("CONSUMER.DELETE.T.c", json!({"name": "c"}), 10038),
            ("CONSUMER.INFO.T.c", Value::Null, NOT_FOUND),
            ("STREAM.LEADER.STEPDOWN.S", Value::Null, 10010),
            ("STREAM.PEER.REMOVE.S", Value::Null, 10010),
            ("CONSUMER.LEADER.STEPDOWN.S.c", Value::Null, 10010),
        ] {
            eprintln!("{verb} {request}");
            assert_error(&api.call(verb, request), err_code);
        }
        assert_eq!(names(&mut api), json!(["S"]));
    });
}

#[test]
fn a_refusal_has_the_empty_fields_of_its_verb() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let error = json!({"code": 404, "err_code": NOT_FOUND, "description": "stream not found"});
        let page = json!({"total": 0, "offset": 0, "limit": 0});
        let consumers = json!({"total": 0, "offset": 0, "limit": 0, "consumers": []});
        for (verb, kind, mut expected) in [
            ("STREAM.INFO.S", "stream_info", page),
            ("STREAM.PURGE.S", "stream_purge", json!({"purged": 0})),
            ("STREAM.DELETE.S", "stream_delete", json!({})),
            ("CONSUMER.NAMES.S", "consumer_names", consumers.clone()),
            ("CONSUMER.LIST.S", "consumer_list", consumers),
            ("CONSUMER.DELETE.S.c", "consumer_delete", json!({})),
        ] {
            expected["type"] = format!("io.nats.jetstream.api.v1.{kind}_response").into();
            expected["error"] = error.clone();
            assert_eq!(api.call(verb, Value::Null), expected);
        }
    });
}

#[test]
fn subjects_belong_to_one_stream_until_it_gives_them_up() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S", "subjects": ["a.*.c", "x.>"]}));
        for subject in ["a.b.c", "a.b.*", "a.>", "x.y.z", "x.*"] {
            let answer = ask(&mut api, "CREATE", json!({"name": "T", "subjects": [subject]}));
            assert_error(&answer, OVERLAP);
        }
        api.add_stream(json!({"name": "T", "subjects": ["a.*", "x"]}));
        assert_error(&ask(&mut api, "UPDATE", json!({"name": "T", "subjects": ["x.y"]})), OVERLAP);
        api.ok("STREAM.UPDATE.S", json!({"name": "S", "subjects": ["a.*.*"]}));
        api.ok("STREAM.UPDATE.T", json!({"name": "T", "subjects": ["x.y"]}));
        assert_eq!(api.ok("STREAM.DELETE.S", Value::Null)["success"], true);
        api.add_stream(json!({"name": "U", "subjects": ["a.>"]}));
        assert_eq!(api.publish("a.b.c", &[], "")["stream"], "U");
        assert_eq!(api.publish("x.y", &[], "")["stream"], "T");
    });
}

#[test]
fn an_overlap_names_the_other_stream() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "ORDERS", "subjects": ["a.*"]}));
        let answer = ask(&mut api, "CREATE", json!({"name": "T", "subjects": ["a.b"]}));
        let description = "subjects overlap with an existing stream: ORDERS";
        assert_eq!(answer["error"]["description"], description);
    });
}

#[test]
fn the_search_for_an_overlap_is_bounded() {
    on_each([Kind::Midge(1)], ENABLED, |server| {
        let mut api = Api::of(server);
        let config = |name: &str, prefix: &str, count: usize| {
            let subjects: Vec<_> = (0..count).map(|number| format!("{prefix}.{number}")).collect();
            json!({"name": name, "subjects": subjects})
        };
        api.add_stream(config("S", "a", 5000));
        assert_error(&ask(&mut api, "CREATE", config("T", "a.*", 500)), 10052);
        api.add_stream(config("T", "a.*", 50));
    });
}

#[test]
fn changes_to_one_name_are_made_in_the_order_sent() {
    on_standalone_midge(|server| {
        let mut api = Api::of(server);
        let config = |limit: usize| json!({"name": "S", "max_msgs": limit}).to_string();
        for round in 1..=10 {
            api.send("$JS.API.STREAM.CREATE.S", &[], config(round));
            api.send("$JS.API.STREAM.UPDATE.S", &[], config(round + 100));
            api.send("$JS.API.STREAM.DELETE.S", &[], "");
            api.send("$JS.API.STREAM.INFO.S", &[], "");
        }
        for round in 1..=10 {
            assert_eq!(api.json()["config"]["max_msgs"], round);
            assert_eq!(api.json()["config"]["max_msgs"], round + 100);
            assert_eq!(api.json()["success"], true);
            assert_error(&api.json(), NOT_FOUND);
        }
    });
}

#[test]
fn messages_for_a_deleted_stream_never_reach_its_successor() {
    on_standalone_midge(|server| {
        let mut api = Api::of(server);
        for storage in ["memory", "file"].repeat(10) {
            api.add_stream(json!({"name": "S", "subjects": ["old"], "storage": storage}));
            api.send("$JS.API.STREAM.DELETE.S", &[], "");
            let next = json!({"name": "S", "subjects": ["new"], "storage": storage});
            api.send("$JS.API.STREAM.CREATE.S", &[], next.to_string());
            for _ in 0..20 {
                api.connection.send("PUB old 0\r\n\r\n".repeat(20));
            }
            assert_eq!(api.json()["success"], true);
            assert_eq!(api.json()["did_create"], true);
            assert_eq!(api.state("S")["last_seq"], 0);
            api.ok("STREAM.DELETE.S", Value::Null);
        }
    });
}

#[test]
fn a_call_may_insist_on_an_api_level() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let mut insist = |level: &str| {
            let header = format!("Nats-Required-Api-Level: {level}");
            api.send("$JS.API.STREAM.NAMES", &[&header], "").json()
        };
        assert_eq!(insist("0")["limit"], 1024);
        assert_eq!(insist("4")["limit"], 1024);
        assert_error(&insist("5"), 10185);
        assert_error(&insist("high"), 10185);
    });
}

#[test]
fn the_greeting_and_the_account_name_the_api_level() {
    everywhere(|server| {
        let mut api = Api::of(server);
        assert_eq!(api.ok("INFO", Value::Null)["api"]["level"], 4);
        assert_eq!(api.connection.info["api_lvl"], 4);
    });
}

#[test]
fn calls_are_counted_and_audited() {
    standalone(|server| {
        let mut auditor = server.client();
        auditor.send("SUB $JS.EVENT.ADVISORY.API 1\r\n").sync();
        let mut api = Api::of(server);
        let answer = api.add_stream(json!({"name": "S"}));
        let audit: Value = serde_json::from_slice(&auditor.message().payload).unwrap();
        let expected = json!({
            "type": "io.nats.jetstream.advisory.v1.api_audit",
            "server": api.connection.info["server_name"],
            "subject": "$JS.API.STREAM.CREATE.S",
            "request": r#"{"name":"S"}"#,
        });
        assert_fields(&audit, expected);
        assert_eq!(audit["client"]["id"], api.connection.info["client_id"]);
        let response: Value = serde_json::from_str(audit["response"].as_str().unwrap()).unwrap();
        assert_eq!(response, answer);

        api.call("STREAM.INFO.T", Value::Null);
        assert_fields(&api.ok("INFO", Value::Null)["api"], json!({"total": 2, "errors": 1}));
    });
}

#[test]
fn a_burst_of_calls_is_answered_over_many_turns() {
    on_each([Kind::Midge(1)], ENABLED, |server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        let before = server.per_shard::<usize>("turns")[0];
        let frame = format!("PUB $JS.API.STREAM.INFO.S {} 0\r\n\r\n", api.inbox);
        api.connection.send(frame.repeat(4096));
        (0..4096).for_each(|_| assert_eq!(api.json()["config"]["name"], "S"));
        assert!(server.per_shard::<usize>("turns")[0] - before >= 64);
    });
}

#[test]
fn calls_beyond_the_queue_are_refused_and_none_is_lost() {
    let config = "jetstream { store_dir: store, request_queue_limit: 4, domain: hub }
        accounts { $SYS { users: [{user: sys, password: p}] } }";
    on_each([Kind::Midge(1), Kind::Midge(4)], config, |server| {
        let (mut api, mut system) = (Api::of(server), log_in(server, "sys").connection);
        system.send("SUB $JS.EVENT.ADVISORY.API.LIMIT_REACHED 1\r\n").sync();
        let frame =
            format!("PUB $JS.API.STREAM.CREATE.S {} 12\r\n{{\"name\":\"S\"}}\r\n", api.inbox);
        api.connection.send(frame.repeat(200));
        let answers = (0..200).map(|_| api.json());
        let (done, refused): (Vec<_>, _) = answers.partition(|it| it["did_create"] == true);
        assert!(done.len() >= 4 && !refused.is_empty(), "{} were done", done.len());
        refused.iter().for_each(|answer| assert_error(answer, 10008));
        assert_eq!(names(&mut api), json!(["S"]));

        let kind = "io.nats.jetstream.advisory.v1.api_limit_reached";
        let expected = json!({"type": kind, "server": system.info["server_name"], "domain": "hub"});
        let mut dropped = 0;
        while dropped < refused.len() as u64 {
            let advisory: Value = serde_json::from_slice(&system.message().payload).unwrap();
            assert_fields(&advisory, expected.clone());
            dropped += advisory["dropped"].as_u64().unwrap();
        }
        assert_eq!(dropped, refused.len() as u64);
    });
}
