//! Whose certificates a listener accepts.
//!
//! webpki decides, except on two kinds of certificate that it refuses outright and nats-server
//! accepts: X.509 v1, and one marked as a CA, which is what `openssl req -x509` makes. Those get
//! the narrower walk in [`Roots::walk`].

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Version};

use super::algorithms::SIGNATURES;
use super::certificate::{is_signed_by, parse, signed_tls12};

/// Bounds the signatures that a stranger can make us check.
const INTERMEDIATES_MAX: usize = 6;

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

    pub(super) fn store(&self) -> RootCertStore {
        store(self.certificates.iter())
    }

    /// webpki would trust a root past its expiry.
    fn current(&self, now: UnixTime) -> impl Iterator<Item = &CertificateDer<'static>> {
        let is_current = move |der| parse(der).and_then(|root| check_dates(&root, now)).is_ok();
        self.certificates.iter().filter(move |der| is_current(der))
    }

    /// Follows signatures from `leaf` up to a root, taking the first issuer that fits each time.
    fn walk(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        check_fit_for_clients(&parse(leaf)?, now)?;
        if self.current(now).any(|root| root == leaf) {
            return Ok(());
        }
        let mut child = leaf;
        for below in 0..=INTERMEDIATES_MAX {
            let issuer = parse(child)?.issuer().as_raw().to_vec();
            let issued = |der: &CertificateDer, is_root: bool| {
                parse(der).is_ok_and(|parent| {
                    parent.subject().as_raw() == issuer
                        && may_issue(&parent, is_root, below)
                        && check_fit_for_clients(&parent, now).is_ok()
                        && is_signed_by(child, parent.public_key())
                })
            };
            if self.certificates.iter().any(|root| issued(root, true)) {
                return Ok(());
            }
            let parent = intermediates.iter().take(INTERMEDIATES_MAX).find(|c| issued(c, false));
            child = parent.ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer)
    }
}

impl fmt::Debug for Roots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Roots({})", self.certificates.len())
    }
}

fn store<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.map(|der| CertificateDer::from(der.as_ref())));
    store
}

fn check_dates(certificate: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs() as i64);
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Refuses any restriction that the walk does not enforce, such as name constraints.
fn check_fit_for_clients(
    certificate: &X509Certificate,
    now: UnixTime,
) -> Result<(), CertificateError> {
    check_dates(certificate, now)?;
    certificate.extensions().iter().try_for_each(|extension| match extension.parsed_extension() {
        ParsedExtension::ExtendedKeyUsage(usage) if usage.client_auth || usage.any => Ok(()),
        ParsedExtension::ExtendedKeyUsage(_) => Err(CertificateError::InvalidPurpose),
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_) => Ok(()),
        ParsedExtension::ParseError { .. } => Err(CertificateError::BadEncoding),
        ParsedExtension::NameConstraints(_) => Err(CertificateError::UnhandledCriticalExtension),
        _ if extension.critical => Err(CertificateError::UnhandledCriticalExtension),
        _ => Ok(()),
    })
}

/// `below` counts the intermediates between `issuer` and the leaf.
fn may_issue(issuer: &X509Certificate, is_root: bool, below: usize) -> bool {
    let is_authority = match issuer.basic_constraints() {
        Ok(Some(basic)) => {
            basic.value.ca && basic.value.path_len_constraint.is_none_or(|n| below <= n as usize)
        }
        // A v1 certificate cannot say that it is a CA. Only the operator can say so for it.
        Ok(None) => is_root && issuer.version() == X509Version::V1,
        Err(_) => false,
    };
    is_authority && issuer.key_usage().is_ok_and(|u| u.is_none_or(|u| u.value.key_cert_sign()))
}

/// Demands a certificate that leads to one listener's roots.
#[derive(Debug)]
pub(super) struct ClientVerifier {
    roots: Roots,
    hints: Vec<DistinguishedName>,
    provider: Arc<CryptoProvider>,
}

impl ClientVerifier {
    pub fn new(roots: Roots, provider: Arc<CryptoProvider>) -> Self {
        let hints = if roots.named { roots.store().subjects() } else { Vec::new() };
        Self { roots, hints, provider }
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
        let parsed = parse(leaf)?;
        let is_v1 = parsed.version() == X509Version::V1 && parsed.extensions().is_empty();
        if is_v1 || parsed.is_ca() {
            self.roots.walk(leaf, intermediates, now)?;
            return Ok(ClientCertVerified::assertion());
        }
        let roots = Arc::new(store(self.roots.current(now)));
        let webpki = WebPkiClientVerifier::builder_with_provider(roots, self.provider.clone());
        let webpki = webpki.build().map_err(|_no_roots| CertificateError::UnknownIssuer)?;
        webpki.verify_client_cert(leaf, intermediates, now)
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
