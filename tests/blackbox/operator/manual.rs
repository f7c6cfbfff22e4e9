//! The manual's examples.

use std::net::TcpListener;

use super::*;
use crate::support::Launch;
use crate::support::pki::Certificate;

#[test]
fn every_example_passes_both_servers_check() {
    let (realm, roots) = (Realm::new(), Certificate::authority("roots").pem());
    let preloads =
        format!("resolver_preload {{{}: {}}}", realm.system.key.public, realm.system.jwt);
    // A check dials nobody, and if it did, it would stay on this machine.
    let account_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let page = include_str!("../../../docs/security/operator.md")
        .replace("accounts.example.com", &account_server.local_addr().unwrap().to_string());
    let examples: Vec<_> = page.split("```conf").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        for kind in BOTH {
            let launch = Launch::of(kind).config(example.split("```").next().unwrap());
            let launch = launch.file("operator.jwt", &realm.jwt).file("preloads.conf", &preloads);
            launch.file("ca.pem", &roots).args(["-t"]).run().expect_success();
        }
    }
}
