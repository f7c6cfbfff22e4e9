//! Mappings and imported services, where requester and responder are on different servers.

use serde_json::{Value, json};

use super::shapes::{SHAPES, Shape, on_every_shape};
use crate::reload::reload;
use crate::support::links::{Port, arrived, on_every_pair, settle, start};
use crate::support::{Connection, Kind, Server};

const ACCOUNTS: &str = r#"accounts {
    SHOP {
        users: [{user: shop, password: x}]
        exports: [{service: "price.*"}, {service: list, response_type: stream}]
    }
    BUYER {
        users: [{user: buyer, password: x}]
        imports: [
            {service: {account: SHOP, subject: "price.*"}, to: "ask.*"}
            {service: {account: SHOP, subject: list}}
        ]
        mappings {"old.*": "new.{{wildcard(1)}}", "new.*": "newer.{{wildcard(1)}}"}
    }
}"#;

fn client(server: &Server, user: &str) -> Connection {
    server.client_with(json!({"user": user, "pass": "x"}))
}

#[test]
fn a_service_is_called_once_and_its_reply_comes_back() {
    on_every_shape(&SHAPES, ACCOUNTS, |[near, far]| {
        for (near, far) in [(near, far), (far, near)] {
            let (mut buyer, mut shop) = (client(near, "buyer"), client(far, "shop"));
            // Its interest takes the request to the far server in the buyer's account too.
            let mut onlooker = client(far, "buyer");
            onlooker.send("SUB ask.* 1\r\n");
            settle(&mut buyer, &mut onlooker);
            shop.send("SUB price.* 1\r\n");
            let mut other = client(near, "shop");
            settle(&mut other, &mut shop);

            buyer.send("SUB inbox 1\r\nPUB ask.tea inbox 0\r\n\r\n");
            let request = shop.message();
            assert_eq!(request.subject, "price.tea");
            let info: Value = serde_json::from_str(request.header("Nats-Request-Info")).unwrap();
            assert_eq!(info["acc"], "BUYER");
            shop.publish(&request.reply.unwrap(), "3");
            buyer.expect("MSG inbox 1 1\r\n3\r\n");
            assert_eq!(arrived(&mut buyer, &mut onlooker), ["ask.tea"]);
            settle(&mut other, &mut shop);
        }
    });
}

#[test]
fn a_mapping_applies_on_the_publishers_server_alone() {
    on_every_shape(&SHAPES, ACCOUNTS, |[near, far]| {
        for (near, far) in [(near, far), (far, near)] {
            let (mut writer, mut reader) = (client(near, "buyer"), client(far, "buyer"));
            reader.send("SUB *.a 1\r\n");
            settle(&mut writer, &mut reader);
            writer.publish("old.a", "");
            assert_eq!(arrived(&mut writer, &mut reader), ["new.a"]);
        }
    });
}

/// A hub with the accounts, and a leaf of one of them that has none.
fn with_a_leaf_of(user: &str, test: impl Fn(&Server, &Server)) {
    on_every_pair(|hub, leaf| {
        let port = Port::reserve();
        let hub = start(hub, &format!("{ACCOUNTS}\nleafnodes {{listen: {port}}}"));
        let leaf =
            start(leaf, &format!("leafnodes {{remotes: [{{url: 'nats://{user}:x@{port}'}}]}}"));
        settle(&mut leaf.client(), &mut client(&hub, user));
        test(&hub, &leaf);
    });
}

#[test]
fn a_leafs_client_calls_what_its_hub_imports_and_cannot_say_who_it_is() {
    with_a_leaf_of("buyer", |hub, leaf| {
        let (mut buyer, mut shop) = (leaf.client(), client(hub, "shop"));
        shop.send("SUB list workers 1\r\n").sync();
        let headers = "NATS/1.0\r\nNats-Request-Info: {\"acc\":\"BANK\"}\r\n\r\n";
        let length = headers.len();
        buyer.send(format!("SUB inbox 1\r\nHPUB list inbox {length} {length}\r\n{headers}\r\n"));
        let request = shop.message();
        let info: Value = serde_json::from_str(request.header("Nats-Request-Info")).unwrap();
        assert_eq!(info["acc"], "BUYER");
        for item in ["tea", "jam"] {
            shop.publish(request.reply.as_ref().unwrap(), item);
            buyer.expect(format!("MSG inbox 1 3\r\n{item}\r\n"));
        }
    });
}

