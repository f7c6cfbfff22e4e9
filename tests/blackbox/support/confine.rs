//! The limits that an operator or a container may put on a server, put on a child process alone.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, getegid, geteuid, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Debug)]
pub enum Confinement {
    Cpus(Vec<usize>),
    Descriptors(u64),
    /// In bytes. Binds ordinary users only.
    LockedMemory(u64),
    /// `io_uring_setup` fails with this error number, by a seccomp filter.
    IoUringFails(i32),
    /// A new filesystem over a folder, in a user and mount namespace that only the server is in.
    /// Others reach it through [`Process::sees`](super::Process::sees).
    Mount {
        kind: &'static CStr,
        folder: &'static CStr,
        options: &'static CStr,
    },
}

impl Confinement {
    pub(super) fn apply_to(self, command: &mut Command) {
        let ids = [geteuid().as_raw(), getegid().as_raw()];
        let maps = ids.map(|id| CString::new(format!("{id} {id} 1")).unwrap());
        let enter = move || match &self {
            Self::Cpus(cpus) => set_affinity(cpus),
            Self::Descriptors(most) => set_limit(Resource::Nofile, *most),
            Self::LockedMemory(most) => set_limit(Resource::Memlock, *most),
            Self::IoUringFails(errno) => fail_system_call(libc::SYS_io_uring_setup, *errno),
            Self::Mount { kind, folder, options } => {
                enter_namespaces(&maps).and_then(|()| mount(kind, folder, options))
            }
        };
        // SAFETY: The closure only makes system calls: it takes no lock and allocates nothing.
        unsafe { command.pre_exec(enter) };
    }
}

/// The CPUs that this test, and so its servers, may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

fn set_affinity(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Sets the hard limit too, or the server would just raise the soft one.
fn set_limit(resource: Resource, most: u64) -> io::Result<()> {
    Ok(setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?)
}

/// The maps keep the user and the group what they were.
fn enter_namespaces([users, groups]: &[CString; 2]) -> io::Result<()> {
    // SAFETY: `unshare` touches no memory.
    check(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) })?;
    for (path, text) in [
        (c"/proc/self/setgroups", c"deny"),
        (c"/proc/self/uid_map", users),
        (c"/proc/self/gid_map", groups),
    ] {
        let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(file, text.to_bytes())?;
    }
    Ok(())
}

fn mount(kind: &CStr, folder: &CStr, options: &CStr) -> io::Result<()> {
    // `mount` reports a folder that could not be made.
    let _ = rustix::fs::mkdir(folder, Mode::RWXU);
    Ok(rustix::mount::mount(kind, folder, kind, MountFlags::empty(), options)?)
}

fn fail_system_call(number: libc::c_long, errno: i32) -> io::Result<()> {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0), // The call's number comes first.
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, number as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` and its steps outlive the calls, and the kernel keeps a copy.
    unsafe {
        check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused))?;
        check(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program))
    }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
