//! A network between two servers that a test can cut, freeze, slow and watch.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, thread};

use socket2::SockRef;

use super::KIB;

/// What is recorded of each direction.
const RECORD_MAX: usize = 4096 * KIB;

/// It displays as the `host:port` to dial.
pub struct Relay {
    pub address: SocketAddr,
    listener: TcpListener,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy)]
pub enum Toward {
    Acceptor,
    Dialler,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    streams: Vec<TcpStream>,
    dials: usize,
    is_cut: bool,
    is_frozen: bool,
    bytes_per_second: Option<usize>,
    counts: [usize; 2],
    records: [Vec<u8>; 2],
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // So that what it does not pass on piles up in the servers.
        SockRef::from(&listener).set_recv_buffer_size(128 * KIB).unwrap();
        let shared = Arc::new(Shared::default());
        let (theirs, accepting) = (shared.clone(), listener.try_clone().unwrap());
        thread::spawn(move || {
            accepting.incoming().map_while(Result::ok).for_each(|near| theirs.join(near, target));
        });
        Self { address: listener.local_addr().unwrap(), listener, shared }
    }

    /// Closes every connection, and each new one until [`Relay::mend`].
    pub fn cut(&self) {
        self.shared.change(|state| {
            state.is_cut = true;
            state.streams.drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        });
    }

    /// Passes nothing on until [`Relay::mend`], and closes nothing.
    pub fn freeze(&self) {
        self.shared.change(|state| state.is_frozen = true);
    }

    /// For each direction of each connection, until [`Relay::mend`].
    pub fn slow_to(&self, bytes_per_second: usize) {
        self.shared.change(|state| state.bytes_per_second = Some(bytes_per_second));
    }

    pub fn mend(&self) {
        self.shared.change(|state| {
            (state.is_cut, state.is_frozen, state.bytes_per_second) = (false, false, None);
        });
    }

    /// How often it has been dialled.
    pub fn dials(&self) -> usize {
        self.shared.lock().dials
    }

    pub fn bytes(&self, toward: Toward) -> usize {
        self.shared.lock().counts[toward as usize]
    }

    /// The first few megabytes that have passed, of all connections together.
    pub fn record(&self, toward: Toward) -> String {
        String::from_utf8_lossy(&self.shared.lock().records[toward as usize]).into()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn join(self: &Arc<Self>, near: TcpStream, target: SocketAddr) {
        let mut state = self.lock();
        state.dials += 1;
        if state.is_cut {
            return;
        }
        let Ok(far) = TcpStream::connect(target) else { return };
        SockRef::from(&far).set_recv_buffer_size(128 * KIB).unwrap();
        for (from, to, toward) in [(&near, &far, Toward::Acceptor), (&far, &near, Toward::Dialler)]
        {
            to.set_nodelay(true).unwrap();
            let (shared, from, to) =
                (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || shared.pump(from, to, toward as usize));
        }
        state.streams.extend([near, far]);
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream, direction: usize) {
        let mut buffer = vec![0; 16 * KIB];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            let is_stuck = |state: &mut State| state.is_frozen && !state.is_cut;
            let mut state = self.changed.wait_while(self.lock(), is_stuck).unwrap();
            state.counts[direction] += count;
            if state.records[direction].len() < RECORD_MAX {
                state.records[direction].extend_from_slice(&buffer[..count]);
            }
            let pause = state.bytes_per_second.map_or(0.0, |rate| count as f64 / rate as f64);
            drop(state);
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
            thread::sleep(Duration::from_secs_f64(pause));
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

impl fmt::Display for Relay {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(out)
    }
}
