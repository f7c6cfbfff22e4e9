//! Subjects, the patterns that select them, and an index from one to the other.

mod index;
pub mod overlap;
mod selector;
mod transform;
mod trie;

pub use index::{EntryId, Matches, SubjectIndex};
pub use selector::{Search, Selector};
pub use transform::{Transform, TransformError, check_pattern};

/// Matches any one token.
const ANY: &[u8] = b"*";
/// Matches all remaining tokens, of which there must be one.
const REST: &[u8] = b">";

#[inline]
pub fn tokens(subject: &[u8]) -> impl Iterator<Item = &[u8]> {
    subject.split(|&byte| byte == b'.')
}

/// Whether `subject` names one subject: no wildcard and no empty token.
pub fn is_literal(subject: &[u8]) -> bool {
    tokens(subject).all(|token| !matches!(token, [] | ANY | REST))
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

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
