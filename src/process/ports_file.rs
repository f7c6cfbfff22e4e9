//! The file from which launchers learn where the server listens.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use serde::Serialize;

use crate::access::spec::Entrance;
use crate::options::Options;
use crate::options::links::spec::Kind;
use crate::server::covered;

/// Removes the file when dropped.
pub struct PortsFile(PathBuf);

#[derive(Serialize)]
struct Ports {
    nats: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    monitoring: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    websocket: Option<Vec<String>>,
}

/// The start of each port's URLs.
#[derive(Clone, Copy, PartialEq)]
pub struct Schemes {
    client: &'static str,
    monitor: &'static str,
    cluster: &'static str,
    websocket: &'static str,
}

impl Schemes {
    pub fn of(options: &Options) -> Self {
        let requires_tls = options.tls.is_some() && !options.allow_non_tls;
        let routes_use_tls = options.links.port(Kind::Route).is_some_and(|it| it.tls.is_some());
        Self {
            client: if requires_tls { "tls" } else { "nats" },
            monitor: if options.monitor_tls { "https" } else { "http" },
            cluster: if routes_use_tls { "tls" } else { "nats" },
            websocket: if options.tls_at(Entrance::WebSocket).is_some() { "wss" } else { "ws" },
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
        cluster: Option<SocketAddr>,
        websocket: Option<SocketAddr>,
    ) -> io::Result<Self> {
        let ports = Ports {
            nats: urls(schemes.client, client),
            monitoring: monitor.map(|monitor| urls(schemes.monitor, monitor)),
            cluster: cluster.map(|cluster| urls(schemes.cluster, cluster)),
            websocket: websocket.map(|websocket| urls(schemes.websocket, websocket)),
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

fn urls(scheme: &str, bound: SocketAddr) -> Vec<String> {
    covered(bound).iter().map(|address| format!("{scheme}://{address}")).collect()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn the_file_lasts_as_long_as_its_guard_and_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = PortsFile::path(directory.path(), "nats-server");
        let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        for (monitor, rest) in [(None, ""), (Some(8), r#","monitoring":["http://127.0.0.1:8"]"#)] {
            let schemes = Schemes::of(&Options::default());
            let file =
                PortsFile::write(&path, schemes, address(7), monitor.map(address), None, None)
                    .unwrap();
            let expected = format!(r#"{{"nats":["nats://127.0.0.1:7"]{rest}}}"#);
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
            drop(file);
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
        }
    }
}
