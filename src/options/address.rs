//! Hosts and ports, as the file and the flags write them.

use midge_conf::Data;

use super::Listen;
use super::error::Problem;
use super::reader::{Field, name};

/// Where to listen, as far as it has been said.
#[derive(Clone, Debug, Default)]
pub(super) struct Address {
    pub host: Option<String>,
    /// 0 lets the kernel choose.
    pub port: Option<u16>,
}

impl Address {
    /// Reads `port` or `"host:port"`. Without a host, one given by another key stands.
    pub fn read(&mut self, field: &Field) -> Result<(), Problem> {
        let (host, port) = match field.value.data {
            Data::Integer(_) => (None, field.integer_as(port)?),
            Data::String(_) => field.string_as(|text| match split(text) {
                Some((host, Some(number))) => Ok((name(host)?, port(number)?)),
                _ => Err(r#"must be a port or "host:port", with an IPv6 host in brackets"#.into()),
            })?,
            _ => return Err(field.wrong_type(r#"a port or "host:port""#)),
        };
        *self = Self { host: host.or(self.host.take()), port };
        Ok(())
    }
}

/// To nats-server, port 0 is the same as none, and -1 is any free port.
pub(super) fn port(number: i64) -> Result<Option<u16>, String> {
    match number {
        0 => Ok(None),
        -1 => Ok(Some(0)),
        _ => u16::try_from(number)
            .map(Some)
            .map_err(|_| "needs a port up to 65535, or -1 for any free port".into()),
    }
}

/// `host` or `host:port`, as told to clients.
pub(super) fn advertised(text: &str) -> Result<Option<Listen>, String> {
    const FORM: &str = r#"must be "host" or "host:port", with an IPv6 host in brackets"#;
    if text.is_empty() {
        return Ok(None);
    }
    let (host, number) = split(text).ok_or(FORM)?;
    let host = name(host.trim())?.ok_or(FORM)?;
    Ok(Some(Listen { host, port: port(number.unwrap_or(0))?.unwrap_or(0) }))
}

fn split(text: &str) -> Option<(&str, Option<i64>)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    match rest {
        "" => Some((host, None)),
        _ => Some((host, Some(rest.strip_prefix(':')?.trim().parse().ok()?))),
    }
}
