//! Threads for jobs of one kind, as many as there are jobs, within bounds.

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracing::warn;

/// Its queue has no bound of its own: whoever submits must count the jobs, or shed them.
///
/// Dropping it waits until every job is done.
pub struct Pool<J> {
    name: &'static str,
    crew: Arc<Crew<J>>,
    threads: Vec<JoinHandle<()>>,
}

struct Crew<J> {
    size: RangeInclusive<usize>,
    /// How long a spare thread waits for a job.
    linger: Duration,
    run: Box<dyn Fn(J) + Send + Sync>,
    load: Mutex<Load<J>>,
    stirred: Condvar,
}

struct Load<J> {
    threads: usize,
    queue: VecDeque<J>,
    running: usize,
    is_closed: bool,
}

impl<J: Send + 'static> Pool<J> {
    /// The least number of threads start now and stay, so a job runs even if no more can start.
    pub fn start(
        name: &'static str,
        size: RangeInclusive<usize>,
        linger: Duration,
        run: impl Fn(J) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let load = Load { threads: 0, queue: VecDeque::new(), running: 0, is_closed: false };
        let (load, stirred) = (Mutex::new(load), Condvar::new());
        let crew = Arc::new(Crew { size, linger, run: Box::new(run), load, stirred });
        let mut pool = Self { name, crew, threads: Vec::new() };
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
            load.queue.push_back(job);
            load.threads < (load.queue.len() + load.running).min(self.capacity())
        };
        self.crew.stirred.notify_one();
        if is_short && let Err(error) = self.grow() {
            warn!("Cannot start another {} thread: {error}", self.name);
        }
    }

    /// Drops waiting jobs, oldest first, up to one that is not stale.
    pub fn shed_while(&mut self, is_stale: impl Fn(&J) -> bool) {
        let mut load = self.crew.load();
        while load.queue.pop_front_if(|job| is_stale(job)).is_some() {}
    }

    /// A drop will not wait for the threads that there are now.
    pub fn detach(&mut self) {
        self.threads.clear();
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
        let mut load = self.load();
        loop {
            let is_idle = |load: &mut Load<J>| load.queue.is_empty() && !load.is_closed;
            let waited = self.stirred.wait_timeout_while(load, self.linger, is_idle);
            load = waited.unwrap_or_else(PoisonError::into_inner).0;
            if let Some(job) = load.queue.pop_front() {
                load.running += 1;
                drop(load);
                (self.run)(job);
                load = self.load();
                load.running -= 1;
            } else if load.is_closed || load.threads > *self.size.start() {
                load.threads -= 1;
                return;
            }
        }
    }

    fn load(&self) -> MutexGuard<'_, Load<J>> {
        self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.crew.load().is_closed = true;
        self.crew.stirred.notify_all();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use crossbeam_channel::Receiver;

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

    #[test]
    fn shed_jobs_never_run_and_a_drop_waits_for_the_rest() {
        let (report, done) = crossbeam_channel::unbounded();
        let (hold, gate) = crossbeam_channel::bounded::<()>(0);
        let run = move |job: u8| {
            report.send(job).unwrap();
            _ = gate.recv();
        };
        let mut pool = Pool::start("test", 0..=1, Duration::ZERO, run).unwrap();
        [0, 1, 2, 3, 1].into_iter().for_each(|job| pool.submit(job));
        assert_eq!(done.recv_timeout(PATIENCE), Ok(0));
        pool.shed_while(|&job| job < 3);
        drop((hold, pool));
        assert_eq!(Vec::from_iter(done.try_iter()), [3, 1]);
    }
}
