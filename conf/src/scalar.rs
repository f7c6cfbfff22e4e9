//! What a word without quotes stands for. Whatever is nothing else is a string.

use crate::cursor::{Cursor, starts_comment};
use crate::{Cause, Data, Error, strings};

pub(crate) enum Word {
    Literal(Data),
    Variable(String),
}

pub(crate) fn word(cursor: &mut Cursor) -> Result<Word, Error> {
    let start = cursor.position();
    let text = match length_before_comment(cursor.rest()) {
        Some(length) => String::from_utf8_lossy(cursor.advance(length)).into_owned(),
        None => {
            let bare = strings::bare(cursor)?;
            // To nats-server the last word of `[edge, 5g]` is no number.
            if bare.surely_string || cursor.peek() == Some(b']') && has_unit(&bare.text) {
                return Ok(Word::Literal(Data::String(bare.text)));
            }
            bare.text
        }
    };
    match text.strip_prefix('$') {
        Some(name) if !is_bcrypt(&text) => Ok(Word::Variable(name.to_owned())),
        _ => literal(text).map(Word::Literal).map_err(|cause| cause.at(&start)),
    }
}

/// `#` and `//` are ordinary characters within a word, but in nats-server they may follow a
/// negative number, a decimal number, an IPv4 address or a datetime without a space.
fn length_before_comment(text: &[u8]) -> Option<usize> {
    let length = text.iter().position(|byte| !b"0123456789.:-TZ".contains(byte))?;
    let (word, rest) = text.split_at(length);
    let digits = word.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let numeric = matches!(word[digits..], [b'.', ..]) || word.starts_with(b"-");
    (starts_comment(rest) && (numeric || is_datetime(word))).then_some(length)
}

fn literal(text: String) -> Result<Data, Cause> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_one_of(["true", "yes", "on"]) {
        Ok(Data::Bool(true))
    } else if is_one_of(["false", "no", "off"]) {
        Ok(Data::Bool(false))
    } else if is_datetime(text.as_bytes()) {
        text.parse().map(Data::Datetime).map_err(|_| Cause::InvalidDatetime)
    } else if let Some(number) = number(&text)? {
        Ok(number)
    } else if text.starts_with(['.', '-']) {
        Err(Cause::NumberStart)
    } else {
        Ok(Data::String(text))
    }
}

fn number(text: &str) -> Result<Option<Data>, Cause> {
    let Some(suffix) = after_digits(text.strip_prefix('-').unwrap_or(text)) else {
        return Ok(None);
    };
    if suffix.strip_prefix('.').and_then(after_digits) == Some("") {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        return Ok(Some(Data::Float(number.ok_or(Cause::OutOfRange)?)));
    }
    let Some(unit) = unit(suffix) else { return Ok(None) };
    let count = text[..text.len() - suffix.len()].parse::<i64>().ok();
    let number = count.and_then(|count| count.checked_mul(unit));
    Ok(Some(Data::Integer(number.ok_or(Cause::OutOfRange)?)))
}

fn has_unit(text: &str) -> bool {
    after_digits(text).is_some_and(|suffix| !suffix.is_empty() && unit(suffix).is_some())
}

/// What follows the leading digits, if there are any.
fn after_digits(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    (rest.len() < text.len()).then_some(rest)
}

/// `k` is 1000; `kb`, `ki` and `kib` are 1024; and so on up to `e`.
fn unit(suffix: &str) -> Option<i64> {
    let suffix = suffix.to_ascii_lowercase();
    let Some((prefix, rest)) = suffix.as_bytes().split_first() else { return Some(1) };
    let power = b"kmgtpe".iter().position(|known| known == prefix)? as u32 + 1;
    match rest {
        b"" => Some(1000_i64.pow(power)),
        b"b" | b"i" | b"ib" => Some(1024_i64.pow(power)),
        _ => None,
    }
}

fn is_datetime(text: &[u8]) -> bool {
    let shape = text.iter().map(|byte| if byte.is_ascii_digit() { &b'0' } else { byte });
    shape.eq(b"0000-00-00T00:00:00Z")
}

fn is_bcrypt(text: &str) -> bool {
    matches!(text.as_bytes(), [b'$', b'2', b'a' | b'b' | b'x' | b'y', b'$', ..])
}
