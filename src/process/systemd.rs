//! Tells systemd how the server is doing. Without `$NOTIFY_SOCKET`, nothing is sent.

use std::time::Duration;

use sd_notify::NotifyState::{self, Custom, Ready, Reloading, Status, Stopping};
use tracing::warn;

pub fn serving() {
    notify(&[Ready, Status("Serving")]);
}

pub fn reload_failed() {
    notify(&[Ready, Status("Serving; the last reload failed")]);
}

pub fn reloading() {
    // By the time, `Type=notify-reload` knows that this is the reload that it asked for.
    let now = NotifyState::monotonic_usec_now().ok();
    notify(&[Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

/// The unit's own timeout need not follow `lame_duck_duration`.
pub fn lame_duck(duration: Duration) {
    /// For the leaders to make way before it, and the store to close after.
    const MARGIN: Duration = Duration::from_secs(30);
    // The crate's own variant holds 71 minutes at most.
    let extension = format!("EXTEND_TIMEOUT_USEC={}", (duration + MARGIN).as_micros());
    notify(&[Stopping, Status("In lame duck mode"), Custom(&extension)]);
}

pub fn stopping() {
    notify(&[Stopping, Status("Stopping")]);
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("Could not notify systemd: {error}");
    }
}
