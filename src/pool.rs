//! Threads for jobs of one kind, as many as there are jobs, within bounds.

use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tracing::warn;

/// Its queue has no bound of its own: the court counts the jobs that it has handed out.
pub struct Pool<J> {
    name: &'static str,
    jobs: Option<Sender<J>>,
    crew: Arc<Crew<J>>,
    threads: Vec<JoinHandle<()>>,
}

struct Crew<J> {
    size: RangeInclusive<usize>,
    /// How long a spare thread waits for a job.
    linger: Duration,
    jobs: Receiver<J>,
    run: Box<dyn Fn(J) + Send + Sync>,
    load: Mutex<Load>,
}

#[derive(Default)]
struct Load {
    threads: usize,
    /// Queued or running.
    jobs: usize,
}

impl<J: Send + 'static> Pool<J> {
    /// The least number of threads start now and stay, so a job runs even if no more can start.
    pub fn start(
        name: &'static str,
        size: RangeInclusive<usize>,
        linger: Duration,
        run: impl Fn(J) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let crew =
            Arc::new(Crew { size, linger, jobs, run: Box::new(run), load: Mutex::default() });
        let mut pool = Self { name, jobs: Some(sender), crew, threads: Vec::new() };
        (0..*pool.crew.size.start()).try_for_each(|_| pool.grow())?;
        Ok(pool)
    }

    /// How many jobs can run at once.
    pub fn capacity(&self) -> usize {
        *self.crew.size.end()
    }

    pub fn submit(&mut self, job: J) {
        let is_short = {
            let mut load = self.crew.load();
            load.jobs += 1;
            load.threads < load.jobs.min(self.capacity())
        };
        let jobs = self.jobs.as_ref().expect("present until dropped");
        jobs.send(job).expect("the crew holds the receiver");
        if is_short && let Err(error) = self.grow() {
            warn!("Cannot start another {} thread: {error}", self.name);
        }
    }

    fn grow(&mut self) -> io::Result<()> {
        self.threads.retain(|thread| !thread.is_finished());
        let crew = self.crew.clone();
        // Held across the spawn, so that the thread is counted before it can leave.
        let mut load = self.crew.load();
        self.threads
            .push(thread::Builder::new().name(self.name.into()).spawn(move || crew.work())?);
        load.threads += 1;
        Ok(())
    }
}

impl<J> Crew<J> {
    fn work(&self) {
        loop {
            match self.jobs.recv_timeout(self.linger) {
                Ok(job) => {
                    (self.run)(job);
                    self.load().jobs -= 1;
                }
                Err(RecvTimeoutError::Timeout) => {
                    let mut load = self.load();
                    if load.threads > load.jobs.max(*self.size.start()) {
                        load.threads -= 1;
                        return;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn load(&self) -> MutexGuard<'_, Load> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.jobs = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn it_grows_with_its_jobs_up_to_the_cap_and_shrinks_when_idle() {
        let (start, started) = crossbeam_channel::unbounded();
        let stall = move |gate: Receiver<()>| {
            start.send(()).unwrap();
            _ = gate.recv();
        };
        let mut pool = Pool::start("test", 1..=8, Duration::from_millis(1), stall).unwrap();
        let alive = |pool: &Pool<_>| pool.threads.iter().filter(|it| !it.is_finished()).count();
        let expect_starts =
            |count| (0..count).for_each(|_| started.recv_timeout(PATIENCE).unwrap());
        for _ in 0..2 {
            let (hold, gate) = crossbeam_channel::bounded(0);
            (0..11).for_each(|_| pool.submit(gate.clone()));
            expect_starts(8);
            assert_eq!((alive(&pool), started.len()), (8, 0));
            drop(hold);
            expect_starts(3);
            let deadline = Instant::now() + PATIENCE;
            while alive(&pool) > 1 && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(alive(&pool), 1);
        }
    }
}
