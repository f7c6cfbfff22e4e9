//! Subjects, the patterns that select them, and an index from one to the other.

mod index;
mod mapped;
pub mod overlap;
mod selector;
mod transform;
mod tree;
mod trie;

pub use index::{EntryId, Matches, SubjectIndex};
pub use mapped::{MAPPING_LEN, MAPPING_MARK, bare, is_mapped};
pub use selector::{Search, Selector};
pub use transform::{Transform, TransformError, check_pattern, fnv1a};
pub use tree::PatternTree;

/// Matches any one token.
const ANY: &[u8] = b"*";
/// Matches all remaining tokens, of which there must be one.
const REST: &[u8] = b">";

#[inline]
pub fn tokens(subject: &[u8]) -> impl Iterator<Item = &[u8]> {
    subject.split(|&byte| byte == b'.')
}

/// Compares two subjects. Most are so short that calling `memcmp` costs more than the comparison.
#[inline(always)]
pub fn same(first: &[u8], second: &[u8]) -> bool {
    #[inline(always)]
    fn both_ends<const N: usize>(first: &[u8], second: &[u8]) -> bool {
        first.first_chunk::<N>() == second.first_chunk()
            && first.last_chunk::<N>() == second.last_chunk()
    }
    first.len() == second.len()
        && match first.len() {
            2..4 => both_ends::<2>(first, second),
            4..8 => both_ends::<4>(first, second),
            8..16 => both_ends::<8>(first, second),
            16..=32 => both_ends::<16>(first, second),
            _ => first == second,
        }
}

/// Whether `subject` names one subject: no wildcard and no empty token.
pub fn is_literal(subject: &[u8]) -> bool {
    tokens(subject).all(|token| !matches!(token, [] | ANY | REST))
}

/// Whether it would be one word of a control line.
#[inline]
pub fn is_word(subject: &[u8]) -> bool {
    // Without an early exit, so that it is vectorised.
    !subject.iter().fold(false, |is_cut, byte| is_cut | matches!(byte, b' ' | b'\t' | b'\n'))
}

/// Whether a stream or a consumer may be called this, its length aside.
pub fn is_valid_name(name: &str) -> bool {
    let is_barred = |c: char| c.is_ascii_control() || " .*>\\/".contains(c);
    !name.is_empty() && !name.contains(is_barred)
}

/// Whether a gateway would take it for an answer that a server has addressed. No user may name one.
pub fn is_gateways_own(subject: &[u8]) -> bool {
    is_mapped(subject) || subject.starts_with(b"$GR.")
}

/// Whether nats-server would take it for its peers' replication, which can ride any account. No user
/// may publish to one, nor have the server do so.
#[inline]
pub fn is_rafts_own(subject: &[u8]) -> bool {
    subject.starts_with(b"$NRG.")
}

/// A subject that can be subscribed to: no empty token, and `>` only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern<'a>(&'a [u8]);

impl<'a> Pattern<'a> {
    pub fn parse(subject: &'a [u8]) -> Option<Self> {
        let mut ended = false;
        let valid =
            |token: &[u8]| !std::mem::replace(&mut ended, token == REST) && !token.is_empty();
        tokens(subject).all(valid).then_some(Self(subject))
    }

    /// What precedes its first wildcard.
    pub fn literal_prefix(self) -> &'a [u8] {
        let literal = tokens(self.0).take_while(|token| !matches!(*token, ANY | REST));
        &self.0[..literal.map(|token| token.len() + 1).sum::<usize>().min(self.0.len())]
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_byte_tells_subjects_apart() {
        for length in 0..40 {
            let subject = vec![b'a'; length];
            assert!(same(&subject, &subject) && !same(&subject, &vec![b'a'; length + 1]));
            for place in 0..length {
                let mut other = subject.clone();
                other[place] = b'b';
                assert!(!same(&subject, &other), "byte {place} of {length}");
            }
        }
    }

    #[test]
    fn patterns_and_literals() {
        for (subject, pattern, literal) in [
            ("a.b", true, true),
            ("a*.>b", true, true),
            ("a.*.>", true, false),
            (">.a", false, false),
            ("a..b", false, false),
            ("a.", false, false),
            ("", false, false),
        ] {
            let bytes = subject.as_bytes();
            assert_eq!((Pattern::parse(bytes).is_some(), is_literal(bytes)), (pattern, literal));
        }
    }
}
