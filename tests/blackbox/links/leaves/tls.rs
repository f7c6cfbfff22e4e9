//! Leaf links under TLS.

use std::sync::LazyLock;

use super::*;
use crate::reload::reload;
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

#[test]
fn a_reload_that_withdraws_a_pin_closes_the_link_at_either_end() {
    let [hubs, leafs, other] = [CA.server("localhost"), CA.client("leaf"), CA.client("other")];
    for is_at_hub in [true, false] {
        let port = Port::reserve();
        let config = |is_hub, pins: &[&Certificate]| {
            let pins = Vec::from_iter(pins.iter().map(|it| it.pin()));
            let keys = format!("cert_file: own.pem, key_file: own.key, pinned_certs: {pins:?}");
            match is_hub {
                true => accepting(&port, &trusting(&format!("{keys}, verify: true"))),
                false => dialling(&port, &trusting(&keys)),
            }
        };
        let [hub, spoke] =
            [(true, &hubs, &leafs), (false, &leafs, &hubs)].map(|(is_hub, own, peer)| {
                let launch = equipped(MIDGE).file("own.pem", own.pem());
                launch
                    .file("own.key", own.key.serialize_pem())
                    .config(&config(is_hub, &[peer]))
                    .start()
            });
        let (mut server, peer, _far) =
            if is_at_hub { (hub, &leafs, spoke) } else { (spoke, &hubs, hub) };
        let link = link_id(&server);
        reload(&mut server, &config(is_at_hub, &[peer, &other]));
        assert_eq!(link_id(&server), link);
        reload(&mut server, &config(is_at_hub, &[&other]));
        server.expect_leaves(0);
    }
}
