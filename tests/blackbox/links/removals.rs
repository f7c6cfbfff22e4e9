//! Accounts that a reload removes and brings back, on a server with routes or gateways.

use serde_json::json;

use super::shapes::SHAPES;
use crate::reload::reload;
use crate::support::links::{Port, arrived, settle, start};
use crate::support::{Connection, Kind, Message, Server, eventually};

const MIDGE: Kind = Kind::Midge(3);
const WITH: &str = "accounts {A {users: [{user: a}]}, B {users: [{user: b}]}}\n";
const WITHOUT: &str = "accounts {A {users: [{user: a}]}}\n";

fn client(server: &Server, user: &str) -> Connection {
    server.client_with(json!({"user": user, "headers": true, "no_responders": true}))
}

#[test]
fn a_removed_accounts_interest_is_withdrawn() {
    for (shape, kind) in SHAPES.into_iter().flat_map(|it| [(it, Kind::NatsServer), (it, MIDGE)]) {
        eprintln!("=== {shape:?} from {kind:?}");
        let port = Port::reserve();
        let mut ours = start(MIDGE, &(shape.listening(&port) + "\n" + WITH));
        let theirs = start(kind, &(shape.dialling(&port, "") + "\n" + WITH));
        let (mut writer, mut reader) = (client(&theirs, "b"), client(&ours, "b"));
        settle(&mut writer, reader.send("SUB news 1\r\nSUB jobs crew 2\r\n"));

        reload(&mut ours, &(shape.listening(&port) + "\n" + WITHOUT));
        writer.send("SUB inbox 1\r\n");
        for subject in ["news", "jobs"] {
            eventually("the interest to go", || {
                writer.send(format!("PUB {subject} inbox 0\r\n\r\n"));
                writer.messages().iter().any(Message::is_no_responders)
            });
        }
    }
}

#[test]
fn a_link_that_was_made_in_an_accounts_absence_carries_it_when_it_is_back() {
    for (shape, kind) in SHAPES.into_iter().flat_map(|it| [(it, Kind::NatsServer), (it, MIDGE)]) {
        eprintln!("=== {shape:?} from {kind:?}");
        let port = Port::reserve();
        let mut ours = start(MIDGE, &(shape.listening(&port) + "\n" + WITH));
        let peer = || start(kind, &(shape.dialling(&port, "") + "\n" + WITH));
        settle(&mut client(&peer(), "b"), &mut client(&ours, "b"));
        shape.expect_peers(&ours, 0);

        reload(&mut ours, &(shape.listening(&port) + "\n" + WITHOUT));
        let theirs = peer();
        shape.expect_peers(&ours, 1);
        settle(&mut client(&theirs, "a"), &mut client(&ours, "a"));
        reload(&mut ours, &(shape.listening(&port) + "\n" + WITH));
        for (from, to) in [(&theirs, &ours), (&ours, &theirs)] {
            let (mut writer, mut reader) = (client(from, "b"), client(to, "b"));
            settle(&mut writer, reader.send("SUB news 1\r\n"));
            assert_eq!(arrived(writer.publish("news", ""), &mut reader), ["news"]);
        }
    }
}
