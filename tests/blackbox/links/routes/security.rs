//! Passwords and certificates.

use std::time::{Duration, Instant};

use super::*;
use crate::support::Relay;

fn guarded(password: &str) -> Plan {
    plan(&format!("authorization {{user: u, password: '{password}', timeout: 60}}"))
}

#[test]
fn a_server_that_was_learned_of_is_shown_the_clusters_login() {
    let hashed = bcrypt::hash("p@ss", 4).unwrap().replacen("$2b$", "$2a$", 1);
    for (kinds, password) in [(TRIOS[1], "p@ss"), (TRIOS[4], "p@ss"), (TRIOS[4], &hashed)] {
        let seed = guarded(password).start(kinds[0]);
        let route = format!("u:p%40ss@{}", seed.port);
        let [second, third] = [1, 2].map(|it| guarded(password).to(&route).start(kinds[it]));
        let nodes = [seed, second, third];
        nodes.iter().for_each(|node| drop(node.expect_routes(8)));
        expect_mesh(&nodes);
    }
}

#[test]
fn a_wrong_password_is_tried_ever_more_slowly_until_a_reload_mends_it() {
    for acceptor in [STOCK, MIDGE] {
        let first = guarded("right").start(acceptor);
        let (relay, started) = (Relay::to(first.port.address), Instant::now());
        let mut second = plan("").to(format!("u:wr0ng@{relay}")).start(MIDGE);
        eventually("four tries", || relay.dials() >= 4);
        assert!(started.elapsed() >= Duration::from_millis(200 + 400 + 800));
        second.expect_log("Authorization Violation");
        assert_eq!(first.monitor("/routez")["num_routes"], 0);
        assert_eq!(second.dial().info["connect_urls"], Value::Null);

        second.replan(|it| *it = plan("").to(format!("u:right@{relay}")));
        second.expect_routes(4);
        expect_mesh([&first, &second]);
        assert!(!second.log().contains("wr0ng"));
    }
}

#[test]
fn a_changed_password_ends_the_routes_that_came_by_the_old_one() {
    on_our_pairs(|acceptor, dialler| {
        let mut first = guarded("old").start(acceptor);
        let mut second = plan("").to(format!("u:old@{}", first.port)).start(dialler);
        second.expect_routes(4);
        first.expect_routes(4);
        first.reload(&guarded("new").inside);
        first.expect_routes(0);
        second.replan(|it| *it = plan("").to(format!("u:new@{}", first.port)));
        first.expect_routes(4);
        expect_mesh([&first, &second]);
    });
}

fn secured(settings: &str) -> Plan {
    plan(&format!("tls {{{TLS}\n{settings}}}"))
}

fn only_for(host: &str) -> Certificate {
    CA.issue(host, |params| params.subject_alt_names = crate::support::pki::hosts(host)[..1].into())
}

#[test]
fn a_mesh_is_made_over_tls_whichever_the_certificates_name() {
    // Servers are learned of by their IP addresses, which only the second has in it.
    let by_address = CA.server("elsewhere.example");
    for (certificate, host) in [(only_for("localhost"), "localhost"), (by_address, "127.0.0.1")] {
        for kinds in [TRIOS[1], TRIOS[4]] {
            let launch =
                |plan: Plan, kind| plan.launch(certified(kind, &certificate), Port::reserve());
            let seed = launch(secured(""), kinds[0]);
            let route = format!("{host}:{}", seed.port.address.port());
            let [second, third] = [1, 2].map(|it| launch(secured("").to(&route), kinds[it]));
            let nodes = [seed, second, third];
            nodes.iter().for_each(|node| drop(node.expect_routes(8)));
            expect_mesh(&nodes);
        }
    }
}

#[test]
fn a_certificate_from_another_authority_is_refused_at_either_end() {
    let (good, bad) = (CA.server("localhost"), Certificate::authority("Other").server("localhost"));
    for ([accepts, dials], refuser) in [([&good, &bad], 0), ([&bad, &good], 1)] {
        on_our_pairs(|acceptor, dialler| {
            let first = secured("").launch(certified(acceptor, accepts), Port::reserve());
            let second = secured("").to(&first.port);
            let nodes = [first, second.launch(certified(dialler, dials), Port::reserve())];
            nodes[refuser].expect_log("handshake error");
            assert_eq!(nodes[refuser].monitor("/routez")["num_routes"], 0);
        });
    }
}

#[test]
fn with_known_urls_a_certificate_must_name_a_configured_host() {
    on_our_pairs(|acceptor, dialler| {
        let absent = Port::reserve();
        let first = secured("verify_cert_and_check_known_urls: true")
            .to(format!("localhost:{}", absent.address.port()))
            .launch(certified(acceptor, &CA.server("localhost")), Port::reserve());
        let dial_as = |host| {
            let launch = certified(dialler, &CA.server(host));
            secured("").to(&first.port).launch(launch, Port::reserve())
        };
        let unknown = dial_as("elsewhere.example");
        unknown.expect_log("Authorization Violation");
        assert_eq!(first.monitor("/routez")["num_routes"], 0);
        drop(unknown);
        let known = dial_as("localhost");
        first.expect_routes(4);
        expect_mesh([&first, &known]);
    });
}

#[test]
fn a_reload_of_the_pins_ends_live_routes_whoever_dialled_them() {
    let certificates = [(); 2].map(|()| CA.server("localhost"));
    let pinning = |it: usize| {
        format!("tls {{{TLS}\npinned_certs: ['{}']}}", certificates[it].pin().to_lowercase())
    };
    for (kind, reloader) in [(STOCK, 0), (STOCK, 1), (MIDGE, 0), (MIDGE, 1)] {
        let launch = |plan: Plan, it: usize| {
            let kind = if it == reloader { MIDGE } else { kind };
            plan.launch(certified(kind, &certificates[it]), Port::reserve())
        };
        let first = launch(secured(""), 0);
        let mut nodes = [launch(secured("").to(&first.port), 1), first];
        nodes.reverse();
        nodes[reloader].expect_routes(4);
        nodes[reloader].reload(&pinning(reloader));
        nodes[reloader].expect_routes(0);
        nodes[reloader].reload(&pinning(1 - reloader));
        expect_mesh(&nodes);
    }
}
