//! A child process that cannot outlive the harness, and what it costs.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, kill_process,
    set_parent_process_death_signal, waitid,
};
use tempfile::NamedTempFile;

use crate::{interrupt, machine};

/// Dropping it kills and reaps the child.
pub struct Process {
    name: String,
    child: Child,
    /// A file, because a pipe that nobody reads would stop the child.
    output: NamedTempFile,
}

impl Process {
    /// Starts a program to be measured. It gets no environment, where `GOMAXPROCS` or `NATS_URL`
    /// could change the result, and all that it prints is kept.
    pub fn isolated(command: &mut Command) -> Result<Self> {
        let output = NamedTempFile::new()?;
        command.env_clear().env("HOME", "/nonexistent").stderr(output.as_file().try_clone()?);
        Self::spawn(command, output)
    }

    /// Runs a build step to its end, showing its progress, and returns its standard output.
    pub fn build(command: &mut Command) -> Result<String> {
        Self::spawn(command, NamedTempFile::new()?)?.finish(Duration::MAX)
    }

    fn spawn(command: &mut Command, output: NamedTempFile) -> Result<Self> {
        let parent = getpid();
        let die_with_parent = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            // No signal comes if the harness died just before it was asked for.
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        // SAFETY: The hook makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_parent) };
        let name = command.get_program().display().to_string();
        command.stdin(Stdio::null()).stdout(File::try_clone(output.as_file())?);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, child, output })
    }

    /// Waits for a successful exit, and returns what was printed.
    pub fn finish(mut self, limit: Duration) -> Result<String> {
        let status = interrupt::retry(limit, || self.exit_status())?;
        let name = &self.name;
        let status = status
            .with_context(|| format!("{name} still ran after {limit:?}{}", self.last_words()))?;
        ensure!(status.success(), "{name} failed ({status}){}", self.last_words());
        self.output()
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Sends SIGKILL and waits for the end. The child is not reaped, so its id stays its own.
    pub fn kill(&self) -> Result<()> {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::KILL)?;
        waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
        Ok(())
    }

    pub fn hang_up(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::HUP)?)
    }

    /// Returns once all of its threads have stopped.
    pub fn freeze(&self) -> Result<()> {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP)?;
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT)?;
        Ok(())
    }

    fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.output)?).into_owned())
    }

    /// The end of what was printed, to follow an error message.
    pub fn last_words(&self) -> String {
        let output = self.output().unwrap_or_default();
        let skipped = output.lines().count().saturating_sub(8);
        output.lines().skip(skipped).flat_map(|line| ["\n  | ", line]).collect()
    }

    /// User and system time of all threads, from the scheduler's own count rather than from ticks.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: Each call writes through one pointer, to a local of the right type.
        let read = unsafe {
            libc::clock_getcpuclockid(self.child.id() as libc::pid_t, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(read, "cannot read the CPU clock of {}", self.name);
        Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// What it has fetched from storage, and not from the page cache.
    pub fn disk_bytes_read(&self) -> Result<u64> {
        let path = format!("/proc/{}/io", self.child.id());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let bytes = machine::proc_field(&text, "read_bytes");
        Ok(bytes.with_context(|| format!("{path} has no read_bytes"))?.parse()?)
    }

    /// From the page tables, since the figure in `status` is only an estimate.
    pub fn resident_bytes(&self) -> Result<f64> {
        let path = format!("/proc/{}/smaps_rollup", self.child.id());
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let size = machine::proc_field(&text, "Rss").and_then(|size| size.strip_suffix(" kB"));
        Ok(size.with_context(|| format!("{path} has no Rss"))?.parse::<f64>()? * 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if the child is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn shell(script: &str) -> Process {
        Process::isolated(Command::new("/bin/sh").args(["-c", script])).unwrap()
    }

    #[test]
    fn a_child_that_overruns_is_killed_and_reaped() {
        let process = shell("exec sleep 60");
        let entry = format!("/proc/{}", process.child.id());
        assert!(Path::new(&entry).exists());
        let error = process.finish(Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains("still ran"), "{error}");
        assert!(!Path::new(&entry).exists());
    }

    #[test]
    fn a_failure_quotes_the_child() {
        let error = shell("echo no luck >&2; exit 3").finish(Duration::MAX).unwrap_err();
        assert_eq!(error.to_string(), "/bin/sh failed (exit status: 3)\n  | no luck");
    }
}
