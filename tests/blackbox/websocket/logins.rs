//! Who is let in by the WebSocket port.

use std::io::ErrorKind::UnexpectedEof;

use serde_json::{Value, json};

use super::{
    BOTH, CA, CERTIFICATE, MIDGE, binary, expect_fault, greeted, launch, on_both, over_tls, plain,
    reload, secure,
};
use crate::support::Connection;
use crate::support::mint::Key;
use crate::support::pki::Certificate;
use crate::support::tls::{Dialler, socket};
use crate::support::websocket::{WebSocket, request};

const PATIENT: &str = "timeout: 60";

#[track_caller]
fn gets_in(mut client: Connection, mut login: Value) -> bool {
    login["verbose"] = false.into();
    let answer = client.send(format!("CONNECT {login}\r\nPING\r\n")).frame();
    match answer.as_ref().map(Option::as_deref) {
        Ok(Some(b"PONG\r\n")) => true,
        Ok(Some(b"-ERR 'Authorization Violation'\r\n")) => false,
        // nats-server's close races its last words.
        Err(error) if error.kind() == UnexpectedEof && client.info["midge_version"].is_null() => {
            false
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_ports_own_login_replaces_the_servers() {
    let own = format!("authorization {{ user: web, password: w, {PATIENT} }}");
    let (web, token) = (json!({"user": "web", "pass": "w"}), json!({"auth_token": "t"}));
    for (main, is_open) in
        [("", true), (&*format!("authorization {{ token: t, {PATIENT} }}"), false)]
    {
        on_both(&(plain(&own) + main), |server, kind| {
            let dial = || server.websocket("/", "").dial();
            assert_eq!(dial().info["auth_required"], true);
            let logins =
                [web.clone(), token.clone(), json!({"user": "web", "pass": "x"}), json!({})];
            assert_eq!(logins.map(|login| gets_in(dial(), login)), [true, false, false, false]);
            expect_fault(greeted(server, "").send(binary("SUB a 1\r\n")), 1008, kind);
            assert!(gets_in(server.dial(), token.clone()));
            assert_eq!(gets_in(server.dial(), web.clone()), is_open);
        });
    }
}

#[test]
fn users_are_held_to_their_connection_types_and_the_port_has_its_own_guest() {
    let users = format!(
        "authorization {{ {PATIENT}, users: [
            {{ user: web, password: p, allowed_connection_types: [WEBSOCKET] }}
            {{ user: tcp, password: p, allowed_connection_types: [STANDARD, LEAFNODE_WS] }}
            {{ user: guest, password: p, permissions {{ publish: 'lobby' }} }}
        ] }}"
    );
    on_both(&(plain("no_auth_user: guest") + &users), |server, _| {
        let logins = ["web", "tcp"].map(|user| json!({"user": user, "pass": "p"}));
        let dial = || server.websocket("/", "").dial();
        assert_eq!(logins.clone().map(|login| gets_in(dial(), login)), [true, false]);
        assert_eq!(logins.map(|login| gets_in(server.dial(), login)), [false, true]);

        let mut guest = dial().connect(json!({}));
        guest.publish("vault", "").expect_error("Permissions Violation for Publish to \"vault\"");
        assert!(!gets_in(server.dial(), json!({})));
    });
}

#[test]
fn cookies_stand_in_for_what_connect_leaves_out() {
    let names = "user_cookie: u, pass_cookie: p, token_cookie: t\n";
    for (login, right, wrong, mend) in [
        ("user: ann, password: a", "x=\u{e9}; u=ann; p=\"a\"", "u=ann; p=b", json!({"pass": "a"})),
        ("token: 's=3'", "t=s=3", "T=s=3; t=no", json!({"auth_token": "s=3"})),
    ] {
        let config = plain(names) + &format!("authorization {{ {login}, {PATIENT} }}");
        on_both(&config, |server, _| {
            let dial = |jar| server.websocket("/", &format!("Cookie: {jar}\r\n")).dial();
            assert!(gets_in(dial(right), json!({})));
            assert!(gets_in(dial(right), json!({"user": "", "pass": "", "auth_token": ""})));
            assert!(!gets_in(dial(right), json!({"pass": "no", "auth_token": "no"})));
            assert!(!gets_in(dial(wrong), json!({})));
            assert!(gets_in(dial(wrong), mend.clone()));
        });
    }
}

#[test]
fn a_cookie_may_hold_a_bearer_jwt() {
    let (operator, account) = (Key::operator(), Key::account());
    let config = format!(
        "{}operator: {}\nresolver: MEMORY\nresolver_preload {{ {}: {} }}",
        plain(&format!("jwt_cookie: jwt, authorization {{ {PATIENT} }}")),
        operator.issue("operator", &operator, json!({})),
        account.public,
        operator.issue("account", &account, json!({})),
    );
    let jwts = [
        json!({"bearer_token": true, "allowed_connection_types": ["WEBSOCKET"]}),
        json!({"bearer_token": true, "allowed_connection_types": ["STANDARD"]}),
        json!({}),
    ]
    .map(|claims| account.issue("user", &Key::user(), json!({ "nats": claims })));
    on_both(&config, |server, _| {
        let dial = |jwt| server.websocket("/", &format!("Cookie: jwt={jwt}\r\n")).dial();
        assert_eq!(jwts.each_ref().map(|jwt| gets_in(dial(jwt), json!({}))), [true, false, false]);
    });
}

