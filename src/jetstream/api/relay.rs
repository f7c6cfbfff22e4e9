//! Calls on their way between servers.
//!
//! A call stays on the shard that first relays it, its **home**, and only a copy travels. The answer
//! is sent home and published there, where the caller's interest is sure to be known.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use midge_raft::{Address, ServerId};
use midge_shards::Instant;
use midge_storage::rare;
use serde::{Deserialize, Serialize};

use super::call::Answer;
use super::{Call, Verb, is_call, names_its_client};
use crate::jetstream::cluster::{self, base64};
use crate::jetstream::context::World;
use crate::jetstream::memo::{DIRECTORY, Memo, Notice};
use crate::jetstream::{Want, Watch};
use crate::protocol::ClientInfo;
use crate::subject::Pattern;

/// How long a call may take, from its arrival. Clients have usually given up by half of it.
pub const LIFETIME: Duration = Duration::from_secs(10);
/// Before a call that has come back is routed again.
const PAUSE: Duration = Duration::from_millis(25);
/// How long an answer waits for the interest that it promises.
const INTEREST_PATIENCE: Duration = Duration::from_secs(1);

/// The copy of a call that travels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relayed {
    account: String,
    subject: String,
    #[serde(with = "base64")]
    body: Vec<u8>,
    needs_higher_level: bool,
    cluster: String,
    hops: u8,
    /// Of its lifetime.
    left: Duration,
    home: Home,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client: Option<Box<ClientInfo>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Home {
    pub server: ServerId,
    shard: u16,
    /// Random, so that the answer to an earlier run's call is not taken for this one's.
    number: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Homeward {
    number: u64,
    /// `None` asks for the call to be routed again.
    answer: Option<Answer>,
}

/// The calls that are at home on a shard, and wait for something.
#[derive(Default)]
pub struct Relays {
    away: BTreeMap<u64, (ServerId, Call)>,
    words: VecDeque<Homeward>,
    paused: VecDeque<(Instant, Call)>,
    held: Vec<Held>,
    is_stirred: bool,
    /// [`Cluster::changes`](cluster::Cluster::changes), when `away` was last gone through.
    changes: u64,
    next_sweep: Instant,
}

struct Held {
    call: Call,
    answer: Answer,
    watch: Watch,
    until: Instant,
}

impl Call {
    /// For a letter to `to`. Whoever gets it must answer it, relay it or [retry](Call::retry) it.
    pub fn relay(mut self, to: ServerId, world: &mut World) -> Relayed {
        let account = world.policy.accounts.get(self.account).map(|it| it.name.clone());
        let (server, shard) = (world.cluster.me().id, world.cluster.shard().index() as u16);
        let relayed = Relayed {
            account: account.unwrap_or_default(),
            subject: self.subject.clone(),
            body: self.body.clone(),
            needs_higher_level: self.needs_higher_level,
            cluster: self.cluster(world).into(),
            hops: self.hops.saturating_add(1),
            client: self
                .client
                .clone()
                .filter(|_| names_its_client(self.subject.as_bytes()))
                .map(Box::new),
            left: self.expires(world.now).max(world.now) - world.now,
            home: self.home.unwrap_or_else(|| Home { server, shard, number: world.random.u64(..) }),
        };
        if self.home.is_none() {
            world.cluster.relays.away.insert(relayed.home.number, (to, self));
        }
        relayed
    }

    /// Nothing has been done about it, and its home is to route it again in a moment. That ends
    /// with a refusal once it has expired.
    pub fn retry(mut self, world: &mut World) {
        let has_expired = self.expires(world.now) <= world.now;
        match self.home {
            Some(home) => home.tell(None, world),
            None if has_expired => self.refuse(world, super::ApiError::UNAVAILABLE),
            None => world.cluster.relays.paused.push_back((world.now + PAUSE, self)),
        }
    }

    /// Has its answer wait a little at home until `pattern` is subscribed to, so that whatever the
    /// caller sends there next meets no 503.
    pub fn await_interest(&mut self, pattern: &str) {
        self.awaited = Some(pattern.into());
    }

    pub fn awaited(&self) -> Option<&str> {
        self.awaited.as_deref()
    }

    /// The name of the cluster that the caller is connected to.
    pub fn cluster<'a>(&'a self, world: &'a World) -> &'a str {
        self.cluster.as_ref().unwrap_or(&world.cluster.me().cluster)
    }

    /// When it is no use any more. The first to ask starts its time.
    pub fn expires(&mut self, now: Instant) -> Instant {
        *self.expiry.get_or_insert(now + LIFETIME)
    }

    /// Only such a call may be sent again while its first copy could still be done. Even a create
    /// could come late, and undo a delete that followed the answer to its twin.
    fn is_read(&self) -> bool {
        use super::ConsumerVerb::{Info, List, Names};
        use super::StreamVerb::{self, Consumer, MessageGet};
        matches!(
            self.verb,
            Verb::AccountInfo
                | Verb::StreamNames
                | Verb::StreamList
                | Verb::Stream(StreamVerb::Info | MessageGet | Consumer(Names | List | Info(_)))
        )
    }

    /// Takes an answer to where the call came in, and publishes it there.
    pub(super) fn conclude(self, answer: Answer, world: &mut World) {
        if let Some(home) = self.home {
            return home.tell(Some(answer), world);
        }
        let awaited = answer.awaited.as_deref().map(str::as_bytes);
        match awaited.filter(|it| world.cluster.is_on() && Pattern::parse(it).is_some()) {
            Some(pattern) if !world.host.has_interest(self.account, pattern, Want::Plain) => {
                let watch = world.host.watch(self.account, pattern, cluster::ANSWERS);
                let until = world.now + INTEREST_PATIENCE;
                world.cluster.relays.held.push(Held { call: self, answer, watch, until });
            }
            _ => self.publish(&answer, world),
        }
    }
}

impl Relayed {
    /// `None` if it is malformed, or its account has yet to be loaded. It then comes again.
    pub fn into_call(self, world: &mut World) -> Option<Call> {
        let Self { account, subject, body, needs_higher_level, cluster, hops, left, home, client } =
            self;
        if !is_call(subject.as_bytes()) {
            return None;
        }
        let Some(id) = world.policy.accounts.find(&account) else {
            world.host.load_account(&account);
            home.tell(None, world);
            return None;
        };
        let expiry = Some(world.now + left.min(LIFETIME));
        Some(Call {
            needs_higher_level,
            cluster: Some(cluster),
            hops,
            expiry,
            home: Some(home),
            client: client.map(|client| *client),
            ..Call::bare(id, subject, body)
        })
    }
}

impl Home {
    fn tell(self, answer: Option<Answer>, world: &mut World) {
        let to = Address { server: self.server, shard: Some(self.shard) };
        world.cluster.send_home(world.host, to, &Homeward { number: self.number, answer });
    }
}

impl Relays {
    pub fn hear(&mut self, word: Homeward) {
        self.words.push_back(word);
    }

    /// Interest that an answer waits for may have come.
    pub fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub fn deadline(&self) -> Instant {
        let sweep = (!self.away.is_empty()).then_some(self.next_sweep);
        let others =
            [sweep, self.paused.front().map(|it| it.0), self.held.first().map(|it| it.until)];
        others.into_iter().flatten().min().unwrap_or(Instant::NEVER)
    }

    /// Does all that is due.
    pub fn tend(world: &mut World) {
        while let Some(Homeward { number, answer }) = world.cluster.relays.words.pop_front() {
            match (world.cluster.relays.away.remove(&number), answer) {
                (Some((_, call)), Some(answer)) => call.conclude(answer, world),
                (Some((_, call)), None) => call.retry(world),
                (None, _) => {}
            }
        }
        let now = world.now;
        while let Some((_, call)) = world.cluster.relays.paused.pop_front_if(|it| it.0 <= now) {
            world.host.send(DIRECTORY, Memo::ToDirectory(Notice::Call(call.into())));
        }
        Self::release(world);
        Self::sweep(world);
    }

    fn release(world: &mut World) {
        let (now, World { cluster, host, .. }) = (world.now, &mut *world);
        let Self { held, is_stirred, .. } = &mut cluster.relays;
        if !std::mem::take(is_stirred) && held.first().is_none_or(|first| now < first.until) {
            return;
        }
        let is_due = |Held { call, answer, until, .. }: &mut Held| {
            let pattern = answer.awaited.as_deref().unwrap_or_default().as_bytes();
            *until <= now || host.has_interest(call.account, pattern, Want::Plain)
        };
        for Held { call, answer, watch, .. } in held.extract_if(.., is_due).collect::<Vec<_>>() {
            world.host.unwatch(watch);
            call.publish(&answer, world);
        }
    }

    /// A call whose fate is unknown gets no answer, as a refusal would say that it was not done.
    fn sweep(world: &mut World) {
        let (cluster, now) = (&mut *world.cluster, world.now);
        if now < cluster.relays.next_sweep && cluster.relays.changes == cluster.changes() {
            return;
        }
        (cluster.relays.next_sweep, cluster.relays.changes) =
            (now + LIFETIME / 10, cluster.changes());
        let mut away = std::mem::take(&mut cluster.relays.away);
        away.retain(|_, (_, call)| now < call.expires(now));
        let is_stranded =
            |_: &u64, (to, call): &mut (ServerId, Call)| call.is_read() && !cluster.is_online(*to);
        let stranded: Vec<_> = away.extract_if(.., is_stranded).collect();
        cluster.relays.away = away;
        rare!("a read is routed again as its server is lost" if !stranded.is_empty());
        stranded.into_iter().for_each(|(_, (_, call))| call.retry(world));
    }
}
