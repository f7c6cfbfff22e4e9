//! The names of the cluster and of its servers.

use super::*;

fn cluster_of(node: &Node) -> Value {
    node.dial().info["cluster"].take()
}

#[test]
fn clusters_with_different_names_stay_apart_until_one_is_renamed() {
    on_our_pairs(|acceptor, dialler| {
        let first = plan("").start(acceptor);
        let mut second = plan("").named(Some("D")).to(&first.port).start(dialler);
        first.expect_log(r#"Rejecting connection, cluster name "D" does not match "C""#);
        second.expect_routes(0);
        second.replan(|plan| plan.cluster_name = Some("C"));
        second.expect_routes(4);
        assert_eq!(cluster_of(&second), "C");
        expect_mesh([&first, &second]);
    });
}

#[test]
fn a_made_up_name_yields_to_a_fixed_one_at_either_end() {
    for names in [[Some("C"), None], [None, Some("C")]] {
        on_our_pairs(|acceptor, dialler| {
            let nodes = pair([acceptor, dialler], names.map(|name| plan("").named(name)), 4);
            expect_mesh(&nodes);
            assert_eq!(nodes.each_ref().map(cluster_of), ["C", "C"]);
        });
    }
}

#[test]
fn servers_without_a_name_agree_on_the_greatest() {
    for kinds in [TRIOS[0], TRIOS[4]] {
        let nodes = trio(kinds, plan("").named(None));
        let made_up = nodes
            .iter()
            .map(|node| node.expect_log("Cluster name is ").rsplit(' ').next().unwrap().to_owned());
        let greatest = made_up.max().unwrap();
        assert_eq!(nodes.each_ref().map(cluster_of), [&*greatest; 3]);
        expect_mesh(&nodes);
    }
}

#[test]
fn a_name_that_was_taken_from_a_fixed_one_does_not_yield_to_a_newcomer() {
    // Any made-up name is greater.
    let fixed = plan("").named(Some("'-'"));
    let [first, second] = pair([STOCK, MIDGE], [fixed, plan("").named(None)], 4);
    let third = plan("").named(None).to(&second.port).start(MIDGE);
    let nodes = [first, second, third];
    nodes.iter().for_each(|node| drop(node.expect_routes(8)));
    assert_eq!(nodes.each_ref().map(cluster_of), ["-"; 3]);
}

#[test]
fn two_servers_of_one_name_refuse_each_other() {
    on_every_pair(|acceptor, dialler| {
        let twin = plan("").beside("server_name: twin");
        let first = twin.clone().start(acceptor);
        let _second = twin.to(&first.port).start(dialler);
        first.expect_log(r#"Remote server has a duplicate name: "twin""#);
        assert_eq!(first.monitor("/routez")["num_routes"], 0);
    });
}
