//! The files by which launchers find the server.

use std::{fs, process};

use tracing::error;

use super::ports_file::{PortsFile, Schemes};
use crate::options::Options;
use crate::server::Server;

pub fn write_pid(options: &Options) -> Result<(), String> {
    let Some(path) = &options.pid_file else { return Ok(()) };
    fs::write(path, process::id().to_string())
        .map_err(|error| format!("Could not write pidfile: {}: {error}", path.display()))
}

/// A failure is only logged.
pub fn write_ports(program: &str, options: &Options, server: &Server) -> Option<PortsFile> {
    let path = PortsFile::path(options.ports_file_dir.as_ref()?, program);
    let (client, monitor) = (server.client_address(), server.monitor_address());
    PortsFile::write(
        &path,
        Schemes::of(options),
        client,
        monitor,
        server.route_address(),
        server.websocket_address(),
    )
    .inspect_err(|error| error!("Error writing ports file ({}): {error}", path.display()))
    .ok()
}
