//! What users outside the system account may ask, which is only about their own.

use serde_json::json;

use super::{ACCOUNTS, Asker, body, each, id_of, log_in};
use crate::support::links::{Port, settle, start};
use crate::support::{KIB, Kind, MIB, assert_contains, on_each, on_every_server};

#[test]
fn an_account_sees_itself_and_asks_nothing_else() {
    on_every_server(ACCOUNTS, |server| {
        let (_bob, mut ann) = (log_in(server, "bob"), Asker::new(server, "ann"));
        for subject in ["SERVER.PING.CONNZ", "ACCOUNT.PING.CONNZ"] {
            let reply = ann.ask(subject, json!({"acc": "B", "auth": true}));
            assert_eq!(each(&reply["data"]["connections"], "account"), ["A"]);
        }
        let reply = ann.ask("ACCOUNT.PING.STATZ", json!({"accounts": ["B"]}));
        assert_eq!(each(&reply["data"]["account_statz"], "acc"), ["A"]);
        let [by_id, kick] = ["CONNZ", "KICK"].map(|it| format!("SERVER.{}.{it}", id_of(server)));
        for subject in ["SERVER.PING", "SERVER.PING.VARZ", "ACCOUNT.B.CONNZ", &by_id, &kick] {
            assert!(ann.reply(subject, "", "{}").is_no_responders(), "{subject}");
        }
    });
}

#[test]
fn no_filter_name_or_import_shows_an_account_more() {
    let config = r#"
        accounts {
            SYS {exports: [{service: "$SYS.REQ.ACCOUNT.*.*", response_type: stream}]}
            A {users: [{user: ann, password: ann}]}
            PING {users: [{user: pia, password: pia}]}
            B {
                users: [{user: bob, password: bob}]
                imports: [{
                    service: {account: SYS, subject: "$SYS.REQ.ACCOUNT.B.CONNZ"}
                    to: "$SYS.REQ.SERVER.PING.CONNZ"
                }]
            }
        }
        system_account: SYS
    "#;
    on_each([Kind::Midge(3)], config, |server| {
        let [mut ann, mut bob, mut pia] = ["ann", "bob", "pia"].map(|it| Asker::new(server, it));
        drop(log_in(server, "bob"));
        server.expect_count("connections", 3);
        let cid = &bob.client.info["client_id"];
        for request in [json!({"cid": cid}), json!({"user": "bob"}), json!({"state": 1})] {
            let reply = ann.ask("SERVER.PING.CONNZ", request);
            assert_eq!(reply["data"]["num_connections"], 0, "{reply}");
        }
        assert!(pia.reply("ACCOUNT.PING.STATZ", "", "").is_no_responders());
        // The second would meet a second reply to the first.
        for _ in 0..2 {
            let reply = bob.ask("SERVER.PING.CONNZ", json!({}));
            assert_eq!(each(&reply["data"]["connections"], "name"), ["bob"]);
        }
    });
}

#[test]
fn without_accounts_everyone_is_in_one() {
    on_every_server("", |server| {
        let mut client = Asker::new(server, "anyone");
        let reply = client.ask("SERVER.PING.CONNZ", json!({}));
        assert_eq!(each(&reply["data"]["connections"], "name"), ["anyone"]);
    });
}

#[test]
fn a_flood_takes_bounded_memory_and_shuts_out_nobody_else() {
    let server = start(Kind::Midge(2), ACCOUNTS);
    let (mut bob, mut sys) = (Asker::new(&server, "bob"), Asker::new(&server, "sys"));
    let (mut ann, before) = (log_in(&server, "ann"), server.process.peak_memory());
    // Slow to parse, so that they come far faster than they are answered.
    let request = json!({"padding": vec![0; 32 * KIB]}).to_string();
    let request =
        format!("PUB $SYS.REQ.SERVER.PING.CONNZ nobody {}\r\n{request}\r\n", request.len());
    for _ in 0..128 * MIB / request.len() {
        ann.send(&request);
    }
    let reply = bob.ask("SERVER.PING.CONNZ", json!({}));
    assert_eq!(each(&reply["data"]["connections"], "name"), ["bob"]);
    assert_eq!(sys.ask("SERVER.PING.VARZ", json!({}))["data"]["connections"], 3);
    ann.sync();
    let growth = server.process.peak_memory() - before;
    assert!(growth < 64 * MIB, "it grew by {} MiB", growth / MIB);
}

/// Read anew for each subscription, it would keep the shard from answering in time.
#[test]
fn a_long_filter_costs_the_shard_no_more_than_a_short_one() {
    let server = start(Kind::Midge(1), ACCOUNTS);
    let (mut ann, mut sys) = (Asker::new(&server, "ann"), Asker::new(&server, "sys"));
    ann.client.send(String::from_iter((0..4096).map(|sid| format!("SUB *.a s{sid}\r\n")))).sync();
    for (last, connections, subscriptions) in [("a", 1, 4096), ("b", 0, 0)] {
        let subject = format!("{}.{last}", "x".repeat(250 * KIB));
        let reply = ann.ask("SERVER.PING.CONNZ", json!({"filter_subject": subject}));
        assert_eq!(reply["data"]["total"], connections, "{reply}");
        let reply = sys.ask("ACCOUNT.A.SUBSZ", json!({"test": subject, "limit": 1}));
        assert_eq!(reply["data"]["total"], subscriptions, "{reply}");
    }
}

#[test]
fn a_large_reply_does_not_close_the_accounts_leaf() {
    let (port, limit) = (Port::reserve(), "max_payload: 16KB");
    let hub = start(Kind::Midge(2), &format!("{ACCOUNTS}{limit}, leafnodes {{listen: {port}}}"));
    let remote = format!("{limit}, leafnodes {{remotes: [{{url: 'nats://bob:bob@{port}'}}]}}");
    let leaf = start(Kind::Midge(1), &remote);
    let (mut far, mut near) = (leaf.client(), log_in(&hub, "bob"));
    far.send("SUB _INBOX.> 1\r\n").sync();
    settle(&mut near, &mut far);
    for sid in 0..20 {
        near.send(format!("SUB {}.{sid} s{sid}\r\n", "x".repeat(KIB)));
    }
    near.sync();

    let request = json!({"subscriptions": true});
    let reply = Asker::new(&hub, "bob").ask("SERVER.PING.CONNZ", request.clone());
    assert_contains(&reply["error"].to_string(), "max_payload is 16384");
    assert_eq!(body(&far.message()), reply);
    // The operator's own does not go that way.
    let reply = Asker::new(&hub, "sys").ask("ACCOUNT.B.CONNZ", request);
    assert!(reply["data"].to_string().len() > 20 * KIB, "{reply}");
}
