//! Lanes, by which a busy route between two midges uses more than one shard.

use super::stranger::{join, quiet};
use super::*;
use crate::support::links::arrivals;
use crate::support::{KIB, number_in, numbered};

/// Each writer is on a shard of its own.
const WRITERS: usize = 3;

/// The messages that each of its own lanes has carried.
fn lanes(node: &Node) -> Vec<u64> {
    let page = node.monitor("/routez");
    let routes = page["routes"].as_array().unwrap().iter();
    let own = routes.filter(|route| route["is_lane"] == true && route["did_solicit"] == true);
    own.map(|route| route["out_msgs"].as_u64().unwrap()).collect()
}

/// The ids of its other connections. The servers' own messages can bring lanes at any time.
fn mains(routez: &Value) -> Vec<&Value> {
    let routes = routez["routes"].as_array().unwrap().iter();
    routes.filter(|route| route["is_lane"] != true).map(|route| &route["rid"]).collect()
}

/// Servers whose every message is worth a lane.
fn eager<const COUNT: usize>() -> [Node; COUNT] {
    let mut plan = plan("lanes: 1");
    let nodes = [(); COUNT].map(|()| {
        let node = plan.clone().start(MIDGE);
        plan = plan.clone().to(&node.port);
        node
    });
    for node in &nodes {
        node.expect_page("/routez", |page| mains(page).len() == 4 * (COUNT - 1));
    }
    nodes
}

/// Publishes in bursts, each after the PONG for the one before, and expects them in that order.
#[track_caller]
fn take_turns(writers: &mut [Connection], reader: &mut Connection) {
    let mut count = 0;
    for turn in 0..30 {
        let writer = &mut writers[turn * turn % 7 % writers.len()];
        for _ in 0..1 + turn % 4 * 10 {
            writer.publish("data", numbered(count, if count % 9 == 0 { 40 * KIB } else { 100 }));
            count += 1;
        }
        writer.sync();
    }
    assert!((0..count).map(|_| number_in(&reader.message())).eq(0..count));
}

/// Returns once two shards or more send by lanes.
#[track_caller]
fn open_lanes(from: &Node, reader: &mut Connection) -> [Connection; WRITERS] {
    let mut writers = from.clients::<WRITERS>();
    settle(&mut writers[0], reader);
    eventually("lanes to carry messages", || {
        take_turns(&mut writers, reader);
        lanes(from).iter().filter(|&&count| count > 0).count() >= 2
    });
    writers
}

#[test]
fn busy_shards_take_lanes_both_ways_and_keep_every_order() {
    let certificate = CA.server("127.0.0.1");
    let guarded = format!("tls {{{TLS}}}, authorization {{user: u, password: p, timeout: 60}}");
    for (settings, count) in [("", 4), ("pool_size: -1, compression: s2_fast", 1), (&guarded, 4)] {
        let plan = plan(&format!("lanes: true\n{settings}"));
        let first = plan.clone().launch(certified(MIDGE, &certificate), Port::reserve());
        let second = plan.to(format!("u:p@{}", first.port));
        let nodes = [first, second.launch(certified(MIDGE, &certificate), Port::reserve())];
        for node in &nodes {
            node.expect_page("/routez", |page| mains(page).len() == count);
        }
        for from in [0, 1] {
            let mut reader = nodes[1 - from].client();
            reader.send("SUB data 1\r\n");
            let mut writers = open_lanes(&nodes[from], &mut reader);
            take_turns(&mut writers, &mut reader);
            reader.send("UNSUB 1\r\n").sync();
        }
    }
}

#[test]
fn a_queue_group_behind_lanes_gets_each_message_once_and_by_weight() {
    const COUNT: usize = 1000;
    let nodes = eager::<3>();
    let mut writers = nodes[0].clients::<WRITERS>();
    let [mut one, mut four] = [&nodes[1], &nodes[2]].map(|node| node.client());
    one.send("SUB jobs q 1\r\n");
    four.send((1..=4).map(|sid| format!("SUB jobs q {sid}\r\n")).collect::<String>());
    settle(&mut writers[0], &mut one);
    settle(&mut writers[0], &mut four);
    eventually("most of a round to go by lanes", || {
        let before: u64 = lanes(&nodes[0]).iter().sum();
        for (writer, share) in writers.iter_mut().zip([333, 333, 334]) {
            (0..share).for_each(|_| _ = writer.publish("jobs", "x"));
            writer.sync();
        }
        let [few, many] = [&mut one, &mut four].map(|it| arrived(&mut writers[0], it).len());
        // Seven standard deviations from a fifth.
        assert!(few + many == COUNT && (110..290).contains(&few), "{few} and {many}");
        lanes(&nodes[0]).iter().sum::<u64>() - before > COUNT as u64 / 2
    });
}

