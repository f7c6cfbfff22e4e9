//! A stream in memory, and the entries that wait to be applied to it.

use slab::Slab;

use super::{AnnexKey, Durability, Lost, Observer, Removal, Stored, StreamKey};
use crate::memory::Bodies;
use crate::state::{Applied, Budget, Effects, State};
use crate::{Change, StreamSeq};

/// A queued entry's kind, annex and length.
const HEAD: usize = 9;

#[derive(Clone, Copy)]
pub enum Kind {
    Change,
    Replace,
    Extend,
    Delete,
}

pub struct Annex {
    pub stream: StreamKey,
    pub entries: Vec<Box<[u8]>>,
}

pub struct Stream {
    pub state: State,
    pub bodies: Bodies,
    pub lost: Lost,
    queue: Vec<u8>,
    applied: usize,
}

impl Stream {
    pub fn new(durability: Durability) -> Self {
        Self {
            state: State::new(durability),
            bodies: Bodies::default(),
            lost: Lost::default(),
            queue: Vec::new(),
            applied: 0,
        }
    }

    pub fn waiting(&self) -> usize {
        self.queue.len() - self.applied
    }

    pub fn enqueue(&mut self, kind: Kind, annex: AnnexKey, write: impl FnOnce(&mut Vec<u8>)) {
        self.queue.push(kind as u8);
        self.queue.extend_from_slice(&annex.0.to_le_bytes());
        self.queue.extend_from_slice(&[0; 4]);
        let start = self.queue.len();
        write(&mut self.queue);
        let length = (self.queue.len() - start) as u32;
        self.queue[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    pub fn apply(
        &mut self,
        key: StreamKey,
        annexes: &mut Slab<Annex>,
        budget: &mut Budget,
        observer: &mut impl Observer,
    ) {
        while let Some((head, rest)) = self.queue[self.applied..].split_first_chunk::<HEAD>() {
            let annex = AnnexKey(u32::from_le_bytes([head[1], head[2], head[3], head[4]]));
            let entry = &rest[..u32::from_le_bytes([head[5], head[6], head[7], head[8]]) as usize];
            if head[0] == Kind::Change as u8 {
                let change = Change::decode(entry).expect("it was encoded here");
                if let Change::Erase(seq) = change {
                    self.bodies.erase(seq);
                }
                let mut effects = Keeper { key, bodies: &mut self.bodies, observer };
                let Applied::Done(removed) = self.state.apply(&change, budget, &mut effects) else {
                    return;
                };
                observer.settled(key, Ok(removed));
                if self.state.is_deleted() {
                    return;
                }
            } else {
                if head[0] == Kind::Delete as u8 {
                    annexes.try_remove(annex.0 as usize);
                } else if let Some(annex) = annexes.get_mut(annex.0 as usize) {
                    if head[0] == Kind::Replace as u8 {
                        annex.entries.clear();
                    }
                    annex.entries.push(entry.into());
                }
                observer.annex_settled(key, annex, Ok(()));
            }
            self.applied += HEAD + entry.len();
        }
        self.queue.clear();
        self.applied = 0;
    }
}

/// Keeps the bodies in step with the index, and tells the observer.
struct Keeper<'a, O> {
    key: StreamKey,
    bodies: &'a mut Bodies,
    observer: &'a mut O,
}

impl<O: Observer> Effects for Keeper<'_, O> {
    fn stored(&mut self, message: &Stored, previous: StreamSeq) {
        self.bodies.push(message);
        self.observer.stored(self.key, message, previous);
    }

    fn released(&mut self, seq: StreamSeq, _size: u64) {
        self.bodies.remove(seq);
    }

    fn removed(&mut self, removal: Removal) {
        self.observer.removed(self.key, removal);
    }
}
