//! TLS as a layer that any connection can wear. Bytes go in and bytes come out; sockets, threads
//! and timeouts are the wearer's.
//!
//! A [`Handshake`] is slow, and can move to another thread. The [`Session`] that it leaves is fast,
//! and shares nothing with any other.

mod algorithms;
mod certificate;
mod client;
mod config;
mod constraints;
mod error;
mod handshake;
mod keys;
mod names;
pub mod ocsp;
mod path;
mod peer;
mod records;
mod session;
#[cfg(test)]
mod tests;
mod throttle;
mod trust;

pub use algorithms::{Lookup, curve, suite};
pub use client::client_config;
pub use config::{HandshakeFirst, Material, TlsOptions};
pub use error::TlsError;
pub use handshake::{Handshake, Progress, TlsFacts};
pub use keys::{KeyPair, has_short_key, read_chain, read_key};
pub use names::{UserNames, map_user, names_a_host};
pub use peer::PeerCertificate;
pub use records::Flow;
pub use session::Session;
pub use trust::Roots;
