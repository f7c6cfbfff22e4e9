//! Syslog. Each daemon here is a socket of the test's own.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::{fs, iter};

use super::{BOTH, reload};
use crate::support::links::Port;
use crate::support::{
    Confinement, Kind, Launch, PATIENCE, Server, assert_contains, eventually, poll,
};

/// With each digit as 0, but for those of the priority, and with the program as `NAME`.
fn shape(message: &str) -> String {
    let (priority, rest) = message.split_once('>').unwrap();
    let (head, text) = rest.split_once("]: ").unwrap();
    let head = head.rsplit_once(' ').unwrap().0;
    let head = head.replace(|it: char| it.is_ascii_digit(), "0").replace("Z ", "+00:00 ");
    format!("{priority}>{head} NAME: {text}")
}

/// Its start is logged to standard error, where the test looks for it.
fn start_and_redirect(setting: &str) -> Server {
    let mut server = Launch::of(Kind::Midge(1)).config("debug: false").start();
    reload(&mut server, setting);
    server
}

fn datagrams(mut receive: impl FnMut(&mut [u8]) -> usize) -> impl Iterator<Item = String> {
    iter::repeat_with(move || {
        let mut buffer = [0; 4096];
        let length = receive(&mut buffer);
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    })
}

#[track_caller]
fn first_with(words: &str, mut messages: impl Iterator<Item = String>) -> String {
    messages.find(|message| message.contains(words)).unwrap()
}

#[test]
fn datagrams_have_nats_servers_form_and_priorities() {
    let shapes = BOTH.map(|kind| {
        let daemon = UdpSocket::bind("127.0.0.1:0").unwrap();
        daemon.set_read_timeout(Some(PATIENCE)).unwrap();
        let url = format!("udp://{}", daemon.local_addr().unwrap());
        let launch = Launch::of(kind).env("TZ", "UTC").args(["-r", &url]);
        let mut process = launch.spawn();
        let mut messages = datagrams(|buffer| daemon.recv(buffer).unwrap());
        let ready = first_with("Server is ready", &mut messages);
        let name = if kind == Kind::NatsServer { "nats-server" } else { "midge" };
        assert_contains(&ready, &format!(" {name}[{}]: ", process.pid()));

        // It has no file to read again.
        process.signal(libc::SIGHUP);
        let trapped = first_with("Trapped", &mut messages);
        assert!(first_with("Failed to reload", &mut messages).starts_with("<3>"));
        assert_eq!(process.stderr(), "");
        shape(&trapped)
    });
    assert_eq!(shapes[0], shapes[1]);
    assert!(shapes[1].starts_with("<5>0000-00-00T00:00:00+00:00 "), "{shapes:?}");
}

#[test]
fn a_daemon_that_hangs_up_is_dialled_again() {
    let daemon = TcpListener::bind("127.0.0.1:0").unwrap();
    daemon.set_nonblocking(true).unwrap();
    let setting = format!("remote_syslog: 'tcp://{}'", daemon.local_addr().unwrap());
    let mut server = start_and_redirect(&setting);
    for _ in 0..2 {
        let (stream, _) = poll("a connection", || {
            server.process.signal(libc::SIGUSR1);
            daemon.accept().ok()
        });
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        server.process.signal(libc::SIGUSR1);
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        assert!(first_with("File log re-open ignored", lines).starts_with("<5>"));
    }
}

#[test]
fn a_path_may_name_a_stream_socket() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("daemon");
    let daemon = UnixListener::bind(&path).unwrap();
    daemon.set_nonblocking(true).unwrap();
    let setting = format!("remote_syslog: 'unix://{}'", path.display());
    let _server = start_and_redirect(&setting);
    let (stream, _) = poll("a connection", || daemon.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    first_with("Reloaded: remote_syslog", BufReader::new(stream).lines().map(Result::unwrap));
}

#[test]
fn the_local_daemon_is_at_dev_log() {
    // The server has a `/dev` of its own, so the machine's daemon is out of its reach.
    let own_dev = || Confinement::Mount { kind: c"tmpfs", folder: c"/dev", options: c"" };
    let missing = Launch::of(Kind::Midge(1)).confined(own_dev()).args(["-s"]).run();
    missing.expect_failure(&["error connecting to syslog at /dev/log"]);

    let mut server = Launch::of(Kind::Midge(1)).confined(own_dev()).config("debug: false").start();
    let daemon =
        UnixDatagram::bind(format!("/proc/{}/root/dev/log", server.process.pid())).unwrap();
    daemon.set_read_timeout(Some(PATIENCE)).unwrap();
    reload(&mut server, "syslog: true");
    let message = first_with("syslog = true", datagrams(|buffer| daemon.recv(buffer).unwrap()));
    let (head, text) = message.split_at("<29>Jan  2 15:04:05".len());
    assert!(head.starts_with("<29>"), "{message}");
    assert_eq!(text, format!(" midge[{}]: Reloaded: syslog = true\n", server.process.pid()));
}

#[test]
fn a_daemon_that_cannot_be_reached_fails_a_start_or_a_reload_unless_there_is_a_file() {
    let closed = Port::reserve();
    let url = format!("tcp://{closed}");
    Launch::midge().args(["-r", &url]).run().expect_failure(&["error connecting to syslog", &url]);
    Launch::midge()
        .args(["-r", "http://a:1"])
        .run()
        .expect_failure(&["-r must be udp://host:port"]);

    let mut server = start_and_redirect(&format!("remote_syslog: '{url}'"));
    server.expect_log("Failed to reload server configuration: error connecting to syslog");
    reload(&mut server, &format!("remote_syslog: '{url}', log_file: log"));
    eventually("the file to win", || {
        fs::read_to_string(server.path("log")).is_ok_and(|log| log.contains("Reloaded server"))
    });
}
