//! The `auth_callout` block.

use super::*;
use crate::support::mint::in_seconds;
use crate::support::{
    Kind, Process, assert_contains, assert_fields, isolated, on_each, on_every_server,
};

type Responder<'a> = &'a dyn Fn(&Request) -> Value;

fn config(issuer: &Key, timeout: u32, more: &str) -> String {
    format!(
        "server_name: hub
        server_tags: [edge]
        accounts {{
            AUTH {{ users: [{{user: auth, password: a}}] }}
            A {{ users: [{{user: ann, password: a}}] }}
            B {{ users: [{{user: bob, password: b}}] }}
        }}
        authorization {{
            timeout: {timeout}
            auth_callout {{ issuer: {}, account: AUTH, auth_users: [auth]\n{more}\n}}
        }}",
        issuer.public
    )
}

#[track_caller]
fn service<'a>(server: &Server, issuer: &'a Key, xkey: Option<&'a XKey>) -> Service<'a> {
    Service::new(server.client_with(user("auth", "a")), issuer, xkey)
}

/// A login that the service grants with `claims`, and whose verdict is yet to be read.
#[track_caller]
fn granted(server: &Server, service: &mut Service, claims: Value) -> Connection {
    let client = offer(server.dial(), user("eve", "e"));
    let request = service.request();
    service.grant(&request, request.user(service.signer, claims));
    client
}

#[test]
fn the_service_picks_account_name_and_permissions_in_the_clear_or_sealed() {
    let (issuer, xkey) = (Key::account(), XKey::new());
    for xkey in [None, Some(&xkey)] {
        let more = xkey.map_or(String::new(), |key| format!("xkey: {}", key.public_key()));
        on_every_server(&config(&issuer, 60, &more), |server| {
            let mut service = service(server, &issuer, xkey);
            let hello = json!({
                "user": "eve", "pass": "e", "auth_token": "t",
                "name": "app", "lang": "rust", "version": "1.2", "protocol": 0,
            });
            let mut client = offer(server.dial(), hello.clone());
            let request = service.request();
            let (id, asked) = (&client.info["server_id"], &request.claims["nats"]);
            let envelope =
                json!({"iss": id, "sub": issuer.public, "aud": "nats-authorization-request"});
            assert_fields(&request.claims, envelope);
            assert_eq!(asked["connect_opts"], hello);
            let about = json!({
                "host": "127.0.0.1", "id": client.info["client_id"], "user": "eve", "name": "app",
                "kind": "Client", "type": "nats",
            });
            assert_eq!(asked["client_info"], about);
            let sealed_by = xkey.map(|_| &client.info["xkey"]);
            let sender = json!({"id": id, "name": "hub", "tags": ["edge"], "xkey": sealed_by});
            assert_fields(&asked["server_id"], sender);

            let claims = json!({"aud": "B", "name": "Eve", "nats": {"pub": {"deny": ["secret"]}}});
            service.grant(&request, request.user(&issuer, claims));
            client.expect("PONG\r\n");
            assert_fields(&user_info(&mut client), json!({"user": "Eve", "account": "B"}));
            client
                .publish("secret", "")
                .expect_error("Permissions Violation for Publish to \"secret\"");
        });
    }
}

#[test]
fn a_real_client_is_accepted_and_refused() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        let publish = || {
            let mut command = isolated(tool("nats"), &server.path(""));
            command.args([
                "--server",
                &server.url(),
                "--timeout=60s",
                "--token=t",
                "pub",
                "a",
                "b",
            ]);
            Process::spawn(&mut command)
        };
        let mut accepted = publish();
        let request = service.request();
        service.grant(&request, request.user(&issuer, json!({"aud": "A"})));
        accepted.wait().expect_success();
        let mut refused = publish();
        let request = service.request();
        service.respond(&request, request.response(json!({"error": "no"})));
        refused.wait().expect_failure(&[VIOLATION]);
    });
}

