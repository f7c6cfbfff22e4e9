//! A thread-per-core NATS server on io_uring.

mod identity;
mod monitor;
mod options;

pub use options::{Options, OptionsError};
