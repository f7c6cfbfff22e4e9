//! Goes through the subjects in order, and leaps over those that a filter rules out.

use smallvec::SmallVec;

use super::filter::Filter;
use super::pattern::Verdict;
use super::subjects::{Subject, Subjects};
use super::tree::Run;

type Target = SmallVec<[u8; 128]>;

/// Yields each subject that it looks at and whether it matches, so that its work can be bounded.
pub struct Walk<'a> {
    subjects: &'a Subjects,
    filter: &'a Filter,
    /// Empty only at the end.
    run: Run<'a>,
}

impl<'a> Walk<'a> {
    pub fn new(subjects: &'a Subjects, filter: &'a Filter, after: Option<&[u8]>) -> Self {
        let run = after.map_or_else(|| subjects.seek(&[]), |after| seek_after(subjects, after));
        Self { subjects, filter, run }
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
        self.run = match (nearest, self.run.get(1)) {
            (None, _) => &[],
            (Some(target), Some((_, next))) if *self.subjects.get(*next).name >= *target => {
                &self.run[1..]
            }
            (Some(target), _) => self.subjects.seek(&target),
        };
    }

    #[inline]
    fn step(&mut self, name: &[u8]) {
        self.run = match &self.run[1..] {
            [] => seek_after(self.subjects, name),
            rest => rest,
        };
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
