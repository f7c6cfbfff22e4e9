//! Asks responders. This blocks, so it is for neither a shard nor a handshake's thread.

use std::io::{self, ErrorKind};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_OCSP;
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate};

use super::unix_now;
use super::wire::{Answer, Flaw, Question};
use crate::transport::http::{Call, Url};
use crate::transport::tls::{TlsOptions, client_config};

/// Real ones have a few thousand bytes, with a delegate's certificate.
pub const RESPONSE_BYTES_MAX: usize = 48 * 1024;
const RESPONDERS_MAX: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Flawed(Flaw),
}

/// Those that a certificate names, and that speak HTTP.
pub fn responders(certificate: &X509Certificate) -> Vec<Url> {
    let accesses = certificate.extensions().iter().flat_map(|it| match it.parsed_extension() {
        ParsedExtension::AuthorityInfoAccess(access) => &access.accessdescs[..],
        _ => &[],
    });
    let for_ocsp = accesses.filter(|it| it.access_method == OID_PKIX_ACCESS_DESCRIPTOR_OCSP);
    let urls = for_ocsp.filter_map(|access| match access.access_location {
        GeneralName::URI(url) => Url::parse(url).ok(),
        _ => None,
    });
    urls.take(RESPONDERS_MAX).collect()
}

/// The first response that can be verified. Each responder has all of `timeout`, however little
/// a handshake has left: a peer could otherwise make its responder seem out of reach, by being slow.
pub fn ask(
    question: &Question,
    responders: &[Url],
    timeout: Duration,
) -> Result<(Vec<u8>, Answer), Failure> {
    let mut failure = Failure::Unreachable("the certificate names no responder".into());
    for url in responders {
        match call(url, &question.request(), Instant::now() + timeout) {
            Ok(response) => match question.verify(&response, unix_now()) {
                Ok(answer) => return Ok((response, answer)),
                Err(flaw) => failure = Failure::Flawed(flaw),
            },
            // One that has answered was not out of reach, whatever the others are.
            Err(_) if matches!(failure, Failure::Flawed(_)) => {}
            Err(error) => failure = Failure::Unreachable(format!("{url}: {error}")),
        }
    }
    Err(failure)
}

/// Some responders take only POST, and some only GET.
fn call(url: &Url, request: &[u8], deadline: Instant) -> io::Result<Vec<u8>> {
    static TLS: LazyLock<Arc<ClientConfig>> =
        LazyLock::new(|| client_config(&TlsOptions::default()));
    let tls = url.is_https.then(|| &*TLS);
    let call = Call { url, tls, deadline, bytes_max: RESPONSE_BYTES_MAX };
    match call.post("application/ocsp-request", request) {
        Err(error) if error.kind() == ErrorKind::Other => {
            call.get(&utf8_percent_encode(&STANDARD.encode(request), NON_ALPHANUMERIC).to_string())
        }
        outcome => outcome,
    }
}
