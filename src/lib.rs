//! A thread-per-core NATS server on io_uring.
//!
//! [`Server`] embeds one in another program, and [`run`] is the whole `midge` command.

#![warn(unsafe_code)]
#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`")]

mod access;
mod accounts;
mod auth;
mod client;
mod identity;
mod jetstream;
mod links;
mod monitor;
mod mqtt;
mod mqtt_store;
mod options;
mod pool;
mod process;
mod protocol;
mod routing;
mod server;
mod shard;
mod subject;
mod switch;
mod system;
mod system_service;
mod trace;
mod transport;

pub use options::{Options, OptionsError};
pub use process::run;
pub use server::{Server, StartError};

#[cfg(test)]
#[path = "../tests/simulator/mod.rs"]
mod simulator;

#[cfg(any(test, fuzzing))]
#[path = "../tests/fuzz/harness/mod.rs"]
pub mod fuzz;
