//! Subjects as claims spell them.

use super::token::{JwtError, ensure};
use crate::subject::overlap;

/// No token is empty, and nothing could break a protocol line.
pub fn is_well_formed(subject: &str) -> bool {
    !subject.split('.').any(str::is_empty)
        && !subject.contains(|c: char| c == ' ' || c.is_control())
}

pub fn check(subject: &str) -> Result<(), JwtError> {
    ensure(is_well_formed(subject), "a subject has a space or an empty token")
}

pub fn has_wildcards(subject: &str) -> bool {
    subject.split('.').any(|token| matches!(token, "*" | ">"))
}

/// Whether `wide` matches all that `narrow` does.
pub fn covers(wide: &str, narrow: &str) -> bool {
    overlap::contains(wide.as_bytes(), narrow.as_bytes())
}

/// The position of a pattern that covers another, or that another covers.
pub fn first_nested(patterns: &[&str]) -> Option<usize> {
    (0..patterns.len()).find(|&at| {
        let this = patterns[at];
        patterns[..at].iter().any(|earlier| covers(earlier, this) || covers(this, earlier))
    })
}
