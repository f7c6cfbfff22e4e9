//! A NATS client cut down to cost less than the servers that it measures. It builds no frame and
//! parses none: it patches numbers into ready-made frames, and compares what comes back with them.

mod connection;
mod frames;
mod tls;
mod verify;

pub use connection::{Connection, Dial, wait_any};
pub use frames::Frames;
pub use tls::CERTIFICATE;
pub use verify::{InOrder, Nothing, QueueGroup, Verify};
