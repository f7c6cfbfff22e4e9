//! Logins that the config file defines, callouts, and what the server says about them.

mod callout;
mod events;
mod handshake;
mod limits;
mod manual;
mod modes;
mod secrets;
mod stalls;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::support::{Connection, Server};

const VIOLATION: &str = "Authorization Violation";

/// Only the tests of the timeout want it to pass.
const PATIENT: &str = "timeout: 60";

fn user(name: &str, password: &str) -> Value {
    json!({"user": name, "pass": password})
}

fn bcrypt(secret: &str) -> String {
    bcrypt::hash(secret, 4).unwrap()
}

fn sign_nonce(key: &KeyPair, connection: &Connection) -> String {
    let nonce = connection.info["nonce"].as_str().expect("a nonce");
    URL_SAFE_NO_PAD.encode(key.sign(nonce.as_bytes()).unwrap())
}

/// Sends CONNECT and PING, and waits for nothing.
#[track_caller]
fn offer(mut connection: Connection, mut credentials: Value) -> Connection {
    credentials["verbose"] = false.into();
    connection.send(format!("CONNECT {credentials}\r\nPING\r\n"));
    connection
}

#[track_caller]
fn expect_refusal(server: &Server, credentials: Value) {
    eprintln!("offering {credentials}");
    offer(server.dial(), credentials).expect_error(VIOLATION).expect_close();
}

/// What `$SYS.REQ.USER.INFO` says of a client.
#[track_caller]
fn user_info(client: &mut Connection) -> Value {
    client.send("SUB _INBOX.me 99\r\nUNSUB 99 1\r\nPUB $SYS.REQ.USER.INFO _INBOX.me 0\r\n\r\n");
    next_json(client)["data"].take()
}

#[track_caller]
fn next_json(client: &mut Connection) -> Value {
    serde_json::from_slice(&client.message().payload).expect("a JSON message")
}

#[track_caller]
fn account_of(server: &Server, credentials: Value) -> Value {
    user_info(&mut server.client_with(credentials))["account"].take()
}
