//! What the server says and answers in the system account.
//!
//! Shard 0 takes each request, and leaves it at the [`Desk`]. The [`Service`] answers from the
//! monitor's pages, on threads of its own. Heartbeats and counts are the authority's, which sends
//! a [`Canvass`] for their figures.

mod canvass;
mod desk;
mod encoding;
mod events;
mod filter;
#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/harness/inside/system.rs"]
pub mod fuzz;
mod helm;
mod pages;
mod queue;
mod reply;
mod request;
mod responder;
mod server_info;
mod service;
mod statsz;

pub use canvass::{AccountUsage, Canvass, Figures, count_event};
pub use desk::Desk;
pub use encoding::Encoding;
pub use events::*;
pub use helm::Helm;
pub use request::{REQUEST_PREFIX, Request, about_own_account, subjects};
pub use server_info::ServerInfo;
pub use service::{Service, Surroundings};
pub use statsz::hide_jetstream_limits;
