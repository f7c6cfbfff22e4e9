//! An allow or deny list, indexed so that its length does not slow a look-up.

use super::Entry;
use crate::subject::SubjectIndex;

#[derive(Default)]
pub(super) struct List(SubjectIndex<Queues>);

/// The queue of each entry that has this subject.
type Queues = Vec<Option<Box<[u8]>>>;

impl List {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `subject` has no empty token here or in [`Self::any`]. Its wildcards are ordinary tokens.
    #[inline]
    pub fn matches(&self, subject: &[u8]) -> bool {
        self.0.any_matching(subject, |_| true)
    }

    /// Whether `accept` takes one of the entries that match `subject`.
    pub fn any(&self, subject: &[u8], accept: impl Fn(Entry) -> bool) -> bool {
        self.0.any_matching(subject, |id| {
            let subject = self.0.pattern(id);
            self.0[id].iter().any(|queue| accept(Entry { subject, queue: queue.as_deref() }))
        })
    }
}

impl<'a> FromIterator<Entry<'a>> for List {
    fn from_iter<I: IntoIterator<Item = Entry<'a>>>(entries: I) -> Self {
        let mut index = SubjectIndex::<Queues>::default();
        for entry in entries {
            let id = index.entry(entry.subject);
            index[id].push(entry.queue.map(Box::from));
        }
        Self(index)
    }
}