#[test]
fn a_refusal_is_announced_in_the_callouts_account() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        let mut errors = server.client_with(user("auth", "a"));
        errors.send(format!("SUB {ERRORS} 1\r\n")).sync();
        let client = offer(server.dial(), user("eve", "e3"));
        let request = service.request();
        service.respond(&request, request.response(json!({"error": "not today"})));
        expect_refused(client);
        let event = next_json(&mut errors);
        assert_eq!(event["type"], "io.nats.server.advisory.v1.client_disconnect");
        assert_eq!(event["reason"], "Auth callout service returned an error: not today");
        assert_eq!(event["server"]["name"], "hub");
        assert_fields(&event["client"], json!({"user": "eve", "acc": "AUTH", "host": "127.0.0.1"}));
        server.expect_log("Auth callout service returned an error: not today");
    });
}

#[test]
fn a_services_complaint_brings_no_secret_into_the_log_or_an_event() {
    let issuer = Key::account();
    on_each([Kind::Midge(3)], &config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        let mut errors = server.client_with(user("auth", "a"));
        errors.send(format!("SUB {ERRORS} 1\r\n")).sync();
        for (password, token, complaint) in [
            ("swordfish", "", "swordfish\nis wrong"),
            (r#"hunter"swordfish"#, "", r#"bad "hunter\"swordfish""#),
            ("hunter2swordfish", "2", "bad hunter2swordfish"),
        ] {
            let login = json!({"user": "eve", "pass": password, "auth_token": token});
            let client = offer(server.dial(), login);
            let request = service.request();
            service.respond(&request, request.response(json!({"error": complaint})));
            expect_refused(client);
            let reason = "Auth callout service returned an error: [REDACTED]";
            assert_eq!(next_json(&mut errors)["reason"], reason);
        }
        assert_contains(&server.expect_log("returned an error"), "[REDACTED]");
        assert!(!server.log().contains("swordfish"));
    });
}

#[test]
fn a_response_must_be_for_this_login_on_this_server_from_the_issuer() {
    let (issuer, impostor) = (Key::account(), Key::account());
    let other_server = KeyPair::new_server().public_key();
    on_every_server(&config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        let mut first = offer(server.dial(), user("eve", "e"));
        let earlier = service.request();
        let earlier_user = earlier.user(&issuer, json!({"aud": "A"}));
        service.grant(&earlier, earlier_user.clone());
        first.expect("PONG\r\n");

        let with = |request: &Request, signer, claims| {
            request.response(json!({"jwt": request.user(signer, claims)}))
        };
        let altered = |request: &Request, field: &str, value: &Value| {
            let mut response = with(request, &issuer, json!({"aud": "A"}));
            response[field] = value.clone();
            response
        };
        let faults: [(&str, Responder); 9] = [
            ("replayed", &|_| earlier.response(json!({"jwt": earlier_user}))),
            ("replayed user", &|it| it.response(json!({"jwt": earlier_user}))),
            ("other subject", &|it| altered(it, "sub", &earlier.claims["nats"]["user_nkey"])),
            ("other server", &|it| altered(it, "aud", &json!(other_server))),
            ("other issuer", &|it| with(it, &impostor, json!({"aud": "A"}))),
            ("borrowed issuer", &|it| {
                with(it, &issuer, json!({"aud": "A", "nats": {"issuer_account": issuer.public}}))
            }),
            ("unknown account", &|it| with(it, &issuer, json!({"aud": "C"}))),
            ("no account", &|it| with(it, &issuer, json!({}))),
            ("expired", &|it| with(it, &issuer, json!({"aud": "A", "exp": in_seconds(-5)}))),
        ];
        for (fault, response) in faults {
            eprintln!("{fault}");
            let client = offer(server.dial(), user("eve", "e"));
            let request = service.request();
            service.respond(&request, response(&request));
            expect_refused(client);
        }
        for garbage in ["", "eyJ.x.y"] {
            let client = offer(server.dial(), user("eve", "e"));
            let request = service.request();
            service.connection.publish(&request.reply, garbage);
            expect_refused(client);
        }
    });
}

