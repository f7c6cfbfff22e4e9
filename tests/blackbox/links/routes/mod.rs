//! Routes, between midge and nats-server at either end.

mod clients;
mod compression;
mod handshakes;
mod lanes;
mod manual;
mod mesh;
mod names;
mod permissions;
mod pools;
mod replacement;
mod security;
mod stranger;
mod traffic;

use std::fmt::Display;
use std::ops::Deref;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::reload::reload;
use crate::support::links::{Port, arrived, on_every_pair, on_our_pairs, settle};
use crate::support::pki::Certificate;
use crate::support::{Connection, Kind, Launch, Server, eventually};

const STOCK: Kind = Kind::NatsServer;
const MIDGE: Kind = Kind::Midge(3);
/// Each kind as the first, the second and the third of a cluster, among servers of the other.
const TRIOS: [[Kind; 3]; 5] = [
    [MIDGE, MIDGE, MIDGE],
    [MIDGE, STOCK, STOCK],
    [STOCK, MIDGE, STOCK],
    [STOCK, STOCK, MIDGE],
    [STOCK, MIDGE, MIDGE],
];

static CA: LazyLock<Certificate> = LazyLock::new(|| Certificate::authority("Test CA"));

/// What goes into a server's config file.
#[derive(Clone)]
struct Plan {
    cluster_name: Option<&'static str>,
    routes: Vec<String>,
    /// In the `cluster` block, and outside it.
    inside: String,
    outside: String,
}

struct Node {
    server: Server,
    port: Port,
    plan: Plan,
}

fn plan(inside: &str) -> Plan {
    Plan { cluster_name: Some("C"), routes: Vec::new(), inside: inside.into(), outside: "".into() }
}

impl Plan {
    fn named(self, cluster_name: Option<&'static str>) -> Self {
        Self { cluster_name, ..self }
    }

    fn beside(self, outside: &str) -> Self {
        Self { outside: outside.into(), ..self }
    }

    fn to(mut self, address: impl Display) -> Self {
        self.routes.push(format!("nats://{address}"));
        self
    }

    fn text(&self, port: &Port) -> String {
        let Self { inside, outside, routes, .. } = self;
        let name = self.cluster_name.map(|name| format!("name: {name}")).unwrap_or_default();
        format!("{outside}\ncluster {{\n{name}\nlisten: {port}\nroutes: {routes:?}\n{inside}\n}}")
    }

    #[track_caller]
    fn start(self, kind: Kind) -> Node {
        self.launch(Launch::of(kind), Port::reserve())
    }

    #[track_caller]
    fn launch(self, launch: Launch, port: Port) -> Node {
        let server = launch.config(&self.text(&port)).monitored().start();
        // nats-server says that it is ready before this.
        server.expect_log("Listening for route connections");
        Node { server, port, plan: self }
    }
}

impl Node {
    #[track_caller]
    fn replan(&mut self, change: impl FnOnce(&mut Plan)) {
        change(&mut self.plan);
        reload(&mut self.server, &self.plan.text(&self.port));
    }

    /// Reloads it with other settings in its `cluster` block.
    #[track_caller]
    fn reload(&mut self, inside: &str) {
        self.replan(|plan| plan.inside = inside.into());
    }

    #[track_caller]
    fn replace(self, signal: i32, kind: Kind) -> Self {
        Self { server: self.server.replace(signal, kind), ..self }
    }

    /// One field of each route, in order.
    fn of_routes(&self, field: &str) -> Vec<Value> {
        of_routes(&self.monitor("/routez"), field)
    }

    /// Waits until its routes have told it of exactly these patterns, servers' and probes' apart.
    #[track_caller]
    fn expect_interest(&self, patterns: &[&str]) {
        self.expect_page("/routez?subs=1", |page| {
            let lists = of_routes(page, "subscriptions_list");
            let all = lists.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str);
            let mut heard: Vec<_> =
                all.filter(|pattern| !pattern.starts_with(['$', '_'])).collect();
            heard.sort();
            heard == patterns
        });
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn of_routes(page: &Value, field: &str) -> Vec<Value> {
    let routes = page["routes"].as_array().expect("a list of routes");
    let mut values: Vec<_> = routes.iter().map(|route| route[field].clone()).collect();
    values.sort_by_key(Value::to_string);
    values
}

/// The second dials the first. Returns when each has `routes` connections.
#[track_caller]
fn pair(kinds: [Kind; 2], [first, second]: [Plan; 2], routes: usize) -> [Node; 2] {
    let first = first.start(kinds[0]);
    let second = second.to(&first.port).start(kinds[1]);
    first.expect_routes(routes);
    second.expect_routes(routes);
    [first, second]
}

/// The others dial the first, and learn of each other.
#[track_caller]
fn trio(kinds: [Kind; 3], plan: Plan) -> [Node; 3] {
    eprintln!("=== {kinds:?}");
    let seed = plan.clone().start(kinds[0]);
    let [second, third] = [1, 2].map(|place| plan.clone().to(&seed.port).start(kinds[place]));
    let nodes = [seed, second, third];
    nodes.iter().for_each(|node| drop(node.expect_routes(8)));
    nodes
}

/// Checks that a message from each server comes once to a subscriber on each other.
#[track_caller]
fn expect_mesh<'a>(nodes: impl IntoIterator<Item = &'a Node>) {
    expect_exchange(nodes.into_iter().map(|node| node.client()).collect());
}

#[track_caller]
fn expect_exchange(mut clients: Vec<Connection>) {
    static ROUNDS: AtomicUsize = AtomicUsize::new(0);
    for from in 0..clients.len() {
        for to in (0..clients.len()).filter(|&to| to != from) {
            let [writer, reader] = clients.get_disjoint_mut([from, to]).unwrap();
            let subject = format!("_mesh.{}", ROUNDS.fetch_add(1, Ordering::Relaxed));
            reader.send(format!("SUB {subject} {subject}\r\n"));
            settle(writer, reader);
            assert_eq!(passed(writer, &[&subject], reader), [subject], "from {from} to {to}");
        }
    }
}

/// Those of `subjects` that reach `reader`.
#[track_caller]
fn passed(writer: &mut Connection, subjects: &[&str], reader: &mut Connection) -> Vec<String> {
    for subject in subjects {
        writer.publish(subject, "x");
    }
    arrived(writer, reader)
}

/// Writes the files that [`TLS`] names.
fn certified(kind: Kind, certificate: &Certificate) -> Launch {
    let launch = Launch::of(kind).file("ca.pem", CA.pem()).file("server.pem", certificate.pem());
    launch.file("server.key", certificate.key.serialize_pem())
}

/// Its timeout suits a loaded machine.
const TLS: &str = "cert_file: server.pem, key_file: server.key, ca_file: ca.pem, timeout: 60";
