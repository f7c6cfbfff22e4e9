//! The port as a client sees it, over loopback, with made-up shards.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::*;
use crate::auth::exchange::Policy;
use crate::client::report::{Counters, ShardReport};
use crate::identity::Identity;
use crate::links::exchange::Tally;
use crate::options::Options;

const HEALTHY: &str = r#"{"status":"ok"}"#;

fn shards() -> Option<Vec<ShardReport>> {
    let counters = Counters {
        total_connections: 1,
        in_msgs: 2,
        in_bytes: 3,
        out_msgs: 4,
        out_bytes: 5,
        slow_consumers: 6,
        stale_connections: 7,
        stalled_clients: 8,
        cross_shard_out: 9,
        cross_shard_in: 10,
        turns: 11,
    };
    let unpinned = ShardReport {
        links: [18, 19, 20].map(|count| Tally { count, ..Tally::default() }),
        id: 1,
        cpu: None,
        connections: 12,
        subscriptions: 13,
        pending_bytes: 14,
        counters,
        ring_depth: 15,
        ring_bytes: 16,
        load: 0.12345,
        busy: Duration::from_micros(17),
        ..ShardReport::default()
    };
    Some(vec![unpinned.clone(), ShardReport { id: 0, cpu: Some(3), ..unpinned }])
}

fn start(
    bounds: Bounds,
    options: Options,
    survey: fn() -> Option<Vec<ShardReport>>,
) -> (Monitor, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let identity = Identity {
        id: "NID".into(),
        name: "east".into(),
        host: "h".into(),
        port: 7,
        addresses: Default::default(),
        sequence: Default::default(),
    };
    let current = Current {
        policy: Policy::open(options.into()).into(),
        identity: identity.into(),
        loaded: SystemTime::now(),
        ocsp: Default::default(),
    };
    let site = Site {
        current: Box::new(move || current.clone()),
        survey: Box::new(survey),
        inspect: Box::new(|_| None),
        shards: 2,
        visit: Box::new(|_, _| ()),
        dossier: Box::new(|_| crossbeam_channel::never()),
        queues: Box::new(Vec::new),
        monitor: Some(address),
        link_ports: [0; 3],
    };
    (Monitor::start_within(bounds, listener, Observer::new(site)).unwrap(), address)
}

fn start_plain() -> (Monitor, SocketAddr) {
    start(Bounds::default(), Options::default(), shards)
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    fn response(&mut self) -> (u16, String) {
        let lines = (&mut self.0).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        (head[0][9..12].parse().unwrap(), String::from_utf8(body).unwrap())
    }

    fn get(&mut self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n")).response()
    }

    fn json(&mut self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).1).unwrap()
    }

    fn is_closed(&mut self) -> bool {
        matches!(
            self.0.read(&mut [0]).map_err(|error| error.kind()),
            Ok(0) | Err(ErrorKind::ConnectionReset)
        )
    }
}

