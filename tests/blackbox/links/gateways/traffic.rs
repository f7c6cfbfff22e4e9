//! What crosses between clusters.

use super::*;
use crate::reload::reload;
use crate::support::{KIB, Toward, number_in, numbered, pattern};

#[test]
fn one_copy_crosses_and_none_without_interest() {
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first], &[second]], ["", ""]);
        for (near, far) in [(&a, &b), (&b, &a)] {
            let [mut writer] = near.first().clients();
            let mut readers: [_; 4] = far.first().clients();
            for (reader, subject) in readers.iter_mut().zip(["news.a", "news.*", "news.>", "*.a"]) {
                settle(&mut writer, reader.send(format!("SUB {subject} 1\r\n")));
            }
            writer.publish("unwanted", "").publish("news.a", "once");
            for reader in &mut readers {
                assert_eq!(only_arrival(&mut writer, reader).payload, b"once");
            }
            let crossed = || far.gates[0].relay.record(Toward::Acceptor);
            assert_eq!(crossed().matches("RMSG $G news.a 4\r\nonce\r\n").count(), 1);

            writer.send("HPUB news.a back 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n");
            writer.publish("news.a", pattern(100 * KIB));
            (0..500).for_each(|number| _ = writer.publish("news.a", numbered(number, 100)));
            for reader in &mut readers {
                let messages = arrivals(&mut writer, reader);
                assert_eq!((messages[0].header("A"), &messages[0].payload[..]), ("b", &b"hi"[..]));
                assert_eq!(messages[0].reply.as_deref(), Some("back"));
                assert!(messages[1].payload == pattern(100 * KIB));
                assert!(messages[2..].iter().map(number_in).eq(0..500));
                settle(&mut writer, reader.send("UNSUB 1\r\n"));
            }

            writer.send("SUB inbox 1\r\nPUB news.a inbox 8\r\nunwanted\r\n");
            assert!(writer.message().is_no_responders());
            settle(writer.send("UNSUB 1\r\n"), &mut readers[0]);
            assert!(!crossed().contains("unwanted"));
        }
    });
}

#[test]
fn accounts_stay_apart_and_a_new_one_is_interest_only_too() {
    let accounts = |names: &[&str]| {
        let each = names.iter().map(|it| format!("{it}: {{users: [{{user: {it}}}]}}\n"));
        format!("accounts {{\n{}}}\n", each.collect::<String>())
    };
    on_every_pair(|first, second| {
        let before = accounts(&["red", "green"]);
        let [mut a, mut b] = linked([&[first], &[second]], [&before, &before]);
        let after = accounts(&["red", "green", "blue"]);
        reload(&mut a.servers[0], &(a.gates[0].knowing(&[]) + &after));
        reload(&mut b.servers[0], &(b.gates[0].knowing(&[&a.gates[0]]) + &after));
        for (near, far) in [(&a, &b), (&b, &a)] {
            let mut ends = ["red", "green", "blue"].map(|user| {
                let [mut writer, mut reader] =
                    [near, far].map(|site| site.first().client_with(json!({"user": user})));
                settle(&mut writer, reader.send("SUB colour.* 1\r\n"));
                (user, writer, reader)
            });
            for (user, writer, _) in &mut ends {
                writer.publish("unwanted", "").publish(&format!("colour.{user}"), "").sync();
            }
            for (user, writer, reader) in &mut ends {
                assert_eq!(arrived(writer, reader), [format!("colour.{user}")]);
                settle(writer, reader.send("UNSUB 1\r\n"));
            }
            assert!(!far.gates[0].relay.record(Toward::Acceptor).contains("unwanted"));
        }
    });
}

