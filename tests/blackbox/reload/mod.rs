//! Changing the config file under a running server.

mod accounts;
mod refusals;
mod settings;
mod signal;
mod traffic;
mod users;

use std::fs;

use serde_json::json;

use crate::support::{Connection, Kind, Server, poll};

const BOTH: [Kind; 2] = [Kind::NatsServer, Kind::Midge(3)];
const RELOADED: &str = "Reloaded server configuration";
const FAILED: &str = "Failed to reload server configuration: ";

fn rewrite(server: &Server, config: &str) {
    fs::write(server.path("server.conf"), config).unwrap();
}

/// Sends SIGHUP, and returns what is logged up to the verdict.
#[track_caller]
pub fn attempt(server: &mut Server, config: &str) -> String {
    let before = server.log().len();
    rewrite(server, config);
    server.process.signal(libc::SIGHUP);
    poll("a verdict on the reload", || {
        let log = server.log().split_off(before);
        (log.ends_with('\n') && (log.contains(RELOADED) || log.contains(FAILED))).then_some(log)
    })
}

#[track_caller]
pub fn reload(server: &mut Server, config: &str) -> String {
    let log = attempt(server, config);
    assert!(log.contains(RELOADED) && !log.contains(FAILED), "{log}");
    log
}

/// With several shards, each lands on another.
#[track_caller]
fn log_in<const N: usize>(server: &Server, users: [&str; N]) -> [Connection; N] {
    users.map(|user| server.client_with(json!({ "user": user })))
}

#[track_caller]
fn expect_refused(server: &Server, login: serde_json::Value) {
    let mut client = server.dial();
    client.send(format!("CONNECT {login}\r\n"));
    expect_thrown_out(&mut client);
}

#[track_caller]
fn expect_thrown_out(client: &mut Connection) {
    client.expect_error("Authorization Violation").expect_close();
}

/// For a user that has left its account, to which nats-server gives no reason.
#[track_caller]
fn expect_dropped(client: &mut Connection) {
    client.expect_close_after_backlog();
}

/// The subjects under which `reader` gets what `writer` publishes.
#[track_caller]
fn passed(writer: &mut Connection, subjects: &[&str], reader: &mut Connection) -> Vec<String> {
    for subject in subjects {
        writer.publish(subject, "x");
    }
    writer.sync();
    reader.messages().into_iter().map(|message| message.subject).collect()
}
