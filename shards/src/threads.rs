//! Starts a pinned thread and a glommio executor for each shard.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem, process, ptr};

use crossbeam_channel::{Receiver, Sender, bounded};
use glommio::{LocalExecutorBuilder, Placement};

use crate::buffers::Consumption;
use crate::{Bell, Core, Reactor, cpus, diagnosis};

/// glommio's three rings at this depth, with room to spare.
const GLOMMIO_RING_DEPTH: usize = 32;
const GLOMMIO_RING_BYTES: usize = 48 * 1024;
/// In effect, never. If this timer fires just before glommio looks at its queues, glommio parks with
/// tasks still runnable, and stays parked. A latency queue would shorten it, so there is none.
const PREEMPT_TIMER: Duration = Duration::from_secs(365 * 86_400);

/// One shard to start.
pub struct Launch<M> {
    /// The CPUs that it may run on. Empty leaves it those of the process.
    pub cpus: Vec<usize>,
    pub bell: Bell,
    pub main: M,
}

/// The running shards.
pub struct Threads(Vec<JoinHandle<()>>);

/// Stops a thread between the stages of its start, until all have come that far.
struct Gate {
    reached: Sender<Result<(), String>>,
    go_on: Receiver<()>,
}

impl Gate {
    /// Reports a stage's result, and returns its value if the start goes on.
    fn pass<T>(&self, result: Result<T, String>) -> Option<T> {
        self.reached.send(result.as_ref().map(drop).map_err(String::clone)).ok()?;
        let value = result.ok()?;
        self.go_on.recv().ok().map(|()| value)
    }
}

impl Threads {
    /// Starts all the shards or none. An error says what the operator can do about it.
    pub fn start<M>(launches: Vec<Launch<M>>) -> Result<Self, String>
    where
        M: AsyncFnOnce(Core) + Send + 'static,
    {
        diagnosis::check_kernel()?;
        let mut threads = Self(Vec::new());
        match threads.try_start(launches) {
            Ok(()) => Ok(threads),
            Err(error) => {
                threads.join();
                Err(error)
            }
        }
    }

    fn try_start<M>(&mut self, launches: Vec<Launch<M>>) -> Result<(), String>
    where
        M: AsyncFnOnce(Core) + Send + 'static,
    {
        let (reached, results) = bounded(1);
        let next_result = || results.recv().expect("we hold a sender");
        let mut gates = Vec::new();
        for (id, launch) in launches.into_iter().enumerate() {
            let (open, go_on) = bounded(1);
            let gate = Gate { reached: reached.clone(), go_on };
            let body = move || {
                // Without this shard the others would lose messages, or wait for ever.
                if catch_unwind(AssertUnwindSafe(|| run(launch, gate))).is_err() {
                    process::abort();
                }
            };
            let thread = thread::Builder::new().name(format!("shard-{id}")).spawn(body);
            self.0.push(thread.map_err(|error| format!("cannot start shard {id}: {error}"))?);
            gates.push(open);
            next_result()?;
        }
        let open = |gate: &Sender<()>| gate.send(()).expect("the shard waits at its gate");
        for gate in &gates {
            open(gate);
            next_result()?;
        }
        gates.iter().for_each(open);
        Ok(())
    }

    /// Waits for every shard's main task to return.
    pub fn join(self) {
        for thread in self.0 {
            thread.join().expect("a shard that panics ends the process");
        }
    }
}

fn run(launch: Launch<impl AsyncFnOnce(Core) + 'static>, gate: Gate) -> Option<()> {
    let explain = |error: io::Error| diagnosis::explain(&error);
    let process_cpus = cpus::allowed().unwrap_or_default();
    let pinned = match &launch.cpus[..] {
        [] => Ok(()),
        cpus => cpus::confine_current_thread(cpus)
            .map_err(|error| format!("cannot run on CPUs {cpus:?}: {error}")),
    };
    let reactor = pinned.and_then(|()| {
        let reactor = Reactor::new(launch.bell.clone(), Consumption::Incremental);
        reactor.and_then(Reservation::hold).map_err(explain)
    });
    let reactor = gate.pass(reactor)?.release();

    let builder = LocalExecutorBuilder::new(Placement::Unbound).preempt_timer(PREEMPT_TIMER);
    let executor = match builder.io_memory(0).ring_depth(GLOMMIO_RING_DEPTH).make() {
        Ok(executor) => executor,
        Err(error) => return gate.pass(Err(explain(os_error(error)))),
    };
    executor.run(async move {
        let core = gate.pass(Core::new(reactor, launch.bell, process_cpus).map_err(explain))?;
        (launch.main)(core).await;
        Some(())
    })
}

fn os_error(error: glommio::GlommioError<()>) -> io::Error {
    use glommio::{GlommioError, ReactorErrorKind};
    match error {
        GlommioError::IoError(error) => error,
        GlommioError::ReactorError(ReactorErrorKind::MemLockLimit(..)) => {
            io::Error::from_raw_os_error(libc::ENOMEM)
        }
        other => io::Error::other(other.to_string()),
    }
}

