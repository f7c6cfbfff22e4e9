//! What a certificate must be to issue others, and what it may issue.

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};

use super::verification::{authority_that, expect_verdicts, expired, for_servers};
use super::*;
use crate::support::pki::{der, make_authority};

type Cases<'a> = &'a [(&'a str, Certificate)];

/// With the `roots`, and none of their own issuers, in `ca_file`.
fn expect_under(roots: &[&Certificate], admitted: Cases, refused: Cases) {
    let first = |pem: String| pem.split_inclusive("END CERTIFICATE-----\n").take(1).collect();
    let bundle: String = roots.iter().map(|root| -> String { first(root.pem()) }).collect();
    for kind in BOTH {
        let server = launch(kind, &block(VERIFY)).file("ca.pem", &bundle).start();
        expect_verdicts(&server, true, admitted);
        expect_verdicts(&server, false, refused);
    }
}

fn critical(id: &[u64], value: Vec<u8>) -> impl FnOnce(&mut CertificateParams) {
    let mut extension = CustomExtension::from_oid_content(id, value);
    extension.set_criticality(true);
    |params| params.custom_extensions.push(extension)
}

#[test]
fn roots_and_intermediates_issue_only_what_their_certificates_allow() {
    type Adjust = fn(&mut CertificateParams);
    let unfit: [(&str, Adjust); 5] = [
        ("marked as no CA", |it| it.is_ca = IsCa::ExplicitNoCa),
        ("not marked", |it| it.is_ca = IsCa::NoCa),
        ("for servers", for_servers),
        ("without the key usage", |it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
        ("with an unknown demand", |it| critical(&[1, 2, 3, 4], vec![5, 0])(it)),
    ];
    let last = authority_that(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let last = Certificate::self_signed("Last", last);
    let mut refused = vec![("too deep", last.issue("Deeper", make_authority).client("admin"))];
    let roots = unfit.map(|(case, adjust)| {
        let root = Certificate::self_signed(case, authority_that(adjust));
        refused.push((case, root.client("admin")));
        refused.push((case, CA.issue("Intermediate", authority_that(adjust)).client("admin")));
        root
    });
    let admitted = [("not too deep", last.client("ann")), ("ordinary", CA.client("ann"))];
    expect_under(&Vec::from_iter(roots.iter().chain([&last, &CA])), &admitted, &refused);
}

#[test]
fn a_client_in_ca_file_stands_for_itself_alone() {
    let admitted = [("listed", CA.client("bob"))];
    let (bob, lapsed) = (&admitted[0].1, CA.issue("old", expired));
    let refused =
        [("expired", lapsed), ("its issue", bob.client("admin")), ("its twin", CA.client("bob"))];
    expect_under(&[bob, &refused[0].1], &admitted, &refused);
}

#[test]
fn any_usage_and_any_policy_will_do() {
    let any = |it: &mut CertificateParams| {
        it.extended_key_usages = vec![ExtendedKeyUsagePurpose::Any];
    };
    let policy = critical(&[2, 5, 29, 32], der(0x30, &der(0x30, &der(6, &[42, 3, 4]))));
    let admitted = [
        ("any usage", CA.issue("ann", any)),
        ("under any usage", CA.issue("Intermediate", authority_that(any)).client("ann")),
        ("a critical policy", CA.issue("ann", policy)),
    ];
    let requires = authority_that(|it| critical(&[2, 5, 29, 36], der(0x30, &der(0x80, &[0])))(it));
    let refused = [("no policy, where one is due", CA.issue("Strict", requires).client("ann"))];
    expect_under(&[&CA], &admitted, &refused);
}

#[test]
fn a_dead_end_does_not_hide_a_good_path() {
    let intermediate = CA.issue("Intermediate", make_authority);
    let key = KeyPair::from_pem(&intermediate.key.serialize_pem()).unwrap();
    let crossed = Certificate::authority("Other").issue_for(key, "Intermediate", make_authority);
    let mut ann = intermediate.client("ann");
    ann.chain.insert(1, crossed.chain[0].clone());
    expect_under(&[&CA], &[("signed by two", ann)], &[("by the other", crossed.client("eve"))]);
}

#[test]
fn name_constraints_bind_each_kind_of_name() {
    let constrained = |params: &mut CertificateParams| {
        let subtree = |tag, base: &[u8]| der(0x30, &der(tag, base));
        let domains = |base| [0x81, 0x82, 0x86].map(|tag| subtree(tag, base)).concat();
        let permitted = [domains(b"ex.com"), subtree(0x87, &[10, 0, 0, 0, 255, 0, 0, 0])].concat();
        let lists = [der(0xa0, &permitted), der(0xa1, &domains(b"no.ex.com"))].concat();
        make_authority(params);
        critical(&[2, 5, 29, 30], der(0x30, &lists))(params);
    };
    let root = Certificate::self_signed("Root", constrained);
    let issuers = [&root, &root.issue("Below", make_authority), &CA.issue("Middle", constrained)];
    let name = |text: &str| match text.parse() {
        Ok(address) => SanType::IpAddress(address),
        _ if text.contains(':') => SanType::URI(text.try_into().unwrap()),
        _ if text.contains('@') => SanType::Rfc822Name(text.try_into().unwrap()),
        _ => SanType::DnsName(text.try_into().unwrap()),
    };
    let issue = |names: &'static str| {
        let cases = names.split(' ').flat_map(|text| {
            let names = || vec![name("fine.ex.com"), name(text)];
            issuers.map(|issuer| (text, issuer.issue("ann", |it| it.subject_alt_names = names())))
        });
        Vec::from_iter(cases)
    };
    let admitted = issue("a@ex.com spiffe://ex.com/a spiffe://a.ex.com:1 A.EX.com 10.1.2.3");
    let refused = issue(
        "a@flex.com a@no.ex.com spiffe://other.org/ex.com spiffe://no.ex.com urn:ex.com \
         flex.com a.no.ex.com 11.1.2.3 ::1",
    );
    expect_under(&[&root, &CA], &admitted, &refused);
}
