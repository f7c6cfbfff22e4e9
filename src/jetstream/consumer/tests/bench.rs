//! Consumers on a simulated disk, with the test in the place of their stream and their host.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::{Instant, ShardId};
use midge_storage::disk::Simulated;
use midge_storage::{
    AnnexKey, Append, Change, Durability, Failure, Index, Observer, Removal, Settings, Storage,
    Stored, StreamKey, StreamSeq, Time, recover,
};
use serde_json::{Value, json};

use crate::accounts::{AccountId, Accounts};
use crate::auth::exchange::{Peer, Policy};
use crate::jetstream::api::Call;
use crate::jetstream::config::{Retention, StreamConfig};
use crate::jetstream::consumer::Consumers;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::{Charter, Facts};
use crate::jetstream::{Host, Inlet, Memo, Signal, Tap, Want, Watch};
use crate::options::jetstream::settings::ServerLimits;
use crate::protocol::Message;
use crate::subject::overlap::contains;

#[derive(Default)]
pub struct Recorder {
    taps: slab::Slab<(Vec<u8>, Inlet)>,
    /// The payloads sent to the reply subject of the test's requests.
    pub answers: Vec<Vec<u8>>,
    /// The ack subjects.
    pub deliveries: Vec<String>,
    /// The subjects that those were shown under.
    pub shown: Vec<Vec<u8>>,
    pub delivered_by: Option<Inlet>,
    pub is_full: bool,
}

pub struct Bench {
    pub disk: Simulated,
    pub consumers: Consumers,
    pub host: Recorder,
    pub elapsed: Duration,
    /// What the wall clock showed at the start.
    pub epoch: Time,
    storage: Storage,
    stream: Facts,
    policy: Policy,
    limits: ServerLimits,
    random: fastrand::Rng,
}

impl Bench {
    pub fn new(seed: u64, retention: Retention) -> Self {
        Self::open(Simulated::new(seed), retention, Duration::ZERO)
    }

    /// What a loss of power leaves. The wall clock is then right.
    pub fn crash(&self) -> Self {
        Self::open(self.disk.crash(), self.stream.charter.config.retention, self.elapsed)
    }

    fn open(disk: Simulated, retention: Retention, elapsed: Duration) -> Self {
        let mut found = disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), 1)).unwrap();
        let settings = Settings { sync_interval: None, cache_bytes: 1 << 20 };
        let mut storage = Storage::new(Rc::new(disk.clone()), found.root, settings, 2);
        let key = found.streams.pop().map(|image| storage.adopt(image)).unwrap_or_else(|| {
            let (key, first_seq) = (storage.create(Durability::File), StreamSeq(1));
            let limits = Default::default();
            storage.propose(key, &Change::Describe { description: b"S", limits, first_seq });
            key
        });
        let config = StreamConfig { name: "S".into(), retention, ..StreamConfig::default() };
        let charter = Charter {
            account: "$G".into(),
            created: Time(0).into(),
            config,
            revision: 0,
            restore: None,
        };
        let accounts = Accounts::with_jetstream().into();
        let mut bench = Self {
            disk,
            consumers: Consumers::default(),
            host: Recorder::default(),
            elapsed,
            epoch: Time(0),
            storage,
            stream: Facts::standalone(key, AccountId::GLOBAL, charter),
            policy: Policy { accounts, ..Policy::open(Arc::default()) },
            limits: ServerLimits::default(),
            random: fastrand::Rng::with_seed(3),
        };
        bench.with(|consumers, stream, cx| *consumers = Consumers::resume(stream, cx));
        bench.settle();
        bench
    }

    pub fn now(&self) -> Instant {
        Instant::ZERO + self.elapsed
    }

    pub fn index(&self) -> &Index {
        self.storage.index(self.stream.key)
    }

    pub fn annexes(&self) -> usize {
        self.storage.annexes(self.stream.key).len()
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&mut Consumers, &Facts, &mut Context) -> T) -> T {
        let world = World {
            now: self.now(),
            host: &mut self.host,
            cluster: &mut Default::default(),
            policy: &self.policy,
            limits: &self.limits,
            domain: "",
            time: self.epoch.after(self.elapsed),
            random: &mut self.random,
        };
        work(
            &mut self.consumers,
            &self.stream,
            &mut Context { world, storage: &mut self.storage, groups: &mut Default::default() },
        )
    }

    /// One turn, in which the disk does nothing.
    pub fn turn(&mut self) {
        self.elapsed += Duration::from_micros(1);
        let elapsed = self.elapsed;
        self.with(|consumers, stream, cx| {
            cx.storage.poll(elapsed, &mut Relay { consumers, stream, world: &mut cx.world });
            let mut spent = Vec::new();
            consumers.run(&mut spent, false, stream, cx);
            if !spent.is_empty() {
                cx.storage.propose(stream.key, &Change::Remove(spent.into()));
            }
            consumers.write(cx);
            cx.storage.submit(elapsed);
        });
    }

    /// Takes turns until only time can bring more.
    pub fn settle(&mut self) {
        self.turn();
        while self.disk.step()
            || self.consumers.deadline(true) <= self.now()
            || self.storage.deadline().is_some_and(|due| due <= self.elapsed)
        {
            self.turn();
        }
    }

    pub fn wait(&mut self, time: Duration) {
        for _ in 0..20 {
            self.elapsed += time / 20;
            self.settle();
        }
    }

    pub fn propose(&mut self, change: Change) {
        self.storage.propose(self.stream.key, &change);
    }

    pub fn store(&mut self, subjects: &[&str]) {
        self.settle();
        for (seq, subject) in (self.index().last_seq().0 + 1..).zip(subjects) {
            self.propose(Change::Append(Append {
                seq: StreamSeq(seq),
                time: Time(0).after(self.elapsed),
                subject: subject.as_bytes(),
                body: b"body",
                headers_len: 0,
                id: b"",
                rollup: Default::default(),
                deadline: None,
                is_unwanted: false,
            }));
        }
        self.settle();
    }

    /// `verb` follows `$JS.API.CONSUMER.`.
    pub fn call(&mut self, verb: &str, body: &str) {
        let subject = format!("$JS.API.CONSUMER.{verb}");
        let call = Call::new(AccountId::GLOBAL, &request(&subject, body), None);
        self.with(|consumers, stream, cx| consumers.handle_call(call, stream, cx));
    }

    /// With explicit acks. Returns the answer.
    pub fn add(&mut self, name: &str, mut config: Value) -> Value {
        (config["durable_name"], config["ack_policy"]) = (name.into(), "explicit".into());
        let body = json!({"stream_name": "S", "config": config}).to_string();
        self.call(&format!("CREATE.S.{name}"), &body);
        self.settle();
        self.answer()
    }

    pub fn answer(&mut self) -> Value {
        serde_json::from_slice(&self.host.answers.pop().expect("an answer")).unwrap()
    }

    pub fn info(&mut self, name: &str) -> Value {
        self.call(&format!("INFO.S.{name}"), "");
        self.answer()
    }

    pub fn send(&mut self, subject: &str, body: &str) {
        let mut taps = self.host.taps.iter().map(|(_, tap)| tap);
        let part = taps.find(|(pattern, _)| contains(pattern, subject.as_bytes())).unwrap().1.part;
        let message = request(subject, body);
        self.with(|consumers, stream, cx| consumers.handle_message(part, &message, stream, cx));
    }

    pub fn signal(&mut self, signal: Signal) {
        let part = self.host.delivered_by.unwrap().part;
        self.with(|consumers, _, cx| consumers.handle_signal(part, signal, cx));
    }
}

