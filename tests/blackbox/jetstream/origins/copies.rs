//! What a mirror and a stream with sources make of an origin on their own server.

use serde_json::{Value, json};

use super::decoded;
use crate::clients::cli::run;
use crate::jetstream::{Api, everywhere, on_midge};
use crate::support::{assert_contains, assert_fields, eventually};

#[test]
fn a_mirror_keeps_sequences_times_and_gaps() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "O", "subjects": ["o.>"]}));
        api.send_names("o.a o.a o.b o.a o.b o.c");
        api.ok("STREAM.PURGE.O", json!({"seq": 2}));
        api.ok("STREAM.MSG.DELETE.O", json!({"seq": 4}));
        let originals = api.stored("O");
        let transforms = json!([{"src": "o.a", "dest": "x.a"}, {"src": "o.c", "dest": ""}]);
        let mirrors = [
            ("ALL", json!({}), "2 o.a|3 o.b|5 o.b|6 o.c|7 o.a|8 o.b"),
            ("SOME", json!({"filter_subject": "o.b"}), "3 o.b|5 o.b|8 o.b"),
            ("RENAMED", json!({"subject_transforms": transforms}), "2 x.a|6 o.c|7 x.a"),
            ("BY_SEQ", json!({"opt_start_seq": 6}), "6 o.c|7 o.a|8 o.b"),
            ("BY_TIME", json!({"opt_start_time": originals[2]["time"]}), "5 o.b|6 o.c|7 o.a|8 o.b"),
        ];
        for ((name, mirror, _), storage) in mirrors.iter().zip(["file", "memory"].iter().cycle()) {
            let mut mirror = mirror.clone();
            mirror["name"] = "O".into();
            api.add_stream(json!({"name": name, "mirror": mirror, "storage": storage}));
        }
        api.expect_last("ALL", 6);
        assert_eq!(api.stored("ALL"), originals);
        api.send_names("o.a o.b");
        for (name, _, expected) in mirrors {
            let info = api.expect_last(name, if name == "RENAMED" { 7 } else { 8 });
            assert_eq!(api.gists(name).join("|"), expected, "{name}");
            assert_fields(&info["mirror"], json!({"name": "O", "error": null, "external": null}));
        }
        let info = api.expect_stream("SOME", |info| info["mirror"]["lag"] == 0);
        assert!(info["mirror"]["active"].as_i64() > Some(0), "{info}");
        assert_eq!(info["mirror"]["filter_subject"], "o.b");
        let listed = api.ok("STREAM.LIST", Value::Null)["streams"].take();
        let listed = listed.as_array().unwrap().iter().find(|it| it["config"]["name"] == "RENAMED");
        assert_eq!(listed.unwrap()["mirror"]["subject_transforms"], transforms);
        assert_eq!(api.state("O")["consumer_count"], 0);
    });
}

#[test]
fn a_mirror_starts_where_its_origin_does_and_can_be_promoted() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "O", "subjects": ["o"], "first_seq": 1000}));
        let window = 60_000_000_000_u64;
        api.add_stream(json!({"name": "M", "mirror": {"name": "O"}, "duplicate_window": window}));
        assert_eq!(api.expect_last("M", 999)["state"]["first_seq"], 1000);
        api.publish("o", &["Nats-Msg-Id: 1"], "");
        api.expect_last("M", 1000);
        assert_eq!(api.stored("M"), api.stored("O"));

        api.change("O", json!({"subjects": ["old"]}));
        api.change("M", json!({"mirror": null, "subjects": ["o"]}));
        api.send_names("old old");
        assert_fields(&api.publish("o", &["Nats-Msg-Id: 1"], ""), json!({"duplicate": true}));
        assert_fields(&api.publish("o", &[], ""), json!({"stream": "M", "seq": 1001}));
        assert_fields(&api.expect_last("M", 1001), json!({"mirror": null}));
    });
}

