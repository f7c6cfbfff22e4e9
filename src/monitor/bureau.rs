//! The thread that looks at the server for those who must not wait, with or without the port.

use std::io;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, select_biased};

use super::Observer;

/// Jobs beyond these are refused.
const WAITING_MAX: usize = 1024;

type Job = Box<dyn FnOnce(&Observer) + Send>;

/// Takes jobs from the moment that it exists, and runs them in order once it is open.
#[derive(Clone)]
pub struct Bureau {
    jobs: Sender<Job>,
    waiting: Receiver<Job>,
}

/// Dropping it ends the thread, after the job in hand.
pub struct Opening {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Bureau {
    pub fn new() -> Self {
        let (jobs, waiting) = crossbeam_channel::bounded(WAITING_MAX);
        Self { jobs, waiting }
    }

    /// Never waits. Returns whether there was room for the job.
    pub fn submit(&self, job: impl FnOnce(&Observer) + Send + 'static) -> bool {
        self.jobs.try_send(Box::new(job)).is_ok()
    }

    pub fn backlog(&self) -> usize {
        self.jobs.len()
    }

    pub fn open(&self, observer: Observer) -> io::Result<Opening> {
        let ((stop, stopped), waiting) = (crossbeam_channel::bounded(0), self.waiting.clone());
        let next = move || {
            select_biased! {
                recv(stopped) -> _ => None,
                recv(waiting) -> job => job.ok(),
            }
        };
        let work = move || std::iter::from_fn(next).for_each(|job: Job| job(&observer));
        let thread = thread::Builder::new().name("observer".into()).spawn(work)?;
        Ok(Opening { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        self.stop = None;
        // A panic there has been reported already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