#[test]
fn the_port_has_its_own_time_for_a_login() {
    let config =
        plain("authorization { timeout: 0.05 }") + "authorization { token: t, timeout: 1000 }";
    on_both(&config, |server, _| {
        greeted(server, "").expect("-ERR 'Authentication Timeout'\r\n").expect_close(1008);
    });
}

#[test]
fn the_port_has_its_own_roots_and_a_mapped_user_cannot_log_in_by_name() {
    let others = Certificate::authority("Browsers' CA");
    let config = secure("verify_and_map: true, ca_file: others.pem", "")
        + &format!("tls {{ {CERTIFICATE}, verify: true, ca_file: ca.pem }}\n")
        + &format!("authorization {{ {PATIENT}, users: [{{ user: 'CN=ann' }}] }}");
    for kind in BOTH {
        let server = launch(kind, &config).file("others.pem", others.pem()).start();
        let showing = |certificate| Dialler::trusting(&CA).showing(&certificate);
        let dial = |certificate| over_tls(&showing(certificate), &server, "");
        assert!(gets_in(dial(others.client("ann")).unwrap().dial(), json!({})));
        assert!(!gets_in(dial(others.client("bob")).unwrap().dial(), json!({"user": "CN=ann"})));
        assert!(dial(CA.client("ann")).is_err());
        assert!(over_tls(&Dialler::trusting(&CA), &server, "").is_err());
        assert!(!gets_in(showing(CA.client("bob")).dial(&server), json!({"user": "CN=ann"})));
    }
}

#[test]
fn a_reload_reaches_those_who_are_in() {
    let (ann, bob) = (CA.client("ann"), CA.client("bob"));
    let pinning = |pins: String| secure(&format!("verify: true, ca_file: ca.pem\n{pins}"), "");
    let patient = format!("authorization {{ {PATIENT} }}");
    let mut server = launch(MIDGE, &(pinning(String::new()) + &patient)).start();
    let [mut first, mut second] = [&ann, &bob].map(|certificate| {
        over_tls(&Dialler::trusting(&CA).showing(certificate), &server, "").unwrap().client()
    });
    let pinned = pinning(format!("pinned_certs: ['{}']", ann.pin()));
    reload(&mut server, &(pinned.clone() + &patient));
    second.expect_error("Authorization Violation").expect_close();
    first.sync();
    assert_eq!(server.varz()["websocket"]["tls_pinned_certs"], json!([ann.pin().to_lowercase()]));

    reload(&mut server, &(pinned + "authorization { token: t }"));
    first.expect_error("Authorization Violation").expect_close();
}

#[test]
fn a_path_that_the_ports_login_does_not_guard_draws_a_warning() {
    for (login, is_open) in [("", true), ("authorization { user: l, password: p }", false)] {
        let leaves = format!("leafnodes {{ listen: '127.0.0.1:-1'\n{login} }}");
        let server = launch(MIDGE, &(plain("authorization { token: t }") + &leaves)).start();
        assert_eq!(server.log().contains("does not cover /leafnode"), is_open);
    }
}

#[test]
fn the_port_is_no_way_round_a_certificate_that_is_another_ports_only_guard() {
    const VERIFY: &str = "verify: true, ca_file: ca.pem";
    let port = format!(
        "listen: '127.0.0.1:-1', tls {{ {CERTIFICATE}, {VERIFY} }}, authorization {{ {PATIENT} }}"
    );
    let rest = format!(
        "server_name: s, jetstream {{ store_dir: store }}
         leafnodes {{ {port} }}, mqtt {{ {port}, js_api_timeout: '60s' }}"
    );
    let dialler = Dialler::trusting(&CA).showing(&CA.client("ann"));
    for (tls, verifies) in [("", false), (VERIFY, true)] {
        let server = launch(MIDGE, &(secure(tls, "authorization { token: t }") + &rest)).start();
        assert_eq!(server.log().contains("where all may enter"), verifies);
        let dial = |path| {
            let stream = dialler.secure(socket(server.websocket_address())).unwrap();
            WebSocket::ask(stream, &request(path, "")).unwrap()
        };
        let (mut device, mut leaf) = (dial("/mqtt"), dial("/leafnode"));
        device.send(binary(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01a"));
        device.expect([0x20, 2, 0, if verifies { 0 } else { 5 }]);
        leaf.info();
        leaf.send(binary("CONNECT {\"name\":\"edge\",\"server_id\":\"edge\"}\r\n"));
        if verifies {
            server.expect_leaves(1);
        } else {
            leaf.expect("-ERR 'Authorization Violation'\r\n").expect_close(1008);
        }
    }
}
