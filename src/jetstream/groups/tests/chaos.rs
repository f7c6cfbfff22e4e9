//! Every fault at once, from a seed.

use std::time::Duration;

use midge_storage::Durability;
use midge_storage::disk::Operation;

use super::site::{Site, names};
use crate::jetstream::groups::Kind;

const SEEDS: u64 = 6;

/// What has happened to a group since it was last whole.
#[derive(Clone, Default)]
struct Exposure {
    losses: usize,
    fewest_voters: usize,
    /// Half of its replicas or more have lost their state, so it owes only what it acknowledges later.
    is_excused: bool,
}

struct Chaos {
    site: Site,
    exposures: Vec<Exposure>,
    /// Whether any number of servers may be wiped at once.
    is_reckless: bool,
}

impl Chaos {
    fn run(seed: u64) {
        let site = Site::new(3 + 2 * (seed as usize % 2), seed);
        let mut chaos = Self { site, exposures: Vec::new(), is_reckless: seed % 3 == 2 };
        for round in 0..60 {
            if round % 12 == 0 {
                chaos.create(if round == 12 { Durability::Memory } else { Durability::File });
            }
            chaos.strike();
            for _ in 0..chaos.site.random.usize(1..12) {
                (0..chaos.exposures.len()).for_each(|asset| chaos.site.publish(asset));
                let time = chaos.site.random.u64(10..150);
                chaos.site.run(Duration::from_millis(time));
            }
            chaos.review();
            if round % 20 == 19 {
                chaos.heal();
            }
        }
    }

    fn create(&mut self, durability: Durability) {
        self.site.start(0);
        let servers = self.choose_servers();
        self.site.create(&servers, Kind::Stream, durability);
        self.exposures.push(Exposure { fewest_voters: servers.len(), ..Exposure::default() });
    }

    fn choose_servers(&mut self) -> Vec<usize> {
        let mut servers = Vec::from_iter(0..self.site.nodes.len());
        self.site.random.shuffle(&mut servers);
        servers.truncate([1, 2, 3, 3, 3, 3, 5][self.site.random.usize(..7)]);
        servers
    }

    fn strike(&mut self) {
        let size = self.site.nodes.len();
        let (at, other) = (self.site.random.usize(..size), self.site.random.usize(..size));
        match self.site.random.u8(..16) {
            0..=1 => self.end(at, false),
            2 if other == 0 => (0..size).for_each(|at| self.end(at, false)),
            3 if self.is_reckless || self.site.is_metadata_whole() => self.end(at, true),
            4 => self.site.isolate(at),
            5 => _ = self.site.cuts.insert((at, other)),
            6 => self.site.loss = 0.2,
            7 if self.site.nodes[at].is_some() => self.site.disks[at].fail_next(Operation::Flush),
            8..=9 => {
                let (asset, servers) =
                    (self.site.random.usize(..self.exposures.len()), self.choose_servers());
                let exposure = &mut self.exposures[asset];
                exposure.fewest_voters = exposure.fewest_voters.min(servers.len());
                self.site.assets[asset].seat.move_to(names(&servers));
            }
            13 if self.site.nodes[at].is_some() && self.site.is_metadata_whole() => {
                // Damage to the last moments before a crash is taken for a torn write.
                self.site.run(Duration::from_millis(400));
                self.expose(at, true);
                self.site.cut_power(at);
                self.site.damage_journal(at, 2 * other);
            }
            10..=12 => (self.site.cuts, self.site.loss) = Default::default(),
            _ => self.site.start_all(),
        }
    }

    fn end(&mut self, at: usize, is_wiped: bool) {
        self.expose(at, is_wiped);
        if is_wiped { self.site.wipe(at) } else { self.site.cut_power(at) }
    }

    /// The server is about to stop.
    fn expose(&mut self, at: usize, loses_disk: bool) {
        for (asset, exposure) in self.site.assets.iter().zip(&mut self.exposures) {
            let mut holders = asset.seat.servers.iter().chain(&asset.seat.leaving);
            let is_lost = loses_disk || asset.durability == Durability::Memory;
            exposure.losses += usize::from(is_lost && holders.any(|it| *it == names(&[at])[0]));
            exposure.is_excused |= 2 * exposure.losses >= exposure.fewest_voters;
        }
    }

    fn review(&mut self) {
        for (at, exposure) in self.exposures.iter_mut().enumerate() {
            let group = self.site.assets[at].label.group;
            let voters = self.site.assets[at].seat.servers.len();
            if self.site.is_whole(at) && self.site.holders(group).len() == voters {
                let lost = self.site.lost(at);
                assert!(exposure.is_excused || lost.is_empty(), "{group:?} has lost {lost:?}");
                self.site.assets[at].acknowledged.retain(|number| !lost.contains(number));
                self.site.assets[at].seat.settle();
                *exposure = Exposure { fewest_voters: voters, ..Exposure::default() };
            }
        }
        assert!(self.site.metadata().len() <= 1, "it was founded twice");
    }

    fn heal(&mut self) {
        (self.site.cuts, self.site.loss) = Default::default();
        self.site.start_all();
        self.site.settle();
        (0..self.exposures.len()).for_each(|asset| self.site.fill(asset, 1));
        self.site.settle();
        self.review();
    }
}

#[test]
fn nothing_acknowledged_is_lost_while_a_majority_keeps_its_state_and_every_group_recovers() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("MIDGE_SEED");
    let count = number("MIDGE_SEEDS").unwrap_or(if first.is_some() { 1 } else { SEEDS });
    for seed in (first.unwrap_or(0)..).take(count as usize) {
        println!("MIDGE_SEED={seed}");
        Chaos::run(seed);
    }
}
