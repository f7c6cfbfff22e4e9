//! A reading position in one text, and the blanks and comments between tokens.
//!
//! The text is bytes, so that a comment may be in any encoding.

use std::path::Path;
use std::sync::Arc;

use crate::{Cause, Error, Position};

pub(crate) struct Cursor {
    text: Vec<u8>,
    offset: usize,
    position: Position,
    /// An environment variable has no lines of its own: all of it stands at its reference.
    stationary: bool,
}

impl Cursor {
    pub fn in_file(path: &Path, mut text: Vec<u8>) -> Result<Self, Error> {
        let position = Position { file: Arc::from(path), line: 1, column: 1 };
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(Cause::Utf16.at(&position));
        }
        fold_crlf(&mut text);
        let offset = if text.starts_with(BOM) { BOM.len() } else { 0 };
        let mut cursor = Self { text, offset, position, stationary: false };
        if let Some(nul) = cursor.rest().iter().position(|&byte| byte == 0) {
            cursor.advance(nul);
            return Err(cursor.error(Cause::Nul));
        }
        Ok(cursor)
    }

    pub fn in_environment(reference: &Position, text: Vec<u8>) -> Self {
        Self { text, offset: 0, position: reference.clone(), stationary: true }
    }

    pub fn position(&self) -> Position {
        self.position.clone()
    }

    pub fn error(&self, cause: Cause) -> Error {
        cause.at(&self.position)
    }

    pub fn rest(&self) -> &[u8] {
        &self.text[self.offset..]
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.advance(usize::from(found));
        found
    }

    /// Moves over `count` bytes, which the caller has seen, and returns them.
    pub fn advance(&mut self, count: usize) -> &[u8] {
        let passed = &self.text[self.offset..self.offset + count];
        self.offset += count;
        if !self.stationary {
            for &byte in passed {
                if is_line_end(byte) {
                    self.position.line += 1;
                    self.position.column = 1;
                } else if !is_utf8_continuation(byte) {
                    self.position.column += 1;
                }
            }
        }
        passed
    }

    /// Moves up to the first byte that `stop` accepts, or to the end.
    pub fn advance_until(&mut self, stop: impl Fn(u8) -> bool) -> &[u8] {
        let rest = self.rest();
        self.advance(rest.iter().position(|&byte| stop(byte)).unwrap_or(rest.len()))
    }

    /// The width in bytes of the white space character here, if there is one.
    pub fn space_width(&self) -> Option<usize> {
        let rest = self.rest();
        let c = rest[..rest.len().min(4)].utf8_chunks().next()?.valid().chars().next()?;
        c.is_whitespace().then(|| c.len_utf8())
    }

    pub fn at_line_end(&self) -> bool {
        self.peek().is_some_and(is_line_end)
    }

    pub fn at_comment(&self) -> bool {
        starts_comment(self.rest())
    }

    /// Skips white space within the line.
    pub fn skip_blanks(&mut self) {
        while let Some(width) = self.space_width().filter(|_| !self.at_line_end()) {
            self.advance(width);
        }
    }

    /// Skips white space, line ends included.
    pub fn skip_space(&mut self) {
        while let Some(width) = self.space_width() {
            self.advance(width);
        }
    }

    pub fn skip_space_and_comments(&mut self) {
        self.skip_space();
        while self.at_comment() {
            self.advance_until(is_line_end);
            self.skip_space();
        }
    }
}

const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) fn starts_comment(text: &[u8]) -> bool {
    text.starts_with(b"#") || text.starts_with(b"//")
}

pub(crate) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn is_utf8_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// A file means the same with either line ending, inside strings too.
fn fold_crlf(text: &mut Vec<u8>) {
    text.dedup_by(|this, previous| {
        let crlf = (*previous, *this) == (b'\r', b'\n');
        if crlf {
            *previous = b'\n';
        }
        crlf
    });
}
