//! Runs long disk jobs on the caller's thread, a slice at each poll.
//!
//! The disk wakes the shard itself. A waker here only says which job is worth polling then.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

/// A future that is polled only once it has been woken.
pub struct Job<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    woken: Arc<Flag>,
    waker: Waker,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl<'a, T> Job<'a, T> {
    pub fn new(future: impl Future<Output = T> + 'a) -> Self {
        let woken = Arc::new(Flag(AtomicBool::new(true)));
        Self { future: Box::pin(future), waker: woken.clone().into(), woken }
    }

    pub fn has_work(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    /// Must not be called again once it has given the result.
    pub fn poll(&mut self) -> Option<T> {
        if !self.has_work() {
            return None;
        }
        self.woken.0.store(false, Relaxed);
        match self.future.as_mut().poll(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }
}

/// A few jobs, each of which ends with a `T` for its owner to act on.
pub struct Jobs<T = ()> {
    running: Vec<Job<'static, T>>,
}

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self { running: Vec::new() }
    }
}

impl<T> Jobs<T> {
    /// It starts at the next poll.
    pub fn spawn(&mut self, future: impl Future<Output = T> + 'static) {
        self.running.push(Job::new(future));
    }

    /// Gives one slice to each job that has work, oldest first. Returns the results of those that end.
    pub fn poll(&mut self) -> Vec<T> {
        let mut results = Vec::new();
        self.running.retain_mut(|job| job.poll().map(|result| results.push(result)).is_none());
        results
    }

    /// Whether to poll again without waiting for the disk.
    pub fn has_work(&self) -> bool {
        self.running.iter().any(Job::has_work)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }
}

/// Ends a job's slice. It goes on at the next poll.
pub async fn yield_now() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// For start-up and tools, over a disk that needs no driving.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::park(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_one_slice_a_poll_and_none_while_it_waits() {
        let mut jobs = Jobs::default();
        jobs.spawn(std::future::pending());
        jobs.spawn(async {
            yield_now().await;
            7
        });
        assert!(jobs.poll().is_empty() && jobs.has_work());
        assert_eq!(jobs.poll(), [7]);
        assert!(!jobs.has_work() && !jobs.is_empty());
    }
}
