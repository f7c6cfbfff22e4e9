//! Gathers the frames of all groups into a batch for each shard and lane.

use std::collections::BTreeMap;

use crate::wire::{self, Frame, Sender};
use crate::{Address, Lane, Machine};

pub(crate) struct Outbox {
    sender: Sender,
    batch_bytes: usize,
    batches: BTreeMap<(Lane, Address), Vec<Vec<u8>>>,
}

impl Outbox {
    pub fn new(sender: Sender, batch_bytes: usize) -> Self {
        Self { sender, batch_bytes, batches: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn push(&mut self, to: Address, frame: &Frame) {
        // A replica that is catching up may take its own predecessor for a member.
        if to.server != self.sender.server {
            frame.encode(self.open(frame.body.lane(), to));
        }
    }

    /// Sees that there is a batch, if only an empty one.
    pub fn pulse(&mut self, to: Address) {
        self.open(Lane::Control, to);
    }

    pub fn send(&mut self, machine: &mut impl Machine) {
        while let Some(((lane, to), batches)) = self.batches.pop_first() {
            for mut batch in batches {
                wire::finish(&mut batch);
                machine.send(to, lane, &batch);
            }
        }
    }

    fn open(&mut self, lane: Lane, to: Address) -> &mut Vec<u8> {
        let batches = self.batches.entry((lane, to)).or_default();
        if batches.last().is_none_or(|batch| batch.len() >= self.batch_bytes) {
            batches.push(wire::start(self.sender));
        }
        batches.last_mut().expect("one is open")
    }
}
