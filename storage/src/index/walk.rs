//! Goes through the subjects in order, and leaps over those that a filter rules out.

use std::hint::black_box;

use smallvec::SmallVec;

use super::filter::Filter;
use super::pattern::Verdict;
use super::subjects::{Subject, Subjects};
use super::tree::Run;

const FETCH_EVERY: usize = 16;

type Target = SmallVec<[u8; 128]>;

/// Yields each subject that it looks at and whether it matches, so that its work can be bounded.
pub struct Walk<'a> {
    subjects: &'a Subjects,
    filter: &'a Filter,
    /// Empty only at the end.
    run: Run<'a>,
    /// Steps since the last leap.
    in_a_row: usize,
}

impl<'a> Walk<'a> {
    pub fn new(subjects: &'a Subjects, filter: &'a Filter, after: Option<&[u8]>) -> Self {
        let run = after.map_or_else(|| subjects.seek(&[]), |after| seek_after(subjects, after));
        Self { subjects, filter, run, in_a_row: 0 }
    }

    fn leap(&mut self, name: &[u8]) {
        let mut nearest: Option<Target> = None;
        for verdict in self.filter.verdicts(name) {
            match verdict {
                Verdict::Match | Verdict::Miss => return self.step(name),
                Verdict::SkipTo { stem, then } => {
                    let target = join(&name[..stem], then);
                    if nearest.as_ref().is_none_or(|nearest| target < *nearest) {
                        nearest = Some(target);
                    }
                }
                Verdict::Past => {}
            }
        }
        let Some(target) = nearest else { return self.run = &[] };
        self.step(name);
        if self.run.first().is_some_and(|(_, next)| *self.subjects.get(*next).name < *target) {
            self.run = self.subjects.seek(&target);
            self.in_a_row = 0;
        }
    }

    #[inline]
    fn step(&mut self, name: &[u8]) {
        self.run = match &self.run[1..] {
            [] => seek_after(self.subjects, name),
            rest => rest,
        };
        self.in_a_row += 1;
        if self.in_a_row.is_multiple_of(FETCH_EVERY) {
            // Subjects lie in the order in which they came. Touching several at once lets their
            // misses of the cache overlap.
            let coming =
                self.run.iter().take(2 * FETCH_EVERY).map(|(_, id)| self.subjects.get(*id));
            black_box(
                coming.map(|subject| subject.name.len() as u64 + subject.seqs.count()).sum::<u64>(),
            );
        }
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = (&'a Subject, bool);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let subject = self.subjects.get(self.run.first()?.1);
        let is_match = self.filter.matches(&subject.name);
        if is_match {
            self.step(&subject.name)
        } else {
            self.leap(&subject.name)
        }
        Some((subject, is_match))
    }
}

fn seek_after<'a>(subjects: &'a Subjects, name: &[u8]) -> Run<'a> {
    subjects.seek(&join(name, &[0]))
}

fn join(start: &[u8], end: &[u8]) -> Target {
    let mut joined = Target::from_slice(start);
    joined.extend_from_slice(end);
    joined
}
