//! Clusters at either end of leaf links.

use super::*;
use crate::support::links::arrivals;

/// One of two servers. Without a name, the cluster makes one up.
fn member(name: &str, own: &Port, other: &Port) -> String {
    let name = if name.is_empty() { String::new() } else { format!("name: {name}") };
    format!("cluster {{{name}\nlisten: {own}, routes: [\"nats://{other}\"]}}\n")
}

#[test]
fn every_subscriber_gets_one_copy_with_clusters_at_both_ends() {
    on_every_pair(|first, second| {
        // In the second shape each cluster is mixed, and both spokes dial one hub.
        for (kinds, counts) in [
            ([first, first, second, second], [1; 4]),
            ([first, second, second, first], [2, 0, 1, 1]),
        ] {
            let [h0, h1, s0, s1, l0, l1] = [(); 6].map(|()| Port::reserve());
            let last = if counts[1] == 0 { &l0 } else { &l1 };
            let servers = [
                named(kinds[0], "h0", &(member("H", &h0, &h1) + &accepting(&l0, ""))),
                named(kinds[1], "h1", &(member("H", &h1, &h0) + &accepting(&l1, ""))),
                named(kinds[2], "s0", &(member("S", &s0, &s1) + &dialling(&l0, ""))),
                named(kinds[3], "s1", &(member("S", &s1, &s0) + &dialling(last, ""))),
            ];
            for (server, count) in servers.iter().zip(counts) {
                server.expect_routes(4);
                server.expect_leaves(count);
            }
            let mut readers = servers.each_ref().map(Server::client);
            for (place, reader) in readers.iter_mut().enumerate() {
                let crew = if place < 2 { "hubs" } else { "spokes" };
                reader.send(format!("SUB a 1\r\nSUB a all 2\r\nSUB a {crew} {crew}\r\n"));
            }
            for (place, server) in servers.iter().enumerate() {
                let mut writer = server.client();
                readers.iter_mut().for_each(|reader| settle(&mut writer, reader));
                writer.send("PUB a 0\r\n\r\n".repeat(20));
                let got = readers.each_mut().map(|reader| arrivals(&mut writer, reader));
                let count =
                    |sid| got.each_ref().map(|it| it.iter().filter(|it| it.sid == sid).count());
                assert_eq!(count("1"), [20; 4], "from {place} of {kinds:?}");
                for sid in ["2", "hubs", "spokes"] {
                    let total: usize = count(sid).iter().sum();
                    assert_eq!(total, 20, "{sid} from {place} of {kinds:?}");
                }
            }
            drop(readers);
            eventually("the interest to go", || servers.iter().all(|it| heard(it).is_empty()));
        }
    });
}

#[test]
fn a_spoke_learns_of_a_new_hub_and_moves_there() {
    on_our_pairs(|hub, spoke| {
        let [r0, r1, l0, l1] = [(); 4].map(|()| Port::reserve());
        let relay = Relay::to(l0.address);
        let first =
            named(hub, "h0", &(member("H", &r0, &r1) + &accepting(&l0, "compression: off")));
        let spoke = named(spoke, "spoke", &dialling(&relay, ""));
        spoke.expect_leaves(1);
        let second = named(hub, "h1", &(member("H", &r1, &r0) + &accepting(&l1, "")));
        eventually("the news", || relay.record(Toward::Dialler).contains(&l1.to_string()));
        settle(&mut first.client(), &mut spoke.client());
        drop(first);
        second.expect_leaves(1);
        settle(&mut second.client(), &mut spoke.client());
    });
}

#[test]
fn a_spoke_links_again_when_its_cluster_takes_another_name() {
    for kind in BOTH {
        let [own, other] = [(); 2].map(|()| Port::reserve());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = member("", &own, &other) + &dialling(listener.local_addr().unwrap(), "");
        let spoke = named(kind, "spoke", &config);
        let mut hub = Puppet::hub(&listener);
        assert!(hub.terms["cluster"].is_string());
        hub.line.send("INFO {\"connect_info\": true}\r\n");
        spoke.expect_leaves(1);
        let _neighbour = named(kind, "neighbour", &member("fixed", &other, &own));
        hub.line.expect_close_after_backlog();
        assert_eq!(Puppet::hub(&listener).terms["cluster"], "fixed");
    }
}

#[test]
fn a_lone_leaf_takes_the_mappings_for_its_own_name() {
    const MAPPINGS: &str = "mappings {a: [
        {destination: here, weight: 100, cluster: leeds}
        {destination: anywhere, weight: 100}
    ]}\n";
    for kind in BOTH {
        let port = Port::reserve();
        for (links, expected) in [(dialling(&port, ""), "here"), (String::new(), "anywhere")] {
            let server = named(kind, "leeds", &(links + MAPPINGS));
            let mut client = server.client();
            assert_eq!(client.send("SUB * 1\r\n").publish("a", "").message().subject, expected);
        }
    }
}

#[test]
fn a_hub_that_does_not_advertise_is_not_told_of() {
    on_every_pair(|first, second| {
        let [r0, r1, l0, l1] = [(); 4].map(|()| Port::reserve());
        let hubs = [(first, "h0", &r0, &r1, &l0), (second, "h1", &r1, &r0, &l1)].map(
            |(kind, name, own, other, port)| {
                let settings = format!("no_advertise: {}", name == "h1");
                named(kind, name, &(member("H", own, other) + &accepting(port, &settings)))
            },
        );
        hubs.iter().for_each(|hub| _ = hub.expect_routes(4));
        assert_eq!(Connection::open(l0.address).info["leafnode_urls"], json!([l0.address]));
    });
}
