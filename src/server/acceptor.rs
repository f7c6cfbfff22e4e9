//! Accepts one port's connections on a thread of its own.
//!
//! A port has one listener. `SO_REUSEPORT` would balance a few connections badly, and hide a second
//! server on the same port.

use std::io::{self, ErrorKind};
use std::iter;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use socket2::SockRef;
use tracing::error;

const RETRY_MIN: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_secs(1);
const GROUP_MAX: usize = 1024;

type Accepted = (TcpStream, SocketAddr);

/// Accepts until it is dropped.
pub struct Acceptor {
    listener: Arc<TcpListener>,
    /// The sender is dropped to say stop.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// Numbers connections of every kind, from 1.
#[derive(Clone, Default)]
pub struct Cids(Arc<AtomicU64>);

impl Acceptor {
    /// `place` gets all the connections that were waiting, so that a crowd shares its costs.
    pub fn start(
        kind: &'static str,
        listener: TcpListener,
        place: impl FnMut(Vec<Accepted>) + Send + 'static,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener);
        let (running, stopped) = crossbeam_channel::bounded(0);
        let theirs = listener.clone();
        let body = move || accept(kind, &theirs, place, &stopped);
        let thread = thread::Builder::new().name("acceptor".into()).spawn(body)?;
        Ok(Self { listener, thread: Some((running, thread)) })
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let Some((running, thread)) = self.thread.take() else { return };
        drop(running);
        // On Linux this ends a blocked accept, and it cannot fail on a socket that listens.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        thread.join().expect("the acceptor does not panic");
    }
}

impl Cids {
    pub fn next(&self) -> u64 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }
}

fn accept(
    kind: &str,
    listener: &TcpListener,
    mut place: impl FnMut(Vec<Accepted>),
    stopped: &Receiver<()>,
) {
    let mut retry = RETRY_MIN;
    loop {
        match next_group(listener) {
            Ok(group) => {
                retry = RETRY_MIN;
                place(group);
            }
            Err(_) if stopped.try_recv().is_err_and(|error| error.is_disconnected()) => return,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            // Most likely out of descriptors. The peer waits in the backlog until one is free.
            Err(error) => {
                error!("Temporary {kind} Accept Error({error}), sleeping {retry:?}");
                if stopped.recv_timeout(retry) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                retry = RETRY_MAX.min(retry * 2);
            }
        }
    }
}

/// Waits for one connection, and takes those behind it too.
fn next_group(listener: &TcpListener) -> io::Result<Vec<Accepted>> {
    listener.set_nonblocking(false)?;
    let first = listener.accept()?;
    listener.set_nonblocking(true)?;
    // A failure that lasts is met again by the next call.
    let others = iter::from_fn(|| listener.accept().ok());
    let canonical = |(stream, address): Accepted| {
        (stream, SocketAddr::new(address.ip().to_canonical(), address.port()))
    };
    Ok(iter::once(first).chain(others).take(GROUP_MAX).map(canonical).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_that_wait_are_taken_together_and_in_order() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        for count in [3, 1] {
            let dial = |_| TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let callers = Vec::from_iter((0..count).map(dial));
            let taken = next_group(&listener).unwrap().into_iter().map(|(_, address)| address);
            assert!(taken.eq(callers.iter().map(|caller| caller.local_addr().unwrap())));
        }
    }
}