#[test]
fn a_peer_without_lanes_is_offered_none() {
    for kind in [STOCK, MIDGE] {
        let [first, second] = pair([MIDGE, kind], [plan("lanes: 1"), plan("")], 4);
        let (mut writers, mut reader) = (first.clients::<WRITERS>(), second.client());
        reader.send("SUB data 1\r\n");
        settle(&mut writers[0], &mut reader);
        take_turns(&mut writers, &mut reader);
        assert_eq!(first.of_routes("is_lane"), [const { Value::Null }; 4]);
    }
}

#[test]
fn lanes_go_with_their_route_and_a_reload_turns_them_on_and_off() {
    let [mut first, second] = pair([MIDGE; 2], [plan(""), plan("lanes: 1")], 4);
    let before = first.of_routes("rid");
    first.reload("lanes: 1");
    first.expect_page("/routez", |page| {
        mains(page).len() == 4 && mains(page).iter().all(|it| !before.contains(it))
    });
    let mut reader = second.client();
    reader.send("SUB data 1\r\n");
    let mut writers = open_lanes(&first, &mut reader);
    first.reload("lanes: false");
    for node in [&first, &second] {
        node.expect_page("/routez", |page| {
            of_routes(page, "is_lane") == [const { Value::Null }; 4]
        });
    }
    settle(&mut writers[0], &mut reader);
    take_turns(&mut writers, &mut reader);
}

#[test]
fn a_server_that_stops_loses_nothing_that_its_lanes_hold() {
    const COUNT: usize = 200;
    let [mut first, mut second] = eager();
    let mut reader = second.client();
    reader.send("SUB data 1\r\n");
    let mut writers = open_lanes(&first, &mut reader);
    second.server.process.signal(libc::SIGSTOP);
    for writer in &mut writers {
        (0..COUNT).for_each(|number| _ = writer.publish("data", numbered(number, 16 * KIB)));
        writer.sync();
    }
    first.server.process.signal(libc::SIGTERM);
    first.expect_log("Router connection closed");
    second.server.process.signal(libc::SIGCONT);
    for _ in 0..WRITERS {
        assert!((0..COUNT).map(|_| number_in(&reader.message())).eq(0..COUNT));
    }
}

/// A server, a subscriber to everything, and a main connection with two lanes, numbered 1 and 2.
fn by_hand() -> (Node, Connection, Connection, [Connection; 2]) {
    let node = quiet("lanes: true").start(MIDGE);
    let (mut reader, mut main) = (node.client(), join(&node, json!({"midge_lanes": true})));
    reader.send("SUB * 1\r\n");
    main.expect("RS+ $G *\r\n");
    let lanes =
        [1, 2].map(|number| join(&node, json!({"midge_lanes": true, "midge_lane": number})));
    (node, reader, main, lanes)
}

fn run_of(subject: &str) -> String {
    format!("BEGIN\r\nRMSG $G {subject} 0\r\n\r\nEND\r\n")
}

#[test]
fn a_run_is_read_at_its_cue_and_a_wait_ends_with_the_run_or_its_lane() {
    let (_node, mut reader, mut main, [mut first, mut second]) = by_hand();
    first.send(run_of("b"));
    main.send("RMSG $G a 0\r\n\r\nRUN 2\r\nRUN 1\r\nWAIT 2\r\nRMSG $G d 0\r\n\r\n");
    // The first lane does not wait for the second, which has yet to send its run.
    assert_eq!([reader.message().subject, reader.message().subject], ["a", "b"]);
    second.send(run_of("c"));
    assert_eq!([reader.message().subject, reader.message().subject], ["c", "d"]);

    main.send("RUN 1\r\nRUN 7\r\nWAIT 4\r\nRMSG $G f 0\r\n\r\n");
    first.send("BEGIN\r\nRMSG $G e 0\r\n\r\n");
    assert_eq!(reader.message().subject, "e");
    drop(first);
    assert_eq!(reader.message().subject, "f");
    drop(main);
    second.expect_close();
}

#[test]
fn a_cue_or_a_message_out_of_turn_closes_its_connection() {
    let flood = "RUN 1\r\n".repeat(257);
    for (is_on_lane, input, words) in [
        (false, "WAIT 1\r\n", "WAIT 1 came out of turn"),
        (false, "BEGIN\r\n", "BEGIN came out of turn"),
        (false, &flood, "RUN 1 came out of turn"),
        (false, "RUN x\r\n", "Malformed cue"),
        (true, "END\r\n", "END came out of turn"),
        (true, "RUN 1\r\n", "RUN 1 came out of turn"),
        (true, "RMSG $G a 0\r\n\r\n", "outside a run"),
        (true, "RS+ $G a\r\n", "Interest came by a lane"),
    ] {
        let (node, mut reader, mut main, [mut lane, _other]) = by_hand();
        let sender = if is_on_lane { &mut lane } else { &mut main };
        assert!(sender.send(input).next().starts_with(b"-ERR"));
        sender.expect_close();
        node.expect_log(words);
        assert!(arrivals(&mut node.client(), &mut reader).is_empty());
    }
}
