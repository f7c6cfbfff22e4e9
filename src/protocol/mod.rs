//! The client protocol's wire forms, in both directions. Knows no connection and no subscription.

mod client_info;
mod connect;
mod credentials;
pub mod duration;
mod error;
mod frames;
pub mod headers;
mod info;
pub mod link;
mod message;
mod parser;
mod reader;
mod traffic;

pub use client_info::{ClientInfo, FAST_BATCH_SUFFIX};
pub use connect::{Connect, object};
pub use credentials::{Credentials, Secret};
pub use duration::{format as format_duration, parse as parse_duration};
pub use error::{ClientError, Interest, Quoted, Then};
pub use frames::Frames;
pub use info::Info;
pub use message::{Message, SHARED_BODY_MIN, Stencil};
pub use parser::{Op, Syntax};
pub use reader::{Consumer, Flow, Handler, Reader, Stop};
pub use traffic::Traffic;

pub const PING: &[u8] = b"PING\r\n";
pub const PONG: &[u8] = b"PONG\r\n";
pub const OK: &[u8] = b"+OK\r\n";
