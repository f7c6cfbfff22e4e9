//! Whose certificates a listener accepts.

use std::fmt;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::algorithms::SIGNATURES;
use super::certificate::{parse, signed_tls12};
use super::path::{self, Purpose};

/// Trusted certificates.
#[derive(Clone, PartialEq)]
pub struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    /// Whether to name them to clients. The system's are too many.
    named: bool,
}

impl Roots {
    /// An error continues a sentence that starts with the name of their file.
    pub fn new(mut certificates: Vec<CertificateDer<'static>>) -> Result<Self, &'static str> {
        certificates.retain(|der| parse(der).is_ok());
        let roots = Self { certificates, named: true };
        if roots.store().is_empty() { Err("holds no usable certificate") } else { Ok(roots) }
    }

    pub fn of_system() -> Self {
        Self { certificates: rustls_native_certs::load_native_certs().certs, named: false }
    }

    pub(super) fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }

    pub(super) fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.certificates.iter().map(|der| der.as_ref().into()));
        store
    }
}

impl fmt::Debug for Roots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Roots({})", self.certificates.len())
    }
}

/// Demands a certificate that leads to one listener's roots.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    roots: Roots,
    hints: Vec<DistinguishedName>,
}

impl ClientVerifier {
    pub fn new(roots: Roots) -> Self {
        let hints = if roots.named { roots.store().subjects() } else { Vec::new() };
        Self { roots, hints }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        path::find(leaf, intermediates, &self.roots.certificates, Purpose::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SIGNATURES.supported_schemes()
    }
}

pub(super) fn check_tls12_signature(
    message: &[u8],
    leaf: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    match signed_tls12(parse(leaf)?.public_key(), message, signed) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

pub(super) fn check_tls13_signature(
    message: &[u8],
    leaf: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let leaf = parse(leaf)?;
    verify_tls13_signature_with_raw_key(message, &leaf.public_key().raw.into(), signed, &SIGNATURES)
}
