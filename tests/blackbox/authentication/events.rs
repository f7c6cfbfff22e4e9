//! What the system account hears of logins, and what a user can ask about its own.

use super::*;
use crate::support::{assert_fields, on_every_server};

const CONFIG: &str = "
    server_name: hub
    authorization { timeout: 60 }
    system_account: SYS
    accounts {
        SYS { users: [{user: admin, password: s}] }
        A { users: [
            {user: ann, password: a}
            {user: al, password: a, permissions: {publish: {deny: [x]}, subscribe: ['_INBOX.*']}}
        ] }
    }";

const CONNECT: &str = "io.nats.server.advisory.v1.client_connect";
const DISCONNECT: &str = "io.nats.server.advisory.v1.client_disconnect";

#[track_caller]
fn watch(server: &Server, subject: &str) -> Connection {
    let mut admin = server.client_with(user("admin", "s"));
    admin.send(format!("SUB {subject} 1\r\n")).sync();
    admin
}

fn ann(password: &str) -> Value {
    json!({"user": "ann", "pass": password, "name": "app", "lang": "rust", "version": "1.2"})
}

#[track_caller]
fn assert_event(event: &Value, kind: &str, client: &Value) {
    assert_eq!(event["type"], kind);
    assert_fields(&event["server"], json!({"name": "hub", "id": client["server_id"]}));
    let about = json!({
        "host": "127.0.0.1", "id": client["client_id"], "user": "ann", "name": "app",
        "lang": "rust", "ver": "1.2", "kind": "Client", "client_type": "nats", "jwt": null,
    });
    assert_fields(&event["client"], about);
    assert!(event["id"].is_string() && event["server"]["seq"].is_u64(), "{event}");
    for time in [&event["timestamp"], &event["server"]["time"], &event["client"]["start"]] {
        time.as_str().expect("a time").parse::<jiff::Timestamp>().unwrap();
    }
}

#[test]
fn a_connect_and_a_disconnect_are_announced() {
    on_every_server(CONFIG, |server| {
        let mut connects = watch(server, "$SYS.ACCOUNT.A.CONNECT");
        let mut disconnects = watch(server, "$SYS.ACCOUNT.A.DISCONNECT");
        let mut client = server.client_with(ann("a"));
        let info = client.info.clone();
        let event = next_json(&mut connects);
        assert_event(&event, CONNECT, &info);
        assert_fields(&event["client"], json!({"acc": "A", "stop": null}));

        client.send("SUB a 1\r\n").publish("b", "12").publish("a", "345");
        client.expect("MSG a 1 3\r\n345\r\n").sync();
        client.finish_sending();
        let event = next_json(&mut disconnects);
        assert_event(&event, DISCONNECT, &info);
        assert_eq!(event["reason"], "Client Closed");
        assert_eq!(event["client"]["acc"], "A");
        assert!(event["client"]["stop"].is_string(), "{event}");
        assert_fields(&event["sent"], json!({"msgs": 2, "bytes": 5}));
        assert_fields(&event["received"], json!({"msgs": 1, "bytes": 3}));
    });
}

#[test]
fn a_refusal_is_announced_without_its_secret() {
    on_every_server(CONFIG, |server| {
        let id = server.dial().info["server_id"].as_str().unwrap().to_owned();
        let mut errors = watch(server, &format!("$SYS.SERVER.{id}.CLIENT.AUTH.ERR"));
        let mut connects = watch(server, "$SYS.ACCOUNT.A.CONNECT");
        let mut client = offer(server.dial(), ann("wrong-s3cret"));
        client.expect_error(VIOLATION);
        let event = next_json(&mut errors);
        assert_event(&event, DISCONNECT, &client.info);
        assert_eq!(event["reason"], "Authentication Failure");
        assert!(!event.to_string().contains("s3cret"), "{event}");

        let accepted = server.client_with(ann("a"));
        assert_event(&next_json(&mut connects), CONNECT, &accepted.info);
    });
}

#[test]
fn the_global_account_hears_of_refusals_too() {
    on_every_server("authorization { user: ann, password: a, timeout: 60 }", |server| {
        let mut errors = server.client_with(ann("a"));
        errors.send("SUB $SYS.ACCOUNT.CLIENT.AUTH.ERR 1\r\n").sync();
        expect_refusal(server, ann("wrong"));
        let event = next_json(&mut errors);
        assert_fields(&event, json!({"type": DISCONNECT, "reason": "Authentication Failure"}));
        assert_fields(&event["client"], json!({"acc": "$G", "user": "ann", "name": "app"}));
    });
}

#[test]
fn other_accounts_hear_no_events() {
    on_every_server(CONFIG, |server| {
        let mut errors = watch(server, "$SYS.SERVER.*.CLIENT.AUTH.ERR");
        let mut curious = server.client_with(ann("a"));
        curious.send("SUB $SYS.> 1\r\n").sync();
        server.client_with(ann("a"));
        expect_refusal(server, ann("wrong"));
        errors.message();
        curious.sync();
    });
}

#[test]
fn a_user_can_ask_who_it_is() {
    on_every_server(CONFIG, |server| {
        let info = user_info(&mut server.client_with(ann("a")));
        assert_eq!(info, json!({"user": "ann", "account": "A", "account_name": "A"}));
        let info = user_info(&mut server.client_with(user("al", "a")));
        let permissions = json!({"publish": {"deny": ["x"]}, "subscribe": {"allow": ["_INBOX.*"]}});
        assert_fields(&info, json!({"user": "al", "permissions": permissions}));
    });
}

#[test]
fn a_user_cannot_ask_as_another() {
    on_every_server(CONFIG, |server| {
        let mut client = server.client_with(ann("a"));
        let headers = "NATS/1.0\r\nNats-Request-Info: {\"acc\":\"SYS\",\"user\":\"admin\"}\r\n\r\n";
        let size = headers.len();
        client
            .send(format!("SUB me 1\r\nHPUB $SYS.REQ.USER.INFO me {size} {size}\r\n{headers}\r\n"));
        assert_fields(&next_json(&mut client)["data"], json!({"user": "ann", "account": "A"}));
    });
}
