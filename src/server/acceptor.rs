//! Accepts clients on a thread of its own, and places each on the least loaded shard.
//!
//! There is one listener. `SO_REUSEPORT` would balance a few connections badly, and hide a second
//! server on the same port.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use socket2::SockRef;
use tracing::error;

use super::entropy;
use crate::client::{Arrival, Seating};
use crate::shard::{Mailbox, Word};

const RETRY_MIN: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_secs(1);

pub struct Acceptor {
    listener: Arc<TcpListener>,
    /// Dropped to say stop.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Acceptor {
    pub fn start(
        listener: TcpListener,
        shards: Arc<[Mailbox]>,
        max_connections: Arc<AtomicUsize>,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener);
        let (running, stopped) = crossbeam_channel::bounded(0);
        let (seating, theirs) = (Seating::new(shards.len(), max_connections), listener.clone());
        let body = move || accept(&theirs, &shards, seating, &stopped);
        Ok(Self {
            listener,
            running,
            thread: thread::Builder::new().name("acceptor".into()).spawn(body)?,
        })
    }

    pub fn stop(self) {
        drop(self.running);
        // On Linux this ends a blocked accept, and it cannot fail on a socket that listens.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        self.thread.join().expect("the acceptor does not panic");
    }
}

fn accept(
    listener: &TcpListener,
    shards: &[Mailbox],
    mut seating: Seating,
    stopped: &Receiver<()>,
) {
    let (mut cid, mut retry) = (0, RETRY_MIN);
    loop {
        match listener.accept() {
            Ok((stream, address)) => {
                (cid, retry) = (cid + 1, RETRY_MIN);
                let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                let (shard, seat) = seating.seat();
                let arrival = Arrival { cid, address, seat, nonce: entropy() };
                shards[shard.index()].tell(Word::Place(stream, arrival));
            }
            Err(_) if stopped.try_recv().is_err_and(|error| error.is_disconnected()) => return,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            // Most likely out of descriptors. The client waits in the backlog until one is free.
            Err(error) => {
                error!("Temporary Client Accept Error({error}), sleeping {retry:?}");
                if stopped.recv_timeout(retry) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                retry = RETRY_MAX.min(retry * 2);
            }
        }
    }
}
