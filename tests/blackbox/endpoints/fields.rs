//! Each scene is played to nats-server and to midge. Their pages must have the same fields, of the
//! same types and with the same values, but for those listed here.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{MIDGE, PASSWORD, column, expect_closed, login};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, start};
use crate::support::mint::Key;
use crate::support::pki::Certificate;
use crate::support::tls::Dialler;
use crate::support::{Connection, Kind, Launch, PATIENCE, Server, get, poll};

/// docs/trust.md lists these differences.
const ONLY_OURS: &[&str] = &["midge_version", "shard", "quiet"];
#[rustfmt::skip]
const ONLY_THEIRS: &[&str] = &[
    "git_commit", "js_raft_delete_range", "disk_io_wait_stats", "compress_ok", "sync_interval",
    "snapshot", "wal", "pterm", "voted_for",
];

/// Only their types must agree: they differ from run to run, or from one program to the other.
#[rustfmt::skip]
const VARYING: &[&str] = &[
    "server_id", "remote_id", "id", "rid", "cid", "port", "http_port", "cluster_port",
    "now", "start", "stop", "last_activity", "uptime", "idle", "rtt", "created", "ts", "first_ts",
    "last_ts", "update_time", "config_load_time", "config_digest",
    "go", "mem", "cpu", "cores", "gomaxprocs", "pending_bytes", "pending_size", "tls_cipher_suite",
];
/// nats-server counts its own subscriptions and messages in these, and has a cache.
#[rustfmt::skip]
const WITH_ITS_OWN: &[&str] = &[
    "subscriptions", "num_subscriptions", "num_inserts", "num_removes", "num_matches",
    "num_cache", "cache_hit_rate", "max_fanout", "avg_fanout",
];

/// The totals include the servers' own messages, and polling makes more requests or fewer.
const IN_VARZ: &[&str] =
    &["subscriptions", "in_msgs", "in_bytes", "out_msgs", "out_bytes", "http_req_stats"];

/// A path, the fields that vary on that page alone, and the page.
type Page = (String, &'static [&'static str], Value);

fn page(server: &Server, path: &str, varying: &'static [&'static str]) -> Page {
    let body = get(server.monitor_address(), path).body;
    assert!(!body.contains(PASSWORD), "{path} shows a password: {body}");
    (path.into(), varying, serde_json::from_str(&body).unwrap())
}

