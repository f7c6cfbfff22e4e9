//! Says how far an import has come, on the standard error.

use std::io::{self, Write};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);

/// Counts the bytes of the source's blocks.
pub struct Progress {
    total: u64,
    done: u64,
    stream: String,
    started: Instant,
    told: Instant,
}

impl Progress {
    pub fn new(total: u64) -> Self {
        let now = Instant::now();
        Self { total, done: 0, stream: String::new(), started: now, told: now }
    }

    pub fn start(&mut self, stream: &str) {
        stream.clone_into(&mut self.stream);
        self.tell();
    }

    pub fn advance(&mut self, bytes: u64) {
        self.done += bytes;
        if self.told.elapsed() >= INTERVAL {
            self.tell();
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn tell(&mut self) {
        self.told = Instant::now();
        let percent = (100 * self.done / self.total.max(1)).min(100);
        let _ = writeln!(io::stderr(), "{percent:3}% {}", self.stream);
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
