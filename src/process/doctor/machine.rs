//! The kernel, and the limits that it puts on this process.

use midge_shards::{Bell, Launch, Threads, check_kernel, cpus};

use super::{Finding, Grade, setting};
use crate::options::ShardOptions;

/// For links, the store, the rings and the listeners.
const SPARE_DESCRIPTORS: u64 = 1024;
/// The kernel's own default.
const BACKLOG_MIN: u64 = 4096;
/// Each reading of these is a system call.
const SLOW_CLOCKS: [&str; 4] = ["hpet", "acpi_pm", "jiffies", "refined-jiffies"];

pub fn kernel() -> Finding {
    let release = setting("/proc/sys/kernel/osrelease").unwrap_or("of an unknown release".into());
    match check_kernel() {
        Ok(()) => Finding::ok("kernel", format!("Linux {release}")),
        Err(verdict) => Finding::new(Grade::Failure, "kernel", verdict),
    }
}

/// Starts the shards as a server would, with nothing for them to do.
pub fn io_uring(shards: &ShardOptions) -> Finding {
    let rehearse = || {
        let plan = cpus::plan(shards.count, shards.cpus.as_deref()).map_err(|it| it.to_string())?;
        let launch = |&cpu| {
            let cpus = Vec::from_iter(shards.pin.then_some(cpu));
            Ok(Launch { cpus, bell: Bell::new()?, main: async |_| {} })
        };
        let launches: std::io::Result<_> = plan.iter().map(launch).collect();
        Threads::start(launches.map_err(|it| it.to_string())?)?.join();
        Ok::<_, String>(plan.len())
    };
    match rehearse() {
        Ok(count) => Finding::ok("io_uring", format!("shards start ({count} tried)")),
        Err(verdict) => Finding::new(Grade::Failure, "io_uring", verdict),
    }
}

pub fn open_files(max_connections: usize) -> Finding {
    let Some(limit) = soft_limit("Max open files") else {
        return Finding::ok("open files", "no known limit");
    };
    let wanted = (max_connections as u64).saturating_add(SPARE_DESCRIPTORS);
    Finding::ok("open files", format!("at most {limit}")).warn_if(
        limit < wanted,
        format_args!("max_connections calls for {wanted} (`ulimit -n`; systemd: LimitNOFILE)"),
    )
}

/// Whether it is enough shows when the shards start.
pub fn locked_memory() -> Finding {
    let limit =
        soft_limit("Max locked memory").map(|bytes| format!("at most {} KiB", bytes / 1024));
    Finding::ok("locked memory", limit.unwrap_or("no known limit".into()))
}

pub fn backlog() -> Option<Finding> {
    let length: u64 = setting("/proc/sys/net/core/somaxconn")?.parse().ok()?;
    Some(Finding::ok("backlog", format!("net.core.somaxconn is {length}")).warn_if(
        length < BACKLOG_MIN,
        format_args!("raise it to {BACKLOG_MIN}, for clients that all reconnect at once"),
    ))
}

pub fn clock() -> Option<Finding> {
    let source = setting("/sys/devices/system/clocksource/clocksource0/current_clocksource")?;
    let is_slow = SLOW_CLOCKS.contains(&&*source);
    let advice = "it is slow to read, and a shard reads it in every turn";
    Some(Finding::ok("clock", source).warn_if(is_slow, advice))
}

fn soft_limit(name: &str) -> Option<u64> {
    let limits = setting("/proc/self/limits")?;
    limits.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
