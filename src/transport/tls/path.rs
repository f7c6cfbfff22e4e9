//! Finds a path of signatures from a peer's certificate to a root, by nats-server's rules.
//!
//! webpki cannot stand in. It takes a root for a bare key, whatever its certificate forbids, and it
//! refuses X.509 v1, a client marked as a CA, and constraints on e-mail addresses and URIs.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::oid_registry::{
    OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_EXTENDED_KEY_USAGE, OID_X509_EXT_KEY_USAGE,
    OID_X509_EXT_NAME_CONSTRAINTS, OID_X509_EXT_POLICY_CONSTRAINTS, OID_X509_EXT_SUBJECT_ALT_NAME,
};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Extension, X509Version};

use super::certificate::{alternative_names, is_signed_by, parse};
use super::constraints;

const INTERMEDIATES_MAX: usize = 6;
/// Bounds the work that a stranger can cause.
const SIGNATURES_MAX: usize = 40;

/// Which end of a connection the certificate is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Client,
    Server,
}

struct Candidate<'a> {
    der: &'a [u8],
    certificate: X509Certificate<'a>,
    is_root: bool,
}

struct Search<'a, 'der> {
    issuers: &'a [Candidate<'der>],
    /// From the leaf up.
    path: Vec<&'a Candidate<'der>>,
    purpose: Purpose,
    signatures_left: usize,
    now: UnixTime,
}

/// From the leaf to its root.
pub fn find<'der>(
    leaf: &'der [u8],
    intermediates: &'der [CertificateDer],
    roots: &'der [CertificateDer],
    purpose: Purpose,
    now: UnixTime,
) -> Result<Vec<&'der [u8]>, CertificateError> {
    let leaf = Candidate::new(leaf, false)?;
    check_fit(&leaf.certificate, purpose, now)?;
    if roots.iter().any(|root| root.as_ref() == leaf.der) {
        return Ok(vec![leaf.der]);
    }
    let roots = roots.iter().map(|der| Candidate::new(der, true));
    let intermediates = intermediates.iter().map(|der| Candidate::new(der, false));
    let issuers = &Vec::from_iter(roots.chain(intermediates).flatten());
    let mut search =
        Search { issuers, path: vec![&leaf], purpose, signatures_left: SIGNATURES_MAX, now };
    search.climb(&leaf)?;
    Ok(search.path.iter().map(|candidate| candidate.der).collect())
}

impl<'a> Candidate<'a> {
    fn new(der: &'a [u8], is_root: bool) -> Result<Self, CertificateError> {
        Ok(Self { der, certificate: parse(der)?, is_root })
    }

    /// `below` counts the intermediates between this one and the leaf.
    fn may_issue(&self, below: usize) -> bool {
        let Self { certificate, is_root, .. } = self;
        let is_authority = match certificate.basic_constraints().map(|it| it.map(|it| it.value)) {
            Ok(Some(basic)) => {
                basic.ca && basic.path_len_constraint.is_none_or(|max| below <= max as usize)
            }
            // A v1 certificate cannot say that it is a CA. Only the operator can say so for it.
            Ok(None) => *is_root && certificate.version() == X509Version::V1,
            Err(_) => false,
        };
        let usage = certificate.key_usage();
        is_authority && usage.is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()))
    }
}

impl<'a, 'der> Search<'a, 'der> {
    /// Tries each issuer of that name, since a CA may be renewed or signed by several.
    fn climb(&mut self, child: &Candidate) -> Result<(), CertificateError> {
        let mut outcome = Err(CertificateError::UnknownIssuer);
        for issuer in self.issuers {
            let is_named =
                issuer.certificate.subject().as_raw() == child.certificate.issuer().as_raw();
            if is_named && self.path.iter().all(|passed| passed.der != issuer.der) {
                outcome = self.pass(child, issuer);
                if outcome.is_ok() || self.signatures_left == 0 {
                    break;
                }
            }
        }
        outcome
    }

    fn pass(
        &mut self,
        child: &Candidate,
        issuer: &'a Candidate<'der>,
    ) -> Result<(), CertificateError> {
        let below = self.path.len() - 1;
        if below > INTERMEDIATES_MAX || self.signatures_left == 0 || !issuer.may_issue(below) {
            return Err(CertificateError::UnknownIssuer);
        }
        self.signatures_left -= 1;
        check_fit(&issuer.certificate, self.purpose, self.now)?;
        if !is_signed_by(child.der, issuer.certificate.public_key()) {
            return Err(CertificateError::BadSignature);
        }
        self.path.push(issuer);
        let climbed = if issuer.is_root { Ok(()) } else { self.climb(issuer) };
        // Last, so that only constraints which a root vouches for cost anything.
        let names = self.path[..=below].iter().flat_map(|it| alternative_names(&it.certificate));
        let outcome =
            climbed.and_then(|()| constraints::check(&issuer.certificate, &Vec::from_iter(names)));
        outcome.inspect_err(|_| self.path.truncate(below + 1))
    }
}

/// What every certificate on a path must meet, the root's too.
fn check_fit(
    certificate: &X509Certificate,
    purpose: Purpose,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs() as i64);
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    let repeats_an_extension = certificate.extensions_map().is_err();
    if repeats_an_extension || certificate.signature != certificate.signature_algorithm {
        return Err(CertificateError::BadEncoding);
    }
    certificate.extensions().iter().try_for_each(|it| check_extension(it, purpose))
}

fn check_extension(extension: &X509Extension, purpose: Purpose) -> Result<(), CertificateError> {
    let binding = [
        OID_X509_EXT_BASIC_CONSTRAINTS,
        OID_X509_EXT_EXTENDED_KEY_USAGE,
        OID_X509_EXT_KEY_USAGE,
        OID_X509_EXT_NAME_CONSTRAINTS,
        OID_X509_EXT_POLICY_CONSTRAINTS,
        OID_X509_EXT_SUBJECT_ALT_NAME,
    ];
    match extension.parsed_extension() {
        ParsedExtension::ExtendedKeyUsage(usage) => match purpose {
            Purpose::Client if usage.client_auth || usage.any => Ok(()),
            Purpose::Server if usage.server_auth || usage.any => Ok(()),
            _ => Err(CertificateError::InvalidPurpose),
        },
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::NameConstraints(_)
        | ParsedExtension::SubjectAlternativeName(_)
        | ParsedExtension::CRLDistributionPoints(_) => Ok(()),
        // Any policy will do, so these restrict nothing unless a certificate requires one.
        ParsedExtension::CertificatePolicies(_)
        | ParsedExtension::PolicyMappings(_)
        | ParsedExtension::InhibitAnyPolicy(_) => Ok(()),
        ParsedExtension::PolicyConstraints(it) if it.require_explicit_policy.is_none() => Ok(()),
        _ if extension.critical || binding.contains(&extension.oid) => {
            Err(CertificateError::UnhandledCriticalExtension)
        }
        _ => Ok(()),
    }
}
