//! The machine: which CPUs the servers and the load get, and how to describe it.

use std::{fs, io};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Cpus {
    pub server: usize,
    pub load: usize,
}

impl Cpus {
    /// Picks two of the CPUs that we may use, on different cores if there are any.
    pub fn choose() -> Result<Self> {
        let mut allowed = allowed()?.into_iter();
        let server = allowed.next().context("the affinity mask is empty")?;
        let load = allowed.min_by_key(|&cpu| core_of(cpu) == core_of(server));
        Ok(Self { server, load: load.context("two CPUs are needed, and only one is allowed")? })
    }

    /// The server's CPUs and the load's: one each, or both for both.
    pub fn divide(self, is_shared: bool) -> (CpuSet, CpuSet) {
        let (mut server, mut load) = (CpuSet::new(), CpuSet::new());
        server.set(self.server);
        load.set(self.load);
        if is_shared {
            server.set(self.load);
            load.set(self.server);
        }
        (server, load)
    }
}

pub fn allowed() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// The same for all hardware threads of a core.
pub fn core_of(cpu: usize) -> Option<Vec<u8>> {
    fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()
}

pub fn mask_of(cpus: &[usize]) -> CpuSet {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    mask
}

/// Confines the calling thread, and what it starts from now on.
pub fn confine(cpus: &CpuSet) -> io::Result<()> {
    Ok(sched_setaffinity(None, cpus)?)
}

/// The servers inherit the raised limit.
pub fn raise_descriptor_limit() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).context("cannot raise the limit on open files")
}

#[derive(Serialize)]
pub struct Machine {
    pub processor: String,
    pub cpu_count: usize,
    pub kernel: String,
    pub cpus: Cpus,
}

impl Machine {
    /// Call this before `confine`, which hides CPUs.
    pub fn describe(cpus: Cpus) -> Result<Self> {
        let system = rustix::system::uname();
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
        // ARM kernels name no model.
        let architecture = system.machine().to_string_lossy();
        Ok(Self {
            processor: proc_field(&cpuinfo, "model name").unwrap_or(&architecture).to_owned(),
            cpu_count: sched_getaffinity(None)?.count() as usize,
            kernel: format!("Linux {}", system.release().to_string_lossy()),
            cpus,
        })
    }
}

/// Finds `name: value` in the text of a file from /proc.
pub fn proc_field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
