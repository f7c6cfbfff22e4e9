//! The switch to S2.

use super::*;
use crate::support::links::arrivals;
use crate::support::{KIB, Relay, Toward, pattern};

fn compressing(mode: &str) -> Plan {
    plan(&format!("compression: {mode}"))
}

#[track_caller]
fn expect_modes(nodes: &[Node; 2], modes: [&str; 2]) {
    for (node, mode) in nodes.iter().zip(modes) {
        node.expect_page("/routez", |page| of_routes(page, "compression") == [mode; 4]);
    }
}

#[test]
fn each_end_writes_at_its_own_level_if_both_are_willing() {
    for (configured, used) in [
        (["off", "s2_fast"], ["off", "off"]),
        (["s2_best", "off"], ["off", "off"]),
        (["accept", "s2_better"], ["s2_better", "s2_better"]),
        (["s2_best", "s2_fast"], ["s2_best", "s2_fast"]),
    ] {
        on_our_pairs(|acceptor, dialler| {
            let first = compressing(configured[0]).start(acceptor);
            let relay = Relay::to(first.port.address);
            let nodes = [first, compressing(configured[1]).to(&relay).start(dialler)];
            expect_modes(&nodes, used);
            for (from, toward) in [(0, Toward::Dialler), (1, Toward::Acceptor)] {
                let (mut writer, mut reader) = (nodes[from].client(), nodes[1 - from].client());
                reader.send(format!("SUB big.{from} 1\r\n"));
                settle(&mut writer, &mut reader);
                let (before, payload) = (relay.bytes(toward), pattern(100 * KIB));
                writer.publish(&format!("big.{from}"), &payload);
                assert!(arrivals(&mut writer, &mut reader)[0].payload == payload);
                assert_eq!(relay.bytes(toward) - before < 50 * KIB, used[from] != "off");
            }
        });
    }
}

#[test]
fn a_reload_changes_the_level_in_place_and_the_rest_by_new_connections() {
    for reloader in [0, 1] {
        on_our_pairs(|acceptor, dialler| {
            let mut nodes = pair([acceptor, dialler], [plan(""), plan("")], 4);
            nodes[reloader].reload("compression: s2_fast");
            expect_modes(&nodes, ["s2_fast"; 2]);
            expect_mesh(&nodes);

            let (routes, mut modes) = (nodes[reloader].of_routes("rid"), ["s2_fast"; 2]);
            nodes[reloader].reload("compression: s2_best");
            modes[reloader] = "s2_best";
            expect_modes(&nodes, modes);
            expect_mesh(&nodes);
            assert_eq!(nodes[reloader].of_routes("rid"), routes);

            nodes[reloader].reload("compression: off");
            expect_modes(&nodes, ["off"; 2]);
            expect_mesh(&nodes);
        });
    }
}
