//! The directory alone, with the test in the place of the shards and their disks.

use midge_shards::Instant;
use midge_storage::Time;
use serde_json::{Value, json};

use super::*;
use crate::accounts::Accounts;
use crate::auth::exchange::Peer;
use crate::jetstream::api::ApiError;
use crate::jetstream::memo::{Memo, Order};
use crate::jetstream::{Capacity, Host, Inlet, Tap, Want, Watch};
use crate::protocol::Message;

const DISK_FULL: ApiError = ApiError::fixed(503, 10077, "no space left on device");

/// Keeps what the directory says.
#[derive(Default)]
struct Recorder {
    answers: Vec<Value>,
    changes: Vec<StreamId>,
}

struct Bench {
    directory: Standalone,
    policy: Policy,
    said: Recorder,
}

impl Bench {
    /// With room for 1000 bytes.
    fn new() -> Self {
        let accounts = Accounts::with_jetstream().into();
        let policy = Policy { accounts, ..Policy::open(Arc::default()) };
        let mut premises = Premises::new(2, Capacity { memory: 0, file: 1000 }, Vec::new());
        premises.follow(&Default::default());
        let directory = Standalone::new(premises);
        Self { directory, policy, said: Recorder::default() }
    }

    fn hear(&mut self, notice: Notice) {
        let mut world = World {
            host: &mut self.said,
            cluster: &mut Default::default(),
            policy: &self.policy,
            limits: &Default::default(),
            domain: "",
            now: Instant::ZERO,
            time: Time(0),
            random: &mut fastrand::Rng::with_seed(0),
        };
        self.directory.hear(notice, &mut world);
        self.directory.work(&mut world);
    }

    /// Returns the `err_code`, if it is refused at once.
    fn ask(&mut self, verb: &str, name: &str, subject: &str, max_bytes: u64) -> Option<u64> {
        let body = json!({"name": name, "subjects": [subject], "max_bytes": max_bytes}).to_string();
        let body = if verb == "DELETE" { &[] } else { body.as_bytes() };
        let subject = format!("$JS.API.STREAM.{verb}.{name}");
        let message =
            Message { subject: subject.as_bytes(), reply: b"r", body, ..Message::default() };
        self.hear(Notice::Call(Call::new(AccountId::GLOBAL, &message, None).into()));
        self.said.answers.pop().map(|answer| answer["error"]["err_code"].as_u64().unwrap())
    }

    /// Ends the one change that is under way.
    fn settle(&mut self, outcome: Result<(), ApiError>) {
        let [id] = std::mem::take(&mut self.said.changes)[..] else { panic!("not one change") };
        self.hear(Notice::Changed(id, outcome.clone().map(|()| None)));
        assert_eq!(self.said.answers.remove(0)["error"], json!(outcome.err()));
    }
}

#[test]
fn a_create_that_fails_leaves_its_name_to_the_next() {
    let mut bench = Bench::new();
    assert_eq!(bench.ask("CREATE", "S", "a", 600), None);
    assert_eq!(bench.ask("CREATE", "T", "a", 1), Some(10065));
    assert_eq!(bench.ask("CREATE", "T", "b", 401), Some(10047));
    assert_eq!(bench.ask("CREATE", "S", "b", 900), None);
    bench.settle(Err(DISK_FULL));
    bench.settle(Ok(()));
    assert_eq!(bench.ask("CREATE", "T", "a", 100), None);
    bench.settle(Ok(()));
    assert!(bench.directory.is_idle());
}

#[test]
fn an_update_claims_both_configurations_until_it_is_settled() {
    for (outcome, kept, freed, room) in [(Ok(()), "b", "a", 300), (Err(DISK_FULL), "a", "b", 800)] {
        let mut bench = Bench::new();
        bench.ask("CREATE", "S", "a", 200);
        bench.settle(Ok(()));
        assert_eq!(bench.ask("UPDATE", "S", "b", 700), None);
        assert_eq!(bench.ask("CREATE", "T", "a", 1), Some(10065));
        assert_eq!(bench.ask("CREATE", "T", "b", 1), Some(10065));
        assert_eq!(bench.ask("CREATE", "T", "c", 301), Some(10047));
        bench.settle(outcome);
        assert_eq!(bench.ask("CREATE", "T", kept, 1), Some(10065));
        assert_eq!(bench.ask("CREATE", "T", freed, room + 1), Some(10047));
        assert_eq!(bench.ask("CREATE", "T", freed, room), None);
    }
}

#[test]
fn a_delete_that_fails_frees_nothing() {
    let mut bench = Bench::new();
    bench.ask("CREATE", "S", "a", 1);
    bench.settle(Ok(()));
    bench.ask("DELETE", "S", "", 0);
    bench.settle(Err(DISK_FULL));
    assert_eq!(bench.ask("CREATE", "S", "b", 1), Some(10058));
    assert_eq!(bench.ask("CREATE", "T", "a", 1), Some(10065));
}

impl Host for Recorder {
    fn publish(&mut self, _: AccountId, message: &Message) -> bool {
        self.answers.push(serde_json::from_slice(message.body).unwrap());
        true
    }

    fn send(&mut self, _: ShardId, memo: Memo) {
        let Memo::ToResidents(Order::Change(id, _)) = memo else { panic!("it is no change") };
        self.changes.push(id);
    }

    fn shard(&self) -> ShardId {
        unreachable!()
    }
    fn server_name(&self) -> &str {
        unreachable!()
    }
    fn subscribe(&mut self, _: AccountId, _: &[u8], _: Inlet) -> Tap {
        unreachable!()
    }
    fn unsubscribe(&mut self, _: Tap) {
        unreachable!()
    }
    fn deliver(&mut self, _: Inlet, _: AccountId, _: &Message) -> bool {
        unreachable!()
    }
    fn has_room(&mut self) -> bool {
        unreachable!()
    }
    fn has_interest(&mut self, _: AccountId, _: &[u8], _: Want) -> bool {
        unreachable!()
    }
    fn watch(&mut self, _: AccountId, _: &[u8], _: Inlet) -> Watch {
        unreachable!()
    }
    fn unwatch(&mut self, _: Watch) {
        unreachable!()
    }
    fn hold(&mut self, _: Peer, _: usize) {
        unreachable!()
    }
    fn release(&mut self, _: Peer) {
        unreachable!()
    }
}
