//! Subjects as claims spell them.

use super::token::{JwtError, ensure};
use crate::subject::{PatternTree, overlap};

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
    let mut earlier = PatternTree::default();
    patterns.iter().position(|&this| {
        let is_nested = |other| covers(other, this) || covers(this, other);
        let found = earlier.meeting(this.as_bytes()).any(is_nested);
        earlier.add(this.as_bytes(), this);
        found
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_that_nests_is_found_among_as_many_as_a_jwt_holds() {
        let many = Vec::from_iter((0..25_000).map(|number| format!("*.{number}")));
        for (last, place) in [("a.b", None), ("a.7", Some(25_000)), ("*.>", Some(25_000))] {
            let patterns = Vec::from_iter(many.iter().map(String::as_str).chain([last]));
            assert_eq!(first_nested(&patterns), place, "{last}");
        }
        assert_eq!(first_nested(&["a.*", "*.b"]), None, "they only overlap");
    }
}
