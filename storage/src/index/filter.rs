//! Which subjects a reader wants.

use std::cell::RefCell;

use super::name::compare;
use super::pattern::{Pattern, Verdict};
use super::search::Lookahead;

/// Any of some valid patterns. With none, every subject matches.
///
/// It remembers what [`Index::seek`](super::Index::seek) found ahead, so a reader keeps its own.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Sorted, and each once.
    pub(super) literals: Vec<Box<[u8]>>,
    pub(super) patterns: Vec<Pattern>,
    pub(super) lookahead: RefCell<Lookahead>,
}

impl Filter {
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut filter = Self::default();
        for text in patterns {
            match Pattern::new(text.as_ref()) {
                _ if text.as_ref() == b">" => return Self::default(),
                Some(pattern) => filter.patterns.push(pattern),
                None => filter.literals.push(text.as_ref().into()),
            }
        }
        filter.literals.sort_unstable();
        filter.literals.dedup();
        filter
    }

    #[inline]
    pub fn matches(&self, subject: &[u8]) -> bool {
        self.is_everything()
            || self.patterns.iter().any(|pattern| matches!(pattern.judge(subject), Verdict::Match))
            || self.literals.binary_search_by(|literal| compare(literal, subject)).is_ok()
    }

    #[inline]
    pub(crate) fn is_everything(&self) -> bool {
        self.literals.is_empty() && self.patterns.is_empty()
    }

    /// What each pattern says of `subject`, and then what the literals do.
    #[inline]
    pub(super) fn verdicts(&self, subject: &[u8]) -> impl Iterator<Item = Verdict<'_>> {
        let literals = std::iter::once_with(move || {
            match self.literals.binary_search_by(|literal| compare(literal, subject)) {
                Ok(_) => Verdict::Match,
                Err(next) => self
                    .literals
                    .get(next)
                    .map_or(Verdict::Past, |then| Verdict::SkipTo { stem: 0, then }),
            }
        });
        self.patterns.iter().map(move |pattern| pattern.judge(subject)).chain(literals)
    }
}
