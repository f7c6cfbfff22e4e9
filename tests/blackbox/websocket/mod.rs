//! The WebSocket port, and leaves that dial one.

mod clients;
mod compression;
mod frames;
mod leaves;
mod logins;
mod mqtt;
mod settings;
mod upgrade;

use std::sync::LazyLock;
use std::{fs, io};

use crate::support::pki::Certificate;
use crate::support::tls::{Dialler, socket};
use crate::support::websocket::{BINARY, FINAL, WebSocket, frame, request};
use crate::support::{Kind, Launch, Server, poll};

const BOTH: [Kind; 2] = [Kind::NatsServer, MIDGE];
const MIDGE: Kind = Kind::Midge(3);

static CA: LazyLock<Certificate> = LazyLock::new(|| Certificate::authority("Test CA"));
static SERVER: LazyLock<Certificate> = LazyLock::new(|| CA.server("localhost"));

/// For the files that [`launch`] writes.
const CERTIFICATE: &str = "cert_file: server.pem, key_file: server.key, timeout: 100";

/// A `websocket` block with no TLS. Its timeout suits a loaded machine.
fn plain(settings: &str) -> String {
    let timeout =
        if settings.contains("handshake_timeout") { "" } else { "handshake_timeout: 100" };
    format!("websocket {{\nlisten: '127.0.0.1:-1'\nno_tls: true\n{timeout}\n{settings}\n}}\n")
}

fn secure(tls: &str, settings: &str) -> String {
    let tls = format!("tls {{ {CERTIFICATE}\n{tls}\n}}\n{settings}");
    plain(&tls).replace("no_tls: true\n", "")
}

fn launch(kind: Kind, config: &str) -> Launch {
    eprintln!("=== {kind:?}");
    let launch = Launch::of(kind).file("ca.pem", CA.pem()).file("server.pem", SERVER.pem());
    launch.file("server.key", SERVER.key.serialize_pem()).config(config).monitored()
}

fn on_both(config: &str, test: impl Fn(&mut Server, Kind)) {
    for kind in BOTH {
        let mut server = launch(kind, config).start();
        test(&mut server, kind);
        assert_eq!(server.process.exit_status(), None, "the server has died");
    }
}

fn over_tls(dialler: &Dialler, server: &Server, headers: &str) -> io::Result<WebSocket> {
    WebSocket::ask(dialler.secure(socket(server.websocket_address()))?, &request("/", headers))
}

/// It has read INFO. With no CONNECT it is verbose, and nothing arms the server's first PING.
#[track_caller]
fn greeted(server: &Server, headers: &str) -> WebSocket {
    let mut socket = server.websocket("/", headers);
    socket.info();
    socket
}

#[track_caller]
fn expect_fault(socket: &mut WebSocket, code: u16, kind: Kind) {
    match kind {
        Kind::NatsServer => socket.expect_close_if_any(code),
        Kind::Midge(_) => _ = socket.expect_close(code),
    }
}

fn binary(payload: impl AsRef<[u8]>) -> Vec<u8> {
    frame(FINAL | BINARY, payload)
}

/// Returns what is logged up to the verdict.
#[track_caller]
fn reload(server: &mut Server, config: &str) -> String {
    let before = server.log().len();
    fs::write(server.path("server.conf"), config).unwrap();
    server.process.signal(libc::SIGHUP);
    poll("a verdict on the reload", || {
        let log = server.log().split_off(before);
        (log.ends_with('\n') && log.contains(" server configuration")).then_some(log)
    })
}
