//! Which CPUs a server of many shards gets, and which are left for the load.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use crate::machine;

/// The CPUs that we may use, each with something that names its core.
pub struct Topology(Vec<(usize, Vec<u8>)>);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Division {
    pub server: Vec<usize>,
    pub load: Vec<usize>,
    pub is_shared: bool,
}

impl Topology {
    /// Call this before `confine`, which hides CPUs.
    pub fn read() -> Result<Self> {
        let core = |cpu: usize| machine::core_of(cpu).unwrap_or(cpu.to_string().into());
        Ok(Self(machine::allowed()?.into_iter().map(|cpu| (cpu, core(cpu))).collect()))
    }

    /// The load costs about what midge does, so it needs as many CPUs, or else shares them all.
    pub fn divide(&self, shards: usize) -> Division {
        // One thread of every core comes before the second of any.
        let mut seen = HashSet::new();
        let (mut all, seconds): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| seen.insert(&it.1));
        all.extend(seconds);
        let (server, rest) = all.split_at(shards.min(all.len()));
        let apart = rest.iter().filter(|it| server.iter().all(|taken| taken.1 != it.1));
        let apart: Vec<_> = apart.copied().collect();
        let load = [&apart[..], rest].into_iter().find(|it| it.len() >= shards);
        let numbers = |cpus: &[&(usize, Vec<u8>)]| cpus.iter().map(|it| it.0).collect();
        let is_shared = load.is_none();
        Division { server: numbers(server), load: numbers(load.unwrap_or(&all)), is_shared }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_keeps_off_the_servers_cores_and_then_its_cpus_while_it_can() {
        // Four cores of two threads.
        let topology = Topology((0..8).map(|cpu| (cpu, vec![cpu as u8 / 2])).collect());
        let all = &[0, 2, 4, 6, 1, 3, 5, 7][..];
        for (shards, server, load, is_shared) in [
            (1, &[0][..], &[2, 4, 6, 3, 5, 7][..], false),
            (2, &[0, 2], &[4, 6, 5, 7], false),
            (4, &[0, 2, 4, 6], &[1, 3, 5, 7], false),
            (5, &[0, 2, 4, 6, 1], all, true),
            (16, all, all, true),
        ] {
            let expected = Division { server: server.into(), load: load.into(), is_shared };
            assert_eq!(topology.divide(shards), expected);
        }
    }
}
