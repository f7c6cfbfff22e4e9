//! TLS on links, accepting and dialling.

use std::fs;

use tempfile::TempDir;

use super::{Linked, Settings, across, readings};
use crate::support::links::on_our_pairs;
use crate::support::pki::Certificate;
use crate::support::{KIB, Kind, Toward};

/// Certificates in files.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn key(&self, key: &str, name: &str, pem: String) -> String {
        let path = self.0.path().join(format!("{name}.{key}"));
        fs::write(&path, pem).unwrap();
        format!("{key}: {path:?}")
    }

    fn showing(&self, name: &str, certificate: &Certificate) -> String {
        let key = self.key("key_file", name, certificate.key.serialize_pem());
        format!("{}, {key}, timeout: 30", self.key("cert_file", name, certificate.pem()))
    }

    fn trusting(&self, name: &str, authority: &Certificate) -> String {
        self.key("ca_file", name, authority.pem())
    }
}

#[test]
fn compressed_traffic_crosses_mutual_tls_both_ways() {
    let (files, authority) = (Files::new(), Certificate::authority("Root"));
    let trust = files.trusting("root", &authority);
    let hub = files.showing("hub", &authority.server("localhost"));
    let leaf = files.showing("leaf", &authority.client("leaf"));
    let hub = format!("compression: s2_fast, tls {{{hub}, {trust}, verify: true}}");
    let remote = format!("tls {{{leaf}, {trust}}}");
    on_our_pairs(|acceptor, dialler| {
        let settings = Settings { hub: &hub, remote: &remote, ..Settings::default() };
        let Linked { hub, leaf, relay, .. } = &Linked::start(acceptor, dialler, settings);
        for (from, to) in [(hub, leaf), (leaf, hub)] {
            let (mut writer, mut reader) = across(from, to);
            for size in [10, 20 * KIB, 500 * KIB] {
                writer.publish("data", readings(size, size));
                assert!(reader.message().payload == readings(size, size));
            }
        }
        let records = [Toward::Acceptor, Toward::Dialler].map(|toward| relay.record(toward));
        assert!(!records.concat().contains("_probe") && relay.dials() == 1);
    });
}

#[test]
fn a_dialler_takes_only_a_certificate_that_it_has_reason_to_trust() {
    let files = Files::new();
    let (authority, other) = (Certificate::authority("Root"), Certificate::authority("Other"));
    let (right, nameless) = (authority.server("localhost"), authority.client("hub"));
    let (trust, distrust) = (files.trusting("root", &authority), files.trusting("other", &other));
    let pinning = |pinned: &Certificate| format!("{trust}, pinned_certs: [{:?}]", pinned.pin());
    for (shown, keys, refusal) in [
        (&right, pinning(&right), None),
        (&nameless, format!("{distrust}, insecure: true"), None),
        (&right, distrust.clone(), Some("invalid peer certificate")),
        (&nameless, trust.clone(), Some("certificate not valid for name")),
        (&right, pinning(&nameless), Some("certificate not pinned")),
    ] {
        let hub = format!("tls {{{}}}", files.showing("hub", shown));
        let remote = format!("tls {{{keys}, timeout: 30}}");
        let settings = Settings { hub: &hub, remote: &remote, ..Settings::default() };
        let Linked { hub, leaf, .. } = &Linked::start(Kind::NatsServer, Kind::Midge(1), settings);
        let Some(refusal) = refusal else {
            across(leaf, hub);
            continue;
        };
        leaf.expect_log(refusal);
        leaf.expect_log("Leafnode connection closed: TLS Handshake Failure");
        assert_eq!(hub.monitor("/leafz")["leafnodes"], 0);
    }
}
