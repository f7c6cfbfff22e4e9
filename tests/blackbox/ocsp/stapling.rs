//! Staples for the server's own certificates, and what routes make of each other's.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use rcgen::CustomExtension;

use super::responder::{Answer, GOOD, REVOKED, Responder, by_openssl};
use super::{BOTH, CA, MIDGE, block, launch, with_files};
use crate::support::links::Port;
use crate::support::pki::Certificate;
use crate::support::{Kind, Launch, assert_contains};

const ALWAYS: &str = "ocsp {mode: always}\n";

fn must_staple(responder: &Responder, name: &str, answer: Answer) -> Certificate {
    responder.answer(name, answer);
    CA.issue(name, |params| {
        responder.name_in(name, params);
        let status_request = vec![0x30, 3, 2, 1, 5];
        let extension =
            CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 24], status_request);
        params.custom_extensions.push(extension);
    })
}

/// The status that openssl finds stapled at a port whose handshake comes first.
#[track_caller]
fn stapled(address: SocketAddr, version: &str) -> Option<String> {
    let mut command = Command::new("openssl");
    command.args(["s_client", "-status", version, "-connect", &address.to_string()]);
    let output = command.stdin(Stdio::null()).output().unwrap();
    let output = String::from_utf8_lossy(&output.stdout);
    assert_contains(&output, "BEGIN CERTIFICATE");
    Some(output.split_once("Cert Status: ")?.1.lines().next()?.into())
}

#[test]
fn the_mode_and_the_certificate_decide_what_is_stapled() {
    let responder = Responder::start();
    let plain = responder.issue("plain", GOOD);
    let der = plain.chain[0].clone();
    responder.script("plain", move |request| Some(by_openssl(&der, request)));
    let (must, revoked) =
        (must_staple(&responder, "get", GOOD), must_staple(&responder, "revoked", REVOKED));
    let elsewhere = format!("ocsp {{url: '{}'}}", responder.url("get"));
    for kind in BOTH {
        for (own, setting, expected) in [
            (&plain, "ocsp {mode: must}", None),
            (&plain, ALWAYS, Some("good")),
            (&must, "", Some("good")),
            (&must, "ocsp: false", None),
            (&revoked, "ocsp: true", Some("revoked")),
            (&revoked, &elsewhere, Some("good")),
        ] {
            let server = launch(kind, own, &format!("{setting}\n{}", block("first: true"))).start();
            for version in ["-tls1_2", "-tls1_3"] {
                assert_eq!(stapled(server.address, version).as_deref(), expected, "{setting}");
            }
        }
    }
}

#[test]
fn the_other_ports_staple_too() {
    let responder = Responder::start();
    let own = must_staple(&responder, "own", GOOD);
    let (ports, tls) = ([(); 3].map(|()| Port::reserve()), block(""));
    let [https, websocket, mqtt] = &ports;
    let config = format!(
        "{tls}https: '{https}', jetstream {{store_dir: store}}
        websocket {{listen: {websocket}, handshake_timeout: 100\n{tls}}}
        mqtt {{listen: {mqtt}\n{tls}}}"
    );
    let _server = with_files(Launch::of(MIDGE), &own).config(&config).start();
    for port in &ports {
        assert_eq!(stapled(port.address, "-tls1_3").unwrap(), "good");
    }
}

