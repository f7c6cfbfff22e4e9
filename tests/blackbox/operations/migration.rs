//! A remote's `js_cluster_migrate`.

use serde_json::Value;

use super::{ask, give_lead, leaders, replicated_pair};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, start};
use crate::support::{Kind, Relay, eventually};

#[test]
fn leaders_move_to_a_server_that_reaches_the_hub() {
    let port = Port::reserve();
    let hub = start(Kind::Midge(1), &format!("leafnodes {{ listen: {port} }}"));
    let relays = [(); 3].map(|()| Relay::to(port.address));
    let cluster = Cluster::of(&[1, 2, 3].map(Kind::Midge), |at| {
        let migrate = ["true", "{ leader_migrate_delay: '50ms' }", "true"][at];
        let remote = format!("url: 'nats://{}', js_cluster_migrate: {migrate}", relays[at].address);
        let remote = format!("{remote}, ignore_discovered_servers: true");
        format!("leafnodes {{ reconnect: '20ms', remotes: [{{ {remote} }}] }}")
    });
    hub.expect_leaves(3);
    replicated_pair(&cluster[0]);
    give_lead(&cluster[0], "s1");

    relays[..2].iter().for_each(Relay::cut);
    eventually("the last with a link to lead", || leaders(&cluster[0]) == ["s2", "s2"]);

    // With nowhere better to go, the stream keeps a leader.
    relays[2].cut();
    hub.expect_leaves(0);
    assert_eq!(ask(&cluster[0], "s", Value::Null)["stream"], "S");

    relays[0].mend();
    eventually("the first with a link to lead", || leaders(&cluster[0]) == ["s0", "s0"]);
}
