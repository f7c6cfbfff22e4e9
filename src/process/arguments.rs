//! Wipes secrets from the command line that `ps` shows to every user of the machine.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

/// Where `arg_start` stands in `/proc/self/stat`, among the fields that follow the name.
const ARG_START_FIELD: usize = 45;

/// Each of `secrets` is an argument, counted from the one after the program's name, and the number
/// of bytes at its end to overwrite.
pub fn hide(secrets: &[(usize, usize)]) -> io::Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let stat = fs::read_to_string("/proc/self/stat")?;
    let field = stat.rsplit(')').next().and_then(|it| it.split_whitespace().nth(ARG_START_FIELD));
    let start: u64 = field.and_then(|it| it.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    let line = fs::read("/proc/self/cmdline")?;
    let ends: Vec<_> = memchr::memchr_iter(0, &line).collect();
    // A dynamic loader that is run by name has arguments of its own before ours.
    let first = ends.len().checked_sub(std::env::args_os().len() - 1);
    let first = first.ok_or(io::ErrorKind::InvalidData)?;
    let memory = File::options().write(true).open("/proc/self/mem")?;
    for &(index, length) in secrets {
        let offset = ends[first + index].checked_sub(length).ok_or(io::ErrorKind::InvalidData)?;
        memory.write_all_at(&vec![b'*'; length], start + offset as u64)?;
    }
    Ok(())
}