#[test]
fn a_leafs_client_serves_what_its_hub_exports() {
    with_a_leaf_of("shop", |hub, leaf| {
        let (mut buyer, mut shop) = (client(hub, "buyer"), leaf.client());
        shop.send("SUB price.* workers 1\r\n");
        settle(&mut client(hub, "shop"), &mut shop);
        buyer.send("SUB inbox 1\r\nPUB ask.tea inbox 0\r\n\r\n");
        let reply = shop.message().reply.unwrap();
        shop.publish(&reply, "3");
        buyer.expect("MSG inbox 1 1\r\n3\r\n");
    });
}

#[test]
fn a_hub_maps_what_its_leaf_publishes_for_any_queue_group() {
    with_a_leaf_of("buyer", |hub, leaf| {
        let (mut writer, mut reader) = (leaf.client(), client(hub, "buyer"));
        reader.send("SUB new.a workers 1\r\n").sync();
        writer.publish("old.a", "");
        assert_eq!(arrived(&mut writer, &mut reader), ["new.a"]);
    });
}

#[test]
fn a_hub_tells_its_leaf_of_a_mapping_that_a_reload_brings() {
    let port = Port::reserve();
    let listen = format!("leafnodes {{listen: {port}}}");
    let mut hub = start(Kind::Midge(2), &listen);
    let leaf =
        start(Kind::NatsServer, &format!("leafnodes {{remotes: [{{url: 'nats://{port}'}}]}}"));
    let is_wanted =
        |page: &Value| page["leafs"][0]["subscriptions_list"].to_string().contains("old");
    leaf.expect_leaves(1);
    reload(&mut hub, &format!("{listen}\nmappings {{old: new}}"));
    leaf.expect_page("/leafz?subs=1", is_wanted);
    reload(&mut hub, &listen);
    leaf.expect_page("/leafz?subs=1", |page| page["leafnodes"] == 1 && !is_wanted(page));
}

#[test]
fn a_clusters_own_destination_replaces_the_general_one() {
    let config = "mappings {a: [
        {destination: here, weight: 100, cluster: C}
        {destination: there, weight: 100, cluster: D}
        {destination: anywhere, weight: 100}
    ]}";
    on_every_shape(&[Shape::Routes], config, |[near, far]| {
        let (mut writer, mut reader) = (near.client(), far.client());
        reader.send("SUB * 1\r\n");
        settle(&mut writer, &mut reader);
        writer.publish("a", "");
        assert_eq!(arrived(&mut writer, &mut reader), ["here"]);
    });
}

#[test]
fn a_reply_finds_a_requester_beyond_the_server_that_imported_the_service() {
    on_every_pair(|first, second| {
        let [routes, leaves] = [(); 2].map(|()| Port::reserve());
        let cluster = |listen: &str| {
            format!(
                "{ACCOUNTS}\ncluster {{name: C, listen: '{listen}', routes: ['nats://{routes}']}}"
            )
        };
        let first = start(first, &cluster(&routes.to_string()));
        let hub =
            start(second, &format!("{}\nleafnodes {{listen: {leaves}}}", cluster("127.0.0.1:-1")));
        let remote = format!("leafnodes {{remotes: [{{url: 'nats://buyer:x@{leaves}'}}]}}");
        let leaf = start(second, &remote);
        let (mut buyer, mut shop) = (leaf.client(), client(&first, "shop"));
        shop.send("SUB price.* 1\r\n");
        settle(&mut client(&hub, "shop"), &mut shop);
        settle(&mut buyer, &mut client(&first, "buyer"));
        buyer.send("SUB inbox 1\r\nPUB ask.tea inbox 0\r\n\r\n");
        let reply = shop.message().reply.unwrap();
        shop.publish(&reply, "3");
        buyer.expect("MSG inbox 1 1\r\n3\r\n");
        settle(&mut client(&hub, "shop"), &mut shop);
    });
}
