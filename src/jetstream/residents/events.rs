//! Passes what storage and the groups report to the stream that it concerns.

use midge_storage::{AnnexKey, Failure, Observer, Removal, Stored, StreamKey, StreamSeq};

use super::{Resident, Residents};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{Kind, News};

/// What befalls the hidden stream that holds a consumer's log. It has one annex, and nothing else.
pub enum GuestEvent {
    AnnexSettled(Result<(), Failure>),
    AnnexChanged,
    Replaced,
    News(News),
}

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
            None => resident.settled_unserved(outcome),
        }
    }

    fn annex_settled(&mut self, key: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>) {
        let Some(resident) = self.residents.touch(key) else {
            return self.keep(key, GuestEvent::AnnexSettled(outcome));
        };
        if let Some(stream) = resident.running() {
            stream.annex_settled(annex, outcome, self.world);
        } else if let Some(restore) = &mut resident.restore {
            restore.loader.annex_settled(outcome);
        }
    }

    fn readable(&mut self, key: StreamKey) {
        if let Some(stream) = self.residents.touch(key).and_then(Resident::running) {
            stream.readable();
        }
    }

    fn annex_changed(&mut self, key: StreamKey, annex: AnnexKey) {
        match self.residents.touch(key).map(Resident::running) {
            Some(Some(stream)) => stream.consumers.annex_changed(annex),
            Some(None) => {}
            None => self.keep(key, GuestEvent::AnnexChanged),
        }
    }

    fn described(&mut self, key: StreamKey) {
        if let Some(replica) = self.residents.touch(key).and_then(|it| it.replica.as_mut()) {
            replica.is_redescribed = true;
        }
    }

    fn replaced(&mut self, key: StreamKey) {
        match self.residents.touch(key) {
            Some(resident) => resident.replica.iter_mut().for_each(|it| it.is_replaced = true),
            None => self.keep(key, GuestEvent::Replaced),
        }
    }

    /// The key may be taken again before the resident could run, so that goes at once.
    fn discarded(&mut self, key: StreamKey) {
        self.residents.guest_events.retain(|(guest, _)| *guest != key);
        if let Some(resident) = self.residents.get(key) {
            resident.discarded(self.world);
            self.residents.remove(key, self.world);
        }
    }
}

impl Events<'_, '_> {
    fn keep(&mut self, key: StreamKey, event: GuestEvent) {
        self.residents.guest_events.push_back((key, event));
    }
}

impl Residents {
    /// Of a stream's group, or a consumer's.
    pub fn hear(&mut self, key: StreamKey, news: News, cx: &mut Context) {
        self.tell_hosts(cx);
        match self.touch(key) {
            Some(resident) => resident.hear(news, cx),
            None => self.tell_host(key, GuestEvent::News(news), cx),
        }
    }

    #[inline]
    pub(super) fn tell_hosts(&mut self, cx: &mut Context) {
        while let Some((key, event)) = self.guest_events.pop_front() {
            self.tell_host(key, event, cx);
        }
    }

    /// A stream that is not running finds its consumers as they are when it starts.
    fn tell_host(&mut self, guest: StreamKey, event: GuestEvent, cx: &mut Context) {
        if let Some(Kind::Consumer { stream }) = cx.groups.label(guest).map(|label| label.kind)
            && let Some(resident) = cx.groups.key(stream).and_then(|key| self.touch(key))
            && let Some(stream) = resident.running().filter(|stream| !stream.has_ended())
        {
            stream.consumers.hear(guest, event, &stream.facts, cx);
        }
    }
}
