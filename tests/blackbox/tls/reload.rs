//! Certificates, roots and pins that change while the server runs.

use std::fs;

use super::*;
use crate::support::eventually;
use crate::support::tls::socket;

fn reload(server: &mut Server, files: &[(&str, String)]) {
    files.iter().for_each(|(name, contents)| fs::write(server.path(name), contents).unwrap());
    server.process.signal(libc::SIGHUP);
}

#[test]
fn a_new_certificate_serves_new_connections_and_drops_nobody() {
    let renewed = CA.server("localhost");
    for kind in BOTH {
        let mut server = launch(kind, &(block("") + "https_port: -1")).start();
        let mut old = [(); 3].map(|()| dialler().client(&server));
        old.iter_mut().for_each(|client| _ = client.send("SUB a 1\r\n").sync());

        let key = renewed.key.serialize_pem();
        reload(&mut server, &[("server.pem", renewed.pem()), ("server.key", key)]);
        server.expect_log("Reloaded server configuration");
        for _shard in 0..3 {
            assert!(dialler().sees(&server) == renewed.chain[0]);
        }
        let https = dialler().secure(socket(https::address(&server))).unwrap();
        assert!(*https.conn.peer_certificates().unwrap()[0] == renewed.chain[0]);

        dialler().client(&server).publish("a", "hi").sync();
        old.iter_mut().for_each(|client| _ = client.expect("MSG a 1 2\r\nhi\r\n"));
    }
}

#[test]
fn a_half_replaced_pair_leaves_the_old_one_serving() {
    on_both(&block(""), |server| {
        reload(server, &[("server.pem", CA.server("localhost").pem())]);
        server.expect_log("does not match");
        assert!(dialler().sees(server) == SERVER.chain[0]);
    });
}

#[test]
fn new_roots_decide_new_connections() {
    let next = Certificate::authority("Next");
    let [old, new] = [&*CA, &next].map(|issuer| dialler().showing(&issuer.client("ann")));
    on_both(&block(VERIFY), |server| {
        assert_eq!([old.gets_in(server), new.gets_in(server)], [true, false]);
        reload(server, &[("ca.pem", next.pem())]);
        server.expect_log("Reloaded server configuration");
        assert_eq!([old.gets_in(server), new.gets_in(server)], [false, true]);
    });
}

#[test]
fn a_client_whose_pin_is_withdrawn_is_dropped() {
    let (ann, bob) = (CA.client("ann"), CA.client("bob"));
    let pinning = |pins: &[String]| block(&format!("{VERIFY}, pinned_certs: {pins:?}"));
    for before in [pinning(&[ann.pin(), bob.pin()]), block(VERIFY)] {
        on_both(&before, |server| {
            let mut clients = [&ann, &bob].map(|it| dialler().showing(it).client(server));
            reload(server, &[("server.conf", pinning(&[ann.pin()]))]);
            eventually("bob to be dropped", || server.varz()["connections"] == 1);
            clients[1].expect_close_after_backlog();
            clients[0].sync();
        });
    }
}
