//! Carries out a `CONSUMER.CREATE`.

use super::Standalone;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::config::{ConsumerConfig, Retention};
use crate::jetstream::consumer::create::Decision;
use crate::jetstream::consumer::journal::Journal;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::member::Consumer;
use crate::jetstream::consumer::retention::{Reach, Sweep};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

impl Standalone {
    /// Returns the consumer that is now as `call` asks, though that may not be safe yet.
    pub(super) fn create(
        &mut self,
        call: &Call,
        stream: &Facts,
        cx: &mut Context,
    ) -> Result<Key, ApiError> {
        Ok(match self.crew.roster.decide(call, stream, cx)? {
            Decision::Keep(key) => key,
            Decision::Update(key, config) => {
                self.update(key, *config, stream, &mut cx.world);
                key
            }
            Decision::Create(state) => {
                // One in memory is written too if it removes messages, so that what it confirms
                // follows those removals to the disk. The next start deletes it.
                let is_written = !state.config().is_in_memory()
                    || stream.charter.config.retention != Retention::Limits;
                let journal = Journal::new(cx.storage.create_annex(stream.key, is_written));
                self.crew.roster.insert(|key| Consumer::start(key, *state, journal, stream, cx))
            }
        })
    }

    fn update(&mut self, key: Key, config: ConsumerConfig, stream: &Facts, world: &mut World) {
        let consumer = &mut self.crew.roster[key];
        let old_filters = consumer.config().filters().to_vec();
        let (filter, from) = (consumer.filter().clone(), consumer.first_needed());
        consumer.update(config, stream, world);
        if consumer.config().filters() != old_filters {
            self.crew.roster.refile(key, &old_filters);
            if stream.charter.config.retention == Retention::Interest {
                self.retainer.sweep(Sweep { filter, from, ..Sweep::whole(Reach::All) });
            }
        }
    }
}
