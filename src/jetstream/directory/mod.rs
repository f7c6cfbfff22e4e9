//! Knows every stream's name, subjects and place, takes the API's calls, and decides on changes.

mod clustered;
mod placement;
mod premises;
mod replies;
mod rules;
mod standalone;
mod usage;

use std::sync::Arc;

use midge_shards::{Instant, ShardId};

pub use self::clustered::{Clustered, Letter};
use self::premises::Premises;
pub use self::rules::no_room;
use self::standalone::Standalone;
use super::books::Books;
use super::context::Context;
use super::memo::{Notice, StreamId};
use super::report::{Query, Report};
use super::share::Capacity;
use super::stream::Charter;
use crate::auth::exchange::Policy;
use crate::options::jetstream::settings::Settings;

pub enum Directory {
    Standalone(Box<Standalone>),
    Clustered(Box<Clustered>),
}

impl Directory {
    pub fn new(
        settings: &Settings,
        shards: usize,
        capacity: Capacity,
        damage: Vec<String>,
    ) -> Self {
        let premises = Premises::new(shards, capacity, damage);
        if settings.cluster.is_on {
            Self::Clustered(Clustered::new(premises).into())
        } else {
            Self::Standalone(Standalone::new(premises).into())
        }
    }

    #[inline]
    pub fn clustered(&mut self) -> Option<&mut Clustered> {
        match self {
            Self::Standalone(_) => None,
            Self::Clustered(directory) => Some(directory),
        }
    }

    /// Takes in a stream that was recovered, and has no log. No limit applies to what is there already.
    pub fn restore(&mut self, charter: &Charter, shard: ShardId) -> (StreamId, Arc<Books>) {
        match self {
            Self::Standalone(directory) => directory.restore(charter, shard),
            Self::Clustered(directory) => directory.restore_newcomer(charter, shard),
        }
    }

    pub fn adopt_policy(&mut self, policy: &Policy, settings: &Settings) {
        self.premises().follow(settings);
        match self {
            Self::Standalone(directory) => directory.adopt_policy(policy),
            Self::Clustered(directory) => directory.adopt_policy(policy),
        }
    }

    pub fn hear(&mut self, notice: Notice, cx: &mut Context) {
        match (self, notice) {
            (directory, Notice::Traffic(shard, rate)) => {
                directory.premises().placement.hear_traffic(shard, rate, cx.world.now);
            }
            (Self::Standalone(directory), notice) => directory.hear(notice, &mut cx.world),
            (Self::Clustered(directory), notice) => directory.hear(notice, cx),
        }
    }

    /// Does one turn's share.
    #[inline]
    pub fn work(&mut self, cx: &mut Context) {
        match self {
            Self::Standalone(directory) => directory.work(&mut cx.world),
            Self::Clustered(directory) => directory.work(cx),
        }
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        match self {
            Self::Standalone(directory) if directory.has_work() => Instant::ZERO,
            Self::Standalone(_) => Instant::NEVER,
            Self::Clustered(directory) => directory.deadline(),
        }
    }

    /// Whether every call has been answered, or passed on to its stream.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Standalone(directory) => directory.is_idle(),
            Self::Clustered(directory) => directory.is_idle(),
        }
    }

    pub fn report(&self, query: &Query, report: &mut Report, cx: &Context) {
        match self {
            Self::Standalone(directory) => directory.report(query, report),
            Self::Clustered(directory) => directory.report(query, report, cx),
        }
    }

    pub(super) fn premises(&mut self) -> &mut Premises {
        match self {
            Self::Standalone(directory) => &mut directory.premises,
            Self::Clustered(directory) => &mut directory.premises,
        }
    }
}
