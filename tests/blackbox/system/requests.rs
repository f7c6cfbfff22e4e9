//! What one server answers, side by side with nats-server.

use std::fs;
use std::io::Read;

use serde_json::{Value, json};

use super::{ACCOUNTS, Asker, body, each, id_of, log_in};
use crate::support::{Kind, Server, assert_contains, assert_fields, on_each, on_every_server};

fn config() -> String {
    format!(
        "server_name: solo, server_tags: [ssd, east]\n\
         jetstream {{store_dir: store, domain: hub}}\n{ACCOUNTS}"
    )
}

#[test]
fn every_request_is_answered_as_nats_server_does() {
    on_every_server(&config(), |server| {
        let (mut ann, mut sys) = (log_in(server, "ann"), Asker::new(server, "sys"));
        ann.send("SUB jobs 1\r\n").publish("jobs", "four").message();
        pages(server, &mut sys);
        account_pages(&mut sys);
        ping(&mut sys);
        filters(&mut sys);
        errors(&mut sys);
        encodings(&mut sys);
        reload(server, &mut sys);
        lame_duck_and_kick(server, &mut sys);
    });
}

fn pages(server: &Server, sys: &mut Asker) {
    let id = id_of(server);
    let names = json!({"name": "solo", "id": id, "host": "127.0.0.1"});
    for target in [&id, "PING"] {
        assert_eq!(sys.ask(&format!("SERVER.{target}.IDZ"), json!({})), names);
        for (page, request, pointer, expected) in [
            ("STATSZ", json!({}), "/statsz/connections", json!(2)),
            ("VARZ", json!(null), "/data/server_name", json!("solo")),
            (
                "CONNZ",
                json!({"user": "ann", "auth": true}),
                "/data/connections/0/account",
                json!("A"),
            ),
            ("CONNZ", json!({"LIMIT": 1, "sort": null}), "/data/num_connections", json!(1)),
            (
                "SUBSZ",
                json!({"subscriptions": true, "account": "A", "test": "jobs"}),
                "/data/subscriptions_list/0/subject",
                json!("jobs"),
            ),
            ("ROUTEZ", json!({}), "/data/num_routes", json!(0)),
            ("GATEWAYZ", json!({}), "/data/server_id", json!(id)),
            ("LEAFZ", json!({}), "/data/leafnodes", json!(0)),
            ("ACCOUNTZ", json!({}), "/data/system_account", json!("SYS")),
            ("JSZ", json!({"account": "A"}), "/data/account_details/0/name", json!("A")),
            ("HEALTHZ", json!({}), "/data/status", json!("ok")),
            ("IPQUEUESZ", json!({"filter": "no such queue"}), "/data", json!({})),
            ("RAFTZ", json!({}), "/data", json!({})),
        ] {
            let reply = sys.ask(&format!("SERVER.{target}.{page}"), request);
            assert_eq!(reply.pointer(pointer), Some(&expected), "{page}: {reply}");
            assert_fields(&reply["server"], names.clone());
            assert_fields(&reply["server"], json!({"domain": "hub", "jetstream": true}));
        }
    }
    for unknown in ["SERVER.PING.NOZ", "SERVER.PING.KICK", "SERVER.OTHER.VARZ", "ACCOUNT.A.VARZ"] {
        assert!(sys.reply(unknown, "", "").is_no_responders(), "{unknown}");
    }
}

