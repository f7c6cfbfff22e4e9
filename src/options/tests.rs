//! Command lines and files in; options or messages out.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::*;

/// A world with one file, whatever its name, and no environment.
pub(super) struct OneFile<'a>(pub &'a str);

impl Sources for OneFile<'_> {
    fn file(&self, _: &Path, _: usize) -> io::Result<Vec<u8>> {
        Ok(self.0.into())
    }

    fn environment(&self, _: &str) -> Option<Vec<u8>> {
        None
    }
}

fn words(args: &str) -> impl Iterator<Item = OsString> {
    args.split_whitespace().map(OsString::from)
}

pub(super) fn invoke(args: &str, file: &str) -> Result<Invocation, String> {
    invocation_with(words(args), &OneFile(file)).map_err(|error| error.to_string())
}

pub(super) fn serve(args: &str, file: &str) -> Options {
    match invoke(&format!("-c f {args}"), file) {
        Ok(Invocation::Serve(options)) => *options,
        other => panic!("{args:?} with {file:?}: {other:?}"),
    }
}

impl Options {
    pub(crate) fn from_config(file: &str) -> Self {
        serve("", file)
    }
}

pub(super) fn refusal(args: &str, file: &str) -> String {
    invoke(&format!("-c f {args}"), file).expect_err(file)
}

fn at(host: &str, port: u16) -> Listen {
    Listen { host: host.into(), port }
}

#[test]
fn no_arguments_give_the_defaults() {
    let options = Options::from_args([""; 0]).unwrap();
    assert_eq!(format!("{options:?}"), format!("{:?}", Options::default()));
}

#[test]
fn every_key_reaches_its_setting() {
    let options = serve(
        "",
        r#"
        Server_Name: 1-east, client_advertise: "[::1]:9", http_base_path: "a//b/../c/"
        pidfile: /run/pid, ports_file_dir: /run, no_header_support: true, no_sublist_cache: on
        server_tags: [" AZ:1 ", "az:1", "", ssd], server_metadata { Rack: "7" }
        log_size_limit: 1k, log_max_num: 3, syslog: true, remote_syslog: "udp://[::1]:514"
        logfile: log, logtime: false, logtime_utc: true, debug: true
        trace_headers: true, trace: false, max_traced_msg_len: 80
        max_payload: 2MB, max_control_line: 1k, max_conn: 3, max_subs: 4, max_sub_tokens: 5
        max_closed_clients: 7
        max_pending: 3MB, write_deadline: "1.5s", write_timeout: retry, ping_interval: 1m30s
        ping_max: 6, no_fast_producer_stall: true
        lame_duck_duration: "30s", lame_duck_grace_period: "29s"
        SHARDS { Count: 4, cpus: "0-3,8", pin: false, busy_poll: "50us" }
        "#,
    );
    assert_eq!(options.server_name.as_deref(), Some("1-east"));
    assert_eq!(options.client_advertise, Some(at("::1", 9)));
    assert_eq!(options.http_base_path, "/a/c");
    assert_eq!(options.pid_file, Some("/run/pid".into()));
    assert_eq!(options.ports_file_dir, Some("/run".into()));
    assert!(!options.headers && !options.match_cache);
    assert_eq!(options.tags, ["az:1", "ssd"]);
    assert_eq!(options.metadata, [("Rack".into(), "7".into())].into());
    assert_eq!(options.config_file, Some("f".into()));
    assert_eq!(options.warnings, [""; 0]);
    let log = LogOptions {
        file: Some("log".into()),
        remote_syslog: Some(SyslogAddress::Udp("[::1]:514".into())),
        syslog: true,
        rotation: Rotation { size_limit: Some(1000), files_max: Some(3) },
        time: false,
        time_utc: true,
        debug: true,
        trace: true,
        trace_headers_only: true,
        max_traced_msg_len: Some(80),
    };
    assert_eq!(options.log, log);
    let limits = Limits {
        max_payload: 2 << 20,
        max_control_line: 1000,
        max_connections: 3,
        max_subscriptions: Some(4),
        max_sub_tokens: Some(5),
        max_closed_clients: 7,
        max_pending: 3 << 20,
        write_deadline: Duration::from_millis(1500),
        write_timeout: WriteTimeout::Retry,
        ping_interval: Duration::from_secs(90),
        ping_max: 6,
        stall_fast_producers: false,
    };
    assert_eq!(options.limits, limits);
    let cpus = Some(vec![0, 1, 2, 3, 8]);
    let busy_poll = Duration::from_micros(50);
    assert_eq!(options.shards, ShardOptions { count: Some(4), cpus, pin: false, busy_poll });
}

