//! A full resolver's comparing of its store with another server's.
//!
//! It sends the hash of what it has. One peer answers, unless its own is the same, with all that it
//! has. The store's worker checks those, a few at a time so that logins get their turns there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use tracing::{error, warn};

use super::Now;
use super::archive::StoreJob;
use super::claims::PACK;
use super::library::Library;
use super::outbox::{Action, Outbox};
use crate::access::jwt::Trust;
use crate::access::spec::Resolver;
use crate::accounts::AccountId;
use crate::auth::exchange::Letter;

/// The last token of the subject that answers come to.
pub const INBOX_TOKEN: &str = "pack";
/// Answers that arrive while this much waits are dropped. The next round brings them again.
const BACKLOG_BYTES_MAX: usize = 32 << 20;
const LINES_PER_JOB: usize = 8;

pub struct StoreSync {
    interval: Duration,
    trust: Arc<Trust>,
    due: Instant,
    /// Each is `KEY|JWT`.
    backlog: VecDeque<String>,
    backlog_bytes: usize,
    has_overflowed: bool,
    /// It has a job with the worker.
    is_busy: bool,
}

impl StoreSync {
    /// `None` for any other kind of resolver.
    pub fn of(library: &Library, now: Now) -> Option<Self> {
        let Resolver::Full { interval, .. } = library.resolver else { return None };
        Some(Self {
            interval,
            trust: Arc::new(library.trust.clone()),
            due: now.steady + interval,
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            has_overflowed: false,
            is_busy: false,
        })
    }

    /// The server has been cut off, and may have missed pushes.
    pub fn hurry(&mut self) {
        self.due = Instant::ZERO;
    }

    pub fn receive(&mut self, answer: &str) {
        for line in answer.lines().filter(|line| !line.is_empty()) {
            if self.backlog_bytes < BACKLOG_BYTES_MAX {
                self.backlog_bytes += weight(line);
                self.backlog.push_back(line.into());
            } else if !std::mem::replace(&mut self.has_overflowed, true) {
                warn!("The resolver's directory is behind: some JWTs wait for the next sync");
            }
        }
    }

    pub fn work(&mut self, outbox: &mut Outbox, now: Now) {
        let job = if self.is_busy {
            return;
        } else if !self.backlog.is_empty() {
            let lines = Vec::from_iter(self.backlog.drain(..self.backlog.len().min(LINES_PER_JOB)));
            self.backlog_bytes -= lines.iter().map(|line| weight(line)).sum::<usize>();
            StoreJob::Merge(lines, self.trust.clone())
        } else if self.due <= now.steady {
            (self.due, self.has_overflowed) = (now.steady + self.interval, false);
            StoreJob::Digest
        } else {
            return;
        };
        self.is_busy = true;
        outbox.push(Action::Store(job));
    }

    pub fn merged(&mut self) {
        self.is_busy = false;
    }

    pub fn digested(
        &mut self,
        digest: Result<[u8; 32], String>,
        system: AccountId,
        outbox: &mut Outbox,
    ) {
        self.is_busy = false;
        match digest {
            Ok(digest) => outbox.post(Letter {
                reply: (outbox.inbox_prefix() + INBOX_TOKEN).into(),
                ..Letter::plain(system, PACK, digest.into())
            }),
            Err(error) => error!("Cannot read the resolver's directory: {error}"),
        }
    }

    pub fn deadline(&self) -> Instant {
        if self.is_busy { Instant::NEVER } else { self.due }
    }
}

fn weight(line: &str) -> usize {
    size_of::<String>() + line.len()
}
