//! The command line.

use serde_json::json;

use super::BOTH;
use crate::support::{Launch, assert_contains, assert_fields};

#[test]
fn flags_are_spelled_as_go_allows() {
    for kind in BOTH {
        for args in [
            "-a 127.0.0.1 -p -1 -n edge -m -1",
            "--a 127.0.0.1 --p=-1 --n=edge --m -1",
            "--addr=127.0.0.1 --port -1 --name edge --http_port=-1",
            "-net 127.0.0.1 -port=-1 -server_name edge -http_port -1",
            "-a 127.0.0.1 -p -1 -n first -n edge -m -1 -D=false --",
        ] {
            let server = Launch::of(kind).without_address().args(args.split(' ')).start();
            assert_fields(&server.varz(), json!({"server_name": "edge", "host": "127.0.0.1"}));
            assert_ne!(server.address.port(), 4222, "{kind:?} {args}");
            assert!(!server.log().contains("[DBG]"), "{kind:?} {args}");
        }
    }
}

#[test]
fn flags_override_the_file_wherever_they_stand() {
    for kind in BOTH {
        let config = "server_name: file, listen: '127.0.0.2:4222', debug: true, max_payload: 99";
        let server =
            Launch::of(kind).args(["-n", "flag"]).config(config).args(["-D=false"]).start();
        let expected = json!({"server_name": "flag", "host": "127.0.0.1", "max_payload": 99});
        assert_fields(&server.dial().info, expected);
        assert_ne!(server.address.port(), 4222);
        assert!(!server.log().contains("[DBG]"), "{kind:?}");
    }
}

#[test]
fn version_and_help_are_printed_without_starting() {
    for flag in ["-v", "--version"] {
        let version = Launch::midge().args([flag]).run().expect_success().stdout;
        assert_contains(&version, env!("CARGO_PKG_VERSION"));
    }
    for flag in ["-h", "--help"] {
        let help = Launch::midge().args([flag]).run().expect_success().stdout;
        for option in ["--port", "--config", "--shards", "--cpus"] {
            assert_contains(&help, option);
        }
    }
}

#[test]
fn a_symlink_named_nats_server_gives_the_version_that_launchers_parse() {
    for kind in BOTH {
        let run = Launch::of(kind).through_symlink("nats-server").args(["--version"]).run();
        assert_eq!(run.expect_success().stdout.lines().next(), Some("nats-server: v2.14.10"));
    }
}

#[test]
fn a_bad_command_line_exits_non_zero_and_names_the_fault() {
    for (args, named) in [
        ("--no_such_flag", "no_such_flag"),
        ("-p", "-p"),
        ("-p many", "-p"),
        ("-p 65536", "65535"),
        ("-D=maybe", "-D"),
        ("stray", "stray"),
        ("-c missing.conf", "missing.conf"),
        ("-t", "-c"),
    ] {
        Launch::midge().args(args.split(' ')).run().expect_failure(&[named]);
    }
}

#[test]
fn a_server_name_with_a_space_is_refused() {
    for kind in BOTH {
        Launch::of(kind).args(["-n", "two words"]).run().expect_failure(&["cannot contain spaces"]);
    }
}

#[test]
fn gos_profiler_is_refused_by_name() {
    let refused = Launch::midge().args(["--profile", "6060"]).run();
    refused.expect_failure(&["--profile is not supported", "Go's profiler"]);
}