fn account_pages(sys: &mut Asker) {
    let mut data = |subject: &str, request| sys.ask(subject, request)["data"].take();
    assert_eq!(
        each(&data("ACCOUNT.A.CONNZ", json!({"acc": "SYS"}))["connections"], "name"),
        ["ann"]
    );
    let subscriptions = data("ACCOUNT.A.SUBSZ", json!({"test": "jobs"}));
    assert_eq!(each(&subscriptions["subscriptions_list"], "subject"), ["jobs"]);
    assert_eq!(data("ACCOUNT.A.LEAFZ", json!({}))["leafnodes"], 0);
    assert_fields(&data("ACCOUNT.A.JSZ", json!({})), json!({"name": "A", "storage": 0}));
    let info = data("ACCOUNT.A.INFO", json!({}));
    assert_fields(&info, json!({"account_name": "A", "client_connections": 1}));
    for (subject, request, accounts) in [
        ("ACCOUNT.A.STATZ", json!({"accounts": ["SYS"]}), &["A"][..]),
        ("ACCOUNT.B.STATZ", json!({"include_unused": true}), &["B"]),
        ("ACCOUNT.PING.STATZ", json!({"accounts": null}), &["A", "SYS"]),
    ] {
        assert_eq!(each(&data(subject, request)["account_statz"], "acc"), accounts);
    }
    // Not in use, so the next reply is to the request after it.
    sys.send("ACCOUNT.B.STATZ", "", "");
    assert_eq!(sys.ask("ACCOUNT.B.CONNZ", json!({}))["data"]["total"], 0);

    let count = body(&sys.reply("ACCOUNT.A.CONNS", "", ""));
    assert_fields(&count, json!({"acc": "A", "conns": 1, "slow_consumers": 0}));
    assert_fields(&count["received"], json!({"msgs": 1, "bytes": 4}));
}

fn ping(sys: &mut Asker) {
    let stats = body(&sys.reply("SERVER.PING", "", ""))["statsz"].take();
    assert_fields(&stats, json!({"active_servers": 1, "connections": 2, "slow_consumers": 0}));
    assert_fields(&stats, json!({"routes": null, "gateways": null, "slow_consumer_stats": null}));
    assert_fields(&stats["jetstream"]["config"], json!({"domain": "hub", "store_dir": null}));
    assert!(stats["start"].is_string() && stats["cpu"].is_number(), "{stats}");
    for figure in [
        "/mem",
        "/cores",
        "/gomaxprocs",
        "/total_connections",
        "/active_accounts",
        "/subscriptions",
        "/sent/bytes",
        "/sent_to_clients/msgs",
        "/received/msgs",
        "/received_from_clients/bytes",
        "/jetstream/stats/accounts",
    ] {
        assert!(stats.pointer(figure).and_then(Value::as_u64) > Some(0), "{figure} in {stats}");
    }
}

fn filters(sys: &mut Asker) {
    for (picking, passing) in [
        (json!({"server_name": "ol"}), json!({"server_name": "duo"})),
        (
            json!({"server_name": "solo", "exact_match": true}),
            json!({"server_name": "ol", "exact_match": true}),
        ),
        (json!({"host": "127."}), json!({"host": "10."})),
        (json!({"cluster": ""}), json!({"cluster": "C"})),
        (json!({"tags": ["EAST", "ssd"]}), json!({"tags": ["east", "hdd"]})),
        (json!({"domain": "hub"}), json!({"domain": "hu"})),
    ] {
        for subject in ["SERVER.PING", "SERVER.PING.VARZ", "ACCOUNT.A.INFO"] {
            sys.send(subject, "", &passing.to_string());
            assert_fields(&sys.ask(subject, picking.clone()), json!({"error": null}));
        }
    }
}

