//! A simulated file's bytes: as they read now, and as a power cut might leave them.

use std::rc::Rc;

use fastrand::Rng;

use crate::disk::SECTOR;

/// Sectors are shared, so that a copy of the disk is cheap.
#[derive(Clone, Default)]
pub struct Image {
    sectors: Vec<Option<Rc<[u8]>>>,
    pub size: usize,
}

#[derive(Clone)]
pub enum Edit {
    Sector(usize, Rc<[u8]>),
    Size(usize),
}

impl Image {
    pub fn apply(&mut self, edit: &Edit) {
        match *edit {
            Edit::Sector(index, ref bytes) => {
                if self.size < (index + 1) * SECTOR {
                    self.apply(&Edit::Size((index + 1) * SECTOR));
                }
                self.sectors[index] = Some(bytes.clone());
            }
            Edit::Size(size) => {
                self.size = size;
                self.sectors.resize(size.div_ceil(SECTOR), None);
                if let Some(Some(last)) = self.sectors.get_mut(size / SECTOR) {
                    Rc::make_mut(last)[size % SECTOR..].fill(0);
                }
            }
        }
    }

    /// Fills `into` from a sector's start, and says how much of it lies within the file.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> usize {
        for (index, part) in (offset / SECTOR..).zip(into.chunks_mut(SECTOR)) {
            let sector = self.sectors.get(index).and_then(Option::as_deref);
            part.copy_from_slice(&sector.unwrap_or(&[0; SECTOR])[..part.len()]);
        }
        into.len().min(self.size.saturating_sub(offset))
    }

    pub fn has_sector(&self, index: usize) -> bool {
        matches!(self.sectors.get(index), Some(Some(_)))
    }

    pub fn allocated(&self) -> usize {
        self.sectors.iter().flatten().count() * SECTOR
    }
}

#[derive(Clone, Default)]
pub struct Contents {
    pub current: Image,
    durable: Image,
    /// What lies between the two, each with the I/O point at which it happened.
    dirty: Vec<(u64, Edit)>,
}

impl Contents {
    pub fn of(image: Image) -> Self {
        Self { current: image.clone(), durable: image, dirty: Vec::new() }
    }

    pub fn edit(&mut self, point: u64, edit: Edit) {
        self.current.apply(&edit);
        self.dirty.push((point, edit));
    }

    /// Makes durable what happened before `point`.
    pub fn flush(&mut self, point: u64) {
        let count = self.dirty.partition_point(|(at, _)| *at < point);
        self.dirty.drain(..count).for_each(|(_, edit)| self.durable.apply(&edit));
    }

    /// Some dirty sectors are given up, and no later flush writes them. They may still be read.
    pub fn fail_flush(&mut self, random: &mut Rng) {
        self.dirty.retain(|(_, edit)| matches!(edit, Edit::Size(_)) || random.bool());
        if random.bool() {
            self.current = self.durable.clone();
            self.dirty.iter().for_each(|(_, edit)| self.current.apply(edit));
        }
    }

    pub fn cut_power(&mut self, random: &mut Rng) {
        let survival = [0.0, 0.5, 0.9, 1.0][random.usize(..4)];
        let size = self.durable.size;
        for (_, edit) in self.dirty.drain(..).filter(|_| random.f64() < survival) {
            self.durable.apply(&edit);
        }
        // A file's size reaches the disk apart from its data.
        match random.u8(..4) {
            0 if size < self.durable.size => self.durable.apply(&Edit::Size(size)),
            1 => self.durable.apply(&Edit::Size(self.current.size)),
            _ => {}
        }
        self.current = self.durable.clone();
    }
}