#[test]
fn every_flag_overrides_its_key() {
    let file = "server_name: a, client_advertise: a, pid_file: a, ports_file_dir: a, log_file: a
                max_traced_msg_len: 1, shards { count: 1, cpus: 1 }";
    let options = serve(
        "-n b --client_advertise=c -P d --ports_file_dir e -l= -T=0 -logtime_utc
         --max_traced_msg_len 0x10 --shards 3 --cpus 2,0",
        file,
    );
    assert_eq!(options.server_name.as_deref(), Some("b"));
    assert_eq!(options.client_advertise, Some(at("c", 0)));
    assert_eq!((options.pid_file, options.ports_file_dir), (Some("d".into()), Some("e".into())));
    let log = options.log;
    assert_eq!((log.file, log.time, log.time_utc), (None, false, true));
    assert_eq!(log.max_traced_msg_len, Some(16));
    assert_eq!((options.shards.count, options.shards.cpus), (Some(3), Some(vec![2, 0])));
}

#[test]
fn addresses_combine_from_keys_and_flags() {
    let any = "0.0.0.0";
    for (args, file, listen, monitor) in [
        ("", "listen: 1", at(any, 1), None),
        ("", "listen: ':1', http: 2", at(any, 1), Some(at(any, 2))),
        ("", "listen: '[::]:-1', monitor_port: -1", at("::", 0), Some(at("::", 0))),
        ("", "net: h, listen: 1, http: 'm:2'", at("h", 1), Some(at("m", 2))),
        ("", "host: '', port: 0, http_port: 0", at(any, 4222), None),
        ("-p -1", "listen: h:1", at("h", 0), None),
        ("--addr=a -m 3", "listen: h:1", at("a", 1), Some(at("a", 3))),
        ("-m=3 -p 5 --p 6", "http: m:2", at(any, 6), Some(at("m", 3))),
        ("-p 0 -m 0 --", "port: 1, http: 2", at(any, 4222), None),
    ] {
        let options = serve(args, file);
        assert_eq!((options.listen, options.monitor), (listen, monitor), "{args} {file}");
    }
}

#[test]
fn log_levels_combine_from_keys_and_flags() {
    for (args, file, debug_and_trace) in [
        ("-D", "", (true, false)),
        ("-V", "", (false, true)),
        ("-VV", "", (false, true)),
        ("-DV", "debug: false", (true, true)),
        ("--DVV", "", (true, true)),
        ("-D=false", "debug: true, trace_verbose: true", (false, true)),
        ("-DV=F", "debug: true, trace: true", (false, false)),
    ] {
        let log = serve(args, file).log;
        assert_eq!((log.debug, log.trace), debug_and_trace, "{args} {file}");
    }
}

#[test]
fn zero_means_the_default_except_for_connections() {
    let file = "max_payload: 0, max_pending: 0, max_control_line: 0, max_subs: 0, ping_max: 0
                ping_interval: '0', write_deadline: '0s', max_connections: 0";
    assert_eq!(serve("", file).limits, Limits { max_connections: 0, ..Limits::default() });
}

