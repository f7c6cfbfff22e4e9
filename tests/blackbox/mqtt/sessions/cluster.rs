//! Sessions that move between a cluster's servers, and that a leaf keeps at its hub.

use super::*;
use crate::support::Kind;
use crate::support::cluster::Cluster;
use crate::support::links::Port;

/// A call that was on its way to a server that dies is never answered, so these wait less.
const LISTENER: &str =
    "mqtt { listen: '127.0.0.1:-1', js_api_timeout: '5s', authorization {timeout: 60} }\n";

/// Tries as a device would, while there may be an election.
fn persist<T>(server: &Server, hello: &Hello, attempt: impl Fn(Device) -> Option<T>) -> T {
    crate::support::poll("the device to be served", || {
        let mut device = Device::dial(server.mqtt_address(), hello.version);
        device.welcome = device.send(hello.packet()).try_packet()?.split_off(2);
        attempt(Some(device).filter(|it| it.welcome[1] == 0)?)
    })
}

#[test]
fn a_session_moves_between_servers() {
    let cluster = Cluster::start(3, &config(""));
    for version in [V3, V5] {
        let (hello, topic) = (lasting(version, &format!("{version:?}")), format!("{version:?}"));
        let mut writer = publisher(&cluster[0], version);
        let mut old = subscriber(&cluster[0], &hello, &topic, 2);
        for at in [1, 2, 0] {
            writer.hand_over(&Publish::new(&topic, at.to_string()).at(2, 1).retained());
            let open = old.message();
            let mut new = resume(&cluster[at], &hello);
            old.expect_dismissal(0x8e);
            new.expect_again(&open).finish(&open);
            // The record that has this subscription has the PUBCOMP too.
            assert_eq!(new.subscribe(&format!("other/{at}"), 0), 0);
            old = new;
        }
        let mut late =
            subscriber(&cluster[2], &Hello::new(version, "late"), &format!("{topic}/#"), 1);
        assert!(late.take("0").retain);
    }
    let stream = call(&cluster[1], "STREAM.INFO.$MQTT_sess", Value::Null);
    assert_eq!(stream["config"]["num_replicas"], 3);
}

#[test]
fn exchanges_outlast_the_server_that_began_them() {
    // The one that dies has the devices. With one shard each, whatever it leads moves at once.
    let patient = config("");
    let mut cluster = Cluster::of(&[Kind::Midge(1); 3], |at| match at {
        0 => patient.clone(),
        _ => LISTENER.into(),
    });
    let [reading, writing] = ["reader", "writer"].map(|id| lasting(V5, id));
    let mut reader = subscriber(&cluster[0], &reading, "t", 2);
    let mut writer = begin(&cluster[0], &writing);
    writer.tell("t", "released", 2).tell("t", "sent", 2);
    let [released, sent] = [reader.message(), reader.message()];
    reader.ack(PUBREC, released.id).expect_ack(PUBREL, released.id);
    writer.publish(&Publish::new("t", "staged").at(2, 1)).expect_ack(PUBREC, 1);
    cluster.kill(0);

    persist(&cluster[1], &writing, |mut writer| {
        writer.ack(PUBREL, 1).try_packet().filter(|packet| packet[0] == PUBCOMP)
    });
    let found = persist(&cluster[2], &reading, |mut reader| {
        assert_eq!(reader.welcome[0], 1);
        (0..3).map(|_| reader.try_packet().filter(|it| it[0] != 0xe0)).collect::<Option<Vec<_>>>()
    });
    assert_eq!(found[0], packet(PUBREL, &[&released.id.to_be_bytes()]));
    assert_eq!(Publish::parse(&found[1], V5), Publish { is_duplicate: true, ..sent });
    assert_eq!(Publish::parse(&found[2], V5).payload, b"staged");
}

