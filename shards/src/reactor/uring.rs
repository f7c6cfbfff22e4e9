//! The io_uring itself: how it is set up, entered and slept in.

use std::io;
use std::time::Duration;

use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use crate::Instant;

// Small, since newer kernels count rings as locked memory. A full submission queue is submitted
// early, and the kernel keeps the completions that overflow.
const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 2000;

/// Which operation a completion belongs to.
#[derive(Clone, Copy)]
pub enum Token {
    Receive(u32),
    Send(u32),
    File(u32),
    Bell,
    /// Nobody needs the outcome.
    Other,
}

impl Token {
    fn encode(self) -> u64 {
        match self {
            Self::Receive(slot) => u64::from(slot) << 2,
            Self::Send(slot) => u64::from(slot) << 2 | 1,
            Self::File(slot) => u64::from(slot) << 2 | 2,
            Self::Bell => 3,
            Self::Other => 7,
        }
    }

    fn decode(data: u64) -> Self {
        match data & 3 {
            0 => Self::Receive((data >> 2) as u32),
            1 => Self::Send((data >> 2) as u32),
            2 => Self::File((data >> 2) as u32),
            _ if data == 3 => Self::Bell,
            _ => Self::Other,
        }
    }
}

pub struct Uring {
    pub ring: IoUring,
    /// Counts the times that the kernel, short of memory, left entries for later. That cuts a link.
    pub partial_submissions: u64,
    sleep_flags: EnterFlags,
}

impl Uring {
    pub fn new() -> io::Result<Self> {
        Self::with_room(SUBMISSIONS, COMPLETIONS)
    }

    pub fn with_room(submissions: u32, completions: u32) -> io::Result<Self> {
        // Not DEFER_TASKRUN: completions must also be posted while the thread sleeps in glommio.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(completions)
            .build(submissions)?;
        // Otherwise an idle server shows as waiting for the disk.
        let no_iowait = ring.params().is_feature_no_iowait();
        let sleep_flags = if no_iowait { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        Ok(Self { ring, partial_submissions: 0, sleep_flags })
    }

    /// Says where the kernel's workers, which run flushes, may run. Left to itself it chooses by its
    /// version, and older ones ignore the CPUs that the process was given.
    pub fn confine_workers(&self, cpus: &[usize]) {
        // SAFETY: All zeroes is the empty set.
        let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        for &cpu in cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize) {
            // SAFETY: The set has a bit for this CPU.
            unsafe { libc::CPU_SET(cpu, &mut set) };
        }
        // If this fails they run where the kernel chooses, which is only slower.
        let _ = self.ring.submitter().register_iowq_aff(&set);
    }

    /// # Safety
    /// What the entry points at must stay valid until its last completion.
    pub unsafe fn push(&mut self, entry: squeue::Entry, token: Token) {
        let entry = entry.user_data(token.encode());
        // SAFETY: The caller's promise.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.submit_now();
        }
    }

    /// The second starts once the first has succeeded in full, and is cancelled otherwise.
    ///
    /// # Safety
    /// As for [`Uring::push`].
    pub unsafe fn push_linked(
        &mut self,
        first: (squeue::Entry, Token),
        second: (squeue::Entry, Token),
    ) {
        let entries = [(first.0.flags(squeue::Flags::IO_LINK), first.1), second];
        let entries = entries.map(|(entry, token)| entry.user_data(token.encode()));
        // SAFETY: The caller's promise. A link ends with its submission, so both go in or neither.
        while unsafe { self.ring.submission().push_multiple(&entries) }.is_err() {
            self.submit_now();
        }
    }

    pub fn cancel(&mut self, token: Token) {
        let cancel = opcode::AsyncCancel::new(token.encode()).build();
        // SAFETY: A cancellation points at no memory.
        unsafe { self.push(cancel.flags(squeue::Flags::SKIP_SUCCESS), Token::Other) };
    }

    /// Makes a completion appear by `deadline`, for a thread that will sleep elsewhere.
    pub fn complete_by(&mut self, deadline: Instant) {
        let timeout = Timespec::from(deadline - Instant::now());
        // With a count of one, any other completion ends the timeout, so that they never pile up.
        let entry = opcode::Timeout::new(&timeout).count(1).build();
        // SAFETY: The kernel copies `timeout` on submission, which is over before we return.
        unsafe { self.push(entry, Token::Other) };
        while !self.ring.submission().is_empty() {
            self.submit_now();
        }
    }

    /// Submits, then sleeps until there is a completion or `deadline` has come.
    pub fn submit(&mut self, deadline: Instant) {
        if deadline == Instant::ZERO {
            let queue = self.ring.submission();
            let kernel_has_work = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
            drop(queue);
            if kernel_has_work {
                self.submit_now();
            }
            return;
        }
        let timeout;
        let mut arguments = SubmitArgs::new();
        if deadline != Instant::NEVER {
            timeout = Timespec::from((deadline - Instant::now()).min(Duration::from_secs(86_400)));
            arguments = arguments.timespec(&timeout);
        }
        check(self.ring.submitter().submit_with_args_and_flags(1, &arguments, self.sleep_flags));
        self.partial_submissions += u64::from(!self.ring.submission().is_empty());
    }

    fn submit_now(&mut self) {
        check(self.ring.submit());
        self.partial_submissions += u64::from(!self.ring.submission().is_empty());
    }

    pub fn has_completions(&mut self) -> bool {
        self.submit(Instant::ZERO);
        !self.ring.completion().is_empty()
    }

    #[inline]
    pub fn next_completion(&mut self) -> Option<(Token, cqueue::Entry)> {
        let completion = self.ring.completion().next()?;
        Some((Token::decode(completion.user_data()), completion))
    }
}

fn check(result: io::Result<usize>) {
    match result.as_ref().map_err(io::Error::raw_os_error) {
        // The kernel keeps what it could not take or post, and the loop comes round again.
        Ok(_) | Err(Some(libc::ETIME | libc::EINTR | libc::EAGAIN | libc::EBUSY)) => {}
        Err(Some(libc::ENOMEM)) => std::thread::yield_now(),
        // Among these is EBADR: it had no memory to keep a completion, which nothing can bring back.
        Err(_) => panic!("io_uring_enter failed: {result:?}"),
    }
}
