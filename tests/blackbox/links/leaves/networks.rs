//! More than one link: chains, stars and loops.

use super::*;
use crate::support::assert_contains;

#[test]
fn the_end_of_a_chain_relearns_all_interest_when_it_restarts() {
    on_our_pairs(|outer, inner| {
        let (top, middle) = (Port::reserve(), Port::reserve());
        let a = named(outer, "A", &accepting(&top, ""));
        let b = named(inner, "B", &accepting(&middle, &remotes(&[remote(&top, "")])));
        let mut c = named(outer, "C", &dialling(&middle, ""));
        let (mut at_a, mut at_b) = (a.client(), b.client());
        at_a.send("SUB a 1\r\n");
        at_b.send("SUB b 1\r\n");
        for _ in 0..2 {
            eventually("the chain's interest", || heard(&c) == ["a", "b"]);
            let mut at_c = c.client();
            assert_eq!(passed(&mut at_c, &["a"], &mut at_a), ["a"]);
            assert_eq!(passed(&mut at_a, &["c"], at_c.send("SUB c 1\r\n")), ["c"]);
            c = c.replace(libc::SIGKILL, outer);
        }
        eventually("the interest to go", || heard(&a) == ["b"]);
    });
}

#[test]
fn an_isolated_leaf_hears_of_no_other_leafs_interest() {
    on_every_pair(|hub, spoke| {
        for (hubs, spokes) in
            [("isolate_leafnode_interest: true", ""), ("", "request_isolation: true")]
        {
            let port = Port::reserve();
            let hub = named(hub, "hub", &accepting(&port, hubs));
            let other = named(spoke, "other", &dialling(&port, ""));
            let (mut at_hub, mut at_other) = (hub.client(), other.client());
            settle(&mut at_hub, at_other.send("SUB early 1\r\n"));
            let alone = named(spoke, "alone", &dialling(&port, spokes));
            hub.expect_leaves(2);
            settle(&mut at_hub, at_other.send("SUB late 2\r\n"));
            settle(&mut alone.client(), at_hub.send("SUB central 1\r\n"));
            assert_eq!(heard(&alone), ["central"]);
        }
    });
}

#[test]
fn a_hub_that_dials_joins_its_spokes_unless_it_isolates_them() {
    on_every_pair(|spoke, hub| {
        let ports = [(); 3].map(|()| Port::reserve());
        let [east, west, alone] = [("east", 0), ("west", 1), ("alone", 2)]
            .map(|(name, place)| named(spoke, name, &accepting(&ports[place], "")));
        let all = remotes(&[
            remote(&ports[0], "hub: true"),
            remote(&ports[1], "hub: true"),
            remote(&ports[2], "hub: true, isolate_leafnode_interest: true"),
        ]);
        let hub = named(hub, "hub", &format!("leafnodes {{{all}}}"));
        assert_eq!(east.expect_leaves(1)["leafs"][0]["is_spoke"], true);
        let mut reader = west.client();
        assert_eq!(passed(&mut east.client(), &["a"], reader.send("SUB a 1\r\n")), ["a"]);
        settle(&mut alone.client(), &mut hub.client());
        assert_eq!(heard(&alone), [""; 0]);
    });
}

#[test]
fn a_spoke_of_two_hubs_does_not_join_them() {
    on_every_pair(|hub, spoke| {
        let ports = [(); 2].map(|()| Port::reserve());
        let east = named(hub, "east", &accepting(&ports[0], ""));
        let west = named(hub, "west", &accepting(&ports[1], ""));
        let all = remotes(&ports.each_ref().map(|port| remote(port, "")));
        let spoke = named(spoke, "spoke", &format!("leafnodes {{{all}}}"));
        let (mut writer, mut readers) = (spoke.client(), [east.client(), west.client()]);
        for reader in &mut readers {
            settle(&mut writer, reader.send("SUB a 1\r\n"));
        }
        writer.publish("a", "");
        for reader in &mut readers {
            assert_eq!(arrived(&mut writer, reader), ["a"]);
            settle(reader, &mut writer);
        }
        assert_eq!([heard(&east), heard(&west)], [[""; 0]; 2]);
    });
}

#[test]
fn each_remote_joins_its_own_pair_of_accounts() {
    const ACCOUNTS: &str = "accounts {
        A {users: [{user: a, password: x}]}
        B {users: [{user: b, password: x}]}
    }\n";
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = named(hub, "hub", &(accepting(&port, "") + ACCOUNTS));
        let all = remotes(&[
            remote(format!("a:x@{port}"), "account: B"),
            remote(format!("b:x@{port}"), "account: A"),
        ]);
        let spoke = named(spoke, "spoke", &format!("{ACCOUNTS}leafnodes {{{all}}}"));
        let mut writers = [user(&hub, "a"), user(&hub, "b")];
        let mut readers = [user(&spoke, "b"), user(&spoke, "a")];
        for (writer, reader) in writers.iter_mut().zip(&mut readers) {
            settle(writer, reader.send("SUB * 1\r\n"));
        }
        writers[0].publish("first", "").sync();
        writers[1].publish("second", "").sync();
        assert_eq!(arrived(&mut writers[0], &mut readers[0]), ["first"]);
        assert_eq!(arrived(&mut writers[1], &mut readers[1]), ["second"]);
    });
}

#[test]
fn a_loop_is_found_and_left_broken() {
    on_our_pairs(|first, rest| {
        for length in [2, 3] {
            let ports: Vec<_> = (0..length).map(|_| Port::reserve()).collect();
            let servers = Vec::from_iter((0..length).map(|place| {
                let next = remotes(&[remote(&ports[(place + 1) % length], "")]);
                let kind = if place == 0 { first } else { rest };
                named(kind, &format!("s{place}"), &accepting(&ports[place], &next))
            }));
            let logs = || String::from_iter(servers.iter().map(Server::log));
            eventually("the loop to be found", || logs().contains("Loop detected"));
            assert_contains(&logs(), "Delaying attempt to reconnect for 30s");
            let ends = |server: &Server| server.monitor("/leafz")["leafnodes"].as_u64().unwrap();
            eventually("a link to go", || {
                servers.iter().map(ends).sum::<u64>() < 2 * length as u64
            });
        }
    });
}

#[test]
fn a_hub_knows_its_own_loop_subject() {
    for kind in BOTH {
        let port = Port::reserve();
        let _hub = named(kind, "hub", &accepting(&port, ""));
        let mut leaf = Puppet::spoke(&port, json!({}));
        let mut lines = std::iter::repeat_with(|| leaf.line.next());
        let own = lines.find(|line| line.starts_with(b"LS+ $LDS.")).unwrap();
        leaf.line.send(own);
        leaf.expect_thrown_out(
            "Loop detected for leafnode account=\"$G\". Delaying attempt to reconnect for 30s",
        );
    }
}
