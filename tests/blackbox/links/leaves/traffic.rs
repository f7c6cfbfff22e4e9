//! Messages and interest over one link.

use super::*;
use crate::support::links::arrivals;
use crate::support::{KIB, number_in, numbered, pattern};

fn on_a_link(test: impl Fn(&Server, &Server)) {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = named(hub, "hub", &accepting(&port, ""));
        let spoke = named(spoke, "spoke", &dialling(&port, ""));
        test(&hub, &spoke);
        test(&spoke, &hub);
    });
}

#[test]
fn messages_cross_whole_and_in_order_and_requests_are_answered() {
    on_a_link(|near, far| {
        let (mut writer, mut reader) = (near.client(), far.client());
        reader.send("SUB a.> 1\r\n");
        settle(&mut writer, &mut reader);
        for number in 0..500 {
            writer.publish(&format!("a.{}", number % 7), numbered(number, number));
        }
        writer.publish("a.large", pattern(900 * KIB));
        let mut messages = arrivals(&mut writer, &mut reader);
        assert!(messages.pop().unwrap().payload == pattern(900 * KIB));
        assert!(messages.iter().map(number_in).eq(0..500));

        writer.send("SUB inbox 1\r\nHPUB a.ask inbox 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n");
        reader.expect("HMSG a.ask 1 inbox 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n");
        reader.publish("inbox", "yes");
        writer.expect("MSG inbox 1 3\r\nyes\r\n");
        assert!(writer.send("PUB nobody inbox 0\r\n\r\n").message().is_no_responders());
    });
}

#[test]
fn a_queue_group_is_served_at_home_while_it_has_a_member_there() {
    on_a_link(|near, far| {
        let ([mut writer, mut local], mut remote) = (near.clients(), far.client());
        remote.send("SUB jobs crew 1\r\nSUB jobs other 2\r\n");
        local.send("SUB jobs crew 1\r\n").sync();
        let mut sids = |writer: &mut Connection| {
            settle(writer, &mut remote);
            (0..20).for_each(|_| _ = writer.publish("jobs", ""));
            let messages = arrivals(writer, &mut remote);
            ["1", "2"].map(|sid| messages.iter().filter(|it| it.sid == sid).count())
        };
        assert_eq!((sids(&mut writer), local.messages().len()), ([0, 20], 20));
        local.send("UNSUB 1\r\n").sync();
        assert_eq!(sids(&mut writer), [20, 20]);
        remote.send("UNSUB 1\r\nUNSUB 2\r\n").sync();
    });
}

#[test]
fn leaves_share_a_queue_group_by_their_members() {
    on_our_pairs(|hub, spoke| {
        let port = Port::reserve();
        let hub = named(hub, "hub", &accepting(&port, ""));
        let spokes = ["light", "heavy"].map(|name| named(spoke, name, &dialling(&port, "")));
        let (mut writer, mut crews) = (hub.client(), spokes.each_ref().map(Server::client));
        for (crew, members) in crews.iter_mut().zip([1, 7]) {
            (0..members).for_each(|sid| _ = crew.send(format!("SUB jobs crew {sid}\r\n")));
            settle(&mut writer, crew);
        }
        writer.send("PUB jobs 0\r\n\r\n".repeat(2000));
        let [light, heavy] = crews.map(|mut crew| arrivals(&mut writer, &mut crew).len());
        assert_eq!(light + heavy, 2000);
        assert!((120..700).contains(&light), "{light} of 2000, for one member in eight");
    });
}

