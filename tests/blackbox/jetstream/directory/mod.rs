//! Which streams there are: their names, subjects, limits, accounts and shards.

mod accounts;
mod calls;
mod limits;
mod listing;
pub mod operator;
mod placement;
mod strays;

use std::fs;

use serde_json::{Value, json};

use super::{Api, ENABLED, assert_error, everywhere, on_midge};
use crate::support::{Server, eventually};

const NOT_ENABLED: u16 = 10039;
const NOT_FOUND: u16 = 10059;
const OVERLAP: u16 = 10065;

/// The account `N` has no JetStream. Each account's user is its name in lower case.
fn with_accounts(of_a: &str, of_b: &str) -> String {
    format!(
        "{ENABLED}system_account: SYS
        accounts {{
            A {{ users: [{{user: a, password: p}}], {of_a} }}
            B {{ users: [{{user: b, password: p}}], {of_b} }}
            N {{ users: [{{user: n, password: p}}] }}
            SYS {{ users: [{{user: sys, password: p}}] }}
        }}"
    )
}

#[track_caller]
fn log_in(server: &Server, user: &str) -> Api {
    Api::over(server.client_with(json!({"user": user, "pass": "p"})))
}

#[track_caller]
fn reload(server: &mut Server, config: &str) {
    let reloads = |server: &Server| server.log().matches("Reloaded server configuration").count();
    let before = reloads(server);
    fs::write(server.path("server.conf"), config).unwrap();
    server.process.signal(libc::SIGHUP);
    eventually("the reload", || reloads(server) > before);
}

/// `verb` is `CREATE` or `UPDATE`.
#[track_caller]
fn ask(api: &mut Api, verb: &str, config: Value) -> Value {
    api.call(&format!("STREAM.{verb}.{}", config["name"].as_str().unwrap()), config)
}

#[track_caller]
fn names(api: &mut Api) -> Value {
    api.ok("STREAM.NAMES", Value::Null)["streams"].take()
}
