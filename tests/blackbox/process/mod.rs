//! The server as operators and launchers meet it.

mod config;
mod flags;
mod lifecycle;
mod logging;
mod resources;
mod saved_config;
mod security_config;

use crate::support::Kind;

const BOTH: [Kind; 2] = [Kind::NatsServer, Kind::Midge(2)];
