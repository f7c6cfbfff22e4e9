//! The system account's subjects, and the forms of what the server says there.
//!
//! Shard 0 takes each request, and leaves it at the [`Desk`] for `system_service`. Heartbeats and
//! counts are the authority's, which sends a [`Canvass`] for their figures.

mod canvass;
mod desk;
mod encoding;
mod events;
mod queue;
mod request;
mod server_info;

pub use canvass::{AccountUsage, Canvass, Figures, count_event, hide_jetstream_limits};
pub use desk::{Desk, Job, Lane};
pub use encoding::Encoding;
pub use events::*;
pub use request::{AccountPage, Order, Page, REQUEST_PREFIX, Request, about_own_account, subjects};
pub use server_info::ServerInfo;
