//! The kinds of load, and how one server is measured under one of them.

mod flow;
mod footprint;
pub mod growth;
mod hub;
mod mqtt;
mod nats_bench;
mod round_trip;
mod spread;
mod streams;
mod tail;

use std::panic;
use std::path::Path;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};

pub use self::flow::Shape;
pub use self::nats_bench::{Mode, StreamMode};
pub use self::spread::Layout;
pub use self::streams::replicated::Fault;
use self::streams::{Publishers, Puller, SUBJECT, replicated};
pub use self::tail::Beside;
use crate::client::{Connection, Dial};
use crate::metric::{Metric, Sample};
use crate::server::Server;

/// Long enough for buffers and socket windows to reach their size, and caches to fill.
const WARM_UP: Duration = Duration::from_millis(200);

pub enum Measure {
    /// One publisher with `window_bytes` of its frames in flight.
    Flow {
        shape: Shape,
        payload_bytes: usize,
        window_bytes: usize,
    },
    /// Connections that each keep one message in flight, to themselves.
    Echo {
        connections: usize,
        payload_bytes: usize,
    },
    Request {
        payload_bytes: usize,
    },
    NatsBench(Mode),
    Idle,
    IdleConnections(usize),
    /// Memory after each of these connections has sent a message to all of them.
    AllToAll(usize),
    /// Connections that each keep this many publishes to one stream unacknowledged.
    Store {
        connections: usize,
        in_flight: u64,
    },
    /// A core message's round trip, beside a publisher to a stream.
    EchoBesideStore {
        in_flight: u64,
    },
    /// A durable consumer that pulls in batches and acknowledges each message.
    Pull {
        batch: u64,
    },
    NatsBenchStream(StreamMode),
    /// Memory with a message on each of this many subjects, and then the time that a restart takes.
    Subjects(u64),
    /// Memory for each of this many idle durable consumers.
    Consumers(u64),
    /// As `Store`, to a stream with three replicas.
    ReplicatedStore {
        in_flight: u64,
    },
    /// The time without acknowledgements, when this befalls such a stream's leader.
    Failover(Fault),
    /// How many groups change their leader, under a flood and with this many threads spinning.
    Saturation {
        spinners: usize,
    },
    /// What idle replicas cost, and then how long all take to get over a kill and a restart.
    ManyGroups {
        streams: usize,
        consumers_each: usize,
    },
    /// Memory for each of these idle leaves, and then the time that they all take to reconnect.
    Hub {
        leaves: usize,
        subscriptions: usize,
    },
    /// One MQTT publisher to one subscriber, at QoS 0.
    MqttFlow {
        payload_bytes: usize,
        window_bytes: usize,
    },
    /// The time that this many devices take to resume their sessions.
    MqttSessions(usize),
    /// Core round trips at a fixed rate.
    Tail(Beside),
    /// Flows of 128 B that keep this many shards busy.
    Spread {
        layout: Layout,
        shards: usize,
    },
}

impl Measure {
    pub fn uses_cli(&self) -> bool {
        matches!(self, Self::NatsBench(_) | Self::NatsBenchStream(_))
    }

    /// Whether its messages pass JetStream by, although it needs that.
    pub fn stores_nothing(&self) -> bool {
        matches!(self, Self::MqttFlow { .. } | Self::Tail(_))
    }

