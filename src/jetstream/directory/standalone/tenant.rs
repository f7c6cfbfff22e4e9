//! One account's streams, and what they claim: names, subjects and room.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::accounts::allowance::AccountLimits;
use crate::jetstream::api::Tally;
use crate::jetstream::books::{Books, ByKind};
use crate::jetstream::config::{StorageKind, StreamConfig};
use crate::jetstream::directory::rules::reservation;
use crate::jetstream::directory::usage::{AccountInfo, Use};
use crate::jetstream::memo::StreamId;
use crate::subject::PatternTree;

pub struct Tenant {
    pub books: Arc<Books>,
    pub tally: Arc<Tally>,
    /// The account is there, and has JetStream.
    pub is_enabled: bool,
    pub names: BTreeMap<String, StreamId>,
    pub subjects: PatternTree<StreamId>,
    /// The sum of its streams' `max_bytes`, each of which can be nearly 2^63.
    pub reserved: ByKind<u128>,
}

impl Tenant {
    pub fn new(books: Books) -> Self {
        Self {
            books: books.into(),
            tally: Arc::default(),
            is_enabled: false,
            names: BTreeMap::new(),
            subjects: PatternTree::default(),
            reserved: ByKind::default(),
        }
    }

    pub fn follow(&mut self, limits: Option<&AccountLimits>) {
        self.is_enabled = limits.is_some();
        let Some(limits) = limits else { return };
        for kind in [StorageKind::Memory, StorageKind::File] {
            // On one server every stream has one replica. Without that tier there is no room.
            let limit = limits.tier(1).map_or(Some(0), |tier| tier.max_bytes(kind));
            self.books.own[kind].set_limit(limit);
        }
    }

    pub fn info<'a>(&self, limits: &AccountLimits, domain: &'a str) -> AccountInfo<'a> {
        let (bytes, reserved) = (self.books.own.used(), self.reserved);
        let all =
            Use { bytes, reserved, streams: self.names.len(), consumers: self.books.consumers() };
        AccountInfo::new([(1, all)], limits, self.tally.stats(), domain)
    }

    /// While an update is under way, the stream claims what either configuration needs: `beside` is
    /// the other one.
    pub fn claim(&mut self, id: StreamId, config: &StreamConfig, beside: Option<&StreamConfig>) {
        config.subjects.iter().for_each(|subject| self.subjects.add(subject.as_bytes(), id));
        self.reserved[config.storage] += excess(config, beside);
    }

    pub fn release(&mut self, id: StreamId, config: &StreamConfig, beside: Option<&StreamConfig>) {
        config.subjects.iter().for_each(|subject| self.subjects.remove(subject.as_bytes(), id));
        self.reserved[config.storage] -= excess(config, beside);
    }
}

fn excess(config: &StreamConfig, beside: Option<&StreamConfig>) -> u128 {
    reservation(config).saturating_sub(beside.map_or(0, reservation))
}
