//! The syntax of Go's `flag` package. It knows no flag.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub(super) enum Argument<'a> {
    /// `-name` or `--name`, perhaps with `=value`. `written` is the name with its dashes.
    Flag {
        written: String,
        name: String,
        value: Option<&'a OsStr>,
    },
    /// `--`
    EndOfFlags,
    Word,
}

pub(super) fn classify(argument: &OsStr) -> Argument<'_> {
    let bytes = argument.as_bytes();
    let dashes = match bytes {
        b"--" => return Argument::EndOfFlags,
        [b'-', b'-', ..] => 2,
        [b'-', _, ..] => 1,
        _ => return Argument::Word,
    };
    let end = bytes.iter().position(|&byte| byte == b'=').unwrap_or(bytes.len());
    let written = String::from_utf8_lossy(&bytes[..end]).escape_debug().to_string();
    let name = written[dashes..].to_owned();
    Argument::Flag { written, name, value: bytes.get(end + 1..).map(OsStr::from_bytes) }
}

pub(super) fn boolean(value: &OsStr) -> Result<bool, String> {
    match value.as_bytes() {
        b"1" | b"t" | b"T" | b"true" | b"True" | b"TRUE" => Ok(true),
        b"0" | b"f" | b"F" | b"false" | b"False" | b"FALSE" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

pub(super) fn text(value: &OsStr) -> Result<&str, String> {
    value.to_str().ok_or_else(|| "must be valid UTF-8".into())
}

/// An integer literal of Go: a prefix gives the base, and a leading zero means octal.
pub(super) fn integer(value: &OsStr) -> Result<i64, String> {
    let text = text(value)?.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let well_formed = !digits.starts_with(['+', '-']) && !unsigned.split('_').any(str::is_empty);
    match i64::from_str_radix(&digits.replace('_', ""), radix) {
        Ok(number) if well_formed => Ok(if text.starts_with('-') { -number } else { number }),
        _ => Err("must be an integer".into()),
    }
}
