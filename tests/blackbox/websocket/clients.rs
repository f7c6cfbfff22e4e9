//! The official clients, unmodified.

use super::{MIDGE, launch, plain, secure};
use crate::support::browser::browse;
use crate::support::{Process, isolated, tool};

#[test]
fn nats_go() {
    let suites = [("core", "drain"), ("jetstream", "object store")];
    for (config, count) in [(plain(""), 2), (secure("", "compression: true"), 1)] {
        let server = launch(MIDGE, &(config + "jetstream { store_dir: store }")).start();
        for (suite, last) in suites.into_iter().take(count) {
            let mut command = isolated(tool("nats.go"), &server.path(""));
            command.env("SSL_CERT_FILE", "ca.pem").env("REPLICAS", "1");
            command.args([suite, &server.websocket_url()]);
            let passed = Process::spawn(&mut command).wait().expect_success().stdout;
            assert_eq!(passed.lines().last(), Some(last));
        }
    }
}

#[test]
fn the_javascript_client_in_chromium() {
    for (compression, extension) in [(false, ""), (true, "permessage-deflate")] {
        let settings = format!(
            "compression: {compression}, token_cookie: pass
             authorization {{ token: s3cret, timeout: 60 }}"
        );
        let server = launch(MIDGE, &plain(&settings)).start();
        let printed = browse("client.cjs", &[&server.websocket_url()]);
        let expected = [
            &format!("extension: {extension}"),
            "close: 4000 true",
            "publish and subscribe",
            "large payloads",
            "request with headers",
            "no responders",
        ];
        assert_eq!(Vec::from_iter(printed.lines()), expected);
    }
}
