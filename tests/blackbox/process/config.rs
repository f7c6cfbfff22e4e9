//! Config files, and `-t`.

use serde_json::json;

use super::BOTH;
use crate::support::{Finished, Kind, Launch, assert_contains, assert_fields};

fn check(launch: Launch, config: &str) -> Finished {
    launch.file("server.conf", config).args(["-t", "-c", "server.conf"]).run()
}

#[test]
fn the_verdict_on_a_file_is_that_of_nats_server() {
    let valid = [
        "# A comment\nport: 4222 // and another",
        "port = 4222; host 127.0.0.1",
        "PORT: 4222\r\nDebug: yes\r\n",
        r#"{"port": 4222, "debug": true}"#,
        "listen: 127.0.0.1:4222",
        "listen: 4222, http: '127.0.0.1:8222'",
        "port: 1, port: 2",
        "max_payload: 1MB, max_pending: 1GiB, max_control_line: 2k",
        "max_conn: 5, max_subs: 5, max_subscription_tokens: 5",
        "max_connections: -1",
        "ping_interval: '1h2m3.5s', ping_max: 3, write_deadline: '10ms'",
        "write_timeout: retry",
        "lame_duck_duration: '30s'",
        "server_tags: one",
        "server_tags: [edge, 5g]",
        "server_tags: [a, 'b'\n  \"c\",\n]",
        "server_metadata { a: b, 'c d' = \"e\" }",
        "SIZE = 2MB\nmax_payload: $SIZE",
        "logtime: off, logtime_utc: on, trace: false",
        "no_fast_producer_stall: true",
        "OCSP { mode: NEVER }",
        "accounts { A { exports: [{ SERVICE: a, Latency { subject: b, SAMPLING: 5 } }] } }",
    ];
    let invalid = [
        "",
        "# Only a comment",
        "prot: 4222",
        "UNUSED = 1",
        "port: many",
        "port: [4222]",
        "port: $NOT_SET_ANYWHERE",
        "listen: 'no port here'",
        "debug: 3",
        "server_name: 'two words'",
        "server_name: \"unfinished",
        "server_name: \"bad \\q escape\"",
        "server_tags: [a, b",
        "server_tags: [1]",
        "server_tags: [5g, edge]",
        "server_tags { a: b }",
        "server_metadata { a: b",
        "server_metadata: [a]",
        "server_metadata { a: 1 }",
        "max_payload: 3GB",
        "max_control_line: 3GB",
        "max_sub_tokens: 0",
        "max_sub_tokens: 256",
        "ping_interval: soon",
        "write_deadline: '10 s'",
        "write_timeout: never",
        "lame_duck_duration: '29s'",
        "lame_duck_duration: soon",
        "ocsp { MODE: never }",
        "resolver { Type: memory }",
        "resolver { type: full, DIR: jwts }",
        "accounts { A { exports: [{ service: a, latency { SUBJECT: b } }] } }",
        "include 'missing.conf'",
        "port",
        "}",
    ];
    let mut wrong = Vec::new();
    for kind in BOTH {
        for (configs, code) in [(&valid[..], 0), (&invalid[..], 1)] {
            for config in configs {
                let Finished { status, output, .. } = check(Launch::of(kind), config);
                if status.code() != Some(code) {
                    wrong.push(format!("{kind:?} on {config:?}: {status}: {output}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.concat());
}

#[test]
fn a_check_names_the_file_and_starts_nothing() {
    for kind in BOTH {
        let output = check(Launch::of(kind), "port: 4222").expect_success().output;
        assert_contains(&output, "configuration file server.conf is valid");
        assert!(!output.contains("Listening"), "{output}");
    }
}

#[test]
fn a_warning_fails_a_check_but_not_a_start() {
    for kind in BOTH {
        let config = "ping_interval: 30";
        check(Launch::of(kind), config).expect_failure(&["ping_interval", "duration"]);
        let server = Launch::of(kind).config(config).monitored().start();
        assert_eq!(server.varz()["ping_interval"], 30_000_000_000_u64);
    }
}

#[test]
fn what_only_nats_server_cannot_read_draws_a_warning_and_takes_effect() {
    let config = "ocsp { MODE: never }, leafnodes { remotes: [{ url: 'nats://é@127.0.0.1:1' }] }";
    let words = [r#""MODE" should be "mode""#, "credentials for 127.0.0.1:1 percent-encoded"];
    check(Launch::midge(), config).expect_failure(&words);
    let server = Launch::midge().config(config).start();
    words.iter().for_each(|words| assert_contains(&server.expect_log(words), "[WRN]"));
    check(Launch::midge(), "ocsp { MODE: often }").expect_failure(&["mode must be"]);
}

#[test]
fn settings_that_clash_pass_a_check_that_names_them_and_stop_the_start() {
    let cluster = "cluster { name: c, listen: '127.0.0.1:-1', routes: ['nats://127.0.0.1:1'] }";
    for (config, words) in [
        ("max_payload: 2MB, max_pending: 1MB".into(), "max_pending"),
        ("lame_duck_grace_period: '3m'".into(), "strictly lower"),
        ("https: '127.0.0.1:-1'".into(), "required for HTTPS"),
        ("mqtt { listen: '127.0.0.1:-1' }".into(), "requires JetStream"),
        ("websocket { listen: '127.0.0.1:-1' }".into(), "requires TLS"),
        (format!("jetstream {{ store_dir: store }}, {cluster}"), "requires `server_name`"),
    ] {
        for kind in BOTH {
            let checked = check(Launch::of(kind), &config).expect_success();
            if kind != Kind::NatsServer {
                assert_contains(&checked.output, "a server would not start");
                assert_contains(&checked.output, words);
            }
            Launch::of(kind).config(&config).run().expect_failure(&[words]);
        }
        let doctor = Launch::midge().without_address().file("server.conf", &config);
        doctor.args(["doctor", "-c", "server.conf"]).run().expect_failure(&[words]);
        check(Launch::midge(), &format!("{config}\nprot: 1")).expect_failure(&["prot"]);
    }
}

#[test]
fn a_setting_that_only_stops_the_start_hides_no_error_from_the_check() {
    let config = "cluster { listen: '127.0.0.1:-1', compression: zip }
        accounts { A { imports: [{stream: {account: B, subject: secret}}] }, B {} }";
    for kind in BOTH {
        check(Launch::of(kind), config).expect_failure(&["import"]);
    }
}

#[test]
fn includes_and_variables_shape_the_running_server() {
    for kind in BOTH {
        let server = Launch::of(kind)
            .without_address()
            .config("listen: '127.0.0.1:-1'\nhttp: '127.0.0.1:-1'\ninclude parts/outer.conf")
            .file("parts/outer.conf", "SIZE: 2KB\nmax_payload: $SIZE\ninclude ./inner.conf")
            .file("parts/inner.conf", "server_name: $NAME\nmax_connections: $MOST")
            .env("NAME", "from-environment")
            .env("MOST", "1K")
            .start();
        let expected = json!({"server_name": "from-environment", "max_payload": 2048, "max_connections": 1000});
        assert_fields(&server.varz(), expected);
    }
}

#[test]
fn midge_reads_some_files_that_nats_server_does_not() {
    for (config, name) in [
        ("\u{feff}server_name: marked", "marked"),
        (r#"{"server_name": "caf\u00e9\/\ud83e\udd9f"}"#, "café/🦟"),
        ("server_name: 1-east", "1-east"),
    ] {
        assert_eq!(Launch::midge().config(config).start().dial().info["server_name"], name);
    }

    let launch = Launch::midge().file("elsewhere/name.conf", "server_name: absolute");
    let config = format!("include {:?}", launch.path("elsewhere/name.conf"));
    assert_eq!(launch.config(&config).start().dial().info["server_name"], "absolute");
}

#[test]
fn a_cycle_of_includes_is_reported() {
    let launch = Launch::midge().file("other.conf", "\ninclude server.conf");
    check(launch, "include other.conf").expect_failure(&["other.conf:2:", "cycle"]);
}

#[test]
fn every_error_names_file_line_and_column() {
    for (config, line, columns) in [
        ("debug: true\n  prot: 4222", 2, 3..=3),
        ("\n\nport: many", 3, 1..=7),
        ("# é\r\nserver_name: \"unfinished", 2, 14..=25),
        ("port: $NOT_SET_ANYWHERE", 1, 7..=8),
        ("shards {\n    cuont: 2\n}", 2, 5..=5),
        ("\ninclude missing.conf", 2, 1..=9),
        ("\n lame_duck_duration: '1s'", 2, 2..=22),
        ("\nserver_name: 'two words'", 2, 1..=14),
    ] {
        let place = format!("server.conf:{line}:");
        let output = check(Launch::midge(), config).expect_failure(&[&place]).output;
        let column = output.split_once(&place).unwrap().1.split(':').next().unwrap();
        assert!(columns.contains(&column.parse::<u32>().unwrap()), "{config:?}: {output}");
    }

    let launch = Launch::midge().file("part.conf", "\n\n   prot: 1");
    check(launch, "include part.conf").expect_failure(&["part.conf:3:4"]);
}

#[test]
fn an_unknown_key_gets_the_nearest_known_one() {
    for (config, words) in [
        ("max_paylod: 1MB", ["max_paylod", "max_payload"]),
        ("shards { busy_pol: '1us' }", ["busy_pol", "busy_poll"]),
    ] {
        Launch::midge().config(config).run().expect_failure(&words);
    }
}

#[test]
fn an_option_that_is_not_built_is_refused_by_name() {
    let (config, words) = (
        "tls { cert_store: WindowsLocalMachine }",
        ["server.conf:1:", "cert_store", "not supported"],
    );
    check(Launch::midge(), config).expect_failure(&words);
    Launch::midge().config(config).run().expect_failure(&words);
}
