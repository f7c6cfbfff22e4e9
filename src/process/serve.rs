//! A server's life, from the banner to the exit.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::error::Error;
use std::process::{self, ExitCode};
use std::{fs, io, panic, thread};

use tracing::{error, info, warn};

use super::log::Log;
use super::ports_file::{PortsFile, Schemes};
use super::signals::{Signal, Signals};
use crate::identity::{MIDGE_VERSION, NATS_VERSION};
use crate::options::Options;
use crate::server::Server;

pub fn serve(program: &str, options: Options) -> ExitCode {
    let signals = Signals::block();
    let log = match Log::install(&options.log) {
        Ok(log) => log,
        Err(error) => return super::fail(program, error),
    };
    abort_on_panic(log.clone());
    announce(&options);
    if let Err(error) = raise_descriptor_limit() {
        warn!("Could not raise the limit on open files: {error}");
    }
    let status = match serve_until_stopped(program, options, &signals) {
        Ok(()) => {
            info!("Server Exiting..");
            ExitCode::SUCCESS
        }
        Err(error) => {
            error!(fatal = true, "{error}");
            ExitCode::FAILURE
        }
    };
    log.flush();
    status
}

fn serve_until_stopped(
    program: &str,
    options: Options,
    signals: &Signals,
) -> Result<(), Box<dyn Error>> {
    let pid_path = options.pid_file.clone();
    let ports_path = options.ports_file_dir.as_ref().map(|dir| PortsFile::path(dir, program));
    let schemes = Schemes::of(&options);
    let server = Server::start(options)?;

    // Written after the ports are bound, so that a second server cannot replace the first's pid.
    if let Some(path) = pid_path
        && let Err(error) = fs::write(&path, process::id().to_string())
    {
        server.stop();
        return Err(format!("Could not write pidfile: {}: {error}", path.display()).into());
    }
    let _ports_file = ports_path.and_then(|path| {
        PortsFile::write(&path, schemes, server.client_address(), server.monitor_address())
            .inspect_err(|error| error!("Error writing ports file ({}): {error}", path.display()))
            .ok()
    });
    info!("Server is ready");

    wait_for_stop(signals);
    info!("Initiating Shutdown...");
    server.stop();
    Ok(())
}

fn announce(options: &Options) {
    info!("Starting midge");
    info!("  Version:  {MIDGE_VERSION} (NATS {NATS_VERSION})");
    if let Some(file) = &options.config_file {
        let digest = options.config_digest.as_deref().unwrap_or_default();
        info!("Using configuration file: {} ({digest})", file.display());
    }
    for warning in &options.warnings {
        warn!("{warning}");
    }
}

fn wait_for_stop(signals: &Signals) {
    loop {
        let signal = signals.wait();
        info!("Trapped {:?} signal", signal.name());
        match signal {
            Signal::Interrupt | Signal::Terminate => return,
            Signal::Hangup => warn!("Reloading the configuration is not supported yet"),
            Signal::User1 => warn!("Reopening the log file is not supported yet"),
            Signal::User2 => warn!("Lame duck mode is not supported yet"),
        }
    }
}

/// A server that has lost a thread would go on accepting clients that it cannot serve.
fn abort_on_panic(log: Log) {
    panic::set_hook(Box::new(move |panic| {
        let thread = thread::current();
        let name = thread.name().unwrap_or("unnamed");
        let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
        let reason = panic.payload_as_str().unwrap_or("no reason given");
        error!(fatal = true, "Thread {name:?} panicked{place}: {reason}");
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            backtrace.to_string().lines().for_each(|line| error!("{line}"));
        }
        log.flush();
        process::abort();
    }));
}

/// The usual soft limit of 1,024 is there for programs that call `select`.
fn raise_descriptor_limit() -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: `limit` is valid for the read.
    match unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
