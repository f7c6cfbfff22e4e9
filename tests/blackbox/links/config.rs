//! The links' blocks and flags, their listeners, and what a reload may change.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::reload::attempt;
use crate::support::links::{Port, start};
use crate::support::pki::Certificate;
use crate::support::{Connection, Finished, Kind, Launch, PATIENCE, Server, assert_contains, poll};

const BOTH: [Kind; 2] = [Kind::NatsServer, Kind::Midge(3)];
const SYSTEM: &str = "accounts: [A, S], system_account: S";
const EVERY_PORT: &str = "accounts: [S], system_account: S
    cluster { name: east, listen: '127.0.0.1:-1' }
    gateway { name: east, listen: '127.0.0.1:-1' }
    leafnodes { listen: '127.0.0.1:-1' }";

const VALID: &[&str] = &[
    "cluster {}",
    "cluster { name: lone }",
    "cluster { net: 127.0.0.1, port: -1, cluster_advertise: 'out:1', no_advertise: true }",
    "cluster { LISTEN, routes: ['nats-route://u:p@127.0.0.1:1/'], connect_retries: -1 }",
    "cluster { LISTEN, routes: ['nats://u:s%C3%A9@cr!t@h:1'] }",
    "cluster { LISTEN, connect_backoff: true, ping_interval: '30s', ping_max: 1 }",
    "cluster { LISTEN, write_deadline: '1s', write_timeout: default }",
    "cluster { LISTEN, authorization { username: u, pass: p, timeout: 0.5 } }",
    "cluster { LISTEN, permissions { import: [a], export { allow: 'b.>', deny: [c] } } }",
    "cluster { LISTEN, pool_size: -1 }",
    "cluster { LISTEN, pool_size: 9, accounts: [A, UNKNOWN] }",
    "cluster { LISTEN, compression: true }",
    "cluster { LISTEN, compression: S2_Best }",
    "cluster { LISTEN, compression { mode: s2_auto, rtt: ['0s', '-1s', '5ms', '5ms', '0s'] } }",
    "cluster { LISTEN, tls { PAIR, verify_cert_and_check_known_urls: true, insecure: true } }",
    "gateway {}",
    "gateway { name: a, LISTEN, advertise: out, reject_unknown: true, connect_retries: 2 }",
    "gateway { name: a, LISTEN, connect_backoff: true, write_timeout: close }",
    "gateway { name: a, LISTEN, authorization { user: u, password: p }, tls { PAIR } }",
    "gateway { name: a, LISTEN, gateways: [{ name: a, URL }, { name: b, URL, tls { PAIR } }] }",
    "gateway { name: a, LISTEN }, cluster { name: a, LISTEN }, leaf { LISTEN }",
    "leaf { LISTEN, leafnode_advertise: out, no_advertise: true, isolate: true }",
    "leafnodes { LISTEN, minimum_version: '2.8.0', compression: off, write_deadline: '1s' }",
    "leafnodes { LISTEN, tls { PAIR, verify_and_map: true, handshake_first: '300ms' } }",
    "leafnodes { reconnect_interval: '2s', dial_timeout: '3s', remotes: [] }",
    "leafnodes { remotes: [{ URL }, { URL, local: A }, { URL, creds: '~/$NAME.creds' }] }",
    "leafnodes { remotes: [{ URL, hub: true, disabled: true, dont_randomize: true }] }",
    "leafnodes { remotes: [{ URL, deny_import: a, deny_exports: ['b.*'], compression: fast }] }",
    "leafnodes { remotes: [{ URL, request_isolation: true, ignore_discovered_servers: true }] }",
    "leafnodes { remotes: [{ URL, tls { handshake_first: true }, first_info_timeout: '5s' }] }",
    "leafnodes { remotes: [{ URL, ws_compression: false, jetstream_cluster_migrate: false }] }",
    "leafnodes { remotes: [{ URL, js_cluster_migrate { note: unknown } }] }",
    "leafnodes { LISTEN, tls { handshake_first: true } }",
    "cluster { LISTEN, tls { ca_file: own.pem } }, gateway { name: a, LISTEN, tls {} }",
    "connect_error_reports: 10, reconnect_error_reports: 0",
    "default_js_domain { A: hub, '$G': '' }",
];

