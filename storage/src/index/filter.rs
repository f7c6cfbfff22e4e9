//! Which subjects a reader wants.

/// Any of some valid patterns. With none, every subject matches.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    patterns: Vec<Box<[u8]>>,
}

impl Filter {
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut patterns: Vec<Box<[u8]>> =
            patterns.into_iter().map(|pattern| pattern.as_ref().into()).collect();
        if patterns.iter().any(|pattern| **pattern == *b">") {
            patterns.clear();
        }
        Self { patterns }
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        self.is_everything()
            || self.patterns.iter().any(|pattern| {
                let mut tokens = subject.split(|byte| *byte == b'.');
                for wanted in pattern.split(|byte| *byte == b'.') {
                    match (wanted, tokens.next()) {
                        (b">", Some(_)) => return true,
                        (_, Some(token)) if wanted == b"*" || wanted == token => {}
                        _ => return false,
                    }
                }
                tokens.next().is_none()
            })
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.patterns.is_empty()
    }
}
