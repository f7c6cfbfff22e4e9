//! How two patterns relate. Both must be valid.

use super::{ANY, REST, tokens};

/// Whether `wide` matches every subject that `narrow` does.
pub fn contains(wide: &[u8], narrow: &[u8]) -> bool {
    let mut narrow = tokens(narrow);
    for wanted in tokens(wide) {
        match (wanted, narrow.next()) {
            (REST, Some(_)) => return true,
            (_, None | Some(REST)) => return false,
            (_, Some(token)) if wanted == ANY || wanted == token => {}
            _ => return false,
        }
    }
    narrow.next().is_none()
}

/// The pattern of the subjects that both match, if there are any.
pub fn intersection(first: &[u8], second: &[u8]) -> Option<Vec<u8>> {
    let (mut first, mut second) = (tokens(first), tokens(second));
    let mut common = smallvec::SmallVec::<[&[u8]; 16]>::new();
    loop {
        match (first.next(), second.next()) {
            (None, None) => return Some(common.join(&b'.')),
            (Some(REST), Some(token)) => common.extend([token].into_iter().chain(&mut second)),
            (Some(token), Some(REST)) => common.extend([token].into_iter().chain(&mut first)),
            (Some(ANY), Some(token)) | (Some(token), Some(ANY)) => common.push(token),
            (Some(token), Some(other)) if token == other => common.push(token),
            _ => return None,
        }
    }
}

/// A pattern that is held against many others. It is split once, so each costs only its own length.
pub struct Probe(Vec<Box<[u8]>>);

impl Probe {
    pub fn new(pattern: &[u8]) -> Self {
        Self(tokens(pattern).map(Box::from).collect())
    }

    /// Whether they have an [`intersection`].
    pub fn meets(&self, other: &[u8]) -> bool {
        let (mut own, mut other) = (self.0.iter().map(|token| &**token), tokens(other));
        loop {
            match (own.next(), other.next()) {
                (None, None) | (Some(REST), Some(_)) | (Some(_), Some(REST)) => return true,
                (Some(one), Some(another)) if one == ANY || another == ANY || one == another => {}
                _ => return false,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_contain_and_meet_each_other() {
        for (first, second, is_contained, common) in [
            ("a.b", "a.b", true, Some("a.b")),
            ("a.*", "a.b", true, Some("a.b")),
            ("a.b", "a.*", false, Some("a.b")),
            ("a.*", "a.>", false, Some("a.*")),
            ("a.>", "a.*.c", true, Some("a.*.c")),
            ("a.>", "*.>", false, Some("a.>")),
            ("*.b", "a.*", false, Some("a.b")),
            ("a.>", "a", false, None),
            ("a", "a.b", false, None),
            ("a.*", "b.*", false, None),
        ] {
            let (wide, narrow) = (first.as_bytes(), second.as_bytes());
            assert_eq!(contains(wide, narrow), is_contained, "{first} {second}");
            assert_eq!(intersection(wide, narrow).as_deref(), common.map(str::as_bytes));
            assert_eq!(intersection(narrow, wide).as_deref(), common.map(str::as_bytes));
            assert_eq!(Probe::new(wide).meets(narrow), common.is_some());
            assert_eq!(Probe::new(narrow).meets(wide), common.is_some());
        }
    }
}
