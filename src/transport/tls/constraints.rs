//! An authority's name constraints, on the alternative names of the certificates below it.

use rustls::CertificateError;
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::oid_registry::OID_X509_EXT_NAME_CONSTRAINTS;
use x509_parser::prelude::{GeneralName, X509Certificate};

const COMPARISONS_MAX: usize = 250_000;

// The tags of the kinds of name.
const EMAIL: u32 = 1;
const HOST: u32 = 2;
const DIRECTORY: u32 = 4;
const URI: u32 = 6;
const ADDRESS: u32 = 7;

struct Subtree<'a> {
    is_excluded: bool,
    kind: u32,
    base: &'a [u8],
}

pub fn check(issuer: &X509Certificate, names: &[&GeneralName]) -> Result<(), CertificateError> {
    let is_ours = |oid| oid == &OID_X509_EXT_NAME_CONSTRAINTS;
    let Some(extension) = issuer.extensions().iter().find(|it| is_ours(&it.oid)) else {
        return Ok(());
    };
    let subtrees = read(extension.value).ok_or(CertificateError::BadEncoding)?;
    let is_unenforced = |subtree: &Subtree| match subtree.kind {
        EMAIL | HOST | URI | ADDRESS => false,
        // A subject can name a user, so this one is never passed over.
        DIRECTORY => true,
        _ => extension.critical,
    };
    if subtrees.iter().any(is_unenforced) || subtrees.len() * names.len() > COMPARISONS_MAX {
        return Err(CertificateError::UnhandledCriticalExtension);
    }
    let are_allowed = names.iter().all(|name| allows(&subtrees, name));
    if are_allowed { Ok(()) } else { Err(CertificateError::NotValidForName) }
}

/// x509-parser drops the subtrees that it cannot read, which would lift their constraint.
fn read(extension: &[u8]) -> Option<Vec<Subtree<'_>>> {
    let mut subtrees = Vec::new();
    for list in members(only(extension)?.data)? {
        let is_excluded = *[false, true].get(list.tag().0 as usize)?;
        for subtree in members(list.data)? {
            let name = only(subtree.data)?;
            subtrees.push(Subtree { is_excluded, kind: name.tag().0, base: name.data });
        }
    }
    Some(subtrees)
}

fn members(mut der: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut members = Vec::new();
    while !der.is_empty() {
        let (rest, member) = Any::from_der(der).ok()?;
        members.push(member);
        der = rest;
    }
    Some(members)
}

fn only(der: &[u8]) -> Option<Any<'_>> {
    Any::from_der(der).ok().and_then(|(rest, member)| rest.is_empty().then_some(member))
}

fn allows(subtrees: &[Subtree], name: &GeneralName) -> bool {
    let (kind, name) = match *name {
        GeneralName::RFC822Name(text) => (EMAIL, text.as_bytes()),
        GeneralName::DNSName(text) => (HOST, text.as_bytes()),
        GeneralName::URI(text) => (URI, text.as_bytes()),
        GeneralName::IPAddress(bytes) => (ADDRESS, bytes),
        GeneralName::Invalid(..) => return false,
        _ => return true,
    };
    let mut is_permitted = None;
    for subtree in subtrees.iter().filter(|subtree| subtree.kind == kind) {
        match (subtree.holds(name), subtree.is_excluded) {
            (None, _) | (Some(true), true) => return false,
            (Some(false), true) => {}
            (Some(holds), false) => *is_permitted.get_or_insert(false) |= holds,
        }
    }
    is_permitted.unwrap_or(true)
}

