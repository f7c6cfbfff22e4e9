//! Reads the answer of an account server or an OCSP responder from bytes.

use std::io::{self, Read, Write};

use super::{Url, exchange};

const BYTES_MAX: usize = 4096;

/// Gives at most so many bytes at a time.
struct Peer<'a>(&'a [u8], usize);

/// The body is the same, however the answer is split. The bytes are also tried as a URL.
pub fn read(answer: &[u8], piece_max: usize) {
    let body = |piece| exchange(Peer(answer, piece), b"", BYTES_MAX).ok();
    assert_eq!(body(usize::MAX), body(piece_max.min(61)));
    _ = Url::parse(&String::from_utf8_lossy(answer)).map(|url| url.to_string());
}

impl Read for Peer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

impl Write for Peer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
