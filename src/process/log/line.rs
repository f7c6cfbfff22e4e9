//! One line of the log, and how it is written.

use std::fmt::{self, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

pub struct Line {
    pub time: Timestamp,
    pub tag: Tag,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Fatal,
    Error,
    Warning,
    Info,
    Debug,
    Trace,
}

impl Line {
    pub fn new(event: &Event) -> Self {
        let tag = match *event.metadata().level() {
            Level::ERROR => Tag::Error,
            Level::WARN => Tag::Warning,
            Level::INFO => Tag::Info,
            Level::DEBUG => Tag::Debug,
            Level::TRACE => Tag::Trace,
        };
        let mut line = Self::now(tag, String::new());
        event.record(&mut line);
        line
    }

    pub fn now(tag: Tag, text: String) -> Self {
        Self { time: Timestamp::now(), tag, text }
    }
}

impl Visit for Line {
    fn record_bool(&mut self, field: &Field, value: bool) {
        if field.name() != "fatal" {
            self.record_debug(field, &value);
        } else if value && self.tag == Tag::Error {
            self.tag = Tag::Fatal;
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}

pub struct Format {
    pub pid: u32,
    /// `None` leaves the time out.
    pub zone: Option<TimeZone>,
    pub colour: bool,
}

impl Format {
    pub fn write(&self, line: &Line, out: &mut String) -> fmt::Result {
        write!(out, "[{}] ", self.pid)?;
        if let Some(zone) = &self.zone {
            write!(out, "{} ", zone.to_datetime(line.time).strftime("%Y/%m/%d %H:%M:%S%.6f"))?;
        }
        let (tag, colour) = match line.tag {
            Tag::Fatal => ("FTL", "31"),
            Tag::Error => ("ERR", "31"),
            Tag::Warning => ("WRN", "0;93"),
            Tag::Info => ("INF", "32"),
            Tag::Debug => ("DBG", "36"),
            Tag::Trace => ("TRC", "33"),
        };
        if self.colour {
            write!(out, "[\x1b[{colour}m{tag}\x1b[0m] ")?;
        } else {
            write!(out, "[{tag}] ")?;
        }
        escape(&line.text, out);
        out.write_char('\n')
    }
}

/// Clients choose some of the text. They must not start a line, or drive a terminal.
pub fn escape(text: &str, out: &mut String) {
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            out.extend(character.escape_default());
        } else {
            out.push(character);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_written_as_nats_server_writes_them() {
        let east = TimeZone::fixed(jiff::tz::offset(9));
        for (zone, colour, text, expected) in [
            (Some(TimeZone::UTC), false, "up", "[7] 2026/01/02 15:04:05.000120 [INF] up\n"),
            (Some(east), false, "up", "[7] 2026/01/03 00:04:05.000120 [INF] up\n"),
            (None, true, "up", "[7] [\x1b[32mINF\x1b[0m] up\n"),
            (None, false, "\"é\"\r\n[7] [FTL] x", "[7] [INF] \"é\"\\r\\n[7] [FTL] x\n"),
            (None, false, "\x1b\u{85}\u{2028}", "[7] [INF] \\u{1b}\\u{85}\\u{2028}\n"),
        ] {
            let time = "2026-01-02T15:04:05.000120999Z".parse().unwrap();
            let line = Line { time, tag: Tag::Info, text: text.into() };
            let mut out = String::new();
            Format { pid: 7, zone, colour }.write(&line, &mut out).unwrap();
            assert_eq!(out, expected);
        }
    }
}