#[test]
fn sources_are_merged_and_say_where_each_message_is_from() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "O", "subjects": ["o.>"]}));
        api.add_stream(json!({"name": "P", "subjects": ["p.>"]}));
        api.send_names("p.early");
        let transforms = json!([{"src": "o.b.*", "dest": "b.{{wildcard(1)}}"}, {"src": "o.c"}]);
        let mut sources = json!([
            {"name": "O", "filter_subject": "o.a"},
            {"name": "O", "subject_transforms": transforms},
            {"name": "P", "opt_start_seq": 2},
        ]);
        api.add_stream(json!({
            "name": "S", "subjects": ["own"], "sources": sources,
            "subject_transform": {"src": "b.>", "dest": "all.b.>"},
        }));
        api.add_stream(json!({"name": "CHAINED", "sources": [{"name": "S", "opt_start_seq": 5}]}));
        for (seq, subjects) in (1..).zip(["o.none o.a", "o.b.1", "own", "o.c", "p.late"]) {
            api.send_names(subjects);
            api.expect_last("S", seq);
        }
        let expected = [
            "1 o.a, Stream-Source: O 2 o.a > o.a",
            "2 all.b.1, Stream-Source: O 3 o.b.*\x0co.c b.{{wildcard(1)}}\x0c> o.b.1",
            "3 own",
            "4 o.c, Stream-Source: O 4 o.b.*\x0co.c b.{{wildcard(1)}}\x0c> o.c",
            "5 p.late, Stream-Source: P 2 > > p.late",
        ];
        assert_eq!(api.gists("S"), expected);
        api.expect_stream("CHAINED", |info| info["state"]["messages"].as_u64() > Some(0));
        eventually("the last to be chained", || {
            let last = api.gists("CHAINED").pop().unwrap();
            last.ends_with(" p.late, Stream-Source: S 5 > > p.late")
        });

        // One that is removed and comes back goes on where it was.
        let removed = sources.as_array_mut().unwrap().pop().unwrap();
        api.change("S", json!({"sources": sources}));
        api.send_names("p.meanwhile o.a");
        assert_eq!(api.expect_last("S", 6)["sources"].as_array().unwrap().len(), 2);
        api.change("S", json!({"sources": [removed]}));
        api.expect_last("S", 7);
        assert_eq!(api.gists("S")[6], "7 p.meanwhile, Stream-Source: P 3 > > p.meanwhile");
    });
}

#[test]
fn only_the_first_stream_checks_expectations_and_each_follows_its_own_rules() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "P", "subjects": ["p"]}));
        api.add_stream(json!({
            "name": "O", "subjects": ["o"], "allow_rollup_hdrs": true, "allow_msg_ttl": true,
        }));
        let (origin, both) = (json!({"name": "O"}), json!([{"name": "O"}, {"name": "P"}]));
        api.add_stream(json!({"name": "M", "mirror": origin}));
        api.add_stream(json!({
            "name": "STRICT", "mirror": origin, "allow_rollup_hdrs": true, "allow_msg_ttl": true,
        }));
        api.add_stream(json!({"name": "S", "sources": both}));
        api.add_stream(json!({"name": "ONCE", "sources": both, "duplicate_window": 600e9 as u64}));
        let sent = [
            &["Nats-Expected-Stream: O", "Nats-Expected-Last-Sequence: 0"][..],
            &["Nats-Msg-Id: 1", "Nats-Expected-Last-Subject-Sequence: 1", "A: b"],
            &["Nats-Rollup: sub"],
        ];
        for (seq, headers) in (1..).zip(sent) {
            assert_eq!(api.publish("o", headers, "")["seq"], seq);
            for name in ["M", "STRICT", "S", "ONCE"] {
                api.expect_last(name, seq);
            }
        }
        assert_eq!(api.gists("M"), ["1 o", "2 o, Msg-Id: 1, A: b", "3 o, Rollup: sub"]);
        eventually("the rollup", || api.gists("STRICT") == ["3 o, Rollup: sub"]);
        assert_eq!(api.gists("S")[1], "2 o, Msg-Id: 1, A: b, Stream-Source: O 2 > > o");

        api.publish("p", &["Nats-Msg-Id: 1"], "");
        api.publish("p", &["Nats-Msg-Id: 2"], "");
        api.expect_last("S", 5);
        api.expect_last("ONCE", 4);
        assert_eq!(api.gists("ONCE")[3], "4 p, Msg-Id: 2, Stream-Source: P 2 > > p");
    });
}

