//! Passes what storage reports to the stream that it concerns.

use midge_storage::{AnnexKey, Failure, Observer, Removal, Stored, StreamKey, StreamSeq};

use super::{Resident, Residents};
use crate::jetstream::context::World;

pub struct Events<'a, 'world> {
    pub residents: &'a mut Residents,
    pub world: &'a mut World<'world>,
}

impl Observer for Events<'_, '_> {
    #[inline]
    fn stored(&mut self, key: StreamKey, message: &Stored, previous: StreamSeq) {
        if let Some(stream) = self.residents.touch(key).and_then(Resident::running) {
            stream.stored(message, previous, self.world);
        }
    }

    #[inline]
    fn removed(&mut self, key: StreamKey, removal: Removal) {
        if let Some(stream) = self.residents.touch(key).and_then(Resident::running) {
            stream.removed(removal);
        }
    }

    #[inline]
    fn settled(&mut self, key: StreamKey, outcome: Result<u64, Failure>) {
        let Some(resident) = self.residents.touch(key) else { return };
        match resident.running() {
            Some(stream) => stream.settled(outcome, self.world),
            None => resident.discarded(outcome.map(drop)),
        }
    }

    fn annex_settled(&mut self, key: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>) {
        if let Some(stream) = self.residents.touch(key).and_then(Resident::running) {
            stream.annex_settled(annex, outcome, self.world);
        }
    }

    fn readable(&mut self, key: StreamKey) {
        if let Some(stream) = self.residents.touch(key).and_then(Resident::running) {
            stream.readable();
        }
    }
}
