//! A peer's certificate, as monitoring shows it.

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{certificate, names};

#[derive(Serialize)]
pub struct PeerCertificate {
    #[serde(skip_serializing_if = "String::is_empty")]
    subject: String,
    /// What `pinned_certs` takes.
    spki_sha256: String,
    cert_sha256: String,
}

impl PeerCertificate {
    pub fn read(der: &[u8]) -> Option<Self> {
        let certificate = certificate::parse(der).ok()?;
        let digest = |bytes| Sha256::digest(bytes).iter().map(|it| format!("{it:02x}")).collect();
        Some(Self {
            subject: names::printed(certificate.subject()),
            spki_sha256: digest(certificate.public_key().raw),
            cert_sha256: digest(der),
        })
    }
}
