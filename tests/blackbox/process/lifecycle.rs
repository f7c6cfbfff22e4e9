//! Starting and stopping, and the files that tell launchers about it.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::BOTH;
use crate::support::{KIB, Kind, Launch, assert_fields, number_in, numbered, poll};

#[test]
fn the_pid_file_has_no_newline() {
    for kind in BOTH {
        for (flags, config) in [(&["-P", "server.pid"][..], ""), (&[], "pid_file: server.pid")] {
            let server = Launch::of(kind).args(flags.iter().copied()).config(config).start();
            let pid = fs::read_to_string(server.path("server.pid")).unwrap();
            assert_eq!(pid, server.process.pid().to_string());
        }
    }
}

#[test]
fn the_ports_file_is_named_as_the_server_was_run_and_goes_with_it() {
    for kind in BOTH {
        let launch = Launch::of(kind).through_symlink("nats-server").monitored();
        let mut server = launch.args(["--ports_file_dir", "."]).start();
        let path = server.path(&format!("nats-server_{}.ports", server.process.pid()));
        let ports: Value =
            poll("the ports file", || serde_json::from_slice(&fs::read(&path).ok()?).ok());
        let monitor = format!("http://{}", server.monitor_address());
        assert_fields(&ports, json!({"nats": [server.url()], "monitoring": [monitor]}));
        server.expect_serving();

        server.process.signal(libc::SIGINT);
        server.process.wait().expect_success();
        assert!(!path.exists());
    }
}

#[test]
fn a_pid_file_that_cannot_be_written_stops_the_start() {
    Launch::midge().args(["-P", "no/folder.pid"]).run().expect_failure(&["no/folder.pid"]);
}

#[test]
fn a_port_in_use_is_fatal() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for kind in BOTH {
        for flag in ["-p", "-m"] {
            let run = Launch::of(kind).args([flag, &port]).run();
            run.expect_failure(&["[FTL]", &port, "ddress already in use"]);
        }
    }
}

#[test]
fn a_second_midge_cannot_share_the_port_of_the_first() {
    let first = Launch::midge().start();
    let port = first.address.port().to_string();
    Launch::midge().args(["-p", &port]).run().expect_failure(&["[FTL]", &port]);
    first.expect_serving();
}

#[test]
fn a_restart_gets_its_port_back_at_once() {
    // An address that no other test binds, so that none can take the port in between.
    let launch = || Launch::midge().args(["-a", "127.0.0.3"]);
    let mut first = launch().start();
    let mut client = first.client();
    first.process.signal(libc::SIGTERM);
    client.expect_close();
    first.process.wait().expect_success();
    launch().args(["-p", &first.address.port().to_string()]).start().expect_serving();
}

#[test]
fn a_stop_signal_flushes_pending_output_and_exits_zero() {
    const COUNT: usize = 256;
    for signal in [libc::SIGINT, libc::SIGTERM] {
        for shards in [1, 3] {
            let mut server = Launch::of(Kind::Midge(shards)).start();
            let (mut writer, mut reader) = (server.client(), server.narrow_client());
            reader.send("SUB a 1\r\n").sync();
            for number in 0..COUNT {
                writer.publish("a", numbered(number, 64 * KIB));
            }
            writer.sync();

            server.process.signal(signal);
            writer.expect_close();
            for number in 0..COUNT {
                assert_eq!(number_in(&reader.message()), number);
            }
            reader.expect_close();
            server.process.wait().expect_success();
        }
    }
}

#[test]
fn a_stop_loses_nothing_for_a_subscriber_that_goes_on_talking() {
    let mut server = Launch::of(Kind::Midge(2)).start();
    let (mut writer, mut reader) = (server.client(), server.narrow_client());
    reader.send("SUB a 1\r\n").sync();
    (0..1000).for_each(|number| _ = writer.publish("a", numbered(number, KIB)));
    writer.sync();

    server.process.signal(libc::SIGTERM);
    writer.expect_close();
    for number in 0..1000 {
        // Once everything has reached us, the server may have gone.
        let _ = reader.try_send("PUB b 0\r\n\r\n");
        assert_eq!(number_in(&reader.message()), number);
    }
    server.process.wait().expect_success();
}

#[test]
fn clients_that_never_read_or_never_stop_do_not_prevent_a_stop() {
    let mut server = Launch::of(Kind::Midge(3)).config("write_deadline: '2s'").start();
    let (mut writer, mut stuck) = (server.client(), server.narrow_client());
    stuck.send("SUB a 1\r\n").sync();
    for _ in 0..256 {
        writer.publish("a", [0; 64 * KIB]);
    }
    writer.sync();

    server.process.signal(libc::SIGTERM);
    poll("the server to exit", || {
        let _ = writer.try_send("PUB b 0\r\n\r\n".repeat(100));
        server.process.exit_status()
    });
    server.process.wait().expect_success();
}
