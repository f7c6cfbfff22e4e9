//! Interest and messages.

use super::stranger::{join, quiet};
use super::*;
use crate::support::links::arrivals;
use crate::support::{KIB, MIB, Relay, Toward, number_in, numbered};

#[test]
fn one_copy_crosses_and_none_without_interest() {
    on_every_pair(|acceptor, dialler| {
        let first = plan("").start(acceptor);
        let relay = Relay::to(first.port.address);
        let second = plan("").to(&relay).start(dialler);
        let (mut readers, mut writer) = (first.clients::<3>(), second.client());
        for reader in &mut readers {
            reader.send("SUB a.b 1\r\nSUB a.* 2\r\nSUB a.> q 3\r\nSUB gone 4\r\nUNSUB 4\r\n");
            settle(&mut writer, reader);
        }
        writer.publish("a.b", "wanted").publish("gone", "spurned");
        let copies = readers.iter_mut().map(|reader| arrived(&mut writer, reader).len());
        assert_eq!(copies.sum::<usize>(), 3 + 3 + 1);
        let record = relay.record(Toward::Acceptor);
        assert_eq!(["wanted", "spurned"].map(|payload| record.matches(payload).count()), [1, 0]);
    });
}

#[test]
fn messages_keep_their_order_headers_and_reply_subjects() {
    on_every_pair(|acceptor, dialler| {
        let nodes = pair([acceptor, dialler], [plan(""), plan("")], 4);
        for from in [0, 1] {
            let (mut writer, mut reader) = (nodes[from].client(), nodes[1 - from].client());
            reader.send(format!("SUB n.{from}.* 1\r\n"));
            settle(&mut writer, &mut reader);
            for number in 0..300 {
                let size = if number % 50 == 0 { 70_000 } else { number };
                writer.publish(&format!("n.{from}.{}", number % 7), numbered(number, size));
            }
            writer.send(format!("HPUB n.{from}.h back 18 21\r\nNATS/1.0\r\nA: b\r\n\r\n300\r\n"));
            let messages = arrivals(&mut writer, &mut reader);
            assert!(messages.iter().map(number_in).eq(0..=300));
            assert_eq!(
                (messages[300].header("A"), &messages[300].reply),
                ("b", &Some("back".into()))
            );
        }
    });
}

#[test]
fn a_queue_group_is_shared_by_member_and_not_by_server() {
    const COUNT: usize = 1000;
    for kinds in [TRIOS[0], TRIOS[1], TRIOS[4]] {
        let nodes = trio(kinds, plan(""));
        let mut writer = nodes[0].client();
        let [mut one, mut four] = [&nodes[1], &nodes[2]].map(|node| node.client());
        one.send("SUB jobs q 1\r\n");
        four.send((1..=5).map(|sid| format!("SUB jobs q {sid}\r\n")).collect::<String>());
        four.send("UNSUB 5\r\n");
        settle(&mut writer, &mut one);
        settle(&mut writer, &mut four);
        let few = passed(&mut writer, &["jobs"; COUNT], &mut one).len();
        assert_eq!(few + arrived(&mut writer, &mut four).len(), COUNT);
        // Seven standard deviations from a fifth.
        assert!((110..290).contains(&few), "{few}");
    }
}

#[test]
fn neither_interest_nor_messages_take_a_second_hop() {
    for kind in [STOCK, MIDGE] {
        let node = quiet("").start(kind);
        let mut first = join(&node, json!({"gossip_mode": 1}));
        let mut second =
            join(&node, json!({"server_id": "T", "server_name": "T", "gossip_mode": 1}));
        let mut reader = node.client();
        second.send("RS+ $G a\r\nRS+ $G a q 1\r\n").sync();
        reader.send("SUB * 1\r\n").sync();
        first.expect("RS+ $G *\r\n").send("RMSG $G a 1\r\nx\r\n").sync();
        reader.expect("MSG a 1 1\r\nx\r\n").publish("a", "y").expect("MSG a 1 1\r\ny\r\n");
        second.expect("RS+ $G *\r\n");
        assert!(second.next().starts_with(b"RMSG $G a | q"));
        second.expect("y\r\n");
    }
}

