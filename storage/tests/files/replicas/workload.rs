//! Several replicas that are written to, overwritten, restarted and discarded at random.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use midge_storage::disk::Simulated;

use super::group::{Group, State};
use crate::rig::{self, Event, Place, Rig, Setup};

pub struct Workload {
    pub rig: Rig,
    pub random: Rng,
    /// A label is a place in this.
    pub groups: Vec<Group>,
    pub failures: usize,
}

impl Workload {
    pub fn new(seed: u64, setup: Setup) -> Self {
        let (rig, random) = (Rig::open(Simulated::new(seed), setup), Rng::with_seed(seed));
        Self { rig, random, groups: Vec::new(), failures: 0 }
    }

    pub fn step(&mut self) {
        let Self { rig, random, groups, .. } = self;
        let mut alive: Vec<_> = groups.iter_mut().filter(|group| group.is_alive()).collect();
        if alive.len() < 3 {
            groups.push(Group::create(rig, groups.len() as u8, random));
        } else if random.bool() {
            let group = alive.swap_remove(random.usize(..alive.len()));
            group.stir(&mut rig.shards[group.place.unwrap().0], random);
        }
        if random.bool() {
            rig.now += Duration::from_millis(10);
        }
        // So that writes are also started between a failure and the news of it.
        if random.u8(..4) > 0 {
            self.hear_written();
        }
        self.advance();
    }

    /// Checks what `disk` recovers to, and returns it opened.
    pub fn check(&self, disk: Simulated, setup: Setup) -> Result<Rig, String> {
        let mut rig = Rig::open(disk, setup);
        if !rig.damage.is_empty() {
            return Err(format!("damage is reported: {:?}", rig.damage));
        }
        let places = places(&rig);
        for (label, group) in self.groups.iter().enumerate() {
            group.check(&mut rig, places.get(&label).copied())?;
        }
        Ok(rig)
    }

    /// The same as [`Workload::resume`], with room to get rid of all that was erased.
    pub fn restart(&mut self, disk: Simulated, setup: Setup) -> Result<(), String> {
        self.resume(disk, setup).map(|()| self.assert_erased())
    }

    /// Goes on from whatever `disk` recovers to.
    pub fn resume(&mut self, disk: Simulated, setup: Setup) -> Result<(), String> {
        self.rig = self.check(disk, setup)?;
        let places = places(&self.rig);
        for (label, group) in self.groups.iter_mut().enumerate() {
            let place = places.get(&label).copied();
            let written = group.check(&mut self.rig, place)?;
            group.resume(&self.rig, place.zip(written));
        }
        Ok(())
    }

    /// Commits all that was proposed.
    pub fn drain(&mut self) {
        for _ in 0..1_000_000 {
            self.hear_written();
            let Self { rig, groups, .. } = self;
            let mut is_busy = false;
            for group in groups {
                is_busy |= group.place.is_some_and(|it| !group.settle(&mut rig.shards[it.0]));
            }
            if !is_busy {
                return;
            }
            self.advance();
        }
        panic!("it waits for ever");
    }

    /// The same, and then compares what is served.
    pub fn settle(&mut self) {
        self.drain();
        self.rig.rest();
        for group in self.groups.iter().filter(|group| group.is_alive()) {
            let (place, expected) = (group.place.unwrap(), group.state());
            assert_eq!(State::read(&mut self.rig, place, expected.erased.clone()), expected);
        }
        self.assert_erased();
        assert!(self.rig.shards.iter().all(|it| it.backlog() == 0 && it.obstacle().is_none()));
    }

    fn assert_erased(&self) {
        for group in self.groups.iter().filter(|group| group.is_alive()) {
            for body in group.state().erased {
                assert_eq!(rig::holders(&self.rig.disk, &body), [""; 0].map(std::path::Path::new));
            }
        }
    }

    fn advance(&mut self) {
        // News that is not taken would keep the disk from its turn.
        if self.random.bool() {
            self.rig.disk.step();
            self.rig.turn();
        } else {
            self.rig.advance();
        }
        for event in std::mem::take(&mut self.rig.events) {
            match event {
                Event::Settled(place, _) | Event::AnnexSettled(place, ..) => {
                    self.group(place).unsettled -= 1;
                }
                Event::Discarded(place) => self.group(place).hear_discarded(),
                _ => {}
            }
        }
    }

    fn hear_written(&mut self) {
        for shard in 0..self.rig.shards.len() {
            while let Some((key, is_flushed)) = self.rig.shards[shard].next_written() {
                self.failures += usize::from(!is_flushed);
                self.group((shard, key)).hear_written(is_flushed);
            }
        }
    }

    fn group(&mut self, place: Place) -> &mut Group {
        let group = self.groups.iter_mut().find(|group| group.place == Some(place));
        group.expect("a replica that has gone is not heard of")
    }
}

/// By their labels.
pub fn places(rig: &Rig) -> BTreeMap<usize, Place> {
    let labelled = |it: &Place| Some((usize::from(rig.shards[it.0].label(it.1)?[0]), *it));
    rig.adopted.iter().filter_map(labelled).collect()
}
