//! The list of connections as tools ask for it, with no monitoring port.

use std::fs;

use serde_json::{Value, json};

use super::{ACCOUNTS, MIDGE, PASSWORD, cid, column, login};
use crate::support::{Kind, Launch, Process, assert_contains, isolated, tool};

#[test]
fn nats_top_lists_the_busiest_first() {
    for kind in [Kind::NatsServer, MIDGE] {
        let server = Launch::of(kind).config(&format!("server_name: one {ACCOUNTS}")).start();
        let [mut quiet, mut busy] = ["quiet", "busy"].map(|name| login(&server, "a", name));
        quiet.send("SUB orders.new 1\r\n").sync();
        busy.send("PUB none 0\r\n\r\n".repeat(70)).sync().sync();

        let mut nats = isolated(tool("nats"), &server.path(""));
        nats.args(["--server", &server.url(), "--user=s", "--password", PASSWORD, "--timeout=60s"]);
        nats.args(["top", "one", "--sort=msgs_from", "--subs", "--output=top.txt"]);
        Process::spawn(&mut nats).wait().expect_success();
        let screen = fs::read_to_string(server.path("top.txt")).unwrap();
        assert_contains(&screen, "Connections Polled: 3");
        let rows: Vec<_> = screen.lines().filter(|line| line.contains("127.0.0.1:")).collect();
        let cells =
            |row: &str| row.split_whitespace().skip(2).take(5).collect::<Vec<_>>().join(" ");
        // Its name, subscriptions, pending bytes, and messages to and from it.
        assert_eq!(cells(rows[0]), "busy 0 0 0 70", "{screen}");
        // It may tie with the tool's own, whose request nats-server counts late.
        let quiet = rows.iter().find(|row| row.contains("quiet")).expect(&screen);
        assert_eq!(cells(quiet), "quiet 1 0 0 0", "{screen}");
        assert_contains(quiet, "orders.new");
    }
}

#[test]
fn a_user_sees_only_its_own_account_whatever_it_asks_for() {
    let server = Launch::of(MIDGE).config(ACCOUNTS).start();
    let [mut own, other, mut gone] = [("a", "own"), ("b", "other"), ("b", "gone")]
        .map(|(user, name)| login(&server, user, name));
    gone.finish_sending().expect_close();
    own.send("SUB reply 1\r\n");
    for (options, expected) in [
        (json!({}), &["own"][..]),
        (json!({"state": 2}), &["own"]),
        (json!({"acc": "B"}), &["own"]),
        (json!({"cid": cid(&own)}), &["own"]),
        (json!({"cid": cid(&other)}), &[]),
        (json!({"cid": cid(&gone), "state": 1}), &[]),
        (json!({"user": "b", "state": 2}), &[]),
    ] {
        let body = options.to_string();
        own.send(format!("PUB $SYS.REQ.ACCOUNT.PING.CONNZ reply {}\r\n{body}\r\n", body.len()));
        let reply: Value = serde_json::from_slice(&own.message().payload).unwrap();
        assert!(reply["data"]["total"].as_u64().is_some_and(|total| total <= 1), "{reply}");
        assert_eq!(column(&reply["data"]["connections"], "name"), expected, "{options}");
    }
}
