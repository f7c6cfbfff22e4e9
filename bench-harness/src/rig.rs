//! Fresh servers for one measurement, on their CPUs and with their stores.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rustix::thread::CpuSet;
use tempfile::TempDir;

use crate::load::Trial;
use crate::machine::{self, Cpus};
use crate::server::{self, Program, Server};
use crate::stores::Stores;
use crate::workloads::Setup;

pub struct Rig<'a> {
    pub cpus: Cpus,
    pub stores: Option<&'a Stores>,
    pub duration: Duration,
    pub nats: Option<&'a Path>,
}

impl Rig<'_> {
    pub fn run<T>(
        &self,
        program: &Program,
        setup: &Setup,
        measure: impl FnOnce(&Trial) -> Result<T>,
    ) -> Result<T> {
        self.run_on(self.cpus.divide(setup.shares_cpus()), program, setup, measure)
    }

    pub fn run_on<T>(
        &self,
        (server_cpus, load_cpus): (CpuSet, CpuSet),
        program: &Program,
        setup: &Setup,
        measure: impl FnOnce(&Trial) -> Result<T>,
    ) -> Result<T> {
        let memberships = server::memberships(setup.servers)?;
        let disk = self.stores.filter(|_| setup.jetstream);
        let stores = memberships.iter().map(|_| disk.map(Stores::fresh).transpose());
        let stores = stores.collect::<Result<Vec<_>>>()?;
        let start = |at: usize, config: &str| {
            let store = stores[at].as_ref().map(TempDir::path);
            let config = format!("{}\n{config}", memberships[at]);
            let server = Server::start(program, setup, store, None, &config, &server_cpus)?;
            // The programs that the load starts inherit this.
            machine::confine(&load_cpus)?;
            Ok(server)
        };
        let cluster = (0..setup.servers).map(|at| start(at, "")).collect::<Result<Vec<_>>>()?;
        let server = &cluster[0];
        let far = server.start_dialler(program, setup, &server_cpus)?;
        machine::confine(&load_cpus)?;
        let trial = Trial {
            server,
            cluster: &cluster,
            far: far.as_ref(),
            start_again: &|config| start(0, config),
            dial: setup.dial,
            dial_publisher: setup.dial_publisher.unwrap_or(setup.dial),
            duration: self.duration,
            nats: self.nats,
        };
        measure(&trial).map_err(|error| server.explain(error))
    }
}
