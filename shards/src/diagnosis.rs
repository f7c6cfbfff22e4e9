//! Why io_uring is unavailable, and what to do about it. The kernel gives one errno for several
//! causes, so the rest is read from the machine.

use std::{fs, io};

use rustix::process::{Resource, getrlimit};

const KERNEL_MIN: (u32, u32) = (6, 1);
const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;

/// One line on the cause of an error from `io_uring_setup` or `io_uring_register`, and its cure.
pub fn explain(error: &io::Error) -> String {
    format!("io_uring is unavailable: {error}: {}", Facts::gather().verdict(errno(error)))
}

/// Refuses a kernel that is too old, where a ring might open and fail only later.
pub fn check_kernel() -> Result<(), String> {
    Facts::gather().old_kernel().map_or(Ok(()), Err)
}

/// An error that a library has wrapped keeps only its kind.
fn errno(error: &io::Error) -> Option<i32> {
    error.raw_os_error().or(match error.kind() {
        io::ErrorKind::PermissionDenied => Some(libc::EPERM),
        io::ErrorKind::Unsupported => Some(libc::ENOSYS),
        io::ErrorKind::OutOfMemory => Some(libc::ENOMEM),
        _ => None,
    })
}

/// What bears on io_uring here. Whatever cannot be read is left empty, and so is never blamed.
#[derive(Clone, Debug, Default)]
struct Facts {
    release: String,
    /// `kernel.io_uring_disabled`, which came with Linux 6.6.
    disabled: Option<u8>,
    /// `kernel.io_uring_group`, if it names a group.
    group: Option<u32>,
    /// The text of `/proc/self/status`.
    status: String,
    /// In bytes. `None` is no limit.
    locked_memory_max: Option<u64>,
    descriptors_max: Option<u64>,
}

impl Facts {
    fn gather() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self {
            release: read("/proc/sys/kernel/osrelease").trim().into(),
            disabled: read("/proc/sys/kernel/io_uring_disabled").trim().parse().ok(),
            group: read("/proc/sys/kernel/io_uring_group").trim().parse().ok(),
            status: read("/proc/self/status"),
            locked_memory_max: getrlimit(Resource::Memlock).current,
            descriptors_max: getrlimit(Resource::Nofile).current,
        }
    }

    fn verdict(&self, errno: Option<i32>) -> String {
        if let Some(verdict) = self.old_kernel() {
            return verdict;
        }
        match errno {
            Some(libc::EPERM) => {
                self.sysctl().or_else(|| self.seccomp()).unwrap_or_else(security_module)
            }
            Some(libc::EACCES) => security_module(),
            Some(libc::ENOSYS) => self.missing_call(),
            Some(libc::ENOMEM) => self.memory(),
            Some(libc::EMFILE) => self.descriptors(),
            Some(libc::ENFILE) => {
                "the system is out of file descriptors; raise the sysctl fs.file-max".into()
            }
            _ => "the cause is not one that is known; a sandbox or an emulator may offer only \
                  part of io_uring, so try directly on Linux"
                .into(),
        }
    }

    fn old_kernel(&self) -> Option<String> {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        let (major, minor) = KERNEL_MIN;
        (version < KERNEL_MIN).then(|| {
            format!("Linux {} is too old; upgrade to {major}.{minor} or later", self.release)
        })
    }

    fn sysctl(&self) -> Option<String> {
        const ENABLE: &str = "run `sysctl -w kernel.io_uring_disabled=0`";
        match (self.disabled?, self.group) {
            (2, _) => Some(format!("the sysctl kernel.io_uring_disabled=2 turns it off; {ENABLE}")),
            (1, _) if self.is_capable(CAP_SYS_ADMIN) => None,
            (1, Some(group)) if self.is_member(group) => None,
            (1, Some(group)) => Some(format!(
                "the sysctl kernel.io_uring_disabled=1 keeps it for group {group} \
                 (kernel.io_uring_group); add this user to that group, or {ENABLE}"
            )),
            (1, None) => Some(format!(
                "the sysctl kernel.io_uring_disabled=1 keeps it for privileged processes; set \
                 kernel.io_uring_group to one of this user's groups, or {ENABLE}"
            )),
            _ => None,
        }
    }

    fn seccomp(&self) -> Option<String> {
        self.status("Seccomp").eq(["2"]).then(|| {
            "a seccomp profile blocks it, as most container runtimes' default does; allow \
             io_uring_setup, io_uring_enter and io_uring_register in the profile (Docker and \
             Podman: --security-opt seccomp=FILE; Kubernetes: seccompProfile; systemd: \
             SystemCallFilter)"
                .into()
        })
    }

    fn missing_call(&self) -> String {
        const NOT_BUILT: &str =
            "the kernel was built without it; use one built with CONFIG_IO_URING=y";
        match self.seccomp() {
            // Only a kernel with io_uring has the sysctl.
            Some(verdict) if self.disabled.is_some() => verdict,
            Some(verdict) => format!("{verdict}. If they are allowed, {NOT_BUILT}"),
            None => NOT_BUILT.into(),
        }
    }

    fn memory(&self) -> String {
        match self.locked_memory_max {
            Some(bytes) if !self.is_capable(CAP_IPC_LOCK) => format!(
                "the limit on locked memory (RLIMIT_MEMLOCK) is {} KiB, which all of this user's \
                 processes share; raise it (`ulimit -l`; systemd: LimitMEMLOCK; Docker: --ulimit \
                 memlock=-1), or run fewer shards",
                bytes / 1024
            ),
            _ => {
                "the machine or the cgroup is out of memory; allow more, or run fewer shards".into()
            }
        }
    }

    fn descriptors(&self) -> String {
        let limit = self.descriptors_max.map(|max| format!(" of {max}")).unwrap_or_default();
        format!(
            "the limit{limit} on open files (RLIMIT_NOFILE) is reached; raise it (`ulimit -n`; \
             systemd: LimitNOFILE; Docker: --ulimit nofile), or run fewer shards"
        )
    }

    fn is_capable(&self, capability: u32) -> bool {
        self.status("CapEff")
            .filter_map(|hex| u64::from_str_radix(hex, 16).ok())
            .any(|set| set & (1 << capability) != 0)
    }

    fn is_member(&self, group: u32) -> bool {
        // The kernel checks the file-system group, which is listed last.
        let own = self.status("Gid").last();
        self.status("Groups").chain(own).any(|id| id.parse() == Ok(group))
    }

    fn status(&self, key: &str) -> impl Iterator<Item = &str> {
        let value = self.status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }
}