#[test]
fn a_queue_group_is_served_at_home_and_fails_over_to_one_other_cluster() {
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first], &[second]], ["", ""]);
        let mut c = Site::new("C", 1);
        c.start(first, &[&a.gates[0]], "");
        for site in [&a, &b, &c] {
            site.first().expect_gateways(2);
        }
        for (home, abroad) in [(&a, [&b, &c]), (&b, [&a, &c])] {
            let [mut writer, local] = home.first().clients();
            let [second, third] = abroad.map(|site| site.first().client());
            let mut members = vec![local, second, third];
            let mut watcher = abroad[0].first().client();
            settle(&mut writer, watcher.send("SUB jobs 1\r\n"));
            members.iter_mut().for_each(|it| settle(&mut writer, it.send("SUB jobs crew 1\r\n")));

            while !members.is_empty() {
                (0..20).for_each(|_| _ = writer.publish("jobs", ""));
                let shares: Vec<_> =
                    members.iter_mut().map(|it| arrivals(&mut writer, it).len()).collect();
                assert_eq!(shares.iter().sum::<usize>(), 20, "{shares:?}");
                assert!(members.len() < 3 || shares[0] == 20, "{shares:?}");
                assert_eq!(arrivals(&mut writer, &mut watcher).len(), 20);
                let busiest = (0..shares.len()).max_by_key(|&place| shares[place]).unwrap();
                settle(&mut writer, members.remove(busiest).send("UNSUB 1\r\n"));
            }
        }
    });
}

#[test]
fn interest_is_exact_after_a_cut() {
    on_our_pairs(|first, second| {
        let [a, b] = linked([&[first], &[second]], ["", ""]);
        let (mut reader, mut writer) = (a.first().client(), b.first().client());
        settle(&mut writer, reader.send("SUB kept 1\r\nSUB gone 2\r\nSUB left crew 3\r\n"));
        a.gates[0].relay.cut();
        b.first().expect_gateways(0);
        eventually("the interest to go", || {
            writer.send("SUB inbox 1\r\nPUB kept inbox 0\r\n\r\nUNSUB 1\r\n");
            writer.messages().iter().any(Message::is_no_responders)
        });
        reader.send("UNSUB 2\r\nUNSUB 3\r\nSUB new 4\r\nSUB joined crew 5\r\n").sync();

        a.mend();
        b.first().expect_gateways(1);
        let mut wanted = vec!["joined", "kept", "new"];
        // A probe may overtake the telling of what there was.
        while let Some(subject) = wanted.pop() {
            eventually(subject, || arrived(writer.publish(subject, ""), &mut reader) == [subject]);
        }
        settle(writer.publish("gone", "").publish("left", ""), &mut reader);
        let crossed = a.gates[0].relay.record(Toward::Acceptor);
        assert!(!crossed.contains("gone") && !crossed.contains("left"));
    });
}

#[test]
fn every_server_and_leaf_of_a_cluster_gets_one_copy() {
    on_every_pair(|first, second| {
        let [a, b] = linked([&[first, second], &[second, first]], ["", ""]);
        let servers: Vec<_> = a.servers.iter().chain(&b.servers).collect();
        expect_one_copy_everywhere(&servers);
    });
    on_our_pairs(|first, second| {
        let ports = [Port::reserve(), Port::reserve()];
        let [a, b] = linked([&[first], &[second]], [&hub_at(&ports[0]), &hub_at(&ports[1])]);
        let leaves = [start(second, &leaf_of(&ports[0])), start(second, &leaf_of(&ports[1]))];
        expect_one_copy_everywhere(&[a.first(), b.first(), &leaves[0], &leaves[1]]);
    });
}

/// Whichever server a message is published on, each has it once, and one has it for a group.
fn expect_one_copy_everywhere(servers: &[&Server]) {
    let mut readers: Vec<_> = servers.iter().map(|server| server.client()).collect();
    let mut writers: Vec<_> = servers.iter().map(|server| server.client()).collect();
    for reader in &mut readers {
        reader.send("SUB news 1\r\nSUB jobs crew 2\r\n");
        writers.iter_mut().for_each(|writer| settle(writer, reader));
    }
    for writer in &mut writers {
        writer.publish("news", "").publish("jobs", "");
        let subjects: Vec<_> = readers.iter_mut().map(|it| arrived(writer, it)).collect();
        let count = |of: &[String], subject| of.iter().filter(|it| *it == subject).count();
        assert!(subjects.iter().all(|it| count(it, "news") == 1), "{subjects:?}");
        assert_eq!(count(&subjects.concat(), "jobs"), 1, "{subjects:?}");
    }
}
