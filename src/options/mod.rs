//! What the operator asked for: defaults, then the config file, then the flags.
//!
//! Each block of the file has a module with a table of its keys (see `reader`), which fills a
//! `Draft`. The flags overwrite parts of that, and what involves several settings is checked last.

mod address;
mod client_port;
mod draft;
mod error;
mod file;
mod flags;
mod foreign;
#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/harness/inside/options.rs"]
pub mod fuzz;
pub(crate) mod jetstream;
mod limits;
pub(crate) mod links;
mod logging;
mod mqtt;
mod operators;
mod reader;
mod reload;
mod security;
mod shards;
#[cfg(test)]
mod tests;
mod tls;
mod usage;
mod websocket;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use midge_conf::Sources;
#[cfg(not(any(test, fuzzing)))]
use midge_conf::System;

pub(crate) use self::client_port::ClientPort;
use self::draft::Draft;
pub use self::error::OptionsError;
use self::error::Report;
use self::flags::Flags;
#[cfg(any(test, fuzzing))]
use self::fuzz::System;
pub(crate) use self::logging::{LogOptions, Rotation, SyslogAddress};
pub(crate) use self::mqtt::MqttOptions;
pub(crate) use self::tls::HELP as TLS_HELP;
pub(crate) use self::usage::usage;
pub(crate) use self::websocket::WebSocketOptions;
pub(crate) use crate::transport::tls::{HandshakeFirst, TlsOptions};
pub(crate) use crate::transport::{Limits, WriteTimeout};

const DEFAULT_HOST: &str = "0.0.0.0";
const DEFAULT_PORT: u16 = 4222;

/// What a command line asks for.
#[derive(Debug)]
pub(crate) enum Invocation {
    Serve(Box<Options>),
    /// `-t`, and the file has no errors that fail it.
    Check(Verdict),
    /// `--signal`, with its value.
    Signal(String),
    Help,
    TlsHelp,
    Version,
}

#[derive(Debug)]
pub(crate) struct Verdict {
    pub file: PathBuf,
    pub digest: String,
    pub warnings: Vec<String>,
    /// What a start would refuse, unless its flags put that right.
    pub bars_to_start: Vec<String>,
}

/// Reads a command line, less the program's name, and the config file that it names.
pub(crate) fn invocation(
    args: impl IntoIterator<Item = OsString>,
) -> Result<Invocation, OptionsError> {
    invocation_with(args, &System)
}

fn invocation_with(
    args: impl IntoIterator<Item = OsString>,
    sources: &dyn Sources,
) -> Result<Invocation, OptionsError> {
    let flags = Flags::parse(args)?;
    if flags.version {
        Ok(Invocation::Version)
    } else if flags.help {
        Ok(Invocation::Help)
    } else if flags.tls_help {
        Ok(Invocation::TlsHelp)
    } else if let Some(order) = flags.signal {
        Ok(Invocation::Signal(order))
    } else if !flags.check {
        Options::load(&flags, sources).map(Box::new).map(Invocation::Serve)
    } else if let Some(file) = flags.config_file.clone() {
        let (options, mut report) = Options::read(&flags, sources)?;
        let (digest, bars_to_start) =
            (options.config_digest.unwrap_or_default(), report.take_bars_to_start());
        // Advice is left out: any warning fails `-t`, and nats-server gives these at its start or never.
        let warnings = report.into_warnings()?;
        Ok(Invocation::Check(Verdict { file, digest, warnings, bars_to_start }))
    } else {
        Err(OptionsError::new(
            "must specify [-c, --config] option to check configuration file syntax",
        ))
    }
}

