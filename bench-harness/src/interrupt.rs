//! Turns Ctrl-C into an error, so that children are reaped and files removed on the way out, and
//! bounds every wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, ensure};

/// How long a server may make no progress before the run fails.
pub const PATIENCE: Duration = Duration::from_secs(5);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn watch() -> io::Result<()> {
    extern "C" fn note(_signal: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: The handler only stores to an atomic, which is async-signal-safe.
        if unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) } == libc::SIG_ERR
        {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Asks again and again until there is an answer, or `limit` has passed.
pub fn retry<T>(limit: Duration, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        check()?;
        let answer = ask()?;
        if answer.is_some() || start.elapsed() >= limit {
            return Ok(answer);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn sleep(duration: Duration) -> Result<()> {
    retry(duration, || Ok(None::<()>)).map(drop)
}