#[test]
fn a_counter_adds_up_its_sources() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let source =
            |name| json!({"name": name, "subject_transforms": [{"src": name, "dest": "all"}]});
        for name in ["A", "B"] {
            api.add_stream(json!({"name": name, "allow_msg_counter": true, "max_msgs": 1}));
            api.publish(name, &["Nats-Incr: +1"], "");
            api.publish(name, &["Nats-Incr: +2"], "");
        }
        let sources = [source("A"), source("B")];
        api.add_stream(json!({"name": "SUM", "sources": sources, "allow_msg_counter": true}));
        api.add_stream(json!({"name": "M", "mirror": {"name": "SUM"}}));
        api.expect_last("SUM", 2);
        api.publish("A", &["Nats-Incr: -10"], "");
        api.expect_last("M", 3);
        let last = api.stored("M").pop().unwrap();
        assert_eq!(decoded(&last["data"]), r#"{"val":"-4"}"#);
        assert_contains(&decoded(&last["hdrs"]), r#"Sources: {"A":{"A":"-7"},"B":{"B":"3"}}"#);
    });
}

#[test]
fn a_time_to_live_is_passed_on_and_raised_to_that_of_the_markers() {
    everywhere(|server| {
        let mut api = Api::of(server);
        let (origin, hour) = (json!({"name": "O"}), 3_600_000_000_000_u64);
        api.add_stream(json!({"name": "O", "allow_msg_ttl": true}));
        api.publish("O", &["Nats-TTL: 1h"], "");
        api.add_stream(json!({"name": "M", "mirror": origin}));
        api.add_stream(
            json!({"name": "S", "sources": [origin], "subject_delete_marker_ttl": 2 * hour}),
        );
        for name in ["M", "S"] {
            api.expect_last(name, 1);
        }
        assert_eq!(api.gists("M"), ["1 O, TTL: 1h"]);
        assert_eq!(api.gists("S"), ["1 O, Stream-Source: O 1 > > O, TTL: 7200"]);
    });
}

#[test]
fn a_mirror_that_has_caught_up_shares_its_origins_direct_gets() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "ORIGIN", "subjects": ["o.>"], "allow_direct": true}));
        api.send_names("o.a o.b");
        let created = api.add_stream(json!({"name": "M", "mirror": {"name": "ORIGIN"}}));
        assert_eq!(created["config"]["mirror_direct"], true);
        api.expect_last("M", 2);
        let mut answerers = Vec::new();
        // In a cluster a replica here would take them all.
        api.change("ORIGIN", json!({"allow_direct": !api.is_disguised}));
        eventually("an answer from each", || {
            let answer = api.send("$JS.API.DIRECT.GET.ORIGIN.o.b", &[], "").answer();
            if !answer.is_no_responders() {
                assert_eq!(answer.payload, b"o.b");
                answerers.push(answer.header("Nats-Stream").to_owned());
            }
            let has_answered = |name| answerers.iter().any(|it| it == name);
            has_answered("M") && (api.is_disguised || has_answered("ORIGIN"))
        });
        // No request has had two answers.
        assert_eq!(api.state("M")["messages"], 2);

        api.change("ORIGIN", json!({"allow_direct": false}));
        api.change("M", json!({"description": "any update follows the origin"}));
        assert_eq!(api.ok("STREAM.INFO.M", Value::Null)["config"]["mirror_direct"], false);
    });
}

#[test]
fn buckets_mirror_and_source_buckets() {
    everywhere(|server| {
        run(server, "kv add A");
        run(server, "kv put A colour red");
        run(server, "kv add COPY --mirror A");
        run(server, "kv add BOTH --source A");
        run(server, "kv put BOTH shape round");
        run(server, "kv put A size small");
        let mut api = Api::of(server);
        api.expect_last("KV_COPY", 2);
        api.expect_last("KV_BOTH", 3);
        assert_contains(&run(server, "kv get BOTH colour"), "red");
        assert_eq!(api.gists("KV_COPY"), ["1 $KV.A.colour", "2 $KV.A.size"]);
        run(server, "kv del A colour --force");
        api.expect_last("KV_BOTH", 4);
        assert!(!run(server, "kv ls BOTH").contains("colour"));
        assert_contains(&run(server, "stream report"), "Replication Report");
    });
}

