//! A consumer that has stopped, until its deletion is safe.
//!
//! The messages that only it kept are removed first, so none outlives a confirmed deletion.

use midge_shards::Instant;

use super::Standalone;
use crate::jetstream::api::Call;
use crate::jetstream::config::Retention;
use crate::jetstream::consumer::calls::SUCCESS;
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::events::{Event, announce};
use crate::jetstream::consumer::journal::Journal;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::member::{ConsumerInfo, Remains};
use crate::jetstream::consumer::order;
use crate::jetstream::consumer::retention::{Reach, Sweep};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::send::Sender;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

pub struct Leaving {
    pub journal: Journal,
    pub is_sweeping: bool,
    /// The name to announce, if its creation was announced.
    name: Option<String>,
    /// Calls that it had yet to answer, with their answer.
    earlier: Vec<(Call, Box<ConsumerInfo>)>,
    deletion: Option<Call>,
}

impl Leaving {
    /// One that nobody waits for.
    pub fn new(mut journal: Journal) -> Self {
        journal.record_deletion();
        Self { journal, is_sweeping: false, name: None, earlier: Vec::new(), deletion: None }
    }

    /// When its deletion may be proposed.
    pub fn due(&self) -> Instant {
        if self.is_sweeping { Instant::NEVER } else { self.journal.due() }
    }

    /// One of its writes has ended. Returns whether it is gone.
    pub fn settle(&mut self, has_failed: bool, stream: &Facts, world: &mut World) -> bool {
        self.journal.settle(has_failed, Sender(stream.account), world);
        if has_failed {
            self.calls().for_each(|call| ConsumerError::NotStored.refuse(call, world));
        } else if self.journal.is_deleted() {
            self.finish(stream, world);
        }
        self.journal.is_deleted()
    }

    /// It is gone, by itself or with its stream.
    pub fn finish(&mut self, stream: &Facts, world: &mut World) {
        for (call, info) in self.earlier.drain(..) {
            order::answer(call, &info, world);
        }
        if let Some(name) = self.name.take() {
            announce(Event::Deleted, &name, stream, world);
        }
        if let Some(call) = self.deletion.take() {
            call.answer(world, Ok(SUCCESS));
        }
    }

    /// Takes all that wait for it.
    pub fn calls(&mut self) -> impl Iterator<Item = Call> + use<> {
        let earlier = std::mem::take(&mut self.earlier).into_iter().map(|(call, _)| call);
        earlier.chain(self.deletion.take())
    }
}

impl Standalone {
    /// `call` is the one that asks for it, if any does.
    pub(super) fn delete(
        &mut self,
        key: Key,
        call: Option<Call>,
        stream: &Facts,
        cx: &mut Context,
    ) {
        let mut consumer = self.crew.remove(key);
        let annex = consumer.journal.annex();
        let is_sweeping = stream.charter.config.retention == Retention::Interest;
        if is_sweeping {
            let mut sweep = Sweep { awaited_by: vec![annex], ..Sweep::whole(Reach::All) };
            if self.crew.roster.len() > 0 {
                (sweep.filter, sweep.from) = (consumer.filter().clone(), consumer.first_needed());
            }
            self.retainer.sweep(sweep);
        }
        let last = consumer.has_calls().then(|| Box::new(consumer.info(stream, cx)));
        let name = consumer.config().name.clone();
        let Remains { journal, calls, is_established } = consumer.stop(true, &mut cx.world);
        let answer = |(call, info): (Call, Option<_>)| Some((call, info.or_else(|| last.clone())?));
        let leaving = Leaving {
            is_sweeping,
            name: is_established.then_some(name),
            earlier: calls.into_iter().filter_map(answer).collect(),
            deletion: call,
            ..Leaving::new(journal)
        };
        self.leaving.insert(annex, leaving);
    }
}
