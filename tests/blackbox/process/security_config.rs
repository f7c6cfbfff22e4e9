//! The verdict on files with accounts and logins, and secrets given by flag.

use std::fs;

use serde_json::json;

use super::BOTH;
use crate::support::{Finished, Kind, Launch, assert_contains};

/// Fills in keys, and wraps the shorthands `user ...`, `export ...` and `import ...`.
fn expand(text: &str) -> String {
    let whole = match text.split_once(' ') {
        Some(("user", rest)) => format!("authorization {{ users: [{{ user: a, {rest} }}] }}"),
        Some(("export", rest)) => format!("accounts {{ A {{ exports: [{{ {rest} }}] }}, B {{}} }}"),
        Some(("import", rest)) => format!(
            "accounts {{ B {{ imports: [{{ {rest} }}] }}, C {{}}, A {{ exports: [
               {{ stream: 's.>' }}, {{ service: 'q.*' }}, {{ stream: private, accounts: [C] }}
               {{ stream: 'own.*', account_token_position: 2 }} ] }} }}"
        ),
        _ => text.into(),
    };
    whole
        .replace("USER_KEY", &nkeys::KeyPair::new_user().public_key())
        .replace("ACCOUNT_KEY", &nkeys::KeyPair::new_account().public_key())
        .replace("CURVE_KEY", &nkeys::XKey::new().public_key())
}

fn launch(kind: Kind, config: &str) -> Launch {
    Launch::of(kind).config(&expand(config))
}

