//! permessage-deflate (RFC 7692), with no context kept between messages.
//!
//! So a connection has no compressor of its own, and holds a decompressor only within a message.
//! The others on its shard, which is this thread, use them next.

use std::cell::{Cell, RefCell};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::Close;

/// As an offer and as an answer.
pub const EXTENSION: &str =
    "permessage-deflate; server_no_context_takeover; client_no_context_takeover";
/// The end of a flush, which is left off the wire.
const FLUSH_MARK: [u8; 4] = [0, 0, 0xff, 0xff];

thread_local! {
    static DEFLATER: RefCell<Compress> = RefCell::new(Compress::new(Compression::fast(), false));
    static SPARE_INFLATER: Cell<Option<Box<Decompress>>> = const { Cell::new(None) };
}

/// One message on its way in.
pub struct Inflation {
    stream: Box<Decompress>,
    /// How much more it may come to.
    allowance: usize,
}

/// Returns whether that has made it shorter.
pub fn deflate(message: &[u8], packed: &mut Vec<u8>) -> bool {
    packed.clear();
    packed.reserve(message.len());
    DEFLATER.with_borrow_mut(|deflater| {
        deflater.reset();
        // With room left over, it has taken all and flushed all.
        let is_done = deflater.compress_vec(message, packed, FlushCompress::Sync).is_ok()
            && packed.len() < message.len();
        packed.truncate(packed.len().saturating_sub(FLUSH_MARK.len()));
        is_done
    })
}

impl Inflation {
    pub fn new(allowance: usize) -> Self {
        let stream = SPARE_INFLATER.take().unwrap_or_else(|| Box::new(Decompress::new(false)));
        Self { stream, allowance }
    }

    /// Takes all of `input`, which may grow a thousandfold.
    pub fn feed(&mut self, mut input: &[u8], output: &mut Vec<u8>) -> Result<(), Close> {
        loop {
            output.reserve(16 * 1024);
            let (taken, made) = (self.stream.total_in(), output.len());
            let status = self.stream.decompress_vec(input, output, FlushDecompress::None);
            input = &input[(self.stream.total_in() - taken) as usize..];
            let left = self.allowance.checked_sub(output.len() - made);
            self.allowance = left.ok_or(Close::OVERBLOWN)?;
            match status.map_err(|_| Close::NOT_DEFLATE)? {
                // A sender may mark a block as the last, and go on with another.
                Status::StreamEnd => self.stream.reset(false),
                _ if output.len() < output.capacity() => return Ok(()),
                _ => {}
            }
        }
    }

    pub fn finish(mut self, output: &mut Vec<u8>) -> Result<(), Close> {
        self.feed(&FLUSH_MARK, output)?;
        self.stream.reset(false);
        SPARE_INFLATER.set(Some(self.stream));
        Ok(())
    }
}

/// The parameters of one offer or answer, if it is of this extension.
pub fn parameters(extension: &str) -> Option<impl Iterator<Item = (&str, &str)>> {
    let mut parts = extension.split(';').map(str::trim);
    parts.next().filter(|name| name.eq_ignore_ascii_case("permessage-deflate"))?;
    Some(parts.map(|part| {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        (name.trim(), value.trim().trim_matches('"'))
    }))
}

/// The answer to an offer, unless it is declined.
pub fn accept(offer: &str) -> Option<String> {
    let mut answer = EXTENSION.to_owned();
    let mut seen = Vec::new();
    for (name, value) in parameters(offer)? {
        let name = name.to_ascii_lowercase();
        match (&*name, value) {
            _ if seen.contains(&name) => return None,
            ("server_no_context_takeover" | "client_no_context_takeover", "") => {}
            ("client_max_window_bits", "") => {}
            ("client_max_window_bits", bits) if matches!(bits.parse(), Ok(8u8..=15)) => {}
            // The shard's one compressor has the full window.
            ("server_max_window_bits", "15") => answer += "; server_max_window_bits=15",
            _ => return None,
        }
        seen.push(name);
    }
    Some(answer)
}
