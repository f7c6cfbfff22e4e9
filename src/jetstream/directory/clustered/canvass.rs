//! Calls that are answered once several servers have had their say, or have been silent too long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Clustered, Letter};
use crate::jetstream::api::{ApiError, ApiStats, Call, Verb};
use crate::jetstream::context::World;
use crate::jetstream::directory::rules::reservation;
use crate::jetstream::directory::usage::{AccountInfo, Use};
use crate::jetstream::groups::GroupId;

const PATIENCE: Duration = Duration::from_millis(1500);
/// What a server is asked by others is bounded here, as their calls take none of its tickets.
const DEBTS_MAX: usize = 16 * 1024;

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// What the account with this name uses there.
    Usage(String),
    /// To be answered once these groups, which the metadata has deleted by `seq`, are gone there.
    Vacate { seq: u64, groups: Vec<u64> },
    /// The same, and the account's streams that the metadata does not know are to go too.
    Purge { seq: u64, groups: Vec<u64>, account: String },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Statement {
    calls: u64,
    errors: u64,
    /// By group, its bytes and its consumers.
    streams: BTreeMap<u64, (u64, usize)>,
}

pub struct Canvass {
    call: Box<Call>,
    awaited: BTreeSet<ServerId>,
    until: Instant,
    sum: Statement,
}

/// An answer that waits for replicas to go.
pub struct Debt {
    to: ServerId,
    number: u64,
    seq: u64,
    groups: Vec<u64>,
    until: Instant,
}

impl Clustered {
    /// Asks those of `servers` that are online.
    pub(super) fn canvass(
        &mut self,
        call: Box<Call>,
        question: Question,
        mut servers: BTreeSet<ServerId>,
        world: &mut World,
    ) {
        let number = self.next_number();
        servers.retain(|&server| world.cluster.is_online(server));
        for &server in &servers {
            Letter::Question(number, question.clone()).post(server, world);
        }
        let (until, sum) = (world.now + PATIENCE, Statement::default());
        let canvass = Canvass { call, awaited: servers, until, sum };
        if canvass.awaited.is_empty() {
            self.conclude(canvass, world);
        } else {
            self.canvasses.insert(number, canvass);
        }
    }

    pub(super) fn hear_question(
        &mut self,
        to: ServerId,
        number: u64,
        question: Question,
        world: &mut World,
    ) {
        let (seq, groups) = match question {
            Question::Usage(account) => {
                return Letter::Statement(number, self.statement(&account)).post(to, world);
            }
            Question::Vacate { seq, groups } => (seq, groups),
            Question::Purge { seq, groups, account } => {
                self.purge_strays(&account, world);
                (seq, groups)
            }
        };
        if self.debts.len() < DEBTS_MAX {
            self.debts.push(Debt { to, number, seq, groups, until: world.now + PATIENCE });
        }
    }

    pub(super) fn pay_debts(&mut self, world: &mut World) {
        self.debts.retain_mut(|Debt { to, number, seq, groups, until }| {
            if *seq <= self.reader.applied.0 {
                while groups.pop_if(|it| !self.replicas.contains_key(&GroupId(*it))).is_some() {}
                if groups.is_empty() {
                    Letter::Statement(*number, Statement::default()).post(*to, world);
                    return false;
                }
            }
            world.now < *until
        });
    }

    pub(super) fn hear_statement(
        &mut self,
        from: ServerId,
        number: u64,
        statement: Statement,
        world: &mut World,
    ) {
        let Some(Canvass { awaited, sum, .. }) = self.canvasses.get_mut(&number) else { return };
        if awaited.remove(&from) {
            sum.calls = sum.calls.saturating_add(statement.calls);
            sum.errors = sum.errors.saturating_add(statement.errors);
            for (group, (bytes, consumers)) in statement.streams {
                let most = sum.streams.entry(group).or_default();
                *most = (most.0.max(bytes), most.1.max(consumers));
            }
        }
        if awaited.is_empty() {
            let canvass = self.canvasses.remove(&number).expect("it was found");
            self.conclude(canvass, world);
        }
    }

    pub(super) fn tend_canvasses(&mut self, world: &mut World) {
        let is_over = |_: &u64, it: &mut Canvass| {
            it.until <= world.now || !it.awaited.iter().any(|&it| world.cluster.is_online(it))
        };
        for (_, canvass) in self.canvasses.extract_if(.., is_over).collect::<Vec<_>>() {
            self.conclude(canvass, world);
        }
    }

    fn statement(&self, account: &str) -> Statement {
        let stats = self.tenants.get(account).map(|it| it.tally.stats()).unwrap_or_default();
        let streams = self.catalog.of_account(account).filter_map(|record| {
            let books = &self.replicas.get(&record.group())?.books;
            Some((record.group().0, (books.bytes(), books.consumers())))
        });
        Statement { calls: stats.total, errors: stats.errors, streams: streams.collect() }
    }

    fn conclude(&self, Canvass { call, sum, .. }: Canvass, world: &mut World) {
        match call.verb {
            Verb::AccountInfo => self.show_account(call, &sum, world),
            Verb::AccountPurge(_) => call.answer(world, Ok(json!({"initiated": true}))),
            _ => call.answer(world, Ok(json!({"success": true}))),
        }
    }

    fn show_account(&self, call: Box<Call>, sum: &Statement, world: &mut World) {
        let account = world.policy.accounts.get(call.account);
        let Some((account, limits)) = account.and_then(|it| Some((it, it.jetstream.as_ref()?)))
        else {
            return call.refuse(world, ApiError::NOT_ENABLED);
        };
        let uses = self.catalog.of_account(&account.name).map(|record| {
            let (group, config) = (record.group(), record.config());
            let last_heard = || (self.gauges.streams.get(&group).copied().unwrap_or(0), 0);
            let (bytes, consumers) = sum.streams.get(&group.0).copied().unwrap_or_else(last_heard);
            let mut one = Use { streams: 1, consumers, ..Use::default() };
            one.bytes[config.storage] = bytes.saturating_mul(record.replicas() as u64);
            one.reserved[config.storage] = reservation(config);
            (record.replicas(), one)
        });
        let api = ApiStats::new(sum.calls, sum.errors);
        call.answer(world, Ok(AccountInfo::new(uses, limits, api, world.domain)));
    }
}
