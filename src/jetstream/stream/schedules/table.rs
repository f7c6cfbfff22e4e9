//! The schedules that have yet to fire, and how their annex records them.
//!
//! Every later release must read that. Its first entry is the byte `S` and then notes, and the others
//! are only notes. A note is a schedule's sequence and when it is due, in eight little-endian bytes
//! each, and overrides those before it. The largest time means never. Nothing notes that a message
//! has gone, since the stream's index says so.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ahash::AHashMap;
use midge_storage::{Index, StreamSeq, Time};

use crate::jetstream::stream::OwnAnnex;

pub const NOTE_LEN: usize = 16;

#[derive(Default)]
pub struct Table {
    by_seq: BTreeMap<StreamSeq, (Time, Rc<[u8]>)>,
    by_subject: AHashMap<Rc<[u8]>, StreamSeq>,
    /// Without those whose removal is on its way.
    by_time: BTreeSet<(Time, StreamSeq)>,
}

pub fn note(seq: StreamSeq, due: Time) -> [u8; NOTE_LEN] {
    (u128::from(due.0 as u64) << 64 | u128::from(seq.0)).to_le_bytes()
}

impl Table {
    /// Also returns how many notes that took.
    pub fn read<'a>(entries: impl Iterator<Item = &'a [u8]>, index: &Index) -> (Self, usize) {
        let (mut table, mut count) = (Self::default(), 0);
        for note in entries.flat_map(|entry| entry.as_rchunks().1) {
            let note = u128::from_le_bytes(*note);
            let (seq, due) = (StreamSeq(note as u64), Time((note >> 64) as i64));
            if let Some(subject) = index.subject(seq) {
                table.set(subject, seq, due);
            }
            count += 1;
        }
        (table, count)
    }

    /// As an annex's first entry.
    pub fn write(&self) -> Vec<u8> {
        let notes = self.by_seq.iter().flat_map(|(&seq, &(due, _))| note(seq, due));
        [OwnAnnex::Schedules as u8].into_iter().chain(notes).collect()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.by_seq.len()
    }

    #[inline]
    pub fn on_subject(&self, subject: &[u8]) -> Option<StreamSeq> {
        self.by_subject.get(subject).copied()
    }

    /// The earliest first.
    pub fn due(&self) -> impl Iterator<Item = (Time, StreamSeq)> {
        self.by_time.iter().copied()
    }

    /// It takes the place of any other on its subject.
    pub fn set(&mut self, subject: &[u8], seq: StreamSeq, due: Time) {
        if let Some(old) = self.on_subject(subject) {
            self.remove(old);
        }
        if due != Time::NEVER {
            let subject = Rc::<[u8]>::from(subject);
            self.by_seq.insert(seq, (due, subject.clone()));
            self.by_subject.insert(subject, seq);
            self.by_time.insert((due, seq));
        }
    }

    /// It is due no more, but stays on record until its message has gone.
    pub fn retire(&mut self, due: Time, seq: StreamSeq) {
        self.by_time.remove(&(due, seq));
    }

    pub fn remove(&mut self, seq: StreamSeq) {
        if let Some((due, subject)) = self.by_seq.remove(&seq) {
            self.by_subject.remove(&subject);
            self.by_time.remove(&(due, seq));
        }
    }

    pub fn remove_below(&mut self, end: StreamSeq) {
        while let Some((&seq, _)) = self.by_seq.first_key_value().filter(|(seq, _)| **seq < end) {
            self.remove(seq);
        }
    }
}