#[test]
fn one_copy_crosses_and_none_without_interest() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        let hub = named(hub, "hub", &accepting(&port, "compression: off"));
        let spoke = named(spoke, "spoke", &dialling(&relay, ""));
        for (near, far, toward) in
            [(&hub, &spoke, Toward::Dialler), (&spoke, &hub, Toward::Acceptor)]
        {
            let (mut writer, [mut reader, mut other]) = (near.client(), far.clients());
            other.send("SUB a.b 1\r\n").sync();
            reader.send("SUB a.* 1\r\nSUB a.b 2\r\nSUB a.b crew 3\r\nSUB gone 4\r\nUNSUB 4\r\n");
            assert_eq!(passed(&mut writer, &["a.b", "gone", "never"], &mut reader), ["a.b"; 3]);
            assert_eq!(other.messages().len(), 1);
            let record = relay.record(toward);
            let copies = |subject| record.matches(&format!("LMSG {subject} ")).count();
            assert_eq!(["a.b", "gone", "never"].map(copies), [1, 0, 0]);
            drop((reader, other));
            eventually("the interest to go", || heard(near).is_empty());
        }
    });
}

#[test]
fn interest_is_exact_again_after_a_cut() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        let hub = named(hub, "hub", &accepting(&port, ""));
        let spoke = named(spoke, "spoke", &dialling(&relay, "ignore_discovered_servers: true"));
        let (mut up, mut down) = (hub.client(), spoke.client());
        up.send("SUB up.kept 1\r\nSUB up.dropped 2\r\n");
        down.send("SUB down.kept 1\r\nSUB down.dropped 2\r\n");
        eventually("interest", || heard(&hub).len() + heard(&spoke).len() == 4);

        relay.cut();
        hub.expect_leaves(0);
        spoke.expect_leaves(0);
        up.send("UNSUB 2\r\nSUB up.new 3\r\nPUB down.kept up.new 0\r\n\r\n");
        assert!(up.message().is_no_responders());
        down.send("UNSUB 2\r\nSUB down.new 3\r\n").sync();
        relay.mend();
        eventually("exact interest", || {
            heard(&hub) == ["down.kept", "down.new"] && heard(&spoke) == ["up.kept", "up.new"]
        });
        assert_eq!(passed(&mut up, &["down.kept", "down.dropped"], &mut down), ["down.kept"]);
    });
}

#[test]
fn both_ends_agree_on_compression_in_every_mode() {
    on_our_pairs(|hub, spoke| {
        for (hubs, spokes, is_packed) in [
            ("off", "s2_fast", false),
            ("s2_best", "off", false),
            ("accept", "accept", false),
            ("accept", "s2_better", true),
            ("s2_fast", "accept", true),
            ("s2_best", "s2_fast", true),
        ] {
            let port = Port::reserve();
            let relay = Relay::to(port.address);
            let hub = named(hub, "hub", &accepting(&port, &format!("compression: {hubs}")));
            let spoke = named(spoke, "spoke", &dialling(&relay, &format!("compression: {spokes}")));
            for (near, far, toward) in
                [(&hub, &spoke, Toward::Dialler), (&spoke, &hub, Toward::Acceptor)]
            {
                let (mut writer, mut reader) = (near.client(), far.client());
                settle(&mut writer, reader.send("SUB bulk 1\r\n"));
                writer.publish("bulk", pattern(200 * KIB));
                assert!(arrivals(&mut writer, &mut reader)[0].payload == pattern(200 * KIB));
                assert_eq!(relay.bytes(toward) < 100 * KIB, is_packed, "{hubs} and {spokes}");
            }
        }
    });
}

#[test]
fn a_hub_spreads_its_links_over_its_shards_and_joins_them_all() {
    let port = Port::reserve();
    let hub = named(MIDGE, "hub", &accepting(&port, ""));
    let mut leaves = [0, 1, 2, 3, 4, 5].map(|number| {
        let mut leaf = Puppet::spoke(&port, json!({"name": format!("leaf{number}")}));
        leaf.line.send("LS+ all\r\n");
        leaf.sync();
        leaf
    });
    assert_eq!(hub.per_shard::<usize>("leafnodes"), [2, 2, 2]);
    leaves[0].line.send("LMSG all 2\r\nhi\r\n");
    for leaf in &mut leaves[1..] {
        leaf.until("LMSG all 2");
        assert_eq!(leaf.sync(), ["hi"]);
    }
    assert!(!leaves[0].sync().contains(&"hi".into()));
}
