//! Signals for tests. The server blocks its own, but a program that embeds it may have handlers.

use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError::Timeout;

/// Runs `work` while this thread gets a signal every 200 µs, none of which restarts a call.
pub fn interrupted(work: impl FnOnce()) {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: Zeroes are an action without flags, and its handler does nothing.
    let target = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = ignore as *const () as libc::sighandler_t;
        assert_eq!(libc::sigaction(libc::SIGURG, &action, std::ptr::null_mut()), 0);
        libc::pthread_self()
    };
    thread::scope(|scope| {
        let (_working, is_over) = crossbeam_channel::bounded::<()>(0);
        scope.spawn(move || {
            while is_over.recv_timeout(Duration::from_micros(200)) == Err(Timeout) {
                // SAFETY: The target waits for this thread, so it is alive.
                unsafe { libc::pthread_kill(target, libc::SIGURG) };
            }
        });
        work();
    });
}
