//! `CONSUMER.CREATE` in all its forms, which also updates.

use midge_storage::StreamSeq;
use serde::Deserialize;

use super::Consumers;
use super::cursor;
use super::error::ConsumerError::{self, *};
use super::journal::Journal;
use super::key::Key;
use super::member::Consumer;
use super::retention::{Reach, Sweep};
use super::send::Sender;
use super::state::{State, Terms};
use crate::jetstream::api::{ApiError, decode};
use crate::jetstream::config::{AckPolicy, ConsumerConfig, DeliverPolicy, Retention, StreamConfig};
use crate::jetstream::context::{Context, World};
use crate::jetstream::limits::Tier;
use crate::jetstream::stream::Facts;
use crate::subject::is_literal;
use crate::subject::overlap::intersection;

const GENERATED_NAME_LEN: usize = 8;
/// For one check of a work queue's filters, since the shard does nothing else meanwhile.
const COMPARED_BYTES_MAX: usize = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    stream_name: String,
    config: ConsumerConfig,
    action: Action,
    pedantic: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    #[serde(rename = "")]
    CreateOrUpdate,
    Create,
    Update,
}

/// What the request's subject says.
pub struct Address<'a> {
    pub name: Option<&'a str>,
    pub filter: Option<&'a str>,
    pub is_old_durable: bool,
}

impl Request {
    /// Holds it to what its subject says.
    pub fn read(
        body: &[u8],
        stream: &str,
        address: Address,
        world: &World,
    ) -> Result<Self, ApiError> {
        let mut request: Self = decode(body, world.limits.is_strict)?;
        if request.stream_name != stream {
            return Err(ApiError::NAME_MISMATCH);
        }
        address.impose(&mut request.config)?;
        Ok(request)
    }
}

impl Address<'_> {
    /// Holds the configuration to it, and puts in the name.
    fn impose(&self, config: &mut ConsumerConfig) -> Result<(), ConsumerError> {
        let durable = config.durable_name.as_str();
        match self.name {
            name if name.unwrap_or(&config.name).contains(['/', '\\']) => Err(NameHasSeparator),
            None if self.is_old_durable => Err(DurableNotInSubject),
            None if !durable.is_empty() => Err(EphemeralWithDurable),
            Some(_) if self.is_old_durable && durable.is_empty() => Err(DurableNotSet),
            Some(name) if !durable.is_empty() && name != durable => Err(DurableNotAsInSubject),
            _ => Ok(()),
        }?;
        if let Some(name) = self.name {
            config.name = name.into();
        }
        match self.filter {
            Some(_) if !config.filter_subjects.is_empty() => Err(FiltersBesideSubject),
            Some(filter) if filter != config.filter_subject => Err(FilterNotAsInSubject),
            _ => Ok(()),
        }
    }
}

impl Consumers {
    /// Returns the consumer that is now as `body` asks, though that may not be safe yet.
    pub(super) fn create(
        &mut self,
        address: Address,
        body: &[u8],
        stream: &Facts,
        cx: &mut Context,
    ) -> Result<Key, ApiError> {
        let (world, stream_config) = (&mut cx.world, &stream.charter.config);
        let Request { config, action, pedantic, .. } =
            Request::read(body, &stream_config.name, address, world)?;
        let tier = tier_of(stream, world).ok_or(NoTier)?;
        let mut config = config.settle(pedantic, stream_config, world.limits, &tier)?;

        if let Some(key) = self.roster.named(&config.name) {
            if config != *self.roster[key].config() {
                if action == Action::Create {
                    return Err(Exists.into());
                }
                self.update(key, config, stream, world)?;
            }
            return Ok(key);
        }
        if action == Action::Update {
            return Err(NothingToUpdate.into());
        }
        self.check_admission(&config, stream_config, &tier)?;
        let is_anonymous = config.name.is_empty();
        while config.name.is_empty() || self.roster.named(&config.name).is_some() {
            config.name = (0..GENERATED_NAME_LEN).map(|_| world.random.alphanumeric()).collect();
        }

        let (start, mut latest_up_to) = cursor::start(&config, cx.storage.index(stream.key));
        if stream_config.max_msgs_per_subject == 1 {
            // Every message is the last on its subject.
            latest_up_to = StreamSeq::ZERO;
        }
        // One in memory is written too if it removes messages, so that what it confirms follows
        // those removals to the disk. The next start deletes it.
        let is_written = !config.mem_storage || stream_config.retention != Retention::Limits;
        let journal = Journal::new(cx.storage.create_annex(stream.key, is_written));
        let filtered_from = StreamSeq::ZERO;
        let terms =
            Terms { config, is_anonymous, created: world.time, latest_up_to, filtered_from };
        let state = State::new(terms, start);
        Ok(self.roster.insert(|key| Consumer::start(key, state, journal, stream, cx)))
    }

