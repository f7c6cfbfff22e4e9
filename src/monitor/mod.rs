//! Monitoring: the pages, and the port that serves them.
//!
//! A page is a method of [`Observer`], so the port and the system account give the same answers. The
//! port has a thread of its own, so that a request is never a shard's connection.

mod accountz;
mod accstatz;
mod connz;
mod descriptors;
#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/harness/inside/monitor.rs"]
pub mod fuzz;
mod healthz;
mod http;
mod ipqueuesz;
mod jetstream;
mod json;
mod jsz;
mod links;
mod metrics;
mod mqtt;
mod observer;
mod page;
mod picture;
mod port;
mod proxies;
mod raftz;
mod routes;
mod shardz;
mod subsz;
#[cfg(test)]
mod tests;
mod usage;
mod varz;
mod warnings;
mod websocket;
mod wire;

use std::io;
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use mio::Waker;

pub use accountz::AccountzOptions;
pub use accstatz::{AccountStat, AccstatzOptions};
pub use connz::{ConnInfo, ConnzOptions};
pub use ipqueuesz::IpqueueszOptions;
pub use jsz::JszOptions;
pub use links::gatewayz::GatewayzOptions;
pub use links::leafz::LeafzOptions;
pub use links::routez::RoutezOptions;
pub use observer::{Current, Failure, Observer, PATIENCE, Site, Visit};
use port::{Bounds, Port};
pub use raftz::RaftzOptions;
pub use subsz::SubszOptions;

/// Serves until it is dropped.
pub struct Monitor {
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Monitor {
    pub fn start(listener: TcpListener, server: Observer) -> io::Result<Self> {
        Self::start_within(Bounds::default(), listener, server)
    }

    fn start_within(bounds: Bounds, listener: TcpListener, server: Observer) -> io::Result<Self> {
        let (port, stop) = Port::new(listener, server, bounds)?;
        let thread = thread::Builder::new().name("monitor".into()).spawn(|| {
            midge_shards::cpus::give_way_to_shards();
            port.serve();
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}
