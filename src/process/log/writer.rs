//! The thread that writes the log.

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::line::{Format, Line, Tag};
use super::queue::{Backlog, Command};
use crate::options::LogOptions;

const BATCH_BYTES: usize = 64 << 10;

/// Where lines go. Each write holds whole lines, so that servers can share a file.
pub struct Sink {
    out: Box<dyn Write + Send>,
    format: Format,
    batch: String,
    batch_lines: usize,
    /// Lines that were dropped or failed to be written, and that the log does not mention yet.
    lost: usize,
}

pub fn run(backlog: Backlog) {
    // No line can be logged before the log is configured.
    let Some(Command::Redirect(mut sink)) = backlog.take() else { return };
    while let Some(command) = backlog.take() {
        match command {
            Command::Write(line) => sink.add(&line),
            Command::Wake => {}
            Command::Redirect(next) => {
                sink.flush(backlog.take_dropped());
                sink = Sink { lost: sink.lost, ..next };
            }
            Command::Flush(done) => {
                sink.flush(backlog.take_dropped());
                let _ = done.send(());
            }
        }
        if backlog.is_empty() || sink.batch.len() >= BATCH_BYTES {
            sink.flush(backlog.take_dropped());
        }
    }
}

impl Sink {
    pub fn open(options: &LogOptions) -> io::Result<Self> {
        let (out, colour): (Box<dyn Write + Send>, _) = match &options.file {
            None => (Box::new(io::stderr()), io::stderr().is_terminal()),
            Some(path) => {
                let opened = OpenOptions::new().append(true).create(true).mode(0o640).open(path);
                let file = opened.map_err(|error| {
                    let text = format!("cannot open log file {}: {error}", path.display());
                    io::Error::new(error.kind(), text)
                })?;
                (Box::new(file), false)
            }
        };
        let zone = || if options.time_utc { TimeZone::UTC } else { TimeZone::system() };
        Ok(Self::new(out, Format { pid: process::id(), zone: options.time.then(zone), colour }))
    }

    fn new(out: Box<dyn Write + Send>, format: Format) -> Self {
        Self { out, format, batch: String::new(), batch_lines: 0, lost: 0 }
    }

    fn add(&mut self, line: &Line) {
        let _ = self.format.write(line, &mut self.batch);
        self.batch_lines += 1;
    }

    fn flush(&mut self, dropped: usize) {
        self.lost += dropped;
        if self.lost > 0 {
            let text = format!("Dropped {} log lines that could not be written in time", self.lost);
            let notice = Line { time: Timestamp::now(), tag: Tag::Warning, text };
            let _ = self.format.write(&notice, &mut self.batch);
        }
        match self.out.write_all(self.batch.as_bytes()) {
            Ok(()) => self.lost = 0,
            Err(_) => self.lost += self.batch_lines,
        }
        self.batch_lines = 0;
        self.batch.clear();
        self.batch.shrink_to(2 * BATCH_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn lost_lines_are_owned_up_to_once_writing_works_again() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut sink = Sink::new(Box::new(full), Format { pid: 7, zone: None, colour: false });
        let line = Line { time: Timestamp::UNIX_EPOCH, tag: Tag::Info, text: "up".into() };
        sink.add(&line);
        sink.flush(2);

        let (reader, writer) = io::pipe().unwrap();
        sink.out = Box::new(writer);
        sink.add(&line);
        sink.flush(1);
        sink.flush(0);
        drop(sink);
        assert_eq!(
            io::read_to_string(reader).unwrap(),
            "[7] [INF] up\n[7] [WRN] Dropped 4 log lines that could not be written in time\n"
        );
    }
}
