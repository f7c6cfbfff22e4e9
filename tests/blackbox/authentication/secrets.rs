//! No secret reaches the log or a monitoring reply. nats-server shows parts of some.

use super::*;
use crate::support::{Kind, Launch, get};

/// Each holds `zq` before and after something that could end a careless redaction.
const AWKWARD: [&str; 5] = ["zq", "zq\"zq", "zq\\zq, zq", "zq}zq\r\nzq", "zqézq"];

fn traced(config: &str) -> Server {
    Launch::of(Kind::Midge(3)).config(config).monitored().args(["-DV"]).start()
}

#[track_caller]
fn expect_no_secret(server: &Server) {
    expect_refusal(server, user("the-last", ""));
    server.expect_log(r#"authentication error - User "the-last""#);
    let varz = get(server.monitor_address(), "/varz").json().to_string();
    for line in server.log().lines().chain([varz.as_str()]) {
        assert!(!line.contains("zqzq") && !line.contains("$2"), "a secret shows in: {line}");
    }
}

fn doubled(secret: &str) -> String {
    secret.replace("zq", "zqzqzq")
}

#[test]
fn passwords_stay_out() {
    for secret in AWKWARD.map(doubled) {
        let users = json!([
            {"user": "ann", "password": secret},
            {"user": "bob", "password": bcrypt(&secret)},
        ]);
        let server = traced(&format!("authorization {{ users: {users}, {PATIENT} }}"));
        for name in ["ann", "bob"] {
            server.client_with(user(name, &secret));
            server.client_with(json!({"USER": name, "Pass": secret}));
            expect_refusal(&server, user(name, &format!("{secret}x")));
        }
        expect_refusal(&server, json!({"jwt": secret, "sig": secret}));
        for malformed in [format!(r#"{{"pass":"{secret}"#), json!({"pass": [secret]}).to_string()] {
            server.dial().send(format!("CONNECT {malformed}\r\n")).expect_close_after_backlog();
        }
        expect_no_secret(&server);
    }
}

#[test]
fn tokens_stay_out() {
    for secret in AWKWARD.map(doubled) {
        let server = traced(&format!("authorization {{ token: {}, {PATIENT} }}", json!(secret)));
        let mut client = server.client_with(json!({"auth_token": secret}));
        assert_eq!(user_info(&mut client)["user"], "[REDACTED]");
        expect_refusal(&server, json!({"auth_token": format!("{secret}x")}));
        server.expect_log(r#"authentication error - Token "[REDACTED]""#);
        expect_no_secret(&server);
    }
}

#[test]
fn a_claimed_name_cannot_forge_a_log_line() {
    let server = traced("authorization { user: ann, password: a }");
    expect_refusal(&server, user("eve\n[INF] forged", ""));
    server.expect_log(r#"authentication error - User "eve\n[INF] forged""#);
    assert!(server.log().lines().all(|line| !line.starts_with("[INF] forged")));
}
