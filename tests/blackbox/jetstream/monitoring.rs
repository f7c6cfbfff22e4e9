//! JetStream on the monitoring port.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Api, ENABLED};
use crate::jetstream::standalone;
use crate::support::{
    Kind, Launch, Server, assert_contains, assert_fields, eventually, get, on_every_server,
};

const THREE_ACCOUNTS: &str = "
    jetstream {
        store_dir: store, max_mem: 1000000, max_file: 2000000, sync_interval: always
        domain: hub, limits { max_ack_pending: 7 }
    }
    accounts {
        A { users: [{user: a, password: p}], jetstream { max_mem: 5000, max_file: 6000 } }
        B { users: [{user: b, password: p}], jetstream: enabled }
        C { jetstream: enabled }
        N { }
    }";

/// `A` and `B` each get a stream `S` with one message and a consumer `c`.
fn fill(server: &Server) {
    for (user, storage) in [("a", "file"), ("b", "memory")] {
        let mut api = Api::over(server.client_with(json!({"user": user, "pass": "p"})));
        api.add_stream(json!({"name": "S", "storage": storage, "max_bytes": 100}));
        api.publish("S", &[], "one");
        api.ok("CONSUMER.CREATE.S.c", json!({"stream_name": "S", "config": {"durable_name": "c"}}));
    }
}

fn jsz(server: &Server, query: &str) -> Value {
    get(server.monitor_address(), &format!("/jsz?{query}")).json()
}

#[test]
fn jsz_and_varz_show_the_same_totals() {
    on_every_server(THREE_ACCOUNTS, |server| {
        fill(server);
        let (jsz, varz) = (jsz(server, ""), server.varz()["jetstream"].take());
        let stats = json!({
            "memory": 20, "storage": 34, "accounts": 3, "ha_assets": 0,
            "reserved_memory": 100, "reserved_storage": 100,
        });
        for shown in [&jsz, &varz["stats"]] {
            assert_fields(shown, stats.clone());
            assert_fields(&shown["api"], json!({"total": 4, "errors": 0}));
        }
        let config = json!({
            "max_memory": 1_000_000, "max_storage": 2_000_000, "store_dir": "store/jetstream",
            "sync_always": true, "domain": "hub", "strict": true,
        });
        for shown in [&jsz, &varz] {
            assert_fields(&shown["config"], config.clone());
            assert_eq!(shown["limits"], json!({"max_ack_pending": 7}));
        }
        let totals = json!({
            "streams": 2, "consumers": 2, "messages": 2, "bytes": 54, "total": 3,
            "account_details": null, "disabled": null, "streams_leader": null,
        });
        assert_fields(&jsz, totals);
    });
}

#[test]
fn jsz_goes_as_deep_as_it_is_asked_to() {
    on_every_server(THREE_ACCOUNTS, |server| {
        fill(server);
        let account = |query| jsz(server, &format!("acc=A&{query}"))["account_details"][0].take();
        let expected = json!({
            "name": "A", "id": "A", "memory": 0, "storage": 34, "stream_detail": null,
            "reserved_memory": 5000, "reserved_storage": 6000,
            "api": {"level": 0, "total": 2, "errors": 0},
        });
        assert_fields(&account(""), expected);
        let stream = |query| account(query)["stream_detail"][0].take();
        let plain = stream("streams=1");
        assert_fields(&plain, json!({"name": "S", "config": null, "consumer_detail": null}));
        assert_fields(&plain["state"], json!({"messages": 1, "bytes": 34, "consumer_count": 1}));
        assert_eq!(plain["cluster"]["leader"], server.varz()["server_name"]);
        let expected = json!({"name": "c", "num_pending": 1, "config": null});
        assert_fields(&stream("consumers=1")["consumer_detail"][0], expected);
        let full = stream("consumers=1&config=1");
        assert_eq!(full["config"]["max_bytes"], 100);
        assert_eq!(full["consumer_detail"][0]["config"]["durable_name"], "c");
        assert_fields(&jsz(server, "raft=1"), json!({"streams_leader": 2, "consumers_leader": 2}));
    });
}

#[test]
fn jsz_pages_through_accounts() {
    on_every_server(THREE_ACCOUNTS, |server| {
        for (query, expected) in [
            ("accounts=1", "ABC"),
            ("streams=1&offset=1", "BC"),
            ("accounts=1&offset=-1&limit=2", "AB"),
            ("accounts=1&offset=9223372036854775807", ""),
            ("acc=B&accounts=1", "B"),
            ("acc=N&streams=1", ""),
        ] {
            let jsz = jsz(server, query);
            let details = jsz["account_details"].as_array().into_iter().flatten();
            let names: String = details.map(|it| it["name"].as_str().unwrap()).collect();
            assert_eq!(names, expected, "{query}");
        }
        for query in ["limit=x", "streams=yes", "leader-only=2"] {
            assert_eq!(get(server.monitor_address(), &format!("/jsz?{query}")).status, 400);
        }
    });
}

#[test]
fn jsz_says_when_jetstream_is_off() {
    on_every_server("", |server| {
        let config = json!({"max_memory": 0, "max_storage": 0});
        let expected = json!({"disabled": true, "streams": 0, "limits": null, "config": config});
        assert_fields(&jsz(server, "accounts=1"), expected);
        assert_eq!(server.varz()["jetstream"], json!({}));
    });
}