#[test]
fn cpus_take_several_forms() {
    for (value, cpus) in
        [("3", &[3][..]), ("1-2", &[1, 2]), ("'8, 0-1, 1'", &[8, 0, 1]), ("[4, '0-1']", &[4, 0, 1])]
    {
        assert_eq!(serve("", &format!("shards {{ cpus: {value} }}")).shards.cpus.unwrap(), cpus);
    }
}

#[test]
fn a_bad_setting_is_named_with_its_position() {
    for (file, expected) in [
        ("port: '1'", "1:7: port must be an integer, not a string"),
        ("port: 65536", "1:7: port needs a port up to 65535"),
        ("listen: localhost", "1:9: listen must be a port or"),
        ("listen: '::1:4222'", "1:9: listen must be a port or"),
        ("client_advertise: ':1'", "1:19: client_advertise must be"),
        ("server_name: 'a b'", "1:14: server_name cannot contain spaces"),
        (r#"server_name: "a\r\n""#, "1:14: server_name cannot contain spaces"),
        ("debug: 1", "1:8: debug must be true or false"),
        ("max_payload: 2GB", "1:14: max_payload must be from 0 to 2147483647"),
        ("max_pending: -1", "1:14: max_pending must be at least 0"),
        ("max_pending: 1k", "1:14: max_payload (1048576) cannot be higher than max_pending (1000)"),
        ("max_sub_tokens: 0", "1:17: max_sub_tokens must be from 1 to 255"),
        ("ping_interval: '-1s'", "1:16: ping_interval cannot be negative"),
        ("ping_interval: 1e", "1:16: ping_interval must be from 0 to"),
        ("write_timeout: never", "1:16: write_timeout must be 'default', 'close' or 'retry'"),
        ("lame_duck_duration: 2m", "1:21: lame_duck_duration must be a duration in quotes"),
        ("lame_duck_duration: 29s", "1:21: lame_duck_duration is too short"),
        ("lame_duck_grace_period: '2m'", "1:25: lame_duck_grace_period (120s) should be"),
        ("server_tags: [a, 1]", "1:18: server_tags must be a string"),
        ("server_metadata { a: 1 }", "1:22: server_metadata must be made of strings"),
        ("shards: 4", "1:9: shards must be a block"),
        ("shards { count: 0 }", "1:17: count must be from 1 to 1024"),
        ("shards { cpus: [] }", "1:16: cpus must name at least one CPU"),
        ("shards { cpus: -1 }", "1:16: cpus must be a list"),
        ("shards { cpus: 3-1 }", "1:16: cpus must be a list"),
        ("shards { cpus: 0-99999999999 }", "1:16: cpus must be a list"),
        ("shards { cpus: 0-1024 }", "1:16: cpus cannot name more than 1024"),
        ("shards { busy_poll: 50 }", "1:21: busy_poll must be a duration"),
        ("shards { pinn: true }", r#"1:10: unknown field "pinn"; did you mean "pin"?"#),
        ("a: [", "1:4: Parse error: this '[' is never closed"),
    ] {
        let message = refusal("", file);
        assert!(message.starts_with(&format!("f:{expected}")), "{file}: {message}");
    }
}

#[test]
fn all_errors_are_reported_in_the_order_of_the_file() {
    let file = "syslog: 1\nmax_paylod: 1\nP: 1, port: $P\nzzzzzz: 1\nPROF_PORT: 1";
    let expected = [
        "f:1:9: syslog must be true or false, not an integer",
        r#"f:2:1: unknown field "max_paylod"; did you mean "max_payload"?"#,
        r#"f:4:1: unknown field "zzzzzz""#,
        r#"f:5:1: "prof_port" is not supported: it serves Go's profiler, and midge has no Go runtime"#,
    ];
    assert_eq!(refusal("", file), expected.join("\n"));
}

#[test]
fn what_is_refused_may_be_switched_off_and_is_never_quoted() {
    for (args, file) in [
        ("", "prof_port: 0, prof_block_rate: 0, jetstream { enabled: no, meta_compact: 0 }"),
        ("--profile 0", "prof_port: 1"),
        ("-s --syslog=false --tls=false -ms 0", ""),
    ] {
        let warnings = serve(args, file).warnings;
        assert!(!warnings.concat().contains("no effect"), "{warnings:?}");
    }
    for (args, file, words) in [
        ("", "jetstream { tpm { srk_password: secret } }", r#""tpm" is not supported: "#),
        ("", "prof_port: 1, max_subs: $prof_port", r#""prof_port" is not supported: "#),
        ("--profile 1", "prof_port: 0", "--profile is not supported: "),
        ("--remote_syslog=udp://a:secret@b:1", "", "--remote_syslog must be udp://"),
    ] {
        let message = refusal(args, file);
        assert!(message.contains(words) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn doubtful_settings_draw_warnings() {
    assert_eq!(serve("", "# nothing").warnings, ["f:1:1: config has no values or is empty"]);

    let options = serve("", "ping_interval: 2m");
    assert_eq!(options.limits.ping_interval, Duration::from_secs(2_000_000));
    let expected =
        r#"f:1:16: ping_interval should be converted to a duration in quotes; it means "2000000s""#;
    assert_eq!(options.warnings, [expected]);

    assert_eq!(serve("", "max_payload: 9MB").warnings.len(), 1);
    let checked = invoke("-t -c f", "max_payload: 9MB");
    assert!(matches!(checked, Ok(Invocation::Check(verdict)) if verdict.warnings.is_empty()));
}

#[test]
fn a_bad_command_line_is_explained() {
    for (args, expected) in [
        ("--prot=1", r#"flag provided but not defined: --prot; did you mean "port"?"#),
        ("---p 1", "flag provided but not defined: ---p"),
        ("-p", "flag needs an argument: -p"),
        ("-p x", "flag -p must be an integer"),
        ("-p --1", "flag -p must be an integer"),
        ("-p -2", "flag -p needs a port"),
        ("-D=yes", "flag -D must be true or false"),
        ("-D false", r#"unrecognized command: "false""#),
        ("-- -D", r#"unrecognized command: "-D""#),
        ("--shards 1025", "flag --shards must be from 1 to 1024"),
        ("--cpus=", "flag --cpus must be a list"),
        ("-t", "must specify [-c, --config]"),
    ] {
        let message = invoke(args, "").unwrap_err();
        assert!(message.starts_with(expected), "{args}: {message}");
    }
}

#[test]
fn help_and_version_come_before_the_file() {
    for args in ["-h", "--help", "HELP", "-js -c f help"] {
        assert!(matches!(invoke(args, "["), Ok(Invocation::Help)), "{args}");
    }
    for args in ["-v", "--version", "version", "-h -v -c f", "-- version"] {
        assert!(matches!(invoke(args, "["), Ok(Invocation::Version)), "{args}");
    }
    assert!(Options::from_args(["-v"]).is_err());
}

#[test]
fn only_paths_may_be_other_than_utf8() {
    let odd = || OsString::from_vec(vec![0xff]);
    assert_eq!(Options::from_args(["-P".into(), odd()]).unwrap().pid_file, Some(odd().into()));
    assert!(Options::from_args(["-n".into(), odd()]).is_err());
}

#[test]
fn the_same_flags_apply_to_a_changed_file() {
    let flags = Flags::parse(words("-c f -p 9")).unwrap();
    for host in ["before", "after"] {
        let options = Options::load(&flags, &OneFile(&format!("listen: {host}:1"))).unwrap();
        assert_eq!(options.listen, at(host, 9));
    }
}

#[test]
fn the_digest_is_nats_servers_and_ignores_layout() {
    let expected = "sha256:1097b68e8cc2a0bc7b679158cb0ae12f4aed98d1f39729bd237b52b50077b046";
    for file in ["port: 1, debug: on", "# c\n{\"debug\": true,\n\"port\": 1}"] {
        assert_eq!(serve("", file).config_digest.as_deref(), Some(expected));
    }
}