#[test]
fn a_response_sealed_by_another_key_is_refused() {
    let (issuer, xkey, other) = (Key::account(), XKey::new(), XKey::new());
    on_every_server(&config(&issuer, 60, &format!("xkey: {}", xkey.public_key())), |server| {
        let mut service = service(server, &issuer, Some(&xkey));
        for (sealer, answer) in
            [(None, "PONG\r\n"), (Some(&other), "-ERR 'Authorization Violation'\r\n")]
        {
            let mut client = offer(server.dial(), user("eve", "e"));
            let request = service.request();
            service.xkey = sealer;
            service.grant(&request, request.user(&issuer, json!({"aud": "A"})));
            service.xkey = Some(&xkey);
            client.expect(answer);
        }
    });
}

#[test]
fn nobody_in_the_callouts_account_may_send_it_requests() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        expect_no_requests_from(&mut service.connection);
        expect_no_requests_from(
            granted(server, &mut service, json!({"aud": "AUTH"})).expect("PONG\r\n"),
        );
    });
}

#[test]
fn naming_an_auth_user_gets_nobody_past_the_callout() {
    let issuer = Key::account();
    on_each([Kind::Midge(3)], &config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        expect_refusal(server, user("auth", "wrong"));
        server.dial().send("PING\r\n").expect_error(VIOLATION).expect_close();
        let client = offer(server.dial(), json!({"nkey": "auth", "user": "ann", "pass": "a"}));
        let request = service.request();
        service.respond(&request, request.response(json!({"error": "no"})));
        expect_refused(client);
    });
}

#[test]
fn allowed_accounts_leaves_the_users_of_others_to_the_config() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 60, "allowed_accounts: [A]"), |server| {
        let mut service = service(server, &issuer, None);
        assert_eq!(account_of(server, user("bob", "b")), "B");
        for (name, password) in [("ann", "a"), ("eve", "e"), ("bob", "wrong")] {
            let client = offer(server.dial(), user(name, password));
            let request = service.request();
            assert_eq!(request.claims["nats"]["connect_opts"]["user"], name);
            service.respond(&request, request.response(json!({"error": "no"})));
            expect_refused(client);
        }
    });
}

#[test]
fn an_issued_user_expires() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 60, ""), |server| {
        let mut service = service(server, &issuer, None);
        let mut client = granted(server, &mut service, json!({"aud": "A", "exp": in_seconds(4)}));
        client.expect("PONG\r\n").expect_error("User Authentication Expired").expect_close();
    });
}

#[test]
fn an_issued_user_is_held_to_its_connection_types() {
    let issuer = Key::account();
    on_each([Kind::Midge(3)], &config(&issuer, 60, ""), |server| {
        let claims = json!({"aud": "A", "nats": {"allowed_connection_types": ["MQTT"]}});
        expect_refused(granted(server, &mut service(server, &issuer, None), claims));
    });
}

#[test]
fn an_unanswered_request_holds_up_nobody() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 600, ""), |server| {
        let mut service = service(server, &issuer, None);
        let mut early = offer(server.dial(), user("early", ""));
        let unanswered = service.request();
        let mut reader = granted(server, &mut service, json!({"aud": "A"}));
        reader.expect("PONG\r\n").send("SUB news 1\r\n").sync();
        granted(server, &mut service, json!({"aud": "A"})).expect("PONG\r\n").publish("news", "hi");
        reader.expect("MSG news 1 2\r\nhi\r\n");
        service.grant(&unanswered, unanswered.user(&issuer, json!({"aud": "A"})));
        early.expect("PONG\r\n");
    });
}

#[test]
fn silence_is_a_refusal() {
    let issuer = Key::account();
    on_every_server(&config(&issuer, 3, ""), |server| {
        let mut service = service(server, &issuer, None);
        expect_refusal(server, user("eve", "e"));
        let late = service.request();
        service.grant(&late, late.user(&issuer, json!({"aud": "A"})));
        service.connection.sync();
    });
}