#[test]
fn healthz_looks_for_what_it_is_told_to() {
    standalone(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        api.ok("CONSUMER.CREATE.S.c", json!({"stream_name": "S", "config": {"durable_name": "c"}}));
        let ok = json!({"status": "ok"});
        let absent = |error: &str| json!({"status": "unavailable", "error": error});
        let no_stream = r#"JetStream stream "T" not found on account "$G""#;
        let no_consumer = r#"JetStream consumer "d" not found for stream "S" on account "$G""#;
        let detail = json!({"type": "STREAM", "account": "$G", "stream": "T", "error": no_stream});
        for (query, status, expected) in [
            ("", 200, ok.clone()),
            ("account=$G&stream=S&consumer=c", 200, ok.clone()),
            ("account=X&js-enabled-only=true", 200, ok.clone()),
            ("account=X&js-server-only=true", 200, ok),
            ("account=X", 404, absent(r#"JetStream account "X" not found"#)),
            ("account=$G&stream=T", 404, absent(no_stream)),
            ("account=$G&stream=S&consumer=d", 404, absent(no_consumer)),
            ("account=$G&stream=T&details=1", 404, json!({"status": "error", "errors": [detail]})),
        ] {
            let response = get(server.monitor_address(), &format!("/healthz?{query}"));
            let body: Value = serde_json::from_str(&response.body).unwrap();
            assert_eq!((response.status, body), (status, expected), "{query}");
        }
    });
}

/// Changes a byte of every copy of `marker` in the files under `path`. Returns how many there were.
fn spoil(path: &Path, marker: &[u8]) -> usize {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| spoil(&entry.unwrap().path(), marker)).sum();
    }
    let mut bytes = fs::read(path).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, marker).collect();
    places.iter().for_each(|&place| bytes[place] ^= 1);
    fs::write(path, bytes).unwrap();
    places.len()
}

#[test]
fn a_loss_is_unhealthy_until_it_is_accepted() {
    let server = Launch::of(Kind::Midge(2)).config(ENABLED).start();
    let mut api = Api::of(&server);
    api.add_stream(json!({"name": "S"}));
    api.add_stream(json!({"name": "T"}));
    for number in 0..20 {
        api.publish("S", &[], format!("<message {number}>{}", " ".repeat(20_000)));
    }
    let next = server.end(libc::SIGTERM, Kind::Midge(2));
    assert!(spoil(&next.path("store"), b"<message 10>") > 0);
    let server = next.config(ENABLED).monitored().start();
    let health = |query: &str| get(server.monitor_address(), &format!("/healthz?{query}"));

    let mut api = Api::of(&server);
    api.call("STREAM.MSG.GET.S", json!({"seq": 11}));
    eventually("the loss to show", || health("").status == 503);
    let lost = api.state("S")["lost"]["msgs"].as_array().unwrap().len();
    assert_contains(&health("").body, &format!("'$G > S' has lost {lost} messages"));
    for query in ["js-enabled-only=true", "account=$G&stream=T"] {
        assert_eq!(health(query).status, 200, "{query}");
    }
    for (accepted, status) in [(lost - 1, 503), (lost, 200)] {
        let metadata = json!({"midge.accepted_loss": accepted.to_string()});
        api.ok("STREAM.UPDATE.S", json!({"name": "S", "metadata": metadata}));
        assert_eq!(health("").status, status);
    }
}

#[test]
fn damage_found_at_the_start_is_unhealthy_until_the_next() {
    let server = Launch::of(Kind::Midge(2)).config(ENABLED).start();
    Api::of(&server).add_stream(json!({"name": "S"}));
    let next = server.end(libc::SIGTERM, Kind::Midge(2));
    let files = next.path("store/jetstream").read_dir().unwrap().map(|it| it.unwrap().path());
    let mark = files.filter(|path| path.is_file()).find(|it| it.metadata().unwrap().len() > 0);
    fs::remove_file(mark.unwrap()).unwrap();

    let server = next.config(ENABLED).monitored().start();
    let health = get(server.monitor_address(), "/healthz?account=$G&stream=S");
    assert_eq!(health.status, 503);
    assert_contains(&health.body, "marks the store was damaged or missing");
    server.expect_log("[ERR] The file that marks the store was damaged or missing");
    assert_eq!(Api::of(&server).publish("S", &[], "")["seq"], 1);
    let server = server.end(libc::SIGTERM, Kind::Midge(2)).config(ENABLED).monitored().start();
    assert_eq!(get(server.monitor_address(), "/healthz").status, 200);
}

#[test]
fn direct_consumers_are_shown_apart_and_only_on_request() {
    standalone(|server| {
        let mut api = Api::of(server);
        api.add_stream(json!({"name": "S"}));
        let config =
            json!({"deliver_subject": "out", "direct": true, "inactive_threshold": 1_u64 << 40});
        api.ok("CONSUMER.CREATE.S.D", json!({"stream_name": "S", "config": config}));
        for (query, name) in [("", Value::Null), ("&direct-consumers=true", json!("D"))] {
            let jsz = jsz(server, &format!("consumers=true{query}"));
            let stream = &jsz["account_details"][0]["stream_detail"][0];
            assert_fields(stream, json!({"name": "S", "consumer_detail": null}));
            assert_eq!(stream["direct_consumer_detail"][0]["name"], name);
        }
    });
}
