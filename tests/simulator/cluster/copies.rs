//! Mirrors and sources, through a storm of every fault, with the leaders of either end changing.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::faults::{Mishap, Weather};
use super::health::States;
use super::log;
use super::node::Connections;
use super::site::Site;
use crate::simulator::jetstream::copies::{Asker, Copies, STREAMS, send_calls, take_answers};
use crate::simulator::jetstream::store::Flushing;
use crate::simulator::jetstream::{Fault, Outcome, Violation};
use crate::simulator::seeds;

const SERVERS: usize = 3;
const STORM_MOVES: usize = 150;
/// In seconds: for the cluster to be well after a storm, and then for the copies to be whole.
const RECOVERY: usize = 60;

/// Calls go through the first server, which runs whenever any are made.
impl Asker for Site {
    fn ask(&mut self, calls: &[(String, Value)]) -> Outcome<Vec<Value>> {
        send_calls(calls, &first(self).auditor);
        let end = self.clock.tick() + Duration::from_secs(11);
        while first(self).auditor.frames.len() < calls.len() && !self.advance(end)? {}
        Ok(take_answers(calls.len(), &mut first(self).auditor))
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        let end = self.clock.tick() + time;
        while !self.advance(end)? {}
        Ok(())
    }
}

fn first(site: &mut Site) -> &mut Connections {
    &mut site.machines[0].node.as_mut().expect("all run in a calm").connections
}

fn await_health(site: &mut Site, states: &mut States) -> Outcome {
    let mut ailment = None;
    for _ in 0..RECOVERY {
        site.pass(Duration::from_millis(990))?;
        ailment = states.examine(site)?;
        if ailment.is_none() {
            break;
        }
    }
    ailment.map_or(Ok(()), |ailment| Err(Violation(Fault::Unwell, ailment)))
}

fn run(seed: u64) -> Outcome {
    let (mut random, mut states) = (Rng::with_seed(seed), States::default());
    let mut site = Site::new(SERVERS, Flushing::Honest, random.fork());
    let mut weather = Weather::new(vec![random.usize(..SERVERS)], random.fork());
    await_health(&mut site, &mut states)?;
    let mut copies = Copies::create(SERVERS, &mut site)?;
    await_health(&mut site, &mut states)?;
    let mishaps = Mishap::chosen();
    for _ in 0..STORM_MOVES {
        let mishap = random.choice(&mishaps).copied().filter(|_| random.u8(..8) == 0);
        if let Some(node) = &site.machines[random.usize(..SERVERS)].node {
            let Connections { ledger, administrator, .. } = &node.connections;
            copies.publish(ledger);
            if matches!(mishap, Some(Mishap::StepDown | Mishap::Move | Mishap::Scale)) {
                let stream = random.choice(STREAMS).expect("there are some");
                send_calls(
                    &[(format!("STREAM.LEADER.STEPDOWN.{stream}"), json!({}))],
                    administrator,
                );
            }
        }
        let longest = if random.u8(..10) == 0 { 2000 } else { 15 };
        site.pass(Duration::from_millis(random.u64(..longest)))?;
        site.nodes().for_each(|node| copies.hear(&mut node.connections.ledger.frames));
        let respite = mishap.map(|mishap| weather.inflict(mishap, &mut site));
        respite.filter(|it| !it.is_zero()).map_or(Ok(()), |respite| site.pass(respite))?;
    }
    weather.clear(&mut site);
    // After this no publish of the storm's can take effect.
    site.pass(Duration::from_secs(10))?;
    await_health(&mut site, &mut states)?;
    ensure!(copies.acknowledged() > 0, Stuck, "no publish was acknowledged");
    copies.check(RECOVERY, &mut site)?;
    states.examine(&mut site).map(drop)
}

#[test]
fn each_message_is_copied_once_whoever_leads() {
    for seed in seeds(2) {
        log::follow(|| run(seed)).unwrap_or_else(|it| panic!("MIDGE_SEED={seed}: {it:?}"));
    }
}