#[test]
fn info_says_what_keeps_a_copy_back_until_that_is_mended() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "M", "mirror": {"name": "O"}, "max_msg_size": 3}));
        api.add_stream(json!({
            "name": "S", "sources": [{"name": "O"}], "discard": "new", "max_msgs": 2,
        }));
        let info = api.expect_stream("M", |info| info["mirror"]["error"]["err_code"] == 10059);
        assert_fields(&info["mirror"], json!({"active": -1, "lag": 0}));
        api.add_stream(json!({"name": "O", "subjects": ["one", "two", "three"]}));
        api.send_names("one three two");

        let is_held = |it: &Value, err_code: u16, lag: u64| {
            it["error"]["err_code"] == err_code && it["lag"] == lag
        };
        let info = api.expect_stream("M", |info| is_held(&info["mirror"], 10054, 2));
        assert_eq!(info["state"]["last_seq"], 1);
        api.change("M", json!({"max_msg_size": -1}));
        assert_eq!(api.expect_last("M", 3)["mirror"]["error"], Value::Null);

        api.expect_stream("S", |info| is_held(&info["sources"][0], 10077, 1));
        api.ok("STREAM.MSG.DELETE.S", json!({"seq": 1}));
        assert_fields(&api.expect_last("S", 3)["sources"][0], json!({"lag": 0, "error": null}));
        assert_eq!(api.gists("S")[1], "3 two, Stream-Source: O 3 > > two");
    });
}

#[test]
fn a_source_follows_an_origin_that_is_made_again() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "O"}));
        api.add_stream(json!({"name": "M", "mirror": {"name": "O"}}));
        api.add_stream(json!({"name": "S", "sources": [{"name": "O"}]}));
        api.count("O", 1..=3, 1);
        for name in ["M", "S"] {
            api.expect_last(name, 3);
        }
        api.ok("STREAM.DELETE.O", Value::Null);
        api.add_stream(json!({"name": "O"}));
        api.count("O", 4..=5, 1);
        api.expect_last("S", 5);
        assert_eq!(api.numbers("S"), [1, 2, 3, 4, 5]);
        let info = api.expect_stream("M", |info| {
            info["mirror"]["error"]["description"].as_str().is_some_and(|it| it.ends_with("had 3"))
        });
        assert_eq!(info["state"]["last_seq"], 3);
    });
}

#[test]
fn a_restored_copy_goes_on_where_its_backup_ends() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "O"}));
        api.count("O", 1..=2, 1);
        api.add_stream(json!({"name": "M", "mirror": {"name": "O"}}));
        api.add_stream(json!({"name": "S", "sources": [{"name": "O"}]}));
        let folder = |name| server.path(&format!("backup-{name}")).display().to_string();
        for name in ["M", "S"] {
            api.expect_last(name, 2);
            run(server, &format!("stream backup {name} {}", folder(name)));
            api.ok(&format!("STREAM.DELETE.{name}"), Value::Null);
        }
        api.count("O", 3..=3, 1);
        for name in ["M", "S"] {
            run(server, &format!("stream restore {}", folder(name)));
            api.expect_last(name, 3);
            assert_eq!(api.numbers(name), [1, 2, 3]);
        }
    });
}

#[test]
fn a_stream_that_comes_with_messages_finds_its_positions_in_them() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "O"}));
        api.count("O", 1..=4, 1);
        api.add_stream(json!({"name": "S"}));
        api.publish("S", &["Nats-Stream-Source: O 1 > > O"], "1");
        api.publish("S", &["Nats-Stream-Source: O 2 > > O"], "2");
        api.publish("S", &["Nats-Stream-Source: O 4 other > O"], "0");
        api.change("S", json!({"sources": [{"name": "O"}]}));
        api.expect_last("S", 5);
        assert_eq!(api.numbers("S"), [1, 2, 0, 3, 4]);
    });
}
