//! Auth callouts. The test plays the service, and the Go libraries read and write its JWTs.

mod config;
mod links;
mod operator;

use std::io::Write;
use std::process::{Command, Stdio};

use nkeys::XKey;

use super::*;
use crate::support::mint::Key;
use crate::support::tool;

const REQUESTS: &str = "$SYS.REQ.USER.AUTH";
const ERRORS: &str = "$SYS.ACCOUNT.CLIENT.AUTH.ERR";

struct Service<'a> {
    connection: Connection,
    signer: &'a Key,
    xkey: Option<&'a XKey>,
}

struct Request {
    claims: Value,
    reply: String,
    server_xkey: Option<String>,
}

impl Request {
    /// A JWT for the user that is asked about.
    fn user(&self, signer: &Key, mut claims: Value) -> String {
        claims["sub"] = self.claims["nats"]["user_nkey"].clone();
        signer.mint("user", claims)
    }

    /// The claims of a response that says `verdict`.
    fn response(&self, verdict: Value) -> Value {
        let about = &self.claims["nats"];
        json!({"sub": about["user_nkey"], "aud": about["server_id"]["id"], "nats": verdict})
    }
}

impl<'a> Service<'a> {
    #[track_caller]
    fn new(mut connection: Connection, signer: &'a Key, xkey: Option<&'a XKey>) -> Self {
        // Built now, and not while a login waits for its answer.
        tool("read-callout");
        connection.send(format!("SUB {REQUESTS} 1\r\n")).sync();
        Self { connection, signer, xkey }
    }

    #[track_caller]
    fn request(&mut self) -> Request {
        let message = self.connection.message();
        let mut headers = message.headers.lines();
        let server_xkey = headers.find_map(|line| line.strip_prefix("Nats-Server-Xkey: "));
        assert_eq!(server_xkey.is_some(), self.xkey.is_some(), "{}", message.headers);
        let mut command = Command::new(tool("read-callout"));
        command.args(self.xkey.map(|key| key.seed().unwrap())).args(server_xkey);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&message.payload).unwrap();
        let claims = serde_json::from_slice(&child.wait_with_output().unwrap().stdout);
        Request {
            claims: claims.expect("the Go library accepts the request"),
            server_xkey: server_xkey.map(String::from),
            reply: message.reply.expect("a reply subject"),
        }
    }

    #[track_caller]
    fn grant(&mut self, request: &Request, user: String) {
        self.respond(request, request.response(json!({"jwt": user})));
    }

    #[track_caller]
    fn respond(&mut self, request: &Request, response: Value) {
        let mut payload = self.signer.mint("authorization_response", response).into_bytes();
        if let Some((key, server)) = self.xkey.zip(request.server_xkey.as_ref()) {
            payload = key.seal(&payload, &XKey::from_public_key(server).unwrap()).unwrap();
        }
        self.connection.publish(&request.reply, payload);
    }
}

/// nats-server says it twice when a callout refuses.
#[track_caller]
fn expect_refused(mut client: Connection) {
    client.expect_error(VIOLATION).expect_close_after_backlog();
}

#[track_caller]
fn expect_no_requests_from(client: &mut Connection) {
    let denial = format!("Permissions Violation for Publish to \"{REQUESTS}\"");
    client.publish(REQUESTS, "").expect_error(&denial);
}
