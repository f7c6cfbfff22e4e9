//! Answers the system account's requests from the monitor's pages, on threads of its own.

mod figures;
mod filter;
#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/harness/inside/system.rs"]
pub mod fuzz;
mod helm;
mod pages;
mod reply;
mod responder;
mod service;
mod statsz;

pub use helm::Helm;
pub use service::{Service, Surroundings};
