//! Which user a certificate names, for `verify_and_map`.
//!
//! A name matches only a name of its own kind, and a distinguished name by its parts. So neither
//! a comma in a value nor a host name that reads `CN=admin` can pass for someone else.

use std::collections::HashMap;

use x509_parser::asn1_rs::Tag;
use x509_parser::prelude::{AttributeTypeAndValue, GeneralName, X509Certificate, X509Name};

use super::certificate;

/// The attributes that a user's name can hold, in the order in which Go prints a subject.
const ATTRIBUTES: [(&str, &str); 10] = [
    ("SERIALNUMBER", "2.5.4.5"),
    ("CN", "2.5.4.3"),
    ("OU", "2.5.4.11"),
    ("O", "2.5.4.10"),
    ("POSTALCODE", "2.5.4.17"),
    ("STREET", "2.5.4.9"),
    ("L", "2.5.4.7"),
    ("ST", "2.5.4.8"),
    ("C", "2.5.4.6"),
    (DOMAIN, "0.9.2342.19200300.100.1.25"),
];
const DOMAIN: &str = "DC";

/// A type from `ATTRIBUTES`, and a value.
type Attribute = (&'static str, String);
/// The attributes between two commas, sorted.
type Part = Vec<Attribute>;

/// Users' names, arranged so that a login costs the same however many there are.
#[derive(Default)]
pub struct UserNames {
    by_text: HashMap<String, usize>,
    by_parts: HashMap<Vec<Part>, usize>,
    by_sorted_parts: HashMap<Vec<Part>, usize>,
}

impl UserNames {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut users = Self::default();
        for (index, name) in names.into_iter().enumerate() {
            users.by_text.entry(name.into()).or_insert(index);
            if let Some(parts) = parse(name) {
                users.by_parts.entry(parts.clone()).or_insert(index);
                users.by_sorted_parts.entry(sorted(parts)).or_insert(index);
            }
        }
        users
    }

    /// The index of the user that the certificate names: by e-mail address, host name or URI, in
    /// that order, or else by its subject.
    pub fn find(&self, leaf_der: &[u8]) -> Option<usize> {
        let leaf = certificate::parse(leaf_der).ok()?;
        by_alternative_name(&leaf, self).or_else(|| by_subject(&leaf, self))
    }
}

/// [`UserNames::find`], for a list that is used once.
pub fn map_user(leaf_der: &[u8], user_names: &[&str]) -> Option<usize> {
    UserNames::new(user_names.iter().copied()).find(leaf_der)
}

/// Whether one of the certificate's host names is among `hosts`. A first label `*` stands for any.
pub fn names_a_host<'a>(leaf_der: &[u8], mut hosts: impl Iterator<Item = &'a str>) -> bool {
    let Ok(leaf) = certificate::parse(leaf_der) else { return false };
    let covers = |name: &str, host: &str| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => name.eq_ignore_ascii_case(host),
    };
    hosts.any(|host| {
        let mut names = certificate::alternative_names(&leaf).iter();
        names.any(|name| matches!(name, GeneralName::DNSName(name) if covers(name, host)))
    })
}

/// As Go prints it, so that it can be pasted in as a user's name.
pub(super) fn printed(name: &X509Name) -> String {
    let known: Vec<_> = name.iter_attributes().filter_map(attribute).collect();
    let escape = |it: char| format!("{}{it}", if ",+\"\\<>;".contains(it) { "\\" } else { "" });
    let parts = ATTRIBUTES.iter().map(|(kind, _)| {
        let values = known.iter().filter(|(it, _)| it == kind);
        let values = values.map(|(_, text)| text.chars().map(escape).collect::<String>());
        let pairs: Vec<_> = values.map(|value| format!("{kind}={value}")).collect();
        pairs.join(if *kind == DOMAIN { "," } else { "+" })
    });
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(",")
}

