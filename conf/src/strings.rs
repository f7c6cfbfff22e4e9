//! The ways to write text: quoted, bare and in a block, as a key, a value or a path.

use crate::cursor::{Cursor, is_line_end};
use crate::{Cause, Error, Position};

/// Text without quotes, which may yet turn out to be a number, a boolean or a variable.
pub(crate) struct Bare {
    pub text: String,
    /// An escape or a closing quote shows that it is a string, whatever it spells.
    pub surely_string: bool,
}

pub(crate) fn bare(cursor: &mut Cursor) -> Result<Bare, Error> {
    let start = cursor.position();
    let mut text = cursor.advance_until(|byte| !byte.is_ascii_digit()).to_vec();
    // nats-server takes the character after leading digits as it stands. A password that is written
    // so must not change its meaning.
    if !text.is_empty() && matches!(cursor.peek(), Some(b'\'' | b'\\')) {
        text.extend(cursor.advance(1));
    }
    let (rest, escaped) = escaped_until(cursor, |byte| ends_bare(byte) || byte == b'\'')?;
    text.extend(rest);
    // nats-server drops a closing quote that nothing opened.
    let surely_string = cursor.eat(b'\'') || escaped;
    Ok(Bare { text: utf8(text, &start)?, surely_string })
}

pub(crate) fn double_quoted(cursor: &mut Cursor) -> Result<String, Error> {
    let start = cursor.position();
    cursor.advance(1);
    let (text, _) = escaped_until(cursor, |byte| byte == b'"')?;
    close(cursor, b'"', text, &start)
}

/// Text between two of `quote`, in which a backslash is nothing special.
pub(crate) fn verbatim(cursor: &mut Cursor, quote: u8) -> Result<String, Error> {
    let start = cursor.position();
    cursor.advance(1);
    let text = cursor.advance_until(|byte| byte == quote).to_vec();
    close(cursor, quote, text, &start)
}

/// Everything between `(` and a `)` that has a line to itself.
pub(crate) fn block(cursor: &mut Cursor) -> Result<String, Error> {
    let start = cursor.position();
    cursor.advance(1);
    let mut text = Vec::new();
    loop {
        text.extend(cursor.advance_until(is_line_end));
        if !cursor.at_line_end() {
            return Err(Cause::Unclosed("block string").at(&start));
        }
        text.extend(cursor.advance(1));
        if let [b')'] | [b')', b'\n' | b'\r', ..] = cursor.rest() {
            return close(cursor, b')', text, &start);
        }
    }
}

pub(crate) fn bare_key(cursor: &mut Cursor) -> Result<String, Error> {
    let start = cursor.position();
    let mut text = Vec::new();
    while !matches!(cursor.peek(), None | Some(b':' | b'=')) && cursor.space_width().is_none() {
        text.extend(cursor.advance(1));
    }
    utf8(text, &start)
}

/// nats-server has no escapes in keys, so a backslash stays, but for the two escapes that JSON
/// writers put into subjects and paths.
pub(crate) fn double_quoted_key(cursor: &mut Cursor) -> Result<String, Error> {
    let start = cursor.position();
    cursor.advance(1);
    let mut text = Vec::new();
    loop {
        text.extend(cursor.advance_until(|byte| matches!(byte, b'"' | b'\\')));
        match cursor.rest() {
            [b'\\', b'\\', ..] => text.extend(cursor.advance(2)),
            rest @ [b'\\', ..] => match json_only_escape(rest, &mut text) {
                Some(length) => _ = cursor.advance(length),
                None => text.extend(cursor.advance(1)),
            },
            _ => return close(cursor, b'"', text, &start),
        }
    }
}

pub(crate) fn include_path(cursor: &mut Cursor) -> Result<String, Error> {
    let start = cursor.position();
    let path = match cursor.peek() {
        Some(quote @ (b'"' | b'\'')) => verbatim(cursor, quote)?,
        Some(b'[' | b'{' | b'(' | b':' | b'=') => String::new(),
        _ => utf8(cursor.advance_until(ends_bare).to_vec(), &start)?,
    };
    if path.is_empty() {
        return Err(Cause::Expected("the path of a file to include").at(&start));
    }
    Ok(path)
}

fn ends_bare(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b';' | b']' | b'}')
}

/// Reads up to an unescaped byte that `stop` accepts, and tells whether there was an escape.
fn escaped_until(cursor: &mut Cursor, stop: fn(u8) -> bool) -> Result<(Vec<u8>, bool), Error> {
    let mut text = Vec::new();
    let mut escaped = false;
    loop {
        text.extend(cursor.advance_until(|byte| byte == b'\\' || stop(byte)));
        if cursor.peek() != Some(b'\\') {
            return Ok((text, escaped));
        }
        let length = escape(cursor.rest(), &mut text);
        cursor.advance(length.ok_or_else(|| cursor.error(Cause::InvalidEscape))?);
        escaped = true;
    }
}

/// Decodes the escape that `source` starts with on to `text`, and returns its length.
fn escape(source: &[u8], text: &mut Vec<u8>) -> Option<usize> {
    let (byte, length) = match source.get(1)? {
        b't' => (b'\t', 2),
        b'n' => (b'\n', 2),
        b'r' => (b'\r', 2),
        b'b' => (0x08, 2),
        b'f' => (0x0c, 2),
        &byte @ (b'"' | b'\\') => (byte, 2),
        b'x' => (hex(source.get(2..4)?)? as u8, 4),
        _ => return json_only_escape(source, text),
    };
    text.push(byte);
    Some(length)
}

/// `\/`, `\uXXXX`, or two of the latter that form a surrogate pair.
fn json_only_escape(source: &[u8], text: &mut Vec<u8>) -> Option<usize> {
    const UNIT_LENGTH: usize = r"\uXXXX".len();
    if source.starts_with(br"\/") {
        text.push(b'/');
        return Some(2);
    }
    let units = source.chunks_exact(UNIT_LENGTH).map_while(|unit| hex(unit.strip_prefix(br"\u")?));
    let c = char::decode_utf16(units).next()?.ok()?;
    text.extend(c.encode_utf8(&mut [0; 4]).bytes());
    Some(c.len_utf16() * UNIT_LENGTH)
}

/// At most four digits.
fn hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u16))
}

fn close(cursor: &mut Cursor, end: u8, text: Vec<u8>, start: &Position) -> Result<String, Error> {
    if cursor.eat(end) { utf8(text, start) } else { Err(Cause::Unclosed("string").at(start)) }
}

fn utf8(text: Vec<u8>, start: &Position) -> Result<String, Error> {
    String::from_utf8(text).map_err(|_| Cause::NotUtf8.at(start))
}
