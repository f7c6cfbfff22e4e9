//! Imported streams, where publisher and subscriber are on different servers.

use serde_json::json;

use super::shapes::{SHAPES, Shape, on_every_shape};
use crate::reload::reload;
use crate::support::links::{Port, arrived, on_every_pair, settle, start};
use crate::support::{Connection, Kind, Server, eventually};

const IMPORTS: &str = r#"
    {stream: {account: NEWS, subject: "sport.>"}, prefix: in}
    {stream: {account: NEWS, subject: "rain.*.*"}, to: "wet.$2.$1"}
"#;

/// Probes go the way of any import.
fn accounts(imports: &str) -> String {
    format!(
        r#"accounts {{
            NEWS {{users: [{{user: news, password: x}}], exports: [{{stream: ">"}}]}}
            READER {{
                users: [{{user: reader, password: x}}]
                imports: [
                    {{stream: {{account: NEWS, subject: "_probe.>"}}}}
                    {imports}
                ]
            }}
        }}"#
    )
}

fn client(server: &Server, user: &str) -> Connection {
    server.client_with(json!({"user": user, "pass": "x", "headers": true, "no_responders": true}))
}

fn leaf(kind: Kind, user: &str, hub: &Port) -> Server {
    start(kind, &format!(r#"leafnodes {{remotes: [{{url: "nats://{user}:x@{hub}"}}]}}"#))
}

fn expect_renamed(writer: &mut Connection, reader: &mut Connection) {
    reader.send("SUB in.*.golf 1\r\nSUB wet.oslo.* 2\r\n");
    settle(writer, reader);
    for subject in ["sport.golf", "sport.polo", "rain.may.oslo", "rain.oslo.may"] {
        writer.publish(subject, "");
    }
    assert_eq!(arrived(writer, reader), ["in.sport.golf", "wet.oslo.may"]);
}

/// Whether the writer's server knows of no interest in `subject`.
fn is_unwanted(writer: &mut Connection, subject: &str) -> bool {
    writer.send(format!("SUB inbox asked\r\nPUB {subject} inbox 0\r\n\r\nUNSUB asked\r\n"));
    writer.messages().iter().any(|message| message.is_no_responders())
}

#[test]
fn a_stream_crosses_once_in_its_exporters_account() {
    on_every_shape(&SHAPES, &accounts(IMPORTS), |[near, far]| {
        for (near, far) in [(near, far), (far, near)] {
            let (mut writer, mut reader) = (client(near, "news"), client(far, "reader"));
            expect_renamed(&mut writer, &mut reader);
            assert!(is_unwanted(&mut writer, "sport.polo"));
            // What the importer publishes for itself is a different message, and also comes once.
            let mut neighbour = client(near, "reader");
            settle(&mut neighbour, &mut reader);
            neighbour.publish("in.sport.golf", "");
            assert_eq!(arrived(&mut neighbour, &mut reader), ["in.sport.golf"]);

            reader.send("UNSUB 1\r\nUNSUB 2\r\n").sync();
            eventually("the interest to go", || is_unwanted(&mut writer, "sport.golf"));
        }
    });
}

#[test]
fn an_importers_queue_group_is_served_once_across_servers() {
    on_every_shape(&[Shape::Routes], &accounts(IMPORTS), |servers| {
        let mut members = servers.map(|server| client(server, "reader"));
        members.iter_mut().for_each(|it| _ = it.send("SUB in.sport.* team 1\r\n").sync());
        for server in servers {
            let mut writer = client(server, "news");
            members.iter_mut().for_each(|member| settle(&mut writer, member));
            (0..100).for_each(|_| _ = writer.publish("sport.golf", ""));
            let shares = members.each_mut().map(|member| arrived(&mut writer, member).len());
            assert!(shares[0] + shares[1] == 100 && !shares.contains(&0), "{shares:?}");
        }
    });
}

#[test]
fn an_importers_queue_group_is_served_at_home_and_then_across_a_gateway() {
    on_every_shape(&[Shape::Gateways], &accounts(IMPORTS), |[near, far]| {
        for servers in [[near, far], [far, near]] {
            let mut writer = client(servers[0], "news");
            let mut members = servers.map(|server| client(server, "reader"));
            members.iter_mut().for_each(|it| settle(&mut writer, it.send("SUB in.> team 1\r\n")));
            for (leaver, expected) in [[10, 0], [0, 10]].into_iter().enumerate() {
                (0..10).for_each(|_| _ = writer.publish("sport.golf", ""));
                let shares = members.each_mut().map(|member| arrived(&mut writer, member).len());
                assert_eq!(shares, expected);
                settle(&mut writer, members[leaver].send("UNSUB 1\r\n"));
            }
        }
    });
}

#[test]
fn a_stream_goes_from_an_exporters_leaf_to_an_importers() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = start(hub, &format!("{}\nleafnodes {{listen: {port}}}", accounts(IMPORTS)));
        let (source, sink) = (leaf(spoke, "news", &port), leaf(spoke, "reader", &port));
        hub.expect_leaves(2);
        expect_renamed(&mut client(&hub, "news"), &mut sink.client());
        expect_renamed(&mut source.client(), &mut client(&hub, "reader"));
        expect_renamed(&mut source.client(), &mut sink.client());
    });
}

#[test]
fn a_stream_reaches_the_leaf_of_another_server_in_the_cluster() {
    on_every_pair(|near, far| {
        let (routes, leaves, accounts) = (Port::reserve(), Port::reserve(), accounts(IMPORTS));
        let near = start(near, &format!("{accounts}\ncluster {{name: C, listen: {routes}}}"));
        let links = format!(
            r#"cluster {{name: C, listen: "127.0.0.1:-1", routes: ["nats://{routes}"]}}
            leafnodes {{listen: {leaves}}}"#
        );
        let far = start(far, &format!("{accounts}\n{links}"));
        let sink = leaf(Kind::NatsServer, "reader", &leaves);
        far.expect_leaves(1);
        expect_renamed(&mut client(&near, "news"), &mut sink.client());
    });
}

#[test]
fn the_exporters_interest_follows_a_reload() {
    let port = Port::reserve();
    let config = |imports| format!("{}\nleafnodes {{listen: {port}}}", accounts(imports));
    let mut hub = start(Kind::Midge(3), &config(""));
    let source = leaf(Kind::NatsServer, "news", &port);
    let mut writer = source.client_with(json!({"headers": true, "no_responders": true}));
    let mut reader = client(&hub, "reader");
    reader.send("SUB in.> 1\r\n");
    settle(&mut writer, &mut reader);
    assert!(is_unwanted(&mut writer, "sport.golf"));

    reload(&mut hub, &config(IMPORTS));
    eventually("the interest to come", || !is_unwanted(&mut writer, "sport.golf"));
    assert_eq!(arrived(&mut writer, &mut reader), ["in.sport.golf"]);
    reload(&mut hub, &config(""));
    eventually("the interest to go", || is_unwanted(&mut writer, "sport.golf"));
}
