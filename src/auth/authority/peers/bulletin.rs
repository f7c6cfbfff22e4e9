//! Holds back what is said with the shards' figures, until those have come. No login waits for them.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use midge_shards::Instant;

use crate::system::Canvass;

/// The least time between canvasses for changes alone, however fast connections come and go.
const PAUSE: Duration = Duration::from_millis(250);
/// Further questions are dropped while this many wait.
const QUESTIONS_MAX: usize = 1024;

#[derive(Default)]
pub struct Bulletin {
    pub due: Topics,
    /// What the one canvass that is under way is for.
    awaited: Option<Topics>,
    rests_until: Instant,
}

#[derive(Default)]
pub struct Topics {
    pub heartbeat: bool,
    /// Accounts whose counts tools are to hear.
    pub changed: BTreeSet<String>,
    /// Each with the account that it is about, and its reply subject.
    pub questions: Vec<(String, Vec<u8>)>,
}

impl Bulletin {
    pub fn ask(&mut self, account: String, reply: &[u8]) {
        if self.due.questions.len() < QUESTIONS_MAX && !reply.is_empty() {
            self.due.questions.push((account, reply.into()));
        }
    }

    pub fn deadline(&self) -> Instant {
        match &self.due {
            _ if self.awaited.is_some() => Instant::NEVER,
            due if due.heartbeat || !due.questions.is_empty() => Instant::ZERO,
            due if !due.changed.is_empty() => self.rests_until,
            _ => Instant::NEVER,
        }
    }

    pub fn next_canvass(&mut self, now: Instant) -> Option<Canvass> {
        if now < self.deadline() {
            return None;
        }
        self.rests_until = now + PAUSE;
        let topics = self.awaited.insert(mem::take(&mut self.due));
        Some(Canvass {
            wants_stats: topics.heartbeat,
            asked: topics.questions.iter().map(|(account, _)| account.clone()).collect(),
            changed: topics.changed.clone(),
        })
    }

    /// The figures have come.
    pub fn finish(&mut self) -> Topics {
        self.awaited.take().unwrap_or_default()
    }
}
