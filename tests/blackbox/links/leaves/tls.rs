//! Leaf links under TLS.

use std::sync::LazyLock;

use super::*;
use crate::support::Launch;
use crate::support::pki::Certificate;

static CA: LazyLock<Certificate> = LazyLock::new(|| Certificate::authority("Test CA"));

/// With the files that a hub and a spoke need.
pub(super) fn equipped(kind: Kind) -> Launch {
    let pairs = [("hub", CA.server("localhost")), ("leaf", CA.client("leaf"))];
    let launch = Launch::of(kind).monitored().file("ca.pem", CA.pem());
    pairs.into_iter().fold(launch, |launch, (name, certificate)| {
        let launch = launch.file(&format!("{name}.pem"), certificate.pem());
        launch.file(&format!("{name}.key"), certificate.key.serialize_pem())
    })
}

fn secure_hub(kind: Kind, port: &Port, settings: &str) -> Server {
    let tls = format!("tls {{cert_file: hub.pem, key_file: hub.key, timeout: 60\n{settings}\n}}");
    equipped(kind).config(&accepting(port, &tls)).start()
}

fn trusting(settings: &str) -> String {
    format!("tls {{ca_file: ca.pem, timeout: 60\n{settings}\n}}")
}

#[test]
fn a_link_is_secured_after_the_greeting_or_before_it() {
    on_every_pair(|hub, spoke| {
        for (hubs, spokes, is_greeted_in_clear) in [
            ("verify: true, ca_file: ca.pem", "cert_file: leaf.pem, key_file: leaf.key", true),
            ("handshake_first: true", "handshake_first: true", false),
            ("handshake_first: \"100s\"", "handshake_first: true", false),
            ("handshake_first: \"20ms\"", "", true),
        ] {
            eprintln!("{hubs}");
            let port = Port::reserve();
            let relay = Relay::to(port.address);
            let hub = secure_hub(hub, &port, hubs);
            let spoke = equipped(spoke).config(&dialling(&relay, &trusting(spokes))).start();
            settle(&mut hub.client(), &mut spoke.client());
            settle(&mut spoke.client(), &mut hub.client());
            assert_eq!(relay.record(Toward::Dialler).starts_with("INFO "), is_greeted_in_clear);
            assert!(!relay.record(Toward::Acceptor).contains("CONNECT"));
        }
    });
}

#[test]
fn a_spoke_shows_its_login_to_no_hub_that_it_cannot_verify() {
    for (scheme, is_secure, cause) in
        [("tls", false, "does not use it"), ("nats", true, "TLS"), ("tls", true, "TLS")]
    {
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        let hub = match is_secure {
            true => secure_hub(Kind::NatsServer, &port, ""),
            false => start(Kind::NatsServer, &accepting(&port, "compression: off")),
        };
        let config =
            dialling(format!("leaf:x@{relay}"), "").replace("nats:", &format!("{scheme}:"));
        let spoke = start(MIDGE, &config);
        eventually("a second attempt", || relay.dials() > 1);
        spoke.expect_log(cause);
        assert!(!relay.record(Toward::Acceptor).contains("CONNECT"));
        hub.expect_leaves(0);
    }
}

#[test]
fn a_hub_that_verifies_takes_no_leaf_without_a_certificate() {
    on_our_pairs(|hub, spoke| {
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        let hub = secure_hub(hub, &port, "verify: true, ca_file: ca.pem");
        let _spoke = equipped(spoke).config(&dialling(&relay, &trusting(""))).start();
        eventually("a second attempt", || relay.dials() > 1);
        hub.expect_leaves(0);
    });
}
