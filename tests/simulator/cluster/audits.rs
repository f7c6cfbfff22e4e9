//! Once the cluster is well, holds all that its API gives against what each kind of client was told.

use std::time::Duration;

use serde_json::Value;
use tracing::info;

use super::mix::Cast;
use super::world::{CALL_LIFETIME, PATIENCE, RECOVERY, World, connections};
use crate::simulator::jetstream::audit::Audit;
use crate::simulator::jetstream::copies::{Asker, send_calls, take_answers};
use crate::simulator::jetstream::ledger::{ACK_WAIT, Deletion, Kind};
use crate::simulator::jetstream::restorer::Fate;
use crate::simulator::jetstream::{Outcome, verdict};

/// For a stream that sleeps to notice that its clock has been set forward.
const CLOCK_NOTICE: Duration = Duration::from_secs(62);
/// How long a restore waits for its client, and a little more.
const RESTORE_PATIENCE: Duration = Duration::from_secs(11);
const DRAIN_INTERVAL: Duration = Duration::from_millis(1500);

impl World {
    pub fn audit(&mut self) -> Outcome {
        // Through a victim if there is one, since its own replicas answer its direct gets.
        let any = self.random.usize(..self.site.peers);
        let server = self.random.choice(&self.mix.victims).copied().unwrap_or(any);
        // Otherwise the audit's first question could wake a stream, and so change the later answers.
        let mut streams = self.crowd.clients.streams.iter();
        let has_aging =
            streams.any(|it| it.kind == Kind::Aging && it.life.deletion != Deletion::Confirmed);
        if self.weather.has_moved_a_clock && (has_aging || self.crowd.has(Cast::Publishers)) {
            self.doze(CLOCK_NOTICE)?;
        }
        info!("AUDIT on s{server}");
        for cast in self.mix.casts.clone() {
            match cast {
                Cast::Ledger => self.audit_ledger(server)?,
                Cast::Publishers => self.audit_publishers(server)?,
                Cast::Copies => self.audit_copies()?,
                Cast::Restores => self.audit_restores(server)?,
                // Its workers can be drained only once.
                Cast::Steering => {}
            }
        }
        Ok(())
    }

    pub fn audit_steering(&mut self) -> Outcome {
        let end = self.site.clock.tick() + RECOVERY;
        while !self.crowd.steering.is_done() && self.site.clock.tick() < end {
            self.crowd.steering.drain(&connections(&mut self.site, 0).steering);
            self.pass_until(DRAIN_INTERVAL, |world| world.crowd.steering.is_done())?;
        }
        self.crowd.steering.verdict()
    }

    fn audit_ledger(&mut self, server: usize) -> Outcome {
        // Over a slow link a pull's redeliveries would fall due as fast as they arrive, for ever.
        let delay_max = std::mem::take(&mut self.site.switchboard.delay_max);
        let streams = std::mem::take(&mut self.crowd.clients.streams);
        let mut audit = Audit::begin(&streams, &connections(&mut self.site, server).auditor);
        for patience in [ACK_WAIT, PATIENCE] {
            let end = self.site.clock.tick() + patience;
            while !(self.advance(end)? || patience == PATIENCE && audit.is_answered()) {
                audit.listen(&mut connections(&mut self.site, server).auditor)?;
            }
        }
        self.site.switchboard.delay_max = delay_max;
        let findings = audit.end(self.site.clock.tick())?;
        verdict::check(&streams, &findings)?;
        self.crowd.clients.streams = streams;
        // The next update is not to scale it, as one that has failed may have tried.
        for (&id, found) in &findings.streams {
            let replicas = found.info["config"]["num_replicas"].as_u64();
            self.crowd.clients.streams[id].replicas = replicas.map(|count| count as usize);
        }
        self.hang_up()
    }

    fn audit_publishers(&mut self, server: usize) -> Outcome {
        let wall = self.site.machines[0].clock.wall();
        let auditor = &connections(&mut self.site, server).auditor;
        let mut reading = self.crowd.publishers.read(true, auditor, wall);
        let mut end = self.site.clock.tick() + PATIENCE;
        while !(reading.is_answered() || self.advance(end)?) {
            // A long stream may come over a narrow link.
            let renewed = self.site.clock.tick() + PATIENCE;
            let auditor = &mut connections(&mut self.site, server).auditor;
            end = if auditor.frames.is_empty() { end } else { renewed };
            reading.listen(auditor)?;
        }
        self.crowd.clients.sights.extend(self.crowd.publishers.check(&reading)?);
        Ok(())
    }

    fn audit_copies(&mut self) -> Outcome {
        let copies = std::mem::take(&mut self.crowd.copies);
        copies.check(RECOVERY.as_secs() as usize, self)?;
        self.crowd.clients.sights.extend((copies.acknowledged() > 0).then_some("a copy"));
        self.crowd.copies = copies;
        Ok(())
    }

    fn audit_restores(&mut self, server: usize) -> Outcome {
        if self.crowd.restorer.attempts.iter().any(|it| it.fate != Fate::Acknowledged) {
            self.crowd.clients.sights.insert("a restore cut short");
            self.doze(RESTORE_PATIENCE)?;
            self.await_health()?;
        }
        self.crowd.restorer.ask(&connections(&mut self.site, server).auditor);
        // A direct get may wait for one repair after another.
        let mut frames = Vec::new();
        loop {
            self.doze(PATIENCE)?;
            let more = &mut connections(&mut self.site, server).auditor.frames;
            let is_over = more.is_empty();
            frames.append(more);
            if is_over || self.crowd.restorer.is_answered(&frames) {
                break;
            }
        }
        self.crowd.restorer.check(&frames)
    }
}

/// Calls go through the first server, which runs whenever any are made.
impl Asker for World {
    fn ask(&mut self, calls: &[(String, Value)]) -> Outcome<Vec<Value>> {
        send_calls(calls, &connections(&mut self.site, 0).auditor);
        let end = self.site.clock.tick() + CALL_LIFETIME + PATIENCE;
        while connections(&mut self.site, 0).auditor.frames.len() < calls.len()
            && !self.advance(end)?
        {}
        Ok(take_answers(calls.len(), &mut connections(&mut self.site, 0).auditor))
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        World::pass(self, time)
    }
}
