//! One shard's way to the disk that they all share. It tells whose operations have ended.

use std::any::Any;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use midge_storage::disk::{Buffer, Disk, File, Open, Pending, Simulated};

#[derive(Clone, Default)]
pub struct Alarm(Arc<AtomicBool>);

/// A disk or a file, whose operations set off the alarm even if nobody awaits them.
pub struct Watched<T>(pub T, pub Alarm, pub Flushing);

#[derive(Clone, Copy, PartialEq)]
pub enum Flushing {
    Honest,
    /// A commit is called flushed once it is written, and is flushed only with the next.
    Late,
}

struct Relay {
    alarm: Alarm,
    job: Mutex<Waker>,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.alarm.0.store(true, Relaxed);
        self.job.lock().unwrap().wake_by_ref();
    }
}

impl Alarm {
    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }

    fn watch<T: 'static>(&self, mut operation: Pending<T>) -> Pending<T> {
        let relay = Arc::new(Relay { alarm: self.clone(), job: Waker::noop().clone().into() });
        let waker = Waker::from(relay.clone());
        let mut poll = move || operation.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(poll().is_pending());
        Box::pin(std::future::poll_fn(move |context| {
            relay.job.lock().unwrap().clone_from(context.waker());
            poll()
        }))
    }
}

impl Disk for Watched<Simulated> {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>> {
        let (opening, alarm) = (self.1.watch(self.0.open(path, how)), self.1.clone());
        let flushing = self.2;
        Box::pin(
            async move { Ok(Rc::new(Watched(opening.await?, alarm, flushing)) as Rc<dyn File>) },
        )
    }

    fn list(&self, directory: &Path) -> Pending<Vec<String>> {
        self.1.watch(self.0.list(directory))
    }

    fn make_directory(&self, directory: &Path) -> Pending<()> {
        self.1.watch(self.0.make_directory(directory))
    }

    fn flush_directory(&self, directory: &Path) -> Pending<()> {
        self.1.watch(self.0.flush_directory(directory))
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        self.1.watch(self.0.rename(from, to))
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        self.1.watch(self.0.remove(path))
    }

    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>> {
        self.1.watch(self.0.lock(directory))
    }
}

impl File for Watched<Rc<dyn File>> {
    fn is_direct(&self) -> bool {
        self.0.is_direct()
    }

    fn size(&self) -> Pending<u64> {
        self.1.watch(self.0.size())
    }

    fn read(&self, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        self.1.watch(self.0.read(offset, buffer))
    }

    fn write(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        self.1.watch(self.0.write(offset, buffer))
    }

    fn write_and_flush(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        if self.2 == Flushing::Late {
            drop(self.0.flush());
            return self.write(offset, buffer);
        }
        self.1.watch(self.0.write_and_flush(offset, buffer))
    }

    fn flush(&self) -> Pending<()> {
        self.1.watch(self.0.flush())
    }

    fn set_size(&self, size: u64) -> Pending<()> {
        self.1.watch(self.0.set_size(size))
    }
}
