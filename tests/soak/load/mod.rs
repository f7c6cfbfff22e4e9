//! The clients' work. Each kind is done through every server, a step at a time with pauses between,
//! so the rate is bounded and a server that hangs holds up no other's clients.

mod churn;
mod jobs;
mod messaging;
mod writes;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::client::{Client, nanos, runtime};
use crate::cluster::{SERVERS, STEADY, Verdict};
use crate::history::{Recorder, Time};
use crate::streams::{Id, Retention, Stream, WORKERS};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    /// Nothing is added. Jobs are still taken, and passing streams deleted.
    Draining,
    Over,
}

pub struct Load {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

struct Shared {
    recorder: Arc<Recorder>,
    phase: Mutex<Phase>,
    /// For each kind of work on each server, the start of its last step that succeeded.
    successes: Mutex<BTreeMap<String, Time>>,
}

/// What the clients have in common, on their one thread.
struct Crew {
    shared: Arc<Shared>,
    clients: Vec<Client>,
    retention: Retention,
    random: RefCell<Rng>,
    last_id: Cell<Id>,
    last_seqs: RefCell<BTreeMap<Stream, u64>>,
}

/// It can be repeated.
pub async fn create_streams(retention: Retention) -> Verdict {
    let client = Client::connect(STEADY).await?;
    for stream in Stream::ALL {
        client.call(&format!("STREAM.CREATE.{}", stream.name()), stream.config(retention)).await?;
    }
    let ack_wait = nanos(Duration::from_secs(1));
    let config = json!({"durable_name": WORKERS, "ack_policy": "explicit", "ack_wait": ack_wait});
    client.add_consumer(Stream::Jobs.name(), WORKERS, config).await.map(drop)
}

impl Load {
    pub fn start(recorder: Arc<Recorder>, retention: Retention, seed: u64) -> Self {
        let phase = Mutex::new(Phase::Working);
        let shared = Arc::new(Shared { recorder, phase, successes: Mutex::default() });
        let for_crew = shared.clone();
        let work = async move || Crew::connect(for_crew, retention, seed).await.work().await;
        Self { shared, thread: thread::spawn(move || runtime().block_on(work())) }
    }

    pub fn has_all_succeeded_since(&self, time: Time) -> Verdict {
        assert!(!self.thread.is_finished(), "a client has panicked");
        let successes = self.shared.successes.lock().unwrap();
        let stalled = Vec::from_iter(successes.iter().filter(|it| *it.1 < time).map(|it| it.0));
        let is_well = stalled.is_empty() && !successes.is_empty();
        is_well.then_some(()).ok_or_else(|| format!("these do not succeed: {stalled:?}"))
    }

    pub fn drain(&self) {
        *self.shared.phase.lock().unwrap() = Phase::Draining;
    }

    /// Waits for the steps that are under way, so that the history has them.
    pub fn finish(self) {
        *self.shared.phase.lock().unwrap() = Phase::Over;
        self.thread.join().expect("a client has panicked");
    }
}

impl Crew {
    async fn connect(shared: Arc<Shared>, retention: Retention, seed: u64) -> Self {
        let connect = async |server| loop {
            match Client::connect(server).await {
                Ok(client) => break client,
                Err(_) => sleep(Duration::from_millis(250)).await,
            }
        };
        let clients = join_all((0..SERVERS).map(connect)).await;
        let (random, last_seqs) = (Rng::with_seed(seed).into(), RefCell::default());
        Self { shared, clients, retention, random, last_id: Cell::new(0), last_seqs }
    }

    async fn work(&self) {
        use Phase::{Draining, Working};
        let through = async |it: &Client| {
            tokio::join!(
                self.repeat(it, "LOG3", 400, Working, || self.append(it, Stream::Log3, 4)),
                self.repeat(it, "LOG5", 500, Working, || self.append(it, Stream::Log5, 4)),
                self.repeat(it, "adding jobs", 600, Working, || self.append(it, Stream::Jobs, 2)),
                self.repeat(it, "taking jobs", 300, Draining, || self.take_jobs(it)),
                self.repeat(it, "compare-and-set", 400, Working, || self.compare_and_set(it)),
                self.repeat(it, "direct gets", 400, Working, || self.get_directly(it)),
                self.repeat(it, "publishing", 400, Working, || self.broadcast(it)),
                self.repeat(it, "requests", 400, Working, || self.request(it)),
                self.repeat(it, "connecting", 1000, Working, || self.visit(it.server)),
            );
        };
        let steady = &self.clients[STEADY];
        let churn = self.repeat(steady, "passing streams", 1000, Draining, || self.churn());
        let steps = async { tokio::join!(join_all(self.clients.iter().map(through)), churn) };
        tokio::select! {
            biased;
            _ = join_all(self.clients.iter().map(|it| self.listen(it))) => unreachable!(),
            _ = steps => {}
        }
    }

    /// `pause` is the mean, in milliseconds. A step gives `None` if it did not succeed.
    async fn repeat<Step: Future<Output = Option<()>>>(
        &self,
        client: &Client,
        name: &str,
        pause: u64,
        last_phase: Phase,
        step: impl Fn() -> Step,
    ) {
        let name = format!("{name} on s{}", client.server);
        self.succeed(name.clone(), Time::ZERO);
        while self.phase() <= last_phase {
            let start = self.recorder().now();
            if client.is_connected() && Box::pin(step()).await.is_some() {
                self.succeed(name.clone(), start);
            }
            sleep(Duration::from_millis(pause / 2 + self.below(pause))).await;
        }
    }

    fn succeed(&self, name: String, start: Time) {
        self.shared.successes.lock().unwrap().insert(name, start);
    }

    fn phase(&self) -> Phase {
        *self.shared.phase.lock().unwrap()
    }

    fn recorder(&self) -> &Recorder {
        &self.shared.recorder
    }

    fn new_id(&self) -> Id {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    fn below(&self, bound: u64) -> u64 {
        self.random.borrow_mut().u64(..bound)
    }

    fn one_of<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// One that is connected, if any is.
    fn any_client(&self) -> Option<&Client> {
        let connected = Vec::from_iter(self.clients.iter().filter(|it| it.is_connected()));
        self.random.borrow_mut().choice(connected)
    }
}
