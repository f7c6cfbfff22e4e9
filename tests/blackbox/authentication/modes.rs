//! Each way to log in, accepted and refused.

use nkeys::KeyPair;
use serde_json::{Value, json};

use super::*;
use crate::support::{
    Kind, Launch, Process, assert_contains, assert_fields, isolated, on_each, on_every_server, tool,
};

/// Publishes with the `nats` command line, and so through nats.go.
#[track_caller]
fn expect_cli(server: &Server, accepted: &[&str], refused: &[&str]) {
    let run = |login: &[&str]| {
        let mut command = isolated(tool("nats"), &server.path(""));
        command.args(["--server", &server.url(), "--timeout=60s"]).args(login);
        Process::spawn(command.args(["pub", "greeting", "hello"])).wait()
    };
    run(accepted).expect_success();
    run(refused).expect_failure(&[VIOLATION]);
}

#[test]
fn an_open_server_takes_any_credentials() {
    on_every_server("", |server| {
        assert_fields(&server.dial().info, json!({"auth_required": null, "nonce": null}));
        let mut client = server.client_with(user("ann", "anything"));
        assert_fields(&user_info(&mut client), json!({"user": "ann", "account": "$G"}));
    });
}

#[test]
fn a_token_plain_or_hashed() {
    for configured in ["t0ken".into(), bcrypt("t0ken")] {
        on_every_server(
            &format!("authorization {{ token: '{configured}', {PATIENT} }}"),
            |server| {
                assert_fields(&server.dial().info, json!({"auth_required": true, "nonce": null}));
                server.client_with(json!({"auth_token": "t0ken"}));
                for wrong in ["", "t0ke", "t0kenn", "T0KEN"] {
                    expect_refusal(server, json!({"auth_token": wrong}));
                }
                expect_refusal(server, user("t0ken", "t0ken"));
                expect_cli(server, &["--token=t0ken"], &["--token=other"]);
            },
        );
    }
}

#[test]
fn one_user_and_password_plain_or_hashed() {
    for configured in ["s3cret".into(), bcrypt("s3cret")] {
        let config = format!("authorization {{ user: ann, password: '{configured}', {PATIENT} }}");
        on_every_server(&config, |server| {
            server.client_with(user("ann", "s3cret"));
            for (name, password) in
                [("ann", ""), ("ann", "s3cre"), ("Ann", "s3cret"), ("", "s3cret")]
            {
                expect_refusal(server, user(name, password));
            }
            expect_refusal(server, json!({"auth_token": "s3cret"}));
            expect_cli(
                server,
                &["--user=ann", "--password=s3cret"],
                &["--user=ann", "--password=x"],
            );
        });
    }
}

#[test]
fn a_hash_is_not_its_own_password() {
    let hash = bcrypt("s3cret");
    on_every_server(&format!("authorization {{ user: ann, password: '{hash}' }}"), |server| {
        expect_refusal(server, user("ann", &hash));
    });
}

#[test]
fn flags_set_a_login() {
    for kind in [Kind::NatsServer, Kind::Midge(3)] {
        let server = Launch::of(kind).args(["--user", "ann", "--pass", "s3cret"]).start();
        server.client_with(user("ann", "s3cret"));
        expect_refusal(&server, user("ann", "other"));
        let server = Launch::of(kind).args(["--auth", "t0ken"]).start();
        server.client_with(json!({"auth_token": "t0ken"}));
        expect_refusal(&server, json!({}));
    }
}

