//! Accounts, and what crosses their borders. Clients join in turn, so each is on another shard.

mod config;
mod latency;
mod mappings;
mod services;
mod streams;

use serde_json::{Value, json};

use crate::support::{Connection, Message, Server, on_every_server};

/// A config with these accounts. Each has one user, whose name and password are the account's name.
fn config(accounts: &[(&str, &str)]) -> String {
    let block = |(name, body): &(&str, &str)| {
        format!("{name} {{\nusers: [{{user: {name}, password: {name}}}]\n{body}\n}}\n")
    };
    format!("server_name: hub\naccounts {{\n{}}}\n", String::from_iter(accounts.iter().map(block)))
}

fn with_accounts(accounts: &[(&str, &str)], test: impl Fn(&mut Server)) {
    on_every_server(&config(accounts), test);
}

#[track_caller]
fn join<const N: usize>(server: &Server, accounts: [&str; N]) -> [Connection; N] {
    accounts.map(|name| server.client_with(json!({"user": name, "pass": name, "name": "tester"})))
}

/// The subjects of the messages that were on their way here.
#[track_caller]
fn subjects(client: &mut Connection) -> Vec<String> {
    client.messages().into_iter().map(|message| message.subject).collect()
}

/// Publishes with headers, which are lines that each end in CRLF.
fn send_with_headers(client: &mut Connection, subject_and_reply: &str, headers: &str) {
    let block = format!("NATS/1.0\r\n{headers}\r\n");
    let size = block.len();
    client.send(format!("HPUB {subject_and_reply} {size} {}\r\n{block}?\r\n", size + 1));
}

#[track_caller]
fn reply_subject(responder: &mut Connection) -> String {
    responder.message().reply.expect("a request")
}

#[track_caller]
fn request_info(request: &Message) -> Value {
    let mut values =
        request.headers.lines().filter_map(|line| line.strip_prefix("Nats-Request-Info: "));
    let info = serde_json::from_str(values.next().expect("a Nats-Request-Info header")).unwrap();
    assert_eq!(values.next(), None);
    info
}

#[track_caller]
fn field_names(object: &Value) -> Vec<&str> {
    let mut names = Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str));
    // It is missing until the first round trip has been measured.
    names.retain(|name| *name != "rtt");
    names.sort_unstable();
    names
}
