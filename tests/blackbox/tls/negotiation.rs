//! Versions, suites, curves, and the choice of certificate.

use std::fs;

use rustls::CipherSuite::*;
use rustls::NamedGroup::{X25519, X25519MLKEM768, secp256r1, secp384r1};

use super::*;

#[test]
fn min_version_shuts_out_tls_12() {
    for (setting, expected) in [
        ("", [true, true]),
        ("min_version: '1.2'", [true, true]),
        ("min_version: '1.3'", [false, true]),
    ] {
        on_both(&block(setting), |server| {
            assert_eq!(in_each_version().map(|it| it.gets_in(server)), expected, "{setting}");
        });
    }
}

#[test]
fn cipher_suites_narrows_only_tls_12() {
    let setting = "cipher_suites: [
        TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, TLS_AES_256_GCM_SHA384]";
    on_both(&block(setting), |server| {
        for (suite, expected) in [
            (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, false),
            (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, true),
            (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, true),
            (TLS13_AES_128_GCM_SHA256, true),
            (TLS13_CHACHA20_POLY1305_SHA256, true),
        ] {
            let version = usize::from(format!("{suite:?}").starts_with("TLS13"));
            let dialler = in_each_version()[version].clone().suite(suite);
            assert_eq!(dialler.gets_in(server), expected, "{suite:?}");
        }
    });
}

#[test]
fn curve_preferences_narrows_the_key_exchange() {
    let gets_in = |server: &Server| {
        [X25519MLKEM768, X25519, secp256r1, secp384r1]
            .map(|curve| dialler().version(&rustls::version::TLS13).curve(curve).gets_in(server))
    };
    on_both(&block(""), |server| assert_eq!(gets_in(server), [true; 4]));
    on_both(&block("curve_preferences: [CurveP521, CurveP256]"), |server| {
        assert_eq!(gets_in(server), [false, false, true, false]);
        // This client guesses wrong, and is asked to try again.
        assert!(dialler().gets_in(server));
    });
    on_both(&block("curve_preferences: [X25519MLKEM768]"), |server| {
        assert_eq!(gets_in(server), [true, false, false, false]);
    });
}

#[test]
fn the_host_name_picks_the_certificate() {
    let (east, west) = (CA.server("east.example"), CA.server("*.west.example"));
    let config = "tls { timeout: 100, certs: [
        { cert_file: server.pem, key_file: server.key }
        { cert_file: east.pem, key_file: east.key }
        { cert_file: west.pem, key_file: west.key }
    ] }";
    for kind in BOTH {
        let launch = with_pair(with_pair(launch(kind, config), "east", &east), "west", &west);
        let server = launch.start();
        for (host, expected) in [
            ("localhost", &*SERVER),
            ("EAST.example", &east),
            ("a.west.example", &west),
            ("127.0.0.1", &*SERVER),
        ] {
            for dialler in in_each_version() {
                assert!(dialler.host(host).sees(&server) == expected.chain[0], "{host}");
            }
        }
        let error = dialler().host("a.b.west.example").open(&server).err().unwrap().to_string();
        assert!(error.contains("localhost"), "the first is the fallback: {error}");
    }
}

#[test]
fn the_first_handshake_does_not_pay_for_seeding_the_generator() {
    let server = launch(Kind::Midge(1), &block("")).start();
    assert!(dialler().gets_in(&server));
    let tasks = fs::read_dir(format!("/proc/{}/task", server.process.pid())).unwrap();
    let mut stats =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    let stat = stats.find(|stat| stat.contains("(handshakes)")).unwrap();
    // User and system time, in hundredths of a second. Seeding takes about six.
    let spent: u32 = stat.split(' ').skip(13).take(2).map(|it| it.parse::<u32>().unwrap()).sum();
    assert!(spent < 3, "{spent}");
}