fn request<'a>(subject: &'a str, body: &'a str) -> Message<'a> {
    Message {
        subject: subject.as_bytes(),
        reply: b"r",
        body: body.as_bytes(),
        ..Message::default()
    }
}

struct Relay<'a, 'b> {
    consumers: &'a mut Consumers,
    stream: &'a Facts,
    world: &'a mut World<'b>,
}

impl Observer for Relay<'_, '_> {
    fn stored(&mut self, _: StreamKey, message: &Stored, _: StreamSeq) {
        self.consumers.stored(message);
    }
    fn removed(&mut self, _: StreamKey, removal: Removal) {
        self.consumers.removed(removal);
    }
    fn settled(&mut self, _: StreamKey, outcome: Result<u64, Failure>) {
        if outcome.is_err() {
            self.consumers.removal_failed();
        }
    }
    fn annex_settled(&mut self, _: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>) {
        self.consumers.annex_settled(annex, outcome, self.stream, self.world);
    }
    fn readable(&mut self, _: StreamKey) {
        self.consumers.readable();
    }
}

impl Host for Recorder {
    fn shard(&self) -> ShardId {
        unreachable!()
    }
    fn server_name(&self) -> &str {
        "test"
    }
    fn subscribe(&mut self, _: AccountId, pattern: &[u8], to: Inlet) -> Tap {
        Tap(self.taps.insert((pattern.into(), to)) as u32)
    }
    fn unsubscribe(&mut self, tap: Tap) {
        self.taps.remove(tap.0 as usize);
    }
    fn publish(&mut self, _: AccountId, message: &Message) -> bool {
        if message.subject == b"r" && message.headers_len == 0 {
            self.answers.push(message.body.into());
        }
        true
    }
    fn deliver(&mut self, from: Inlet, _: AccountId, message: &Message) -> bool {
        self.delivered_by = Some(from);
        self.shown.push(message.subject_shown().into());
        self.deliveries.push(String::from_utf8(message.reply.into()).unwrap());
        true
    }
    fn has_room(&mut self) -> bool {
        !self.is_full
    }
    fn has_interest(&mut self, _: AccountId, subject: &[u8], _: Want) -> bool {
        !subject.starts_with(b"$")
    }
    fn watch(&mut self, _: AccountId, _: &[u8], _: Inlet) -> Watch {
        Watch(0)
    }
    fn unwatch(&mut self, _: Watch) {}
    fn hold(&mut self, _: Peer, _: usize) {
        unreachable!()
    }
    fn release(&mut self, _: Peer) {
        unreachable!()
    }
    fn send(&mut self, _: ShardId, _: Memo) {}
}
