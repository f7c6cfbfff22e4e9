//! The log, which launchers and log shippers parse.

use std::fs;

use serde_json::json;

use super::BOTH;
use crate::support::{Kind, Launch, Server, assert_contains};

/// Stops the server, so that its log is complete.
fn whole_log(mut server: Server) -> String {
    server.process.signal(libc::SIGINT);
    server.process.wait().expect_success();
    server.log()
}

fn talk(server: &Server) {
    server.client().send("SUB a 1\r\n").publish("a", "hello").expect("MSG a 1 5\r\nhello\r\n");
}

#[test]
fn every_line_has_the_pid_the_time_and_a_level() {
    for kind in BOTH {
        for (flag, time) in [("-T", "0000/00/00 00:00:00.000000 "), ("-T=false", "")] {
            let server = Launch::of(kind).args(["-DV", flag]).monitored().start();
            talk(&server);
            let pid = format!("[{}] ", server.process.pid());
            for line in whole_log(server).lines() {
                let rest = line.strip_prefix(&pid).unwrap_or_else(|| panic!("no pid: {line}"));
                let shape = rest.replace(|c: char| c.is_ascii_digit(), "0");
                let levels = ["INF", "WRN", "DBG", "TRC"];
                let fits = |level| shape.starts_with(&format!("{time}[{level}] "));
                assert!(levels.into_iter().any(fits), "{kind:?}: {line}");
            }
        }
    }
}

#[test]
fn the_lines_that_launchers_wait_for_come_in_order() {
    for kind in BOTH {
        let server = Launch::of(kind).monitored().start();
        let lines = [
            format!("[INF] Starting http monitor on {}\n", server.monitor_address()),
            format!("[INF] Listening for client connections on {}\n", server.address),
            "[INF] Server is ready\n".into(),
            "[INF] Initiating Shutdown...\n".into(),
            "[INF] Server Exiting..\n".into(),
        ];
        let log = whole_log(server);
        let places = lines.map(|line| log.find(&line));
        assert!(places[0].is_some() && places.is_sorted(), "{places:?} in:\n{log}");
    }
}

#[test]
fn debug_and_trace_are_each_off_until_asked_for() {
    for kind in BOTH {
        for (flags, config, expected) in [
            (&[][..], "", [false, false]),
            (&["-D"], "", [true, false]),
            (&["-V"], "", [false, true]),
            (&["-DV"], "", [true, true]),
            (&[], "debug: true, trace: true", [true, true]),
        ] {
            let server = Launch::of(kind).args(flags.iter().copied()).config(config).start();
            talk(&server);
            let log = whole_log(server);
            assert_eq!(["[DBG]", "[TRC]"].map(|level| log.contains(level)), expected, "{log}");
        }
    }
}

#[test]
fn a_trace_shows_operations_in_both_directions() {
    for kind in BOTH {
        let server = Launch::of(kind).args(["-DV"]).start();
        let [mut reader, mut writer] = server.clients();
        reader.send("SUB a 1\r\n").sync();
        writer.publish("a", "hello");
        reader.message();
        let log = whole_log(server);
        for (client, event) in [
            (&reader, "Client connection created"),
            (&reader, "<<- [SUB a 1]"),
            (&reader, "<<- [PING]"),
            (&reader, "->> [PONG]"),
            (&writer, "<<- [PUB a 5]"),
            (&writer, "<<- MSG_PAYLOAD: [\"hello\"]"),
            (&reader, "->> [MSG a 1 5]"),
        ] {
            assert_contains(&log, &format!(" - cid:{} - {event}\n", client.info["client_id"]));
        }
    }
}

#[test]
fn a_log_file_is_appended_to_and_takes_the_place_of_stderr() {
    for kind in BOTH {
        for (flags, config) in [(&["-l", "server.log"][..], ""), (&[], "log_file: server.log")] {
            let launch = Launch::of(kind).args(flags.iter().copied()).config(config);
            let mut server =
                launch.file("server.log", "earlier\n").logging_to("server.log").start();
            server.process.signal(libc::SIGINT);
            assert_eq!(server.process.wait().output, "");
            let log = fs::read_to_string(server.path("server.log")).unwrap();
            assert!(log.starts_with("earlier\n[") && log.contains("Server Exiting"), "{log}");
        }
    }
}

#[test]
fn a_log_file_that_cannot_be_opened_stops_the_start() {
    Launch::midge().args(["-l", "no/folder.log"]).run().expect_failure(&["no/folder.log"]);
}

#[test]
fn no_part_of_a_secret_reaches_the_log() {
    let server = Launch::of(Kind::Midge(2)).args(["-DV"]).start();
    for input in [
        r#"CONNECT {"user":"me","pass":"SECRET"}"#,
        r#"CONNECT {"auth_token":"SECRET"}"#,
        r#"CONNECT {"pass":"SECRET,SECRET\"SECRET}SECRET SECRET\\"}"#,
        r#"CONNECT {"PASS" : "SECRET", "Auth_Token":"SECRET"}"#,
        r#"CONNECT {"p\u0061ss":"SECRET"}"#,
        r#"CONNECT {"pass":"SECRET","pass":"SECRET"}"#,
        r#"CONNECT {"jwt":"SECRET","sig":"SECRET"}"#,
        // Those that are refused are logged as errors too.
        r#"CONNECT {"pass":["SECRET"]}"#,
        r#"CONNECT {"pass":"SECRET"#,
        r#"CONNECT {"pass":SECRET}"#,
        r#"CONNECT {"protocol":9,"pass":"SECRET"}"#,
        r#"CONNECT "SECRET""#,
        r#"CONECT {"pass":"SECRET"}"#,
        "CONNECT {\"pass\":\"SECRET\nSECRET\"}",
        &format!(r#"CONNECT {{"pass":"{}"}}"#, "SECRET".repeat(1000)),
    ] {
        server.dial().send(format!("{input}\r\n")).finish_sending().expect_close_after_backlog();
    }
    let log = whole_log(server);
    assert_contains(&log, "<<- [CONNECT");
    let leaks: Vec<&str> = log.lines().filter(|line| line.contains("SECR")).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn a_client_cannot_forge_a_log_line() {
    let server = Launch::of(Kind::Midge(2)).args(["-DV"]).start();
    let mut client = server.client_with(json!({"name": "x\nforged", "lang": "\u{1b}[2J\rforged"}));
    client.publish("a\u{1b}[2J", "x\nforged").send("-ERR 'x\u{1b}[2J'\r\n").expect_close();
    let log = whole_log(server);
    assert_contains(&log, "forged");
    for line in log.split_terminator('\n') {
        assert!(line.starts_with('[') && !line.contains(char::is_control), "{line:?}");
    }
}
