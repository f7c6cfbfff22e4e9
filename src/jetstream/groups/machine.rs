//! Does what the host asks for while it is polled.

use std::collections::VecDeque;
use std::mem::replace;

use midge_raft::{
    Address, Entry, EntryKind, Export, GroupId, Lane, Machine, Member, Notice, Part, Role, Write,
};
use midge_storage::log::Health;
use midge_storage::{Storage, StreamKey, rare};

use super::life::Legacy;
use super::table::Table;
use super::{Barrier, News};
use crate::jetstream::context::World;

pub(super) struct Hands<'a, 'world> {
    pub table: &'a mut Table,
    pub storage: &'a mut Storage,
    pub world: &'a mut World<'world>,
    pub news: &'a mut VecDeque<(StreamKey, News)>,
    pub rising: &'a mut Vec<StreamKey>,
    pub stirred: &'a mut Vec<StreamKey>,
    pub falls: &'a mut u64,
    /// Those that must give way to others, once the host is free.
    pub spoiled: Vec<(StreamKey, Legacy)>,
}

impl Hands<'_, '_> {
    fn key(&self, group: GroupId) -> StreamKey {
        self.table.key(group).expect("the host has only those that are in the table")
    }

    /// A fall is told at once. A rise waits until the storage has applied what came before it.
    fn take_role(&mut self, key: StreamKey, role: Role) {
        let replica = &mut self.table[key];
        replica.actual.role = role;
        replica.elections.note(role, self.world.now);
        replica.awaits_successor = replica.is_leading() && role == Role::Leaderless;
        if replica.is_leading() {
            rare!(
                "a leader falls with proposals that are not entries yet"
                if self.storage.has_proposed(key)
            );
            *self.falls += 1;
            self.storage.abandon(key);
            replica.handover = None;
        }
        let told = if role == Role::Leading { Role::Leaderless } else { role };
        if replace(&mut replica.told.role, told) != told {
            self.news.push_back((key, News::Role(told)));
        }
        self.rising.extend((role == Role::Leading).then_some(key));
        self.stirred.push(key);
    }
}

impl Machine for Hands<'_, '_> {
    fn send(&mut self, to: Address, lane: Lane, batch: &[u8]) {
        self.world.cluster.send(self.world.host, to, lane, batch);
    }

    fn write(&mut self, group: GroupId, write: Write) {
        let key = self.key(group);
        self.table[key].writes.started += 1;
        self.storage.write_log(key, write);
    }

    fn apply(&mut self, group: GroupId, entry: &Entry) {
        let key = self.key(group);
        let replica = &mut self.table[key];
        if entry.kind == EntryKind::Members {
            replica.writes.of_members = replica.writes.started + 1;
        }
        let is_own = replica.is_leading() && entry.kind == EntryKind::Data;
        self.storage.apply_entry(key, entry, is_own);
        let has_room = replica.is_leading() && replica.has_refused.get();
        let is_damaged = self.storage.health(key) != Some(Health::Sound);
        if (has_room || is_damaged) && self.stirred.last() != Some(&key) {
            self.stirred.push(key);
        }
    }

    fn notice(&mut self, group: GroupId, notice: Notice) {
        let key = self.key(group);
        let replica = &mut self.table[key];
        match notice {
            Notice::Role(role) => self.take_role(key, role),
            Notice::Current(is_current) => {
                replica.actual.is_current = is_current;
                if is_current {
                    self.rising.push(key);
                } else if replace(&mut replica.told.is_current, false) {
                    self.news.push_back((key, News::Current(false)));
                }
            }
            Notice::Members => {
                let members = Member::decode_all(&self.storage.members(key));
                replica.members = members.unwrap_or_default();
                self.stirred.push(key);
                self.news.push_back((key, News::Members));
            }
            // Nothing is acknowledged before the storage has applied it, so that is not waited for.
            Notice::Confirmed(barrier) => {
                replica.passed = Barrier(Some(barrier));
                self.news.push_back((key, News::Passed));
            }
            Notice::HandoverFailed => {
                self.stirred.push(key);
                self.news.push_back((key, News::HandoverFailed));
            }
            Notice::Lost => self.spoiled.push((key, Legacy::State)),
            Notice::Astray => self.spoiled.push((key, Legacy::Nothing)),
        }
    }

    fn cursor(&mut self, group: GroupId) -> Option<Vec<u8>> {
        self.storage.cursor(self.key(group))
    }

    fn export(&mut self, group: GroupId, cursor: &[u8], bytes: usize) -> Export {
        if !self.world.cluster.may_catch_up() {
            return Export::Pending;
        }
        self.storage.export(self.key(group), cursor, bytes)
    }

    fn import(&mut self, group: GroupId, part: Part) -> bool {
        let key = self.key(group);
        let has_started = self.storage.import(key, part);
        if has_started {
            self.table[key].writes.started += 1;
        } else if self.storage.is_astray(key) {
            self.spoiled.push((key, Legacy::Nothing));
        }
        has_started
    }
}
