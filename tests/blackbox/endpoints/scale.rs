//! Lists that take a shard many slices. Its turns are counted, so no test needs a stopwatch.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{cid, column, expect_closed};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, start};
use crate::support::{Kind, Server, assert_fields};

const SUBSCRIPTIONS: usize = 30_000;

/// The page, and how many turns the first shard took meanwhile.
fn counting_turns(server: &Server, path: &str) -> (Value, u64) {
    let turns = || server.per_shard::<u64>("turns")[0];
    let (before, page) = (turns(), server.monitor(path));
    (page, turns() - before)
}

fn distinct(values: &[Value]) -> usize {
    values.iter().map(Value::to_string).collect::<BTreeSet<_>>().len()
}

#[test]
fn long_lists_of_subscriptions_come_whole_and_in_slices() {
    let port = Port::reserve();
    let server = start(Kind::Midge(2), &format!("leaf {{ listen: '{port}' }}"));
    let [mut many, mut few] = server.clients();
    let subscribe = |count| (0..count).map(|n| format!("SUB s.{n} {n}\r\n")).collect::<String>();
    many.send(subscribe(SUBSCRIPTIONS)).sync();
    few.send("SUB other.a a\r\nSUB other.b b\r\n").sync();

    let mut sids = Vec::new();
    for offset in [0, 10_001, 20_002] {
        let page = server.monitor(&format!("/subsz?subs=1&offset={offset}&limit=10001"));
        assert_eq!(page["total"], SUBSCRIPTIONS + 2);
        sids.extend(column(&page["subscriptions_list"], "sid"));
    }
    assert_eq!([sids.len(), distinct(&sids)], [SUBSCRIPTIONS + 2; 2]);

    let (page, turns) = counting_turns(&server, "/connz?subs=1&limit=1");
    let subjects = page["connections"][0]["subscriptions_list"].as_array().unwrap();
    assert_eq!([subjects.len(), distinct(subjects)], [SUBSCRIPTIONS; 2]);
    assert!(turns >= SUBSCRIPTIONS as u64 / 1024, "{turns} turns");

    let leaf = start(Kind::Midge(1), &format!("leaf {{ remotes: [{{ url: 'nats://{port}' }}] }}"));
    let is_told =
        |page: &Value| page["leafs"][0]["subscriptions"].as_u64() > Some(SUBSCRIPTIONS as u64);
    leaf.expect_page("/leafz", is_told);
    let page = leaf.expect_page("/leafz?subs=1", |page| {
        let subjects = page["leafs"][0]["subscriptions_list"].as_array().into_iter().flatten();
        subjects.filter(|it| it.as_str().unwrap().starts_with("s.")).count() == SUBSCRIPTIONS
    });
    let subjects = page["leafs"][0]["subscriptions_list"].as_array().unwrap();
    assert_eq!(subjects.len(), distinct(subjects));

    // What is remembered of a closed connection has a bound.
    many.finish_sending().expect_close();
    let closed = server.monitor(&format!("/connz?state=closed&subs=1&cid={}", cid(&many)));
    assert_eq!(closed["connections"][0]["subscriptions"], SUBSCRIPTIONS);
    let kept = closed["connections"][0]["subscriptions_list"].as_array().unwrap().len();
    assert!((10..200).contains(&kept), "{kept}");
}

#[test]
fn more_connections_than_a_slice_holds_are_each_counted_once() {
    // Just over one slice, so that the tests together stay within a low limit on descriptors.
    const COUNT: usize = 264;
    let server = start(Kind::Midge(1), "");
    let mut clients: Vec<_> = (0..COUNT).map(|_| server.client()).collect();
    clients.iter_mut().for_each(|client| _ = client.publish("a", "12").sync());
    let listed = column(&server.monitor("/connz")["connections"], "cid");
    assert_eq!(listed, clients.iter().map(cid).collect::<Vec<_>>());

    // Those that stay are in the second slice.
    clients.drain(..COUNT - 4);
    assert_eq!(
        distinct(&column(&expect_closed(&server, COUNT - 4)["connections"], "cid")),
        COUNT - 4
    );
    let stats = server.monitor("/accstatz")["account_statz"][0].take();
    assert_eq!(stats["conns"], 4);
    assert_fields(&stats["received"], json!({"msgs": COUNT, "bytes": 2 * COUNT}));
}

#[test]
fn one_streams_consumers_come_whole_and_in_slices() {
    const COUNT: usize = 140;
    let alone = start(Kind::Midge(1), "jetstream { store_dir: store }");
    let cluster = Cluster::of(&[Kind::Midge(1); 2], |_| String::new());
    for servers in [vec![&alone], cluster.running().collect()] {
        let mut client = servers[0].client();
        client.send("SUB reply 1\r\n");
        let mut call = |subject: &str, body: Value| {
            let body = body.to_string();
            client.send(format!("PUB $JS.API.{subject} reply {}\r\n{body}\r\n", body.len()));
            let reply: Value = serde_json::from_slice(&client.message().payload).unwrap();
            assert_fields(&reply, json!({"error": null}));
        };
        let expected = Vec::from_iter((0..COUNT).map(|number| format!("c{number:03}")));
        for (stream, consumers) in [("S", &expected[..]), ("T", &expected[..1])] {
            call(&format!("STREAM.CREATE.{stream}"), json!({"name": stream, "storage": "memory"}));
            for name in consumers.iter().rev() {
                let request = json!({"stream_name": stream, "config": {"durable_name": name}});
                call(&format!("CONSUMER.CREATE.{stream}.{name}"), request);
            }
        }

        let (mut listed, mut counted) = (Vec::new(), 0);
        for server in servers {
            let page = server.monitor("/jsz?consumers=1");
            counted += page["consumers"].as_u64().unwrap();
            let streams = page["account_details"][0]["stream_detail"].as_array();
            listed.extend(
                streams.into_iter().flatten().map(|it| column(&it["consumer_detail"], "name")),
            );
        }
        listed.sort_by_key(Vec::len);
        assert_eq!((json!(listed), counted), (json!([["c000"], expected]), COUNT as u64 + 1));
    }
    // The reports that count the turns take two of them.
    let (_, turns) = counting_turns(&alone, "/jsz?consumers=1");
    assert!(turns >= 2 + COUNT.div_ceil(128) as u64, "{turns} turns");
}