/// The settings of one server.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) server_name: Option<String>,
    pub(crate) listen: Listen,
    /// The address that INFO names in place of `listen`. Port 0 stands for the one listened on.
    pub(crate) client_advertise: Option<Listen>,
    pub(crate) tls: Option<TlsOptions>,
    /// Clients may do without `tls`.
    pub(crate) allow_non_tls: bool,
    pub(crate) ocsp: crate::transport::tls::ocsp::Settings,
    /// Clients may start with a PROXY header.
    pub(crate) proxy_protocol: bool,
    pub(crate) websocket: Option<WebSocketOptions>,
    pub(crate) mqtt: Option<MqttOptions>,
    pub(crate) monitor: Option<Listen>,
    /// `monitor` serves HTTPS, with the certificates of `tls`.
    pub(crate) monitor_tls: bool,
    /// Empty, or a path that starts with `/` and does not end with one.
    pub(crate) http_base_path: String,
    pub(crate) limits: Limits,
    pub(crate) security: crate::access::spec::Security,
    pub(crate) headers: bool,
    pub(crate) match_cache: bool,
    pub(crate) shards: ShardOptions,
    pub(crate) jetstream: Option<jetstream::settings::Settings>,
    pub(crate) links: crate::options::links::spec::LinkOptions,
    pub(crate) log: LogOptions,
    pub(crate) lame_duck: LameDuckPeriods,
    /// The feature flag `js_ack_fc_v2`.
    pub(crate) has_long_ack_subjects: bool,
    pub(crate) pid_file: Option<PathBuf>,
    pub(crate) ports_file_dir: Option<PathBuf>,
    pub(crate) tags: Vec<String>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) config_file: Option<PathBuf>,
    pub(crate) config_digest: Option<String>,
    /// What is allowed but probably not meant, for the log.
    pub(crate) warnings: Vec<String>,
    /// To lay over the file again at a reload.
    pub(crate) flags: Flags,
}

impl Options {
    /// Reads options from nats-server's flags, given without a program name, and from the config
    /// file that `-c` names. Flags that ask for something other than a server (`-h`, `-v`, `-t`,
    /// `--signal`) are an error.
    ///
    /// ```
    /// let options = midge::Options::from_args(["-a", "127.0.0.1", "-p", "-1", "--shards", "2"])?;
    /// # Ok::<(), midge::OptionsError>(())
    /// ```
    pub fn from_args(
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Options, OptionsError> {
        match invocation(args.into_iter().map(Into::into))? {
            Invocation::Serve(options) => Ok(*options),
            _ => Err(OptionsError::new("-h, -v, -t and --signal do not describe a server to run")),
        }
    }

    /// The arguments that end in a secret, counted from 0, and the length of each secret.
    pub(crate) fn secret_arguments(&self) -> &[(usize, usize)] {
        &self.flags.secret_arguments
    }

    fn load(flags: &Flags, sources: &dyn Sources) -> Result<Options, OptionsError> {
        let (mut options, mut report) = Self::read(flags, sources)?;
        let advice = report.take_advice();
        options.warnings = report.into_warnings()?;
        options.warnings.extend(options.limits.advice());
        options.warnings.extend(advice);
        Ok(options)
    }

    /// Reads the file as it is now, and lays the flags over it. Fails only if it does not parse.
    fn read(flags: &Flags, sources: &dyn Sources) -> Result<(Options, Report), OptionsError> {
        let mut draft = Draft::default();
        let mut report = Report::default();
        if let Some(path) = &flags.config_file {
            file::read(path, sources, &mut draft, &mut report)?;
        }
        flags.apply(&mut draft);
        Ok((Options { flags: flags.clone(), ..draft.finish(&mut report) }, report))
    }
}

/// A host, not yet resolved, and a port. Port 0 lets the kernel choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listen {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ShardOptions {
    pub count: Option<usize>,
    pub cpus: Option<Vec<usize>>,
    pub pin: bool,
    pub busy_poll: Duration,
}

/// Both count from the moment that clients are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LameDuckPeriods {
    /// Until the first is closed.
    pub grace: Duration,
    /// Until the last is.
    pub duration: Duration,
}

impl LameDuckPeriods {
    const DEFAULT: Self =
        Self { grace: Duration::from_secs(10), duration: Duration::from_secs(120) };
}

impl Default for Options {
    fn default() -> Self {
        Self {
            server_name: None,
            listen: Listen { host: DEFAULT_HOST.into(), port: DEFAULT_PORT },
            client_advertise: None,
            tls: None,
            allow_non_tls: false,
            ocsp: Default::default(),
            proxy_protocol: false,
            websocket: None,
            mqtt: None,
            monitor: None,
            monitor_tls: false,
            http_base_path: String::new(),
            limits: Limits::default(),
            security: Default::default(),
            headers: true,
            match_cache: true,
            shards: ShardOptions { count: None, cpus: None, pin: true, busy_poll: Duration::ZERO },
            jetstream: None,
            links: Default::default(),
            log: LogOptions::default(),
            lame_duck: LameDuckPeriods::DEFAULT,
            has_long_ack_subjects: false,
            pid_file: None,
            ports_file_dir: None,
            tags: Vec::new(),
            metadata: BTreeMap::new(),
            config_file: None,
            config_digest: None,
            warnings: Vec::new(),
            flags: Flags::default(),
        }
    }
}