#[test]
fn a_leafs_interest_is_withdrawn_with_its_origin_or_without() {
    for kind in [STOCK, MIDGE] {
        for (lnocu, withdrawal) in [(true, "LS- L $G a\r\n"), (false, "LS- $G a\r\n")] {
            let node = quiet("").start(kind);
            let mut stranger = join(&node, json!({"lnoc": true, "lnocu": lnocu}));
            let mut writer = node.client();
            stranger.send("LS+ L $G a\r\nRS+ $G b\r\n").sync();
            writer.publish("a", "1");
            stranger.expect("RMSG $G a 1\r\n1\r\n").send(withdrawal).sync();
            writer.publish("a", "2").publish("b", "3");
            stranger.expect("RMSG $G b 1\r\n3\r\n");
        }
    }
}

#[test]
fn a_leafs_origin_is_named_only_to_a_peer_that_knows_of_origins() {
    for kind in [STOCK, MIDGE] {
        let leaves = Port::reserve();
        let outside = format!("no_system_account: true, leafnodes {{listen: {leaves}}}");
        let node = plan("").beside(&outside).start(kind);
        let config = format!("server_name: L, leafnodes {{remotes: [{{url: 'nats://{leaves}'}}]}}");
        let leaf = Launch::of(STOCK).config(&config).start();
        node.expect_leaves(1);
        for (lnoc, lnocu, lines) in [
            (true, true, ["LS+ L $G a\r\n", "LMSG L $G b 0 1\r\n", "LS- L $G a\r\n"]),
            (true, false, ["LS+ L $G a\r\n", "LMSG L $G b 0 1\r\n", "LS- $G a\r\n"]),
            (false, false, ["RS+ $G a\r\n", "RMSG $G b 1\r\n", "RS- $G a\r\n"]),
        ] {
            let (mut stranger, mut client) = (Connection::open(node.port.address), leaf.client());
            stranger.send(stranger::CONNECT);
            stranger.send(stranger::info(json!({"lnoc": lnoc, "lnocu": lnocu})));
            stranger.send("RS+ $G b\r\n");
            client.send("SUB a 1\r\n");
            let mut skip_to = |line: &str| while stranger.next() != line.as_bytes() {};
            skip_to(lines[0]);
            leaf_hears(&node, &mut client);
            client.publish("b", "x");
            skip_to(lines[1]);
            client.send("UNSUB 1\r\n");
            skip_to(lines[2]);
            drop(stranger);
            node.expect_routes(0);
        }
    }
}

/// Waits until the leaf has all that the hub has told it.
fn leaf_hears(hub: &Node, client: &mut Connection) {
    hub.expect_interest(&["b"]);
    settle(client, &mut hub.client());
}

#[test]
fn publishers_go_at_the_speed_of_a_slow_route() {
    // Held to a trickle, these would still send three times what the route takes.
    const PUBLISHERS: usize = 12;
    const COUNT: usize = 64;
    let plan = plan("compression: off").beside(r#"max_pending: 8MB, write_deadline: "1h""#);
    // On other shards they would each have a burst under way, for which this limit has no room.
    let first = plan.clone().start(Kind::Midge(1));
    let relay = Relay::to(first.port.address);
    let second = plan.to(&relay).start(MIDGE);
    [&first, &second].iter().for_each(|node| drop(node.expect_routes(4)));
    let (mut writers, mut reader) = (first.clients::<PUBLISHERS>(), second.client());
    reader.send("SUB data 1\r\n");
    settle(&mut writers[0], &mut reader);
    relay.slow_to(3 * MIB);
    std::thread::scope(|scope| {
        for writer in &mut writers {
            scope.spawn(|| {
                (0..COUNT)
                    .for_each(|number| _ = writer.publish("data", numbered(number, 16 * KIB)));
            });
        }
        (0..PUBLISHERS * COUNT).for_each(|_| _ = reader.message());
    });
    assert_eq!(first.varz()["slow_consumer_stats"]["routes"], 0);
}
