//! Cores, and what runs on them: executors, the socket ring, buffers, rings between shards,
//! wake-ups, timers and files. Knows no NATS.

mod bell;
mod buffers;
mod core;
pub mod cpus;
mod diagnosis;
pub mod files;
mod histogram;
#[cfg(test)]
mod interruptions;
mod load;
pub mod mesh;
mod output;
mod reactor;
pub mod ring;
mod signal;
mod socket;
mod threads;
mod time;

pub use self::bell::Bell;
pub use self::core::Core;
pub use self::diagnosis::check_kernel;
pub use self::histogram::Histogram;
pub use self::load::LoadMeter;
pub use self::mesh::ShardId;
pub use self::output::{ChunkPool, Output, Parcel};
pub use self::reactor::Reactor;
pub use self::socket::{Completions, Input, Sent, SocketId, Sockets, Span};
pub use self::threads::{Launch, Threads};
pub use self::time::{Alarm, Instant, Timers};
