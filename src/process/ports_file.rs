//! The file from which launchers learn where the server listens.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use serde::Serialize;

use crate::options::Options;

/// Removes the file when dropped.
pub struct PortsFile(PathBuf);

#[derive(Serialize)]
struct Ports {
    nats: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    monitoring: Option<Vec<String>>,
}

/// The start of each port's URLs.
#[derive(Clone, Copy, PartialEq)]
pub struct Schemes {
    client: &'static str,
    monitor: &'static str,
}

impl Schemes {
    pub fn of(options: &Options) -> Self {
        let requires_tls = options.tls.is_some() && !options.allow_non_tls;
        Self {
            client: if requires_tls { "tls" } else { "nats" },
            monitor: if options.monitor_tls { "https" } else { "http" },
        }
    }
}

impl PortsFile {
    pub fn path(directory: &Path, program: &str) -> PathBuf {
        directory.join(format!("{program}_{}.ports", process::id()))
    }

    pub fn write(
        path: &Path,
        schemes: Schemes,
        client: SocketAddr,
        monitor: Option<SocketAddr>,
    ) -> io::Result<Self> {
        let local = local_addresses();
        let ports = Ports {
            nats: urls(schemes.client, client, &local),
            monitoring: monitor.map(|monitor| urls(schemes.monitor, monitor, &local)),
        };
        // Launchers poll for the file, and must not find half of it.
        let draft = path.with_extension("tmp");
        let written = fs::write(&draft, serde_json::to_vec(&ports)?);
        written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })?;
        Ok(Self(path.into()))
    }
}

impl Drop for PortsFile {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.0) {
            tracing::error!("Error cleaning up ports file {}: {error}", self.0.display());
        }
    }
}

fn local_addresses() -> Vec<IpAddr> {
    match if_addrs::get_if_addrs() {
        Ok(found) if !found.is_empty() => found.iter().map(|interface| interface.ip()).collect(),
        // A sandbox may hide the interfaces.
        _ => vec![Ipv4Addr::LOCALHOST.into()],
    }
}

/// Nobody can dial a wildcard, so it stands for each local address that it covers.
fn urls(scheme: &str, bound: SocketAddr, local: &[IpAddr]) -> Vec<String> {
    let url = |ip: &IpAddr| format!("{scheme}://{}", SocketAddr::new(*ip, bound.port()));
    if bound.ip().is_unspecified() {
        local.iter().filter(|ip| ip.is_ipv4() || bound.is_ipv6()).map(url).collect()
    } else {
        vec![url(&bound.ip())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_the_local_addresses() {
        let local = ["127.0.0.1", "::1"].map(|ip| ip.parse().unwrap());
        for (bound, expected) in [
            ("192.0.2.1:7", "nats://192.0.2.1:7"),
            ("0.0.0.0:7", "nats://127.0.0.1:7"),
            ("[::]:7", "nats://127.0.0.1:7 nats://[::1]:7"),
        ] {
            assert_eq!(urls("nats", bound.parse().unwrap(), &local).join(" "), expected);
        }
    }

    #[test]
    fn the_file_lasts_as_long_as_its_guard_and_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = PortsFile::path(directory.path(), "nats-server");
        let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        for (monitor, rest) in [(None, ""), (Some(8), r#","monitoring":["http://127.0.0.1:8"]"#)] {
            let schemes = Schemes::of(&Options::default());
            let file = PortsFile::write(&path, schemes, address(7), monitor.map(address)).unwrap();
            let expected = format!(r#"{{"nats":["nats://127.0.0.1:7"]{rest}}}"#);
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
            drop(file);
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
        }
    }
}
