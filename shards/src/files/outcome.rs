//! Carries an operation's result to whoever awaits it.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

/// The result of an operation that is already under way.
pub struct Outcome<T>(Arc<Mutex<Slot<T>>>);

pub struct Promise<T>(Arc<Mutex<Slot<T>>>);

struct Slot<T> {
    result: Option<io::Result<T>>,
    waker: Option<Waker>,
}

pub fn pair<T>() -> (Promise<T>, Outcome<T>) {
    let slot = Arc::new(Mutex::new(Slot { result: None, waker: None }));
    (Promise(slot.clone()), Outcome(slot))
}

fn lock<T>(slot: &Mutex<Slot<T>>) -> MutexGuard<'_, Slot<T>> {
    slot.lock().expect("nothing panics under this lock")
}

impl<T> Promise<T> {
    pub fn keep(self, result: io::Result<T>) {
        let mut slot = lock(&self.0);
        slot.result = Some(result);
        let waker = slot.waker.take();
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Future for Outcome<T> {
    type Output = io::Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slot = lock(&self.0);
        slot.result.take().map(Poll::Ready).unwrap_or_else(|| {
            slot.waker = Some(context.waker().clone());
            Poll::Pending
        })
    }
}
