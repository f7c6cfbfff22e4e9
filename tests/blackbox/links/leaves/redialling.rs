//! How a spoke finds a hub, and finds one again.

use super::*;

#[test]
fn a_spoke_waits_for_its_hub_and_outlives_it() {
    on_our_pairs(|hub_kind, spoke| {
        let port = Port::reserve();
        let spoke = named(spoke, "spoke", &dialling(&port, ""));
        spoke.expect_log(&format!("connect as leafnode to remote server \"{port}\" (attempt 1)"));
        let mut reader = spoke.client();
        reader.send("SUB a 1\r\n");
        let hub = named(hub_kind, "hub", &accepting(&port, ""));
        assert_eq!(passed(&mut hub.client(), &["a"], &mut reader), ["a"]);
        let hub = hub.replace(libc::SIGKILL, hub_kind);
        assert_eq!(passed(&mut hub.client(), &["a"], &mut reader), ["a"]);
    });
}

#[test]
fn urls_are_tried_in_order_and_learned_ones_get_the_login() {
    for kind in BOTH {
        let [first, second, learned] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let urls = [&first, &second].map(|it| format!("nats://me:pw@{}", it.local_addr().unwrap()));
        let only = format!("{{urls: {urls:?}, no_randomize: true, first_info_timeout: \"60s\"}}");
        let _spoke = named(kind, "edge", &format!("leafnodes {{{}}}", remotes(&[only])));
        drop((Puppet::answer(&first), first));
        let mut hub = Puppet::hub(&second);
        let news = json!({"leafnode_urls": [learned.local_addr().unwrap()]});
        hub.line.send(format!("INFO {{\"connect_info\": true}}\r\nINFO {news}\r\n"));
        hub.sync();
        drop((second, hub));
        assert_eq!(Puppet::hub(&learned).terms["pass"], "pw");
    }
}

#[test]
fn a_hub_that_pings_in_vain_closes_the_link_and_the_spoke_returns() {
    on_our_pairs(|hub, spoke| {
        let port = Port::reserve();
        let relay = Relay::to(port.address);
        let hub = named(hub, "hub", &(accepting(&port, "") + "ping_interval: \"100ms\""));
        let spoke = named(spoke, "spoke", &dialling(&relay, "ignore_discovered_servers: true"));
        hub.expect_leaves(1);
        relay.freeze();
        hub.expect_log("Stale Connection");
        hub.expect_leaves(0);
        relay.mend();
        settle(&mut hub.client(), &mut spoke.client());
    });
}
