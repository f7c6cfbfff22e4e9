//! A server's life, from the banner to the exit.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::error::Error;
use std::process::{self, ExitCode};
use std::{io, panic, thread};

use crossbeam_channel::{Receiver, at, never, select, tick};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{error, info, warn};

use super::log::Log;
use super::reload::Running;
use super::signals::{Signal, Signals};
use super::{arguments, files, heap, systemd};
use crate::identity::{MIDGE_VERSION, NATS_VERSION};
use crate::options::Options;
use crate::server::{LameDuck, Server};

pub fn serve(program: &str, options: Options) -> ExitCode {
    heap::keep_some();
    let signals = Signals::block();
    let log = match Log::install(&options.log) {
        Ok(log) => log,
        Err(error) => return super::fail(program, error),
    };
    abort_on_panic(log.clone());
    announce(&options);
    if let Err(error) = arguments::hide(options.secret_arguments()) {
        warn!("Could not hide the secrets in the command line: {error}");
    }
    if let Err(error) = raise_descriptor_limit() {
        warn!("Could not raise the limit on open files: {error}");
    }
    let status = match serve_until_stopped(program, options, signals, &log) {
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
    signals: Signals,
    log: &Log,
) -> Result<(), Box<dyn Error>> {
    let signals = signals.listen()?;
    let server = Server::start(options.clone())?;
    // Written after the ports are bound, so that a second server cannot replace the first's pid.
    files::write_pid(&options)?;
    let ports_file = files::write_ports(program, &options, &server);
    let mut running = Running { program, server, options, log, ports_file };
    let outcome = attend(&signals, &mut running);
    systemd::stopping();
    info!("Initiating Shutdown...");
    running.server.stop_for_exit();
    Ok(outcome?)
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

/// Obeys signals and requests until the server is to stop.
fn attend(signals: &Receiver<Signal>, running: &mut Running) -> Result<(), String> {
    let (reloads, fatal) = (running.server.helm.take(), running.server.fatal.1.clone());
    info!("Server is ready");
    systemd::serving();
    let mut duck: Option<LameDuck> = None;
    let trims = tick(heap::TRIM_INTERVAL);
    loop {
        let alarm = duck.as_ref().map_or_else(never, |duck| at(duck.due));
        let goes_on = select! {
            recv(signals) -> signal => {
                obey(signal.expect("its thread never ends"), running, &mut duck)
            }
            recv(reloads) -> asker => {
                asker.expect("the server has the helm")(reload(running, duck.is_some()));
                true
            }
            recv(fatal) -> cause => return Err(cause.expect("the server has its other end")),
            recv(alarm) -> _ => duck.as_mut().is_some_and(|duck| duck.advance(&running.server)),
            recv(trims) -> _ => {
                heap::trim();
                true
            }
        };
        if !goes_on {
            return Ok(());
        }
    }
}

/// Returns whether the server goes on.
fn obey(signal: Signal, running: &mut Running, duck: &mut Option<LameDuck>) -> bool {
    info!("Trapped {:?} signal", signal.name());
    match signal {
        Signal::Interrupt => return false,
        // A supervisor sends it soon after the hook that asks for lame duck mode.
        Signal::Terminate => return duck.is_some(),
        Signal::Hangup => _ = reload(running, duck.is_some()),
        Signal::User1 => running.reopen_log(),
        Signal::User2 if duck.is_some() => {}
        Signal::User2 => {
            systemd::lame_duck(running.options.lame_duck.duration);
            *duck = LameDuck::enter(&mut running.server);
            return duck.is_some();
        }
    }
    true
}

fn reload(running: &mut Running, is_stopping: bool) -> Result<(), String> {
    if is_stopping {
        // systemd must not hear that it is ready again.
        return running.reload();
    }
    systemd::reloading();
    running.reload().inspect(|()| systemd::serving()).inspect_err(|_| systemd::reload_failed())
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
pub fn raise_descriptor_limit() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