#[test]
fn a_leaf_keeps_its_sessions_at_the_hub() {
    for kind in [MIDGE, Kind::NatsServer] {
        eprintln!("=== {kind:?}");
        let port = Port::reserve();
        let hub = format!(
            "jetstream {{ store_dir: store, domain: hub }}, leafnodes {{ listen: {port} }}"
        );
        let hub = links::start(kind, &hub);
        let [first, second] = ["first", "second"].map(|name| {
            let leaf = links::start(
                MIDGE,
                &format!(
                    "server_name: {name}, leafnodes {{ remotes: [{{ url: 'nats://{port}' }}] }}
                    mqtt {{ listen: '127.0.0.1:-1', js_domain: hub, js_api_timeout: '60s'
                        authorization {{ timeout: 60 }} }}"
                ),
            );
            leaf.expect_leaves(1);
            links::settle(&mut leaf.client(), &mut hub.client());
            leaf
        });
        let (hello, mut writer) = (lasting(V5, "reader"), publisher(&second, V3));
        writer.hand_over(&Publish::new("t/kept", "kept").at(1, 1).retained());
        let mut reader = subscriber(&first, &hello, "t/+", 2);
        assert!(reader.take("kept").retain);
        writer.tell("t/1", "open", 2);
        let open = reader.message();
        drop(first);

        writer.tell("t/2", "queued", 1);
        let mut reader = resume(&second, &hello);
        assert_eq!(reader.expect_again(&open).message().payload, b"queued");
        let stream = call(&hub, "STREAM.INFO.$MQTT_sess", Value::Null);
        assert_eq!(stream["config"]["subjects"], json!(["$MQTT.sess.hub.>"]));
    }
}

#[test]
fn a_leaf_with_a_jetstream_of_its_own_shares_messages_but_not_sessions() {
    let port = Port::reserve();
    let in_domain = |domain: &str, link: &str| {
        let own = config("").replace("store }", &format!("store, domain: {domain} }}"));
        links::start(MIDGE, &format!("server_name: {domain}\n{own}leafnodes {{ {link} }}"))
    };
    let hub = in_domain("hub", &format!("listen: {port}"));
    let leaf = in_domain("edge", &format!("remotes: [{{ url: 'nats://{port}' }}]"));
    leaf.expect_leaves(1);
    let hello = lasting(V5, "same");
    let mut readers = [&hub, &leaf].map(|server| subscriber(server, &hello, "t", 2));
    links::settle(&mut leaf.client(), &mut hub.client());
    publisher(&leaf, V5).tell("t", "once", 2).tell("t", "last", 1);
    for reader in &mut readers {
        let found = [reader.message(), reader.message()].map(|it| (it.payload, it.qos));
        assert_eq!(found, [(b"once".into(), 2), (b"last".into(), 1)]);
    }
}

#[test]
fn a_server_without_jetstream_uses_its_clusters() {
    let cluster = Cluster::start(2, "");
    let routes = cluster[0].varz()["cluster"]["cluster_port"].clone();
    let plain = config("").replace("jetstream { store_dir: store }", "server_name: plain");
    let join = format!(
        "cluster {{ name: C, listen: '127.0.0.1:-1', routes: ['nats://127.0.0.1:{routes}'] }}"
    );
    let plain = links::start(MIDGE, &(plain + &join));
    plain.expect_routes(8);
    (0..2).for_each(|at| links::settle(&mut plain.client(), &mut cluster[at].client()));
    eventually("the API to answer", || {
        let mut client = plain.client();
        !client.send("SUB a 1\r\nPUB $JS.API.INFO a 0\r\n\r\n").message().is_no_responders()
    });
    subscriber(&plain, &lasting(V3, "reader"), "t", 1).disconnect();
    publisher(&plain, V3).tell("t", "queued", 1);
    resume(&plain, &lasting(V3, "reader")).take("queued");
    let stream = call(&cluster[0], "STREAM.INFO.$MQTT_msgs", Value::Null);
    assert_eq!(stream["config"]["num_replicas"], 2);
}
