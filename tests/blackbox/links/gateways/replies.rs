//! Answers to requests that have outrun the interest in their reply subjects.

use super::*;
use crate::support::{KIB, MIB, assert_contains, on_each};

/// The responder answers while its cluster cannot know of the inbox, which is new.
#[track_caller]
fn expect_answer(home: &Site, requester: &mut Connection, responder: &mut Connection, inbox: &str) {
    settle(requester, responder.send("SUB help 1\r\nUNSUB 1 1\r\n"));
    home.freeze();
    requester.send(format!("SUB {inbox}.* 1\r\nPUB help {inbox}.1 0\r\n\r\n"));
    let reply = responder.message().reply.unwrap();
    assert_eq!(reply, format!("{inbox}.1"));
    responder.send(format!("HPUB {reply} 12 14\r\nNATS/1.0\r\n\r\nok\r\n")).sync();
    home.mend();
    requester.expect(format!("HMSG {inbox}.1 1 12 14\r\nNATS/1.0\r\n\r\nok\r\n"));
    requester.send("UNSUB 1\r\n").sync();
}

#[test]
fn an_answer_comes_back_between_any_two_shards() {
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first], &[second]], ["", ""]);
        for (home, far) in [(&a, &b), (&b, &a)] {
            let (requesters, mut responders) =
                (home.first().clients::<4>(), far.first().clients::<4>());
            for (row, mut requester) in requesters.into_iter().enumerate() {
                for (column, responder) in responders.iter_mut().enumerate() {
                    let inbox = format!("{}.{row}.{column}", home.gates[0].cluster);
                    expect_answer(home, &mut requester, responder, &inbox);
                }
            }
        }
    });
}

#[test]
fn an_answer_comes_back_between_any_two_servers() {
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first, second], &[first, second]], ["", ""]);
        for (row, requester) in a.servers.iter().enumerate() {
            for (column, responder) in b.servers.iter().enumerate() {
                let (mut near, mut far) = (requester.client(), responder.client());
                expect_answer(&a, &mut near, &mut far, &format!("a.{row}.{column}"));
                expect_answer(&b, &mut far, &mut near, &format!("b.{row}.{column}"));
            }
        }
    });
}

#[test]
fn an_answer_comes_back_from_a_leaf_and_to_one() {
    on_every_pair(|first, second| {
        let port = Port::reserve();
        let [a, b] = linked([&[first], &[second]], ["", &hub_at(&port)]);
        for (number, kind) in BOTH.into_iter().enumerate() {
            let leaf = start(kind, &leaf_of(&port));
            let (mut near, mut behind) = (a.first().client(), leaf.client());
            settle(&mut behind, &mut near);
            expect_answer(&a, &mut near, &mut behind, &format!("a.{number}"));
            expect_answer(&b, &mut behind, &mut near, &format!("b.{number}"));
        }
    });
}

#[test]
fn an_answer_comes_back_through_a_service_import() {
    const ACCOUNTS: &str = "accounts {
        asking: {
            users: [{user: asker}]
            imports: [{service: {account: helping, subject: help}}]
        }
        helping: {users: [{user: helper}], exports: [{service: help}]}
    }";
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first], &[second]], [ACCOUNTS, ACCOUNTS]);
        for (home, far) in [(&a, &b), (&b, &a)] {
            let [mut asker, mut prober] =
                ["asker", "helper"].map(|user| home.first().client_with(json!({"user": user})));
            let mut helper = far.first().client_with(json!({"user": "helper"}));
            settle(&mut prober, helper.send("SUB help 1\r\n"));
            home.freeze();
            asker.send("SUB inbox 1\r\nPUB help inbox 0\r\n\r\n");
            let reply = helper.message().reply.unwrap();
            assert!(reply.starts_with("_R_."), "{reply}");
            helper.publish(&reply, "ok").sync();
            home.mend();
            asker.expect("MSG inbox 1 2\r\nok\r\n");
            settle(&mut prober, helper.send("UNSUB 1\r\n"));
        }
    });
}

#[test]
fn others_who_want_an_answer_get_it_once_and_bare() {
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first], &[second]], ["", ""]);
        let [mut requester, near_tap, mut member] = a.first().clients();
        let [mut responder, far_tap, other_far_tap] = b.first().clients();
        let mut taps = [near_tap, far_tap, other_far_tap];
        for tap in &mut taps {
            settle(&mut requester, tap.send("SUB *.*.answer 1\r\nSUB *.*.*.*.*.answer 2\r\n"));
        }
        settle(&mut requester, member.send("SUB in.box.answer crew 1\r\n"));
        settle(&mut requester, responder.send("SUB help 1\r\n"));
        requester.send("SUB in.box.* 1\r\nPUB help in.box.answer 0\r\n\r\n");
        responder.expect("MSG help 1 in.box.answer 0\r\n\r\n").publish("in.box.answer", "");
        requester.expect("MSG in.box.answer 1 0\r\n\r\n");
        for reader in taps.iter_mut().chain([&mut member]) {
            assert_eq!(arrived(&mut requester, reader), ["in.box.answer"]);
        }
    });
}

