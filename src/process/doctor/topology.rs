//! The CPUs that this process may use, and which of them should have shards.

use std::collections::BTreeSet;
use std::{fs, io, thread};

use midge_shards::cpus;

use super::{Finding, setting};

/// From this many cores, one is worth more to interrupts and the other threads than as a shard.
const CORES_TO_SPARE_ONE: usize = 4;

pub struct Topology {
    /// In rising order.
    cpus: Vec<Cpu>,
    /// In whole CPUs, and no more than there are.
    quota: usize,
}

struct Cpu {
    number: usize,
    /// The same for the hardware threads of one core.
    core: String,
    node: Option<usize>,
    governor: Option<String>,
}

impl Topology {
    pub fn read() -> io::Result<Self> {
        let cpus = cpus::allowed()?.into_iter().map(Cpu::read).collect();
        Ok(Self { cpus, quota: thread::available_parallelism()?.get() })
    }

    pub fn findings(&self) -> Vec<Finding> {
        let numbers: Vec<_> = self.cpus.iter().map(|cpu| cpu.number).collect();
        let nodes: BTreeSet<_> = self.cpus.iter().map(|cpu| cpu.node).collect();
        let (count, list, cores) = (numbers.len(), cpus::ranges(&numbers), self.cores().len());
        let text = format!("{count} allowed ({list}); cores: {cores}; NUMA nodes: {}", nodes.len());
        let mut findings = vec![Finding::ok("CPUs", text).warn_if(
            self.quota < count,
            format_args!(
                "a quota allows only {}, and a throttled shard stalls the others",
                self.quota
            ),
        )];
        let governors: BTreeSet<_> =
            self.cpus.iter().filter_map(|it| it.governor.as_deref()).collect();
        if !governors.is_empty() {
            let is_thrifty = governors.iter().any(|&governor| governor != "performance");
            let finding = Finding::ok("governor", Vec::from_iter(governors).join(", "));
            findings.push(finding.warn_if(is_thrifty, "`performance` gives steadier latency"));
        }
        findings
    }

    /// A comment with the reason, and a `shards` block.
    pub fn proposal(&self) -> String {
        let cores = self.cores();
        if self.quota < self.cpus.len() {
            let count = self.quota.min(cores.len());
            return format!(
                "# As many as the quota can keep running. Others use these CPUs too, so none is pinned.\n\
                 shards {{ count: {count}, pin: false }}"
            );
        }
        let (spared, reason) = match cores.len() {
            CORES_TO_SPARE_ONE.. => {
                (1, " but the first, which is left for interrupts and other threads")
            }
            _ => (0, ""),
        };
        let list = cpus::ranges(&cores[spared..]);
        format!("# One for each core{reason}.\nshards {{ cpus: \"{list}\" }}")
    }

    /// The first CPU of each.
    fn cores(&self) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        self.cpus.iter().filter(|cpu| seen.insert(&cpu.core)).map(|cpu| cpu.number).collect()
    }
}

impl Cpu {
    fn read(number: usize) -> Self {
        let home = format!("/sys/devices/system/cpu/cpu{number}");
        let mut names =
            fs::read_dir(&home).into_iter().flatten().flatten().map(|it| it.file_name());
        Self {
            number,
            core: setting(&format!("{home}/topology/thread_siblings_list"))
                .unwrap_or(number.to_string()),
            node: names.find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok()),
            governor: setting(&format!("{home}/cpufreq/scaling_governor")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_get_whole_cores_within_the_quota() {
        for (cores, quota, expected) in [
            ("a", 1, r#"cpus: "0""#),
            ("abc", 3, r#"cpus: "0-2""#),
            ("aabb", 4, r#"cpus: "0,2""#),
            ("abcdabcd", 8, r#"cpus: "1-3""#),
            ("aabbccdd", 8, r#"cpus: "2,4,6""#),
            ("abcdabcd", 2, "count: 2, pin: false"),
            ("abcdabcd", 6, "count: 4, pin: false"),
        ] {
            let cpu = |(number, core): (usize, char)| Cpu {
                number,
                core: core.into(),
                node: None,
                governor: None,
            };
            let proposal =
                Topology { cpus: cores.char_indices().map(cpu).collect(), quota }.proposal();
            assert!(proposal.ends_with(&format!("\nshards {{ {expected} }}")), "{proposal}");
        }
    }
}
