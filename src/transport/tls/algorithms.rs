//! Cipher suites and curves, under the names that Go gives them.

use std::sync::LazyLock;

use rustls::crypto::aws_lc_rs::{self, cipher_suite::*, kx_group};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::{CipherSuite, NamedGroup, SupportedCipherSuite, Tls12CipherSuite};

/// What a name in the config file stands for.
pub enum Lookup<T> {
    Built(T),
    /// nats-server has it and rustls does not.
    Lacking,
    /// The same, and nats-server wants `allow_insecure_cipher_suites` for it.
    Insecure,
    Unknown,
}

const LACKING_SUITES: &[&str] = &[
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
];

const INSECURE_SUITES: &[&str] = &[
    "TLS_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
];

/// TLS 1.2 cannot change keys, so rustls ends an AES-GCM connection after 2^24 records: a few
/// hours of small messages. This many full records keep a distinguisher's advantage under 2^-36.
const TLS12_RECORDS_MAX: u64 = 1 << 36;

static TLS12_SUITES: LazyLock<Vec<Tls12CipherSuite>> = LazyLock::new(|| {
    let long_lived = |suite| {
        let SupportedCipherSuite::Tls12(suite) = suite else { return None };
        let confidentiality_limit = suite.common.confidentiality_limit.max(TLS12_RECORDS_MAX);
        let common = CipherSuiteCommon { confidentiality_limit, ..suite.common };
        Some(Tls12CipherSuite { common, ..*suite })
    };
    let suites = [
        TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    ];
    suites.into_iter().filter_map(long_lived).collect()
});

pub(super) static SIGNATURES: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

/// The fastest first.
fn suites() -> impl Iterator<Item = SupportedCipherSuite> {
    let tls13 =
        [TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256];
    tls13.into_iter().chain(TLS12_SUITES.iter().map(SupportedCipherSuite::Tls12))
}

pub(super) fn suite_name(suite: CipherSuite) -> &'static str {
    match suite {
        CipherSuite::TLS13_AES_128_GCM_SHA256 => "TLS_AES_128_GCM_SHA256",
        CipherSuite::TLS13_AES_256_GCM_SHA384 => "TLS_AES_256_GCM_SHA384",
        CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => "TLS_CHACHA20_POLY1305_SHA256",
        _ => suite.as_str().unwrap_or_default(),
    }
}

pub fn suite(name: &str) -> Lookup<CipherSuite> {
    match suites().map(|suite| suite.suite()).find(|&suite| suite_name(suite) == name) {
        Some(suite) => Lookup::Built(suite),
        None if LACKING_SUITES.contains(&name) => Lookup::Lacking,
        None if INSECURE_SUITES.contains(&name) => Lookup::Insecure,
        None => Lookup::Unknown,
    }
}

pub fn curve(name: &str) -> Lookup<NamedGroup> {
    match name {
        "X25519MLKEM768" => Lookup::Built(NamedGroup::X25519MLKEM768),
        "X25519" => Lookup::Built(NamedGroup::X25519),
        "CurveP256" => Lookup::Built(NamedGroup::secp256r1),
        "CurveP384" => Lookup::Built(NamedGroup::secp384r1),
        "CurveP521" => Lookup::Lacking,
        _ => Lookup::Unknown,
    }
}

/// An empty list allows all. As in Go, `allowed_suites` narrows only TLS 1.2.
pub(super) fn provider(
    allowed_suites: &[CipherSuite],
    allowed_curves: &[NamedGroup],
) -> CryptoProvider {
    let cipher_suites = suites().filter(|suite| {
        suite.tls13().is_some()
            || allowed_suites.is_empty()
            || allowed_suites.contains(&suite.suite())
    });
    let curves =
        [kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let kx_groups = (curves.into_iter())
        .filter(|curve| allowed_curves.is_empty() || allowed_curves.contains(&curve.name()));
    CryptoProvider {
        cipher_suites: cipher_suites.collect(),
        kx_groups: kx_groups.collect(),
        ..aws_lc_rs::default_provider()
    }
}
