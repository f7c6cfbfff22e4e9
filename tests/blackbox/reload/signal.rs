//! `--signal`. Each test names a server of its own, since a look-up could find another's.

use std::os::unix::process::ExitStatusExt;

use super::{BOTH, RELOADED, rewrite};
use crate::support::{Finished, Kind, Launch, Server};

fn signal(kind: Kind, command: &str, server: &Server) -> Finished {
    Launch::of(kind).args(["--signal", &format!("{command}={}", server.process.pid())]).run()
}

#[test]
fn a_reload_is_asked_for_by_pid_or_pid_file() {
    for kind in BOTH {
        let server = Launch::of(kind).config("debug: false").args(["-P", "pid"]).start();
        rewrite(&server, "ping_max: 3");
        signal(kind, "reload", &server).expect_success();
        server.expect_log(RELOADED);

        rewrite(&server, "ping_max: 4");
        let order = format!("-sl=reload={}", server.path("pid").display());
        Launch::of(kind).args([&*order]).run().expect_success();
        server.expect_log("Reloaded: ping_max = 4");
    }
}

#[test]
fn quit_and_term_shut_down_and_stop_kills() {
    for kind in BOTH {
        for (command, trapped) in [("quit", "interrupt"), ("term", "terminated")] {
            let mut server = Launch::of(kind).start();
            signal(kind, command, &server).expect_success();
            server.process.wait().expect_success();
            server.expect_log(&format!("Trapped {trapped:?} signal"));
        }
        let mut server = Launch::of(kind).start();
        signal(kind, "stop", &server).expect_success();
        assert_eq!(server.process.wait().status.signal(), Some(libc::SIGKILL));
    }
}

#[test]
fn other_commands_are_refused_by_name() {
    let kind = Kind::Midge(1);
    let server = Launch::of(kind).start();
    signal(kind, "nap", &server).expect_failure(&["unknown signal \"nap\""]);
    server.expect_serving();
    assert!(!server.log().contains("Trapped"));
}
