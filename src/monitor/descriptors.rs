//! How many file descriptors the process has open, and may have.

use std::fs;

use rustix::process::{Resource, getrlimit};

const LIST: &str = "/proc/self/fd";

#[derive(Clone, Copy)]
pub struct Descriptors {
    pub open: u64,
    pub limit: u64,
}

impl Descriptors {
    /// `None` without `/proc`.
    pub fn count() -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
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
