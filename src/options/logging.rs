//! Where the log goes, and how much it says.

use std::fmt;
use std::path::PathBuf;

use super::draft::Draft;
use super::error::Problem;
use super::limits::if_positive;
use super::reader::{Field, Key, key, set};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogOptions {
    /// The first of these three that is set gets the log, or else standard error does.
    pub file: Option<PathBuf>,
    pub remote_syslog: Option<SyslogAddress>,
    pub syslog: bool,
    pub rotation: Rotation,
    pub time: bool,
    pub time_utc: bool,
    pub debug: bool,
    pub trace: bool,
    /// Trace a message's headers, but not its payload.
    pub trace_headers_only: bool,
    pub max_traced_msg_len: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rotation {
    pub size_limit: Option<u64>,
    /// With the one in use.
    pub files_max: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SyslogAddress {
    /// `host:port`.
    Udp(String),
    Tcp(String),
    Unix(PathBuf),
}

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["log_file", "logfile"], |d, f| set(&mut d.options.log.file, f.path()?)),
    key(&["logfile_size_limit", "log_size_limit"], |d, f| {
        set(&mut d.options.log.rotation.size_limit, size_limit(f.expect_integer()?))
    }),
    key(&["logfile_max_num", "log_max_num"], |d, f| {
        set(&mut d.options.log.rotation.files_max, if_positive(f.expect_integer()?))
    }),
    key(&["syslog"], |d, f| set(&mut d.options.log.syslog, f.expect_bool()?)),
    key(&["remote_syslog"], |d, f| {
        set(&mut d.options.log.remote_syslog, f.string_as(SyslogAddress::parse)?)
    }),
    key(&["logtime"], |d, f| set(&mut d.options.log.time, f.expect_bool()?)),
    key(&["logtime_utc"], |d, f| set(&mut d.options.log.time_utc, f.expect_bool()?)),
    key(&["debug"], |d, f| set(&mut d.options.log.debug, f.expect_bool()?)),
    key(&["trace"], trace),
    // Verbose tracing adds the server's own connections, and midge makes none to itself.
    key(&["trace_verbose"], trace),
    key(&["trace_headers"], |d, f| {
        d.options.log.trace_headers_only = f.expect_bool()?;
        trace(d, f)
    }),
    key(&["max_traced_msg_len"], |d, f| {
        set(&mut d.options.log.max_traced_msg_len, if_positive(f.expect_integer()?))
    }),
];

/// Any of the tracing keys turns tracing on, in whatever order they stand.
fn trace(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    draft.options.log.trace |= field.expect_bool()?;
    Ok(())
}

pub(super) fn size_limit(bytes: i64) -> Option<u64> {
    bytes.try_into().ok().filter(|&bytes| bytes > 0)
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            file: None,
            remote_syslog: None,
            syslog: false,
            rotation: Rotation::default(),
            time: true,
            time_utc: false,
            debug: false,
            trace: false,
            trace_headers_only: false,
            max_traced_msg_len: None,
        }
    }
}

impl SyslogAddress {
    /// An empty text names none.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, String> {
        let host_and_port = |rest: &str| {
            let authority = rest.strip_suffix('/').unwrap_or(rest);
            let (host, port) = authority.rsplit_once(':')?;
            let is_host = !host.is_empty() && !host.contains(['@', '/', ' ']);
            (is_host && port.parse::<u16>().is_ok_and(|port| port > 0)).then(|| authority.into())
        };
        let address = match text.split_once("://") {
            _ if text.is_empty() => return Ok(None),
            Some(("udp", rest)) => host_and_port(rest).map(Self::Udp),
            Some(("tcp", rest)) => host_and_port(rest).map(Self::Tcp),
            Some(("unix", path)) if path.starts_with('/') => Some(Self::Unix(path.into())),
            _ => None,
        };
        address.map(Some).ok_or("must be udp://host:port, tcp://host:port or unix:///path".into())
    }
}

impl fmt::Display for SyslogAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Udp(host) => write!(out, "udp://{host}"),
            Self::Tcp(host) => write!(out, "tcp://{host}"),
            Self::Unix(path) => write!(out, "unix://{}", path.display()),
        }
    }
}
