//! Super-clusters.

mod discovery;
mod handshakes;
mod manual;
mod replies;
mod security;
mod traffic;

use std::fmt::Display;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::links::{Port, arrivals, arrived, on_every_pair, on_our_pairs, settle, start};
use crate::support::{Connection, Kind, Message, PATIENCE, Relay, Server, eventually, poll};

const MIDGE: Kind = Kind::Midge(3);
const BOTH: [Kind; 2] = [Kind::NatsServer, MIDGE];

/// Where a server accepts gateways. Its peers know only the relay, by which their messages come
/// and its interest goes.
struct Gate {
    cluster: &'static str,
    port: Port,
    relay: Relay,
}

impl Gate {
    fn new(cluster: &'static str) -> Self {
        let port = Port::reserve();
        Self { cluster, relay: Relay::to(port.address), port }
    }

    /// Its `gateway` block.
    fn knowing(&self, others: &[&Gate]) -> String {
        self.with(&remotes(others))
    }

    fn with(&self, settings: &str) -> String {
        let Self { cluster, port, relay } = self;
        format!("gateway {{\nname: {cluster}, listen: {port}, advertise: {relay}\n{settings}\n}}\n")
    }
}

fn remotes(gates: &[&Gate]) -> String {
    let entries: String = gates.iter().map(|gate| entry(gate.cluster, &gate.relay)).collect();
    format!("gateways: [\n{entries}]\n")
}

fn entry(cluster: &str, address: impl Display) -> String {
    format!("{{name: {cluster}, url: \"nats://{address}\"}}\n")
}

/// A cluster, all of whose servers are routed to the first.
struct Site {
    servers: Vec<Server>,
    gates: Vec<Gate>,
    seed: Port,
}

impl Site {
    fn new(cluster: &'static str, size: usize) -> Self {
        let gates = (0..size).map(|_| Gate::new(cluster)).collect();
        Self { servers: Vec::new(), gates, seed: Port::reserve() }
    }

    /// Starts its next server.
    fn start(&mut self, kind: Kind, others: &[&Gate], config: &str) {
        let (gate, seed) = (&self.gates[self.servers.len()], &self.seed);
        let cluster = match (self.gates.len(), self.servers.len()) {
            (1, _) => String::new(),
            (_, 0) => format!("cluster {{listen: {seed}}}"),
            _ => format!(r#"cluster {{listen: "127.0.0.1:-1", routes: ["nats://{seed}"]}}"#),
        };
        self.servers.push(start(kind, &format!("{}{cluster}\n{config}", gate.knowing(others))));
    }

    fn first(&self) -> &Server {
        &self.servers[0]
    }

    /// Holds back this cluster's interest, and the messages for it.
    fn freeze(&self) {
        self.gates.iter().for_each(|gate| gate.relay.freeze());
    }

    fn mend(&self) {
        self.gates.iter().for_each(|gate| gate.relay.mend());
    }
}

/// Clusters A and B with servers of these kinds and their own further config, linked both ways.
/// Only B is configured with the other.
fn linked(kinds: [&[Kind]; 2], configs: [&str; 2]) -> [Site; 2] {
    let (mut a, mut b) = (Site::new("A", kinds[0].len()), Site::new("B", kinds[1].len()));
    kinds[0].iter().for_each(|&kind| a.start(kind, &[], configs[0]));
    kinds[1].iter().for_each(|&kind| b.start(kind, &[&a.gates[0]], configs[1]));
    for site in [&a, &b] {
        for server in &site.servers {
            server.expect_routes(4 * (site.servers.len() - 1));
            server.expect_gateways(1);
        }
    }
    [a, b]
}

/// Beside gateways, that takes a system account.
fn hub_at(port: &Port) -> String {
    format!("leafnodes {{listen: {port}}}, accounts {{SYS {{}}}}, system_account: SYS")
}

fn leaf_of(port: &Port) -> String {
    format!(r#"leafnodes {{remotes: [{{url: "nats://{port}"}}]}}"#)
}

/// Waits for the one message that is due.
#[track_caller]
fn only_arrival(writer: &mut Connection, reader: &mut Connection) -> Message {
    let mut messages = arrivals(writer, reader);
    assert_eq!(messages.len(), 1, "{messages:?}");
    messages.remove(0)
}

/// What a server of this cluster says of itself, with no URL to dial.
fn info_of(cluster: &str) -> Value {
    json!({
        "server_id": "MOCK", "server_name": "mock", "headers": true,
        "gateway": cluster, "gateway_nrp": true, "gateway_iom": true,
    })
}

/// Dials as a server of this cluster does.
fn enter(gate: &Gate, cluster: &str) -> Connection {
    let mut link = Connection::open(gate.port.address);
    let connect = json!({"verbose": false, "gateway": cluster, "name": "MOCK"});
    link.send(format!("CONNECT {connect}\r\nINFO {}\r\n", info_of(cluster)));
    link
}

/// The next line that starts so, without that start.
#[track_caller]
fn line_after(link: &mut Connection, start: &str) -> String {
    loop {
        if let Some(rest) = link.next().strip_prefix(start.as_bytes()) {
            return String::from_utf8_lossy(rest).trim_end().into();
        }
    }
}

/// Stands for a server that is dialled.
struct Mock(TcpListener);

impl Mock {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    /// The setting that has it dialled as this cluster.
    fn configured_as(&self, cluster: &str) -> String {
        format!("gateways: [{}]\n", entry(cluster, self.0.local_addr().unwrap()))
    }

    #[track_caller]
    fn accept(&self) -> Connection {
        let (stream, _) = poll("a dial", || self.0.accept().ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection::through(Box::new(stream), Value::Null)
    }

    /// Takes a dial through its handshake. The link's `info` is the dialler's.
    #[track_caller]
    fn admit(&self, cluster: &str) -> Connection {
        let mut link = self.accept();
        line_after(link.send(format!("INFO {}\r\n", info_of(cluster))), "CONNECT ");
        link.info = link.expect_info();
        link.send("PONG\r\n");
        link
    }
}
