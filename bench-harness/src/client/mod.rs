//! A NATS client cut down to cost less than the servers that it measures. It patches numbers into
//! ready-made frames and compares what comes back with them, and parses only what JetStream sends.

mod api;
mod bulk;
mod connection;
mod frames;
mod interleaved;
mod jetstream;
mod leaf;
pub mod mqtt;
mod tls;
mod verify;
mod websocket;

pub use connection::{Connection, Dial, wait_any};
pub use frames::Frames;
pub use interleaved::Interleaved;
pub use jetstream::{Acks, Deliveries, Parsed, STREAM, Sequences};
pub use leaf::Leaf;
pub use tls::CERTIFICATE;
pub use verify::{InOrder, Nothing, QueueGroup, Verify};
