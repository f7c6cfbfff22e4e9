//! A terminal for commands that draw on one.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::stdio::{dup2_stdin, dup2_stdout};
use rustix::termios::{Winsize, tcsetwinsize};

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
        unlockpt(&screen).unwrap();
        let size = Winsize { ws_row: 60, ws_col: 250, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&screen, size).unwrap();
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let theirs = ioctl_tiocgptpeer(&screen, flags).unwrap();
        let attach = move || Ok(dup2_stdin(&theirs).and_then(|()| dup2_stdout(&theirs))?);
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
