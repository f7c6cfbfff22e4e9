//! `--signal`: tells a server in another process what to do.

use std::path::Path;
use std::{fs, io, process};

use libc::pid_t;
use rustix::process::{Pid, Signal, kill_process};

/// The kernel keeps no more of a process's name.
const NAME_BYTES_MAX: usize = 15;

/// `order` is a command, and perhaps `=` and a pid, a pid file, or the start of pids and `*`.
pub fn send(program: &str, order: &str) -> Result<(), String> {
    let (command, target) = order.split_once('=').unwrap_or((order, ""));
    let signal = match command {
        "reload" => Signal::HUP,
        "term" => Signal::TERM,
        "quit" => Signal::INT,
        "stop" => Signal::KILL,
        "reopen" => Signal::USR1,
        "ldm" => Signal::USR2,
        _ => return Err(format!("unknown signal {command:?}")),
    };
    let mut failures = Vec::new();
    for pid in choose(program, target, Path::new("/proc"))? {
        let process = Pid::from_raw(pid).expect("only positive pids are chosen");
        if let Err(error) = kill_process(process, signal) {
            failures.push(format!("signal {command:?} {pid}: {error}"));
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
}

fn choose(program: &str, target: &str, processes: &Path) -> Result<Vec<pid_t>, String> {
    let parse = |text: &str| {
        let pid = text.trim().parse().ok().filter(|&pid: &pid_t| pid > 0);
        pid.ok_or_else(|| format!("invalid pid: {target}"))
    };
    let prefix = match target.strip_suffix('*') {
        None if !target.is_empty() => {
            let text = fs::read_to_string(target).unwrap_or_else(|_| target.into());
            return Ok(vec![parse(&text)?]);
        }
        Some(digits) if !digits.is_empty() => Some(parse(digits)?.to_string()),
        prefix => prefix.map(str::to_owned),
    };
    let mut pids = named(program, processes)
        .map_err(|error| format!("unable to resolve pid, try providing one: {error}"))?;
    pids.retain(|pid| prefix.as_ref().is_none_or(|prefix| pid.to_string().starts_with(prefix)));
    match pids.len() {
        0 => Err(format!("no {program} processes running")),
        2.. if prefix.is_none() => {
            let list: String = pids.iter().map(|pid| format!("\n{pid}")).collect();
            Err(format!("multiple {program} processes running:{list}"))
        }
        _ => Ok(pids),
    }
}

/// The other processes that were started under the name `program`.
fn named(program: &str, processes: &Path) -> io::Result<Vec<pid_t>> {
    let name = &program.as_bytes()[..program.len().min(NAME_BYTES_MAX)];
    let namesake = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let comm = fs::read(entry.path().join("comm")).ok()?;
        (pid != process::id() && comm.strip_suffix(b"\n") == Some(name)).then_some(pid as pid_t)
    };
    let mut pids: Vec<_> = fs::read_dir(processes)?.flatten().filter_map(namesake).collect();
    pids.sort_unstable();
    Ok(pids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_a_pid_a_pid_file_or_the_one_namesake() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        // Those besides our own are above any real pid.
        for (pid, name) in [
            (process::id(), "midge"),
            (5_000_001, "midge"),
            (5_000_002, "midge-bench"),
            (6_000_001, "nats-server"),
            (7_000_001, "nats-server"),
        ] {
            fs::create_dir(root.join(pid.to_string())).unwrap();
            fs::write(root.join(format!("{pid}/comm")), format!("{name}\n")).unwrap();
        }
        let file = root.join("pid").display().to_string();
        fs::write(&file, "42\n").unwrap();
        for (program, target, expected) in [
            ("midge", "", Ok(&[5_000_001][..])),
            ("midge", "17", Ok(&[17])),
            ("midge", &file, Ok(&[42])),
            ("nats-server", "*", Ok(&[6_000_001, 7_000_001])),
            ("nats-server", "7*", Ok(&[7_000_001])),
            ("nats-server", "", Err("multiple nats-server processes running:\n6000001\n7000001")),
            ("other", "", Err("no other processes running")),
            ("midge", "0", Err("invalid pid: 0")),
            ("midge", "-1", Err("invalid pid: -1")),
            ("midge", "absent.pid", Err("invalid pid: absent.pid")),
        ] {
            let chosen = choose(program, target, root);
            assert_eq!(chosen.as_deref().map_err(String::as_str), expected, "{program} {target}");
        }
    }
}
