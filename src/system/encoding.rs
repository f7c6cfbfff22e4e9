//! Compresses what the server says, for whoever asked with `Accept-Encoding`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::protocol::{Message, headers};
use crate::transport::s2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Unasked,
    /// We have none of those that were asked for.
    Identity,
    Gzip,
    Snappy,
}

impl Encoding {
    pub fn accepted_by(request: &Message) -> Self {
        let value = headers::fields(request).find(|(name, _)| *name == b"Accept-Encoding");
        let value = value.map(|(_, value)| String::from_utf8_lossy(value).to_lowercase());
        match value.unwrap_or_default() {
            value if value.is_empty() => Self::Unasked,
            value if value.contains("snappy") || value.contains("s2") => Self::Snappy,
            value if value.contains("gzip") => Self::Gzip,
            _ => Self::Identity,
        }
    }

    /// Returns a message's body, and the length of its headers.
    pub fn apply(self, payload: Vec<u8>) -> (Vec<u8>, usize) {
        let name = match self {
            Self::Unasked => return (payload, 0),
            Self::Identity => "identity",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
        };
        let mut body = format!("NATS/1.0\r\nContent-Encoding: {name}\r\n\r\n").into_bytes();
        let headers_len = body.len();
        match self {
            Self::Unasked | Self::Identity => body.extend(payload),
            Self::Snappy => s2::pack_as_snappy(&payload, &mut body),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(&mut body, Compression::fast());
                let written = encoder.write_all(&payload).and_then(|()| encoder.try_finish());
                written.expect("it writes to memory");
            }
        }
        (body, headers_len)
    }
}
