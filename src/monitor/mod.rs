//! The monitoring port.

mod report;

pub use report::{Counters, ShardReport};
