//! One entry of an allow or deny list.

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

/// Whether `pattern` matches a queue's `name`, in which any token is an ordinary one.
pub(super) fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let mut name = tokens(name);
    for wanted in tokens(pattern) {
        match (wanted, name.next()) {
            (b">", Some(_)) => return true,
            (_, Some(token)) if wanted == b"*" || wanted == token => {}
            _ => return false,
        }
    }
    name.next().is_none()
}
