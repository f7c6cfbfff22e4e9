//! What Prometheus is given.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::json;

use super::{Caller, JETSTREAM, Metrics};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, settle, start};
use crate::support::{Kind, Server, assert_contains, eventually, get, isolated, on_each, tool};

/// Has promtool parse and lint it, and returns the names of its families.
#[track_caller]
fn check(server: &Server) -> BTreeSet<String> {
    let response = get(server.monitor_address(), "/metrics");
    assert_contains(&response.head, "content-type: text/plain; version=0.0.4");
    fs::write(server.path("scrape"), &response.body).unwrap();
    let mut promtool = isolated(tool("promtool"), &server.path(""));
    promtool.args(["check", "metrics"]).stdin(File::open(server.path("scrape")).unwrap());
    let output = promtool.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let types = response.body.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    types.map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn metrics_count_exactly_and_keep_to_their_limit() {
    let accounts = "accounts { A { jetstream: on, users: [{user: a, password: a}] }, B {} }";
    on_each([Kind::Midge(1), Kind::Midge(3)], &format!("{JETSTREAM}{accounts}"), |server| {
        let login = || server.client_with(json!({"user": "a", "pass": "a"}));
        let (mut writer, mut reader) = (login(), login());
        reader.send("SUB a 1\r\nSUB a 2\r\n").sync();
        writer.publish("a", "hello").publish("nobody", "abc").sync();
        assert_eq!(reader.messages().len(), 2);
        let metrics = Metrics::of(server, "");
        let traffic = [
            ("connections", 2),
            ("received_messages_total", 2),
            ("received_bytes_total", 8),
            ("sent_messages_total", 2),
            ("sent_bytes_total", 10),
        ];
        metrics.expect("midge_", "", &traffic);
        metrics.expect("midge_account_", r#"{account="A"}"#, &traffic);
        metrics.expect("midge_account_", r#"{account="B"}"#, &traffic.map(|(name, _)| (name, 0)));
        metrics.expect("midge_", "", &[("subscriptions", 2), ("no_interest_messages_total", 1)]);
        let per_shard = metrics.family("midge_shard_connections").into_iter().map(|it| it.1);
        assert_eq!(Vec::from_iter(per_shard), server.per_shard::<f64>("connections"));

        let mut caller = Caller::over(writer);
        caller.add_stream("S", json!({}));
        caller.add_stream("T", json!({}));
        caller.add_consumer("S", "C", 7);
        caller.ask("$JS.API.CONSUMER.CREATE.S", json!({"stream_name": "S", "config": {}}));
        let flushes = |metrics: &Metrics| -> f64 {
            metrics.family("midge_disk_flush_seconds_count").iter().map(|it| it.1).sum()
        };
        let before = flushes(&Metrics::of(server, ""));
        caller.store("S", 5);
        let first = caller.pull("S", "C");
        caller.pull("S", "C");
        caller.ack(&first);
        let metrics = Metrics::of(server, "");
        assert!(flushes(&metrics) >= before + 5.0, "each acknowledgement waits for a flush");
        let stream = [("messages", 5), ("first_sequence", 1), ("last_sequence", 5), ("leader", 1)];
        metrics.expect("midge_stream_", r#"{account="A",stream="S"}"#, &stream);
        let consumer = [
            ("pending_messages", 3),
            ("ack_pending_messages", 1),
            ("ack_pending_limit", 7),
            ("deliveries_total", 2),
            ("ack_floor_sequence", 1),
        ];
        metrics.expect("midge_consumer_", r#"{account="A",stream="S",consumer="C"}"#, &consumer);
        assert_eq!(metrics.family("midge_consumer_leader").len(), 1, "only the durable");
        check(server);

        let few = Metrics::of(server, "limit=1");
        let kept = (r#"midge_stream_messages{account="A",stream="S"}"#, 5.0);
        assert_eq!(few.family("midge_stream_messages"), [kept]);
        assert_eq!(few.get(r#"midge_metrics_omitted{kind="stream"}"#), 1.0);
        assert_eq!(few.get("midge_jetstream_streams"), 2.0);
        for query in ["limit=-1", "limit=many", "grace=1s"] {
            let response = get(server.monitor_address(), &format!("/metrics?{query}"));
            assert_eq!(response.status, 400, "{query}");
            assert_contains(&response.body, &query[..5]);
        }
    });
}

#[test]
fn no_name_breaks_out_of_its_label() {
    let config = "accounts { 'a\"}1,b=\"\\' {} }";
    let server = start(Kind::Midge(1), &format!("server_name: 'x\",y=\"z'\n{config}"));
    check(&server);
    let metrics = Metrics::of(&server, "");
    assert_eq!(metrics.get(r#"midge_account_connections{account="a\"}1,b=\"\\"}"#), 0.0);
    assert_contains(metrics.family("midge_server_info")[0].0, r#"{server_name="x\",y=\"z","#);
}

#[test]
fn a_cluster_has_every_family_that_the_manual_lists_and_no_other() {
    let port = Port::reserve();
    let cluster = Cluster::of(&[Kind::Midge(2), Kind::Midge(1), Kind::Midge(1)], |at| match at {
        0 => format!("leafnodes {{ listen: {port} }}"),
        _ => String::new(),
    });
    let remote = format!("server_name: edge\nleafnodes {{ remotes: [{{url: 'nats://{port}'}}] }}");
    let leaf = start(Kind::Midge(1), &remote);
    settle(&mut leaf.client(), &mut cluster[0].client());
    let mut caller = Caller::over(cluster[0].client());
    caller.add_stream("S", json!({"num_replicas": 3, "max_bytes": 1 << 20}));
    caller.add_stream("M", json!({"num_replicas": 3, "mirror": {"name": "S"}}));
    caller.add_consumer("S", "C", 7);

    for group in [["", "", ""], ["$G", "S", ""], ["$G", "S", "C"]] {
        let [account, stream, consumer] = group;
        let labels = format!(r#"{{account="{account}",stream="{stream}",consumer="{consumer}"}}"#);
        eventually("one leader, whom all follow", || {
            let all = Vec::from_iter(cluster.running().map(|server| Metrics::of(server, "")));
            let sum = |name: &str| -> f64 {
                all.iter().filter_map(|it| it.0.get(&format!("midge_raft_{name}{labels}"))).sum()
            };
            (sum("leader"), sum("has_leader"), sum("current")) == (1.0, 3.0, 3.0)
                && sum("elections_total") >= 3.0
        });
    }
    let metrics = Metrics::of(&cluster[0], "");
    let edge = r#"{kind="leaf",peer="edge",account="$G"}"#;
    assert_eq!(metrics.get(r#"midge_links{kind="leaf"}"#), 1.0);
    assert_eq!(metrics.get(&format!("midge_peer_links{edge}")), 1.0);
    assert!(metrics.get(&format!("midge_peer_received_messages_total{edge}")) >= 1.0);

    let manual = include_str!("../../../docs/metrics.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let names = rows.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let is_metric = |name: &&str| name.starts_with("midge_") || name.starts_with("process_");
    let listed: BTreeSet<_> = names.filter(is_metric).map(String::from).collect();
    // Some only a leader has, or a link whose round trip has been measured.
    let mut served = BTreeSet::new();
    eventually("all that are listed", || {
        served.extend(cluster.running().flat_map(check));
        eprintln!("not yet served: {:?}", Vec::from_iter(listed.difference(&served)));
        listed.is_subset(&served)
    });
    assert_eq!(Vec::from_iter(served.difference(&listed)), [""; 0]);
}
