//! Whether a connection has come through a trusted proxy, and whether it had to.

use super::case::Case;
use super::verdict::{Ground, Halt, Terms, Verdict};
use crate::access::jwt::verify_nonce;
use crate::access::spec::Proxies;
use crate::auth::exchange::{Door, ProxyFault};

/// Comes before the login is judged, which may add to [`Case::needs_proxy`].
pub fn identify(proxies: &Proxies, case: &mut Case) -> Result<(), Halt> {
    case.needs_proxy = proxies.are_for_leaves && case.login.door == Door::Leaf;
    let signature = case.login.credentials.proxy_signature.expose();
    // With no proxy to trust a signature means nothing, and goes on meaning nothing.
    let is_new = case.proxy.is_none() && case.seat.is_none();
    if is_new && !signature.is_empty() && !proxies.trusted.is_empty() {
        // A signature of nothing would do for every connection.
        let nonce = case.login.nonce.as_deref().ok_or_else(untrusted)?;
        let signer = proxies.trusted.iter().find(|key| verify_nonce(key, nonce, signature));
        case.proxy = Some(signer.ok_or_else(untrusted)?.clone());
    }
    let is_trusted = case.proxy.as_ref().is_none_or(|key| proxies.trusted.contains(key));
    if is_trusted { Ok(()) } else { Err(untrusted()) }
}

/// Comes after, as it may take a callout to know who the user is.
pub fn require(terms: Terms, case: &Case) -> Verdict {
    match &case.proxy {
        Some(key) => Ok(Terms { proxy: key.clone(), ..terms }),
        None if case.needs_proxy => {
            Err(Ground::Proxy(ProxyFault::Required).because("Proxy connection required").into())
        }
        None => Ok(terms),
    }
}

fn untrusted() -> Halt {
    Ground::Proxy(ProxyFault::NotTrusted).because("Proxy is not trusted").into()
}
