//! A reload that fails changes nothing.

use serde_json::json;

use super::{BOTH, FAILED, RELOADED, attempt, expect_refused, log_in, reload};
use crate::support::{Kind, Launch, Server, assert_contains, assert_fields, on_each};

const OLD: &str = "authorization { users: [{ user: old }] }";
const NEW: &str = "authorization { users: [{ user: new }] }, max_payload: 4, trace: true";

/// `faults` are each an addition to a good file, and a word of the reason that midge gives.
fn expect_no_change(kind: Kind, server: &mut Server, faults: &[(&str, &str)]) {
    let [mut old] = log_in(server, ["old"]);
    let before = server.varz();
    for (fault, reason) in faults {
        let log = attempt(server, &format!("{NEW}\n{fault}"));
        assert!(!log.contains(RELOADED), "{fault}: {log}");
        if kind != Kind::NatsServer {
            assert_contains(log.split_once(FAILED).unwrap().1, reason);
        }
        old.publish("untraced", "12345").sync();
        expect_refused(server, json!({ "user": "new" }));
        let same = ["max_payload", "config_digest", "config_load_time"];
        assert_fields(
            &server.varz(),
            same.into_iter().map(|it| (it, before[it].clone())).collect(),
        );
    }
    reload(server, NEW);
    log_in(server, ["new"]);
    assert!(!server.log().contains("untraced"));
}

#[test]
fn a_bad_file_leaves_the_old_configuration_whole() {
    let faults = [
        ("accounts {", "server.conf:2:"),
        ("max_paylod: 1", "max_paylod"),
        ("include missing.conf", "missing.conf"),
        ("accounts { A {}, B { imports: [{ stream { account: A, subject: x } }] } }", "import"),
        ("tls { cert_file: missing.pem, key_file: missing.pem }", "missing.pem"),
    ];
    for kind in BOTH {
        on_each([kind], OLD, |server| expect_no_change(kind, server, &faults));
    }
}

#[test]
fn so_does_an_option_that_cannot_change() {
    let faults = [
        ("server_name: other", "server_name"),
        ("http_base_path: other", "http_base_path"),
        ("max_pending: 1MB", "max_pending"),
        ("max_subscriptions: 1", "max_subscriptions"),
        ("no_header_support: true", "no_header_support"),
        ("no_auth_user: new", "no_auth_user"),
        ("accounts { S {} }, system_account: S", "system_account"),
    ];
    for kind in BOTH {
        on_each([kind], OLD, |server| expect_no_change(kind, server, &faults));
    }
}

#[test]
fn so_do_other_shards_and_a_log_file_that_cannot_be_opened() {
    let faults = [("shards { pin: false }", "shards"), ("log_file: absent/log", "absent/log")];
    on_each([Kind::Midge(3)], OLD, |server| expect_no_change(Kind::Midge(3), server, &faults));
}

#[test]
fn the_address_cannot_change() {
    for kind in BOTH {
        let mut server =
            Launch::of(kind).without_address().config("listen: '127.0.0.1:-1'").start();
        let log = attempt(&mut server, "listen: '127.0.0.2:-1'");
        assert_contains(&log.to_lowercase(), "config reload not supported for host");
        server.expect_serving();
    }
}

#[test]
fn without_a_file_there_is_nothing_to_reload() {
    on_each(BOTH, "", |server| {
        server.process.signal(libc::SIGHUP);
        server.expect_log(&format!("{FAILED}can only reload config when a file is provided"));
        server.expect_serving();
    });
}