#[track_caller]
fn assert_agree(scene: impl Fn(Kind) -> Vec<Page>) {
    let [theirs, ours] = [Kind::NatsServer, MIDGE].map(scene);
    let mut differences = Vec::new();
    for ((path, varying, theirs), (_, _, ours)) in theirs.iter().zip(&ours) {
        compare(&format!("{path} "), theirs, ours, &[VARYING, varying].concat(), &mut differences);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn compare(at: &str, theirs: &Value, ours: &Value, varying: &[&str], found: &mut Vec<String>) {
    let name = at.rsplit('.').next().unwrap();
    let is_alike = match (theirs, ours) {
        (Value::Null, _) if ONLY_OURS.contains(&name) => true,
        (_, Value::Null) if ONLY_THEIRS.contains(&name) => true,
        (Value::Null, Value::Null) => true,
        (_, Value::Null) if theirs.is_array() => items(theirs).is_empty(),
        _ if varying.contains(&name) => {
            std::mem::discriminant(theirs) == std::mem::discriminant(ours)
        }
        (Value::Object(their_fields), Value::Object(our_fields)) => {
            let only_ours = our_fields.keys().filter(|key| !their_fields.contains_key(*key));
            for key in their_fields.keys().chain(only_ours) {
                compare(&format!("{at}.{key}"), &theirs[key], &ours[key], varying, found);
            }
            true
        }
        (Value::Array(_), Value::Array(_)) => {
            let (theirs, ours) = (items(theirs), items(ours));
            for (place, (theirs, ours)) in theirs.iter().zip(&ours).enumerate() {
                compare(&format!("{at}.{place}"), theirs, ours, varying, found);
            }
            theirs.len() == ours.len()
        }
        _ => theirs == ours,
    };
    if !is_alike {
        found.push(format!("{at}: nats-server has {theirs}, and midge {ours}"));
    }
}

/// In an order that does not depend on a hash map, and without what nats-server subscribes to,
/// imports and exports for itself.
fn items(list: &Value) -> Vec<&Value> {
    let is_own =
        |item: &&Value| item["subject"].as_str().is_some_and(|it| it.starts_with(['$', '_']));
    let mut items: Vec<_> = list.as_array().unwrap().iter().filter(|it| !is_own(it)).collect();
    let keys = |item: &Value| ["acc", "name", "subject", "sid"].map(|key| item[key].to_string());
    items.sort_by_key(|item| (keys(item), item.as_str()));
    items
}

fn call(client: &mut Connection, subject: &str, body: Value) -> Value {
    let body = body.to_string();
    client.send(format!("PUB {subject} reply {}\r\n{body}\r\n", body.len()));
    serde_json::from_slice(&client.message().payload).unwrap()
}

#[test]
fn one_server_with_accounts_clients_and_a_leaf() {
    let port = Port::reserve();
    let config = format!(
        "server_name: one, server_tags: [eu], server_metadata {{ rack: '7' }}
        leafnodes {{ listen: '{port}', compression: off, authorization {{ timeout: 600 }} }}
        system_account: S, authorization {{ timeout: 600 }}
        accounts {{
            A {{
                users: [{{ user: a, password: {PASSWORD} }}]
                exports: [
                    {{ stream: 'news.>' }}, {{ stream: private, accounts: [B] }}
                    {{ service: help, response_type: stream }}
                    {{ service: timed, latency: {{ sampling: 50, subject: times }} }}
                ]
                mappings {{ old: new }}
            }}
            B {{
                users: [{{ user: b, password: {PASSWORD} }}]
                imports: [
                    {{ stream: {{ account: A, subject: 'news.>' }}, prefix: from }}
                    {{ service: {{ account: A, subject: help }}, to: ask, share: true }}
                ]
            }}
            L {{ users: [{{ user: l, password: {PASSWORD} }}] }}
            S {{}}
        }}"
    );
    assert_agree(|kind| {
        let server = start(kind, &config);
        let about =
            json!({"user": "a", "pass": PASSWORD, "name": "reader", "lang": "c", "version": "1"});
        let (mut reader, mut writer) = (server.client_with(about), login(&server, "a", "writer"));
        let mut leaver = login(&server, "b", "leaver");
        reader.send("SUB jobs 1\r\nSUB * crew 2\r\nUNSUB 2 9\r\n").sync();
        writer.publish("jobs", "12345").publish("other", "12").sync();
        // nats-server adds to its counters after it has answered the PING of the same read.
        writer.sync();
        assert_eq!(reader.messages().len(), 3);
        leaver.send("SUB last 1\r\n").publish("last", "123").message();
        leaver.sync().finish_sending().expect_close();
        expect_closed(&server, 1);
        let remote = format!("url: 'nats://l:{PASSWORD}@{port}', first_info_timeout: 60s");
        let _leaf = start(
            Kind::NatsServer,
            &format!("server_name: leaf, leaf {{ remotes: [{{ {remote} }}] }}"),
        );
        server.expect_leaves(1);
        vec![
            page(&server, "/connz?acc=A", &[]),
            page(&server, "/connz?acc=A&subs=1&auth=1", &[]),
            page(&server, "/connz?acc=A&subs=detail&limit=1", &[]),
            page(&server, "/connz?state=closed&subs=1&auth=1", &[]),
            page(&server, "/connz?state=closed&subs=detail", &[]),
            page(&server, "/connz?acc=L&auth=1", WITH_ITS_OWN),
            page(&server, "/subsz", WITH_ITS_OWN),
            page(&server, "/subsz?subs=1&acc=A&test=jobs", WITH_ITS_OWN),
            page(&server, "/accountz", &[]),
            page(&server, "/accountz?acc=A", WITH_ITS_OWN),
            page(&server, "/accountz?acc=B", WITH_ITS_OWN),
            page(&server, "/accstatz", WITH_ITS_OWN),
            page(&server, "/accstatz?unused=1", &["num_subscriptions", "msgs", "bytes"]),
            page(&server, "/leafz", WITH_ITS_OWN),
            page(&server, "/jsz", &[]),
            page(&server, "/ipqueuesz?queues=missing&all=1", &[]),
            page(&server, "/healthz", &[]),
            page(&server, "/healthz?details=1", &[]),
            page(&server, "/healthz?stream=S", &[]),
            page(&server, "/healthz?account=A&consumer=c&details=1", &[]),
            page(&server, "/varz", IN_VARZ),
        ]
    });
}

#[test]
fn an_operators_server_with_tls() {
    let (operator, system, account) = (Key::operator(), Key::account(), Key::account());
    let (user, bearer) = (Key::user(), Key::user());
    let own =
        operator.issue("operator", &operator, json!({"nats": {"system_account": system.public}}));
    let claims = json!({"name": "acme", "nats": {
        "tags": ["gold"],
        "revocations": {Key::user().public: 1_700_000_000},
        "exports": [{"subject": "paid", "type": "service", "token_req": true}],
    }});
    let config = format!(
        "server_name: one, operator: {own}, resolver: MEMORY, authorization {{ timeout: 600 }}
        resolver_preload {{ {}: {}, {}: {} }}
        tls {{
            cert_file: server.pem, key_file: server.key, ca_file: ca.pem
            verify: true, timeout: 600, handshake_first: true
        }}",
        system.public,
        operator.issue("account", &system, json!({})),
        account.public,
        operator.issue("account", &account, claims),
    );
    let signed = account.issue("user", &user, json!({"name": "ann", "nats": {"tags": ["dev"]}}));
    let borne = account.issue("user", &bearer, json!({"nats": {"bearer_token": true}}));
    let authority = Certificate::authority("CA");
    let pair = authority.server("localhost");
    let shown = authority.named("/C=NL/O=Acme, Inc/CN=ann", |_| ());
    let dialler = Dialler::trusting(&authority).showing(&shown).first();
    assert_agree(|kind| {
        let launch =
            Launch::of(kind).file("ca.pem", authority.pem()).file("server.pem", pair.pem());
        let launch = launch.file("server.key", pair.key.serialize_pem());
        let server = launch.config(&config).monitored().start();
        let first = dialler.dial(&server);
        let proof = user.login(&signed, &first);
        let _clients = [first.connect(proof), dialler.dial(&server).connect(json!({"jwt": borne}))];
        let pages = vec![
            page(&server, "/connz", &[]),
            page(&server, "/connz?auth=1", &[]),
            page(&server, &format!("/accountz?acc={}", account.public), WITH_ITS_OWN),
            page(&server, "/accstatz", WITH_ITS_OWN),
            page(&server, "/varz", IN_VARZ),
        ];
        let logins = pages[1].2.to_string();
        assert!(logins.contains(&signed) && !logins.contains(&borne), "{logins}");
        pages
    });
}

#[test]
fn one_server_with_a_stream() {
    let config = "server_name: one
        jetstream { store_dir: store, max_mem: 1MB, max_file: 2MB, sync_interval: always }";
    assert_agree(|kind| {
        let server = start(kind, config);
        let mut client = server.client();
        client.send("SUB reply 1\r\n");
        call(&mut client, "$JS.API.STREAM.CREATE.S", json!({"name": "S"}));
        call(&mut client, "S", json!(1));
        let consumer = json!({"stream_name": "S", "config": {"durable_name": "c"}});
        call(&mut client, "$JS.API.CONSUMER.CREATE.S.c", consumer);
        vec![
            page(&server, "/jsz?consumers=1&config=1&raft=1", &["api"]),
            page(&server, "/healthz?account=$G&stream=S&consumer=d&details=1", &[]),
        ]
    });
}

/// Says each thing in turn, and reads up to the end of its answer.
fn converse(port: &Port, script: &[(&[u8], &[u8])]) -> TcpStream {
    let mut stream = TcpStream::connect(port.to_string()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    for (said, end) in script {
        stream.write_all(said).unwrap();
        let mut heard = Vec::new();
        while !heard.ends_with(end) {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            heard.extend(byte);
        }
    }
    stream
}

#[test]
fn clients_over_websocket_and_mqtt() {
    let [web, devices] = [(); 2].map(|()| Port::reserve());
    let config = format!(
        "server_name: one, jetstream {{ store_dir: store }}
        websocket {{ listen: '{web}', no_tls: true, handshake_timeout: '600s' }}
        mqtt {{ listen: '{devices}' }}"
    );
    let upgrade = b"GET / HTTP/1.1\r\nHost: test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let hello = b"CONNECT {\"verbose\":false,\"name\":\"web\"}\r\nSUB a 1\r\nPING\r\n";
    // One binary frame, under a mask of zeros.
    let hello = [&[0x82, 0x80 | hello.len() as u8, 0, 0, 0, 0][..], hello].concat();
    let connect = b"\x10\x10\0\x04MQTT\x04\x02\0\0\0\x04lamp";
    let subscribe = b"\x82\x08\0\x01\0\x03a/b\0";
    assert_agree(|kind| {
        let server = start(kind, &config);
        let _web = converse(&web, &[(upgrade, b"\r\n\r\n"), (&hello, b"PONG\r\n")]);
        let _lamp =
            converse(&devices, &[(connect, b"\x20\x02\0\0"), (subscribe, b"\x90\x03\0\x01\0")]);
        let pages = vec![
            page(&server, "/connz?subs=1&auth=1", &[]),
            page(&server, "/connz?mqtt_client=lamp", &[]),
            page(&server, "/connz?mqtt_client=web", &[]),
        ];
        assert_eq!(column(&pages[0].2["connections"], "type"), ["websocket", "mqtt"]);
        pages
    });
}

#[test]
fn the_leader_of_a_cluster() {
    const BY_LEADER: &[&str] = &[
        "name",
        "leader",
        "leader_since",
        "peer",
        "active",
        "current",
        "last_seen",
        "term",
        "committed",
        "applied",
        "pindex",
        "last_replicated_index",
        "pending",
        "pending_requests",
        "pending_infos",
        "ipq_proposal_len",
        "ipq_entry_len",
        "ipq_resp_len",
        "ipq_apply_len",
    ];
    let config = |_| {
        "jetstream { store_dir: store, max_mem: 1MB, max_file: 2MB, sync_interval: always }".into()
    };
    assert_agree(|kind| {
        let cluster = Cluster::of(&[kind; 2], config);
        // Both pages must be of a leader whose follower has caught up.
        poll("a settled leader", || {
            cluster.running().find_map(|server| {
                let meta = server.monitor("/jsz")["meta_cluster"].take();
                let mut group = server.monitor("/raftz?group=_meta_")["$SYS"]["_meta_"].take();
                let peer = group["peers"].as_object()?.values().next()?.clone();
                let follower = meta["replicas"][0].as_object()?;
                let is_settled = follower.get("current") == Some(&json!(true))
                    && meta["leader"].is_string()
                    && ["lag", "offline"].iter().all(|name| !follower.contains_key(*name))
                    && peer["last_replicated_index"].is_number()
                    && peer["last_seen"].is_string()
                    && peer["known"] == true
                    && group["size"] == 2
                    && group["ever_had_leader"] == true
                    && group["state"] == "LEADER"
                    && group["leader_since"].is_string()
                    && group["catching_up"].is_null();
                group["peers"] = peer;
                let pages = [("/jsz meta_cluster", meta), ("/raftz", group)];
                is_settled.then(|| pages.map(|(path, page)| (path.into(), BY_LEADER, page)).into())
            })
        })
    });
}