fn errors(sys: &mut Asker) {
    for (subject, request, code, words) in [
        ("SERVER.PING", "{", 400, ""),
        ("SERVER.PING.VARZ", "[]", 400, ""),
        ("SERVER.PING.CONNZ", r#"{"limit": "many"}"#, 400, "string"),
        ("SERVER.PING.CONNZ", r#"{"sort": "height"}"#, 500, "invalid sorting option: height"),
        ("ACCOUNT.Z.INFO", "", 500, "Account Z does not exist"),
        ("ACCOUNT.B.JSZ", "", 500, r#"account "B" not jetstream enabled"#),
    ] {
        let reply = body(&sys.reply(subject, "Accept-Encoding: gzip\r\n", request));
        assert_eq!(
            (&reply["error"]["code"], &reply["data"]),
            (&code.into(), &Value::Null),
            "{reply}"
        );
        assert_contains(reply["error"]["description"].as_str().unwrap(), words);
    }
}

fn encodings(sys: &mut Asker) {
    for (accepted, used) in [("gzip", "gzip"), ("gzip, S2", "snappy"), ("br", "identity")] {
        let reply = sys.reply("SERVER.PING.VARZ", &format!("Accept-Encoding: {accepted}\r\n"), "");
        assert_eq!(reply.header("Content-Encoding"), used);
        let reader: Box<dyn Read> = match used {
            "gzip" => Box::new(flate2::read::GzDecoder::new(&reply.payload[..])),
            "snappy" => Box::new(minlz::Reader::new(&reply.payload[..])),
            _ => Box::new(&reply.payload[..]),
        };
        let reply: Value = serde_json::from_reader(reader).unwrap();
        assert_eq!(reply["data"]["server_name"], "solo");
    }
}

fn reload(server: &Server, sys: &mut Asker) {
    let subject = format!("SERVER.{}.RELOAD", id_of(server));
    fs::write(server.path("server.conf"), config() + "no_such_key: 1").unwrap();
    let error = sys.ask(&subject, json!({}))["error"].take();
    assert_eq!(error["code"], 500);
    assert_contains(error["description"].as_str().unwrap(), "no_such_key");
    fs::write(server.path("server.conf"), config() + "max_connections: 77").unwrap();
    assert_fields(&sys.ask(&subject, json!({})), json!({"error": null, "data": null}));
    assert_eq!(server.varz()["max_connections"], 77);
}

fn lame_duck_and_kick(server: &Server, sys: &mut Asker) {
    let (id, mut old, mut new) = (id_of(server), log_in(server, "bob"), server.dial());
    new.send("CONNECT {\"verbose\":false,\"user\":\"bob\",\"pass\":\"bob\",\"protocol\":1}\r\n");
    new.sync().expect_info();
    let mut order = |name: &str, cid: &Value| {
        sys.ask(&format!("SERVER.{id}.{name}"), json!({"cid": cid}))["error"]["description"].take()
    };
    assert_eq!(order("LDM", &new.info["client_id"]), Value::Null);
    assert_eq!(new.expect_info()["ldm"], true);
    assert_contains(order("LDM", &old.info["client_id"]).as_str().unwrap(), "does not support");
    assert_eq!(order("LDM", &json!(9999)), "no such client id");

    assert_eq!(order("KICK", &old.info["client_id"]), Value::Null);
    old.expect_close();
    assert_eq!(order("KICK", &json!(9999)), "no such client or leafnode id");
    new.sync();
    server
        .expect_page("/connz?state=closed", |it| each(&it["connections"], "reason") == ["Kicked"]);
}

#[test]
fn what_cannot_be_given_is_refused_with_the_reason() {
    let config = format!("max_payload: 512KB, max_pending: 512KB\n{ACCOUNTS}");
    on_each([Kind::Midge(2)], &config, |server| {
        let (mut ann, mut sys) = (log_in(server, "ann"), Asker::new(server, "sys"));
        for sid in 0..1000 {
            ann.send(format!("SUB {}.{sid} {sid}\r\n", "long".repeat(150)));
        }
        ann.sync();
        for (subject, request, words) in [
            ("SERVER.PING.PROFILEZ", json!({"name": "heap"}), "not written in Go"),
            ("SERVER.PING.EXPVARZ", json!({}), "not written in Go"),
            ("SERVER.PING.VARZ", json!({"host": " ".repeat(300_000)}), "may have 262144 bytes"),
            ("ACCOUNT.A.SUBSZ", json!({}), "max_pending is 524288"),
            (&format!("SERVER.{}.KICK", id_of(server)), json!({}), "missing field `cid`"),
        ] {
            assert_contains(&sys.ask(subject, request).to_string(), words);
        }
        let packed = sys.reply("ACCOUNT.A.SUBSZ", "Accept-Encoding: snappy\r\n", "");
        let reply: Value =
            serde_json::from_reader(minlz::Reader::new(&packed.payload[..])).unwrap();
        assert_eq!(each(&reply["data"]["subscriptions_list"], "sid").len(), 1000);
    });
}
