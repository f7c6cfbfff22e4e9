//! What the server itself says on the system account.

mod events;
mod server_info;

pub use events::*;
pub use server_info::ServerInfo;