#[track_caller]
fn assert_verdicts(kinds: &[Kind], configs: &[&str], code: i32) {
    let mut wrong = String::new();
    for (&kind, config) in kinds.iter().flat_map(|kind| configs.iter().map(move |it| (kind, it))) {
        let Finished { status, output, .. } = launch(kind, config).args(["-t"]).run();
        if status.code() != Some(code) {
            wrong += &format!("{kind:?} on {config:?}: {status}: {output}");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn what_nats_server_takes_is_valid() {
    let configs = [
        "authorization {}",
        "authorization { username: a, pass: b, timeout: 1 }",
        "authorization { token: t, timeout: 0.5 }",
        "authorization { user: a, timeout: '1m', proxy_required: false }",
        "authorization { users: [] }",
        "authorization { users: [{ nkey: USER_KEY }], default_permission { pub: a } }",
        "authorization { P = { pub: a }, users: [{ user: a, permission: $P }] }",
        "authorization { user: a, auth_callout { issuer: ACCOUNT_KEY, auth_users: [a] } }",
        "authorization { auth_hook { issuer: ACCOUNT_KEY, users: [a], acc: A, key: CURVE_KEY } }",
        "authorization { PASS = p, users: [{ user: a, password: $PASS }] }",
        "authorization { password: p }, accounts { A { users: [{ user: a }] } }",
        "leafnodes { authorization { PASS = p, users: [{ user: a, password: $PASS }] } }",
        "websocket { authorization { timeout: 90 } }, mqtt { authorization { timeout: 90 } }",
        "user clients: standard",
        "user connection_types: [WEBSOCKET, leafnode_ws, MQTT_WS, IN_PROCESS]",
        "user authorization { import: a, export: [b, 'c q.*'] }",
        "user permissions { publish: [], subscribe {} }",
        "user permissions { pub { allow: a, deny: [b] }, publish_allow_responses: false }",
        "user permissions { allow_responses { max_responses: -1, ttl: '-1s' } }",
        "accounts: [A, B]",
        "accounts {}",
        "accounts { U = [{ user: a }], A { users: $U } }, no_auth_user: a",
        "accounts { '$SYS' { users: [{ user: a }] } }",
        "accounts { S {} }, system: S",
        "accounts { A { nkey: ACCOUNT_KEY, jetstream: false } }",
        "accounts { A { limits { max_conn: 0, max_subs: -1, max_pay: 1KB } } }",
        "accounts { A { msg_trace {} } }",
        "no_system_account: false",
        "export stream: '>', accounts: [B]",
        "export stream: a, accounts: []",
        "export service: a, response: chunk, response_max_time: '1s', allow_trace: false",
        "export service: a, latency: results",
        "export service: a, latency { subject: results, sampling: '25%' }",
        "export service: a, latency { subject: results, sampling: Headers }",
        "export service: a, latency { subject: results, note: unknown }",
        "import stream { account: A, subject: 's.*' }, prefix: 'p.'",
        "import stream { account: A, subject: 's.*.*' }, to: 't.$2.$1'",
        "import stream { account: A, subject: own.B }",
        "import service { account: A, subject: 'q.*' }, to: 'r.*', share: true",
        "import service { account: A, subject: q.a }, prefix: p",
        "mappings { a: b, 'c.*': 'd.{{partition(3,1)}}.{{wildcard(1)}}' }",
        "maps { a: [{ dest: b, weight: 40% }, { destination: c, weight: 60 }] }",
        "maps { a: { dest: b, weight: 100, cluster: east } }",
    ];
    assert_verdicts(&BOTH, &configs, 0);
}

#[test]
fn what_nats_server_refuses_is_not() {
    let configs = [
        "authorization: yes",
        "authorization { usr: a }",
        "authorization { user: a, password: 1234 }",
        "authorization { user: a, token: t }",
        "authorization { user: a, users: [] }",
        "authorization { token: t }, accounts { A { users: [{ user: a }] } }",
        "accounts { A { users: [{ user: a }] } }, authorization { user: b }",
        "authorization { timeout: soon }",
        "authorization { timeout: 61 }",
        "authorization { users { user: a } }",
        "authorization { users: [a] }",
        "authorization { users: [{ password: p }] }",
        "authorization { users: [{ nkey: ACCOUNT_KEY }] }",
        "authorization { users: [{ nkey: USER_KEY }, { nkey: USER_KEY }] }",
        "authorization { users: [{ user: a }] }, accounts { A { users: [{ user: a }] } }",
        "authorization { auth_callout { auth_users: [a] } }",
        "authorization { auth_callout { issuer: ACCOUNT_KEY } }",
        "authorization { auth_callout { issuer: USER_KEY, users: [a] } }",
        "authorization { auth_callout { issuer: ACCOUNT_KEY, users: [a], xkey: USER_KEY } }",
        "authorization { auth_callout { issuer: ACCOUNT_KEY, users: [a], allowed_accounts: [A] } }",
        "user nkey: USER_KEY",
        "user clients: [PIGEON]",
        "user permissions: all",
        "user permissions { publish: 'a..b' }",
        "user permissions { publish: 'a q' }",
        "user permissions { subscribe: 'a q r' }",
        "user permissions { subscribe: [1] }",
        "user permissions { subscribe { refuse: a } }",
        "user permissions { allow_responses: 1 }",
        "user permissions { allow_responses { expires: 5 } }",
        "accounts: [A, A]",
        "accounts { '$G' {} }",
        "accounts { A: 1 }",
        "accounts { A { nkey: USER_KEY } }",
        "accounts { A { limits { max_speed: 1 } } }",
        "accounts { A { exports { stream: a } } }",
        "export stream: a, service: b",
        "export stream: a, accounts: [Z]",
        "export stream: a, response_type: stream",
        "export stream: a, latency: results",
        "export stream: 'a.b', account_token_position: 2",
        "export service: a, response_type: slow",
        "export service: a, response_type: single, response: single",
        "export service: a, response_threshold: 5",
        "export service: a, latency: 'results.*'",
        "export service: a, latency: a",
        "export service: a, latency { sampling: 5 }",
        "export service: a, latency { subject: results, sampling: 0 }",
        "import stream: s.a",
        "import stream { account: A }",
        "import stream { account: Z, subject: s.a }",
        "import stream { account: A, subject: other }",
        "import stream { account: A, subject: private }",
        "import stream { account: A, subject: own.C }",
        "import stream { account: A, subject: s.a }, prefix: 'p.*'",
        "import stream { account: A, subject: 's.*' }, to: 't.$2'",
        "import service { account: A, subject: s.a }",
        "import service { account: A, subject: q.a }, to: r }, { service { account: A, subject: q.b }, to: r",
        "accounts {
           A { exports: [{ service: a }], imports: [{ service { account: B, subject: a } }] }
           B { exports: [{ service: a }], imports: [{ service { account: A, subject: a } }] } }",
        "mappings: [a]",
        "mappings { 'a..b': c }",
        "mappings { a: 1 }",
        "mappings { 'a.*': 'b.{{nonsense(1)}}' }",
        "mappings { a: { dest: b } }",
        "mappings { a: { dest: b, weight: 101 } }",
        "mappings { a: [{ dest: b, weight: 60 }, { dest: c, weight: 60 }] }",
        "mappings { a: [{ dest: b, weight: 10 }, { dest: b, weight: 10 }] }",
        "system_account: 1",
    ];
    assert_verdicts(&BOTH, &configs, 1);
}

#[test]
fn a_name_that_stands_for_nothing_stops_the_start() {
    let configs = [
        "no_auth_user: a",
        "authorization { user: a }, no_auth_user: a",
        "authorization { users: [{ user: a }] }, no_auth_user: b",
        "accounts { A {} }, system_account: S",
    ];
    assert_verdicts(&BOTH, &configs, 0);
    for (kind, config) in BOTH.into_iter().flat_map(|kind| configs.map(|it| (kind, it))) {
        let word = if config.contains("no_auth_user") { "no_auth_user" } else { "account" };
        launch(kind, config).run().expect_failure(&[word]);
    }
}

#[test]
fn midge_refuses_what_would_be_unsafe_or_means_nothing() {
    let configs = [
        "authorization { password: p }",
        "authorization { password: p, users: [] }",
        "leafnodes { authorization { password: p } }",
        "authorization { timeout: -1 }",
        "accounts { 'two words' {} }",
        "accounts: 1",
        "export accounts: [B]",
        "export stream: 'a..b'",
    ];
    assert_verdicts(&[Kind::NatsServer], &configs, 0);
    assert_verdicts(&[Kind::Midge(1)], &configs, 1);
}

#[test]
fn a_variable_named_like_the_password_lets_only_its_users_in() {
    let config = "authorization { PASS = p, users: [{ user: a, password: $PASS }] }";
    for kind in BOTH {
        let server = launch(kind, config).start();
        server.client_with(json!({ "user": "a", "pass": "p" }));
        for login in [json!({}), json!({ "pass": "p" }), json!({ "user": "b", "pass": "p" })] {
            server
                .dial()
                .send(format!("CONNECT {login}\r\n"))
                .expect_error("Authorization Violation");
        }
    }
}

#[test]
fn a_secret_given_by_flag_works_and_shows_nowhere() {
    for (args, login) in [
        (&["--user", "ann", "--pass", "hunter2"][..], json!({ "user": "ann", "pass": "hunter2" })),
        (&["-auth=hunter2"], json!({ "auth_token": "hunter2" })),
    ] {
        let launch = Launch::of(Kind::Midge(3)).args(args.iter().copied());
        let server = launch.args(["-DV"]).monitored().start();
        server.client_with(login);
        server.dial().send("CONNECT {}\r\n").expect_error("Authorization Violation");
        server.expect_log("authentication error");
        let command =
            fs::read_to_string(format!("/proc/{}/cmdline", server.process.pid())).unwrap();
        assert_contains(&command, "*******\0-DV\0");
        for text in [command, server.log(), server.varz().to_string()] {
            assert!(!text.contains("hunter2"), "{text}");
        }
    }
}
