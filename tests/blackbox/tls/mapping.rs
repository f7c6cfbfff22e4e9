//! `verify_and_map`: the certificate names the user.

use rcgen::SanType;
use serde_json::{Value, json};

use super::*;

fn config(users: &[&str], rest: &str) -> String {
    let users: String = users.iter().map(|user| format!("{{ user: {} }}\n", json!(user))).collect();
    let tls = block("verify_and_map: true, ca_file: ca.pem");
    format!("{tls}authorization {{ timeout: 60, users: [\n{users}] }}\n{rest}")
}

/// Each of `names` is `email=`, `dns=` or `uri=`, and a value.
fn certificate(subject: &str, names: &[&str]) -> Certificate {
    let name = |name: &&str| match name.split_once('=').unwrap() {
        ("email", value) => SanType::Rfc822Name(value.try_into().unwrap()),
        ("dns", value) => SanType::DnsName(value.try_into().unwrap()),
        (_, value) => SanType::URI(value.try_into().unwrap()),
    };
    CA.named(subject, |params| params.subject_alt_names = names.iter().map(name).collect())
}

#[track_caller]
fn user_of(server: &Server, certificate: &Certificate, claim: Value) -> Value {
    let mut client = dialler().showing(certificate).dial(server).connect(claim);
    client.send("SUB reply 1\r\nPUB $SYS.REQ.USER.INFO reply 0\r\n\r\n");
    serde_json::from_slice::<Value>(&client.message().payload).unwrap()["data"]["user"].take()
}

#[track_caller]
fn expect_refusal(server: &Server, certificate: &Certificate, claim: Value) {
    let mut client = dialler().showing(certificate).dial(server);
    client.send(format!("CONNECT {claim}\r\n")).expect_error("Authorization Violation");
}

#[test]
fn email_comes_first_then_host_then_uri_then_subject() {
    let users = ["CN=ann", "spiffe://example/ann?a=b", "ann.example", "ann@example.com"];
    let names = [
        "dns=nobody.example",
        "uri=spiffe://example/ann?a=b",
        "dns=ann.example",
        "email=ann@example.com",
    ];
    on_both(&config(&users, ""), |server| {
        for (index, user) in users.iter().enumerate() {
            let certificate = certificate("/CN=ann", &names[..=index]);
            assert_eq!(user_of(server, &certificate, json!({})), *user);
        }
        assert_eq!(user_of(server, &CA.v1("ann", |_| {}), json!({})), "CN=ann");
    });
}

#[test]
fn a_subject_matches_by_its_parts() {
    let cases = [
        ("/C=US/O=Acme/CN=a", "CN=a,O=Acme,C=US"),
        ("/O=Acme/CN=spaced", "cn = spaced, o=Acme"),
        ("/O=Acme/CN=reordered", "O=Acme,CN=reordered"),
        ("/O=Acme, Inc./CN=b", r"CN=b,O=Acme\, Inc."),
        ("/CN=Zoë", r"CN=Zo\C3\AB"),
        ("/DC=com/DC=example/CN=c", "CN=c,DC=example,DC=com"),
        ("/OU=x/OU=y/CN=d", "CN=d,OU=y,OU=x"),
        // The exact order wins over another.
        ("/OU=y/OU=x/CN=d", "CN=d,OU=x,OU=y"),
        ("/OU=x/OU=y/CN=e", "CN=e,OU=x+OU=y"),
        ("/O=Acme/CN=f/emailAddress=f@example.com", "CN=f,O=Acme"),
        ("/DC=com/DC=example/CN=g/emailAddress=g@example.com", "CN=g,DC=com,DC=example"),
        ("/DC=com/CN=h", "CN=h"),
    ];
    on_both(&config(&cases.map(|(_, user)| user), ""), |server| {
        for (subject, user) in cases {
            assert_eq!(user_of(server, &certificate(subject, &[]), json!({})), user, "{subject}");
        }
    });
}

#[test]
fn a_subject_that_only_reads_alike_is_refused() {
    let users = ["CN=admin,O=Acme", "CN=root,DC=example,DC=com", "CN=ops,OU=a,OU=b", "boss"];
    on_both(&config(&users, ""), |server| {
        for subject in [
            "/CN=admin",
            "/CN=admin,O=Acme",
            "/O=Acme/CN=Admin",
            "/O=Acme/OU=guests/CN=admin",
            "/OU=a/OU=a/CN=ops",
            "/CN=boss",
        ] {
            expect_refusal(server, &certificate(subject, &[]), json!({}));
        }
    });
    // nats-server compares these as text.
    let server = launch(MIDGE, &config(&users, "")).start();
    for certificate in [
        certificate("/DC=example,DC=com/CN=root", &[]),
        certificate("/O=Acme/CN=eve/CN=admin", &[]),
        certificate("/CN=eve", &["dns=CN=admin,O=Acme"]),
        certificate("/CN=eve", &["email=boss"]),
        certificate("/CN=eve", &["uri=boss"]),
    ] {
        expect_refusal(&server, &certificate, json!({}));
    }
}

#[test]
fn a_mapped_user_cannot_log_in_by_name() {
    let claim = json!({"user": "CN=admin", "verbose": false});
    on_both(&config(&["CN=admin", "CN=ann"], "allow_non_tls: true"), |server| {
        assert_eq!(user_of(server, &CA.client("ann"), claim.clone()), "CN=ann");
        expect_refusal(server, &CA.client("eve"), claim.clone());
        server.dial().send(format!("CONNECT {claim}\r\n")).expect_error("Authorization Violation");
    });
    let without_tls = launch(MIDGE, &config(&["CN=admin"], "")).args(["--tls=false"]);
    without_tls.run().expect_failure(&["verify_and_map"]);
}
