//! Turns each call on the simulated disk into an operation that a later step ends.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use libc::{EIO, EWOULDBLOCK};

use super::contents::Edit;
use super::volume::{Volume, error};
use super::{Operation, Simulated};
use crate::disk::{Buffer, Disk, File, Open, Pending, SECTOR};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Succeeds,
    Fails,
    /// Its process is gone. This is tried on a copy of the disk, and nobody hears of it.
    Interrupted,
}

pub type Effect = Box<dyn FnMut(&mut Volume, Fate)>;

impl Simulated {
    /// `effect` runs at a later step, or on a copy at a crash, and gives the result if there is one.
    fn start<T: 'static>(
        &self,
        steps: &'static [Operation],
        mut effect: impl FnMut(&mut Volume, Fate) -> Option<io::Result<T>> + 'static,
    ) -> Pending<T> {
        let shared = Rc::new(RefCell::new((None, Waker::noop().clone())));
        let outcome = shared.clone();
        let effect = move |volume: &mut Volume, fate| {
            if let Some(result) = effect(volume, fate).filter(|_| fate != Fate::Interrupted) {
                outcome.borrow_mut().0 = Some(result);
                outcome.borrow().1.wake_by_ref();
            }
        };
        self.0.borrow_mut().schedule(steps, Box::new(effect));
        Box::pin(std::future::poll_fn(move |context| {
            let (result, waker) = &mut *shared.borrow_mut();
            waker.clone_from(context.waker());
            result.take().map_or(Poll::Pending, Poll::Ready)
        }))
    }

    /// One step, which has no effect if it fails.
    fn simple<T: 'static>(
        &self,
        step: &'static [Operation; 1],
        mut effect: impl FnMut(&mut Volume) -> io::Result<T> + 'static,
    ) -> Pending<T> {
        self.start(step, move |volume, fate| {
            Some(if fate == Fate::Fails { error(EIO) } else { effect(volume) })
        })
    }
}

impl Disk for Simulated {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>> {
        let (disk, path) = (Rc::downgrade(&self.0), path.to_owned());
        self.simple(&[Operation::Directory], move |volume| {
            let number = volume.open(&path, how.create)?;
            let disk = Simulated(disk.upgrade().expect("it is being stepped"));
            Ok(Rc::new(Handle { disk, number, is_direct: how.direct }) as Rc<dyn File>)
        })
    }

    fn list(&self, directory: &Path) -> Pending<Vec<String>> {
        let directory = directory.to_owned();
        self.simple(&[Operation::Directory], move |volume| {
            volume.directory(&directory).map(|()| volume.names.children(&directory))
        })
    }

    fn make_directory(&self, directory: &Path) -> Pending<()> {
        let directory = directory.to_owned();
        self.simple(&[Operation::Directory], move |volume| volume.make_directory(&directory))
    }

    fn flush_directory(&self, directory: &Path) -> Pending<()> {
        let (directory, asked) = (directory.to_owned(), self.points());
        self.simple(&[Operation::Flush], move |volume| volume.flush_directory(&directory, asked))
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.simple(&[Operation::Directory], move |volume| volume.rename(&from, Some(&to)))
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        let path = path.to_owned();
        self.simple(&[Operation::Directory], move |volume| volume.rename(&path, None))
    }

    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>> {
        let lock = self.0.borrow_mut().locks.entry(directory.into()).or_default().clone();
        let (directory, is_taken) = (directory.to_owned(), Arc::strong_count(&lock) > 2);
        self.simple(&[Operation::Directory], move |volume| {
            volume.directory(&directory)?;
            if is_taken { error(EWOULDBLOCK) } else { Ok(Box::new(lock.clone()) as Box<_>) }
        })
    }
}

struct Handle {
    disk: Simulated,
    number: Rc<u64>,
    is_direct: bool,
}

fn assert_aligned(offset: u64, bytes: &[u8]) {
    let address = if bytes.is_empty() { 0 } else { bytes.as_ptr().addr() };
    let is_aligned = (offset as usize | bytes.len() | address).is_multiple_of(SECTOR);
    assert!(is_aligned, "{} bytes at {offset} are not aligned", bytes.len());
}

fn write(volume: &mut Volume, file: u64, offset: u64, bytes: &[u8], fate: Fate) -> io::Result<()> {
    let is_torn = fate != Fate::Succeeds && volume.random.bool();
    volume.write(file, offset, bytes, is_torn)?;
    if fate == Fate::Fails { error(EIO) } else { Ok(()) }
}

fn flush(volume: &mut Volume, file: u64, asked: u64, fate: Fate) -> io::Result<()> {
    if fate == Fate::Fails {
        volume.fail_flush(file);
        return error(EIO);
    }
    volume.contents(file).flush(asked);
    Ok(())
}

impl File for Handle {
    fn is_direct(&self) -> bool {
        self.is_direct
    }

    fn size(&self) -> Pending<u64> {
        let file = self.number.clone();
        self.disk.simple(&[Operation::Directory], move |volume| {
            Ok(volume.contents(*file).current.size as u64)
        })
    }

    fn read(&self, offset: u64, mut buffer: Buffer) -> Pending<Buffer> {
        assert_aligned(offset, &buffer);
        let file = self.number.clone();
        let range = offset..offset + buffer.len() as u64;
        self.disk.start(&[Operation::Read], move |volume, fate| match fate {
            _ if volume.bad_sectors.iter().any(|(it, at)| *it == *file && range.contains(at)) => {
                Some(error(EIO))
            }
            Fate::Succeeds => {
                let length = volume.contents(*file).current.read(offset as usize, &mut buffer);
                buffer.resize(length);
                Some(Ok(std::mem::take(&mut buffer)))
            }
            Fate::Fails | Fate::Interrupted => Some(error(EIO)),
        })
    }

    fn write(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        assert_aligned(offset, &buffer);
        let file = self.number.clone();
        self.disk.start(&[Operation::Write], move |volume, fate| {
            Some(write(volume, *file, offset, &buffer, fate))
        })
    }

    fn write_and_flush(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        assert_aligned(offset, &buffer);
        let (file, mut written) = (self.number.clone(), None);
        self.disk.start(&[Operation::Write, Operation::Flush], move |volume, fate| match written {
            Some((point, None)) => Some(flush(volume, *file, point + 1, fate)),
            Some((_, Some(code))) => Some(error(code)),
            None => {
                let result = write(volume, *file, offset, &buffer, fate);
                if fate != Fate::Interrupted {
                    written = Some((volume.points, result.err().and_then(|it| it.raw_os_error())));
                }
                None
            }
        })
    }

    fn flush(&self) -> Pending<()> {
        let (file, asked) = (self.number.clone(), self.disk.points());
        self.disk
            .start(&[Operation::Flush], move |volume, fate| Some(flush(volume, *file, asked, fate)))
    }

    fn set_size(&self, size: u64) -> Pending<()> {
        let file = self.number.clone();
        self.disk.simple(&[Operation::Write], move |volume| {
            let point = volume.points;
            volume.contents(*file).edit(point, Edit::Size(size as usize));
            Ok(())
        })
    }
}
