//! Where shards and the authority leave work for the system account's threads.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use midge_shards::Instant;

use super::queue::Queue;
use super::{Canvass, Request};
use crate::accounts::Letter;

/// It exists before the threads do. Nobody who leaves work here waits for any to be done.
#[derive(Clone, Default)]
pub struct Desk(Arc<Trays>);

#[derive(Default)]
struct Trays {
    /// By [`Lane`].
    trays: [Tray; Lane::ALL.len()],
    other_servers: AtomicUsize,
}

/// Each has a thread, so that no heartbeat or ping waits for a listing, and no page about the
/// server for what any user may ask about its account.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Prompt,
    Server,
    Accounts,
}

impl Lane {
    /// Each with the name of its thread and its queue.
    pub const ALL: [(Self, &str); 3] = [
        (Self::Prompt, "system pings"),
        (Self::Server, "system pages"),
        (Self::Accounts, "system accounts"),
    ];
}

pub enum Job {
    Canvass(Canvass),
    Request(Letter),
}

#[derive(Default)]
struct Tray {
    contents: Mutex<Contents>,
    stirred: Condvar,
}

#[derive(Default)]
struct Contents {
    /// The authority has one under way at most.
    canvass: Option<Canvass>,
    requests: Queue,
    is_closed: bool,
}

impl Desk {
    pub fn request(&self, letter: Letter) {
        let Some(request) = Request::parse(&letter.subject) else { return };
        let lane = match request.account() {
            Some(_) => Lane::Accounts,
            None if request.is_prompt() => Lane::Prompt,
            None => Lane::Server,
        };
        let (account, now) = (request.account().unwrap_or_default().to_owned(), Instant::now());
        self.tray(lane).change(|contents| contents.requests.push(account, letter, now));
    }

    pub fn canvass(&self, canvass: Canvass) {
        self.tray(Lane::Prompt).change(|contents| contents.canvass = Some(canvass));
    }

    pub fn note_other_servers(&self, count: usize) {
        self.0.other_servers.store(count, Relaxed);
    }

    /// How many requests wait in each queue.
    pub fn backlogs(&self) -> [(&'static str, usize); Lane::ALL.len()] {
        Lane::ALL.map(|(lane, name)| (name, self.tray(lane).lock().requests.waiting()))
    }

    pub fn active_servers(&self) -> usize {
        self.0.other_servers.load(Relaxed) + 1
    }

    /// Waits for one. `None` once the desk is closed.
    pub fn next_job(&self, lane: Lane) -> Option<Job> {
        let tray = self.tray(lane);
        let mut contents = tray.lock();
        while !contents.is_closed {
            let job = contents.canvass.take().map(Job::Canvass);
            let job = job.or_else(|| contents.requests.pop(Instant::now()).map(Job::Request));
            if job.is_some() {
                return job;
            }
            contents = tray.stirred.wait(contents).expect("nothing that holds it can panic");
        }
        None
    }

    /// How many requests have been dropped since the last call.
    pub fn take_dropped(&self, lane: Lane) -> usize {
        mem::take(&mut self.tray(lane).lock().requests.dropped)
    }

    pub fn close(&self) {
        self.0.trays.iter().for_each(|tray| tray.change(|contents| contents.is_closed = true));
    }

    fn tray(&self, lane: Lane) -> &Tray {
        &self.0.trays[lane as usize]
    }
}

impl Tray {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("nothing that holds it can panic")
    }

    fn change(&self, change: impl FnOnce(&mut Contents)) {
        change(&mut self.lock());
        self.stirred.notify_one();
    }
}