/// Locked memory set aside for a shard's glommio rings.
///
/// An executor needs its rings, and also locks buffers if it can, which it could do without. Left
/// alone, the first executors would spend the whole limit on buffers and the rest fail to start.
struct Reservation {
    reactor: Reactor,
    _memory: Vec<u8>,
}

impl Reservation {
    fn hold(reactor: Reactor) -> io::Result<Self> {
        let mut memory = vec![0; GLOMMIO_RING_BYTES];
        let buffer = libc::iovec { iov_base: memory.as_mut_ptr().cast(), iov_len: memory.len() };
        // SAFETY: No operation ever names the buffer, so the kernel only pins it.
        unsafe { reactor.uring.ring.submitter().register_buffers(&[buffer])? };
        Ok(Self { reactor, _memory: memory })
    }

    fn release(self) -> Reactor {
        // Linux 6.1 waits here for some milliseconds, and starts over after each signal. So under a
        // profiler it would never end. A stop cannot be blocked, and still interrupts it.
        without_signals(|| {
            while let Err(error) = self.reactor.uring.ring.submitter().unregister_buffers() {
                assert_eq!(
                    error.kind(),
                    io::ErrorKind::Interrupted,
                    "they were registered: {error}"
                );
            }
        });
        self.reactor
    }
}

fn without_signals(work: impl FnOnce()) {
    // SAFETY: Zeroes are a valid set, and the calls write only to these two.
    let before = unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        before
    };
    work();
    // SAFETY: The set is valid, and the place for the old mask may be null.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::rc::Rc;

    use glommio::channels::local_channel;
    use glommio::timer::sleep;

    use super::*;
    use crate::interruptions::interrupted;
    use crate::{Completions, Instant, Sockets};

    fn on_a_shard(main: impl AsyncFnOnce(Core) + Send + 'static) {
        Threads::start(vec![Launch { cpus: Vec::new(), bell: Bell::new().unwrap(), main }])
            .unwrap()
            .join();
    }

    fn job_of_ten_waits(core: &Core) -> Rc<Cell<bool>> {
        let done = Rc::new(Cell::new(false));
        let flag = done.clone();
        core.spawn(async move {
            for _ in 0..10 {
                sleep(Duration::from_millis(1)).await;
            }
            flag.set(true);
        });
        done
    }

    #[test]
    fn signals_do_not_disturb_a_start() {
        interrupted(|| {
            for _ in 0..10 {
                let (reached, results) = bounded(2);
                let (open, go_on) = bounded(2);
                (0..2).for_each(|_| open.send(()).unwrap());
                let launch =
                    Launch { cpus: Vec::new(), bell: Bell::new().unwrap(), main: async |_| {} };
                let ended = run(launch, Gate { reached, go_on });
                assert_eq!((Vec::from_iter(results), ended), (vec![Ok(()); 2], Some(())));
            }
        });
    }

    #[test]
    fn a_job_runs_while_the_main_task_sleeps_and_wakes_it() {
        on_a_shard(async |mut core| {
            let (done, mut turns) = (job_of_ten_waits(&core), 0);
            while !done.get() {
                core.sleep(Instant::NEVER).await;
                core.reactor.reap(&mut Completions::default());
                turns += 1;
            }
            assert!(turns < 5, "the main task spun {turns} times");
        });
    }

    #[test]
    fn a_job_runs_beside_a_main_task_that_never_sleeps() {
        on_a_shard(async |mut core| {
            let (done, deadline) =
                (job_of_ten_waits(&core), Instant::now() + Duration::from_secs(30));
            while !done.get() {
                assert!(Instant::now() < deadline, "the job was starved");
                core.submit().await;
            }
        });
    }

    #[test]
    fn deadlines_and_sockets_end_a_sleep_in_glommio() {
        on_a_shard(async |mut core| {
            let (stop, stopped) = local_channel::new_bounded::<()>(1);
            let running = Rc::new(());
            let held = running.clone();
            core.spawn(async move {
                stopped.recv().await;
                drop(held);
            });
            let mut completions = Completions::default();
            let deadline = Instant::now() + Duration::from_millis(5);
            while Instant::now() < deadline {
                core.sleep(deadline).await;
                core.reactor.reap(&mut completions);
            }

            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let socket = core.reactor.adopt(listener.accept().unwrap().0);
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(20));
                client.write_all(b"x").unwrap();
            });
            while completions.inputs.is_empty() {
                core.sleep(Instant::NEVER).await;
                core.reactor.reap(&mut completions);
            }
            assert_eq!(completions.inputs[0].0, socket);

            drop(stop);
            while Rc::strong_count(&running) > 1 {
                core.submit().await;
            }
        });
    }
}
