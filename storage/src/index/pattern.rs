//! A pattern with wildcards, and what it says of a subject and of those after it in byte order.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::name::{count_dots, strip};

/// Each literal stretch, dots and all, and the wildcard after it.
#[derive(Clone, Debug)]
pub struct Pattern {
    steps: Vec<(Box<[u8]>, Then)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Then {
    /// A `*`, and the dot after it.
    Token,
    /// A `*` at the end.
    LastToken,
    /// A `>`.
    Rest,
    End,
}

pub enum Verdict<'a> {
    Match,
    /// The very next subject might match.
    Miss,
    /// None matches before the subject's first `stem` bytes followed by `then`.
    SkipTo {
        stem: usize,
        then: &'a [u8],
    },
    /// No later subject matches.
    Past,
}

impl Pattern {
    /// `None` if it has no wildcard.
    pub fn new(pattern: &[u8]) -> Option<Self> {
        let (mut steps, mut literal) = (Vec::new(), Vec::new());
        for token in pattern.split_inclusive(|byte| *byte == b'.') {
            let then = match token {
                b"*." => Then::Token,
                b"*" => Then::LastToken,
                b">" => Then::Rest,
                _ => {
                    literal.extend_from_slice(token);
                    continue;
                }
            };
            steps.push((std::mem::take(&mut literal).into(), then));
        }
        if steps.last()?.1 == Then::Token {
            steps.push((literal.into(), Then::End));
        }
        Some(Self { steps })
    }

    /// If only wildcards follow its first: what comes before them, and how many dots a subject that
    /// starts so must have in all to match.
    pub fn outline(&self) -> Option<(&[u8], RangeInclusive<usize>)> {
        let ((prefix, _), later) = self.steps.split_first()?;
        if later.iter().any(|(literal, _)| !literal.is_empty()) {
            return None;
        }
        let dots = count_dots(prefix) + later.len();
        match self.steps.last()?.1 {
            Then::LastToken => Some((prefix, dots..=dots)),
            Then::Rest => Some((prefix, dots..=usize::MAX)),
            Then::Token | Then::End => None,
        }
    }

    #[inline]
    pub fn judge(&self, subject: &[u8]) -> Verdict<'_> {
        let mut stem = 0;
        for (literal, then) in &self.steps {
            let rest = match strip(&subject[stem..], literal) {
                Ok(rest) => rest,
                Err(Ordering::Less) => return Verdict::SkipTo { stem, then: literal },
                Err(_) => return Verdict::past(stem),
            };
            let token_end = || {
                Some(subject.len() - rest.len() + rest.iter().position(|byte| *byte == b'.')? + 1)
            };
            match then {
                Then::Rest => break,
                Then::End if rest.is_empty() => break,
                Then::End => return Verdict::past(stem),
                Then::LastToken => return token_end().map_or(Verdict::Match, Verdict::past),
                Then::Token => match token_end() {
                    Some(end) => stem = end,
                    None => return Verdict::Miss,
                },
            }
        }
        Verdict::Match
    }
}

impl Verdict<'_> {
    /// Skips all that start as the subject does, up to the dot that ends `stem`.
    #[inline]
    fn past(stem: usize) -> Self {
        const AFTER_DOT: &[u8] = &[b'.' + 1];
        stem.checked_sub(1).map_or(Self::Past, |stem| Self::SkipTo { stem, then: AFTER_DOT })
    }
}
