//! Each account has streams of its own, for as long as it has JetStream.

use super::*;
use crate::support::{Kind, Launch, assert_contains, get, on_each, on_every_server};

const ON: &str = "jetstream: enabled";

#[test]
fn accounts_cannot_see_each_others_streams() {
    on_every_server(&with_accounts(ON, ON), |server| {
        let [mut a, mut b] = ["a", "b"].map(|user| log_in(server, user));
        a.add_stream(json!({"name": "S"}));
        a.publish("S", &[], "secret");
        assert_eq!(names(&mut b), Value::Null);
        for (verb, request) in [
            ("STREAM.INFO.S", Value::Null),
            ("STREAM.UPDATE.S", json!({"name": "S"})),
            ("STREAM.PURGE.S", Value::Null),
            ("STREAM.DELETE.S", Value::Null),
            ("STREAM.MSG.GET.S", json!({"seq": 1})),
            ("STREAM.MSG.DELETE.S", json!({"seq": 1})),
            ("CONSUMER.CREATE.S.c", json!({"stream_name": "S", "config": {"name": "c"}})),
            ("CONSUMER.LIST.S", Value::Null),
        ] {
            assert_error(&b.call(verb, request), NOT_FOUND);
        }
        b.add_stream(json!({"name": "S"}));
        assert_eq!(b.publish("S", &[], "")["seq"], 1);
        b.ok("STREAM.DELETE.S", Value::Null);
        assert_eq!(a.state("S")["messages"], 1);
    });
}

#[test]
fn an_account_without_jetstream_is_told_so() {
    on_every_server(&with_accounts(ON, ON), |server| {
        for (user, kind) in [("n", "stream_create"), ("sys", "system")] {
            let mut api = log_in(server, user);
            assert_error(&api.call("INFO", Value::Null), NOT_ENABLED);
            let answer = ask(&mut api, "CREATE", json!({"name": "S"}));
            assert_error(&answer, NOT_ENABLED);
            assert_eq!(answer["type"], format!("io.nats.jetstream.api.v1.{kind}_response"));
        }
    });
}

#[test]
fn an_import_of_the_api_works_on_the_exporters_streams() {
    let exporter = "jetstream: enabled, exports: [{service: '$JS.API.>'}]";
    let importer = "jetstream: enabled
        imports: [{service: {account: A, subject: '$JS.API.>'}, to: 'theirs.>'}]";
    on_every_server(&with_accounts(exporter, importer), |server| {
        let [mut a, mut b, mut auditor] = ["a", "b", "a"].map(|user| log_in(server, user));
        auditor.connection.send("SUB $JS.EVENT.ADVISORY.API 1\r\n").sync();
        let answer = b.send("theirs.STREAM.CREATE.S", &[], r#"{"name":"S"}"#).json();
        assert_eq!(answer["did_create"], true, "{answer}");
        let audit: Value = serde_json::from_slice(&auditor.connection.message().payload).unwrap();
        assert_eq!(audit["client"]["acc"], "B");
        assert_eq!(audit["server"], a.connection.info["server_name"]);
        assert_eq!((names(&mut a), names(&mut b)), (json!(["S"]), Value::Null));
        a.publish("S", &[], "one");
        assert_eq!(b.send("theirs.STREAM.INFO.S", &[], "").json()["state"]["messages"], 1);
    });
}

#[test]
fn the_system_account_can_purge_an_account() {
    on_every_server(&with_accounts(ON, ON), |server| {
        let [mut a, mut b, mut system] = ["a", "b", "sys"].map(|user| log_in(server, user));
        for name in ["S", "T", "U"] {
            a.add_stream(json!({"name": name}));
        }
        b.add_stream(json!({"name": "S"}));
        for account in ["A", "UNKNOWN"] {
            assert_eq!(
                system.ok(&format!("ACCOUNT.PURGE.{account}"), Value::Null)["initiated"],
                true
            );
        }
        assert_eq!((names(&mut a), names(&mut b)), (Value::Null, json!(["S"])));
    });
}

#[test]
fn no_other_account_can() {
    on_each([Kind::Midge(4)], &with_accounts(ON, ON), |server| {
        let [mut a, mut b] = ["a", "b"].map(|user| log_in(server, user));
        a.add_stream(json!({"name": "S"}));
        assert_error(&b.call("ACCOUNT.PURGE.A", Value::Null), 10003);
        assert_eq!(names(&mut a), json!(["S"]));
    });
}

#[test]
fn streams_are_suspended_while_their_account_has_no_jetstream() {
    on_each([Kind::Midge(1), Kind::Midge(4)], &with_accounts(ON, ON), |server| {
        let mut api = log_in(server, "a");
        for (name, storage) in [("S", "file"), ("T", "memory")] {
            api.add_stream(json!({"name": name, "storage": storage}));
            api.publish(name, &[], "one");
        }
        let usage = api.ok("INFO", Value::Null);
        reload(server, &with_accounts("", ON));
        server.expect_log("Stream 'A > S' lies dormant");
        assert_error(&api.call("STREAM.INFO.S", Value::Null), NOT_ENABLED);
        assert_contains(&format!("{:?}", api.send("T", &[], "two").answer()), "503");

        reload(server, &with_accounts(ON, ON));
        eventually("both to resume", || get(server.monitor_address(), "/healthz").status == 200);
        for field in ["memory", "storage", "streams"] {
            assert_eq!(api.ok("INFO", Value::Null)[field], usage[field]);
        }
        for name in ["S", "T"] {
            assert_eq!(api.publish(name, &[], "two")["seq"], 2);
        }
    });
}

#[test]
fn a_stored_stream_lies_dormant_until_its_account_returns_or_is_purged() {
    let server = Launch::of(Kind::Midge(2)).config(&with_accounts(ON, ON)).start();
    for user in ["a", "b"] {
        let mut api = log_in(&server, user);
        api.add_stream(json!({"name": "S"}));
        api.publish("S", &[], "one");
    }
    let absent = with_accounts("", "").replace("A {", "C {");
    let server = server.end(libc::SIGKILL, Kind::Midge(3)).config(&absent).monitored().start();
    let health = get(server.monitor_address(), "/healthz?account=A&stream=S");
    assert_eq!(health.status, 503);
    assert_contains(&health.body, "'A > S' is dormant");
    log_in(&server, "sys").ok("ACCOUNT.PURGE.B", Value::Null);

    let mut server = server.end(libc::SIGTERM, Kind::Midge(4)).config(&absent).start();
    reload(&mut server, &with_accounts(ON, ON));
    assert_eq!(log_in(&server, "a").publish("S", &[], "two")["seq"], 2);
    assert_eq!(names(&mut log_in(&server, "b")), Value::Null);
}
