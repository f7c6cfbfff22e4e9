//! `/leafz`, `/routez`, `/gatewayz`, and the links' parts of `/varz` and `/shardz`. Each scene is
//! played to nats-server and to midge, and their pages must agree.

use serde_json::{Value, json};

use crate::support::links::{Port, start};
use crate::support::{Kind, Server, get};

const MIDGE: Kind = Kind::Midge(3);
const ACCOUNTS: &str = "accounts { A { users: [{ user: a, password: a }] }, S {} }
    system_account: S, no_auth_user: a";
/// They differ from run to run, or with what the servers say among themselves.
#[rustfmt::skip]
const VARYING: &[&str] = &[
    "server_id", "remote_id", "id", "rid", "cid", "port", "cluster_port",
    "now", "start", "last_activity", "uptime", "idle", "rtt", "pending_size", "pending_bytes",
    "in_msgs", "out_msgs", "in_bytes", "out_bytes", "subscriptions", "num_subs",
];
/// The servers differ in them, as docs/monitoring.md says.
const LEFT_OUT: &[&str] = &["sid", "msgs", "account_tag", "interest_only_threshold", "shard"];

/// Keeps only the type of what varies, and only the scene's own subscriptions.
fn steady(value: &Value) -> Value {
    match value {
        Value::Object(fields) => (fields.iter())
            .filter(|(name, _)| !LEFT_OUT.contains(&name.as_str()))
            // nats-server does not say which account a route's subscription is in.
            .filter(|(name, _)| *name != "account" || !fields.contains_key("subject"))
            .map(|(name, value)| match value {
                Value::String(id) if id.len() == 56 => (name, json!("an id")),
                _ if VARYING.contains(&name.as_str()) => (name, json!(value.is_string())),
                _ => (name, steady(value)),
            })
            .filter(|(name, value)| !name.starts_with("subscriptions_list") || *value != json!([]))
            .map(|(name, value)| (name.clone(), value))
            .collect(),
        Value::Array(items) => {
            let is_servers = |item: &&Value| {
                let subject = item.as_str().or(item["subject"].as_str());
                subject.is_some_and(|it| it.starts_with(['$', '_']))
            };
            let mut items: Vec<_> = items.iter().filter(|it| !is_servers(it)).map(steady).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        other => other.clone(),
    }
}

fn pages(server: &Server, paths: &[&str]) -> Vec<Value> {
    paths.iter().map(|path| steady(&server.monitor(path))).collect()
}

fn link_parts_of_varz(server: &Server) -> Value {
    let varz = server.varz();
    let names = ["cluster", "gateway", "leaf", "routes", "remotes", "leafnodes"];
    let mut parts: Value = names.into_iter().map(|name| (name, steady(&varz[name]))).collect();
    parts["connect_urls"] = varz["connect_urls"].as_array().map(Vec::len).into();
    parts
}

#[track_caller]
fn assert_agree(scene: impl Fn(Kind) -> Vec<Value>) {
    let [theirs, ours] = [Kind::NatsServer, MIDGE].map(scene);
    for (theirs, ours) in theirs.iter().zip(&ours) {
        assert!(ours == theirs, "midge has\n{ours}\nand nats-server\n{theirs}");
    }
}

/// Sends one message each way, and waits until `path` lists the peer's interest.
fn converse(server: &Server, peer: &Server, path: &str) -> impl Sized + use<> {
    let (mut near, mut far) = (server.client(), peer.client());
    near.send("SUB near 1\r\n").sync();
    far.send("SUB far 1\r\nSUB jobs workers 2\r\n").sync();
    let lists = |subject: &'static str| move |page: &Value| page.to_string().contains(subject);
    server.expect_page(path, lists("\"far\""));
    server.expect_page(path, lists("\"jobs\""));
    peer.expect_page(path, lists("\"near\""));
    near.publish("far", "12345");
    far.message();
    far.publish("near", "123");
    near.message();
    (near, far)
}

fn traffic(link: &Value) -> Value {
    json!([link["in_msgs"], link["in_bytes"], link["out_msgs"], link["out_bytes"]])
}

#[test]
fn without_links_the_pages_are_empty() {
    assert_agree(|kind| {
        let server = start(kind, "server_name: lone");
        for path in ["/leafz?subs=detail", "/routez?subs=x", "/gatewayz?accs=x", "/gatewayz?subs=x"]
        {
            assert_eq!(get(server.monitor_address(), path).status, 400, "{path}");
        }
        let mut all = pages(&server, &["/leafz", "/routez", "/gatewayz"]);
        all.push(link_parts_of_varz(&server));
        all
    });
}

#[test]
fn leafz_shows_a_hub_and_a_spoke() {
    let port = Port::reserve();
    let hub = format!(
        "server_name: hub, {ACCOUNTS}\nleafnodes {{ listen: '{port}', compression: s2_best }}"
    );
    let spoke = format!(
        "server_name: spoke, {ACCOUNTS}
        leafnodes {{ remotes: [{{
            url: 'nats://a:a@{port}', account: A, deny_imports: i, compression: s2_fast
        }}] }}"
    );
    for (own, other) in [(&hub, &spoke), (&spoke, &hub)] {
        assert_agree(|kind| {
            let (server, peer) = (start(kind, own), start(Kind::NatsServer, other));
            let _clients = converse(&server, &peer, "/leafz?subs=1");
            let mut all = pages(&server, &["/leafz", "/leafz?subs=1&acc=A", "/leafz?acc=S"]);
            all.extend([
                link_parts_of_varz(&server),
                traffic(&server.monitor("/leafz")["leafs"][0]),
            ]);
            let varz = server.varz();
            let totals = ["in_msgs", "in_client_msgs", "in_client_bytes", "out_client_bytes"];
            all.extend(totals.map(|name| json!({ name: varz[name] })));
            all
        });
    }
}

#[test]
fn routez_shows_the_pool_at_either_end() {
    let port = Port::reserve();
    let config = |name: &str, rest: &str| {
        format!(
            "server_name: {name}, {ACCOUNTS}
            cluster {{ name: east, accounts: [A], {rest}
                permissions {{ import {{ deny: {name} }}, export: '>' }} }}"
        )
    };
    let seed = config("seed", &format!("listen: '{port}'"));
    let joiner = config("joiner", &format!("listen: '127.0.0.1:-1', routes: ['nats://{port}']"));
    for (own, other) in [(&seed, &joiner), (&joiner, &seed)] {
        assert_agree(|kind| {
            let (server, peer) = (start(kind, own), start(Kind::NatsServer, other));
            let _clients = converse(&server, &peer, "/routez?subs=1");
            peer.expect_routes(5);
            let page = server.expect_routes(5);
            let pinned = page["routes"].as_array().unwrap().iter().find(|it| it["account"] == "A");
            let mut all = pages(&server, &["/routez", "/routez?subs=true", "/routez?subs=detail"]);
            all.extend([link_parts_of_varz(&server), traffic(pinned.unwrap())]);
            all
        });
    }
}

#[test]
fn gatewayz_shows_both_directions() {
    let [east, west] = [(); 2].map(|()| Port::reserve());
    assert_agree(|kind| {
        let peer = format!("{ACCOUNTS}\ngateway {{ name: west, listen: '{west}' }}");
        let peer = start(Kind::NatsServer, &peer);
        let config = format!(
            "{ACCOUNTS}\ngateway {{ name: east, listen: '{east}', connect_retries: 2
                gateways: [{{ name: west, url: 'nats://{west}' }}] }}"
        );
        let server = start(kind, &config);
        let _clients = converse(&server, &peer, "/gatewayz?accs=1&subs=1");
        let paths = [
            "/gatewayz",
            "/gatewayz?gw_name=west&acc_name=A",
            "/gatewayz?acc_name=A&subs=1",
            "/gatewayz?acc_name=missing",
        ];
        let others = server.monitor("/gatewayz?gw_name=north");
        assert!(others["inbound_gateways"]["west"].is_null());
        assert!(others["outbound_gateways"]["west"].is_null());
        let mut all = pages(&server, &paths);
        all.push(link_parts_of_varz(&server));
        all
    });
}

#[test]
fn links_spread_over_the_shards_and_a_freed_place_is_taken_next() {
    let port = Port::reserve();
    let hub = start(MIDGE, &format!("leafnodes {{ listen: '{port}' }}"));
    let join = |count| {
        let leaf =
            start(Kind::NatsServer, &format!("leaf {{ remotes: [{{ url: 'nats://{port}' }}] }}"));
        hub.expect_leaves(count);
        leaf
    };
    let mut leaves: Vec<_> = (1..=4).map(join).collect();
    assert_eq!(hub.per_shard::<usize>("leafnodes"), [2, 1, 1]);
    leaves.remove(2);
    hub.expect_leaves(3);
    leaves.push(join(4));
    assert_eq!(hub.per_shard::<usize>("leafnodes"), [2, 1, 1]);
    assert_eq!(hub.monitor("/leafz")["leafs"][3]["shard"], 2);
    assert_eq!(hub.per_shard::<usize>("connections"), [0; 3]);
}
