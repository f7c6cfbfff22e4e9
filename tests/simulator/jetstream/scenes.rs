//! Scripts for what takes the random clients a hundred seeds to bring about.

use fastrand::Rng;
use midge_storage::Tuning;
use midge_storage::disk::{Operation, Simulated};
use serde_json::{Value, json};

use super::server::Server;
use super::store::Setup;
use crate::simulator::network::Clock;

struct Scene(Server);

impl Scene {
    fn on(disk: Simulated) -> Self {
        let mut random = Rng::with_seed(0);
        let setup =
            Setup { shards: 2, tuning: Tuning::default(), ..Setup::random(None, &mut random) };
        let mut server = Server::start(disk, setup, Clock::default(), random, |_| Ok(())).unwrap();
        server.connect(usize::MAX);
        Self(server)
    }

    /// The disk stands still.
    fn send(&mut self, subject: &str, body: Value) {
        let connection = &self.0.connections[0];
        connection.publish(subject, &connection.inbox(0), "", &body.to_string());
        self.0.lull().unwrap();
    }

    fn answers(&mut self) -> Vec<Value> {
        self.0.rest().unwrap();
        self.0.connections[0].frames.drain(..).map(|frame| frame.json()).collect()
    }

    fn ask(&mut self, verb: &str, request: Value) -> Value {
        self.send(&format!("$JS.API.{verb}"), request);
        self.answers().remove(0)
    }

    fn create(&mut self, name: &str) -> bool {
        let config = json!({"name": name, "retention": "interest"});
        self.ask(&format!("STREAM.CREATE.{name}"), config)["error"].is_null()
    }

    fn delete(&mut self, name: &str) -> bool {
        self.ask(&format!("STREAM.DELETE.{name}"), json!({}))["success"] == true
    }
}

#[test]
fn a_create_that_failed_does_not_outlive_the_deletion_of_its_second_try() {
    for seed in 0..8 {
        let mut scene = Scene::on(Simulated::new(seed));
        // The second shard is the lighter for the first try, and the first for the second.
        assert!(scene.create("A") && scene.create("B") && scene.delete("B"));
        scene.0.store.disk.fail_next(Operation::Flush);
        assert!(!scene.create("S"));
        assert!(scene.delete("A") && scene.create("S") && scene.delete("S"));
        assert_eq!(Scene::on(scene.0.store.disk.kill()).ask("STREAM.NAMES", json!({}))["total"], 0);
    }
}

#[test]
fn a_shard_sleeps_while_a_consumers_deletion_waits_for_a_commit() {
    let mut scene = Scene::on(Simulated::new(0));
    let consumer = json!({"stream_name": "S", "config": {"ack_policy": "explicit"}});
    assert!(scene.create("S"));
    assert_eq!(scene.ask("CONSUMER.CREATE.S.C", consumer.clone())["name"], "C");
    scene.send("S", json!("in the first commit"));
    scene.send("$JS.API.CONSUMER.DELETE.S.C", json!({}));
    scene.send("S", json!("in the second"));
    // It waits for the second commit, and the removal of the first message waits for it.
    scene.send("$JS.API.CONSUMER.CREATE.S.D", consumer);
    let answers = scene.answers();
    assert!(answers.len() == 4 && answers.iter().all(|it| it["error"].is_null()), "{answers:?}");
}