#[test]
fn a_stream_behind_a_leaf_serves_another_cluster_that_it_has_not_heard_from() {
    on_our_pairs(|first, second| {
        let port = Port::reserve();
        let [a, b] = linked([&[first], &[second]], ["", &hub_at(&port)]);
        for (number, kind) in BOTH.into_iter().enumerate() {
            let domain = format!("edge{number}");
            let jetstream = format!("jetstream {{store_dir: store, domain: {domain}}}\n");
            let leaf = start(kind, &(jetstream + &leaf_of(&port)));
            let [mut client, mut prober] = a.first().clients();
            let mut local = leaf.client();
            let mut calls = 0;
            // Each has an inbox of its own, and so a mapped reply.
            let mut call = |subject: &str, body: &str| {
                calls += 1;
                let (inbox, size) = (format!("{domain}.{calls}"), body.len());
                client.send(format!("SUB {inbox} {calls}\r\n"));
                client.send(format!("PUB {subject} {inbox} {size}\r\n{body}\r\n")).message()
            };
            let api = |rest: &str| format!("$JS.{domain}.API.{rest}");
            eventually("the API", || !call(&api("INFO"), "").is_no_responders());
            call(&api("STREAM.CREATE.S"), r#"{"name": "S", "subjects": ["stored"]}"#);
            let config = r#"{"stream_name": "S", "config": {"durable_name": "C", "ack_policy": "explicit"}}"#;
            call(&api("CONSUMER.CREATE.S.C"), config);
            settle(&mut prober, &mut local);
            assert_contains(&String::from_utf8_lossy(&call("stored", "x").payload), r#""seq":1"#);

            let delivery = call(&api("CONSUMER.MSG.NEXT.S.C"), "1");
            let ack = delivery.reply.unwrap();
            assert!(ack.starts_with("$JS.ACK.") && !ack.contains('@'), "{ack}");
            assert_eq!((&delivery.subject[..], &delivery.payload[..]), ("stored", &b"x"[..]));
            assert!(!call(&ack, "+ACK").is_no_responders());
            let info = call(&api("CONSUMER.INFO.S.C"), "").payload;
            assert_contains(&String::from_utf8_lossy(&info), r#""num_ack_pending":0"#);
            drop(leaf);
            b.first().expect_leaves(0);
            settle(&mut prober, &mut b.first().client());
        }
    });
}

/// A server of cluster A, with a mock of B's at the far end of its outbound and inbound links.
fn facing_a_mock(kind: Kind) -> (Server, Connection, Connection) {
    let (gate, mock) = (Gate::new("A"), Mock::new());
    // A mock answers no PING.
    let server = start(kind, &(gate.with(&mock.configured_as("B")) + "ping_max: 100"));
    let mut outbound = mock.admit("B");
    // The payload is `$G`.
    for command in [2, 3] {
        let info = json!({"gateway": "B", "gateway_cmd": command, "gateway_cmd_payload": "JEc="});
        outbound.send(format!("INFO {info}\r\n"));
    }
    outbound.send("RS+ $G help\r\n").sync();
    server.expect_gateways(1);
    (server, outbound, enter(&gate, "B"))
}

/// For cluster B and some server of it.
const THEIR_PREFIX: &str = "_GR_.b2oh2L.server.";

#[test]
fn a_reply_is_mapped_only_while_its_subscription_is_new() {
    for kind in BOTH {
        let (server, mut outbound, mut inbound) = facing_a_mock(kind);
        let mut client = server.client();
        let mut ask = |client: &mut Connection, reply: &str| {
            client.send(format!("PUB help {reply} 0\r\n\r\n"));
            line_after(&mut outbound, "RMSG $G help ").strip_suffix(" 0").unwrap().to_owned()
        };
        let mapped = ask(client.send("SUB inbox.* 1\r\n"), "inbox.1");
        assert_eq!((&mapped[..12], &mapped[18..]), ("_GR_.NUmM6c.", ".inbox.1"));
        assert_eq!(ask(&mut client, "other"), "other");

        // One is for another cluster, and one for a server that has left this one.
        for prefix in [THEIR_PREFIX, "_GR_.NUmM6c.absent.", &mapped[..19]] {
            inbound.send(format!("RMSG $G {prefix}inbox.1 6\r\n{}\r\n", &prefix[12..18]));
        }
        assert_eq!(
            [client.message().payload, client.message().payload],
            [b"absent", &mapped.as_bytes()[12..18]]
        );
        eventually("the mapping to end", || ask(&mut client, "inbox.1") == "inbox.1");
    }
}

#[test]
fn a_mapped_ack_is_shown_bare_and_restored() {
    for kind in BOTH {
        let (server, mut outbound, mut inbound) = facing_a_mock(kind);
        let mut clients: [_; 3] = server.clients();
        clients.iter_mut().for_each(|client| _ = client.send("SUB inbox 1\r\n").sync());
        let ack = "$JS.ACK.S.C.1.1.1.1700000000000000000.0";
        inbound.send(format!("RMSG $G inbox {THEIR_PREFIX}{ack}@stored 0\r\n\r\n"));
        for client in &mut clients {
            client.expect(format!("MSG stored 1 {ack} 0\r\n\r\n")).publish(ack, "+ACK");
            assert_eq!(line_after(&mut outbound, "RMSG $G "), format!("{THEIR_PREFIX}{ack} 4"));
        }
    }
}

#[test]
fn a_flood_of_unanswered_requests_takes_bounded_memory() {
    let (server, mut outbound, mut inbound) = facing_a_mock(Kind::Midge(1));
    let mut responder = server.client();
    responder.send("SUB work 1\r\n").sync();
    let reply = |number: usize| format!("{number:0width$}", width = 2 * KIB);
    let before = server.process.peak_memory();
    for batch in 0..250_usize {
        let request =
            |it: usize| format!("RMSG $G work {THEIR_PREFIX}{} 0\r\n\r\n", reply(batch * 100 + it));
        inbound.send((0..100).map(request).collect::<String>());
        (0..100).for_each(|_| drop(responder.message()));
    }
    let growth = server.process.peak_memory() - before;
    assert!(growth < 30 * MIB, "50 MB of replies took {growth} bytes");
    responder.publish(&reply(24_999), "");
    assert!(line_after(&mut outbound, "RMSG $G ").starts_with(THEIR_PREFIX));
}

#[test]
fn no_stream_or_consumer_can_speak_for_a_server() {
    on_each([MIDGE], "jetstream {store_dir: store}", |server| {
        let [mut client, mut reader] = server.clients();
        client.send("SUB inbox 1\r\n");
        let mut call = |subject: &str, body: Value| {
            let body = body.to_string();
            client.send(format!("PUB {subject} inbox {}\r\n{body}\r\n", body.len()));
            serde_json::from_slice::<Value>(&client.message().payload).unwrap()["error"].take()
        };
        let stream = |to: &str| json!({"name": "S", "subjects": ["in.*"], "republish": {"src": "in.*", "dest": to}});
        for (prefix, what) in [("_GR_", "gateways"), ("$GR", "gateways"), ("$NRG", "replication")] {
            let error =
                call("$JS.API.STREAM.CREATE.S", stream(&format!("{prefix}.{{{{wildcard(1)}}}}")));
            assert_eq!(
                error["description"],
                format!("republish destination is reserved for {what}")
            );
        }
        let chosen = stream("{{wildcard(1)}}.NUmM6c.server.out");
        assert_eq!(call("$JS.API.STREAM.CREATE.S", chosen), Value::Null);
        reader.send("SUB *.*.*.out 1\r\n").sync();
        for token in ["_GR_", "$GR", "$NRG", "plain"] {
            assert_eq!(call(&format!("in.{token}"), Value::Null), Value::Null);
            let config = json!({"deliver_subject": format!("{token}.NUmM6c.server.pushed")});
            let error =
                call("$JS.API.CONSUMER.CREATE.S", json!({"stream_name": "S", "config": config}));
            assert_eq!(error["err_code"] == 10112, token != "plain", "{error}");
        }
        assert_eq!(reader.message().subject, "plain.NUmM6c.server.out");
        for token in ["$NRG", "plain"] {
            client.send(format!("PUB in.a {token}.a.b.out 0\r\n\r\n"));
        }
        let mut subjects = [(); 3].map(|()| reader.message().subject);
        subjects.sort();
        assert_eq!(subjects, ["a.NUmM6c.server.out", "a.NUmM6c.server.out", "plain.a.b.out"]);
    });
}
