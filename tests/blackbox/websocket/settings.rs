//! The `websocket` block: what it refuses, what is shown of it, and what a reload may change.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::{BOTH, CA, MIDGE, launch, on_both, over_tls, plain, reload, secure};
use crate::support::links::{Port, on_our_pairs};
use crate::support::pki::Certificate;
use crate::support::tls::Dialler;
use crate::support::{assert_contains, eventually, poll};

#[test]
fn a_block_that_cannot_work_is_refused() {
    let users = "authorization { users: [{ user: a, password: b }] }";
    for (config, words) in [
        ("websocket { listen: '127.0.0.1:-1' }".into(), "requires TLS"),
        (plain("origins: 'example.com'"), "origin"),
        (plain("origins: ['ftp://example.com']"), "http or https"),
        (plain("jwt_cookie: j"), "trusted operators or trusted keys"),
        (plain("no_auth_user: c") + users, "not present as user"),
        (plain("authorization { token: t }") + users, "token not compatible with"),
        (plain("authorization { user: u }") + users, "username not compatible with"),
        (plain("authorization { users: [] }"), "unknown field \"users\""),
        (plain("headers { Upgrade: x }"), "\"Upgrade\""),
        (plain("headers { Sec-WebSocket-Accept: x }"), "\"Sec-WebSocket-Accept\""),
        ("leaf { remotes: [{ urls: ['ws://127.0.0.1', 'nats://127.0.0.1'] }] }".into(), "a mix of"),
    ] {
        for kind in BOTH {
            launch(kind, &config).run().expect_failure(&[words]);
        }
    }
    // nats-server takes these.
    for (config, words) in [
        (plain("authorization { password: p }"), "needs a user"),
        (plain(r#"headers { A: "b\r\nc: d" }"#), "control characters"),
        (plain("headers { 'a b': c }"), "no name for a header"),
        ("cluster { port: -1, routes: ['ws://127.0.0.1'] }".into(), "only for a leaf"),
    ] {
        launch(MIDGE, &config).args(["-t"]).run().expect_failure(&["server.conf:", words]);
    }
}

#[test]
fn varz_and_the_ports_file_show_the_port() {
    let settings = "advertise: 'ws.example.com:443', same_origin: true, compress: true
        allowed_origins: 'https://a.example', no_auth_user: a, authorization { timeout: 1.5 }";
    let rest = "authorization { users: [{ user: a }] }\nports_file_dir: '.'";
    on_both(&(plain(settings) + rest), |server, _| {
        let expected = json!({
            "host": "127.0.0.1", "port": server.websocket_address().port(), "no_tls": true,
            "advertise": "ws.example.com:443", "same_origin": true, "compression": true,
            "allowed_origins": ["https://a.example"], "no_auth_user": "a", "auth_timeout": 1.5,
            "handshake_timeout": 100_000_000_000_u64,
        });
        assert_eq!(server.varz()["websocket"], expected);
        server.expect_log("[WRN] Websocket not configured with TLS");
        let ports: Value = poll("the ports file", || {
            let mut paths = fs::read_dir(server.path("")).unwrap().map(|it| it.unwrap().path());
            let path = paths.find(|path| path.extension().is_some_and(|it| it == "ports"))?;
            serde_json::from_slice(&fs::read(path).ok()?).ok()
        });
        assert_eq!(ports["websocket"], json!([server.websocket_url()]));
    });
}

#[test]
fn a_reload_changes_the_certificate_and_nothing_else() {
    let authority = Certificate::authority("Next CA");
    let next = authority.server("localhost");
    on_both(&secure("", ""), |server, _| {
        let mut client = over_tls(&Dialler::trusting(&CA), server, "").unwrap().client();
        for changed in [secure("", "compression: true"), plain(""), "debug: false".into()] {
            let log = reload(server, &changed).to_lowercase();
            assert_contains(&log, "config reload not supported for websocket");
        }
        fs::write(server.path("server.pem"), next.pem()).unwrap();
        fs::write(server.path("server.key"), next.key.serialize_pem()).unwrap();
        assert_contains(&reload(server, &secure("", "")), "Reloaded server configuration");
        over_tls(&Dialler::trusting(&authority), server, "").unwrap().client();
        client.sync();
    });
}

#[test]
fn clients_are_told_of_the_clusters_other_websocket_ports() {
    let urls = |list: &Value| {
        let urls = list.as_array().into_iter().flatten();
        BTreeSet::from_iter(urls.map(|url| url.as_str().unwrap().to_owned()))
    };
    on_our_pairs(|first, second| {
        let route = Port::reserve();
        let config = plain("") + &format!("cluster {{ name: c, listen: {route} }}");
        let first = launch(first, &config).start();
        let mut client = first.websocket("/", "").dial();
        assert_eq!(client.info["connect_urls"], json!(null));
        client.send("CONNECT {\"verbose\":false,\"protocol\":1}\r\n").sync();

        let cluster =
            format!("cluster {{ name: c, listen: '127.0.0.1:-1', routes: ['nats://{route}'] }}");
        let second = launch(second, &(plain("advertise: 'b.example:443'") + &cluster)).start();
        let own = first.websocket_address().to_string();
        let both = BTreeSet::from([own.clone(), "b.example:443".into()]);
        while urls(&client.expect_info()["connect_urls"]) != both {}
        second.expect_page("/varz", |page| urls(&page["ws_connect_urls"]) == both);
        eventually("both in a greeting", || {
            urls(&second.websocket("/", "").info()["connect_urls"]) == both
        });
        assert!(urls(&second.dial().info["connect_urls"]).is_disjoint(&both));

        drop(second);
        while urls(&client.expect_info()["connect_urls"]) != BTreeSet::from([own.clone()]) {}
    });
}
