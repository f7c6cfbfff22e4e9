//! Passes on what the storage reports, and takes note of the replicas that are gone.

use midge_storage::{AnnexKey, Failure, Observer, Removal, Stored, StreamKey, StreamSeq};

use super::Groups;

pub struct Listener<'a, O> {
    pub groups: &'a mut Groups,
    pub owners: O,
}

impl<O: Observer> Observer for Listener<'_, O> {
    #[inline]
    fn stored(&mut self, key: StreamKey, message: &Stored, previous: StreamSeq) {
        self.owners.stored(key, message, previous);
    }

    #[inline]
    fn removed(&mut self, key: StreamKey, removal: Removal) {
        self.owners.removed(key, removal);
    }

    #[inline]
    fn settled(&mut self, key: StreamKey, outcome: Result<u64, Failure>) {
        self.owners.settled(key, outcome);
    }

    fn annex_settled(&mut self, key: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>) {
        self.owners.annex_settled(key, annex, outcome);
    }

    fn readable(&mut self, key: StreamKey) {
        self.owners.readable(key);
    }

    fn described(&mut self, key: StreamKey) {
        self.owners.described(key);
    }

    fn annex_changed(&mut self, key: StreamKey, annex: AnnexKey) {
        self.owners.annex_changed(key, annex);
    }

    fn replaced(&mut self, key: StreamKey) {
        // A snapshot can turn out not to fit what it was put on.
        self.groups.stirred.push(key);
        self.owners.replaced(key);
    }

    fn discarded(&mut self, key: StreamKey) {
        self.groups.forget(key);
        self.owners.discarded(key);
    }
}
