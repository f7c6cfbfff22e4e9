//! What a leaf, a route or a gateway sends, whichever end has dialled.
//!
//! Steps: `l`, `r` and `g` bring a link of that kind, and `L`, `R` and `G` put our dial through,
//! with credentials if there are any. `n` and a digit goes back to an earlier link. It gets `b`
//! bytes, `m` a message that lacks its sizes, or `x` its end. After `z` all that is packed with S2.
//! `c` and `p` are bytes and a message from a client, `h` asks the monitor, and `w` waits.

use super::caller::{Caller, sized};
use super::script::{Script, digit, line, period};
use super::server::Server;
use super::wire::Wire;
use super::{api, jwt};
use crate::links::exchange::{Opening, Purpose};
use crate::options::links::spec::Kind;
use crate::transport::s2::{self, Packer};

const PLAIN: &str = r#"
    cluster {name: C, port: 6222, routes: ["nats://r:6222"], pool_size: -1, compression: off, lanes: 1}
    gateway {name: C, port: 7222, gateways: [{name: D, url: "nats://g:7222"}]}
    leafnodes {
        port: 7422, compression: off
        remotes: [{url: "nats://l", account: A, compression: off}]
    }
"#;
const RICH: &str = r#"
    cluster {
        port: 6222, routes: ["nats://r:6222"], pool_size: 2, accounts: [B], compression: s2_auto
        permissions {import {deny: "no.>"}, export {deny: "mine.>"}}
    }
    leafnodes {
        port: 7422, compression: s2_auto, min_version: "2.8.0"
        remotes: [{url: "nats://l", account: A, credentials: creds, deny_imports: "no.>"}]
    }
"#;

struct Link {
    wire: Wire,
    packer: Option<Packer>,
}

pub fn run(script: Script) {
    let config = [super::client::ACCOUNTS, script.pick(&[PLAIN, RICH])].concat();
    let server = &mut Server::new(&config, script.shape);
    let (mut client, mut links, mut current) = (Caller::new(server, "a"), Vec::new(), 0);
    for (letter, mut bytes) in script.steps() {
        let (head, body) = line(bytes);
        if let Some(opening) = opening(server, letter, bytes) {
            current = links.len();
            links.push(Link { wire: server.link(opening), packer: None });
        }
        match (letter, links.get_mut(current)) {
            (b'n', _) => current = digit(&mut bytes),
            (b'b', Some(link)) => link.write(&jwt::with_keys(bytes)),
            (b'm', Some(link)) => link.write(&sized(&jwt::with_keys(head), body)),
            (b'x', Some(link)) => link.wire.finish(),
            (b'z', Some(link)) => {
                link.wire.write(s2::STREAM_MARK);
                link.packer = link.packer.is_none().then(Packer::default);
            }
            (b'c', _) => _ = client.send(server, bytes),
            (b'p', _) => _ = client.publish(server, bytes),
            (b'h', _) => api::ask_monitor(server, bytes),
            (b'w', _) => server.wait(period(bytes)),
            _ => {}
        }
        client.read(server);
    }
    links.iter().map(|link| &link.wire).chain([&client.wire]).for_each(Wire::finish);
    server.expect_empty();
}

pub fn opening(server: &mut Server, letter: u8, credentials: &[u8]) -> Option<Opening> {
    let links = &server.policy.options.links;
    let kind = match letter.to_ascii_lowercase() {
        b'l' => Kind::Leaf,
        b'r' => Kind::Route,
        b'g' => Kind::Gateway,
        _ => return None,
    };
    if letter.is_ascii_lowercase() {
        return links.port(kind).map(|_| Opening::Accepted(kind));
    }
    let at = server.dials.iter().position(|dial| match dial.purpose {
        Purpose::Leaf(_) => kind == Kind::Leaf,
        Purpose::Route(_) => kind == Kind::Route,
        Purpose::Gateway(_) => kind == Kind::Gateway,
    })?;
    let dial = server.dials.remove(at);
    let file = || String::from_utf8_lossy(&jwt::with_keys(credentials)).into_owned().into();
    Some(Opening::Dialled(dial.purpose, dial.credentials.map(|_| file())))
}

impl Link {
    fn write(&mut self, bytes: &[u8]) {
        let Some(packer) = &mut self.packer else { return self.wire.write(bytes) };
        let mut chunk = Vec::new();
        packer.pack_plain(bytes, &mut chunk);
        self.wire.write(&chunk);
    }
}
