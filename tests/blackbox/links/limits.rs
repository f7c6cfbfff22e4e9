//! An account's limits hold for all linked servers together.

use serde_json::{Value, json};

use super::logins::{hub_config, spoke_config};
use super::shapes::{Shape, on_every_shape};
use crate::support::links::{Port, on_every_pair, on_our_pairs, settle, start};
use crate::support::{Connection, Kind, Relay, Server, assert_fields, poll};

const FULL: &str = "maximum account active connections exceeded";
const ACCOUNTS: &str = "accounts {
    A {users: [{user: ann, password: a}], limits {max_connections: 1, max_leafnodes: 1}}
    SYS {users: [{user: sys, password: s}]}
}
system_account: SYS";

fn member(kind: Kind, own: &Port, peer: &Port, config: &str) -> Server {
    let cluster = format!(r#"cluster {{name: C, listen: {own}, routes: ["nats://{peer}"]}}"#);
    start(kind, &format!("{config}\n{cluster}"))
}

/// `None` if the account is full.
fn try_ann(server: &Server) -> Option<Connection> {
    let mut client = server.dial();
    client.send("CONNECT {\"verbose\":false,\"user\":\"ann\",\"pass\":\"a\"}\r\nPING\r\n");
    let answer = String::from_utf8(client.next()).unwrap();
    assert!(answer == "PONG\r\n" || answer.contains(FULL), "{answer}");
    (answer == "PONG\r\n").then_some(client)
}

#[track_caller]
fn ann(server: &Server) -> Connection {
    poll("room in the account", || try_ann(server))
}

/// Asks in `hearer`'s name until `teller` reports that the account's `field` is not zero.
#[track_caller]
fn report(teller: &Server, hearer: &Server, account: &str, field: &str) -> Value {
    let mut admin = hearer.client_with(json!({"user": "sys", "pass": "s"}));
    let (teller, own) = (teller.dial().info["server_id"].take(), &admin.info["server_id"]);
    let inbox = match teller == *own {
        true => "answers".into(),
        false => format!("$SYS._INBOX_.{}", own.as_str().unwrap()),
    };
    admin.send(format!("SUB {inbox} 1\r\n"));
    poll("a count", || {
        admin.send(format!("PUB $SYS.REQ.ACCOUNT.{account}.CONNS {inbox} 0\r\n\r\n"));
        let messages = admin.messages();
        let reports = messages.iter().filter_map(|it| serde_json::from_slice(&it.payload).ok());
        let mut reports = reports.filter(|it: &Value| it["server"]["id"] == teller);
        reports.find(|it| it["acc"] == account && it[field].as_u64() > Some(0))
    })
}

/// Waits until the server has taken in the reports that it has, behind which a question queues.
#[track_caller]
fn catch_up(server: &Server) {
    report(server, server, "SYS", "conns");
}

#[track_caller]
fn await_count(teller: &Server, hearer: &Server, field: &str) -> Value {
    let count = report(teller, hearer, "A", field);
    catch_up(hearer);
    count
}

#[test]
fn a_place_that_is_taken_on_one_server_is_taken_on_the_other() {
    on_every_shape(&[Shape::Routes, Shape::Gateways], ACCOUNTS, |[first, second]| {
        for (here, there) in [(first, second), (second, first)] {
            let mut holder = ann(here);
            let count = await_count(here, there, "conns");
            assert_fields(
                &count,
                json!({"acc": "A", "name": "A", "leafnodes": 0, "total_conns": 1}),
            );
            assert!(count["server"]["cluster"].is_string(), "{count}");
            assert!(try_ann(there).is_none());
            holder.sync();
        }
        for server in [first, second] {
            assert!(!server.log().contains("remote server update"), "{}", server.log());
        }
    });
}

#[test]
fn a_server_that_joins_asks_for_the_counts() {
    for kind in [Kind::NatsServer, Kind::Midge(2)] {
        let port = Port::reserve();
        let (old, relay) = (member(kind, &port, &port, ACCOUNTS), Relay::to(port.address));
        let _holder = ann(&old);
        relay.freeze();
        let routes = format!(r#"routes: ["nats://{}"]"#, relay.address);
        let cluster = format!(r#"cluster {{name: C, listen: "127.0.0.1:-1", {routes}}}"#);
        let new = start(Kind::Midge(2), &format!("{ACCOUNTS}\n{cluster}"));
        let mut admin = new.client_with(json!({"user": "sys", "pass": "s"}));
        admin.send("SUB $SYS._INBOX_.* 1\r\n").sync();
        relay.mend();
        let answer: Value = serde_json::from_slice(&admin.message().payload).unwrap();
        assert_fields(&answer, json!({"acc": "A", "conns": 1}));
        catch_up(&new);
        assert!(try_ann(&new).is_none());
    }
}

#[test]
fn a_server_that_stops_gives_up_its_places() {
    let midge = Kind::Midge(2);
    for (going, signal, staying) in [
        (midge, libc::SIGTERM, Kind::NatsServer),
        (Kind::NatsServer, libc::SIGTERM, midge),
        // nats-server would take minutes to forget these.
        (Kind::NatsServer, libc::SIGKILL, midge),
        (midge, libc::SIGKILL, midge),
    ] {
        let ports = [(); 2].map(|()| Port::reserve());
        let staying = member(staying, &ports[0], &ports[1], ACCOUNTS);
        let going = member(going, &ports[1], &ports[0], ACCOUNTS);
        let _holder = ann(&going);
        await_count(&going, &staying, "conns");
        assert!(try_ann(&staying).is_none());
        going.end(signal, midge);
        ann(&staying);
    }
}

#[test]
fn the_limit_on_leaves_holds_across_a_cluster() {
    // Whenever nats-server hears a peer's count, it holds its leaves against this limit too.
    let accounts = ACCOUNTS.replace("max_connections: 1", "max_connections: 2");
    on_our_pairs(|first, second| {
        let [a, b, leaves_a, leaves_b] = [(); 4].map(|()| Port::reserve());
        let first = member(first, &a, &b, &hub_config(&accounts, &leaves_a, ""));
        let second = member(second, &b, &a, &hub_config(&accounts, &leaves_b, ""));
        let spoke = |port| start(Kind::NatsServer, &spoke_config(port, "ann:a@", ""));
        // nats-server tells its count only while it has a client.
        let (mut client, holder) = (ann(&first), spoke(&leaves_a));
        await_count(&first, &second, "leafnodes");
        let waiting = spoke(&leaves_b);
        waiting.expect_log(FULL);
        drop(holder);
        settle(&mut waiting.client(), &mut client);
    });
}

#[test]
fn a_leaf_that_shares_the_system_account_counts_too() {
    on_every_pair(|hub, spoke| {
        let port = Port::reserve();
        let hub = start(hub, &hub_config(ACCOUNTS, &port, ""));
        let spoke =
            start(spoke, &format!("{ACCOUNTS}\n{}", spoke_config(&port, "sys:s@", "account: SYS")));
        let _holder = ann(&spoke);
        await_count(&spoke, &hub, "conns");
        assert!(try_ann(&hub).is_none());
    });
}
