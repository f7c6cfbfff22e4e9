//! What both ends of an upgrade need of HTTP.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Room for a few cookies with JWTs in them.
pub const HEAD_MAX: usize = 32 * 1024;
pub const HEADERS_MAX: usize = 128;
/// Asks for, or grants, nats-server's leave to send frames with no mask.
pub const NO_MASKING: &str = "Nats-No-Masking";

/// A head's headers. A value that is not UTF-8 is passed over.
#[derive(Clone, Copy)]
pub struct Headers<'a>(pub &'a [httparse::Header<'a>]);

impl<'a> Headers<'a> {
    pub fn bytes(self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
    }

    pub fn all(self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.bytes(name).filter_map(|value| str::from_utf8(value).ok())
    }

    pub fn first(self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }

    /// Of a header that holds a list, over one line or several.
    pub fn items(self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.all(name).flat_map(|list| list.split(',')).map(str::trim).filter(|it| !it.is_empty())
    }

    pub fn lists(self, name: &'a str, item: &str) -> bool {
        self.items(name).any(|it| it.eq_ignore_ascii_case(item))
    }
}

/// What a server answers to a client's key, to show that it has understood the request.
pub fn proof(key: &str) -> String {
    let salted = format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, salted.as_bytes()))
}
