//! Where one account's sessions are kept: its domain, and its three streams, which are made when
//! they are first needed. One that exists keeps its operator's limits and placement.

use std::time::Duration;

use midge_shards::{Instant, SocketId};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::answer::{Failure, NAME_IN_USE, NO_STREAM, Outcome};
use super::calls::{Asker, Calls, Lane};
use super::host::{Host, Port};
use super::names::{Names, Stream};
use crate::accounts::AccountId;
use crate::auth::exchange::Policy;

/// How long after a crash a repeated PUBREL is still known for one, if the crash came between
/// passing its message on and noting that.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(60 * 60);
const REPLICAS_PREFERRED: usize = 3;
/// Between two looks at streams that seem to be missing.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Site {
    pub account: AccountId,
    pub names: Names,
    pub calls: Calls,
    /// Of the wills that are waiting out their delay.
    pub will_bytes: usize,
    account_name: String,
    /// By stream.
    progress: [Progress; 3],
    /// The most and the fewest replicas to ask for.
    replicas: (usize, usize),
    next_look_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unknown,
    Looking,
    /// With this many replicas.
    Creating(usize),
    Updating,
    Ready,
}

impl Site {
    pub fn new(account: AccountId, policy: &Policy, host: &mut dyn Host) -> Self {
        let options = &policy.options;
        let account_name = policy.accounts.get(account).map(|it| it.name.clone());
        let account_name = account_name.unwrap_or_default();
        let (mqtt, own) = (options.mqtt.as_ref(), options.jetstream.as_ref());
        let default = options.links.default_js_domain.get(&account_name);
        let mut named = default.into_iter().chain(mqtt.map(|it| &it.js_domain));
        let named = named.find(|domain| !domain.is_empty());
        let domain = named.or(own.filter(|_| default.is_none()).map(|it| &it.domain));

        let inbox = format!("$MQTT.JSA.{:016x}.", host.random());
        // It stays for as long as the shard runs.
        let _ = host.subscribe(SocketId::NONE, Port::Answers, account, &format!("{inbox}*"));
        let is_alone = own.is_some_and(|it| !it.cluster.is_on && Some(&it.domain) == domain);
        let replicas = match mqtt.and_then(|it| it.stream_replicas) {
            Some(count) => (count, count),
            None => (if is_alone { 1 } else { REPLICAS_PREFERRED }, 1),
        };
        Self {
            account,
            names: Names::new(domain.map_or("", |it| it), named.is_some()),
            calls: Calls::new(account, inbox, domain.cloned()),
            will_bytes: 0,
            account_name,
            progress: [Progress::Unknown; 3],
            replicas,
            next_look_at: Instant::ZERO,
        }
    }

    /// Sends what can be sent.
    pub fn run(&mut self, host: &mut dyn Host, now: Instant) {
        let is_idle =
            self.progress.iter().all(|it| [Progress::Unknown, Progress::Ready].contains(it));
        let is_doubted = std::mem::take(&mut self.calls.misses_stream) && now >= self.next_look_at;
        if is_idle && (is_doubted || !self.calls.is_founded && self.calls.has_waiting()) {
            self.next_look_at = now + LOOK_INTERVAL;
            Stream::ALL
                .into_iter()
                .for_each(|it| self.ask(it, Progress::Looking, Value::Null, now));
        }
        self.calls.send(host, now);
    }

    fn ask(&mut self, stream: Stream, progress: Progress, request: Value, now: Instant) {
        let verb = match progress {
            Progress::Creating(_) => "CREATE",
            Progress::Updating => "UPDATE",
            _ => "INFO",
        };
        self.progress[stream as usize] = progress;
        let call = self.names.on_stream(Lane::Founding, verb, stream, &request);
        self.calls.push(Asker::Founder(stream), call, now);
    }

    fn create(&mut self, stream: Stream, replicas: usize, now: Instant) {
        let mut config = json!({
            "name": stream.name(),
            "subjects": [self.names.subjects(stream)],
            "storage": "file",
            "num_replicas": replicas,
        });
        if stream == Stream::Messages {
            config["retention"] = "interest".into();
        } else {
            config["max_msgs_per_subject"] = 1.into();
        }
        equip(stream, &mut config);
        self.ask(stream, Progress::Creating(replicas), config, now);
    }

    pub fn handle_outcome(&mut self, stream: Stream, outcome: Outcome, now: Instant) {
        let (most, fewest) = self.replicas;
        match (self.progress[stream as usize], outcome) {
            (Progress::Looking, Ok(mut answer)) => {
                let replicas = answer.config["num_replicas"].as_u64().unwrap_or(1);
                if most == fewest && most > 1 && replicas != most as u64 {
                    let (account, name) = (&self.account_name, stream.name());
                    warn!("MQTT stream '{account} > {name}' has {replicas} replicas, not {most}");
                }
                if answer.config.is_object() && equip(stream, &mut answer.config) {
                    self.ask(stream, Progress::Updating, answer.config, now);
                } else {
                    self.finish(stream);
                }
            }
            (Progress::Creating(replicas), Ok(_)) => {
                let (account, name) = (&self.account_name, stream.name());
                info!("MQTT stream '{account} > {name}' is ready, with replicas: {replicas}");
                self.finish(stream);
            }
            (_, Ok(_)) => self.finish(stream),
            (Progress::Looking, Err(it)) if it.is(NO_STREAM) => self.create(stream, most, now),
            (Progress::Creating(_), Err(it)) if it.is(NAME_IN_USE) => {
                self.ask(stream, Progress::Looking, Value::Null, now);
            }
            (Progress::Creating(replicas), Err(it)) if replicas > fewest && !it.is_passing() => {
                self.create(stream, replicas - 1, now);
            }
            (_, Err(failure)) => self.give_up(stream, &failure),
        }
    }

    fn finish(&mut self, stream: Stream) {
        self.progress[stream as usize] = Progress::Ready;
        self.calls.is_founded |= self.progress == [Progress::Ready; 3];
    }

    fn give_up(&mut self, stream: Stream, failure: &Failure) {
        self.progress[stream as usize] = Progress::Unknown;
        warn!("MQTT cannot use the stream '{} > {}': {failure}", self.account_name, stream.name());
        if !self.calls.is_founded {
            self.calls.fail_waiting(failure);
        }
    }
}

/// Adds what we rely on, and nats-server's streams of these names lack. Returns whether any was lacking.
fn equip(stream: Stream, config: &mut Value) -> bool {
    let before = config.clone();
    if stream == Stream::Messages && config["allow_msg_ttl"] != true {
        // It may not outlast the messages.
        let max_age = config["max_age"].as_u64().filter(|&age| age > 0).unwrap_or(u64::MAX);
        config["duplicate_window"] = max_age.min(DUPLICATE_WINDOW.as_nanos() as u64).into();
    }
    if stream == Stream::Retained {
        config["allow_direct"] = true.into();
    }
    config["allow_msg_ttl"] = true.into();
    *config != before
}