fn by_alternative_name(leaf: &X509Certificate, users: &UserNames) -> Option<usize> {
    let ranked = certificate::alternative_names(leaf).iter().filter_map(|name| match *name {
        GeneralName::RFC822Name(text) if text.contains('@') && !text.contains(':') => {
            Some((0, text))
        }
        GeneralName::DNSName(text) if !text.is_empty() && !text.contains(['@', ':']) => {
            Some((1, text))
        }
        GeneralName::URI(text) if text.contains(':') => Some((2, text)),
        _ => None,
    });
    let mut names: Vec<_> = ranked.filter(|(_, text)| parse(text).is_none()).collect();
    names.sort_by_key(|(rank, _)| *rank);
    names.iter().find_map(|(_, text)| users.by_text.get(*text).copied())
}

fn by_subject(leaf: &X509Certificate, users: &UserNames) -> Option<usize> {
    let exactly = |subject: &[Part]| users.by_parts.get(subject).copied();

    let whole = leaf.subject().iter().map(|part| part.iter().map(attribute).collect());
    let whole = whole.map(|part: Option<Part>| part.map(sorted)).collect::<Option<Vec<_>>>();
    let by_whole = whole.and_then(|mut subject| {
        // Text gives the parts in the reverse of the certificate's order.
        subject.reverse();
        exactly(&subject).or_else(|| users.by_sorted_parts.get(&sorted(subject)).copied())
    });

    // Older files name users as Go prints them: one part for each type that it knows, and then
    // the domain components or not.
    by_whole.or_else(|| {
        let known = leaf.subject().iter_attributes().filter(|it| type_name(it).is_some());
        let known: Vec<_> = known.map(attribute).collect::<Option<_>>()?;
        let of_type = |kind| known.iter().filter(move |(it, _)| *it == kind).cloned();
        let printed = ATTRIBUTES.iter().filter(|(kind, _)| *kind != DOMAIN);
        let printed = printed.map(|(kind, _)| sorted(of_type(*kind).collect()));
        let printed: Vec<Part> = printed.filter(|part| !part.is_empty()).collect();
        let domains: Vec<Part> = of_type(DOMAIN).map(|domain| vec![domain]).collect();
        exactly(&[printed.clone(), domains].concat()).or_else(|| exactly(&printed))
    })
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

fn type_name(attribute: &AttributeTypeAndValue) -> Option<&'static str> {
    let id = attribute.attr_type().to_id_string();
    ATTRIBUTES.iter().find(|(_, known)| *known == id).map(|(name, _)| *name)
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<Attribute> {
    let value = attribute.attr_value();
    let text = match value.tag() {
        Tag::TeletexString => value.data.iter().copied().map(char::from).collect(),
        Tag::BmpString => {
            let (pairs, []) = value.data.as_chunks() else { return None };
            let units = pairs.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()?
        }
        _ => attribute.as_str().ok()?.to_owned(),
    };
    Some((type_name(attribute)?, text))
}

/// A distinguished name as RFC 4514 writes it, with spaces allowed around the separators.
fn parse(text: &str) -> Option<Vec<Part>> {
    let (mut parts, mut part, mut rest) = (Vec::new(), Vec::new(), text);
    loop {
        let (kind, after) = rest.split_once('=')?;
        let (kind, _) = ATTRIBUTES.iter().find(|(it, _)| it.eq_ignore_ascii_case(kind.trim()))?;
        let (value, after) = parse_value(after.trim_start_matches(' '))?;
        part.push((*kind, value));
        if !after.starts_with('+') {
            parts.push(sorted(std::mem::take(&mut part)));
        }
        match after.get(1..) {
            Some(next) => rest = next,
            None => return Some(parts),
        }
    }
}

/// The value, and the text from its separator on.
fn parse_value(text: &str) -> Option<(String, &str)> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|digit| digit as u8);
    let (mut value, mut length, mut rest) = (Vec::new(), 0, text.as_bytes());
    loop {
        let (byte, width) = match *rest {
            [] | [b',' | b'+', ..] => break,
            [b'\\'] => return None,
            [b'\\', high, ref more @ ..] => match hex(high) {
                Some(high) => (high << 4 | hex(*more.first()?)?, 3),
                None => (high, 2),
            },
            [byte, ..] => (byte, 1),
        };
        value.push(byte);
        // Spaces at the end count only if escaped.
        if rest[0] != b' ' {
            length = value.len();
        }
        rest = &rest[width..];
    }
    value.truncate(length);
    Some((String::from_utf8(value).ok()?, &text[text.len() - rest.len()..]))
}
