//! Pages as JSON, and the forms that Go gives to what is in them.

use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::protocol::format_duration;

/// A finished page. It keeps its fields' order, and is far smaller than a tree of values.
pub type Json = Box<RawValue>;

pub fn finish(page: &impl Serialize) -> Json {
    to_raw_value(page).expect("every key is a string")
}

/// Lays out compact JSON with a line for each member.
pub fn indent(compact: &str) -> String {
    let mut text = String::with_capacity(compact.len() * 2);
    let (mut depth, mut in_string, mut is_escaped) = (0, false, false);
    let new_line = |text: &mut String, depth| {
        text.push('\n');
        text.extend(std::iter::repeat_n("  ", depth));
    };
    let mut rest = compact.chars().peekable();
    while let Some(next) = rest.next() {
        if !in_string && matches!(next, '}' | ']') {
            depth -= 1;
            new_line(&mut text, depth);
        }
        text.push(next);
        match next {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '{' | '[' => match rest.next_if(|end| matches!(end, '}' | ']')) {
                Some(end) => text.push(end),
                None => {
                    depth += 1;
                    new_line(&mut text, depth);
                }
            },
            ',' => new_line(&mut text, depth),
            ':' => text.push(' '),
            _ => {}
        }
    }
    text
}

/// What Go's `omitempty` leaves out.
pub fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn round_trip(time: Duration) -> String {
    match time.as_nanos() {
        0 => "0s".into(),
        1000..1_000_000 => format!("{}µs", time.as_micros()),
        _ => format_duration(time),
    }
}

/// Zero if the clock has been set back meanwhile.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

pub fn host(address: SocketAddr) -> String {
    address.ip().to_canonical().to_string()
}

/// What a JWT says, once it has been verified elsewhere.
pub fn claims(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn indenting_agrees_with_serde_whatever_strings_hold() {
        let page =
            json!({ "a": [], "b": {}, "c:,": [1, { "d": "}]\\\"{[,é\\" }, [[]]], "e": null });
        assert_eq!(indent(&page.to_string()), serde_json::to_string_pretty(&page).unwrap());
    }
}
