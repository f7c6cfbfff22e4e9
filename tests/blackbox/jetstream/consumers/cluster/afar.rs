//! Clients that are behind a gateway or a leaf link, on a server without JetStream.

use serde_json::json;

use super::super::{Delivery, LONG, SHORT, expect_event, listen, nanos};
use super::Client;
use crate::support::cluster::{Cluster, NAME};
use crate::support::links::{Port, start};
use crate::support::{Kind, Server, poll};

const MIDGE: Kind = Kind::Midge(1);

/// `jetstream` is what the account has of that.
fn accounts(jetstream: &str) -> String {
    format!(
        "accounts {{ S {{}}, A {{users: [{{user: a}}], {jetstream}}} }}\n\
         system_account: S, no_auth_user: a, default_js_domain {{A: ''}}\n"
    )
}

#[test]
fn their_interest_keeps_pulls_and_push_consumers_going() {
    let (gates, leaves) = ([(); 2].map(|()| Port::reserve()), [(); 2].map(|()| Port::reserve()));
    let cluster = Cluster::of(&[MIDGE; 2], |at| {
        let (accounts, gate, leaves) = (accounts("jetstream: enabled"), &gates[at], &leaves[at]);
        let gateway = format!("gateway {{name: {NAME}, listen: '{gate}'}}");
        format!("{accounts}{gateway}\nleafnodes {{listen: '{leaves}'}}")
    });
    let mut near = Client::with_stream(&cluster[0], json!({"num_replicas": 2}), &["s.a"]);
    // Its own subscription would keep the pulls alive.
    near.inbox.send("UNSUB 1\r\n").sync();
    let gateways = format!("gateways: [{{name: {NAME}, url: 'nats://{}'}}]", gates[1]);
    for link in [
        format!("gateway {{name: far, listen: '127.0.0.1:-1', {gateways}}}"),
        format!("leafnodes {{remotes: [{{url: 'nats://{}', account: A}}]}}", leaves[1]),
    ] {
        let far = start(MIDGE, &format!("{}{link}", accounts("")));
        if link.starts_with("gateway") {
            cluster.running().for_each(|server| drop(server.expect_gateways(1)));
        }
        consume_from(&far, &cluster[0], &mut near);
    }
}

/// The consumers are led by `home`, to which `near` is connected.
fn consume_from(server: &Server, home: &Server, near: &mut Client) {
    near.add("C", json!({}));
    let mut far = Client::of(server);
    let request = json!({"batch": 2, "idle_heartbeat": nanos(SHORT), "expires": nanos(LONG)});
    let first = Delivery::of(poll("a way to the consumer", || {
        Some(far.pull(&request).inbox.message()).filter(|it| !it.is_no_responders())
    }));
    far.expect_status("100 Idle Heartbeat\r\nNats-Last-Consumer: 1\r\nNats-Last-Stream: 1");
    far.ack([&first]);
    far.expect_info(json!({"num_waiting": 1, "ack_floor": [1, 1]}));
    drop(far);
    near.expect_info(json!({"num_waiting": 0}));
    near.delete("C");

    let mut events = listen(home, "$JS.EVENT.ADVISORY.CONSUMER.DELETED.S.P");
    let mut far = listen(server, "out");
    let threshold = nanos(5 * SHORT);
    near.add(
        "P",
        json!({"durable_name": "", "deliver_subject": "out", "inactive_threshold": threshold}),
    );
    assert_eq!(Delivery::of(far.message()).seq, 1);
    drop(far);
    let deleted = json!({"consumer": "P", "action": "delete"});
    expect_event(&mut events, "advisory.v1.consumer_action", deleted);
}
