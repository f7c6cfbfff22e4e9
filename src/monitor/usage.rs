//! What the process takes from the machine. Measured on request, so that an idle server sleeps.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use rustix::param::page_size;
use rustix::time::{ClockId, clock_gettime};

/// A shorter stretch would measure little but the request itself.
const WINDOW_MIN: Duration = Duration::from_secs(1);

pub struct Usage {
    pub resident_bytes: u64,
    /// 100 for each busy core.
    pub cpu_percent: f64,
    /// Since the start.
    pub cpu_time: Duration,
    pub cores: usize,
}

pub struct Meter {
    /// Kept open, to be read even when descriptors have run out.
    statm: Option<File>,
    cores: usize,
    window_start: Instant,
    spent_before_window: Duration,
    cpu_percent: f64,
}

impl Meter {
    pub fn new() -> Self {
        Self {
            statm: File::open("/proc/self/statm").ok(),
            cores: thread::available_parallelism().map_or(1, NonZero::get),
            window_start: Instant::now(),
            spent_before_window: cpu_time(),
            cpu_percent: 0.0,
        }
    }

    pub fn read(&mut self) -> Usage {
        let now = Instant::now();
        let window = now - self.window_start;
        if window >= WINDOW_MIN {
            let spent = cpu_time();
            let share = spent.saturating_sub(self.spent_before_window).div_duration_f64(window);
            self.cpu_percent = (share * 1000.0).round() / 10.0;
            (self.window_start, self.spent_before_window) = (now, spent);
        }
        let resident_bytes = self.resident_bytes().unwrap_or(0);
        Usage {
            resident_bytes,
            cpu_percent: self.cpu_percent,
            cpu_time: cpu_time(),
            cores: self.cores,
        }
    }

    fn resident_bytes(&self) -> Option<u64> {
        let mut text = [0; 256];
        let length = self.statm.as_ref()?.read_at(&mut text, 0).ok()?;
        let pages: u64 = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * page_size() as u64)
    }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
