//! A server's own small file system, and a neighbour who can fill it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

use crate::execute;
use crate::support::MIB;

pub const SIZE: usize = 192 * MIB;

pub struct Disk {
    pub path: PathBuf,
    ballast: Option<File>,
}

impl Disk {
    pub fn mount(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        let size = format!("size={SIZE}");
        execute(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(&path));
        Self { path, ballast: None }
    }

    pub fn fill(&mut self) {
        self.ballast = Some(tempfile::tempfile_in(&self.path).unwrap());
        self.top_up();
    }

    /// If it is to be full, takes whatever the server has freed.
    pub fn top_up(&mut self) {
        static ZEROES: [u8; MIB] = [0; MIB];
        let Some(ballast) = &mut self.ballast else { return };
        let error = std::iter::repeat_with(|| ballast.write_all(&ZEROES)).find_map(Result::err);
        assert_eq!(error.map(|it| it.kind()), Some(ErrorKind::StorageFull));
    }

    pub fn free(&mut self) {
        self.ballast = None;
    }

    /// By the file system's count, which includes files that are open and have no name.
    pub fn used(&self) -> u64 {
        let figures = rustix::fs::statvfs(&self.path).unwrap();
        (figures.f_blocks - figures.f_bfree) * figures.f_frsize
    }
}