    fn update(
        &mut self,
        key: Key,
        config: ConsumerConfig,
        stream: &Facts,
        world: &mut World,
    ) -> Result<(), ApiError> {
        let retention = stream.charter.config.retention;
        if retention == Retention::WorkQueue {
            self.check_partition(&config)?;
        }
        let consumer = &mut self.roster[key];
        config.check_update(consumer.config())?;
        let outlet = &consumer.config().deliver_subject;
        if config.deliver_subject != *outlet
            && Sender(stream.account).is_heard(outlet.as_bytes(), world)
        {
            return Err(StillBound.into());
        }
        let old_filters = consumer.config().filters().to_vec();
        let (filter, from) = (consumer.filter().clone(), consumer.first_needed());
        consumer.update(config, stream, world);
        if consumer.config().filters() != old_filters {
            self.roster.refile(key, &old_filters);
            if retention == Retention::Interest {
                self.retainer.sweep(Sweep { filter, from, ..Sweep::whole(Reach::All) });
            }
        }
        Ok(())
    }

    fn check_admission(
        &mut self,
        config: &ConsumerConfig,
        stream: &StreamConfig,
        tier: &Tier,
    ) -> Result<(), ConsumerError> {
        let mut limits = stream.max_consumers.try_into().into_iter().chain(tier.max_consumers);
        if limits.any(|limit: u64| (1..=self.roster.len() as u64).contains(&limit)) {
            Err(TooMany)
        } else if stream.retention != Retention::WorkQueue {
            Ok(())
        } else if config.ack_policy != AckPolicy::Explicit {
            Err(QueueNeedsExplicitAcks)
        } else if config.deliver_policy != DeliverPolicy::All {
            Err(QueueNeedsDeliverAll)
        } else if config.filters().is_empty() && self.roster.len() > 0 {
            Err(QueueNeedsFilter)
        } else {
            self.check_partition(config)
        }
    }

    /// In a work queue no two consumers' filters take the same subject. As in nats-server, an
    /// update may still drop all of a consumer's filters.
    fn check_partition(&mut self, config: &ConsumerConfig) -> Result<(), ConsumerError> {
        let mut work = 0;
        for ours in config.filters().iter().map(String::as_bytes) {
            if let Some(other) = self.roster.rival(ours, &config.name) {
                return Err(QueueOverlap(other.into()));
            }
            if is_literal(ours) {
                continue;
            }
            for other in self.roster.iter().map(Consumer::config) {
                for theirs in other.filters().iter().filter(|_| other.name != config.name) {
                    if intersection(ours, theirs.as_bytes()).is_some() {
                        return Err(QueueOverlap(other.name.clone()));
                    }
                    work += ours.len() + theirs.len();
                    if work > COMPARED_BYTES_MAX {
                        return Err(QueueTooManyWildcards);
                    }
                }
            }
        }
        Ok(())
    }
}

fn tier_of(stream: &Facts, world: &World) -> Option<Tier> {
    let limits = world.policy.accounts.get(stream.account)?.jetstream.as_ref()?;
    limits.tier(stream.charter.config.num_replicas).copied()
}
