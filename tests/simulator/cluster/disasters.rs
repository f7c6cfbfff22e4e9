//! Faults that are more than a minority's, and that a storm therefore lacks.
//!
//! Each strikes a cluster whose replicas are level. So as long as one of every group is left, nothing
//! may be lost.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::disk::Simulated;
use serde_json::json;
use tracing::info;

use super::damage;
use super::faults::{Mishap, VOUCHING};
use super::mix::{Cast, Mix, Storm};
use super::register;
use super::world::{PATIENCE, World, connections};
use crate::simulator::jetstream::copies::{Asker, decoded, take_answers};
use crate::simulator::jetstream::{Fault, Outcome, Violation};

/// For servers to be taken for offline, even if their links only fell silent.
const ABSENCE: Duration = Duration::from_secs(6);
/// For the first pass of the scrub to begin, and to end.
const SCRUBBING: Duration = Duration::from_secs(8);
/// What the metadata says when damage has left it for an operator to put right.
const BEYOND_HELP: [&str; 2] = ["has lost records to damage", "unknown to the cluster's metadata"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disaster {
    /// The disks of all but one replica of the smallest group are emptied.
    WipedQuorum,
    /// Two servers of five are removed while they are offline, and then return together.
    RemovedQuorum,
    /// A victim starts on an earlier state of its store, as after damage that cannot be seen.
    Relapse,
    /// Every server's files are damaged. This may lose what was acknowledged.
    Rot,
    /// So may this: all disks but one are emptied, and that one is damaged.
    Ruin,
    /// And this: all servers but one start on an earlier state of their stores, as from snapshots of
    /// their disks.
    Rewind,
}

impl Disaster {
    pub const ALL: [Self; 6] = [
        Self::WipedQuorum,
        Self::RemovedQuorum,
        Self::Relapse,
        Self::Rot,
        Self::Ruin,
        Self::Rewind,
    ];

    pub fn suits(self, mix: &Mix) -> bool {
        match self {
            Self::WipedQuorum => mix.fewest_replicas() > 1,
            Self::Relapse => !mix.victims.is_empty(),
            Self::RemovedQuorum => mix.peers == 5 && mix.fewest_replicas() < 5,
            Self::Rot | Self::Ruin => true,
            // Other clients' streams write by themselves, and would use the lost sequences again.
            Self::Rewind => mix.fewest_replicas() > 2 && mix.casts == [Cast::Ledger],
        }
    }
}

impl World {
    pub fn suffer(&mut self, disaster: Disaster) -> Outcome {
        info!("DISASTER {disaster:?}");
        match disaster {
            Disaster::WipedQuorum => self.wipe_quorum()?,
            Disaster::RemovedQuorum => self.remove_quorum()?,
            Disaster::Relapse => self.relapse()?,
            Disaster::Rot | Disaster::Ruin => return self.rot(disaster == Disaster::Ruin),
            Disaster::Rewind => return self.rewind(),
        }
        self.recover()?;
        self.audit()?;
        self.calm()?;
        self.await_health()
    }

    /// Damage that a storm has left may lie unseen until a start brings on the scrub. Until it is
    /// repaired, that replica could not stand for all.
    fn scrub(&mut self) -> Outcome {
        self.crowd.clients.expect_faults();
        for server in 0..self.site.peers {
            if self.site.machines[server].is_harmed {
                self.crowd.publishers.forget(1);
                self.site.switchboard.unplug(server, true);
                self.site.end(server, Simulated::kill, Instant::ZERO);
                self.pass(SCRUBBING)?;
                self.await_health()?;
            }
        }
        Ok(())
    }

    fn wipe_quorum(&mut self) -> Outcome {
        self.scrub()?;
        let count = self.mix.fewest_replicas() - 1;
        self.crowd.publishers.forget(count);
        for server in self.random.choose_multiple(0..self.site.peers, count) {
            let until = self.site.clock.tick() + Duration::from_millis(self.random.u64(..1000));
            self.site.end(server, |_| Simulated::new(self.random.u64(..)), until);
        }
        let kinds = [Mishap::Partition, Mishap::Loss, Mishap::Pause, Mishap::Kill];
        let mishaps = self.random.choose_multiple(kinds, 2);
        self.storm(&Storm { mishaps, moves: 50, moves_per_mishap: 10 })
    }

    fn remove_quorum(&mut self) -> Outcome {
        self.scrub()?;
        let mut holders = Vec::from_iter(0..self.site.peers);
        holders.retain(|&server| {
            let node = self.site.machines[server].node.as_mut().expect("all are well");
            node.inspect().streams.iter().any(|stream| stream.name == register::STREAM)
        });
        let gone = self.random.choose_multiple(holders, 2);
        self.crowd.publishers.forget(gone.len());
        gone.iter().for_each(|&server| self.site.end(server, Simulated::kill, Instant::NEVER));
        self.pass(ABSENCE)?;
        let left = (0..self.site.peers).find(|it| !gone.contains(it)).expect("there are five");
        for &server in &gone {
            self.crowd.operator.remove_server(server, &connections(&mut self.site, left).operator);
        }
        self.pass(Duration::from_secs(3))?;
        self.storm(&Storm { mishaps: Vec::new(), moves: 30, moves_per_mishap: 1 })?;
        self.weather.clear(&mut self.site);
        // They find each other before the rest, and their clients come back at once.
        let until = self.site.clock.tick() + Duration::from_millis(self.random.u64(1000..2000));
        for other in (0..self.site.peers).filter(|it| !gone.contains(it)) {
            gone.iter().for_each(|&it| self.site.switchboard.part([it, other], until, [true; 2]));
        }
        for _ in 0..30 {
            self.pass(Duration::from_millis(90))?;
            let server = *self.random.choice(&gone).expect("the stream has a replica");
            self.crowd.register.put(&connections(&mut self.site, server).register);
        }
        Ok(())
    }

    fn relapse(&mut self) -> Outcome {
        let victim = self.mix.victims[0];
        let node = self.site.machines[victim].node.as_ref().expect("all are well");
        let earlier = node.store.disk.crash();
        self.calm()?;
        self.await_health()?;
        self.crowd.publishers.forget(1);
        self.site.end(victim, |_| earlier, Instant::ZERO);
        self.storm(&Storm { mishaps: Vec::new(), moves: 30, moves_per_mishap: 1 })
    }

    fn rewind(&mut self) -> Outcome {
        self.scrub()?;
        self.hang_up()?;
        self.await_health()?;
        let earlier = Vec::from_iter(self.site.nodes().map(|node| node.store.disk.crash()));
        for _ in 0..3 {
            self.crowd.register.put(&connections(&mut self.site, 0).register);
            self.pass(Duration::from_millis(100))?;
        }
        self.pass(VOUCHING)?;
        (self.site.has_rotted, self.states) = (true, Default::default());
        let mut rewound = Vec::from_iter(earlier.into_iter().enumerate().take(self.site.peers));
        let (spared, _) = rewound.remove(self.random.usize(..rewound.len()));
        self.site.end(spared, Simulated::kill, Instant::NEVER);
        for (server, disk) in rewound {
            self.site.end(server, |_| disk, Instant::ZERO);
        }
        // Each start adds an entry to every log, and drops the rest. So it may need snapshots.
        for _ in 0..self.random.choice([0, 1, 6]).expect("there are some") {
            self.pass(ABSENCE)?;
            for server in (0..self.site.peers).filter(|&it| it != spared) {
                self.site.end(server, Simulated::kill, Instant::ZERO);
            }
        }
        self.weather.clear(&mut self.site);
        self.expect_to_go_on()
    }

    fn rot(&mut self, wipes: bool) -> Outcome {
        self.crowd.clients.expect_faults();
        self.hang_up()?;
        self.pass(VOUCHING)?;
        (self.site.has_rotted, self.states) = (true, Default::default());
        let (is_of_blocks, restarts) = (self.random.bool(), self.random.u8(..4) > 0);
        let survivor = wipes.then(|| self.random.usize(..self.site.peers));
        for server in 0..self.site.peers {
            if survivor.is_some_and(|it| it != server) {
                self.site.end(server, |_| Simulated::new(self.random.u64(..)), Instant::ZERO);
                continue;
            }
            let machine = &mut self.site.machines[server];
            let disk = &machine.node.as_ref().expect("all are well").store.disk;
            machine.is_harmed = true;
            match is_of_blocks {
                true => damage::harm_every_block(disk, &mut self.random),
                false => damage::inflict(disk, &mut self.random),
            }
            if restarts {
                self.site.end(server, Simulated::kill, Instant::ZERO);
            }
        }
        self.expect_to_go_on()
    }

    /// The cluster must agree on what is left, serve nothing else, and take writes.
    fn expect_to_go_on(&mut self) -> Outcome {
        self.pass(SCRUBBING)?;
        match self.await_health() {
            Err(Violation(Fault::Unwell, _)) if self.is_beyond_help() => {
                self.crowd.clients.sights.insert("metadata that is beyond help");
                return Ok(());
            }
            outcome => outcome?,
        }
        self.read_what_is_left()?;
        // Sequences may be used again, so this is none of the register's.
        let auditor = &connections(&mut self.site, 0).auditor;
        auditor.publish("kv.last", &auditor.inbox(0), "", "");
        self.pass(PATIENCE)?;
        let answers = take_answers(1, &mut connections(&mut self.site, 0).auditor);
        ensure!(answers[0]["seq"].as_u64() > Some(0), Stuck, "a write gets {}", answers[0]);
        self.await_health()
    }

    fn is_beyond_help(&mut self) -> bool {
        let mut troubles = self.site.nodes().flat_map(|node| node.inspect().troubles);
        troubles.any(|trouble| BEYOND_HELP.iter().any(|it| trouble.sentence.contains(it)))
    }

    fn read_what_is_left(&mut self) -> Outcome {
        let (mut calls, mut payloads) = (Vec::new(), Vec::new());
        for stream in self.crowd.clients.streams.iter().filter(|it| it.life.must_exist()) {
            for (seq, &number) in &stream.by_seq {
                calls.push((format!("STREAM.MSG.GET.{}", stream.life.name), json!({"seq": seq})));
                payloads.push(stream.messages[number].payload.clone());
            }
        }
        for ((answer, payload), call) in self.ask(&calls)?.iter().zip(payloads).zip(calls) {
            let is_gone = answer["error"]["code"] == 404;
            let is_intact =
                answer["message"].is_object() && decoded(&answer["message"]["data"]) == payload;
            ensure!(is_gone || is_intact, WrongAnswer, "{call:?} got {answer}");
        }
        Ok(())
    }
}