fn security_module() -> String {
    "a security module such as SELinux or AppArmor denies it; look in the audit log, and allow \
     io_uring in this program's policy"
        .into()
}

#[cfg(test)]
mod tests {
    use libc::{EACCES, EINVAL, EMFILE, ENFILE, ENOMEM, ENOSYS, EPERM};

    use super::*;

    const CONFINED: &str = "Seccomp_filters:\t1\nSeccomp:\t2\n";

    fn machine(disabled: Option<u8>, group: Option<u32>, status: &str) -> Facts {
        Facts {
            release: "6.8.0-45-generic".into(),
            disabled,
            group,
            status: status.into(),
            locked_memory_max: Some(8 << 20),
            descriptors_max: Some(64),
        }
    }

    #[test]
    fn each_cause_is_told_from_the_others() {
        let plain = || machine(Some(0), None, "Seccomp:\t0\n");
        let confined = |group, status| machine(Some(1), group, &format!("{CONFINED}{status}"));
        for (facts, errno, expected) in [
            (Facts { release: "5.15.0".into(), ..plain() }, EINVAL, "Linux 5.15.0 is too old"),
            (machine(None, None, ""), ENOSYS, "the kernel was built without it"),
            (machine(Some(2), None, CONFINED), EPERM, "the sysctl kernel.io_uring_disabled=2"),
            (confined(None, ""), EPERM, "keeps it for privileged processes"),
            (confined(Some(7), "Groups:\t4 70\n"), EPERM, "keeps it for group 7"),
            (confined(Some(7), "Groups:\t4 7\n"), EPERM, "a seccomp profile"),
            (confined(Some(7), "Gid:\t1\t7\t7\t7\n"), EPERM, "a seccomp profile"),
            (confined(None, "CapEff:\t0000000000200000\n"), EPERM, "a seccomp profile"),
            (machine(Some(0), None, CONFINED), ENOSYS, "a seccomp profile"),
            (machine(None, None, CONFINED), ENOSYS, "If they are allowed, the kernel was built"),
            (plain(), EPERM, "a security module"),
            (machine(Some(0), None, CONFINED), EACCES, "a security module"),
            (plain(), ENOMEM, "(RLIMIT_MEMLOCK) is 8192 KiB"),
            (Facts { locked_memory_max: None, ..plain() }, ENOMEM, "out of memory"),
            (machine(Some(0), None, "CapEff:\t4000\n"), ENOMEM, "out of memory"),
            (plain(), EMFILE, "the limit of 64 on open files"),
            (plain(), ENFILE, "fs.file-max"),
            (plain(), EINVAL, "not one that is known"),
        ] {
            let verdict = facts.verdict(Some(errno));
            assert!(verdict.contains(expected), "{facts:?} and errno {errno} gave: {verdict}");
        }
    }

    #[test]
    fn kernel_versions_compare_as_numbers() {
        for (release, is_old) in [
            ("4.18.0-553.el8_10.x86_64", true),
            ("5.19", true),
            ("6.0.19", true),
            ("6.1-rc1", false),
            ("6.10.3+", false),
            ("10.0.0", false),
            ("", false),
        ] {
            let facts = Facts { release: release.into(), ..Facts::default() };
            assert_eq!(facts.old_kernel().is_some(), is_old, "{release}");
        }
    }

    #[test]
    fn a_wrapped_error_is_known_by_its_kind() {
        assert_eq!(errno(&io::Error::new(io::ErrorKind::OutOfMemory, "ring")), Some(ENOMEM));
    }

    #[test]
    fn the_facts_of_this_machine_are_found() {
        let facts = Facts::gather();
        assert!(facts.release.starts_with(|c: char| c.is_ascii_digit()));
        assert_eq!(facts.status("Gid").count(), 4);
        assert!(facts.descriptors_max.is_some());
    }
}