#[test]
fn a_server_does_not_start_without_a_staple_that_will_do() {
    let responder = Responder::start();
    let own = responder.issue("own", REVOKED);
    let run = || launch(MIDGE, &own, &(block("") + ALWAYS)).run();
    run().expect_failure(&[r#"The OCSP status of certificate "CN=own" is revoked"#]);
    responder.answer("own", Answer { window: (-600, Some(-300)), ..GOOD });
    run().expect_failure(&["Bad OCSP status update", "not current"]);
    responder.fail("own");
    run().expect_failure(&["Bad OCSP status update", "status 503"]);

    let foreign = Certificate::authority("Other").issue("own", |it| responder.name_in("own", it));
    launch(MIDGE, &foreign, &(block("") + ALWAYS)).run().expect_failure(&["needs the issuer"]);
}

#[test]
fn a_staple_is_refreshed_and_a_revocation_may_stop_the_server() {
    let responder = Responder::start();
    let own = must_staple(&responder, "own", Answer { window: (-60, Some(30)), ..GOOD });
    let start = |mode| {
        launch(MIDGE, &own, &format!("ocsp {{mode: {mode}}}\n{}", block("first: true"))).start()
    };
    let (lenient, mut strict) = (start("auto"), start("must"));
    responder.answer("own", REVOKED);

    strict
        .process
        .wait()
        .expect_failure(&[r#"The OCSP status of certificate "CN=own" is revoked"#]);
    lenient.expect_log(r#"OCSP status for certificate "CN=own": revoked"#);
    assert_eq!(stapled(lenient.address, "-tls1_3").unwrap(), "revoked");
}

#[test]
fn a_staple_outlasts_its_responder_and_follows_a_reload() {
    let responder = Responder::start();
    let own = responder.issue("own", GOOD);
    let config = format!("jetstream {{store_dir: store}}\n{ALWAYS}{}", block("first: true"));
    let stock = launch(Kind::NatsServer, &own, &config).start();
    responder.fail("own");
    let stopped = stock.end(libc::SIGTERM, MIDGE);
    // Only the staples are to be taken over.
    fs::remove_dir_all(stopped.path("store/jetstream")).ok();
    let mut server = stopped.config(&config).start();
    assert_eq!(stapled(server.address, "-tls1_3").unwrap(), "good");

    let mut reload_with = |next: &Certificate, verdict: &str| {
        fs::write(server.path("own.pem"), next.pem()).unwrap();
        fs::write(server.path("own.key"), next.key.serialize_pem()).unwrap();
        server.process.signal(libc::SIGHUP);
        server.expect_log(verdict);
        assert_eq!(stapled(server.address, "-tls1_3").unwrap(), "good");
    };
    reload_with(&responder.issue("revoked", REVOKED), "Failed to reload server configuration");
    reload_with(&responder.issue("next", GOOD), "Reloaded server configuration");
    assert_eq!(fs::read_dir(server.path("store/ocsp")).unwrap().count(), 3);
}

#[test]
fn routes_check_each_others_certificates() {
    let responder = Responder::start();
    let [good, revoked] =
        [("good", GOOD), ("revoked", REVOKED)].map(|(name, it)| must_staple(&responder, name, it));
    let plain = CA.server("localhost");
    let link = |(accepting, theirs), (dialling, ours)| {
        let (port, rest) = (Port::reserve(), format!("name: C, pool_size: -1\n{}", block("")));
        let seed =
            launch(accepting, theirs, &format!("cluster {{listen: {port}, {rest}}}")).start();
        let config =
            format!("cluster {{listen: '127.0.0.1:-1', routes: ['nats://{port}'], {rest}}}");
        (seed, launch(dialling, ours, &config).start(), port)
    };
    for dialling in BOTH {
        let (seed, dialler, _port) = link((MIDGE, &good), (dialling, &good));
        seed.expect_routes(1);
        dialler.expect_routes(1);
    }
    for (theirs, cause) in
        [(&plain, "missing OCSP Staple"), (&revoked, "bad status for OCSP Staple: revoked")]
    {
        for accepting in BOTH {
            let (_seed, dialler, _port) = link((accepting, theirs), (MIDGE, &good));
            dialler.expect_log(cause);
        }
    }
    for (ours, cause) in [(&plain, "Failed OCSP response fetch"), (&revoked, "status: revoked")] {
        let (seed, _dialler, _port) = link((MIDGE, &good), (MIDGE, ours));
        seed.expect_log(cause);
        seed.expect_routes(0);
    }
    // The limit that the manual tells of.
    let (seed, _dialler, _port) = link((Kind::NatsServer, &good), (MIDGE, &good));
    seed.expect_log("missing OCSP Staple");
}

#[test]
fn gateways_check_each_others_certificates() {
    let responder = Responder::start();
    let [good, revoked] =
        [("good", GOOD), ("revoked", REVOKED)].map(|(name, it)| must_staple(&responder, name, it));
    let link = |accepting, dialling| {
        let (port, tls) = (Port::reserve(), block(""));
        let first = format!("gateway {{name: A, listen: {port}\n{tls}}}");
        let remote = format!("gateways: [{{name: A, url: 'nats://{port}'}}]");
        let second = format!("gateway {{name: B, listen: '127.0.0.1:-1', {remote}\n{tls}}}");
        (launch(MIDGE, accepting, &first).start(), launch(MIDGE, dialling, &second).start(), port)
    };
    let (acceptor, dialler, _port) = link(&good, &good);
    acceptor.expect_gateways(1);
    dialler.expect_gateways(1);
    let (_acceptor, dialler, _port) = link(&revoked, &good);
    dialler.expect_log("bad status for OCSP Staple: revoked");
    let (acceptor, _dialler, _port) = link(&good, &revoked);
    acceptor.expect_log("Invalid OCSP response status: revoked");
}