/// Some only draw a warning, which fails `-t` too.
const INVALID: &[&str] = &[
    "cluster: true",
    "cluster { lisen: 1 }",
    "cluster { name: 'a b' }",
    "cluster { listen: nowhere }",
    "cluster { LISTEN, routes: ['nats://h:x'] }",
    "cluster { LISTEN, routes: ['nats://h:1', 'nats://h:1'] }",
    "cluster { LISTEN, routes: ['nats://u:sécret@h:1'] }",
    "gateway { name: a, LISTEN, gateways: [{ name: b, url: 'nats://u:a b@h:1' }] }",
    "leafnodes { remotes: [{ url: 'nats://é@h:1' }] }",
    "leafnodes { LISTEN, tls { certs: [{ CERT_FILE: own.pem, key_file: own.key }] } }",
    "cluster { LISTEN, authorization { token: t } }",
    "cluster { LISTEN, authorization { users: [{ user: a }] } }",
    "cluster { LISTEN, authorization { user: u, permissions { import: a } } }",
    "cluster { LISTEN, permissions { allow_responses: true } }",
    "cluster { LISTEN, permissions { export: 'a queue' } }",
    "cluster { LISTEN, permissions { import: 'a..b' } }",
    "cluster { LISTEN, ping_interval: '31s' }",
    "cluster { LISTEN, write_timeout: never }",
    "cluster { LISTEN, compression: 1 }",
    "cluster { LISTEN, compression { level: fast } }",
    "cluster { LISTEN, tls { cert_file: missing.pem, key_file: missing.key } }",
    "gateway { name: 'a b', LISTEN }",
    "gateway { name: a, LISTEN, gateways { name: b } }",
    "gateway { name: a, LISTEN, authorization { token: t } }",
    "leafnodes { LISTEN, min_version: '2.7.9' }",
    "leafnodes { LISTEN, min_version: '2.9' }",
    "leafnodes { LISTEN, tls { PAIR, verify_cert_and_check_known_urls: true } }",
    "leafnodes { reconnect: 2 }",
    "leafnodes { remotes: { URL } }",
    "leafnodes { remotes: [{ URL }, { URL, account: '$G' }] }",
    "leafnodes { remotes: [{ URL, nkey: UNKNOWN }] }",
    "leafnodes { remotes: [{ URL, nkey: SEED, creds: a.creds }] }",
    "leafnodes { remotes: [{ URL, deny_exports: 'a b' }] }",
    "default_js_domain: hub",
];

/// `-t` passes these, and then no server starts. midge's `-t` says so.
const UNSTARTABLE: &[&str] = &[
    "cluster { LISTEN, compression: zip }",
    "cluster { LISTEN, compression { mode: auto, rtt: ['2ms', '1ms'] } }",
    "cluster { LISTEN, compression { mode: auto, rtt: ['0s'] } }",
    "cluster { LISTEN, compression { mode: auto, rtt: ['1s', '2s', '3s', '4s', '5s'] } }",
    "cluster { LISTEN, pool_size: -1, accounts: [A] }",
    "cluster { LISTEN, accounts: [A, A] }",
    "cluster { name: a, LISTEN }, gateway { name: b, LISTEN }",
    "gateway { LISTEN }",
    "gateway { name: a }",
    "gateway { name: a, LISTEN, gateways: [{ URL }] }",
    "gateway { name: a, LISTEN, gateways: [{ name: b }] }",
    "leafnodes { remotes: [{ URL, account: UNKNOWN }] }",
    "default_js_domain { UNKNOWN: hub }",
    "default_js_domain { S: hub }",
    "default_js_domain { A: 'a b' }",
];

