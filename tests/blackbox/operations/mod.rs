//! Running the server in production: taking it out of service, its logs, its package and its options.

mod doctor;
mod feature_flags;
mod lame_duck;
mod log_files;
mod migration;
mod options;
mod package;
mod syslog;
mod systemd;

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Kind, Launch, Server, poll};

const BOTH: [Kind; 2] = [Kind::NatsServer, Kind::Midge(2)];

/// By its pid, since a look-up could find another test's server.
#[track_caller]
fn signal(kind: Kind, command: &str, server: &Server) {
    let order = format!("{command}={}", server.process.pid());
    Launch::of(kind).args(["--signal", &order]).run().expect_success();
}

fn reload(server: &mut Server, config: &str) {
    fs::write(server.path("server.conf"), config).unwrap();
    server.process.signal(libc::SIGHUP);
}

/// Asks JetStream until it answers without an error, so the request must bear repeating.
#[track_caller]
fn ask(server: &Server, subject: &str, body: Value) -> Value {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let body = if body.is_null() { String::new() } else { body.to_string() };
    poll(&format!("an answer to {subject}"), || {
        let inbox = format!("_INBOX.{}", ASKED.fetch_add(1, Ordering::Relaxed));
        let mut client = server.client().with_patience(Duration::from_secs(3));
        client.send(format!("SUB {inbox} 1\r\nPUB {subject} {inbox} {}\r\n{body}\r\n", body.len()));
        let answer: Value = serde_json::from_slice(&client.try_message()?.payload).ok()?;
        answer["error"].is_null().then_some(answer)
    })
}

/// The stream `S` on the subject `s`, and its consumer `C`, with three replicas.
fn replicated_pair(server: &Server) {
    let stream = json!({"name": "S", "subjects": ["s"], "num_replicas": 3});
    ask(server, "$JS.API.STREAM.CREATE.S", stream);
    let config = json!({"durable_name": "C", "ack_policy": "explicit"});
    ask(server, "$JS.API.CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}));
}

/// Those of `S` and of `C`.
#[track_caller]
fn leaders(server: &Server) -> [String; 2] {
    ["STREAM.INFO.S", "CONSUMER.INFO.S.C"].map(|verb| {
        poll("a leader", || {
            let info = ask(server, &format!("$JS.API.{verb}"), Value::Null);
            info["cluster"]["leader"].as_str().filter(|it| !it.is_empty()).map(String::from)
        })
    })
}

/// Has the server of this name lead both.
#[track_caller]
fn give_lead(server: &Server, name: &str) {
    poll("the lead to move", || {
        let astray = leaders(server).iter().position(|leader| leader != name);
        let Some(astray) = astray else { return Some(()) };
        let verb = ["STREAM.LEADER.STEPDOWN.S", "CONSUMER.LEADER.STEPDOWN.S.C"][astray];
        // A plain one, since to prefer a server that already leads is an error.
        ask(server, &format!("$JS.API.{verb}"), Value::Null);
        None
    });
}
