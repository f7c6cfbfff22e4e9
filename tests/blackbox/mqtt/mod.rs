//! MQTT. In 3.1.1 nats-server is held to the same transcripts, where midge does not mean to differ.

mod clients;
pub mod device;
mod faults;
mod five;
mod logins;
pub mod packets;
mod sessions;
mod settings;
mod traffic;

use std::process::Command;

use self::device::Device;
use self::packets::Version::{V3, V5};
use self::packets::*;
use crate::support::{Kind, Server, isolated, on_each, tool};

const MIDGE: Kind = Kind::Midge(3);

/// `settings` go in the `mqtt` block. The timeouts suit a loaded machine.
pub fn config(settings: &str) -> String {
    let login = if settings.contains("authorization") { "" } else { "authorization {timeout: 60}" };
    format!(
        "jetstream {{ store_dir: store }}
        mqtt {{ listen: '127.0.0.1:-1', js_api_timeout: '60s'\n{login}\n{settings}\n}}\n"
    )
}

/// 3.1.1 on nats-server and on one shard, and both versions on several.
pub fn in_each_version(config: &str, test: impl Fn(&mut Server, Version)) {
    on_each([Kind::NatsServer, Kind::Midge(1)], config, |server| test(server, V3));
    on_midge(config, test);
}

pub fn on_midge(config: &str, test: impl Fn(&mut Server, Version)) {
    for version in [V3, V5] {
        eprintln!("=== {version:?}");
        on_each([MIDGE], config, |server| test(server, version));
    }
}

/// Clean sessions. On a new midge each lands on another shard.
#[track_caller]
pub fn devices<const N: usize>(server: &Server, version: Version, ids: [&str; N]) -> [Device; N] {
    ids.map(|id| server.device(&Hello::new(version, id)))
}

/// `mosquitto_pub`, `mosquitto_sub` or `mosquitto_rr`, aimed at the server.
pub fn mosquitto(program: &str, server: &Server, version: Version) -> Command {
    let (home, address) = (tool("mosquitto"), server.mqtt_address());
    let mut command = isolated(home.join("bin").join(program), &server.path(""));
    command.env("LD_LIBRARY_PATH", home.join("lib"));
    command.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    command.args(["-V", if version == V5 { "mqttv5" } else { "mqttv311" }]);
    command
}

/// Runs a program in `tests/clients/paho`.
pub fn paho(script: &str, server: &Server) -> Command {
    let mut command = isolated(tool("paho"), &server.path(""));
    command.arg("-B").arg(format!("{}/tests/clients/paho/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}
