//! The thread that writes the log.

use std::io::{self, IsTerminal, Write};
use std::process;

use jiff::tz::TimeZone;

use super::file::LogFile;
use super::line::{Format, Line, Tag};
use super::queue::{Backlog, Command};
use super::syslog::Syslog;
use crate::options::LogOptions;

const BATCH_BYTES: usize = 64 << 10;

/// Where lines go. Each write holds whole lines, so that servers can share a file.
pub struct Sink {
    out: Out,
    format: Format,
    batch: String,
    batch_lines: usize,
    /// Lines that were dropped or failed to be written, and that the log does not mention yet.
    lost: usize,
}

enum Out {
    Stream(Box<dyn Write + Send>),
    File(LogFile),
    /// It takes no batches: each line is a message.
    Syslog(Syslog),
}

pub fn run(backlog: Backlog) {
    // No line can be logged before the log is configured.
    let Some(Command::Redirect(first)) = backlog.take() else { return };
    let mut sink = *first;
    while let Some(command) = backlog.take() {
        match command {
            Command::Write(line) => sink.add(&line),
            Command::Wake => {}
            Command::Redirect(next) => {
                sink.flush(backlog.take_dropped());
                sink = Sink { lost: sink.lost, ..*next };
                if let Out::File(file) = &mut sink.out {
                    file.catch_up();
                }
            }
            Command::Flush(done) => {
                sink.flush(backlog.take_dropped());
                let _ = done.send(());
            }
        }
        if backlog.is_empty() || sink.is_full() {
            sink.flush(backlog.take_dropped());
        }
    }
}

impl Sink {
    pub fn open(options: &LogOptions) -> io::Result<Self> {
        let zone = || if options.time_utc { TimeZone::UTC } else { TimeZone::system() };
        let out = if let Some(path) = &options.file {
            Out::File(LogFile::open(path, options.rotation)?)
        } else if options.syslog || options.remote_syslog.is_some() {
            Out::Syslog(Syslog::open(options.remote_syslog.clone(), zone())?)
        } else {
            Out::Stream(Box::new(io::stderr()))
        };
        let colour = matches!(out, Out::Stream(_)) && io::stderr().is_terminal();
        Ok(Self::new(out, Format { pid: process::id(), zone: options.time.then(zone), colour }))
    }

    fn new(out: Out, format: Format) -> Self {
        Self { out, format, batch: String::new(), batch_lines: 0, lost: 0 }
    }

    fn add(&mut self, line: &Line) {
        if let Out::Syslog(syslog) = &mut self.out {
            self.lost += usize::from(syslog.send(line).is_err());
        } else {
            let _ = self.format.write(line, &mut self.batch);
            self.batch_lines += 1;
        }
    }

    fn is_full(&self) -> bool {
        let size = self.batch.len();
        size >= BATCH_BYTES || matches!(&self.out, Out::File(file) if file.is_outgrown_by(size))
    }

    fn flush(&mut self, dropped: usize) {
        self.lost += dropped;
        let has_lines = self.batch_lines > 0;
        self.write();
        if let Out::File(file) = &mut self.out
            && has_lines
            && file.is_outgrown_by(0)
        {
            // These lines start no rotation, or a tiny limit would have no end of them.
            file.rotate().iter().for_each(|line| self.add(line));
            self.write();
        }
    }

    fn write(&mut self) {
        let notice = (self.lost > 0).then(|| {
            let text = format!("Dropped {} log lines that could not be written in time", self.lost);
            Line::now(Tag::Warning, text)
        });
        if let Some(notice) = &notice {
            let _ = self.format.write(notice, &mut self.batch);
        }
        let written = match &mut self.out {
            Out::Stream(stream) => stream.write_all(self.batch.as_bytes()),
            Out::File(file) => file.write(&self.batch),
            Out::Syslog(syslog) => notice.map_or(Ok(()), |notice| syslog.send(&notice)),
        };
        match written {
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

    use jiff::Timestamp;

    use super::*;

    #[test]
    fn lost_lines_are_owned_up_to_once_writing_works_again() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut sink =
            Sink::new(Out::Stream(Box::new(full)), Format { pid: 7, zone: None, colour: false });
        let line = Line { time: Timestamp::UNIX_EPOCH, tag: Tag::Info, text: "up".into() };
        sink.add(&line);
        sink.flush(2);

        let (reader, writer) = io::pipe().unwrap();
        sink.out = Out::Stream(Box::new(writer));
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
