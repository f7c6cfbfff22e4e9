//! Passwords and certificates between clusters.

use std::sync::LazyLock;

use super::*;
use crate::reload::{attempt, reload};
use crate::support::pki::Certificate;
use crate::support::{Launch, Toward, assert_contains};

static AUTHORITY: LazyLock<Certificate> = LazyLock::new(|| Certificate::authority("ours"));
const TLS: &str = "tls {cert_file: own.pem, key_file: own.key, ca_file: ca.pem, timeout: 30}\n";

pub(super) fn with_files(launch: Launch, own: &Certificate, trusted: &Certificate) -> Launch {
    let launch = launch.file("own.pem", own.pem()).file("own.key", own.key.serialize_pem());
    launch.file("ca.pem", trusted.pem())
}

fn start_showing(kind: Kind, own: &Certificate, config: &str) -> Server {
    with_files(Launch::of(kind), own, &AUTHORITY).config(config).monitored().start()
}

#[track_caller]
fn expect_linked(one: &Server, other: &Server) {
    settle(&mut one.client(), &mut other.client());
    settle(&mut other.client(), &mut one.client());
}

#[test]
fn a_password_comes_from_the_url_or_else_from_our_own_block() {
    on_every_pair(|first, second| {
        let gates = ["A", "B", "C"].map(Gate::new);
        let login =
            |password| format!("authorization {{user: gate, password: {password}, timeout: 30}}\n");
        let dialling = |password| {
            format!("gateways: [{}]", entry("A", format!("gate:{password}@{}", gates[0].relay)))
        };
        let traced =
            |kind, config: &str| Launch::of(kind).config(config).monitored().args(["-DV"]).start();
        let a = traced(first, &gates[0].with(&login("sesame")));
        let b = traced(second, &gates[1].with(&(login("sesame") + &dialling("sesame"))));
        let c = traced(second, &gates[2].with(&(login("sesame") + &dialling("barley"))));
        expect_linked(&a, &b);
        c.expect_log("Authorization Violation");
        assert_eq!(gates[2].relay.dials(), 0);
        let mut intruder = enter(&gates[0], "D");
        assert_eq!(intruder.info["auth_required"], true);
        intruder.expect_error("Authorization Violation").expect_close();

        for (kind, server) in [(first, &a), (second, &b), (second, &c)] {
            let shown = format!("{}{}{}", server.log(), server.varz(), server.monitor("/gatewayz"));
            let has_secret = shown.contains("sesame") || shown.contains("barley");
            assert!(kind == Kind::NatsServer || !has_secret, "{shown}");
        }
    });
}

#[test]
fn both_ends_show_a_trusted_certificate() {
    on_every_pair(|first, second| {
        let gates = ["A", "B", "C"].map(Gate::new);
        let (own, dialling) = (AUTHORITY.server("localhost"), remotes(&[&gates[0]]) + TLS);
        let a = start_showing(first, &own, &gates[0].with(TLS));
        let b = start_showing(second, &own, &gates[1].with(&dialling));
        let foreign = Certificate::authority("theirs").server("localhost");
        let _c = start_showing(second, &foreign, &gates[2].with(&dialling));
        expect_linked(&a, &b);
        eventually("C to be refused", || a.log().to_lowercase().contains("handshake error"));
        assert_eq!(gates[2].relay.dials(), 0);
        assert!(!gates[0].relay.record(Toward::Dialler).contains("INFO"));
    });
}

#[test]
fn a_remote_has_its_own_tls_and_known_urls_decide_who_enters() {
    on_our_pairs(|first, second| {
        let gates = ["A", "B", "C"].map(Gate::new);
        let known = format!(
            "gateways: [{}]\n",
            entry("B", format!("localhost:{}", gates[1].relay.address.port()))
        );
        let checking = TLS.replace("timeout", "verify_cert_and_check_known_urls: true, timeout");
        let a = start_showing(
            first,
            &AUTHORITY.server("localhost"),
            &gates[0].with(&(known + &checking)),
        );

        let own = "tls {cert_file: dial.pem, key_file: dial.key, ca_file: ca.pem, timeout: 30}";
        let remote =
            format!("gateways: [{{name: A, url: \"nats://{}\", {own}}}]\n", gates[0].relay);
        let dial = |gate: &Gate, own: &Certificate, shown: &Certificate| {
            let launch = with_files(Launch::of(second), own, &AUTHORITY);
            let launch =
                launch.file("dial.pem", shown.pem()).file("dial.key", shown.key.serialize_pem());
            launch.config(&gate.with(&(remote.clone() + TLS))).monitored().start()
        };
        let (known, stranger) =
            (AUTHORITY.server("localhost"), AUTHORITY.server("stranger.invalid"));
        let b = dial(&gates[1], &known, &known);
        let c = dial(&gates[2], &known, &stranger);
        expect_linked(&a, &b);
        c.expect_log("Authorization Violation");
        assert_eq!(gates[2].relay.dials(), 0);
    });
}

#[test]
fn a_reload_changes_certificates_and_pins_and_nothing_else() {
    for kind in BOTH {
        let (gates, own) = (["A", "B"].map(Gate::new), AUTHORITY.server("localhost"));
        let theirs = AUTHORITY.server("localhost");
        let config = |pinned: &Certificate| {
            let pins = format!("pinned_certs: [\"{}\"], timeout", pinned.pin().to_lowercase());
            gates[0].with(&(remotes(&[&gates[1]]) + &TLS.replace("timeout", &pins)))
        };
        let foreign = Certificate::authority("theirs").server("localhost");
        let b = start_showing(MIDGE, &theirs, &gates[1].with(TLS));
        let mut a = start_showing(kind, &foreign, &config(&theirs));
        eventually("A to be refused", || b.log().to_lowercase().contains("handshake error"));

        std::fs::write(a.path("own.pem"), own.pem()).unwrap();
        std::fs::write(a.path("own.key"), own.key.serialize_pem()).unwrap();
        reload(&mut a, &config(&theirs));
        expect_linked(&a, &b);

        let refusal = attempt(&mut a, &config(&theirs).replace("name: B", "name: C"));
        assert_contains(&refusal.to_lowercase(), "gateway");
        assert_contains(&refusal, "Failed to reload");

        reload(&mut a, &config(&own));
        let is_empty = |links: &Value| links.as_object().is_none_or(|it| it.is_empty());
        a.expect_page("/gatewayz", |it| {
            is_empty(&it["outbound_gateways"]) && is_empty(&it["inbound_gateways"])
        });
    }
}
