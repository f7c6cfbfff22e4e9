//! Finding each other, and finding each other again.

use super::stranger::{join, quiet, rumour};
use super::*;
use crate::support::Relay;

#[test]
fn servers_that_know_one_seed_make_a_full_mesh() {
    for kinds in TRIOS {
        let nodes = trio(kinds, plan(""));
        expect_mesh(&nodes);
        let configured = nodes[2].of_routes("is_configured");
        assert_eq!(configured, [[false; 4], [true; 4]].concat());
    }
}

#[test]
fn a_chain_that_is_joined_in_the_middle_becomes_a_full_mesh() {
    for kinds in [[MIDGE; 4], [MIDGE, STOCK, MIDGE, STOCK], [STOCK, MIDGE, STOCK, MIDGE]] {
        eprintln!("=== {kinds:?}");
        let [first, second] = pair([kinds[0], kinds[1]], [plan(""), plan("")], 4);
        let [mut third, fourth] = pair([kinds[2], kinds[3]], [plan(""), plan("")], 4);
        third.replan(|plan| *plan = plan.clone().to(&second.port));
        let nodes = [first, second, third, fourth];
        nodes.iter().for_each(|node| drop(node.expect_routes(12)));
        expect_mesh(&nodes);
    }
}

#[test]
fn servers_that_dial_each_other_at_once_keep_one_connection_for_each_slot() {
    for (settings, count) in [("", 4), ("pool_size: -1", 1)] {
        on_our_pairs(|first, second| {
            let ports = [(); 2].map(|()| Port::reserve());
            let relays = ports.each_ref().map(|port| Relay::to(port.address));
            relays.iter().for_each(Relay::freeze);
            let [near, far] = ports;
            let mut nodes = [(first, near), (second, far)]
                .map(|(kind, port)| plan(settings).launch(Launch::of(kind), port));
            for (node, relay) in nodes.iter_mut().zip(relays.iter().rev()) {
                node.replan(|plan| *plan = plan.clone().to(relay));
                eventually("a dial", || relay.dials() > 0);
            }
            relays.iter().for_each(Relay::mend);
            // Both ends may first count connections that the other is about to close.
            eventually("the same connections for as long as a probe takes", || {
                let ids = || nodes.each_ref().map(|node| node.of_routes("rid"));
                let (before, [mut near, mut far]) = (ids(), nodes.each_ref().map(|it| it.client()));
                settle(&mut near, &mut far);
                settle(&mut far, &mut near);
                before.iter().all(|ids| ids.len() == count) && before == ids()
            });
            expect_mesh(&nodes);
        });
    }
}

#[test]
fn a_route_to_ourselves_is_tried_once() {
    let port = Port::reserve();
    let relay = Relay::to(port.address);
    let node = plan("").beside("debug: true").to(&relay).launch(Launch::of(MIDGE), port);
    node.expect_log("Detected route to self");
    // Time passes, as another server fails to be reached twice.
    let (mut node, absent) = (node, Port::reserve());
    node.replan(|plan| *plan = plan.clone().to(&absent));
    node.expect_log("(attempt 2)");
    node.expect_routes(0);
    assert_eq!(relay.dials(), 1);
}

#[test]
fn interest_is_exact_again_after_a_cut() {
    on_our_pairs(|acceptor, dialler| {
        let first = plan("").start(acceptor);
        let relay = Relay::to(first.port.address);
        let nodes = [plan("").to(&relay).start(dialler), first];
        let mut clients = nodes.each_ref().map(|node| node.client());
        for client in &mut clients {
            client.send("SUB stays 1\r\nSUB goes 2\r\nSUB jobs q 3\r\n").sync();
        }
        nodes.iter().for_each(|node| node.expect_interest(&["goes", "jobs", "stays"]));
        relay.cut();
        nodes.iter().for_each(|node| drop(node.expect_routes(0)));
        for client in &mut clients {
            client.send("UNSUB 2\r\nUNSUB 3\r\nSUB new 4\r\nPUB jobs inbox 0\r\n\r\n");
            client.send("SUB lonely 5\r\nPUB goes lonely 0\r\n\r\n");
            assert!(client.message().is_no_responders());
            client.send("UNSUB 5\r\n").sync();
        }
        relay.mend();
        nodes.iter().for_each(|node| drop(node.expect_routes(4)));
        nodes.iter().for_each(|node| node.expect_interest(&["new", "stays"]));
        expect_mesh(&nodes);
    });
}

#[test]
fn a_peer_that_falls_silent_is_given_up_and_dialled_again() {
    let first = plan("").start(STOCK);
    let relay = Relay::to(first.port.address);
    let mut second = plan("").to(&relay).start(MIDGE);
    second.expect_routes(4);
    relay.freeze();
    second.reload("ping_interval: '100ms', ping_max: 1");
    second.expect_routes(0);
    second.expect_log("Stale Connection");
    second.reload("");
    relay.mend();
    second.expect_routes(4);
    expect_mesh([&first, &second]);
}

#[test]
fn a_server_that_is_killed_and_started_again_rejoins() {
    for (kinds, victim) in [(TRIOS[0], 0), (TRIOS[4], 0), (TRIOS[1], 2), (TRIOS[3], 2)] {
        let mut nodes = Vec::from(trio(kinds, plan("")));
        let mut doomed = nodes[victim].client();
        doomed.send("SUB doomed 1\r\n").sync();
        let mut reader = nodes[1].client();
        reader.send("SUB stays 1\r\n").sync();
        nodes[1].expect_interest(&["doomed"]);

        let restarted = nodes.remove(victim).replace(libc::SIGKILL, kinds[victim]);
        restarted.expect_routes(8);
        restarted.expect_interest(&["stays"]);
        nodes.insert(victim, restarted);
        nodes[1].expect_interest(&[]);
        expect_mesh(&nodes);
    }
}

#[test]
fn a_server_that_was_only_heard_of_is_tried_as_often_as_configured() {
    let node = quiet("connect_retries: 2, connect_backoff: true");
    let node = Plan { outside: node.outside.clone() + ", debug: true", ..node }.start(MIDGE);
    let (absent, mut stranger) = (Port::reserve(), join(&node, json!({})));
    let started = std::time::Instant::now();
    stranger.send(rumour("T", &absent));
    node.expect_log("(attempt 3)");
    assert!(started.elapsed().as_secs() >= 3, "it waits one second, and then two");
    // Only a server that has been forgotten is tried afresh, and at once.
    stranger.send(rumour("T", &absent));
    eventually("a new first attempt", || node.log().matches("(attempt 1)").count() == 2);
    assert!(!node.log().contains("(attempt 4)"));
}

#[test]
fn a_reload_adds_and_removes_routes() {
    on_every_pair(|acceptor, dialler| {
        let (first, mut second) = (plan("").start(acceptor), plan("").start(dialler));
        second.replan(|plan| *plan = plan.clone().to(&first.port));
        first.expect_routes(4);
        second.expect_routes(4);
        expect_mesh([&first, &second]);
        second.replan(|plan| plan.routes.clear());
        first.expect_routes(0);
        second.expect_routes(0);
        second.expect_log("Removed route");
    });
}
