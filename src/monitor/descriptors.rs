//! How many file descriptors the process has open, and may have.

use std::fs;

const LIST: &str = "/proc/self/fd";

#[derive(Clone, Copy)]
pub struct Descriptors {
    pub open: u64,
    pub limit: u64,
}

impl Descriptors {
    /// `None` without `/proc`.
    pub fn count() -> Option<Self> {
        let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limits` is valid for the write.
        if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limits) } != 0 {
            return None;
        }
        let limit = limits.rlim_cur;
        // From Linux 6.2 the folder's size is the count. Before that, reading it takes one more.
        let open = match fs::metadata(LIST).ok()?.len() {
            0 => match fs::read_dir(LIST) {
                Ok(entries) => (entries.count() as u64).saturating_sub(1),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => limit,
                Err(_) => return None,
            },
            count => count,
        };
        Some(Self { open, limit })
    }
}
