//! The guide's examples.

use super::*;

const GUIDE: &str = include_str!("../../../../docs/clustering.md");

/// Puts server `place` of the example on loopback.
fn localised(example: &str, place: usize, ports: &[Port; 3]) -> String {
    let mut text = example.replace("0.0.0.0:6222", &ports[place].to_string());
    for (name, port) in ["a", "b", "c"].iter().zip(ports) {
        text = text.replace(&format!("{name}.example.com:6222"), &port.to_string());
    }
    text.replace("server_name: a", &format!("server_name: s{place}"))
}

fn examples(fence: &str) -> Vec<&'static str> {
    let blocks = GUIDE.split(fence).skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples: Vec<_> = blocks.collect();
    assert!(!examples.is_empty());
    examples
}

#[test]
fn every_example_makes_a_cluster_of_both_servers() {
    let certificate = CA.server("localhost");
    for example in examples("```conf") {
        let ports = [(); 3].map(|()| Port::reserve());
        let servers = [(0, STOCK), (1, MIDGE)].map(|(place, kind)| {
            let config = localised(example, place, &ports);
            certified(kind, &certificate).config(&config).monitored().start()
        });
        for server in &servers {
            server.expect_routes(if example.contains("pool_size") { 7 } else { 4 });
        }
        let [mut stock, mut midge] = servers.each_ref().map(Server::client);
        settle(&mut stock, &mut midge);
        settle(&mut midge, &mut stock);
    }
}

#[test]
fn the_flags_join_a_cluster() {
    let ports = [(); 3].map(|()| Port::reserve());
    let other = Launch::of(STOCK).config(&localised(examples("```conf")[0], 1, &ports)).start();
    let line = localised(examples("```sh")[0], 0, &ports);
    let server = Launch::of(MIDGE).args(line.split_whitespace().skip(1)).start();
    settle(&mut server.client(), &mut other.client());
}
