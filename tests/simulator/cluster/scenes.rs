//! Runs that follow a script, for what no storm holds a cluster to.

use std::time::Duration;

use serde_json::json;

use super::register::STREAM;
use super::world::{PATIENCE, Plan, World, connections};
use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::copies::Asker;

/// Between two servers, at most.
const ROUND_TRIP: Duration = Duration::from_millis(20);

impl World {
    /// Stops each server in turn while a client of another writes, and starts it again.
    pub fn roll(seed: u64) -> Outcome {
        let mut world = Self::new(seed, Plan::default());
        world.await_health()?;
        let count = world.site.peers;
        world.crowd.register.create(count, &connections(&mut world.site, 0).register);
        world.await_answers()?;
        for server in 0..count {
            world.await_health()?;
            let (start, mut writes) = (world.site.clock.tick(), Vec::new());
            world.site.machines[server].node.iter_mut().for_each(|node| node.stop(start));
            while world.site.machines[server].node.is_some() {
                let other = connections(&mut world.site, (server + 1) % count);
                let write = world.crowd.register.put(&other.register);
                // The first may cross the leader's withdrawal on their way.
                writes.extend((world.site.clock.tick() > start + ROUND_TRIP).then_some(write));
                world.pass(Duration::from_millis(2))?;
                ensure!(world.site.clock.tick() < start + PATIENCE, Stuck, "s{server} lingers");
            }
            world.pass(PATIENCE)?;
            writes.retain(|&write| world.crowd.register.is_in_doubt(write));
            ensure!(writes.is_empty(), Stuck, "s{server} has left {writes:?} without an answer");
        }
        world.crowd.register.check()
    }

    /// Stops a server whose disk stalls for longer than its clients may leave a ping unanswered.
    /// They take any `-ERR` for a fault.
    pub fn linger(seed: u64) -> Outcome {
        let mut world = Self::new(seed, Plan::default());
        world.await_health()?;
        let (now, stall) = (world.site.clock.tick(), Duration::from_secs(15));
        let node = world.site.machines[0].node.as_mut().expect("all are well");
        node.disk_due = now + stall;
        node.stop(now);
        world.crowd.register.create(world.site.peers, &connections(&mut world.site, 1).register);
        world.pass(stall - PATIENCE)?;
        ensure!(world.site.machines[0].node.is_some(), Stuck, "s0 has not waited for its disk");
        Ok(())
    }

    /// A pull waits for its quorum for longer than its consumer may be idle.
    pub fn stall_pull(seed: u64) -> Outcome {
        let mut world = Self::new(seed, Plan::default());
        world.await_health()?;
        let count = world.site.peers;
        world.crowd.register.create(count, &connections(&mut world.site, 0).register);
        world.await_answers()?;
        let threshold = Duration::from_millis(900);
        let config = json!({
            "durable_name": "C", "ack_policy": "explicit",
            "inactive_threshold": threshold.as_nanos() as u64,
        });
        let request = json!({"stream_name": STREAM, "config": config});
        let info = world.ask(&[(format!("CONSUMER.CREATE.{STREAM}.C"), request)])?.remove(0);
        let leader = (0..count).find(|it| info["cluster"]["leader"] == format!("s{it}"));
        let leader = leader.unwrap_or_else(|| panic!("{info}"));
        world.pass(10 * ROUND_TRIP)?;

        let until = world.site.clock.tick() + threshold * 3 / 2;
        for other in (0..count).filter(|&it| it != leader) {
            world.site.switchboard.block([other, leader], until);
        }
        connections(&mut world.site, leader).auditor.pull(9, STREAM, "C", &json!({"batch": 1}));
        world.pass(3 * threshold)?;
        let told = Vec::from_iter(&connections(&mut world.site, leader).auditor.frames);
        ensure!(told.is_empty(), WrongAnswer, "the pull has got {:?}", told[0].status());
        let info = world.ask(&[(format!("CONSUMER.INFO.{STREAM}.C"), json!({}))])?.remove(0);
        ensure!(info["num_waiting"] == 1, Lost, "{info}");
        Ok(())
    }
}
