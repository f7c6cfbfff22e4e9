//! Message tracing. Clients join in turn, so each is on another shard.

mod accounts;
mod links;
mod server;
mod streams;

use serde_json::{Value, json};

use crate::support::{Connection, Process, Server, isolated, tool};

const TRACED: &str = "Nats-Trace-Dest: trace\r\n";
const ONLY: &str = "Nats-Trace-Dest: trace\r\nNats-Trace-Only: true\r\n";
const SAMPLED: &str = "TraceParent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\n";

/// A client of this name, which is also its user and its password, with these subscriptions.
#[track_caller]
fn join(server: &Server, name: &str, interests: &[&str]) -> Connection {
    let mut client = server.client_with(json!({"user": name, "pass": name, "name": name}));
    for (sid, interest) in interests.iter().enumerate() {
        client.send(format!("SUB {interest} {sid}\r\n"));
    }
    client.sync();
    client
}

/// `headers` are lines that each end in CRLF.
fn send<'a>(
    client: &'a mut Connection,
    subject_and_reply: &str,
    headers: &str,
) -> &'a mut Connection {
    send_block(client, subject_and_reply, &format!("NATS/1.0\r\n{headers}\r\n"))
}

fn send_block<'a>(
    client: &'a mut Connection,
    subject_and_reply: &str,
    block: &str,
) -> &'a mut Connection {
    let size = block.len();
    client.send(format!("HPUB {subject_and_reply} {size} {}\r\n{block}hi\r\n", size + 2))
}

#[track_caller]
fn event(client: &mut Connection) -> Value {
    serde_json::from_slice(&client.message().payload).unwrap()
}

/// Each step of an event in a line: the ingress, and then the others in sorted order.
#[track_caller]
fn steps(event: &Value) -> Vec<String> {
    let line = |step: &Value| {
        let mut fields = step.as_object().unwrap().clone();
        fields.remove("ts").unwrap().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_eq!(fields.remove("cid").is_some(), fields.contains_key("kind"), "{step}");
        let kind = fields.remove("type").unwrap();
        let mut words =
            Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={value}")));
        words.sort();
        format!("{kind} {}", words.join(" ")).replace('"', "")
    };
    let mut lines: Vec<_> = event["events"].as_array().unwrap().iter().map(line).collect();
    lines[1..].sort();
    lines
}

/// What `nats trace` prints.
#[track_caller]
fn trace_with_cli(server: &Server, args: &str) -> String {
    let mut command = isolated(tool("nats"), &server.path(""));
    command.args(["--server", &server.url(), "--timeout=60s", "trace"]).args(args.split(' '));
    Process::spawn(&mut command).wait().expect_success().output
}
