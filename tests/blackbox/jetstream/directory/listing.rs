//! Pages of names and of infos.

use super::*;
use crate::jetstream::standalone;
use crate::support::{assert_fields, get, on_every_server};

fn listed(page: &Value) -> Vec<&str> {
    let infos = page["streams"].as_array().unwrap();
    infos.iter().map(|info| info["config"]["name"].as_str().unwrap()).collect()
}

#[test]
fn pages_are_sorted_and_cut() {
    standalone(|server| {
        let mut api = Api::of(server);
        assert_eq!(names(&mut api), Value::Null);
        assert_eq!(api.ok("STREAM.LIST", Value::Null)["streams"], json!([]));
        let all: Vec<_> = (0..1030).map(|number| format!("S{number:04}")).collect();
        for name in all.iter().rev() {
            let config = json!({"name": name, "storage": "memory"});
            api.send(&format!("$JS.API.STREAM.CREATE.{name}"), &[], config.to_string());
        }
        all.iter().for_each(|_| assert_eq!(api.json()["did_create"], true));

        for (asked, offset) in [(-1, 0), (5, 5), (1024, 1024), (i64::MAX, 1030)] {
            let rest = &all[offset..];
            let page = api.ok("STREAM.NAMES", json!({"offset": asked}));
            let streams = Some(&rest[..rest.len().min(1024)]).filter(|it| !it.is_empty());
            let expected =
                json!({"total": 1030, "offset": offset, "limit": 1024, "streams": streams});
            assert_fields(&page, expected);
            let page = api.ok("STREAM.LIST", json!({"offset": asked}));
            assert_fields(&page, json!({"total": 1030, "offset": offset, "limit": 256}));
            assert_eq!(listed(&page), rest[..rest.len().min(256)]);
        }

        // More than are gathered at one time.
        for _ in 0..20 {
            api.send("$JS.API.STREAM.LIST", &[], r#"{"offset":1020}"#);
        }
        (0..20).for_each(|_| assert_eq!(listed(&api.json()), all[1020..]));

        // More than a shard describes in one slice.
        let jsz = get(server.monitor_address(), "/jsz?streams=1").json();
        let details = jsz["account_details"][0]["stream_detail"].as_array().unwrap();
        assert_eq!((&jsz["streams"], details.len()), (&json!(1030), 1030));
    });
}

#[test]
fn a_subject_selects_the_streams_that_it_meets() {
    everywhere(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "C", "subjects": ["a.b.>", "a.c"]}));
        api.add_stream(json!({"name": "B", "subjects": ["a.b"]}));
        api.add_stream(json!({"name": "A", "subjects": ["z.*"]}));
        api.publish("a.b", &[], "one");
        for (subject, expected) in [
            (">", &["A", "B", "C"][..]),
            ("a.*", &["B", "C"]),
            ("*.b", &["A", "B"]),
            ("a.b.c.d", &["C"]),
            ("a", &[]),
            ("a..b", &[]),
        ] {
            let page = api.ok("STREAM.NAMES", json!({"subject": subject}));
            let streams = Some(expected).filter(|it| !it.is_empty());
            assert_fields(&page, json!({"total": expected.len(), "streams": streams}));
            assert_eq!(listed(&api.ok("STREAM.LIST", json!({"subject": subject}))), expected);
        }
        let page = api.ok("STREAM.LIST", json!({"subject": "a.b"}));
        assert_eq!(page["streams"][0]["state"]["messages"], 1);
        assert_eq!(page["streams"][0]["config"]["metadata"], json!({"_nats.req.level": "0"}));
    });
}

#[test]
fn lists_and_updates_name_the_domain() {
    on_every_server("jetstream { store_dir: store, domain: hub }", |server| {
        let mut api = Api::of(server);
        assert_eq!(api.add_stream(json!({"name": "S"}))["domain"], Value::Null);
        assert_eq!(api.ok("STREAM.UPDATE.S", json!({"name": "S"}))["domain"], "hub");
        assert_eq!(api.ok("STREAM.LIST", Value::Null)["streams"][0]["domain"], "hub");
        assert_eq!(api.ok("INFO", Value::Null)["domain"], "hub");
    });
}
