//! Reads X.509 certificates of any version, and checks signatures by their keys.

use rustls::pki_types::SignatureVerificationAlgorithm;
use rustls::{CertificateError, DigitallySignedStruct};
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::prelude::{GeneralName, SubjectPublicKeyInfo, X509Certificate};

use super::algorithms::SIGNATURES;

pub fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(CertificateError::BadEncoding),
    }
}

pub fn alternative_names<'a>(certificate: &'a X509Certificate) -> &'a [GeneralName<'a>] {
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.map_or(&[], |extension| &extension.value.general_names)
}

/// Whether the certificate in `der` bears a good signature by `key`.
pub fn is_signed_by(der: &[u8], key: &SubjectPublicKeyInfo) -> bool {
    let (Ok(certificate), Some(algorithm)) = (parse(der), member(der, 1)) else { return false };
    has_signed(
        key,
        algorithm,
        certificate.tbs_certificate.as_ref(),
        &certificate.signature_value.data,
    )
}

/// `algorithm` is the contents of its identifier.
pub fn has_signed(
    key: &SubjectPublicKeyInfo,
    algorithm: &[u8],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let named = SIGNATURES.all.iter().filter(|known| *known.signature_alg_id() == *algorithm);
    verifies(named, key, message, signature)
}

/// Whether `key` signed a TLS 1.2 handshake. rustls checks that only for a v3 certificate's key.
pub fn signed_tls12(
    key: &SubjectPublicKeyInfo,
    message: &[u8],
    signed: &DigitallySignedStruct,
) -> bool {
    let named = SIGNATURES.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    verifies(named.flat_map(|(_, algorithms)| *algorithms), key, message, signed.signature())
}

fn verifies<'a>(
    algorithms: impl Iterator<Item = &'a &'a dyn SignatureVerificationAlgorithm>,
    key: &SubjectPublicKeyInfo,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let (kind, key) = (member(key.raw, 0), &key.subject_public_key.data);
    algorithms
        .filter(|algorithm| kind == Some(&algorithm.public_key_alg_id()))
        .any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

/// The contents of one member of a DER sequence.
fn member(sequence: &[u8], index: usize) -> Option<&[u8]> {
    let mut rest = Any::from_der(sequence).ok()?.1.data;
    for _ in 0..index {
        rest = Any::from_der(rest).ok()?.0;
    }
    Some(Any::from_der(rest).ok()?.1.data)
}
