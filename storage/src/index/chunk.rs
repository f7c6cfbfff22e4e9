//! A few hundred messages: plain rows while they come, and packed columns from then on.

use std::ops::RangeInclusive;

use super::directory::{PART_LEN, Part, partition_point};
use super::packing::{Bits, Column, Words};
use super::subjects::SubjectId;
use crate::Time;

#[derive(Clone, Copy)]
pub struct Row {
    pub seq: u64,
    pub time: Time,
    pub subject: SubjectId,
    pub size: u32,
}

pub struct Chunk {
    /// A removed message keeps its row until the chunk is packed anew.
    live: Bits,
    count: u16,
    len: u16,
    form: Form,
}

enum Form {
    Open(Vec<Row>),
    Packed(Packed),
}

struct Packed {
    /// Less the row's number, which makes it constant if there are no gaps.
    seqs: Column,
    subjects: Column,
    sizes: Column,
    /// One for each of `time_changes`, since messages that come together share a time.
    times: Column,
    time_changes: Bits,
    words: Box<[u64]>,
}

impl Chunk {
    pub fn open(mut room: Vec<Row>) -> Self {
        room.clear();
        Self { live: Bits::default(), count: 0, len: 0, form: Form::Open(room) }
    }

    fn pack(rows: &[Row]) -> Self {
        let mut words = Words::new();
        let mut time_changes = Bits::default();
        let mut times = Words::new();
        for (place, row) in rows.iter().enumerate() {
            if place == 0 || rows[place - 1].time != row.time {
                time_changes.insert(place);
                times.push(row.time.0 as u64);
            }
        }
        let packed = Packed {
            seqs: Column::pack(
                rows.iter().zip(0..).map(|(row, place)| row.seq - place),
                &mut words,
            ),
            subjects: Column::pack(rows.iter().map(|row| row.subject.0.into()), &mut words),
            sizes: Column::pack(rows.iter().map(|row| row.size.into()), &mut words),
            times: Column::pack(times.iter().copied(), &mut words),
            time_changes,
            words: words.as_slice().into(),
        };
        let len = rows.len() as u16;
        Self { live: Bits::below(rows.len()), count: len, len, form: Form::Packed(packed) }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        usize::from(self.len) < PART_LEN
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.count * 3 <= self.len
    }

    #[inline]
    pub fn push(&mut self, row: Row) {
        let Form::Open(rows) = &mut self.form else { unreachable!("the last chunk is open") };
        self.live.insert(rows.len());
        rows.push(row);
        self.count += 1;
        self.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, place: usize) {
        self.live.remove(place);
        self.count -= 1;
    }

    /// Packs an open chunk, and gives back the room that it had.
    pub fn seal(&mut self) -> Vec<Row> {
        let Form::Open(rows) = &mut self.form else { unreachable!("the last chunk is open") };
        let mut rows = std::mem::take(rows);
        if self.is_sparse() {
            let mut places = 0..;
            rows.retain(|_| places.next().is_some_and(|place| self.live.contains(place)));
            *self = Self::pack(&rows);
        } else {
            self.form = Self::pack(&rows).form;
        }
        rows
    }

    /// Drops the rows of removed messages.
    pub fn repack(&mut self) {
        *self = Self::pack(&self.rows().collect::<Vec<_>>());
    }

    /// The first row at `seq` or later, live or not.
    #[inline]
    pub fn place_from(&self, seq: u64) -> usize {
        let len = usize::from(self.len);
        let dense_from = match &self.form {
            Form::Packed(packed) => packed.seqs.constant(),
            Form::Open(rows) => rows
                .first()
                .map(|row| row.seq)
                .filter(|first| rows[len - 1].seq - first < len as u64),
        };
        match dense_from {
            Some(first) => seq.saturating_sub(first).min(len as u64) as usize,
            None => partition_point(len, |place| self.seq(place) < seq),
        }
    }

    #[inline]
    pub fn find(&self, seq: u64) -> Option<usize> {
        Some(self.place_from(seq))
            .filter(|place| self.live.contains(*place) && self.seq(*place) == seq)
    }

    #[inline]
    pub fn live_from(&self, place: usize) -> Option<usize> {
        self.live.first_from(place)
    }

    pub fn live_below(&self, end: usize) -> impl Iterator<Item = usize> {
        (0..end).rev().filter(|place| self.live.contains(*place))
    }

    pub fn count_from(&self, seq: u64) -> usize {
        self.count() - self.live.count_below(self.place_from(seq))
    }

    /// Its sequences, in one range if it has no gaps, and otherwise singly.
    pub fn spans(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        let whole = self
            .count()
            .checked_sub(1)
            .filter(|last| self.count == self.len && self.seq(*last) - self.seq(0) == *last as u64);
        let singles = self.places().take_while(move |_| whole.is_none());
        whole
            .map(|last| self.seq(0)..=self.seq(last))
            .into_iter()
            .chain(singles.map(|place| self.seq(place)..=self.seq(place)))
    }

    #[inline]
    pub fn seq(&self, place: usize) -> u64 {
        match &self.form {
            Form::Open(rows) => rows[place].seq,
            Form::Packed(packed) => packed.seqs.get(&packed.words, place) + place as u64,
        }
    }

    #[inline]
    pub fn subject(&self, place: usize) -> SubjectId {
        match &self.form {
            Form::Open(rows) => rows[place].subject,
            Form::Packed(packed) => SubjectId(packed.subjects.get(&packed.words, place) as u32),
        }
    }

    #[inline]
    pub fn size(&self, place: usize) -> u32 {
        match &self.form {
            Form::Open(rows) => rows[place].size,
            Form::Packed(packed) => packed.sizes.get(&packed.words, place) as u32,
        }
    }

    #[inline]
    pub fn time(&self, place: usize) -> Time {
        match &self.form {
            Form::Open(rows) => rows[place].time,
            Form::Packed(packed) => {
                let change = packed.time_changes.count_below(place + 1) - 1;
                Time(packed.times.get(&packed.words, change) as i64)
            }
        }
    }

    fn places(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(self.live_from(0), |place| self.live_from(place + 1))
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        self.places().map(|place| Row {
            seq: self.seq(place),
            time: self.time(place),
            subject: self.subject(place),
            size: self.size(place),
        })
    }
}

impl Part for Chunk {
    #[inline]
    fn count(&self) -> usize {
        self.count.into()
    }

    fn joined(&self, later: &Self) -> Self {
        Self::pack(&self.rows().chain(later.rows()).collect::<Vec<_>>())
    }
}
