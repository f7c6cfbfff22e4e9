//! Durations as Go writes them: `50us`, `1.5s`, `1h30m`.

use std::time::Duration;

/// Go's longest duration, some 292 years. Any clock can add it.
pub const MAX: Duration = Duration::from_nanos(i64::MAX as u64);

pub fn parse(text: &str) -> Result<Duration, String> {
    let nanos = nanos(text.strip_prefix(['+', '-']).unwrap_or(text))
        .ok_or(r#"must be a duration such as "90s" or "1m30s", in ns, us, ms, s, m or h"#)?;
    if text.starts_with('-') && nanos > 0 {
        Err("cannot be negative".into())
    } else if nanos > MAX.as_nanos() {
        Err("is too long".into())
    } else {
        Ok(Duration::from_nanos(nanos as u64))
    }
}

pub fn format(duration: Duration) -> String {
    let (hours, minutes) = (duration.as_secs() / 3600, duration.as_secs() / 60 % 60);
    let seconds = format!("{}.{:09}", duration.as_secs() % 60, duration.subsec_nanos());
    let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
    match (hours, minutes) {
        (0, 0) => format!("{duration:?}"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

/// Saturates, since the caller refuses far less.
fn nanos(mut text: &str) -> Option<u128> {
    if text == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_u128;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(numeric).unwrap_or(rest.len()));
        total = total.saturating_add(scale(number, unit_nanos(unit)?)?);
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

/// `number`, which holds only digits and dots, times `unit`, rounded down.
fn scale(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let times_unit = |digit: u8| u128::from(digit - b'0') * unit;
    let fraction = fraction.bytes().rev().fold(0, |sum, digit| (sum + times_unit(digit)) / 10);
    let whole = whole
        .bytes()
        .fold(0_u128, |sum, digit| sum.saturating_mul(10).saturating_add(times_unit(digit)));
    Some(whole.saturating_add(fraction))
}

fn unit_nanos(unit: &str) -> Option<u128> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, nanos) in [
            ("0", 0),
            ("-0s", 0),
            ("+7ns", 7),
            ("50us", 50_000),
            ("50µs", 50_000),
            (".5ms", 500_000),
            ("1.s", 1_000_000_000),
            ("1.0000000019s", 1_000_000_001),
            ("1h1m0.25s", 3_660_250_000_000),
            ("2562047h47m16.854775807s", i64::MAX as u64),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
    }

    #[test]
    fn writes_what_go_writes() {
        for text in ["50µs", "1.5s", "2m0s", "1h0m0.25s", "1m10s", "1h2m3.501005006s"] {
            assert_eq!(format(parse(text).unwrap()), text);
        }
    }

    #[test]
    fn says_why_it_refuses() {
        for text in ["", "-", "5", "s", ".s", "1..2s", "1d", "1S", "1 s", " 1s", "1m5", "1s-2s"] {
            assert!(parse(text).unwrap_err().starts_with("must be a duration"), "{text}");
        }
        assert_eq!(parse("-1ns").unwrap_err(), "cannot be negative");
        assert_eq!(parse("2562047h47m16.854775808s").unwrap_err(), "is too long");
        assert_eq!(parse(&format!("{}h1h", "9".repeat(60))).unwrap_err(), "is too long");
    }
}
