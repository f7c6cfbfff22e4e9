//! A terminal for commands that draw on one.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::Process;

pub struct Terminal {
    command: Command,
    process: Process,
    screen: File,
    drawn: Vec<u8>,
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        let mut options = File::options();
        let options =
            options.read(true).write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
        let screen = options.open("/dev/ptmx").unwrap();
        let size = libc::winsize { ws_row: 60, ws_col: 250, ws_xpixel: 0, ws_ypixel: 0 };
        let (own, flags) = (screen.as_raw_fd(), libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
        // SAFETY: `own` is open, `size` outlives its call, and nothing else owns the new descriptor.
        let theirs = unsafe {
            assert_eq!((libc::unlockpt(own), libc::ioctl(own, libc::TIOCSWINSZ, &size)), (0, 0));
            let theirs = libc::ioctl(own, libc::TIOCGPTPEER, flags);
            assert!(theirs >= 0, "{}", io::Error::last_os_error());
            OwnedFd::from_raw_fd(theirs)
        };
        let attach = move || {
            for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
                // SAFETY: `dup2` touches no memory.
                unsafe { libc::dup2(theirs.as_raw_fd(), stream) };
            }
            Ok(())
        };
        // SAFETY: The closure only makes system calls, which is sound between fork and exec.
        unsafe { command.pre_exec(attach) };
        let process = Process::spawn(command.env("NO_COLOR", "1").env("TERM", "dumb"));
        Self { command, process, screen, drawn: Vec::new() }
    }

    /// All that it has drawn so far.
    pub fn text(&mut self) -> String {
        // On a busy machine it may give up connecting.
        if self.process.exit_status().is_some() {
            self.process = Process::spawn(&mut self.command);
        }
        // It ends in an error when there is no more for now.
        let _ = self.screen.read_to_end(&mut self.drawn);
        String::from_utf8_lossy(&self.drawn).into_owned()
    }
}
