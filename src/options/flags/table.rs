//! Every flag of nats-server, and our own.

use std::path::PathBuf;

use super::{Flags, Override};
use crate::options::address::{advertised, port};
use crate::options::limits::if_positive;
use crate::options::links::{ClusterFlag, retries};
use crate::options::logging::{SyslogAddress, size_limit};
use crate::options::reader::name;
use crate::options::shards::{count, cpu_list};
use crate::options::tls::TlsFlag;
use crate::protocol::Secret;

/// What a flag takes, and what it makes of that.
pub(super) enum Kind {
    Mode(fn(&mut Flags) -> &mut bool),
    ConfigFile,
    Signal,
    Secret(fn(Secret) -> Override),
    /// They are secret if they hold credentials.
    Urls(fn(&str) -> Result<ClusterFlag, String>),
    Switch(fn(bool) -> Override),
    Integer(fn(i64) -> Result<Override, String>),
    Text(fn(&str) -> Result<Override, String>),
    Path(fn(Option<PathBuf>) -> Override),
}

impl Kind {
    /// A switch takes a value only after `=`, never from the next argument.
    pub fn is_switch(&self) -> bool {
        matches!(self, Self::Mode(_) | Self::Switch(_))
    }
}

pub(super) const FLAGS: &[(&[&str], Kind)] = &[
    (&["help", "h"], Kind::Mode(|flags| &mut flags.help)),
    (&["version", "v"], Kind::Mode(|flags| &mut flags.version)),
    (&["t"], Kind::Mode(|flags| &mut flags.check)),
    (&["config", "c"], Kind::ConfigFile),
    (&["signal", "sl"], Kind::Signal),
    (&["addr", "net", "a"], Kind::Text(|text| name(text).map(Override::Host))),
    (&["port", "p"], Kind::Integer(|number| port(number).map(Override::Port))),
    (&["http_port", "m"], Kind::Integer(|number| port(number).map(Override::MonitorPort))),
    (&["server_name", "name", "n"], Kind::Text(|text| name(text).map(Override::ServerName))),
    (&["client_advertise"], Kind::Text(|text| advertised(text).map(Override::ClientAdvertise))),
    (&["pid", "P"], Kind::Path(Override::PidFile)),
    (&["ports_file_dir"], Kind::Path(Override::PortsFileDir)),
    (&["tls"], Kind::Switch(|on| Override::Tls(TlsFlag::Enable(on)))),
    (&["tlsverify"], Kind::Switch(|on| Override::Tls(TlsFlag::Verify(on)))),
    (&["tlscert"], Kind::Path(|path| Override::Tls(TlsFlag::Certificate(path)))),
    (&["tlskey"], Kind::Path(|path| Override::Tls(TlsFlag::Key(path)))),
    (&["tlscacert"], Kind::Path(|path| Override::Tls(TlsFlag::Authority(path)))),
    (&["https_port", "ms"], Kind::Integer(|n| port(n).map(TlsFlag::HttpsPort).map(Override::Tls))),
    (&["help_tls"], Kind::Mode(|flags| &mut flags.tls_help)),
    (&["user"], Kind::Text(|text| Ok(Override::User(text.into())))),
    (&["pass"], Kind::Secret(Override::Password)),
    (&["auth"], Kind::Secret(Override::Token)),
    (&["shards"], Kind::Integer(|number| count(number).map(Override::ShardCount))),
    (&["cpus"], Kind::Text(|text| cpu_list(text).map(Override::Cpus))),
    (&["log", "l"], Kind::Path(Override::LogFile)),
    (&["logtime", "T"], Kind::Switch(Override::LogTime)),
    (&["logtime_utc"], Kind::Switch(Override::LogTimeUtc)),
    (&["debug", "D"], Kind::Switch(Override::Debug)),
    (&["trace", "V", "VV"], Kind::Switch(Override::Trace)),
    (&["DV", "DVV"], Kind::Switch(Override::DebugAndTrace)),
    (&["max_traced_msg_len"], Kind::Integer(|n| Ok(Override::MaxTracedMsgLen(if_positive(n))))),
    (&["jetstream", "js"], Kind::Switch(Override::JetStream)),
    (&["store_dir", "sd"], Kind::Path(Override::StoreDir)),
    (&["cluster", "cluster_listen"], Kind::Urls(ClusterFlag::listen)),
    (&["routes"], Kind::Urls(ClusterFlag::routes)),
    (
        &["cluster_name"],
        Kind::Text(|text| name(text).map(ClusterFlag::Name).map(Override::Cluster)),
    ),
    (
        &["cluster_advertise"],
        Kind::Text(|text| advertised(text).map(ClusterFlag::Advertise).map(Override::Cluster)),
    ),
    (&["no_advertise"], Kind::Switch(|on| Override::Cluster(ClusterFlag::NoAdvertise(on)))),
    (
        &["connect_retries"],
        Kind::Integer(|n| Ok(Override::Cluster(ClusterFlag::Retries(retries(n))))),
    ),
    (&["syslog", "s"], Kind::Switch(Override::Syslog)),
    (
        &["remote_syslog", "r"],
        Kind::Text(|text| SyslogAddress::parse(text).map(Override::RemoteSyslog)),
    ),
    (&["log_size_limit"], Kind::Integer(|bytes| Ok(Override::LogSizeLimit(size_limit(bytes))))),
    (&["profile"], Kind::Integer(|port| Ok(Override::Profile(port != 0)))),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::usage;

    #[test]
    fn usage_lists_the_flags_that_work_and_no_others() {
        let usage = usage("midge");
        let words = usage.split([' ', ',', '\n']);
        let listed: Vec<_> = words
            .filter_map(|word| Some(word.strip_prefix('-')?.trim_start_matches('-')))
            .collect();
        for name in FLAGS.iter().flat_map(|(names, _)| *names) {
            assert_eq!(listed.contains(name), *name != "profile", "{name}");
        }
    }
}
