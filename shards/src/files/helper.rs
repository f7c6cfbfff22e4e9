//! The thread that makes a shard's blocking calls on files and directories.

use std::cell::RefCell;
use std::io;
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;

use super::outcome::{self, Outcome};
use crate::{Bell, cpus};

type Work = Box<dyn FnOnce() + Send>;

pub struct Helper {
    bell: Bell,
    cpus: Vec<usize>,
    /// The queue needs no bound: whoever adds to it waits for the result, or closes a file.
    thread: RefCell<Option<(Sender<Work>, JoinHandle<()>)>>,
}

impl Helper {
    pub fn new(bell: Bell, cpus: Vec<usize>) -> Self {
        Self { bell, cpus, thread: RefCell::new(None) }
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let ((promise, outcome), bell) = (outcome::pair(), self.bell.clone());
        let sent = self.send(Box::new(move || {
            promise.keep(work());
            bell.ring();
        }));
        let Err(error) = sent else { return outcome };
        let (promise, outcome) = outcome::pair();
        promise.keep(Err(error));
        self.bell.ring();
        outcome
    }

    pub fn send(&self, work: Work) -> io::Result<()> {
        let mut thread = self.thread.borrow_mut();
        let (queue, _) = match &*thread {
            Some(running) => running,
            None => thread.insert(self.start()?),
        };
        queue.send(work).expect("the helper has not panicked");
        Ok(())
    }

    fn start(&self) -> io::Result<(Sender<Work>, JoinHandle<()>)> {
        let ((queue, work), cpus) = (crossbeam_channel::unbounded::<Work>(), self.cpus.clone());
        let body = move || {
            // If this fails it shares the shard's CPU, which is only slower.
            let _ = cpus::confine_current_thread(&cpus);
            work.into_iter().for_each(|work| work());
        };
        Ok((queue, thread::Builder::new().name("files".into()).spawn(body)?))
    }
}

impl Drop for Helper {
    /// A shard that has stopped leaves no file open, and nothing half done.
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.thread.take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}
