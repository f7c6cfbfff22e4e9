//! Rotating a log file, from within and from without.

use std::fs::{self, File};
use std::time::SystemTime;

use super::{BOTH, reload, signal};
use crate::support::{Kind, Launch, Server, assert_contains, eventually};

/// Oldest first.
fn backups(server: &Server) -> Vec<String> {
    let names = fs::read_dir(server.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap());
    let mut backups: Vec<_> = names.filter(|name| name.starts_with("log.2")).collect();
    backups.sort();
    backups
}

/// Traces each message. No line of the start is lost from sight, since the file comes later.
fn tracing_to(kind: Kind, settings: &str, flags: &[&str]) -> Server {
    let mut server = Launch::of(kind).config("debug: false").args(flags.iter().copied()).start();
    reload(&mut server, &format!("log_file: log, trace: true, {settings}"));
    eventually("the trace to start", || {
        server.client().publish("probe", "").sync();
        server.path("log").metadata().is_ok_and(|file| file.len() > 0)
            && !backups(&server).is_empty()
    });
    server
}

fn trace_and_stop(server: &mut Server) {
    let mut client = server.client();
    (0..100).for_each(|number| _ = client.publish(&format!("line.{number}.end"), "").sync());
    server.process.signal(libc::SIGTERM);
    server.process.wait().expect_success();
}

#[test]
fn a_file_that_outgrows_its_limit_is_set_aside_and_no_line_is_lost() {
    let mut server =
        tracing_to(Kind::Midge(2), "log_size_limit: 1GB", &["--log_size_limit", "2000"]);
    trace_and_stop(&mut server);
    let mut whole = String::new();
    for name in backups(&server) {
        let text = fs::read_to_string(server.path(&name)).unwrap();
        let last_line = text.lines().last().unwrap();
        assert!(text.len() > 2000 && text.len() - last_line.len() - 1 <= 2000, "{name}: {text}");
        assert_eq!(name.split('.').map(str::len).collect::<Vec<_>>(), [3, 4, 2, 2, 2, 2, 2, 9]);
        whole += &text;
    }
    whole += &fs::read_to_string(server.path("log")).unwrap();
    let places = (0..100).map(|number| whole.find(&format!("line.{number}.end")).unwrap());
    assert!(places.is_sorted());
    for name in backups(&server) {
        assert_contains(&whole, &format!("[INF] Rotated log, backup saved as {name:?}"));
    }
}

#[test]
fn only_the_newest_files_are_kept_and_no_stranger_is_removed() {
    let mut server = tracing_to(Kind::Midge(1), "log_size_limit: 1000, log_max_num: 3", &[]);
    let strangers =
        ["log.1", "log.1999.01.01.00.00.00.000000000.gz", "other.1999.01.01.00.00.00.000000000"];
    strangers.iter().for_each(|name| fs::write(server.path(name), "").unwrap());
    // Old, though it was named before the clocks went back.
    let misnamed = File::create(server.path("unfinished")).unwrap();
    misnamed.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let name = "log.2999.01.01.00.00.00.000000000";
    fs::rename(server.path("unfinished"), server.path(name)).unwrap();
    trace_and_stop(&mut server);
    assert!(!server.path(name).exists());
    let kept = backups(&server);
    assert_eq!(kept.len(), 2);
    let log = fs::read_to_string(server.path("log")).unwrap();
    assert_contains(&log, &format!("backup saved as {:?}", kept[1]));
    assert_contains(&log, "Purged log file");
    assert!(strangers.iter().all(|name| server.path(name).exists()));
}

#[test]
fn a_file_that_was_moved_is_made_anew_on_request() {
    for kind in BOTH {
        let server = Launch::of(kind).args(["-l", "log"]).logging_to("log").start();
        fs::rename(server.path("log"), server.path("moved")).unwrap();
        signal(kind, "reopen", &server);
        server.expect_log("File log re-opened");
        assert_contains(&fs::read_to_string(server.path("moved")).unwrap(), "Server is ready");
        assert!(!server.log().contains("Server is ready"));
    }
}

#[test]
fn the_log_stays_where_it_is_if_its_file_cannot_be_made() {
    let mut server = Launch::of(Kind::Midge(1)).args(["-l", "log"]).logging_to("log").start();
    fs::rename(server.path("log"), server.path("moved")).unwrap();
    fs::create_dir(server.path("log")).unwrap();
    server.process.signal(libc::SIGUSR1);
    eventually("the complaint", || {
        fs::read_to_string(server.path("moved")).unwrap().contains("[ERR] File log re-open failed")
    });
    server.expect_serving();
}
