//! The monitoring port. It has a thread of its own, so that a request is never a shard's
//! connection, and costs a shard no more than its report.

mod healthz;
mod http;
mod jetstream;
mod jsz;
mod links;
mod port;
mod raftz;
mod report;
mod routes;
mod shardz;
#[cfg(test)]
mod tests;
mod usage;
mod varz;
mod wire;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use mio::Waker;

use crate::auth::exchange::Policy;
use crate::identity::Identity;
use crate::jetstream::report::{Query, Report};
use crate::links::exchange::{Inquiry, Survey};
use port::{Bounds, Port};
pub use report::{Counters, ShardReport};
use routes::Routes;

/// The server that is monitored.
pub struct Site {
    pub current: Box<dyn Fn() -> Current + Send>,
    /// Asks every shard for its report, and waits briefly. `None` if one did not answer in time.
    pub survey: Box<dyn Fn() -> Option<Vec<ShardReport>> + Send>,
    /// The same for JetStream, if the server has it.
    pub inspect: Box<dyn Fn(Query) -> Option<Report> + Send>,
    /// The same for links.
    pub inquire: Box<dyn Fn(Inquiry) -> Option<Survey> + Send>,
    /// By [`Kind`](crate::links::spec::Kind). Zero where there is no listener.
    pub link_ports: [u16; 3],
}

/// What a reload may change.
#[derive(Clone)]
pub struct Current {
    pub policy: Arc<Policy>,
    pub identity: Arc<Identity>,
    /// When the configuration was read.
    pub loaded: SystemTime,
}

/// Serves until it is dropped.
pub struct Monitor {
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Monitor {
    pub fn start(listener: TcpListener, site: Site) -> io::Result<Self> {
        Self::start_within(Bounds::default(), listener, site)
    }

    fn start_within(bounds: Bounds, listener: TcpListener, site: Site) -> io::Result<Self> {
        let routes = Routes::new(site, listener.local_addr()?);
        let (port, stop) = Port::new(listener, routes, bounds)?;
        let thread = thread::Builder::new().name("monitor".into()).spawn(|| port.serve())?;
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
