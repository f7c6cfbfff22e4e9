//! A child process whose output is kept, and which does not outlive its test.

use std::cell::RefCell;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Once;
use std::time::Duration;
use std::{fs, panic, thread};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, kill_process, prlimit, set_parent_process_death_signal,
};
use tempfile::NamedTempFile;

use super::{assert_contains, eventually, poll};

pub struct Process {
    child: Child,
    command: String,
    // Files, since a pipe that nobody reads would block the child.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::null())
    }

    pub fn spawn_reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        remember_failures();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(input);
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let die_with_test = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: The closure makes one system call, which is sound between fork and exec.
        unsafe { command.pre_exec(die_with_test) };
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let command =
            format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
        Self { child, command, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: libc::c_int) {
        assert_eq!(self.exit_status(), None, "it has exited already");
        // The child is not reaped, so the id is still its own.
        kill_process(Pid::from_child(&self.child), Signal::from_named_raw(signal).unwrap())
            .unwrap();
        if signal == libc::SIGSTOP {
            // Its other threads run on until the one that takes the signal gets a CPU.
            eventually("every thread to stop", || self.is_stopped());
        }
    }

    fn is_stopped(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let mut states = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        states.all(|status| ["T", "Z"].iter().any(|it| status.contains(&format!("State:\t{it}"))))
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let status = poll("the process to exit", || self.exit_status());
        let (stdout, stderr) = (self.stdout(), self.stderr());
        Finished { status, output: format!("{stdout}{stderr}"), stdout }
    }

    /// A path to what it finds under this relative one, whatever it has mounted.
    pub fn sees(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/{name}", self.pid()).into()
    }

    /// From now on, its writes past this offset of any file fail. `None` lifts the limit.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }

    /// The most memory that it has held at once, in bytes.
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        field(&status, "VmHWM:").trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
    }

    /// The CPU time that it spends during the next `window`.
    pub fn cpu_time_during(&self, window: Duration) -> Duration {
        let ticks = || -> u32 {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
            let after_name = stat.rsplit_once(") ").unwrap().1;
            after_name.split(' ').skip(11).take(2).map(|time| time.parse::<u32>().unwrap()).sum()
        };
        let before = ticks();
        thread::sleep(window);
        Duration::from_millis(10) * (ticks() - before)
    }

    /// The CPUs that the thread of this name may run on, as the kernel lists them: `0-3,8`.
    #[track_caller]
    pub fn affinity_of(&self, thread: &str) -> String {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let mut statuses =
            tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
        let status = statuses.find(|status| field(status, "Name:") == thread);
        let status = status.unwrap_or_else(|| panic!("no thread is named {thread}"));
        field(&status, "Cpus_allowed_list:").to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.exit_status();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- {}, exit status {status:?}", self.command);
            for text in [self.stdout(), self.stderr()] {
                let lines: Vec<&str> = text.lines().collect();
                for line in &lines[lines.len().saturating_sub(30)..] {
                    eprintln!("    {line:.300}");
                }
            }
            FAILURE.with_borrow(|failure| eprintln!("--- the test {failure:.2000}"));
        }
    }
}

thread_local! {
    /// Repeated after the children's output, since a long log is read from its end.
    static FAILURE: RefCell<String> = const { RefCell::new(String::new()) };
}

fn remember_failures() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |failure| {
            FAILURE.set(failure.to_string());
            print(failure);
        }));
    });
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    /// Standard output, then standard error.
    pub output: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert_eq!(self.status.code(), Some(0), "{}", self.output);
        self
    }

    /// It gave up of its own accord, with no panic, and said each of `words`.
    #[track_caller]
    pub fn expect_failure(self, words: &[&str]) -> Self {
        let refused = self.status.code().is_some_and(|code| code != 0);
        assert!(refused && !self.output.contains("panicked"), "{}\n{}", self.status, self.output);
        for word in words {
            assert_contains(&self.output, word);
        }
        self
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim()
}
