//! One entry of an allow or deny list, and the ways in which its patterns can meet another.

use crate::subject::{Pattern, tokens};

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub subject: Pattern<'a>,
    /// A pattern for queue names.
    pub queue: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// A subject, and perhaps a space and a queue name.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace().map(|word| Pattern::parse(word.as_bytes()));
        let subject = words.next()??;
        let queue = match words.next() {
            Some(queue) => Some(queue?.as_bytes()),
            None => None,
        };
        words.next().is_none().then_some(Self { subject, queue })
    }

    pub(super) fn everything() -> Self {
        Self::parse(">").expect("a valid entry")
    }
}

/// Whether `pattern` matches `name`, in which wildcards are ordinary tokens.
pub(super) fn matches(pattern: &[u8], name: &[u8]) -> bool {
    compare(pattern, name, |_| true)
}

/// Whether `wide` matches everything that `narrow` does.
pub(super) fn covers(wide: &[u8], narrow: &[u8]) -> bool {
    compare(wide, narrow, |token| !matches!(token, b"" | b">"))
}

fn compare(pattern: &[u8], other: &[u8], star_takes: impl Fn(&[u8]) -> bool) -> bool {
    let mut others = tokens(other);
    for wanted in tokens(pattern) {
        match (wanted, others.next()) {
            (b">", Some(_)) => return true,
            (b"*", Some(token)) if star_takes(token) => {}
            (_, Some(token)) if token == wanted => {}
            _ => return false,
        }
    }
    others.next().is_none()
}

/// Whether some subject matches both.
pub(super) fn overlaps(one: &[u8], other: &[u8]) -> bool {
    let (mut one, mut other) = (tokens(one), tokens(other));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(b">"), Some(_)) | (Some(_), Some(b">")) => return true,
            (Some(a), Some(b)) if a == b || a == b"*" || b == b"*" => {}
            _ => return false,
        }
    }
}
