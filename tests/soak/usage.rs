//! The servers' memory, descriptors and disks, which must not grow with the time or the faults.

use std::fs;
use std::time::Duration;

use crate::cluster::{Cluster, SERVERS, STEADY};
use crate::disk;
use crate::history::Time;

const MIB: u64 = 1 << 20;
/// Streams, duplicate windows and journals take a few minutes to fill. So a shorter run is held
/// only to the ceilings.
const SHORTEST_FLAT_RUN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// What is resident, but for the program's own file.
    Memory,
    Descriptors,
    Disk,
}

/// Of every server, in a quiet spell.
#[derive(Clone, Debug)]
pub struct Sample {
    time: Time,
    figures: [[u64; Resource::ALL.len()]; SERVERS],
}

#[derive(Default)]
pub struct Usage {
    pub samples: Vec<Sample>,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Descriptors, Self::Disk];

    fn ceiling(self) -> u64 {
        match self {
            Self::Memory => 256 * MIB,
            Self::Descriptors => 256,
            Self::Disk => disk::SIZE as u64 / 2,
        }
    }

    /// What may be added while it counts as flat. For a disk that is a segment and a block.
    fn slack(self) -> u64 {
        match self {
            Self::Memory => 4 * MIB,
            Self::Descriptors => 8,
            Self::Disk => 8 * MIB,
        }
    }

    pub fn show(self, figure: u64) -> String {
        match self {
            Self::Descriptors => figure.to_string(),
            Self::Memory | Self::Disk => format!("{:.1} MiB", figure as f64 / MIB as f64),
        }
    }
}

impl Usage {
    pub fn sample(&mut self, time: Time, cluster: &Cluster) {
        let figures = std::array::from_fn(|number| {
            let server = &cluster.servers[number];
            let pid = server.process.as_ref().expect("all run in a quiet spell").pid();
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            let kib = ["RssAnon:", "RssShmem:"].map(|name| {
                let line = status.lines().find_map(|line| line.strip_prefix(name));
                line.map_or(0, |it| it.trim_end_matches("kB").trim().parse::<u64>().unwrap())
            });
            let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
            [(kib[0] + kib[1]) << 10, descriptors as u64, server.disk.used()]
        });
        self.samples.push(Sample { time, figures });
    }

    /// The median in each fifth of the samples.
    pub fn fifths(&self, server: usize, resource: Resource) -> Vec<u64> {
        let count = self.samples.len();
        let median = |fifth: usize| {
            let part = &self.samples[fifth * count / 5..((fifth + 1) * count).div_ceil(5)];
            let mut figures =
                Vec::from_iter(part.iter().map(|it| it.figures[server][resource as usize]));
            figures.sort_unstable();
            figures.get(figures.len() / 2).copied()
        };
        (0..5).filter_map(median).collect()
    }

    pub fn peak(&self, server: usize, resource: Resource) -> u64 {
        self.samples.iter().map(|it| it.figures[server][resource as usize]).max().unwrap_or(0)
    }

    /// The first fifth is for warming up, and the last is held against the second.
    pub fn complaints(&self) -> Vec<String> {
        let is_long = self.samples.last().is_some_and(|it| it.time >= SHORTEST_FLAT_RUN);
        let mut complaints = Vec::new();
        for (server, resource) in (0..SERVERS).flat_map(|it| Resource::ALL.map(|of| (it, of))) {
            let peak = self.peak(server, resource);
            if peak > resource.ceiling() {
                complaints
                    .push(format!("{resource:?} of s{server} reached {}", resource.show(peak)));
            }
            // Another's memory only tells how long ago it was started.
            if is_long
                && (server == STEADY || resource != Resource::Memory)
                && let [_, early, _, _, late] = self.fifths(server, resource)[..]
                && late > early + resource.slack()
            {
                let [early, late] = [early, late].map(|it| resource.show(it));
                complaints.push(format!("{resource:?} of s{server} grew from {early} to {late}"));
            }
        }
        complaints
    }
}

#[test]
fn a_slow_leak_shows_but_warming_up_and_spikes_do_not() {
    let complaints = |resource: Resource, figure: &dyn Fn(u64) -> u64| {
        let sample = |minute| {
            let mut figures = [[0; 3]; SERVERS];
            figures[STEADY][resource as usize] = figure(minute);
            Sample { time: Duration::from_secs(60 * minute), figures }
        };
        Usage { samples: (0..30).map(sample).collect() }.complaints().join("\n")
    };
    for resource in Resource::ALL {
        let slack = resource.slack();
        assert_eq!(complaints(resource, &|minute| slack * minute.min(5)), "");
        assert_eq!(complaints(resource, &|minute| slack * if minute == 28 { 9 } else { 1 }), "");
        assert!(complaints(resource, &|minute| slack * minute / 10).contains("grew"));
        assert!(complaints(resource, &|_| resource.ceiling() + 1).contains("reached"));
    }
}
