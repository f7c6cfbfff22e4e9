//! Signals are blocked on every thread and taken by one, so that none interrupts a shard.

#![expect(unsafe_code, reason = "neither std nor rustix can block a signal or wait for one")]

use std::mem::MaybeUninit;
use std::{io, ptr, thread};

use crossbeam_channel::Receiver;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Interrupt,
    Terminate,
    Hangup,
    User1,
    User2,
}

const HANDLED: [(libc::c_int, Signal); 5] = [
    (libc::SIGINT, Signal::Interrupt),
    (libc::SIGTERM, Signal::Terminate),
    (libc::SIGHUP, Signal::Hangup),
    (libc::SIGUSR1, Signal::User1),
    (libc::SIGUSR2, Signal::User2),
];

impl Signal {
    /// The name in nats-server's log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "interrupt",
            Self::Terminate => "terminated",
            Self::Hangup => "hangup",
            Self::User1 => "user defined signal 1",
            Self::User2 => "user defined signal 2",
        }
    }
}

pub struct Signals(libc::sigset_t);

impl Signals {
    /// Call it before any thread starts: a thread inherits the mask of the one that starts it.
    pub fn block() -> Self {
        // A write past `ulimit -f` should fail as on a full disk, and not end the server.
        // SAFETY: Ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let mut set = MaybeUninit::zeroed();
        // SAFETY: A set is plain integers, so a zeroed one is valid. The calls touch nothing else.
        let set = unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for (number, _) in HANDLED {
                libc::sigaddset(set.as_mut_ptr(), number);
            }
            set.assume_init()
        };
        // SAFETY: `set` is valid, and the place for the old mask may be null.
        let error = unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut()) };
        assert_eq!(error, 0, "SIG_BLOCK is a valid operation");
        Self(set)
    }

    /// Takes them on a thread of its own, which ends with the process.
    pub fn listen(self) -> io::Result<Receiver<Signal>> {
        let (sender, signals) = crossbeam_channel::bounded(0);
        let relay = move || while sender.send(self.wait()).is_ok() {};
        thread::Builder::new().name("signals".into()).spawn(relay)?;
        Ok(signals)
    }

    fn wait(&self) -> Signal {
        loop {
            let mut taken = 0;
            // SAFETY: The set is valid, and so is `taken` for the write.
            unsafe { libc::sigwait(&self.0, &mut taken) };
            if let Some((_, signal)) = HANDLED.into_iter().find(|&(number, _)| number == taken) {
                return signal;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_waits_until_it_is_asked_for() {
        let waiter = std::thread::spawn(|| {
            let signals = Signals::block();
            for (number, signal) in HANDLED {
                // SAFETY: `raise` signals this thread alone, which has blocked the signal.
                assert_eq!(unsafe { libc::raise(number) }, 0);
                assert_eq!(signals.wait(), signal);
            }
        });
        waiter.join().unwrap();
    }
}
