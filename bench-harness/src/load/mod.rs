//! The kinds of load, and how one server is measured under one of them.

mod flow;
mod footprint;
mod nats_bench;
mod round_trip;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};

pub use self::flow::Shape;
pub use self::nats_bench::Mode;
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
}

impl Measure {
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
        }
    }
}

/// One measurement of one server.
pub struct Trial<'a> {
    pub server: &'a Server,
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

    /// Nothing is in flight when the clocks are read, so they cover just the messages counted.
    fn time(&self, mut load: impl Load) -> Result<Sample> {
        let mut latencies = Latencies::new_with_max(60_000_000_000, 3)?;
        load.run(Instant::now() + WARM_UP, &mut latencies)?;
        latencies.reset();

        let (server_before, load_before) = (self.server.process.cpu_time()?, own_cpu_time()?);
        let start = Instant::now();
        let messages = load.run(start + self.duration, &mut latencies)?;
        let elapsed = start.elapsed();
        let server_cpu = self.server.process.cpu_time()? - server_before;
        let load_cpu = own_cpu_time()? - load_before;
        load.audit(self.server)?;
        ensure!(messages > 0, "the time was up before a message was sent");

        let mut sample = Sample::from([
            (Metric::Rate, messages as f64 / elapsed.as_secs_f64()),
            (Metric::ServerCpu, nanoseconds_each(server_cpu, messages)),
            (Metric::LoadCpu, nanoseconds_each(load_cpu, messages)),
        ]);
        if !latencies.is_empty() {
            for (metric, quantile) in
                [(Metric::P50, 0.5), (Metric::P99, 0.99), (Metric::P999, 0.999)]
            {
                sample.insert(metric, latencies.value_at_quantile(quantile) as f64);
            }
        }
        Ok(sample)
    }
}

fn own_cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn nanoseconds_each(time: Duration, messages: u64) -> f64 {
    time.as_nanos() as f64 / messages as f64
}
