//! Key forms, flags, and settings that are refused.

use std::fs;
use std::process::Command;

use rcgen::KeyPair;

use super::*;
use crate::support::pki::{hosts, make_authority};
use crate::support::{assert_contains, eventually};

/// Rewrites a PKCS#8 key with openssl.
fn convert(key: &KeyPair, args: &[&str]) -> String {
    if args.is_empty() {
        return key.serialize_pem();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, key.serialize_pem()).unwrap();
    let output = Command::new("openssl").args(["pkey", "-in"]).arg(file.path()).args(args).output();
    let output = output.expect("this test needs the openssl program");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn keys_come_in_pkcs1_pkcs8_and_sec1() {
    let intermediate = CA.issue("Intermediate", make_authority);
    for (algorithm, args, label) in [
        (&rcgen::PKCS_RSA_SHA256, &["-traditional"][..], "BEGIN RSA PRIVATE KEY"),
        (&rcgen::PKCS_RSA_SHA256, &[], "BEGIN PRIVATE KEY"),
        (&rcgen::PKCS_ECDSA_P256_SHA256, &["-traditional"], "BEGIN EC PRIVATE KEY"),
        (&rcgen::PKCS_ECDSA_P384_SHA384, &["-traditional"], "BEGIN EC PRIVATE KEY"),
        (&rcgen::PKCS_ED25519, &[], "BEGIN PRIVATE KEY"),
    ] {
        let key = KeyPair::generate_for(algorithm).unwrap();
        let pair = intermediate.issue_for(key, "s", |it| it.subject_alt_names = hosts("localhost"));
        let both = pair.pem() + &convert(&pair.key, args);
        assert_contains(&both, label);
        for kind in BOTH {
            let launch = launch(kind, &block(""));
            let server = launch.file("server.pem", &both).file("server.key", &both).start();
            assert_eq!(in_each_version().map(|it| it.gets_in(&server)), [true; 2], "{label}");
        }
    }
}

#[test]
fn flags_set_up_tls_without_a_file() {
    let pair = ["--tlscert", "server.pem", "--tlskey", "server.key"];
    for kind in BOTH {
        // The default timeout is short for a loaded machine.
        let server = launch(kind, "").args(["--tls"]).args(pair).start();
        eventually("a handshake", || dialler().gets_in(&server));

        let server =
            launch(kind, "").args(["--tlsverify", "--tlscacert=ca.pem"]).args(pair).start();
        eventually("a handshake", || dialler().showing(&CA.client("ann")).gets_in(&server));
        assert!(!dialler().gets_in(&server));

        launch(kind, &block("")).args(["--tls=false"]).start().expect_serving();
        launch(kind, "").args(["--tls"]).run().expect_failure(&["cert"]);
        launch(kind, "").args(["--tlscert=server.pem"]).run().expect_failure(&["key"]);
        let help = launch(kind, "").args(["--help_tls"]).run().expect_success().stdout;
        assert_contains(&help, "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256");
    }
}

#[test]
fn a_certificate_flag_keeps_the_files_verify() {
    let other = CA.server("localhost");
    let launch = with_pair(launch(MIDGE, &block(VERIFY)), "other", &other);
    let server = launch.args(["--tlscert=other.pem", "--tlskey=other.key"]).start();
    assert!(dialler().showing(&CA.client("ann")).sees(&server) == other.chain[0]);
    assert!(!dialler().gets_in(&server));
}

#[test]
fn a_bad_file_fails_the_check_and_is_named() {
    let key = SERVER.key.serialize_pem();
    let encrypted = convert(&SERVER.key, &["-aes128", "-passout", "pass:x"]);
    let garbled = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (file, contents, cause) in [
        ("server.pem", key.clone(), "holds no PEM certificate"),
        ("server.pem", garbled.into(), "holds a malformed certificate"),
        ("server.pem", CA.server("other").pem(), "does not match its private key"),
        ("server.key", SERVER.pem(), "holds no PEM private key"),
        ("server.key", key.replace("-----END", ""), "holds no PEM private key"),
        ("server.key", encrypted, "holds an encrypted key"),
        ("ca.pem", String::new(), "holds no PEM certificate"),
        ("ca.pem", garbled.into(), "holds no usable certificate"),
    ] {
        let check = |kind| launch(kind, &block(VERIFY)).file(file, &contents).args(["-t"]).run();
        check(Kind::NatsServer).expect_failure(&[]);
        let words = ["server.conf:", &format!("{file:?} {cause}")];
        let output = check(MIDGE).expect_failure(&words).output;
        assert!(!output.contains(&key.lines().nth(1).unwrap()[..40]), "{output}");
    }
}

#[test]
fn a_short_rsa_key_passes_a_check_that_names_it_and_stops_the_start() {
    let args = "req -x509 -newkey rsa:1024 -nodes -subj /CN=s -keyout - -out -".split(' ');
    let made = Command::new("openssl").args(args).output().expect("this test needs openssl");
    let both = String::from_utf8(made.stdout).unwrap();
    let launch =
        |kind| launch(kind, &block("")).file("server.pem", &both).file("server.key", &both);
    let cause = r#"cert_file "server.pem" has an RSA key of under 2048 bits"#;
    launch(Kind::NatsServer).args(["-t"]).run().expect_success();
    assert_contains(&launch(MIDGE).args(["-t"]).run().expect_success().output, cause);
    launch(MIDGE).run().expect_failure(&[cause]);
}

#[test]
fn a_bad_setting_is_refused_with_its_cause() {
    for (setting, cause) in [
        ("ca_file: absent.pem", r#"ca_file "absent.pem" cannot be read: No such file"#),
        ("min_version: '1.1'", r#"min_version must be "1.2" or "1.3""#),
        ("cipher_suites: []", "cipher_suites must name at least one"),
        ("cipher_suites: [ROT13]", r#"unknown name, "ROT13""#),
        ("cipher_suites: [TLS_AES_128_GCM_SHA256, TLS_RSA_WITH_RC4_128_SHA]", "allow_insecure"),
        ("curve_preferences: [P256]", r#"unknown name, "P256""#),
        ("pinned_certs: [abc]", "64 hex digits"),
        ("handshake_first: soon", r#""auto" or a duration"#),
        ("timeout: true", "timeout must be seconds or a duration"),
        ("certs: [{ cert_file: server.pem, key_file: server.key }]", "cannot combine"),
        ("cert_store: WindowsCurrentUser", r#""cert_store" is not supported"#),
        ("verfy: true", r#"did you mean "verify"?"#),
    ] {
        let check = |kind| launch(kind, &block(setting)).args(["-t"]).run();
        check(Kind::NatsServer).expect_failure(&[]);
        check(MIDGE).expect_failure(&["server.conf:", cause]);
    }
}

#[test]
fn what_is_not_built_is_named() {
    for (setting, cause) in [
        ("cert_store: WindowsLocalMachine", "certificate store"),
        ("curve_preferences: [CurveP521]", "none that is supported: CurveP521"),
        ("cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA]", "none that is supported: TLS_"),
    ] {
        launch(MIDGE, &block(setting)).run().expect_failure(&[cause]);
    }
    let partly = block("curve_preferences: [CurveP521, X25519], ocsp_peer: false");
    launch(MIDGE, &partly).args(["-t"]).run().expect_success();
    assert_contains(&launch(MIDGE, &partly).start().expect_log("CurveP521"), "[WRN]");
}