    pub fn run(&self, trial: &Trial) -> Result<Sample> {
        match *self {
            Self::Flow { shape, payload_bytes, window_bytes } => {
                trial.time(flow::Flow::new(trial, shape, payload_bytes, window_bytes)?)
            }
            Self::Echo { connections, payload_bytes } => {
                trial.time(round_trip::Echo::new(trial, connections, payload_bytes)?)
            }
            Self::Request { payload_bytes } => {
                trial.time(round_trip::Request::new(trial, payload_bytes)?)
            }
            Self::NatsBench(mode) => nats_bench::run(trial, mode),
            Self::Idle => footprint::idle(trial),
            Self::IdleConnections(count) => footprint::idle_connections(trial, count),
            Self::AllToAll(count) => footprint::all_to_all(trial, count),
            Self::Store { connections, in_flight } => {
                trial.time(Publishers::new(trial, SUBJECT, connections, in_flight)?)
            }
            Self::EchoBesideStore { in_flight } => {
                trial.time(Publishers::new(trial, SUBJECT, 1, in_flight)?.with_probe(trial)?)
            }
            Self::Pull { batch } => trial.time(Puller::new(trial, batch)?),
            Self::NatsBenchStream(mode) => nats_bench::run_on_stream(trial, mode),
            Self::Subjects(count) => streams::footprint::subjects(trial, count),
            Self::Consumers(count) => streams::footprint::consumers(trial, count),
            Self::ReplicatedStore { in_flight } => replicated::store(trial, in_flight),
            Self::Failover(fault) => replicated::failover(trial, fault),
            Self::Saturation { spinners } => replicated::saturated(trial, spinners),
            Self::ManyGroups { streams, consumers_each } => {
                replicated::many(trial, streams, consumers_each)
            }
            Self::Hub { leaves, subscriptions } => hub::run(trial, leaves, subscriptions),
            Self::MqttFlow { payload_bytes, window_bytes } => {
                trial.time(mqtt::Flow::new(trial, payload_bytes, window_bytes)?)
            }
            Self::MqttSessions(count) => mqtt::reconnect(trial, count),
            Self::Tail(beside) => tail::run(trial, beside),
            Self::Spread { layout, shards } => {
                trial.time(spread::Spread::new(trial, layout, shards)?)
            }
        }
    }
}

/// One measurement of one server.
pub struct Trial<'a> {
    pub server: &'a Server,
    /// That one, and any others that share its JetStream.
    pub cluster: &'a [Server],
    /// The one that is linked to it.
    pub far: Option<&'a Server>,
    /// Starts another on the first one's store, with more config.
    pub start_again: &'a dyn Fn(&str) -> Result<Server>,
    pub dial: Dial,
    pub dial_publisher: Dial,
    pub duration: Duration,
    pub nats: Option<&'a Path>,
}

/// Round-trip times, in nanoseconds.
type Latencies = Histogram<u64>;

trait Load {
    /// Sends until `deadline`, waits for all that is in flight, and returns the messages handled.
    fn run(&mut self, deadline: Instant, latencies: &mut Latencies) -> Result<u64>;

    /// Checks that nothing more arrives, and that the server counted what we did.
    fn audit(&mut self, server: &Server) -> Result<()>;
}

impl Trial<'_> {
    fn connect(&self) -> Result<Connection> {
        (self.dial)(self.server.address)
    }

    fn server_cpu_time(&self) -> Result<Duration> {
        self.far.into_iter().chain(self.cluster).map(|server| server.process.cpu_time()).sum()
    }

    /// Nothing is in flight when the clocks are read, so they cover just the messages counted.
    fn time(&self, mut load: impl Load) -> Result<Sample> {
        let mut latencies = new_latencies()?;
        load.run(Instant::now() + WARM_UP, &mut latencies)?;
        latencies.reset();

        let (server_before, load_before) = (self.server_cpu_time()?, own_cpu_time()?);
        let start = Instant::now();
        let messages = load.run(start + self.duration, &mut latencies)?;
        let elapsed = start.elapsed();
        let server_cpu = self.server_cpu_time()? - server_before;
        let load_cpu = own_cpu_time()? - load_before;
        load.audit(self.server)?;
        ensure!(messages > 0, "the time was up before a message was sent");

        let mut sample = Sample::from([
            (Metric::Rate, messages as f64 / elapsed.as_secs_f64()),
            (Metric::ServerCpu, nanoseconds_each(server_cpu, messages)),
            (Metric::LoadCpu, nanoseconds_each(load_cpu, messages)),
        ]);
        if !latencies.is_empty() {
            sample.extend(percentiles(&latencies));
        }
        Ok(sample)
    }
}

fn new_latencies() -> Result<Latencies> {
    Ok(Latencies::new_with_max(60_000_000_000, 3)?)
}

fn percentiles(latencies: &Latencies) -> [(Metric, f64); 3] {
    [(Metric::P50, 0.5), (Metric::P99, 0.99), (Metric::P999, 0.999)]
        .map(|(metric, quantile)| (metric, latencies.value_at_quantile(quantile) as f64))
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

fn own_cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn nanoseconds_each(time: Duration, messages: u64) -> f64 {
    time.as_nanos() as f64 / messages as f64
}
