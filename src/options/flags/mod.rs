//! The command line. It is parsed once, and can be laid over a config file any number of times.

mod syntax;
mod table;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use self::syntax::Argument;
use self::table::{FLAGS, Kind};
use super::draft::Draft;
use super::error::{OptionsError, Problem, suggestion};
use super::foreign::NO_PROFILER;
use super::links::ClusterFlag;
use super::reader::unless_zero;
use super::tls::TlsFlag;
use super::{Listen, SyslogAddress};
use crate::protocol::Secret;

#[derive(Clone, Debug, Default)]
pub(crate) struct Flags {
    pub help: bool,
    pub tls_help: bool,
    pub version: bool,
    pub check: bool,
    pub config_file: Option<PathBuf>,
    pub signal: Option<String>,
    pub secret_arguments: Vec<(usize, usize)>,
    /// In the order given, so that the last one wins.
    overrides: Vec<Override>,
}

/// One setting made by a flag. `None` restores the default, whatever the file says.
#[derive(Clone, Debug)]
enum Override {
    Host(Option<String>),
    Port(Option<u16>),
    MonitorPort(Option<u16>),
    Tls(TlsFlag),
    Cluster(ClusterFlag),
    ServerName(Option<String>),
    ClientAdvertise(Option<Listen>),
    PidFile(Option<PathBuf>),
    PortsFileDir(Option<PathBuf>),
    LogFile(Option<PathBuf>),
    LogSizeLimit(Option<u64>),
    Syslog(bool),
    RemoteSyslog(Option<SyslogAddress>),
    LogTime(bool),
    LogTimeUtc(bool),
    Debug(bool),
    Trace(bool),
    DebugAndTrace(bool),
    MaxTracedMsgLen(Option<usize>),
    ShardCount(usize),
    Cpus(Vec<usize>),
    JetStream(bool),
    StoreDir(Option<PathBuf>),
    User(String),
    Password(Secret),
    Token(Secret),
    Profile(bool),
}

impl Flags {
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Self, OptionsError> {
        let mut flags = Self::default();
        let mut args = args.into_iter().enumerate();
        let command = loop {
            let Some((index, argument)) = args.next() else { break None };
            match syntax::classify(&argument) {
                Argument::EndOfFlags => break args.next().map(|(_, word)| word),
                Argument::Word => break Some(argument),
                Argument::Flag { written, name, value } => {
                    let kind = look_up(&written, &name)?;
                    let (index, value) = match value {
                        Some(value) => (index, value.to_owned()),
                        None if kind.is_switch() => (index, "true".into()),
                        None => args.next().ok_or_else(|| {
                            OptionsError::new(format!("flag needs an argument: {written}"))
                        })?,
                    };
                    let has_login =
                        matches!(kind, Kind::Urls(_)) && value.as_bytes().contains(&b'@');
                    if has_login || matches!(kind, Kind::Secret(_)) {
                        flags.secret_arguments.push((index, value.len()));
                    }
                    flags.set(kind, &value).map_err(|complaint| {
                        OptionsError::new(format!("flag {written} {complaint}"))
                    })?;
                }
            }
        };
        match command {
            Some(_) if flags.help || flags.version => {}
            Some(word) if word.eq_ignore_ascii_case("help") => flags.help = true,
            Some(word) if word.eq_ignore_ascii_case("version") => flags.version = true,
            Some(word) => return Err(OptionsError::new(format!("unrecognized command: {word:?}"))),
            None => {}
        }
        Ok(flags)
    }

    fn set(&mut self, kind: &Kind, value: &OsStr) -> Result<(), String> {
        let path = || unless_zero(value).map(PathBuf::from);
        let change = match kind {
            Kind::Mode(mode) => {
                *mode(self) = syntax::boolean(value)?;
                return Ok(());
            }
            Kind::ConfigFile => {
                self.config_file = path();
                return Ok(());
            }
            Kind::Signal => {
                self.signal = unless_zero(syntax::text(value)?).map(str::to_owned);
                return Ok(());
            }
            Kind::Secret(make) => make(syntax::text(value)?.to_owned().into()),
            Kind::Urls(make) => Override::Cluster(make(syntax::text(value)?)?),
            Kind::Switch(make) => make(syntax::boolean(value)?),
            Kind::Integer(make) => make(syntax::integer(value)?)?,
            Kind::Text(make) => make(syntax::text(value)?)?,
            Kind::Path(make) => make(path()),
        };
        self.overrides.push(change);
        Ok(())
    }

    pub(super) fn apply(&self, draft: &mut Draft) {
        let options = &mut draft.options;
        for change in self.overrides.iter().cloned() {
            match change {
                Override::Host(host) => draft.listen.host = host,
                Override::Port(port) => draft.listen.port = port,
                Override::MonitorPort(port) => draft.monitor.port = port,
                Override::Tls(flag) => draft.tls.apply(flag),
                Override::Cluster(flag) => draft.links.apply(flag),
                Override::ServerName(name) => options.server_name = name,
                Override::ClientAdvertise(address) => options.client_advertise = address,
                Override::PidFile(path) => options.pid_file = path,
                Override::PortsFileDir(path) => options.ports_file_dir = path,
                Override::LogFile(path) => options.log.file = path,
                Override::LogSizeLimit(limit) => options.log.rotation.size_limit = limit,
                Override::Syslog(on) => options.log.syslog = on,
                Override::RemoteSyslog(address) => options.log.remote_syslog = address,
                Override::LogTime(on) => options.log.time = on,
                Override::LogTimeUtc(on) => options.log.time_utc = on,
                Override::Debug(on) => options.log.debug = on,
                Override::Trace(on) => options.log.trace = on,
                Override::DebugAndTrace(on) => (options.log.debug, options.log.trace) = (on, on),
                Override::MaxTracedMsgLen(length) => options.log.max_traced_msg_len = length,
                Override::ShardCount(count) => options.shards.count = Some(count),
                Override::Cpus(cpus) => options.shards.cpus = Some(cpus),
                Override::JetStream(on) => draft.jetstream.is_enabled = on,
                Override::StoreDir(path) => draft.jetstream.store_dir = path,
                Override::User(user) => draft.security.login.user = user,
                Override::Password(password) => draft.security.login.password = password,
                Override::Token(token) => draft.security.login.token = token,
                Override::Profile(on) => {
                    let refusal = format!("flag --profile is not supported: {NO_PROFILER}");
                    draft.profiler = on.then(|| Problem::new(None, refusal));
                }
            }
        }
    }
}

fn look_up(written: &str, name: &str) -> Result<&'static Kind, OptionsError> {
    let found = FLAGS.iter().find(|(names, _)| names.contains(&name));
    found.map(|(_, kind)| kind).ok_or_else(|| {
        let hint = suggestion(name, FLAGS.iter().flat_map(|(names, _)| *names).copied());
        OptionsError::new(format!("flag provided but not defined: {written}{hint}"))
    })
}