#[test]
fn only_a_users_own_password_picks_its_account() {
    let config = format!(
        "authorization {{ users: [{{user: gus, password: g}}], {PATIENT} }}
        accounts {{
            A {{ users: [{{user: ann, password: a}}] }}
            B {{ users: [{{user: bob, password: '{}'}}] }}
        }}",
        bcrypt("b")
    );
    on_every_server(&config, |server| {
        for (name, password, account) in [("gus", "g", "$G"), ("ann", "a", "A"), ("bob", "b", "B")]
        {
            assert_eq!(account_of(server, user(name, password)), account);
        }
        for (name, password) in [("ann", "b"), ("bob", "a"), ("eve", "a"), ("", "a"), ("", "")] {
            expect_refusal(server, user(name, password));
        }
        expect_refusal(server, json!({"user": "ann", "pass": "a", "account": "B"}));
        server.expect_log(r#"authentication error - User "eve""#);
        expect_cli(server, &["--user=bob", "--password=b"], &["--user=bob", "--password=a"]);
    });
}

#[test]
fn an_nkey_must_sign_this_connections_nonce() {
    let [key, stranger] = [(); 2].map(|()| KeyPair::new_user());
    let config = format!(
        "authorization {{ {PATIENT} }}\naccounts {{ A {{ users: [{{nkey: {}}}] }} }}",
        key.public_key()
    );
    on_every_server(&config, |server| {
        let claim = |key: &KeyPair, sig: &str| json!({"nkey": key.public_key(), "sig": sig});
        let first = server.dial();
        let signature = sign_nonce(&key, &first);
        let mut first = first.connect(claim(&key, &signature));
        assert_fields(&user_info(&mut first), json!({"user": key.public_key(), "account": "A"}));

        for replayed_or_bad in [&signature, "", "not base64!", "AAAA"] {
            expect_refusal(server, claim(&key, replayed_or_bad));
        }
        for claimed in [&key, &stranger] {
            let client = server.dial();
            let forged = claim(claimed, &sign_nonce(&stranger, &client));
            offer(client, forged).expect_error(VIOLATION).expect_close();
        }
        expect_refusal(server, user(&key.public_key(), ""));
        server.expect_log(&format!("authentication error - Nkey \"{}\"", stranger.public_key()));

        std::fs::write(server.path("good.nk"), key.seed().unwrap()).unwrap();
        std::fs::write(server.path("bad.nk"), stranger.seed().unwrap()).unwrap();
        expect_cli(server, &["--nkey=good.nk"], &["--nkey=bad.nk"]);
    });
}

#[test]
fn no_auth_user_stands_in_only_for_those_who_offer_nothing() {
    let config = "
        accounts {
            A { users: [{user: ann, password: a}] }
            LOBBY { users: [{user: guest, password: g}] }
        }
        no_auth_user: guest";
    on_every_server(config, |server| {
        assert_eq!(server.dial().info["auth_required"], Value::Null);
        assert_fields(
            &user_info(&mut server.client()),
            json!({"user": "guest", "account": "LOBBY"}),
        );
        assert_eq!(account_of(server, user("ann", "a")), "A");
        for offered in
            [user("ann", ""), user("guest", ""), user("", "g"), json!({"auth_token": "g"})]
        {
            expect_refusal(server, offered);
        }
        expect_cli(server, &[], &["--user=ann", "--password=g"]);

        let mut silent = server.dial();
        silent.send("SUB hall 1\r\n").expect("+OK\r\n").sync();
        server.client_with(user("ann", "a")).publish("hall", "A").sync();
        server.client().publish("hall", "LOBBY");
        silent.expect("MSG hall 1 5\r\nLOBBY\r\n");
    });
}

#[test]
fn no_auth_user_may_be_an_nkey() {
    let key = KeyPair::new_user().public_key();
    let config = format!("accounts {{ A {{ users: [{{nkey: {key}}}] }} }}\nno_auth_user: {key}");
    on_every_server(&config, |server| {
        assert_fields(&user_info(&mut server.client()), json!({"user": key, "account": "A"}));
        expect_refusal(server, json!({"nkey": KeyPair::new_user().public_key()}));
    });
}

const SYSTEM_ONLY: &str = "accounts { SYS { users: [{user: admin, password: a}] } }
    system_account: SYS\n";

#[test]
fn users_in_the_system_account_alone_leave_the_global_account_open() {
    let by_name = "accounts { $SYS { users: [{user: admin, password: a}] } }";
    for config in [SYSTEM_ONLY, by_name] {
        on_every_server(config, |server| {
            assert_eq!(server.dial().info["auth_required"], true);
            assert_eq!(account_of(server, json!({})), "$G");
            server.dial().sync();
            server.client_with(user("admin", "a"));
            expect_refusal(server, user("admin", "wrong"));
            expect_refusal(server, user("eve", ""));
        });
    }
}

#[test]
fn more_configuration_never_opens_anonymous_access() {
    let another_account =
        "accounts { SYS { users: [{user: admin, password: a}] }, A {} }\nsystem_account: SYS";
    for config in [
        format!("{SYSTEM_ONLY}authorization {{ {PATIENT} }}"),
        format!("{SYSTEM_ONLY}authorization {{ users: [{{user: gus, password: g}}] }}"),
        another_account.into(),
    ] {
        on_every_server(&config, |server| expect_refusal(server, json!({})));
    }
    // nats-server does not start with these.
    for flags in [&["--auth", "t0ken"][..], &["--user", "ann", "--pass", "a"]] {
        let launch = Launch::of(Kind::Midge(3)).config(SYSTEM_ONLY).args(flags.iter().copied());
        expect_refusal(&launch.start(), json!({}));
    }
}

#[test]
fn a_user_is_held_to_its_connection_types() {
    let config = "
        authorization { users: [
            {user: ann, password: a, allowed_connection_types: [STANDARD, MQTT]}
            {user: web, password: w, allowed_connection_types: [WEBSOCKET]}
        ] }
        no_auth_user: web";
    on_every_server(config, |server| {
        server.client_with(user("ann", "a"));
        expect_refusal(server, user("web", "w"));
        expect_refusal(server, json!({}));
        server.dial().send("PING\r\n").expect_error(VIOLATION).expect_close();
    });
}

#[test]
fn only_plaintext_passwords_draw_a_warning() {
    const WARNING: &str = "[WRN] Plaintext passwords detected, use nkeys or bcrypt";
    let kinds = [Kind::NatsServer, Kind::Midge(1)];
    let config =
        |password| format!("authorization {{ users: [{{user: a, password: '{password}'}}] }}");
    on_each(kinds, &config("plain".into()), |server| assert_contains(&server.log(), WARNING));
    on_each(kinds, &config(bcrypt("x")), |server| assert!(!server.log().contains(WARNING)));
}
