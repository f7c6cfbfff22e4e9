//! Leaf links, with midge as the hub, the spoke or both.

mod clusters;
mod fences;
mod handshakes;
mod limits;
mod logins;
mod manual;
mod networks;
mod noise;
mod permissions;
mod redialling;
mod reloads;
mod tls;
mod traffic;

use std::fmt::Display;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::links::{Port, arrived, on_every_pair, on_our_pairs, settle, start};
use crate::support::{Connection, Kind, PATIENCE, Relay, Server, Toward, eventually};

const MIDGE: Kind = Kind::Midge(3);
const BOTH: [Kind; 2] = [Kind::NatsServer, MIDGE];

/// A `leafnodes` block that accepts, with a timeout that suits a loaded machine.
fn accepting(port: &Port, settings: &str) -> String {
    let patient =
        if settings.contains("authorization") { "" } else { "authorization {timeout: 60}" };
    format!("leafnodes {{listen: {port}\n{patient}\n{settings}\n}}\n")
}

/// One of `remotes`. `target` may start with a login.
fn remote(target: impl Display, settings: &str) -> String {
    format!("{{url: \"nats://{target}\", first_info_timeout: \"60s\"\n{settings}\n}}")
}

/// For a `leafnodes` block.
fn remotes(remotes: &[String]) -> String {
    format!("reconnect: \"20ms\"\nremotes: [{}]", remotes.join(", "))
}

/// A `leafnodes` block with one remote.
fn dialling(target: impl Display, settings: &str) -> String {
    format!("leafnodes {{\n{}\n}}\n", remotes(&[remote(target, settings)]))
}

#[track_caller]
fn named(kind: Kind, name: &str, config: &str) -> Server {
    start(kind, &format!("server_name: {name}\n{config}"))
}

/// An account `A` with the user `ann`, and the user `leaf` with these permissions.
fn account(permissions: &str) -> String {
    format!(
        "accounts {{A {{users: [
            {{user: ann, password: x}}
            {{user: leaf, password: x, permissions {{{permissions}}}}}
        ]}}}}\n"
    )
}

#[track_caller]
fn user(server: &Server, name: &str) -> Connection {
    server.client_with(json!({"user": name, "pass": "x"}))
}

/// The number by which a server knows its only link.
#[track_caller]
fn link_id(server: &Server) -> u64 {
    server.expect_leaves(1)["leafs"][0]["id"].as_u64().unwrap()
}

/// What a server's leaves have told it of, sorted, but for subjects between servers.
#[track_caller]
fn heard(server: &Server) -> Vec<String> {
    let page = server.monitor("/leafz?subs=1");
    let leaves = page["leafs"].as_array().into_iter().flatten();
    let lists = leaves.filter_map(|leaf| leaf["subscriptions_list"].as_array()).flatten();
    let subjects = lists.map(|subject| subject.as_str().unwrap().to_owned());
    let mut subjects: Vec<_> = subjects.filter(|it| !it.starts_with(['$', '_'])).collect();
    subjects.sort();
    subjects
}

/// Which of `subjects` reach `reader`, who has subscribed already.
#[track_caller]
fn passed(writer: &mut Connection, subjects: &[&str], reader: &mut Connection) -> Vec<String> {
    settle(writer, reader);
    for subject in subjects {
        writer.publish(subject, "x");
    }
    arrived(writer, reader)
}

/// The far end of a link, played by the test without compression.
struct Puppet {
    line: Connection,
    /// The hub's answer to the CONNECT, or the spoke's CONNECT.
    terms: Value,
}

impl Puppet {
    /// Dials as the user `leaf`, but for `fields`.
    #[track_caller]
    fn spoke(port: &Port, fields: Value) -> Self {
        let mut line = Connection::open(port.address);
        line.send(Self::connect(fields));
        let terms = line.expect_info();
        assert_eq!(terms["connect_info"], true, "{terms}");
        Self { line, terms }
    }

    fn connect(fields: Value) -> String {
        let mut all = json!({
            "name": "puppet", "version": "2.14.0", "headers": true, "remote_account": "$G",
            "user": "leaf", "pass": "x",
        });
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        format!("CONNECT {all}\r\n")
    }

    #[track_caller]
    fn answer(listener: &TcpListener) -> Connection {
        socket2::SockRef::from(listener).set_read_timeout(Some(PATIENCE)).unwrap();
        let (stream, _) = listener.accept().expect("the spoke dials");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection::through(Box::new(stream), Value::Null)
    }

    fn greeting(listener: &TcpListener) -> String {
        let info = json!({
            "server_id": "P", "server_name": "puppet", "client_id": 1, "headers": true,
            "leafnode_urls": [listener.local_addr().unwrap()], "info_on_connect": true, "nonce": "abc",
        });
        format!("INFO {info}\r\n")
    }

    /// Takes a spoke's call as far as its CONNECT.
    #[track_caller]
    fn hub(listener: &TcpListener) -> Self {
        let mut line = Self::answer(listener);
        let connect = line.send(Self::greeting(listener)).next();
        let terms = serde_json::from_slice(connect.strip_prefix(b"CONNECT ").unwrap()).unwrap();
        Self { line, terms }
    }

    /// The lines before `last`, without their endings.
    #[track_caller]
    fn until(&mut self, last: &str) -> Vec<String> {
        let next = || Some(String::from_utf8(self.line.next()).unwrap().trim_end().to_owned());
        std::iter::from_fn(next).take_while(|line| line != last).collect()
    }

    /// Waits until the server has handled all that was sent.
    #[track_caller]
    fn sync(&mut self) -> Vec<String> {
        self.line.send("PING\r\n");
        self.until("PONG")
    }

    #[track_caller]
    fn expect_thrown_out(&mut self, error: &str) {
        self.until(&format!("-ERR '{error}'"));
        self.line.expect_close_after_backlog();
    }
}
