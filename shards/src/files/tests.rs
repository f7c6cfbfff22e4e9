use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::*;
use crate::{Completions, Core, Instant, Launch, Sockets, Threads};

fn on_a_shard(main: impl AsyncFnOnce(Core) + Send + 'static) {
    let launch = Launch { cpus: Vec::new(), bell: Bell::new().unwrap(), main };
    Threads::start(vec![launch]).unwrap().join();
}

/// Sleeps with no deadline, so it hangs unless the operation goes out and its end wakes the shard.
async fn finish<T>(core: &mut Core, outcome: Outcome<T>) -> io::Result<T> {
    let mut outcome = pin!(outcome);
    loop {
        if let Poll::Ready(result) = outcome.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return result;
        }
        core.sleep(Instant::NEVER).await;
        core.reactor.reap(&mut Completions::default());
    }
}

#[test]
fn what_is_written_is_read_back_up_to_the_end_of_the_file() {
    on_a_shard(async |mut core| {
        let files = core.files();
        let file = files.adopt(finish(&mut core, files.offload(tempfile::tempfile)).await.unwrap());
        let bytes = Rc::new(vec![7; 512]);
        finish(&mut core, file.write(0, bytes.clone())).await.unwrap();
        finish(&mut core, file.write_and_flush(512, bytes.clone())).await.unwrap();
        assert_eq!(Rc::strong_count(&bytes), 1);
        finish(&mut core, file.flush()).await.unwrap();
        let (bytes, length) = finish(&mut core, file.read(0, vec![0; 4096])).await.unwrap();
        assert_eq!(bytes[..length], [7; 1024]);
    });
}

#[test]
fn a_refused_write_gives_its_error() {
    on_a_shard(async |mut core| {
        let path = tempfile::NamedTempFile::new().unwrap();
        let file = core.files().adopt(fs::File::open(&path).unwrap());
        let write = file.write_and_flush(0, Rc::new(vec![7]));
        assert_eq!(finish(&mut core, write).await.unwrap_err().raw_os_error(), Some(libc::EBADF));
    });
}

#[test]
fn a_failed_flush_fails_the_write_before_it() {
    on_a_shard(async |mut core| {
        // It takes any write, and cannot be flushed.
        let file = core.files().adopt(fs::File::create("/dev/null").unwrap());
        finish(&mut core, file.write(0, Rc::new(vec![7]))).await.unwrap();
        let write = file.write_and_flush(0, Rc::new(vec![7]));
        assert_eq!(finish(&mut core, write).await.unwrap_err().raw_os_error(), Some(libc::EINVAL));
    });
}

#[test]
fn a_short_write_goes_on_where_it_stopped() {
    on_a_shard(async |mut core| {
        let file = core.files().adopt(tempfile::tempfile().unwrap());
        let write = file.write_and_flush(0, Rc::new(vec![1, 2, 3]));
        // As if the kernel had taken one byte. It has not, so that byte stays zero.
        file.transfers.borrow_mut().pretend(&[1], 0);
        finish(&mut core, write).await.unwrap();
        let (bytes, _) = finish(&mut core, file.read(0, vec![9; 3])).await.unwrap();
        assert_eq!(bytes, [0, 2, 3]);
    });
}

#[test]
fn a_read_or_a_write_that_is_put_off_is_made_again() {
    on_a_shard(async |mut core| {
        let file = core.files().adopt(tempfile::tempfile().unwrap());
        for (byte, error) in [(1, libc::EAGAIN), (2, libc::EINTR)] {
            let write = file.write_and_flush(0, Rc::new(vec![byte; 3]));
            file.transfers.borrow_mut().pretend(&[-error, -libc::ECANCELED], 0);
            finish(&mut core, write).await.unwrap();
            let read = file.read(0, vec![0; 3]);
            file.transfers.borrow_mut().pretend(&[-error], 0);
            assert_eq!(finish(&mut core, read).await.unwrap(), (vec![byte; 3], 3));
        }
        let write = file.write(0, Rc::new(vec![3]));
        (0..9).for_each(|_| file.transfers.borrow_mut().pretend(&[-libc::EAGAIN], 0));
        assert_eq!(finish(&mut core, write).await.unwrap_err().raw_os_error(), Some(libc::EAGAIN));
    });
}

#[test]
fn a_failed_flush_is_never_made_again() {
    on_a_shard(async |mut core| {
        let file = core.files().adopt(tempfile::tempfile().unwrap());
        for error in [libc::EIO, libc::EAGAIN, libc::EINTR] {
            let flush = file.flush();
            file.transfers.borrow_mut().pretend(&[-error], 0);
            let write = file.write_and_flush(0, Rc::new(vec![7]));
            file.transfers.borrow_mut().pretend(&[1, -error], 0);
            for outcome in [flush, write] {
                assert_eq!(
                    finish(&mut core, outcome).await.unwrap_err().raw_os_error(),
                    Some(error)
                );
            }
        }
    });
}

#[test]
fn a_flush_that_was_cancelled_or_may_have_come_first_is_made_up_for() {
    on_a_shard(async |mut core| {
        // A real flush of it fails, which shows that there was one.
        let file = core.files().adopt(fs::File::create("/dev/null").unwrap());
        for (flushed, partial_submissions, is_flushed_again) in
            [(0, 0, false), (-libc::ECANCELED, 0, true), (0, 1, true)]
        {
            let write = file.write_and_flush(0, Rc::new(vec![7]));
            file.transfers.borrow_mut().pretend(&[1, flushed], partial_submissions);
            let error = finish(&mut core, write).await.err().and_then(|it| it.raw_os_error());
            assert_eq!(error, is_flushed_again.then_some(libc::EINVAL));
        }
    });
}

#[test]
fn writes_that_nobody_awaits_end_before_the_shard_does() {
    let path = tempfile::NamedTempFile::new().unwrap();
    let file = path.reopen().unwrap();
    on_a_shard(async |core| {
        let file = core.files().adopt(file);
        for index in 0..600 {
            drop(file.write(index * 100, Rc::new(vec![7; 100])));
        }
    });
    assert_eq!(fs::read(&path).unwrap(), [7; 60_000]);
}
