//! What the server itself says on the system account.

mod server_info;

pub use server_info::ServerInfo;
