//! One stream on a simulated disk, with a host that takes notes.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::{Instant, ShardId, SocketId};
use midge_storage::disk::Simulated;
use midge_storage::{
    AnnexKey, Failure, Observer, Removal, Settings, Storage, Stored, StreamKey, StreamSeq, Time,
    recover,
};
use serde_json::{Value, json};

use crate::accounts::{AccountId, Accounts};
use crate::auth::exchange::{Peer, Policy};
use crate::jetstream::api::Call;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::{Context, World};
use crate::jetstream::meter::{Meter, Meters};
use crate::jetstream::stream::{Charter, Stream, part};
use crate::jetstream::{Host, Inlet, Memo, Tap, Want, Watch};
use crate::options::jetstream::settings::ServerLimits;
use crate::protocol::Message;

const PUBLISHER: Peer = Peer { shard: ShardId(0), socket: SocketId { slot: 0, generation: 0 } };
const INBOX: &[u8] = b"inbox";
const TURN: Duration = Duration::from_micros(100);
const TURNS_MAX: usize = 1_000_000;
/// For a turn's deliveries.
pub const ROOM: usize = 64 << 10;

pub struct Rig {
    pub stream: Stream,
    pub outside: Outside,
}

pub struct Outside {
    pub disk: Simulated,
    pub storage: Storage,
    pub host: Notes,
    /// The turns in which entries were settled.
    pub commits: usize,
    cluster: crate::jetstream::Cluster,
    groups: crate::jetstream::Groups,
    elapsed: Duration,
    policy: Policy,
    limits: ServerLimits,
    random: fastrand::Rng,
}

#[derive(Default)]
pub struct Notes {
    pub answers: Vec<Value>,
    /// The subjects of all else that was published.
    pub others: Vec<String>,
    pub held: BTreeSet<Peer>,
    /// The bytes delivered in this turn.
    delivered: usize,
}

impl Outside {
    fn context(&mut self) -> Context<'_> {
        let Self { storage, host, cluster, groups, policy, limits, random, .. } = self;
        let (now, time) = (Instant::ZERO + self.elapsed, Time(1 << 60).after(self.elapsed));
        Context {
            world: World { host, cluster, policy, limits, domain: "", now, time, random },
            storage,
            groups,
        }
    }
}

impl Rig {
    /// A file stream on `s.>`, with `config` for the rest.
    pub fn new(config: Value) -> Self {
        Self::syncing(None, config)
    }

    pub fn syncing(sync_interval: Option<Duration>, config: Value) -> Self {
        let mut rig = Self::creating(sync_interval, config);
        rig.run_until(|rig| rig.stream.take_outcome().map(Result::unwrap).is_some());
        rig.outside.commits = 0;
        rig
    }

