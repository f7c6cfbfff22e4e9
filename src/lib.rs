//! A thread-per-core NATS server on io_uring.

mod identity;
mod monitor;
mod options;
mod process;

pub use options::{Options, OptionsError};
pub use options::Options;
pub use process::run;
