//! Our own certificates with their keys, and the choice among them.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::prelude::GeneralName;
use x509_parser::public_key::PublicKey;

use super::certificate;

/// The certificates in a PEM file. An error continues a sentence that starts with the file's name.
pub fn read_chain(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    // The parser's own errors quote the file, which may hold a key.
    let chain: Vec<_> = (CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>())
        .map_err(|_| "is not valid PEM")?;
    if chain.is_empty() { Err("holds no PEM certificate") } else { Ok(chain) }
}

/// The first PKCS#1, PKCS#8 or SEC1 key in a PEM file.
pub fn read_key(pem: &[u8]) -> Result<Arc<dyn SigningKey>, &'static str> {
    if memchr::memmem::find(pem, b" ENCRYPTED PRIVATE KEY").is_some()
        || memchr::memmem::find(pem, b"4,ENCRYPTED").is_some()
    {
        return Err("holds an encrypted key, which is not supported");
    }
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "holds no PEM private key")?;
    any_supported_type(&key).map_err(
        |_| "holds no usable key: RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519",
    )
}

/// Whether the first certificate's is an RSA key that nats-server would take, and rustls does not.
pub fn has_short_key(chain: &[CertificateDer]) -> bool {
    let leaf = chain.first().and_then(|leaf| certificate::parse(leaf).ok());
    leaf.is_some_and(|leaf| {
        matches!(leaf.public_key().parsed(), Ok(PublicKey::RSA(key)) if key.key_size() < 2048)
    })
}

#[derive(Clone)]
pub struct KeyPair {
    pub(super) certified: Arc<CertifiedKey>,
    pub(super) not_after: Timestamp,
    hosts: Vec<String>,
}

impl KeyPair {
    /// An error continues a sentence that starts with the name of the chain's file.
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: Arc<dyn SigningKey>,
    ) -> Result<Self, &'static str> {
        let leaf = chain.first().and_then(|leaf| certificate::parse(leaf).ok());
        let leaf = leaf.ok_or("holds a malformed certificate")?;
        if key.public_key().is_none_or(|public| *public != *leaf.public_key().raw) {
            return Err("does not match its private key");
        }
        let hosts = certificate::alternative_names(&leaf).iter().filter_map(|name| match name {
            GeneralName::DNSName(host) => Some(host.to_ascii_lowercase()),
            _ => None,
        });
        let hosts = hosts.collect();
        let not_after = Timestamp::from_second(leaf.validity().not_after.timestamp());
        let not_after = not_after.unwrap_or(Timestamp::MAX);
        Ok(Self { certified: Arc::new(CertifiedKey::new(chain, key)), not_after, hosts })
    }

    /// `host` is in lower case.
    fn serves(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.hosts.iter().any(|name| match name.strip_prefix("*.") {
            Some(domain) => parent == Some(domain),
            None => name == host,
        })
    }
}

/// A certificate fixes its key.
impl PartialEq for KeyPair {
    fn eq(&self, other: &Self) -> bool {
        self.certified.cert == other.certified.cert
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

/// Offers the first certificate that suits the client's host name and algorithms, or else the
/// first of all.
#[derive(Debug)]
pub(super) struct Chooser(pub Vec<KeyPair>);

impl ResolvesServerCert for Chooser {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().map(|host| host.trim_end_matches('.'));
        let suits = |pair: &&KeyPair| {
            host.is_none_or(|host| pair.serves(host))
                && pair.certified.key.choose_scheme(hello.signature_schemes()).is_some()
        };
        self.0.iter().find(suits).or(self.0.first()).map(|pair| pair.certified.clone())
    }
}