#[test]
fn varz_adds_up_the_shards() {
    let options = Options {
        tags: vec!["az:1".into()],
        metadata: [("rack".into(), "4".into())].into(),
        ..Options::default()
    };
    let (_monitor, address) = start(Bounds::default(), options, shards);
    let mut client = Client::connect(address);
    assert!(client.get("/varz").1.starts_with("{\n  \"server_id\": \"NID\",\n"));
    client.get("/healthz");
    client.get("/absent");
    let varz = client.json("/varz");
    let expected = json!({
        "server_name": "east", "host": "h", "port": 7, "http_port": address.port(),
        "ping_interval": 120_000_000_000u64, "max_payload": 1 << 20, "jetstream": {},
        "connections": 24, "total_connections": 2, "subscriptions": 26, "gomaxprocs": 2,
        "in_msgs": 4, "in_bytes": 6, "out_msgs": 8, "out_bytes": 10,
        "slow_consumers": 12, "stale_connections": 14, "stalled_clients": 16,
        "slow_consumer_stats": { "clients": 12, "routes": 0, "gateways": 0, "leafs": 0 },
        "tags": ["az:1"], "metadata": { "rack": "4" },
        "http_req_stats": { "/healthz": 1, "/varz": 2 },
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&varz[field], value, "{field}");
    }
    assert!(varz["mem"].as_u64().unwrap() > 1 << 20);
    assert!(varz["now"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
}

#[test]
fn shardz_shows_each_report_in_order() {
    let (_monitor, address) = start_plain();
    let shardz = Client::connect(address).json("/shardz");
    assert_eq!(shardz["shards"][0]["cpu"], 3);
    let unpinned = json!({
        "id": 1, "cpu": null, "total_connections": 1, "in_msgs": 2, "in_bytes": 3, "out_msgs": 4,
        "out_bytes": 5, "slow_consumers": 6, "stale_connections": 7, "stalled_clients": 8,
        "cross_shard_out": 9, "cross_shard_in": 10, "turns": 11, "connections": 12,
        "subscriptions": 13, "pending_bytes": 14, "leafnodes": 18, "routes": 19, "gateways": 20,
        "ring_depth": 15, "ring_bytes": 16,
        "load": 0.123, "busy": 17_000,
    });
    assert_eq!(shardz["shards"][1], unpinned);
}

#[test]
fn pages_lie_under_the_base_path() {
    let options = Options { http_base_path: "/nats".into(), ..Options::default() };
    let (_monitor, address) = start(Bounds::default(), options, shards);
    let mut client = Client::connect(address);
    for (path, status, text) in [
        ("/nats", 200, "href=\"./nats/shardz\""),
        ("/nats/", 200, "href=\"./varz\""),
        ("/nats/healthz", 200, HEALTHY),
        ("/nats/healthz?js-enabled-only=true&account=A&stream=S", 200, HEALTHY),
        ("/nats/healthz?js-server-only=yes", 400, "'js-server-only'"),
        ("/nats/healthz?stream=S", 400, "when checking stream health"),
        ("/nats/healthz?consumer=C&details=1", 400, "BAD_REQUEST"),
        ("/healthz", 404, "not found"),
        ("/natshealthz", 404, "not found"),
        ("/nats/varz/", 404, "not found"),
    ] {
        let response = client.get(path);
        assert!(response.0 == status && response.1.contains(text), "{path}: {response:?}");
    }
}

#[test]
fn a_silent_shard_makes_the_server_unavailable() {
    let (_monitor, address) = start(Bounds::default(), Options::default(), || None);
    for path in ["/healthz", "/varz", "/shardz"] {
        let (status, body) = Client::connect(address).get(path);
        assert!(status == 503 && body.contains("a shard did not answer"), "{path}: {body}");
    }
}

#[test]
fn silent_clients_make_way_for_a_probe() {
    let bounds =
        Bounds { connections: 4, patience: Duration::from_secs(3600), ..Bounds::default() };
    let (_monitor, address) = start(bounds, Options::default(), shards);
    let mut silent: Vec<_> = (0..16).map(|_| Client::connect(address)).collect();
    assert_eq!(Client::connect(address).get("/healthz"), (200, HEALTHY.into()));
    assert!(silent[..13].iter_mut().all(Client::is_closed));
    assert_eq!(silent[15].get("/healthz").0, 200);
}

#[test]
fn a_client_that_does_not_read_delays_nobody_and_loses_nothing() {
    // Answers this large soon fill the socket's buffers.
    let options = Options { tags: vec!["t".repeat(1 << 18)], ..Options::default() };
    let (_monitor, address) = start(Bounds::default(), options, shards);
    let mut greedy = Client::connect(address);
    greedy.send(&"GET /varz HTTP/1.1\r\n\r\n".repeat(40));
    let mut probe = Client::connect(address);
    for _ in 0..40 {
        assert_eq!(probe.get("/healthz").0, 200);
    }
    for count in 1..=40 {
        assert!(greedy.response().1.contains(&format!("\"/varz\": {count}\n")));
    }
}

#[test]
fn unread_answers_have_a_bound() {
    // More than the sockets' buffers can hold, so that the rest waits in the server.
    let options = Options { tags: vec!["t".repeat(12 << 20)], ..Options::default() };
    let bounds =
        Bounds { unread_bytes: 1, patience: Duration::from_secs(3600), ..Bounds::default() };
    let (_monitor, address) = start(bounds, options, shards);
    let [mut first, mut second] = [(); 2].map(|()| {
        let mut client = Client::connect(address);
        client.send("GET /varz HTTP/1.1\r\n\r\n").0.fill_buf().unwrap();
        client
    });
    assert_eq!(second.response().0, 200);
    let mut part = Vec::new();
    first.0.read_to_end(&mut part).unwrap();
    assert!(part.len() < 12 << 20);
}

#[test]
fn an_unfinished_request_is_given_up_on() {
    let bounds = Bounds { patience: Duration::from_millis(50), ..Bounds::default() };
    let (_monitor, address) = start(bounds, Options::default(), shards);
    assert!(Client::connect(address).send("GET /hea").is_closed());
}

#[test]
fn an_oversized_request_gets_its_refusal_before_the_close() {
    let (_monitor, address) = start_plain();
    let mut client = Client::connect(address);
    assert_eq!(client.get(&"/a".repeat(http::REQUEST_BYTES_MAX)).0, 431);
    assert!(client.is_closed());
}

#[test]
fn dropping_the_monitor_closes_its_connections() {
    let (monitor, address) = start_plain();
    let mut client = Client::connect(address);
    assert_eq!(client.get("/healthz").0, 200);
    drop(monitor);
    assert!(client.is_closed());
}
