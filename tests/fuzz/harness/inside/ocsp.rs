//! Does with a peer's certificates all that follows a handshake, but asks no responder.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};

use super::wire::{Question, must_staple};
use super::{PeerRules, fetch};
use crate::transport::tls::path::{self, Purpose};
use crate::transport::tls::{PeerCertificate, map_user, names_a_host};

const NOW: i64 = 1_900_000_000;

/// The last of `chain` is trusted.
pub fn examine(chain: &[Vec<u8>], responses: &[Vec<u8>], names: &[&str]) {
    let Some((leaf, issuers)) = chain.split_first() else { return };
    _ = (PeerCertificate::read(leaf), map_user(leaf, names));
    names_a_host(leaf, names.iter().copied());
    let issuers = Vec::from_iter(issuers.iter().map(|der| CertificateDer::from(&der[..])));
    let (intermediates, roots) = issuers.split_at(issuers.len().saturating_sub(1));
    for purpose in [Purpose::Client, Purpose::Server] {
        let now = UnixTime::since_unix_epoch(Duration::from_secs(NOW as u64));
        if let Ok(path) = path::find(leaf, intermediates, roots, purpose, now) {
            assert_eq!((path[0], path[path.len() - 1]), (&leaf[..], &*roots[0]));
        }
    }
    let Some(question) = issuers.first().and_then(|it| Question::new(leaf, it)) else { return };
    _ = (question.request(), must_staple(&question.certificate));
    fetch::responders(&question.certificate);
    for answer in responses.iter().filter_map(|response| question.verify(response, NOW).ok()) {
        answer.is_current(&PeerRules::DEFAULT, NOW);
    }
}
