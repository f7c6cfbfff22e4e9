//! The course of a run: storms and quiet spells, a last look at every store, and the verdict.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use crate::audit::{Auditor, is_at_rest};
use crate::client::runtime;
use crate::cluster::{Cluster, SERVERS, STEADY, Server, Verdict};
use crate::damage::has_blocks;
use crate::faults::Weather;
use crate::history::Recorder;
use crate::load::{Load, create_streams};
use crate::network::Network;
use crate::streams::Retention;
use crate::usage::Usage;
use crate::{Plan, check, report};

const SECOND: Duration = Duration::from_secs(1);

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub recorder: &'a Arc<Recorder>,
    pub cluster: Cluster,
    pub weather: Weather<'a>,
    pub usage: Usage,
    /// For each storm, from its end until all was well.
    pub healing_times: Vec<Duration>,
    /// See [`Server::remove_strays`].
    pub strays: usize,
    auditor: Auditor<'a>,
}

/// Returns the promises that were broken.
pub fn run(plan: &Plan, network: Network) -> Vec<String> {
    let (recorder, retention) = (&Arc::new(Recorder::new()), Retention::for_run_of(plan.length));
    let mut run = Run {
        plan,
        recorder,
        cluster: Cluster::start(plan),
        weather: Weather::new(plan, network, recorder),
        usage: Usage::default(),
        healing_times: Vec::new(),
        strays: 0,
        auditor: Auditor::new(recorder, retention),
    };
    let verdict = run.under_load(retention).and_then(|()| run.after_a_restart());

    let history = recorder.history().clone();
    history.save(&plan.folder.join("history")).unwrap();
    let samples = Vec::from_iter(run.usage.samples.iter().map(|it| format!("{it:?}")));
    fs::write(plan.folder.join("samples"), samples.join("\n")).unwrap();
    report::print(&run, &history);

    let mut complaints = Vec::from_iter(verdict.clone().err());
    complaints.extend(check::complaints(&history));
    if verdict.is_ok() {
        complaints.extend(check::jobs_left_undone(&history));
    }
    complaints.extend(run.usage.complaints());
    complaints
}

impl Run<'_> {
    fn under_load(&mut self, retention: Retention) -> Verdict {
        self.cluster.until(Cluster::is_healthy)?;
        self.cluster.until(|_| runtime().block_on(create_streams(retention)))?;
        let load = Load::start(self.recorder.clone(), retention, self.plan.seed);
        let verdict = self.storms(&load).and_then(|()| {
            load.drain();
            self.cluster.until(is_at_rest)
        });
        load.finish();
        verdict
    }

    fn storms(&mut self, load: &Load) -> Verdict {
        self.heal(load)?;
        // Else there could be none to damage, and a fault could keep it from writing one.
        self.cluster.until(|it| has_blocks(&it.servers[STEADY].store()))?;
        while self.recorder.now() < self.plan.length || !self.weather.has_had_every_fault() {
            let damaged = self.weather.storm(&mut self.cluster)?;
            let took = self.heal(load)?;
            self.recorder.note(format!("healed in {took:.1?}"));
            self.healing_times.push(took);
            if let Some(server) = damaged {
                self.auditor.distrust(server);
                self.strays += self.cluster.servers[server].remove_strays();
            }
            // Audits are most of a short run's work, and its last one reads enough of the rest.
            if damaged.is_some() || self.plan.length >= 60 * SECOND {
                self.auditor.audit()?;
            }
            self.usage.sample(self.recorder.now(), &self.cluster);
            for _ in 0..(self.plan.length.as_secs() / 60).min(6) {
                self.cluster.pass(SECOND)?;
                self.usage.sample(self.recorder.now(), &self.cluster);
            }
        }
        Ok(())
    }

    /// Waits until every server is healthy, and every kind of work succeeds through each.
    fn heal(&mut self, load: &Load) -> Verdict<Duration> {
        let start = self.recorder.now();
        self.cluster
            .until(|it| load.has_all_succeeded_since(start).and_then(|()| it.is_healthy()))?;
        Ok(self.recorder.now() - start)
    }

    /// With all servers killed, no cache can stand in for a file.
    fn after_a_restart(&mut self) -> Verdict {
        self.recorder.note("Kill of all".into());
        self.cluster.servers.iter_mut().try_for_each(Server::kill)?;
        self.start_all()?;
        (0..SERVERS).for_each(|server| self.auditor.distrust(server));
        self.auditor.audit()?;
        self.cluster.until(is_at_rest)?;

        // Damage that no read has met is left to the scrub, which begins some seconds after a start.
        let mut verdict = self.stop_and_check()?;
        for seconds in [8, 30] {
            if verdict.is_err() {
                self.start_all()?;
                self.cluster.pass(seconds * SECOND)?;
                verdict = self.stop_and_check()?;
            }
        }
        verdict
    }

    fn start_all(&mut self) -> Verdict {
        self.cluster.servers.iter_mut().for_each(Server::start);
        self.cluster.until(Cluster::is_healthy)
    }

    /// The inner verdict is on the stores.
    fn stop_and_check(&mut self) -> Verdict<Verdict> {
        self.recorder.note("Stop of all".into());
        self.cluster.servers.iter_mut().try_for_each(Server::stop)?;
        Ok(self.cluster.servers.iter().try_for_each(Server::has_a_sound_store))
    }
}
