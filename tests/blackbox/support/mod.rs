//! Starts servers on loopback and talks to them.
//!
//! ```ignore
//! on_every_server("max_payload: 4", |server| {
//!     let [mut reader, mut writer] = server.clients();
//!     reader.send("SUB jobs 7\r\n").sync();
//!     writer.send("PUB jobs 2\r\nhi\r\n");
//!     reader.expect("MSG jobs 7 2\r\nhi\r\n");
//! });
//! ```

pub mod browser;
pub mod cluster;
mod confine;
mod connection;
mod http;
mod launch;
pub mod links;
mod message;
pub mod mint;
pub mod pki;
mod process;
mod relay;
pub mod replicated;
mod server;
pub mod tls;
mod tools;
mod wait;
pub mod websocket;

pub use confine::{Confinement, allowed_cpus};
pub use connection::Connection;
pub use http::get;
pub use launch::{Kind, Launch, on_each, on_every_server};
pub use message::{Message, number_in, numbered, pattern};
pub use process::{Finished, Process};
pub use relay::{Relay, Toward};
pub use server::Server;
pub use tools::{isolated, tool};
pub use wait::{PATIENCE, eventually, poll};

use serde_json::Value;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Checks the fields that `expected` has, and no others. A `null` stands for an absent field.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().expect("an object") {
        assert_eq!(&actual[name], value, "field {name} of {actual}");
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
