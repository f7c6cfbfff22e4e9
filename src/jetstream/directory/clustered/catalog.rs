//! The records of the metadata, with what they add up to for each account and each server.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::record::{Record, StreamRecord};
use super::roll::Roll;
use crate::jetstream::books::ByKind;
use crate::jetstream::directory::rules::reservation;
use crate::jetstream::groups::GroupId;
use crate::subject::PatternTree;

#[derive(Clone, Default)]
pub struct Catalog {
    pub roll: Roll,
    pub streams: BTreeMap<GroupId, Arc<StreamRecord>>,
    accounts: BTreeMap<String, Claims>,
    burdens: BTreeMap<String, Burden>,
}

#[derive(Clone, Default)]
pub struct Claims {
    pub names: BTreeMap<String, GroupId>,
    pub subjects: PatternTree<GroupId>,
}

/// What has been assigned to a server.
#[derive(Clone, Copy, Default)]
pub struct Burden {
    pub streams: usize,
    /// Those with more than one replica.
    pub replicated: usize,
    pub reserved: ByKind<u128>,
}

impl Catalog {
    pub fn claims(&self, account: &str) -> Option<&Claims> {
        self.accounts.get(account)
    }

    pub fn named(&self, account: &str, name: &str) -> Option<&Arc<StreamRecord>> {
        self.streams.get(self.claims(account)?.names.get(name)?)
    }

    /// The same, unless it is still being restored.
    pub fn shown(&self, account: &str, name: &str) -> Option<&Arc<StreamRecord>> {
        self.named(account, name).filter(|record| record.charter.restore.is_none())
    }

    /// By name.
    pub fn of_account(&self, account: &str) -> impl Iterator<Item = &Arc<StreamRecord>> {
        let groups = self.claims(account).into_iter().flat_map(|claims| claims.names.values());
        groups.map(|group| &self.streams[group])
    }

    pub fn burden(&self, server: &str) -> Burden {
        self.burdens.get(server).copied().unwrap_or_default()
    }

    pub fn put(&mut self, record: Record) {
        match record {
            Record::Roll(roll) => self.roll = roll,
            Record::Stream(record) => self.add(record.into()),
            Record::Mark => {}
        }
    }

    pub fn remove(&mut self, group: GroupId) {
        let Some(record) = self.streams.remove(&group) else { return };
        let account = &record.charter.account;
        let claims = self.accounts.get_mut(account).expect("it was added");
        for subject in record.configs().flat_map(|config| &config.subjects) {
            claims.subjects.remove(subject.as_bytes(), group);
        }
        claims.names.remove(&record.config().name);
        if claims.names.is_empty() {
            self.accounts.remove(account);
        }
        for server in record.hosts() {
            let burden = self.burdens.get_mut(server).expect("it was added");
            burden.streams -= 1;
            burden.replicated -= usize::from(record.replicas() > 1);
            burden.reserved[record.config().storage] -= room(&record);
        }
    }

    fn add(&mut self, record: Arc<StreamRecord>) {
        let (group, account, name) =
            (record.group(), &record.charter.account, &record.config().name);
        self.remove(group);
        if self.named(account, name).is_some() {
            return tracing::error!("The cluster's metadata has '{account} > {name}' twice");
        }
        let claims = self.accounts.entry(account.clone()).or_default();
        claims.names.insert(name.clone(), group);
        for subject in record.configs().flat_map(|config| &config.subjects) {
            claims.subjects.add(subject.as_bytes(), group);
        }
        for server in record.hosts() {
            let burden = self.burdens.entry(server.clone()).or_default();
            burden.streams += 1;
            burden.replicated += usize::from(record.replicas() > 1);
            burden.reserved[record.config().storage] += room(&record);
        }
        self.streams.insert(group, record);
    }
}

/// What each replica sets aside.
pub fn room(record: &StreamRecord) -> u128 {
    record.configs().map(reservation).max().unwrap_or(0)
}
