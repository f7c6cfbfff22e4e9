//! What the server itself says on the system account.

mod encoding;
mod events;
mod server_info;

pub use encoding::Encoding;
pub use events::*;
pub use server_info::ServerInfo;
