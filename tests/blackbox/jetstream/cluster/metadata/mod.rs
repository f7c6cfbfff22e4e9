//! The directory of a cluster: the API through any server, placement, limits and operations.

mod calls;
mod histories;
mod limits;
mod operations;
mod placement;
mod stores;

use serde_json::{Value, json};

use crate::jetstream::{Api, assert_error};
use crate::support::cluster::Cluster;
use crate::support::{Kind, Server, assert_fields, eventually, poll};

/// A client that gives no name is in `A`.
const ACCOUNTS: &str = "no_auth_user: a\nsystem_account: SYS\naccounts {\n\
    A { jetstream: enabled, users: [{user: a, password: a}] }\n\
    SYS { users: [{user: sys, password: sys}] }\n}\n";

/// For what nats-server answers in the same way.
fn on_both(size: usize, config: impl Fn(usize) -> String, test: impl Fn(&mut Cluster)) {
    let midges: Vec<_> = (0..size).map(|at| Kind::Midge(at % 3 + 1)).collect();
    for kinds in [vec![Kind::NatsServer; size], midges] {
        eprintln!("on {kinds:?}");
        let mut cluster = Cluster::of(&kinds, &config);
        // nats-server is healthy before its leader knows the others well enough to use them.
        let mut api = Api::of(&cluster[0]);
        let all = json!({"name": "ALL", "num_replicas": 2, "storage": "memory"});
        eventually("room for a stream", || ask(&mut api, "CREATE", all.clone())["error"].is_null());
        api.ok("STREAM.DELETE.ALL", Value::Null);
        test(&mut cluster);
    }
}

fn operator(server: &Server) -> Api {
    Api::over(server.client_with(json!({"user": "sys", "pass": "sys"})))
}

#[track_caller]
fn ask(api: &mut Api, verb: &str, config: Value) -> Value {
    api.call(&format!("STREAM.{verb}.{}", config["name"].as_str().unwrap()), config)
}

/// The names of the servers in an info, sorted.
fn servers(info: &Value) -> Vec<String> {
    let replicas = info["cluster"]["replicas"].as_array().into_iter().flatten();
    let names = replicas.map(|it| &it["name"]).chain([&info["cluster"]["leader"]]);
    let mut names: Vec<_> = names.filter_map(|it| Some(it.as_str()?.to_owned())).collect();
    names.sort();
    names
}

/// Waits until the stream's replicas are all current, on servers that `holds` accepts.
#[track_caller]
fn settled(api: &mut Api, stream: &str, holds: impl Fn(&[String]) -> bool) -> Value {
    poll("the stream to settle", || {
        let info = api.call(&format!("STREAM.INFO.{stream}"), Value::Null);
        let mut replicas = info["cluster"]["replicas"].as_array().into_iter().flatten();
        let is_settled = replicas.all(|it| it["current"] == true) && holds(&servers(&info));
        (is_settled && info["error"].is_null()).then_some(info)
    })
}

#[track_caller]
fn fill(api: &mut Api, subject: &str, count: usize) {
    for _ in 0..count {
        let ack = api.publish(subject, &[], "data");
        assert!(ack["seq"].is_u64(), "{ack}");
    }
}

/// The place of the metadata's leader, as a server sees it.
#[track_caller]
fn leader(server: &Server) -> usize {
    poll("a leader", || {
        let name = server.monitor("/jsz")["meta_cluster"]["leader"].take();
        name.as_str().filter(|name| !name.is_empty()).map(Cluster::place)
    })
}

#[track_caller]
fn expect_streams(server: &Server, count: usize) {
    server.expect_page("/jsz", |page| page["streams"] == count);
}
