//! `CONSUMER.CREATE` in all its forms, which also updates.

use midge_storage::StreamSeq;
use serde::Deserialize;

use super::calls::verb_of;
use super::cursor;
use super::error::ConsumerError::{self, *};
use super::key::Key;
use super::roster::{Member, Roster};
use super::send::Sender;
use super::state::{State, Terms};
use crate::accounts::allowance::Tier;
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, decode};
use crate::jetstream::config::{AckPolicy, ConsumerConfig, DeliverPolicy, Retention, StreamConfig};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;
use crate::subject::{Pattern, SubjectIndex};

const GENERATED_NAME_LEN: usize = 8;
/// Under a limit on consumers, those of mirrors and sources have this much room beside it.
const FEEDERS_MAX: usize = 10_000;
/// So many are named when a stream's new limits are refused.
const NAMED_MAX: usize = 100;
/// For one check of a work queue's filters, since the shard does nothing else meanwhile.
const SEARCH_STEPS_MAX: usize = 4 << 20;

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
struct Address<'a> {
    name: Option<&'a str>,
    filter: Option<&'a str>,
    is_old_durable: bool,
}

impl Request {
    /// Holds it to what its subject says.
    pub fn read(call: &Call, world: &World) -> Result<Self, ApiError> {
        let ConsumerVerb::Create { name, filter, is_old_durable } = verb_of(call) else {
            unreachable!("the caller has matched the verb");
        };
        let (name, filter) = (name.as_deref(), filter.as_deref());
        let address = Address { name, filter, is_old_durable: *is_old_durable };
        let mut request: Self = decode(&call.body, world.limits.is_strict)?;
        if request.stream_name != call.stream {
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

/// What a request that is in order comes to.
pub enum Decision {
    /// It asks for what is there already.
    Keep(Key),
    Update(Key, Box<ConsumerConfig>),
    Create(Box<State>),
}

impl<M: Member> Roster<M> {
    pub fn decide(
        &mut self,
        call: &Call,
        stream: &Facts,
        cx: &mut Context,
    ) -> Result<Decision, ApiError> {
        let (world, stream_config) = (&mut cx.world, &stream.charter.config);
        let Request { mut config, action, pedantic, .. } = Request::read(call, world)?;
        if config.is_open_request() && stream_config.retention == Retention::Limits {
            // Its reader tells it from its predecessor by the name in its ack subjects.
            config.name = format!("{}-{}", config.name, generate_name(world));
        } else if config.is_open_request() {
            config.make_durable();
        }
        if let Some(key) = self.named(&config.name) {
            config.inherit(self[key].config());
        }
        if !world.cluster.is_on() {
            config.check_standalone()?;
        }
        let tier = tier_of(&config, stream, world).ok_or(NoTier)?;
        let mut config = config.settle(pedantic, stream_config, world.limits, &tier)?;
        let limit = consumers_max(stream_config, &tier).or(world.limits.default_max_consumers);

        if let Some(key) = self.named(&config.name) {
            if config == *self[key].config() {
                return Ok(Decision::Keep(key));
            } else if action == Action::Create {
                return Err(Exists.into());
            }
            self.check_update(key, &config, stream, world)?;
            // Or one that came in as a mirror's could stay as any other, past every limit.
            if config.feeds_stream() != self[key].config().feeds_stream() {
                self.check_admission(&config, stream_config, limit)?;
            }
            return Ok(Decision::Update(key, config.into()));
        }
        if action == Action::Update {
            return Err(NothingToUpdate.into());
        }
        self.check_admission(&config, stream_config, limit)?;
        let is_anonymous = config.name.is_empty();
        while config.name.is_empty() || self.named(&config.name).is_some() {
            config.name = generate_name(world);
        }

        let (start, mut latest_up_to) = cursor::start(&config, cx.storage.index(stream.key));
        if stream_config.max_msgs_per_subject == 1 {
            // Every message is the last on its subject.
            latest_up_to = StreamSeq::ZERO;
        }
        // A work queue must keep what its consumer starts after.
        let skips_work = stream_config.retention == Retention::WorkQueue && config.feeds_stream();
        let filtered_from = if skips_work { start.next() } else { StreamSeq::ZERO };
        let created = world.time;
        let terms =
            Terms { config, is_anonymous, created, latest_up_to, filtered_from, revision: 0 };
        Ok(Decision::Create(State::new(terms, start).into()))
    }

    /// Whether they can live with the stream's next configuration.
    pub fn check_stream_update(
        &self,
        old: &StreamConfig,
        next: &StreamConfig,
    ) -> Result<(), ApiError> {
        if next.consumer_limits != old.consumer_limits {
            let configs = self.by_name().map(|key| self[key].config());
            let over = configs.filter(|config| !config.is_within(&next.consumer_limits));
            let names: Vec<_> = over.take(NAMED_MAX).map(|config| config.name.clone()).collect();
            if !names.is_empty() {
                return Err(OverNewLimits(names).into());
            }
        }
        let mut stored = SubjectIndex::<()>::default();
        for pattern in next.subjects.iter().filter_map(|it| Pattern::parse(it.as_bytes())) {
            stored.entry(pattern);
        }
        let looping = self.iter().map(M::config).find(|config| {
            let subject = config.deliver_subject.as_bytes();
            !subject.is_empty() && stored.any_matching(subject, |_| true)
        });
        looping.map_or(Ok(()), |config| Err(WouldLoop(config.name.clone()).into()))
    }

    fn check_update(
        &mut self,
        key: Key,
        config: &ConsumerConfig,
        stream: &Facts,
        world: &mut World,
    ) -> Result<(), ApiError> {
        if stream.charter.config.retention == Retention::WorkQueue && !config.feeds_stream() {
            self.check_partition(config)?;
        }
        let old = self[key].config();
        config.check_update(old)?;
        if config.deliver_subject != old.deliver_subject
            && Sender(stream.account).is_heard(old.deliver_subject.as_bytes(), world)
        {
            return Err(StillBound.into());
        }
        Ok(())
    }

    fn check_admission(
        &mut self,
        config: &ConsumerConfig,
        stream: &StreamConfig,
        limit: Option<u64>,
    ) -> Result<(), ConsumerError> {
        let is_feeder = config.feeds_stream();
        let peers = || self.iter().filter(|it| it.config().feeds_stream() == is_feeder);
        let is_reached = |limit: u64| {
            let most = if is_feeder { FEEDERS_MAX.max(limit as usize) } else { limit as usize };
            self.len() >= most && peers().count() >= most
        };
        if limit.is_some_and(is_reached) {
            Err(TooMany)
        } else if stream.retention != Retention::WorkQueue || is_feeder {
            Ok(())
        } else if !matches!(config.ack_policy, AckPolicy::Explicit | AckPolicy::FlowControl) {
            Err(QueueNeedsExplicitAcks)
        } else if config.deliver_policy != DeliverPolicy::All {
            Err(QueueNeedsDeliverAll)
        } else if config.filters().is_empty() && peers().next().is_some() {
            Err(QueueNeedsFilter)
        } else {
            self.check_partition(config)
        }
    }

    /// In a work queue no two consumers' filters take the same subject. As in nats-server, an
    /// update may still drop all of a consumer's filters.
    fn check_partition(&mut self, config: &ConsumerConfig) -> Result<(), ConsumerError> {
        let mut steps = 0;
        for ours in config.filters() {
            for rival in self.rivals(ours.as_bytes(), &config.name) {
                steps += 1;
                if let Some(other) = rival {
                    return Err(QueueOverlap(other.into()));
                } else if steps > SEARCH_STEPS_MAX {
                    return Err(QueueTooManyWildcards);
                }
            }
        }
        Ok(())
    }
}

fn generate_name(world: &mut World) -> String {
    (0..GENERATED_NAME_LEN).map(|_| world.random.alphanumeric()).collect()
}

fn tier_of(config: &ConsumerConfig, stream: &Facts, world: &World) -> Option<Tier> {
    let limits = world.policy.accounts.get(stream.account)?.jetstream.as_ref()?;
    let stream = &stream.charter.config;
    limits.tier(config.replicas(stream.num_replicas, stream.retention)).copied()
}

/// The lower of the stream's limit and its account's.
fn consumers_max(stream: &StreamConfig, tier: &Tier) -> Option<u64> {
    let limits = stream.max_consumers.try_into().into_iter().chain(tier.max_consumers);
    limits.filter(|&limit| limit > 0).min()
}
