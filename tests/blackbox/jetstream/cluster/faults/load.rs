//! async-nats clients that publish, consume and count on, whatever befalls their servers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use async_nats::ConnectOptions;
use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::{KIB, eventually, numbered};

/// For one try. Whatever fails is tried again.
const TRY: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);
const BATCH: usize = 8;
/// No more is published than this ahead of what the test has waited for.
const LEAD: usize = 80;

/// What the cluster has promised.
#[derive(Default)]
pub struct Ledger {
    /// By sequence, the numbers of the messages whose publish was acknowledged.
    pub stored: BTreeMap<u64, usize>,
    /// The sequences whose acks were confirmed.
    pub confirmed: BTreeSet<u64>,
    /// By revision, the counter's values that were written or read.
    pub counts: BTreeMap<u64, u64>,
    published: usize,
    published_max: usize,
    is_over: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Ledger>>);

pub struct Load {
    shared: Shared,
    thread: Option<JoinHandle<()>>,
}

pub fn payload(number: usize) -> Vec<u8> {
    numbered(number, if number.is_multiple_of(13) { 8 * KIB } else { 100 })
}

impl Shared {
    fn get(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().expect("a client has found a fault")
    }

    async fn goes_on(&self) -> bool {
        sleep(PAUSE).await;
        !self.get().is_over
    }
}

impl Ledger {
    fn progress(&self) -> [usize; 3] {
        [self.stored.len(), self.confirmed.len(), self.counts.len()]
    }

    fn store(&mut self, seq: u64, number: usize) {
        let before = self.stored.insert(seq, number);
        assert_eq!(before.unwrap_or(number), number, "sequence {seq} was given to two messages");
    }

    /// Each revision adds one to the last, so a lost or doubled write shows.
    fn count(&mut self, revision: u64, value: u64) {
        assert_eq!(revision, value, "the counter has lost step");
        self.counts.insert(revision, value);
    }
}

impl Load {
    /// The stream `LOG` with its consumer `reader`, and the bucket `counts`, must exist.
    pub fn start(urls: Vec<String>) -> Self {
        let shared = Shared::default();
        let ledger = shared.clone();
        let thread = thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let work = urls.iter().enumerate().map(async |(first, _)| {
                let context = connect(&[&urls[first..], &urls[..first]].concat()).await;
                let (context, ledger) = (&context, &ledger);
                tokio::join!(
                    publish(context, ledger),
                    consume(context, ledger),
                    count(context, ledger)
                );
            });
            runtime.block_on(join_all(work));
        });
        Self { shared, thread: Some(thread) }
    }

    /// Waits until each kind of work has been done a few more times.
    #[track_caller]
    pub fn expect_progress(&self) {
        let before = self.shared.get().progress();
        let mut is_allowed = false;
        eventually("the clients to get on", || {
            assert!(
                !self.thread.as_ref().is_some_and(JoinHandle::is_finished),
                "a client has failed"
            );
            let mut ledger = self.shared.get();
            if !std::mem::replace(&mut is_allowed, true) {
                ledger.published_max = ledger.published + LEAD;
            }
            let now = ledger.progress();
            let is_done = now
                .iter()
                .zip(before)
                .zip([30, 30, 3])
                .all(|((now, before), more)| *now >= before + more);
            // So that the next fault meets publishes in flight.
            if is_done {
                ledger.published_max = ledger.published + LEAD;
            }
            is_done
        });
    }

    /// Waits until all that was published has been acknowledged and consumed.
    #[track_caller]
    pub fn finish(mut self) -> Ledger {
        self.shared.get().published_max = 0;
        eventually("every message to be consumed", || {
            let ledger = self.shared.get();
            ledger.stored.len() >= ledger.published && ledger.confirmed.len() == ledger.stored.len()
        });
        self.shared.get().is_over = true;
        self.thread.take().unwrap().join().unwrap();
        let ledger = std::mem::take(&mut *self.shared.get());
        assert_eq!(ledger.stored.len(), ledger.published, "a message was stored twice");
        ledger
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if let Ok(mut ledger) = self.shared.0.lock() {
            ledger.is_over = true;
        }
    }
}

async fn connect(urls: &[String]) -> Context {
    let options = ConnectOptions::new().retain_servers_order().retry_on_initial_connect();
    let options = options.connection_timeout(TRY).request_timeout(Some(TRY)).ping_interval(TRY / 2);
    let mut context = jetstream::new(options.connect(urls).await.unwrap());
    context.set_timeout(TRY);
    context
}

/// Each message is sent until it is acknowledged, and its id keeps it from being stored twice.
async fn publish(context: &Context, ledger: &Shared) {
    let mut owed = Vec::new();
    while ledger.goes_on().await {
        {
            let mut ledger = ledger.get();
            while owed.len() < BATCH && ledger.published < ledger.published_max {
                ledger.published += 1;
                owed.push(ledger.published);
            }
        }
        let tries = owed.drain(..).map(async |number: usize| {
            let message = PublishMessage::build()
                .message_id(number.to_string())
                .payload(payload(number).into());
            let ack = async { context.send_publish("LOG", message).await?.await };
            ack.await.map(|ack| ledger.get().store(ack.sequence, number)).err().map(|_| number)
        });
        owed = join_all(tries).await.into_iter().flatten().collect();
    }
}

async fn consume(context: &Context, ledger: &Shared) {
    let mut consumer: Option<PullConsumer> = None;
    // A confirmation can be lost after the ack has counted, and then nothing is redelivered.
    let mut owed = Vec::new();
    while ledger.goes_on().await {
        let Some(consumer) = &consumer else {
            consumer = context.get_consumer_from_stream("reader", "LOG").await.ok();
            continue;
        };
        let confirmed = ledger.get().confirmed.clone();
        let fetch = async {
            let mut messages = consumer.fetch().max_messages(BATCH).messages().await.ok()?;
            loop {
                let message = messages.next().await?.ok()?;
                let seq = message.info().unwrap().stream_sequence;
                assert!(
                    !confirmed.contains(&seq),
                    "{seq} was delivered after its ack was confirmed"
                );
                let digits = message.payload.split(|&byte| byte == b'.').next().unwrap();
                ledger.get().store(seq, str::from_utf8(digits).unwrap().parse().unwrap());
                owed.push((seq, message));
            }
        };
        let _: Result<Option<()>, _> = timeout(TRY, fetch).await;
        let tries = owed.drain(..).map(async |(seq, message)| {
            let ack = context.client().request(message.reply.clone()?, "+ACK".into()).await;
            ack.map(|_| ledger.get().confirmed.insert(seq)).err().map(|_| (seq, message))
        });
        owed = join_all(tries).await.into_iter().flatten().collect();
    }
}

async fn count(context: &Context, ledger: &Shared) {
    while ledger.goes_on().await {
        let known = ledger.get().counts.keys().last().copied().unwrap_or(0);
        let Ok(bucket) = context.get_key_value("counts").await else { continue };
        let Ok(entry) = bucket.entry("total").await else { continue };
        let (revision, value) = entry.map_or((0, 0), |entry| {
            (entry.revision, str::from_utf8(&entry.value).unwrap().parse().unwrap())
        });
        assert!(revision >= known, "the leader gave revision {revision} after {known} was written");
        if let Ok(revision) = bucket.update("total", (value + 1).to_string().into(), revision).await
        {
            let mut ledger = ledger.get();
            assert!(!ledger.counts.contains_key(&revision), "two writes won revision {revision}");
            ledger.count(revision, value + 1);
        }
        sleep(4 * PAUSE).await;
    }
}