    /// Its creation has only been proposed.
    pub fn creating(sync_interval: Option<Duration>, mut config: Value) -> Self {
        let disk = Simulated::new(1);
        let root = disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), 1)).unwrap().root;
        let settings = Settings { sync_interval, cache_bytes: 1 << 20 };
        let mut outside = Outside {
            storage: Storage::new(Rc::new(disk.clone()), root, settings, 1),
            disk,
            host: Notes::default(),
            commits: 0,
            cluster: Default::default(),
            groups: Default::default(),
            elapsed: Duration::ZERO,
            policy: Policy {
                accounts: Accounts::with_jetstream().into(),
                ..Policy::open(Arc::default())
            },
            limits: ServerLimits::default(),
            random: fastrand::Rng::with_seed(1),
        };
        (config["name"], config["subjects"]) = ("S".into(), ["s.>"].into());
        let (config, _) = StreamConfig::read(config.to_string().as_bytes(), true).unwrap();
        let config = config.settle(false, &outside.limits).unwrap();
        let charter = Charter {
            account: "A".into(),
            created: Default::default(),
            config,
            revision: 0,
            restore: None,
        };
        let meters = Meters {
            account: Meter::new(None).into(),
            server: Meter::new(None).into(),
            stake: None,
            totals: Default::default(),
        };
        let stream = Stream::create(AccountId::GLOBAL, charter, meters, &mut outside.context());
        Self { stream, outside }
    }

    pub fn publish(&mut self, subject: &str, header: &str, payload: &[u8]) {
        self.publish_for("inbox", subject, header, payload);
    }

    pub fn publish_for(&mut self, reply: &str, subject: &str, header: &str, payload: &[u8]) {
        let headers = match header {
            "" => String::new(),
            _ => format!("NATS/1.0\r\n{header}\r\n\r\n"),
        };
        let (subject, body) = (subject.as_bytes(), &[headers.as_bytes(), payload].concat());
        let (reply, headers_len) = (reply.as_bytes(), headers.len());
        let message = Message { subject, reply, body, headers_len, ..Message::default() };
        self.stream.handle_message(part::PUBLISH, PUBLISHER, &message, &mut self.outside.context());
    }

    /// The answer goes to `reader`.
    pub fn get_last_directly(&mut self, subject: &str) {
        let subject = format!("$JS.API.DIRECT.GET.S.{subject}");
        let message =
            Message { subject: subject.as_bytes(), reply: b"reader", ..Message::default() };
        self.stream.handle_message(part::DIRECT, PUBLISHER, &message, &mut self.outside.context());
    }

    pub fn call(&mut self, verb: &str) {
        self.ask(&format!("STREAM.{verb}.S"), Value::Null);
    }

    /// `verb` follows `$JS.API.`.
    pub fn ask(&mut self, verb: &str, request: Value) {
        let subject = format!("$JS.API.{verb}");
        let body = if request.is_null() { String::new() } else { request.to_string() };
        let call = Call::new(AccountId::GLOBAL, &request_of(&subject, INBOX, &body), None);
        self.stream.handle_call(call, &mut self.outside.context());
    }

    /// The answers go to `direct`.
    pub fn get_directly(&mut self, request: Value) {
        let body = request.to_string();
        let message = request_of("$JS.API.DIRECT.GET.S", b"direct", &body);
        self.stream.handle_message(part::DIRECT, PUBLISHER, &message, &mut self.outside.context());
    }

    /// It is called `C`. The answer is the caller's to take.
    pub fn add_consumer(&mut self, mut config: Value) {
        (config["durable_name"], config["ack_policy"]) = ("C".into(), "explicit".into());
        self.ask("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}));
    }

    /// The messages go to `pulled`.
    pub fn pull(&mut self, batch: usize) {
        let (body, cx) = (batch.to_string(), &mut self.outside.context());
        let message = request_of("$JS.API.CONSUMER.MSG.NEXT.S.C", b"pulled", &body);
        self.stream.handle_message(Inlet::CONSUMERS, PUBLISHER, &message, cx);
    }

    pub fn sent_to(&self, subject: &str) -> usize {
        self.outside.host.others.iter().filter(|other| *other == subject).count()
    }

    pub fn suspend(&mut self) {
        self.stream.suspend(&mut self.outside.context());
    }

    /// The disk does not move.
    pub fn turn(&mut self) {
        self.outside.elapsed += TURN;
        let (elapsed, mut cx) = (self.outside.elapsed, self.outside.context());
        let (stream, world) = (&mut self.stream, &mut cx.world);
        let mut events = Events { stream, world, has_settled: false };
        cx.storage.poll(elapsed, &mut events);
        let has_settled = events.has_settled;
        self.stream.run(&mut cx);
        cx.storage.submit(elapsed);
        self.outside.commits += usize::from(has_settled);
        self.outside.host.delivered = 0;
    }

    /// Neither the stream nor the disk moves meanwhile.
    pub fn skip(&mut self, time: Duration) {
        self.outside.elapsed += time;
    }

    pub fn run_until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        for _ in 0..TURNS_MAX {
            self.turn();
            if holds(self) {
                return;
            }
            self.outside.disk.tick();
        }
        panic!("it never came to pass");
    }

    pub fn answers(&mut self, count: usize) -> Vec<Value> {
        self.run_until(|rig| rig.outside.host.answers.len() >= count);
        std::mem::take(&mut self.outside.host.answers)
    }
}

fn request_of<'a>(subject: &'a str, reply: &'a [u8], body: &'a str) -> Message<'a> {
    Message { subject: subject.as_bytes(), reply, body: body.as_bytes(), ..Message::default() }
}

struct Events<'a, 'w> {
    stream: &'a mut Stream,
    world: &'a mut World<'w>,
    has_settled: bool,
}

impl Observer for Events<'_, '_> {
    fn stored(&mut self, _: StreamKey, message: &Stored, previous: StreamSeq) {
        self.stream.stored(message, previous, self.world);
    }

    fn removed(&mut self, _: StreamKey, removal: Removal) {
        self.stream.removed(removal);
    }

    fn settled(&mut self, _: StreamKey, outcome: Result<u64, Failure>) {
        self.has_settled = true;
        self.stream.settled(outcome, self.world);
    }

    fn annex_settled(&mut self, _: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>) {
        self.stream.annex_settled(annex, outcome, self.world);
    }

    fn readable(&mut self, _: StreamKey) {
        self.stream.readable();
    }
}

impl Host for Notes {
    fn shard(&self) -> ShardId {
        ShardId(0)
    }

    fn server_name(&self) -> &str {
        "test"
    }

    fn subscribe(&mut self, _: AccountId, _: &[u8], _: Inlet) -> Tap {
        Tap(0)
    }

    fn unsubscribe(&mut self, _: Tap) {}

    fn publish(&mut self, _: AccountId, message: &Message) -> bool {
        match message.subject {
            subject if subject.starts_with(INBOX) => {
                self.answers.push(serde_json::from_slice(message.body).unwrap());
            }
            subject => self.others.push(String::from_utf8_lossy(subject).into()),
        }
        true
    }

    fn deliver(&mut self, _: Inlet, account: AccountId, message: &Message) -> bool {
        self.delivered += message.body.len();
        self.publish(account, message)
    }

    fn has_room(&mut self) -> bool {
        self.delivered < ROOM
    }

    fn has_interest(&mut self, _: AccountId, _: &[u8], _: Want) -> bool {
        false
    }

    fn watch(&mut self, _: AccountId, _: &[u8], _: Inlet) -> Watch {
        Watch(0)
    }

    fn unwatch(&mut self, _: Watch) {}

    fn hold(&mut self, publisher: Peer, _: usize) {
        self.held.insert(publisher);
    }

    fn release(&mut self, publisher: Peer) {
        self.held.remove(&publisher);
    }

    fn send(&mut self, _: ShardId, _: Memo) {
        unreachable!("a stream sends no memos");
    }
}
