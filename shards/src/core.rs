//! What a shard's main task runs on: its reactor, its background jobs, and two ways to sleep.
//!
//! Parking through glommio costs half as much again per round trip as sleeping in our own ring. So
//! the main task goes through glommio only while glommio has a job to run.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd};
use std::rc::Rc;

use glommio::io::BufferedFile;
use glommio::{Latency, Shares, TaskQueueHandle};

use crate::files::Files;
use crate::{Bell, Instant, Reactor};

pub struct Core {
    pub reactor: Reactor,
    files: Files,
    bell: Bell,
    /// Signalled for each of the reactor's completions, while that is switched on.
    completions: BufferedFile,
    /// The same eventfd, to signal it ourselves.
    nudge: Bell,
    job_queue: TaskQueueHandle,
    jobs: Rc<Cell<usize>>,
}

impl Core {
    /// Must be called on a glommio executor. What blocks on files runs on any of `process_cpus`, so
    /// that it need not wait for a busy shard.
    pub(crate) fn new(
        mut reactor: Reactor,
        bell: Bell,
        process_cpus: Vec<usize>,
    ) -> io::Result<Self> {
        reactor.uring.confine_workers(&process_cpus);
        let nudge = Bell::new()?;
        let completions = nudge.as_fd().try_clone_to_owned()?;
        let ring = &mut reactor.uring.ring;
        ring.completion().disable_eventfd();
        ring.submitter().register_eventfd(completions.as_raw_fd())?;
        let job_queue = glommio::executor().create_task_queue(
            Shares::Static(250),
            Latency::NotImportant,
            "jobs",
        );
        Ok(Self {
            files: Files::new(reactor.transfers.clone(), bell.clone(), process_cpus),
            reactor,
            bell,
            // SAFETY: The descriptor is open, and this is its only owner from here on.
            completions: unsafe { BufferedFile::from_raw_fd(completions.into_raw_fd()) },
            nudge,
            job_queue,
            jobs: Rc::default(),
        })
    }

    pub fn files(&self) -> Files {
        self.files.clone()
    }

    /// Runs `job` in the gaps between turns. Its end wakes the main task.
    ///
    /// Nothing preempts it: it must await I/O or a timer between slices of work. It must end before
    /// the main task does, or glommio may leak it.
    pub fn spawn(&self, job: impl Future<Output = ()> + 'static) {
        let (jobs, bell) = (self.jobs.clone(), self.bell.clone());
        jobs.set(jobs.get() + 1);
        let counted = async move {
            job.await;
            jobs.set(jobs.get() - 1);
            bell.ring();
        };
        glommio::spawn_local_into(counted, self.job_queue).expect("the queue is ours").detach();
    }

    /// Ends a turn that is followed at once by another.
    pub async fn submit(&mut self) {
        self.reactor.submit(Instant::ZERO);
        if self.jobs.get() > 0 {
            self.nudge.ring();
            self.await_completions().await;
        }
    }

    pub fn has_completions(&mut self) -> bool {
        self.reactor.uring.has_completions()
    }

    /// Ends a turn by sleeping until a completion, the bell or `deadline`. It may end early.
    pub async fn sleep(&mut self, deadline: Instant) {
        if self.jobs.get() == 0 {
            return self.reactor.submit(deadline);
        }
        self.reactor.submit(Instant::ZERO);
        self.reactor.uring.ring.completion().enable_eventfd();
        if self.has_completions() {
            self.nudge.ring();
        } else if deadline != Instant::NEVER {
            self.reactor.uring.complete_by(deadline);
        }
        self.await_completions().await;
        self.reactor.uring.ring.completion().disable_eventfd();
    }

    /// Lets jobs run. Merely yielding would not do: glommio polls for their I/O only when no task
    /// is runnable, or when its preemption timer fires, and that timer is not safe to use.
    async fn await_completions(&self) {
        // A failed read is just an early end.
        let _ = self.completions.read_at(0, 8).await;
    }
}
