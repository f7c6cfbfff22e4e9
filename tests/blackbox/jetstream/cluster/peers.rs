//! How servers find each other, over every kind of link, and whom they leave out.

use serde_json::{Value, json};

use crate::jetstream::{Api, assert_error};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, start};
use crate::support::{Kind, Launch, Server, assert_fields, eventually, get, poll};

const MIDGE: Kind = Kind::Midge(2);
const ACCOUNTS: &str = "no_auth_user: a\nsystem_account: S\naccounts {
    A { jetstream: enabled, users: [{user: a, password: x}] }
    S { users: [{user: s, password: x}] }\n}\n";

fn expect_members(server: &Server, count: usize) {
    server.expect_page("/jsz", |page| page["meta_cluster"]["cluster_size"] == count);
    eventually("health", || get(server.monitor_address(), "/healthz").status == 200);
}

/// Stores a message, and reads it in every way. Interest may take a moment to come from afar.
#[track_caller]
fn use_stream(server: &Server, stream: &str) {
    let (mut api, key) = (Api::of(server), format!("$KV.{stream}.k"));
    let (consumer, config) = (format!("{stream}.c"), json!({"durable_name": "c"}));
    api.ok(
        &format!("CONSUMER.CREATE.{consumer}"),
        json!({"stream_name": stream, "config": config}),
    );
    let mut ask = |subject: &str, payload: &str| {
        let mut answer = || api.send(subject, &[], payload).answer();
        poll(subject, || Some(answer()).filter(|it| !it.headers.starts_with("NATS/1.0 "))).payload
    };
    assert_eq!(serde_json::from_slice::<Value>(&ask(&key, "v")).unwrap()["stream"], stream);
    assert_eq!(ask(&format!("$JS.API.DIRECT.GET.{stream}.{key}"), ""), b"v");
    assert_eq!(ask(&format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}"), ""), b"v");
}

fn bucket(name: &str, replicas: usize) -> Value {
    json!({"name": name, "subjects": [format!("$KV.{name}.>")], "num_replicas": replicas, "allow_direct": true})
}

#[test]
fn servers_notice_each_other_come_and_go() {
    let mut cluster = Cluster::start(3, "");
    cluster[0].expect_log(r#"JetStream peer "s2" is online"#);
    cluster.kill(2);
    cluster[0].expect_log(r#"JetStream peer "s2" is offline"#);
    cluster.freeze(1);
    cluster[0].expect_log(r#"JetStream peer "s1" is offline"#);
    cluster.thaw(1);
    cluster.restart(2);
    cluster[2].expect_log(r#"JetStream peer "s1" is online"#);
}

#[test]
fn a_cluster_needs_names_and_routes() {
    let launch =
        |config: &str| Launch::midge().config(&format!("jetstream {{store_dir: store}}\n{config}"));
    let cluster = "cluster {name: C, listen: '127.0.0.1:-1'}";
    launch(cluster).run().expect_failure(&["requires `server_name`"]);
    launch(&format!("server_name: a\n{cluster}"))
        .run()
        .expect_failure(&["requires configured routes"]);
}

#[test]
fn servers_without_jetstream_pass_calls_on_and_one_with_its_own_is_no_peer() {
    let seed = Port::reserve();
    let member = |kind, name: &str, listen: &str, jetstream: &str| {
        let cluster = format!("cluster {{name: C, listen: '{listen}', routes: ['nats://{seed}']}}");
        start(kind, &format!("server_name: {name}\n{cluster}\n{jetstream}\n{ACCOUNTS}"))
    };
    let (any, on) = ("127.0.0.1:-1", "jetstream {store_dir: store}");
    let first = member(MIDGE, "first", &seed.to_string(), on);
    let _second = member(MIDGE, "second", any, on);
    expect_members(&first, 2);
    for (kind, name) in [(MIDGE, "ours"), (Kind::NatsServer, "theirs")] {
        let bare = member(kind, name, any, "");
        let mut api = Api::of(&bare);
        eventually("an answer", || {
            api.send("$JS.API.INFO", &[], "").answer().payload.starts_with(b"{")
        });
        assert_eq!(api.add_stream(bucket(name, 2))["cluster"]["name"], "C");
        use_stream(&bare, name);
    }

    let stranger = member(Kind::NatsServer, "stranger", any, on);
    first.expect_log(
        r#""stranger" is a nats-server with JetStream. It will never be a JetStream peer"#,
    );
    stranger.expect_log("Route connection created");
    assert_error(&Api::of(&first).call("STREAM.CREATE.wide", bucket("wide", 3)), 10005);
    expect_members(&first, 2);
}

#[test]
fn a_server_without_jetstream_reaches_that_of_nats_server() {
    let ports = [(); 2].map(|()| Port::reserve());
    let routes = format!("routes: ['nats://{}', 'nats://{}']", ports[0], ports[1]);
    let config = |name: &str, listen: String| {
        format!(
            "server_name: {name}\ncluster {{name: C, listen: '{listen}', {routes}}}\n{ACCOUNTS}"
        )
    };
    let stock = [0, 1].map(|at| {
        let config = config(&format!("n{at}"), ports[at].to_string());
        start(Kind::NatsServer, &(config + "jetstream {store_dir: store}"))
    });
    stock.iter().for_each(|server| expect_members(server, 2));
    let bare = start(MIDGE, &config("bare", "127.0.0.1:-1".into()));
    bare.expect_routes(8);
    let mut api = Api::of(&bare);
    eventually("an answer", || {
        api.send("$JS.API.INFO", &[], "").answer().payload.starts_with(b"{")
    });
    eventually("a stream", || api.call("STREAM.CREATE.B", bucket("B", 1))["error"].is_null());
    assert_eq!(api.ok("STREAM.NAMES", Value::Null)["streams"], json!(["B"]));
}

#[test]
fn clusters_share_jetstream_over_gateways() {
    let gates = [(); 3].map(|()| Port::reserve());
    let route = Port::reserve();
    let known = format!(
        "gateways: [{{name: east, urls: ['nats://{}', 'nats://{}']}}, {{name: west, url: 'nats://{}'}}]",
        gates[0], gates[1], gates[2]
    );
    let [east, _other, west] = [(0, "east"), (1, "east"), (2, "west")].map(|(at, name)| {
        let listen = if at == 0 { route.to_string() } else { "127.0.0.1:-1".into() };
        let cluster = format!("cluster {{name: east, listen: '{listen}', routes: ['nats://{route}']}}");
        let (cluster, gate) = (if name == "east" { &cluster } else { "" }, &gates[at]);
        let gateway = format!("gateway {{name: {name}, listen: '{gate}', {known}}}");
        start(MIDGE, &format!("server_name: s{at}\njetstream {{store_dir: store}}\n{cluster}\n{gateway}\n{ACCOUNTS}"))
    });
    [&east, &west].into_iter().for_each(|server| expect_members(server, 3));
    assert_eq!(Api::of(&west).add_stream(bucket("W", 1))["cluster"]["name"], "west");
    let mut placed = bucket("E", 2);
    placed["placement"] = json!({"cluster": "east"});
    assert_eq!(Api::of(&west).add_stream(placed)["cluster"]["name"], "east");
    use_stream(&west, "E");
    use_stream(&east, "W");
}

#[test]
fn a_leaf_in_the_hubs_domain_extends_it_and_one_in_another_does_not() {
    let port = Port::reserve();
    let hub = Cluster::of(&[MIDGE; 2], |at| {
        let leaves =
            if at == 0 { format!("leafnodes {{listen: '{port}'}}") } else { String::new() };
        format!("jetstream {{store_dir: store, domain: hub}}\n{leaves}\n{ACCOUNTS}")
    });
    let leaf = |name: &str, jetstream: &str| {
        let remotes = format!(
            "[{{url: 'nats://a:x@{port}', account: A}}, {{url: 'nats://s:x@{port}', account: S}}]"
        );
        let jetstream = format!("store_dir: store, {jetstream}");
        start(
            MIDGE,
            &format!(
                "server_name: {name}\njetstream {{{jetstream}}}\nleafnodes {{remotes: {remotes}}}\n{ACCOUNTS}"
            ),
        )
    };
    let (near, far) =
        (leaf("near", "domain: hub, extension_hint: will_extend"), leaf("far", "domain: far"));
    near.expect_log(r#"Extending JetStream domain "hub""#);
    [&near, &hub[1]].into_iter().for_each(|server| expect_members(server, 3));
    far.expect_leaves(2);
    assert_eq!(Api::of(&near).add_stream(bucket("N", 1))["cluster"]["leader"], "near");
    Api::of(&hub[1]).add_stream(bucket("H", 2));
    use_stream(&near, "H");
    use_stream(&hub[1], "N");
    assert_eq!(Api::of(&far).ok("STREAM.NAMES", Value::Null)["total"], 0);
}

#[test]
fn monitoring_shows_the_groups_and_who_lacks_a_leader() {
    let mut cluster = Cluster::start(3, "");
    let mut api = Api::of(&cluster[0]);
    let info = api.add_stream(bucket("B", 3))["cluster"].take();
    api.ok("CONSUMER.CREATE.B.c", json!({"stream_name": "B", "config": {"durable_name": "c"}}));
    let (at, group) = (Cluster::place(info["leader"].as_str().unwrap()), &info["raft_group"]);
    cluster
        .running()
        .for_each(|server| _ = server.expect_page("/jsz", |page| page["ha_assets"] == 3));
    cluster.expect_healthy();

    let jsz = cluster[at].monitor("/jsz?consumers=true&raft=true");
    let detail = &jsz["account_details"][0]["stream_detail"][0];
    assert_eq!((&detail["stream_raft_group"], &jsz["streams_leader"]), (group, &json!(1)), "{jsz}");
    assert_eq!(detail["consumer_raft_groups"][0]["name"], "c");
    let follower = &cluster[(at + 1) % 3];
    let led = follower.monitor("/jsz?streams=true&stream-leader-only=true");
    assert!(led["account_details"][0]["stream_detail"].is_null(), "{led}");
    let is_leader =
        |server: &&Server| get(server.monitor_address(), "/jsz?leader-only=true").status == 200;
    assert_eq!(cluster.running().filter(is_leader).count(), 1);

    let name = group.as_str().unwrap();
    assert_eq!(follower.monitor("/raftz")["$SYS"].as_object().unwrap().len(), 3);
    let [own, led] = [&cluster[at], follower]
        .map(|it| it.monitor(&format!("/raftz?group={name}"))["$SYS"][name].take());
    assert_fields(&own, json!({"state": "LEADER", "size": 3, "quorum_needed": 2}));
    assert_fields(&led, json!({"state": "FOLLOWER", "leader": own["id"], "term": own["term"]}));
    assert!(own["peers"][led["id"].as_str().unwrap()]["last_replicated_index"].is_u64(), "{own}");

    (1..3).for_each(|step| cluster.kill((at + step) % 3));
    let says =
        |path: &str, words: &str| get(cluster[at].monitor_address(), path).body.contains(words);
    eventually("trouble", || {
        says("/healthz?details=true", "'$G > B' is not current: it has no leader")
    });
    eventually("no leader", || says("/healthz?js-meta-only=true&details=true", "meta leader"));
    assert!(!says("/healthz?js-meta-only=true&details=true", "$G > B"));
    assert!(says("/healthz?js-server-only=true", "ok"));
}
