//! How servers find other clusters, and keep one link to each.

use super::*;
use crate::support::Toward;

fn gossip(cluster: &str, address: impl Display) -> String {
    let info = json!({"gateway": cluster, "gateway_cmd": 1, "gateway_urls": [address.to_string()]});
    format!("INFO {info}\r\n")
}

#[test]
fn clusters_that_know_one_other_find_them_all() {
    on_every_pair(|first, second| {
        let mut sites = [Site::new("A", 1), Site::new("B", 1), Site::new("C", 2)];
        let [a, b, c] = &mut sites;
        a.start(first, &[], "");
        b.start(second, &[&a.gates[0]], "");
        c.start(second, &[&a.gates[0]], "");
        c.first().expect_gateways(2);
        // It is configured with none, and comes when the others have stopped talking.
        c.start(first, &[], "");
        let servers: Vec<_> = sites.iter().flat_map(|site| &site.servers).collect();
        for server in &servers {
            server.expect_gateways(2);
            let mut writer = server.client();
            servers.iter().for_each(|other| settle(&mut writer, &mut other.client()));
        }
    });
}

#[test]
fn a_link_fails_over_to_a_server_that_joined_later() {
    on_every_pair(|first, second| {
        let (mut a, mut b) = (Site::new("A", 2), Site::new("B", 1));
        a.start(first, &[], "");
        b.start(second, &[&a.gates[0]], "");
        b.first().expect_gateways(1);
        a.start(second, &[], "");
        let later = a.gates[1].relay.to_string();
        eventually("its URL", || a.gates[0].relay.record(Toward::Dialler).contains(&later));
        // Once this has crossed, the INFO before it has been read.
        settle(&mut b.first().client(), &mut a.first().client());
        assert_eq!(a.gates[1].relay.dials(), 0);

        drop(a.servers.remove(0));
        settle(&mut b.first().client(), &mut a.first().client());
        settle(&mut a.first().client(), &mut b.first().client());
        assert_eq!(a.gates[1].relay.dials(), 1);
        let urls = || Connection::open(a.gates[1].port.address).info["gateway_urls"].take();
        eventually("the first URL to go", || urls() == json!([later]));
    });
}

#[test]
fn an_unknown_cluster_is_neither_let_in_nor_dialled_if_so_configured() {
    for kind in BOTH {
        let (gate, known, unknown) = (Gate::new("A"), Mock::new(), Gate::new("C"));
        let settings = known.configured_as("B") + "reject_unknown_cluster: true";
        let server = start(kind, &gate.with(&settings));
        let mut outbound = known.admit("B");
        outbound.send(gossip("C", &unknown.relay)).sync();
        let refusal = line_after(&mut enter(&gate, "C"), "-ERR ");
        assert_eq!(refusal, "'Connection to gateway \"A\" rejected'");
        server.expect_log("Rejecting connection from gateway \"C\"");
        line_after(&mut enter(&gate, "B"), "INFO ");
        drop(outbound);
        known.admit("B");
        assert_eq!(unknown.relay.dials(), 0);
    }
}

#[test]
fn a_learned_cluster_is_dialled_as_often_as_connect_retries_allows() {
    for retries in [0, 1] {
        let (gate, known, dead) = (Gate::new("A"), Mock::new(), Gate::new("C"));
        let settings = known.configured_as("B") + &format!("connect_retries: {retries}");
        let server = start(MIDGE, &gate.with(&settings));
        let mut outbound = known.admit("B");
        outbound.send(gossip("C", &dead.relay));
        server.expect_log("Giving up on implicit gateway \"C\"");
        assert_eq!(dead.relay.dials(), 1 + retries);

        let _back = start(MIDGE, &dead.knowing(&[]));
        outbound.send(gossip("C", &dead.relay));
        server.expect_gateways(2);
    }
}

#[test]
fn a_learned_cluster_that_is_linked_to_us_is_not_given_up() {
    let (mut a, mut b) = (Site::new("A", 1), Site::new("B", 1));
    b.gates[0].relay.cut();
    a.start(MIDGE, &[], "");
    b.start(MIDGE, &[&a.gates[0]], "");
    eventually("a second dial", || b.gates[0].relay.dials() >= 2);
    b.mend();
    settle(&mut a.first().client(), &mut b.first().client());
}

#[test]
fn endless_gossip_starts_few_dials() {
    let (gate, known, silent) = (Gate::new("A"), Mock::new(), Mock::new());
    let server = start(MIDGE, &gate.with(&known.configured_as("B")));
    let address = silent.0.local_addr().unwrap();
    let mut outbound = known.admit("B");
    outbound
        .send((0..2000).map(|it| gossip(&format!("C{it}"), address)).collect::<String>())
        .sync();
    server.expect_log("256 have been learned of");
    let _held = [(); 8].map(|()| silent.accept());

    // They keep no configured cluster waiting.
    drop(outbound);
    known.admit("B");
    let log = server.log();
    let (dials, ended) =
        (log.matches("Connecting to implicit").count(), log.matches("No INFO").count());
    assert!(dials <= 8 + ended, "{dials} dials, of which {ended} have ended");
}