impl Subtree<'_> {
    /// `None` if the name is too odd to tell.
    fn holds(&self, name: &[u8]) -> Option<bool> {
        if self.kind == ADDRESS {
            let (network, mask) = self.base.split_at(self.base.len() / 2);
            let mut bytes = name.iter().zip(network).zip(mask);
            let agrees = bytes.all(|((ours, theirs), mask)| (ours ^ theirs) & mask == 0);
            return matches!(network.len(), 4 | 16)
                .then_some(name.len() == network.len() && agrees);
        }
        let (name, base) = (str::from_utf8(name).ok()?, str::from_utf8(self.base).ok()?);
        match self.kind {
            EMAIL => {
                let (user, host) = mailbox(name)?;
                if !base.contains('@') {
                    return is_within(host, base);
                }
                let (their_user, their_host) = mailbox(base)?;
                Some(user == their_user && host.eq_ignore_ascii_case(their_host))
            }
            URI => is_within(host_of(name)?, base),
            _ => {
                // A wildcard stands for an excluded host too.
                let parents = name.strip_prefix("*.").zip(base.split_once('.'));
                let covers = parents.is_some_and(|(ours, (_, it))| ours.eq_ignore_ascii_case(it));
                Some(is_within(name, base)? || self.is_excluded && covers)
            }
        }
    }
}

/// Quoting would give one mailbox several spellings.
fn mailbox(address: &str) -> Option<(&str, &str)> {
    address.split_once('@').filter(|(user, host)| !user.contains(['"', '\\']) && is_host(host))
}

fn host_of(uri: &str) -> Option<&str> {
    let authority = uri.split_once(':')?.1.strip_prefix("//")?.split(['/', '?', '#']).next()?;
    let (host, port) = authority.split_once(':').unwrap_or((authority, ""));
    let is_address = host.parse::<std::net::Ipv4Addr>().is_ok();
    (port.bytes().all(|byte| byte.is_ascii_digit()) && !is_address).then_some(host)
}

fn is_host(text: &str) -> bool {
    let is_fit = |byte: u8| byte.is_ascii_alphanumeric() || b"-_*".contains(&byte);
    text.split('.').all(|label| !label.is_empty() && label.bytes().all(is_fit))
}

/// A domain holds itself and all below it, or with a leading dot only what is below.
fn is_within(host: &str, domain: &str) -> Option<bool> {
    let bare = domain.strip_prefix('.').unwrap_or(domain);
    if !is_host(host) || !(domain.is_empty() || is_host(bare)) {
        return None;
    }
    let (head, tail) = host.split_at(host.len().saturating_sub(bare.len()));
    let is_at_a_label = if head.is_empty() { bare == domain } else { head.ends_with('.') };
    Some(domain.is_empty() || is_at_a_label && tail.eq_ignore_ascii_case(bare))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtree_holds_names_by_their_structure() {
        for (kind, base, name, expected) in [
            (HOST, "ex.com", "A.Ex.com", Some(true)),
            (HOST, "ex.com", "flex.com", Some(false)),
            (HOST, "ex.com", "com", Some(false)),
            (HOST, ".ex.com", "ex.com", Some(false)),
            (HOST, ".ex.com", "a.ex.com", Some(true)),
            (HOST, "", "any", Some(true)),
            (HOST, "a.ex.com", "*.ex.com", Some(true)),
            (HOST, "ex.com", "ex.com.", None),
            (HOST, "ex.com", "é.ex.com", None),
            (EMAIL, "a@ex.com", "a@EX.com", Some(true)),
            (EMAIL, "a@ex.com", "b@ex.com", Some(false)),
            (EMAIL, "a@ex.com", "\"a\"@ex.com", None),
            (EMAIL, "ex.com", "a@other.org@ex.com", None),
            (URI, "ex.com", "spiffe://ex.com:1/a", Some(true)),
            (URI, "ex.com", "spiffe://other.org/.ex.com", Some(false)),
            (URI, "ex.com", "spiffe://ex.com:1@other.org", None),
            (URI, "ex.com", "urn:a://ex.com", None),
            (URI, "ex.com", "spiffe://10.0.0.1", None),
        ] {
            let subtree = Subtree { is_excluded: true, kind, base: base.as_bytes() };
            assert_eq!(subtree.holds(name.as_bytes()), expected, "{name} in {base}");
        }
    }

    #[test]
    fn constraints_are_read_whole_or_not_at_all() {
        assert_eq!(read(b"\x30\x07\xa0\x05\x30\x03\x82\x01a").unwrap()[0].base, b"a");
        assert!(read(b"\x30\x09\xa0\x07\x30\x03\x82\x01a\x30\x05").is_none());
    }
}