#[test]
fn the_verdict_on_a_file_is_that_of_nats_server() {
    let certificate = Certificate::authority("CA").server("localhost");
    let (nobody, seed) = (Port::reserve(), nkeys::KeyPair::new_user().seed().unwrap());
    let check = |kind, config: &str, only_checks: bool| {
        let config = (config.replace("LISTEN", "listen: '127.0.0.1:-1'"))
            .replace("PAIR", "cert_file: own.pem, key_file: own.key")
            .replace("URL", &format!("url: 'nats://{nobody}'"))
            .replace("SEED", &seed);
        Launch::of(kind)
            .env("HOME", "home")
            .file("own.pem", certificate.pem())
            .file("own.key", certificate.key.serialize_pem())
            .config(&format!("{SYSTEM}\n{config}"))
            .args(only_checks.then_some("-t"))
            .run()
    };
    let mut wrong = Vec::new();
    for kind in BOTH {
        for (configs, only_checks, code) in
            [(VALID, true, 0), (INVALID, true, 1), (UNSTARTABLE, true, 0), (UNSTARTABLE, false, 1)]
        {
            let must_tell =
                kind != Kind::NatsServer && (configs, only_checks) == (UNSTARTABLE, true);
            for config in configs {
                let Finished { status, output, .. } = check(kind, config, only_checks);
                if status.code() != Some(code) || output.contains("would not start") != must_tell {
                    wrong.push(format!("{kind:?} on {config:?}: {status}: {output}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn leaves_beside_gateways_need_a_system_account() {
    let (_, without) = EVERY_PORT.split_once('\n').unwrap();
    for kind in BOTH {
        Launch::of(kind).config(without).run().expect_failure(&["require a system account"]);
    }
}

/// As a launcher finds it.
fn logged_address(server: &Server, kind: &str) -> SocketAddr {
    let line = server.expect_log(&format!("Listening for {kind} connections on "));
    line.trim_end().rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn each_port_is_logged_and_numbers_its_connections_with_the_clients() {
    for kind in BOTH {
        let config = format!("{EVERY_PORT}\nports_file_dir: '.', max_connections: 1");
        let server = start(kind, &config);
        let [leaf, route, gateway] =
            ["leafnode", "route", "gateways"].map(|kind| logged_address(&server, kind));
        server.expect_log("Cluster name is east");
        server.expect_log(&format!(r#"Address for gateway "east" is {gateway}"#));

        // The one seat is taken, and links need none.
        let client = server.client();
        let [leaf_end, route_end, gateway_end] = [leaf, route, gateway].map(Connection::open);
        assert_eq!(leaf_end.info["leafnode_urls"], json!([leaf.to_string()]));
        assert_eq!(route_end.info["port"], route.port());
        assert_eq!(gateway_end.info["gateway_url"], gateway.to_string());
        assert!(leaf_end.info["client_id"].as_u64() > client.info["client_id"].as_u64());
        assert_eq!(server.varz()["connections"], 1);

        let program = if kind == Kind::NatsServer { "nats-server" } else { "midge" };
        let path = server.path(&format!("{program}_{}.ports", server.process.pid()));
        let ports: Value =
            poll("the ports file", || serde_json::from_slice(&fs::read(&path).ok()?).ok());
        assert_eq!(ports["cluster"], json!([format!("nats://{route}")]));
    }
}

#[test]
fn peers_are_told_the_advertised_addresses() {
    for kind in BOTH {
        let config = EVERY_PORT.replace("listen:", "advertise: out.invalid, listen:");
        let server = start(kind, &format!("{config}\nclient_advertise: 'in.invalid:1'"));
        let route = logged_address(&server, "route");
        let shown = |kind| format!("out.invalid:{}", logged_address(&server, kind).port());
        let info = Connection::open(route).info;
        assert_eq!(info["ip"], format!("nats-route://{}/", shown("route")));
        assert_eq!(info["connect_urls"], json!(["in.invalid:1"]));
        server
            .expect_log(&format!("Advertise address for leafnode is set to {}", shown("leafnode")));
        server.expect_log(&format!(r#"for gateway "east" is set to {}"#, shown("gateways")));
    }
}

#[test]
fn a_port_that_is_taken_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("listen: '{}'", taken.local_addr().unwrap());
    for kind in BOTH {
        for (block, word) in
            [("leaf {", "leafnode"), ("cluster {", "router"), ("gateway { name: a,", "gateway")]
        {
            let launch = Launch::of(kind).config(&format!("{block} {listen} }}"));
            launch.run().expect_failure(&[&format!("Error listening on {word} port"), "in use"]);
        }
    }
}

#[test]
fn a_crowd_of_leaves_waits_in_the_backlog() {
    const CROWD: usize = 300;
    let mut server = start(Kind::Midge(2), "leafnodes { listen: '127.0.0.1:-1' }");
    let address = logged_address(&server, "leafnode");
    server.process.signal(libc::SIGSTOP);
    let crowd: Result<Vec<_>, _> =
        (0..CROWD).map(|_| TcpStream::connect_timeout(&address, PATIENCE)).collect();
    server.process.signal(libc::SIGCONT);
    for stream in crowd.unwrap() {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(stream.peek(&mut [0]).unwrap(), 1);
    }
}

#[test]
fn flags_alone_make_a_cluster_and_their_passwords_are_hidden() {
    let port = Port::reserve();
    let seed_url = format!("nats://u:hunter2@{port}");
    let member = |kind, args: &[&str]| {
        let launch = Launch::of(kind).args(["--cluster_name", "east"]).args(args.iter().copied());
        launch.monitored().start()
    };
    let seed = member(Kind::NatsServer, &["--cluster", &seed_url]);
    let by_name = seed_url.replace("127.0.0.1", "localhost");
    let args = ["-DV", "--cluster", "nats://u:hunter2@127.0.0.1:-1", "--routes", &by_name];
    let joiner = member(Kind::Midge(2), &args);
    seed.expect_routes(4);
    joiner.expect_routes(4);
    let arguments = fs::read(format!("/proc/{}/cmdline", joiner.process.pid())).unwrap();
    let pages = ["/varz", "/routez"].map(|path| joiner.monitor(path).to_string());
    for text in [String::from_utf8(arguments).unwrap(), joiner.log(), pages.concat()] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_creds_file_that_hangs_delays_neither_other_remotes_nor_the_stop() {
    let port = Port::reserve();
    let _hub = start(Kind::NatsServer, &format!("leafnodes {{ listen: '{port}' }}"));
    let launch = Launch::of(Kind::Midge(1)).monitored().config(&format!(
        "accounts: [A, B], leafnodes {{ remotes: [
            {{ url: 'nats://{port}', account: A, credentials: pipe }}
            {{ url: 'nats://{port}', account: B, credentials: missing }}
            {{ url: 'nats://{port}' }}
        ] }}"
    ));
    assert!(Command::new("mkfifo").arg(launch.path("pipe")).status().unwrap().success());
    let mut leaf = launch.start();
    assert_eq!(leaf.expect_leaves(1)["leafs"][0]["account"], "$G");
    leaf.expect_log(r#"reading credentials file "missing": No such file"#);
    leaf.process.signal(libc::SIGTERM);
    leaf.process.wait().expect_success();
}

#[test]
fn a_reload_is_allowed_or_refused_as_on_nats_server() {
    let nobody = Port::reserve();
    let file = |cluster: &str, gateway: &str, leaves: &str| {
        let listen = "listen: '127.0.0.1:-1'";
        format!(
            "{SYSTEM}\ncluster {{ {listen}\n{cluster} }}\ngateway {{ name: a, {listen}\n{gateway} }}
            leafnodes {{ {listen}\n{leaves} }}"
        )
    };
    let remote = |entry: &str| format!("remotes: [{{ url: 'nats://{nobody}', {entry} }}]");
    let routes = format!("routes: ['nats://{nobody}'], authorization {{ user: u, password: p }}");
    let allowed = [
        file(&routes, "", ""),
        file("permissions { import: a }, compression: fast, advertise: out.invalid", "", ""),
        file("pool_size: 5, accounts: [A], no_advertise: true", "", ""),
        file("", "", &remote("")),
        file("", "", &remote("disabled: true, compression: off")),
        file("", "", "compression: s2_best"),
        file("", "", "") + "\nconnect_error_reports: 2, reconnect_error_reports: 3",
    ];
    let refused = [
        file("host: 127.0.0.2", "", "").replacen("listen: '127.0.0.1:-1'", "port: -1", 1),
        file("", &format!("gateways: [{{ name: b, url: 'nats://{nobody}' }}]"), ""),
        file("", "reject_unknown: true", ""),
        file("", "", "isolate: true"),
        file("", "", "") + "\ndefault_js_domain { A: hub }",
    ];
    for kind in BOTH {
        let mut server = start(kind, &file("", "", ""));
        for config in &allowed {
            assert_contains(&attempt(&mut server, config), "Reloaded server configuration");
        }
        for config in &refused {
            assert_contains(&attempt(&mut server, config), "config reload not supported for");
        }
    }
}
