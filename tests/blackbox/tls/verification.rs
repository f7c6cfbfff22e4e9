//! Which client certificates get in.

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
};

use super::*;
use crate::support::pki::{hosts, make_authority};

pub fn expired(params: &mut CertificateParams) {
    params.not_after = date_time_ymd(2001, 1, 1);
}

fn early(params: &mut CertificateParams) {
    params.not_before = date_time_ymd(3000, 1, 1);
}

pub fn for_servers(params: &mut CertificateParams) {
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
}

pub fn authority_that(adjust: fn(&mut CertificateParams)) -> impl FnOnce(&mut CertificateParams) {
    move |params| {
        make_authority(params);
        adjust(params);
    }
}

fn stolen(mut certificate: Certificate) -> Certificate {
    certificate.key = KeyPair::generate().unwrap();
    certificate
}

#[track_caller]
pub fn expect_verdicts(server: &Server, admitted: bool, cases: &[(&str, Certificate)]) {
    for (case, certificate) in cases {
        let verdicts = in_each_version().map(|it| it.showing(certificate).gets_in(server));
        assert_eq!(verdicts, [admitted; 2], "{case}");
    }
}

#[test]
fn verify_admits_what_the_authority_signed() {
    let intermediate = CA.issue("Intermediate", make_authority);
    let key = |algorithm| KeyPair::generate_for(algorithm).unwrap();
    let cases = [
        ("P-256", CA.client("ann")),
        ("P-384", CA.issue_for(key(&rcgen::PKCS_ECDSA_P384_SHA384), "ann", |_| {})),
        ("Ed25519", CA.issue_for(key(&rcgen::PKCS_ED25519), "ann", |_| {})),
        ("RSA", CA.issue_for(key(&rcgen::PKCS_RSA_SHA256), "ann", |_| {})),
        ("through an intermediate", intermediate.client("ann")),
        ("marked as a CA", CA.issue("ann", make_authority)),
        ("v1", CA.v1("ann", |_| {})),
        ("v1 through an intermediate", intermediate.v1("ann", |_| {})),
    ];
    on_both(&block(VERIFY), |server| expect_verdicts(server, true, &cases));
}

#[test]
fn verify_refuses_the_rest() {
    let (other, impostor) = (Certificate::authority("Other"), Certificate::authority("Test CA"));
    let cases = [
        ("another authority", other.client("ann")),
        ("an authority of the same name", impostor.client("ann")),
        ("self-signed", Certificate::authority("ann")),
        ("expired", CA.issue("ann", expired)),
        ("not yet valid", CA.issue("ann", early)),
        ("for servers only", CA.issue("ann", for_servers)),
        ("signed by a client", CA.client("bob").client("ann")),
        ("without its key", stolen(CA.client("ann"))),
    ];
    on_both(&block(VERIFY), |server| {
        assert_eq!(in_each_version().map(|it| it.gets_in(server)), [false; 2]);
        server.expect_log("TLS handshake error");
        expect_verdicts(server, false, &cases);
    });
}

#[test]
fn v1_and_ca_marked_certificates_get_no_easier_check() {
    let under = |adjust| CA.issue("Intermediate", authority_that(adjust));
    let last = under(|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let signs_no_certificates = under(|it| it.key_usages = vec![KeyUsagePurpose::CrlSign]);
    let constrained = under(|params| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("east.example".into())];
        let excluded_subtrees = Vec::new();
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees });
    });
    let elsewhere = authority_that(|params| params.subject_alt_names = hosts("west.example"));
    let unknown_demand = authority_that(|params| {
        let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
        extension.set_criticality(true);
        params.custom_extensions.push(extension);
    });
    let v1 = |issuer: &Certificate| issuer.v1("ann", |_| {});
    let cases = [
        ("another authority", v1(&Certificate::authority("Other"))),
        ("an authority of the same name", v1(&Certificate::authority("Test CA"))),
        ("expired", CA.v1("ann", expired)),
        ("not yet valid", CA.v1("ann", early)),
        ("without its key", stolen(v1(&CA))),
        ("signed by a client", v1(&CA.client("bob"))),
        ("signed by a marked client", v1(&CA.issue("bob", |it| it.is_ca = IsCa::ExplicitNoCa))),
        ("signed by a v1 client", v1(&CA.v1("bob", |_| {}))),
        ("an expired intermediate", v1(&under(expired))),
        ("an intermediate for servers", v1(&under(for_servers))),
        ("an intermediate without the key usage", v1(&signs_no_certificates)),
        ("too long a path", v1(&last.issue("Deeper", make_authority))),
        ("for servers only", CA.issue("ann", authority_that(for_servers))),
        ("outside the name constraints", constrained.issue("ann", elsewhere)),
        ("an unknown critical extension", CA.issue("ann", unknown_demand)),
    ];
    on_both(&block(VERIFY), |server| {
        expect_verdicts(server, false, &cases);
        expect_verdicts(server, true, &[("the longest path", v1(&last))]);
    });
}

#[test]
fn ca_file_holds_several_roots_and_each_expires() {
    let lapsed = Certificate::self_signed("Lapsed", authority_that(expired));
    let ann = Certificate::authority("ann");
    let bundle = [lapsed.pem(), CA.pem(), ann.pem()].concat();
    let admitted = [("the second root", CA.client("bob")), ("a root itself", ann)];
    let refused = [("v3", lapsed.client("eve")), ("v1", lapsed.v1("eve", |_| {}))];
    for kind in BOTH {
        let server = launch(kind, &block(VERIFY)).file("ca.pem", &bundle).start();
        expect_verdicts(&server, true, &admitted);
        expect_verdicts(&server, false, &refused);
    }
}

#[test]
fn the_systems_roots_count_only_without_ca_file() {
    let system = Certificate::authority("System");
    for (settings, admitted) in [("verify: true", true), (VERIFY, false)] {
        for kind in BOTH {
            let launch = launch(kind, &block(settings)).file("system.pem", system.pem());
            let server = launch.env("SSL_CERT_FILE", "system.pem").start();
            expect_verdicts(&server, admitted, &[("the system's", system.client("ann"))]);
            expect_verdicts(&server, !admitted, &[("the file's", CA.client("ann"))]);
        }
    }
}

#[test]
fn pins_narrow_what_is_verified() {
    let admitted = [("pinned", CA.client("ann")), ("pinned v1", CA.v1("bob", |_| {}))];
    let refused = [("not pinned", CA.client("ann")), ("not signed", Certificate::authority("eve"))];
    let pins = [&admitted[0], &admitted[1], &refused[1]].map(|(_, certificate)| certificate.pin());
    on_both(&block(&format!("{VERIFY}, pinned_certs: {pins:?}")), |server| {
        expect_verdicts(server, true, &admitted);
        expect_verdicts(server, false, &refused);
        server.expect_log("certificate not pinned");
    });
    // Nobody is asked for a certificate, so nobody has a pinned one.
    on_both(&block(&format!("pinned_certs: {pins:?}")), |server| {
        expect_verdicts(server, false, &admitted);
    });
}
